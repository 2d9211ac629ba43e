//! Block devices and how they stack, from sysfs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeviceNumber {
    pub major: u32,
    pub minor: u32,
}

impl DeviceNumber {
    pub fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.split_once(':')?;
        Some(Self {
            major: major.parse().ok()?,
            minor: minor.parse().ok()?,
        })
    }

    /// The number of the block device at `path`. The path must be on an in-memory file system, as
    /// `stat` may block on any other.
    pub fn of_node(path: &Path) -> Option<Self> {
        let node = rustix::fs::stat(path).ok()?;
        let is_block =
            rustix::fs::FileType::from_raw_mode(node.st_mode) == rustix::fs::FileType::BlockDevice;
        is_block.then(|| Self {
            major: rustix::fs::major(node.st_rdev),
            minor: rustix::fs::minor(node.st_rdev),
        })
    }
}

#[derive(Clone, Debug)]
pub struct Device {
    pub name: String,
    pub number: DeviceNumber,
    pub kind: Kind,
    /// Its partitions, and the devices built on it.
    pub above: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Network(Link),
    /// dm-crypt, LVM or multipath, with its name under /dev/mapper.
    Mapper(String),
    /// A loop device, with the path of its backing file.
    Loop(PathBuf),
    Other,
}

/// The connection between a network block device and its server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Link {
    Rbd {
        id: String,
        image: String,
    },
    Nbd,
    Iscsi {
        session: String,
        target: String,
    },
    Nvme {
        controllers: Vec<String>,
        subsystem: String,
    },
}

/// Every block device, by name.
pub fn read(sys: &Path) -> io::Result<BTreeMap<String, Device>> {
    let mut devices = BTreeMap::new();
    for entry in fs::read_dir(sys.join("block"))? {
        let (disk, name) = entry.map(|entry| {
            (
                entry.path(),
                entry.file_name().to_string_lossy().into_owned(),
            )
        })?;
        // A disk that has just been removed, or a hidden NVMe path, has no device number.
        let Some(mut device) = describe(&disk, &name, kind(sys, &disk, &name)) else {
            continue;
        };
        for part in names_in(&disk)
            .into_iter()
            .filter(|part| part.starts_with(&name))
        {
            devices.extend(
                describe(&disk.join(&part), &part, Kind::Other)
                    .map(|device| (part.clone(), device)),
            );
            device.above.push(part);
        }
        devices.insert(name, device);
    }
    Ok(devices)
}

/// The devices of each btrfs file system, whose mounts name only one of them.
pub fn btrfs_members(sys: &Path) -> Vec<Vec<String>> {
    let folder = sys.join("fs/btrfs");
    names_in(&folder)
        .iter()
        .map(|uuid| names_in(&folder.join(uuid).join("devices")))
        .collect()
}

fn describe(folder: &Path, name: &str, kind: Kind) -> Option<Device> {
    let number = DeviceNumber::parse(&attribute(folder, "dev")?)?;
    Some(Device {
        name: name.to_owned(),
        number,
        kind,
        above: names_in(&folder.join("holders")),
    })
}

fn kind(sys: &Path, disk: &Path, name: &str) -> Kind {
    let nbd = || (name.starts_with("nbd") && disk.join("pid").exists()).then_some(Link::Nbd);
    let link = rbd(sys, name)
        .or_else(nbd)
        .or_else(|| iscsi(sys, disk))
        .or_else(|| nvme(sys, disk, name));
    let mapper = || attribute(disk, "dm/name").map(Kind::Mapper);
    let looped = || attribute(disk, "loop/backing_file").map(|file| Kind::Loop(file.into()));
    link.map(Kind::Network)
        .or_else(mapper)
        .or_else(looped)
        .unwrap_or(Kind::Other)
}

fn rbd(sys: &Path, name: &str) -> Option<Link> {
    let id = name.strip_prefix("rbd")?.to_owned();
    let folder = sys.join("bus/rbd/devices").join(&id);
    let parts = ["pool", "pool_ns", "name"]
        .iter()
        .filter_map(|part| attribute(&folder, part));
    Some(Link::Rbd {
        id,
        image: parts
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("/"),
    })
}

fn iscsi(sys: &Path, disk: &Path) -> Option<Link> {
    let ancestry = fs::read_link(disk).ok()?;
    let session = ancestry
        .iter()
        .find_map(|step| step.to_str()?.strip_prefix("session"))?
        .to_owned();
    let target = attribute(
        &sys.join(format!("class/iscsi_session/session{session}")),
        "targetname",
    )?;
    Some(Link::Iscsi { session, target })
}

fn nvme(sys: &Path, disk: &Path, name: &str) -> Option<Link> {
    name.strip_prefix("nvme")?;
    // The parent is the controller, or with native multipath the subsystem that lists them.
    let parent = disk.join("device");
    let mut controllers = names_in(&parent);
    controllers.push(
        fs::read_link(&parent)
            .ok()?
            .file_name()?
            .to_str()?
            .to_owned(),
    );
    let is_fabric = |transport: String| !["pcie", ""].contains(&transport.as_str());
    controllers.retain(|name| {
        attribute(&sys.join("class/nvme").join(name), "transport").is_some_and(is_fabric)
    });
    (!controllers.is_empty()).then_some(Link::Nvme {
        controllers,
        subsystem: attribute(&parent, "subsysnqn")?,
    })
}

fn attribute(folder: &Path, name: &str) -> Option<String> {
    Some(
        String::from_utf8_lossy(&fs::read(folder.join(name)).ok()?)
            .trim_end_matches('\n')
            .to_owned(),
    )
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rbd { image, .. } => write!(f, "rbd {image}"),
            Self::Nbd => f.write_str("nbd"),
            Self::Iscsi { target, .. } => write!(f, "iSCSI {target}"),
            Self::Nvme { subsystem, .. } => write!(f, "NVMe-oF {subsystem}"),
        }
    }
}
