//! Processes, and the container or service that each belongs to.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

pub type Pid = i32;

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub name: String,
    pub workload: Workload,
    /// The text of its `ns/mnt` link.
    pub namespace: PathBuf,
}

/// Named by its cgroup.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Workload {
    /// Or another scope, such as a login session.
    Container(String),
    /// systemd stops it by its own rules, so rebootd never signals it.
    Service(String),
}

/// In order of PID, without those that have ended.
pub fn read(proc: &Path) -> io::Result<Vec<Process>> {
    let pids = fs::read_dir(proc)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let mut processes: Vec<_> = pids.filter_map(|pid| describe(&proc.join(format!("{pid}")), pid)).collect();
    processes.sort_by_key(|process| process.pid);
    Ok(processes)
}

fn describe(folder: &Path, pid: Pid) -> Option<Process> {
    let namespace = fs::read_link(folder.join("ns/mnt")).ok()?;
    let Stat { name, parent, .. } = Stat::read(folder)?;
    let workload = Workload::of(&String::from_utf8_lossy(&fs::read(folder.join("cgroup")).ok()?));
    Some(Process { pid, parent, name, workload, namespace })
}

pub fn process_names() -> Vec<String> {
    let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
    folders.filter_map(|folder| Some(Stat::read(&folder.path())?.name)).collect()
}

/// Whether it has yet to let go of its files and mounts.
pub fn is_running(pid: Pid) -> bool {
    Stat::read(Path::new(&format!("/proc/{pid}"))).is_some_and(|stat| !stat.is_zombie || stat.threads > 1)
}

/// Each link in /proc to a file that the process holds, with that file's path in its own namespace.
pub fn open_files(folder: &Path) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let descriptors = fs::read_dir(folder.join("fd")).into_iter().flatten().flatten().map(|entry| entry.path());
    let links = descriptors.chain([folder.join("cwd"), folder.join("exe")]);
    links.filter_map(|link| fs::read_link(&link).ok().filter(|path| path.is_absolute()).map(|path| (link, path)))
}

struct Stat {
    name: String,
    is_zombie: bool,
    parent: Pid,
    threads: u32,
}

impl Stat {
    fn read(folder: &Path) -> Option<Self> {
        let text = String::from_utf8_lossy(&fs::read(folder.join("stat")).ok()?).into_owned();
        // The name may hold any character, brackets too.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        Some(Self {
            name: name.to_owned(),
            is_zombie: *fields.first()? == "Z",
            parent: fields.get(1)?.parse().ok()?,
            threads: fields.get(17)?.trim().parse().ok()?,
        })
    }
}

impl Workload {
    /// From the text of `/proc/PID/cgroup`, on either cgroup version and with either cgroup driver.
    pub fn of(cgroups: &str) -> Self {
        let hierarchy = |name: &str| cgroups.lines().find_map(|line| Some(line.split_once(name)?.1));
        let path = hierarchy(":name=systemd:").or_else(|| hierarchy("0::")).unwrap_or_default();
        let has_container_id = |step: &&str| step.split(|c: char| !c.is_ascii_hexdigit()).any(|run| run.len() == 64);
        let is_unit = |step: &&str| step.ends_with(".scope") || step.ends_with(".service");
        // The outermost, as a container may have cgroups of its own.
        match (path.split('/').find(has_container_id), path.split('/').find(is_unit)) {
            (Some(container), _) if !container.ends_with(".service") => Self::Container(container.to_owned()),
            (_, Some(scope)) if scope.ends_with(".scope") && scope != "init.scope" => Self::Container(scope.to_owned()),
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
