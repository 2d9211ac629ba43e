//! Takes a snapshot, called a survey, of every mount namespace, process and block device.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::devices::{self, Device, DeviceNumber, Kind};
use super::mountinfo::{Mount, MountTable};
use super::processes::{self, Process};

pub struct Namespace {
    /// The process with the lowest PID in the namespace, through which the namespace is entered.
    pub owner: Process,
    pub table: MountTable,
}

pub struct Survey {
    /// `/`, or a captured tree.
    pub root: PathBuf,
    pub processes: Vec<Process>,
    /// The host's namespace comes first.
    pub namespaces: Vec<Namespace>,
    pub devices: BTreeMap<String, Device>,
    names: HashMap<DeviceNumber, String>,
    /// Indexes of a namespace and a mount in it, by the device that the mount holds.
    holders: HashMap<DeviceNumber, Vec<(usize, usize)>>,
}

impl Survey {
    pub fn take(root: &Path) -> io::Result<Self> {
        let processes = processes::read(&root.join("proc"))?;
        if processes.first().is_none_or(|init| init.pid != 1) {
            return Err(io::Error::other(
                "cannot look into process 1; only root can",
            ));
        }
        let mut namespaces = Vec::new();
        let mut seen = HashSet::new();
        for process in &processes {
            if !seen.contains(&process.namespace) {
                match MountTable::read(&root.join(format!("proc/{}", process.pid))) {
                    Ok(table) => namespaces.push(Namespace {
                        owner: process.clone(),
                        table,
                    }),
                    // The process has ended since it was listed.
                    Err(error) if process.pid != 1 && error.raw_os_error().is_some() => continue,
                    Err(error) => return Err(error),
                }
                seen.insert(&process.namespace);
            }
        }
        let devices = devices::read(&root.join("sys"))?;
        let names = devices
            .values()
            .map(|device| (device.number, device.name.clone()))
            .collect();
        let mut survey = Self {
            root: root.to_owned(),
            processes,
            namespaces,
            devices,
            names,
            holders: HashMap::new(),
        };
        let mut holders = HashMap::<_, Vec<_>>::new();
        for (outer, namespace) in survey.namespaces.iter().enumerate() {
            for (inner, mount) in namespace.table.mounts.iter().enumerate() {
                holders
                    .entry(survey.held_by(mount))
                    .or_default()
                    .push((outer, inner));
            }
        }
        survey.holders = holders;
        Ok(survey)
    }

    pub fn host(&self) -> &MountTable {
        &self.namespaces[0].table
    }

    pub fn device(&self, number: DeviceNumber) -> Option<&Device> {
        self.devices.get(self.names.get(&number)?)
    }

    /// The mounts that hold a device or file system, with the host's mounts first.
    pub fn mounts_holding(
        &self,
        number: DeviceNumber,
    ) -> impl DoubleEndedIterator<Item = (&Namespace, &Mount)> {
        let places = self.holders.get(&number).into_iter().flatten();
        places.map(|(outer, inner)| {
            (
                &self.namespaces[*outer],
                &self.namespaces[*outer].table.mounts[*inner],
            )
        })
    }

    /// The device that `mount` keeps in use. For a raw block volume, which is a bind mount of a
    /// device node, that is the device that the node names.
    pub fn held_by(&self, mount: &Mount) -> DeviceNumber {
        let node = mount
            .root
            .strip_prefix("/")
            .ok()
            .filter(|node| mount.kind == "devtmpfs" && *node != Path::new(""));
        node.and_then(|node| self.node(&Path::new("/dev").join(node)))
            .unwrap_or(mount.device)
    }

    /// The block device that a path under the host's /dev names.
    pub fn node(&self, path: &Path) -> Option<DeviceNumber> {
        let name = path.strip_prefix("/dev").ok()?.to_str()?;
        let is_mapped = |device: &&Device| matches!(&device.kind, Kind::Mapper(it) if Some(&**it) == name.strip_prefix("mapper/"));
        let known = self
            .devices
            .get(name)
            .or_else(|| self.devices.values().find(is_mapped));
        known
            .map(|device| device.number)
            .or_else(|| DeviceNumber::of_node(&self.root.join("dev").join(name)))
    }

    /// The device or file system that a path of the host's lies on.
    pub fn backing(&self, path: &Path) -> Option<DeviceNumber> {
        self.node(path)
            .or_else(|| Some(self.held_by(self.host().containing(path)?)))
    }
}

impl Namespace {
    pub fn is_host(&self) -> bool {
        self.owner.pid == 1
    }
}
