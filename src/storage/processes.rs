//! Processes, and the container or service that each belongs to.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use crate::sys::procfs::{self, Pid, Stat};

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub name: String,
    pub workload: Workload,
    /// The text of its `ns/mnt` link.
    pub namespace: PathBuf,
}

/// The container or service that a process belongs to, named by its cgroup.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Workload {
    /// A container, or another systemd scope such as a login session.
    Container(String),
    /// A systemd service. systemd stops it by its own rules, so rebootd never signals it.
    Service(String),
}

/// Lists the running processes in order of PID.
pub fn read(proc: &Path) -> io::Result<Vec<Process>> {
    let mut processes: Vec<_> = procfs::pids(proc)?
        .filter_map(|pid| describe(&proc.join(format!("{pid}")), pid))
        .collect();
    processes.sort_by_key(|process| process.pid);
    Ok(processes)
}

fn describe(folder: &Path, pid: Pid) -> Option<Process> {
    let namespace = fs::read_link(folder.join("ns/mnt")).ok()?;
    let Stat { name, parent, .. } = Stat::read(folder)?;
    let workload = Workload::of(&String::from_utf8_lossy(
        &fs::read(folder.join("cgroup")).ok()?,
    ));
    Some(Process {
        pid,
        parent,
        name,
        workload,
        namespace,
    })
}

/// Each link in /proc to a file that the process holds, with that file's path in its own namespace.
pub fn open_files(folder: &Path) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let descriptors = fs::read_dir(folder.join("fd"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let links = descriptors.chain([folder.join("cwd"), folder.join("exe")]);
    links.filter_map(|link| {
        fs::read_link(&link)
            .ok()
            .filter(|path| path.is_absolute())
            .map(|path| (link, path))
    })
}

impl Workload {
    /// From the text of `/proc/PID/cgroup`, on either cgroup version and with either cgroup driver.
    pub fn of(cgroups: &str) -> Self {
        let hierarchy = |name: &str| {
            cgroups
                .lines()
                .find_map(|line| Some(line.split_once(name)?.1))
        };
        let path = hierarchy(":name=systemd:")
            .or_else(|| hierarchy("0::"))
            .unwrap_or_default();
        let has_container_id = |step: &&str| {
            step.split(|c: char| !c.is_ascii_hexdigit())
                .any(|run| run.len() == 64)
        };
        let is_unit = |step: &&str| step.ends_with(".scope") || step.ends_with(".service");
        // Take the outermost match, as a container may have cgroups of its own.
        match (
            path.split('/').find(has_container_id),
            path.split('/').find(is_unit),
        ) {
            (Some(container), _) if !container.ends_with(".service") => {
                Self::Container(container.to_owned())
            }
            (_, Some(scope)) if scope.ends_with(".scope") && scope != "init.scope" => {
                Self::Container(scope.to_owned())
            }
            (_, unit) => Self::Service(unit.unwrap_or("the kernel").to_owned()),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Container(name) | Self::Service(name)) = self;
        f.write_str(name)
    }
}
