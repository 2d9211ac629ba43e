//! The mounts of one namespace, from `/proc/PID/mountinfo`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::devices::DeviceNumber;
use crate::sys::files::read_at_most;

/// The kernel allows 100,000 mounts by default, and an overlay's line can take some kilobytes.
const MAX_SIZE: u64 = 1 << 30;
const NETWORK_FILESYSTEMS: [&str; 4] = ["ceph", "fuse.ceph-fuse", "nfs", "nfs4"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub id: u32,
    pub parent: u32,
    pub device: DeviceNumber,
    /// The part of the file system that it shows.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub source: String,
    /// The folders beneath an overlay. No other option is kept, as one may hold a key.
    pub layers: Vec<PathBuf>,
}

impl Mount {
    pub fn is_network(&self) -> bool {
        NETWORK_FILESYSTEMS.contains(&self.kind.as_str())
    }

    /// Whether the kubelet made it for a volume, wherever the kubelet's folder is.
    pub fn is_kubelets(&self) -> bool {
        let point = self.point.to_string_lossy();
        let in_pod = point
            .split_once("/pods/")
            .and_then(|(_, rest)| rest.split('/').nth(1));
        matches!(in_pod, Some("volumes" | "volume-subpaths"))
            || point.contains("/plugins/kubernetes.io")
    }
}

#[derive(Debug, Default)]
pub struct MountTable {
    pub mounts: Vec<Mount>,
    by_id: HashMap<u32, usize>,
    by_point: HashMap<PathBuf, usize>,
    children: HashMap<u32, Vec<usize>>,
}

impl MountTable {
    /// Reads the mount table of a process. `process` is that process's folder in /proc.
    pub fn read(process: &Path) -> io::Result<Self> {
        Self::parse(&read_at_most(&process.join("mountinfo"), MAX_SIZE)?)
    }

    pub fn parse(text: &[u8]) -> io::Result<Self> {
        let mut table = Self::default();
        for (index, line) in text
            .split(|byte| *byte == b'\n')
            .filter(|line| !line.is_empty())
            .enumerate()
        {
            let unreadable =
                || io::Error::other(format!("line {} of mountinfo cannot be parsed", index + 1));
            let mount = parse_line(line).ok_or_else(unreadable)?;
            table.by_id.insert(mount.id, index);
            table.by_point.insert(mount.point.clone(), index);
            if mount.parent != mount.id {
                table.children.entry(mount.parent).or_default().push(index);
            }
            table.mounts.push(mount);
        }
        Ok(table)
    }

    pub fn get(&self, id: u32) -> Option<&Mount> {
        self.by_id.get(&id).map(|index| &self.mounts[*index])
    }

    pub fn children(&self, mount: &Mount) -> impl DoubleEndedIterator<Item = &Mount> {
        self.children
            .get(&mount.id)
            .into_iter()
            .flatten()
            .map(|index| &self.mounts[*index])
    }

    /// The mount that contains `path`, judged from the path's text without touching the file
    /// system.
    pub fn containing(&self, path: &Path) -> Option<&Mount> {
        path.ancestors()
            .find_map(|folder| self.by_point.get(folder))
            .map(|index| &self.mounts[*index])
    }

    /// The folder that `mount` covers, as a device and a path that are the same in every namespace.
    pub fn location(&self, mount: &Mount) -> Option<(DeviceNumber, PathBuf)> {
        let parent = self.get(mount.parent)?;
        Some((
            parent.device,
            parent
                .root
                .join(mount.point.strip_prefix(&parent.point).ok()?),
        ))
    }
}

fn parse_line(line: &[u8]) -> Option<Mount> {
    let text = |field: &[u8]| String::from_utf8_lossy(field).into_owned();
    let mut fields = line.split(|byte| *byte == b' ');
    let id = text(fields.next()?).parse().ok()?;
    let parent = text(fields.next()?).parse().ok()?;
    let device = DeviceNumber::parse(&text(fields.next()?))?;
    let root = unescape(fields.next()?);
    let point = unescape(fields.next()?);
    fields.find(|field| *field == b"-")?;
    let kind = text(fields.next()?);
    let source = unescape(fields.next()?);
    let options = fields.next()?;
    let layers = if kind == "overlay" {
        overlay_layers(options)
    } else {
        Vec::new()
    };
    Some(Mount {
        id,
        parent,
        device,
        root,
        point,
        kind,
        source: source.to_string_lossy().into_owned(),
        layers,
    })
}

fn overlay_layers(options: &[u8]) -> Vec<PathBuf> {
    let values = options.split(|byte| *byte == b',').filter_map(|option| {
        ["lowerdir=", "lowerdir+=", "upperdir="]
            .iter()
            .find_map(|name| option.strip_prefix(name.as_bytes()))
    });
    values
        .flat_map(|value| value.split(|byte| *byte == b':'))
        .map(unescape)
        .collect()
}

/// The kernel writes a space, tab, line break or backslash as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    while let [first, rest @ ..] = field {
        field = if let (
            b'\\',
            [
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                rest @ ..,
            ],
        ) = (first, rest)
        {
            bytes.push((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'));
            rest
        } else {
            bytes.push(*first);
            rest
        };
    }
    OsString::from_vec(bytes).into()
}
