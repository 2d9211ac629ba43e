//! Groups network devices and file systems with all that is stacked on them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::devices::{self, DeviceNumber, Kind, Link};
use super::survey::Survey;

/// Whatever backs these is never touched. The last two are where rebootd keeps its files.
const VITAL: [&str; 5] = ["/", "/usr", "/var", "/etc", "/var/lib/rebootd"];

/// A stack of devices and file systems that is released as a unit, independently of any other.
#[derive(Debug)]
pub struct Volume {
    pub name: String,
    /// Devices and file systems, each before those beneath it.
    pub layers: Vec<DeviceNumber>,
    /// The folder from `VITAL` that this volume backs, if any.
    pub backs: Option<&'static str>,
}

type Edges = BTreeMap<DeviceNumber, BTreeSet<DeviceNumber>>;
type Vital = BTreeMap<DeviceNumber, &'static str>;

pub fn find(survey: &Survey) -> Vec<Volume> {
    let sources = sources(survey);
    let above = stacking(survey);
    let vital = vital(survey);
    let mut all = Vec::new();
    let mut visited = BTreeSet::new();
    for source in sources.keys() {
        walk(*source, &above, &mut visited, &mut all);
    }
    let ties = ties(survey, &visited, &above, &vital);

    let mut grouped = BTreeSet::new();
    let volumes = sources.iter().filter_map(|(source, name)| {
        let mut layers = Vec::new();
        walk(*source, &ties, &mut grouped, &mut layers);
        layers.sort_by_cached_key(|layer| all.iter().position(|other| other == layer));
        let backs = layers.iter().find_map(|layer| vital.get(layer).copied());
        (!layers.is_empty()).then(|| Volume {
            name: name.clone(),
            layers,
            backs,
        })
    });
    volumes.collect()
}

/// Appends every layer that is reachable from `start` to `order`, and then `start` itself.
fn walk(
    start: DeviceNumber,
    edges: &Edges,
    visited: &mut BTreeSet<DeviceNumber>,
    order: &mut Vec<DeviceNumber>,
) {
    if visited.insert(start) {
        edges
            .get(&start)
            .into_iter()
            .flatten()
            .for_each(|next| walk(*next, edges, visited, order));
        order.push(start);
    }
}

/// The devices and file systems that talk directly to a server, each with a name for display.
fn sources(survey: &Survey) -> BTreeMap<DeviceNumber, String> {
    let mut sources = BTreeMap::new();
    for device in survey.devices.values() {
        if let Kind::Network(link) = &device.kind {
            sources.insert(device.number, format!("{link} ({})", device.name));
        }
    }
    for mount in survey
        .namespaces
        .iter()
        .flat_map(|it| &it.table.mounts)
        .filter(|mount| mount.is_network())
    {
        sources
            .entry(mount.device)
            .or_insert_with(|| format!("{} {}", mount.kind, mount.source));
    }
    sources
}

/// What lies directly on each device or file system.
fn stacking(survey: &Survey) -> Edges {
    let mut above = Edges::new();
    let number = |name: &String| survey.devices.get(name).map(|device| device.number);
    for device in survey.devices.values() {
        above
            .entry(device.number)
            .or_default()
            .extend(device.above.iter().filter_map(number));
        if let Kind::Loop(file) = &device.kind
            && let Some(beneath) = survey.backing(file)
        {
            above.entry(beneath).or_default().insert(device.number);
        }
    }
    // A btrfs mount has its own device number, so only its source shows which device it is on.
    let pools = devices::btrfs_members(&survey.root.join("sys"));
    for mount in survey
        .namespaces
        .iter()
        .flat_map(|it| &it.table.mounts)
        .filter(|mount| mount.kind == "btrfs")
    {
        let Some(source) = survey.node(Path::new(&mount.source)) else {
            continue;
        };
        let pool = pools
            .iter()
            .find(|pool| pool.iter().any(|member| number(member) == Some(source)));
        for member in pool
            .into_iter()
            .flatten()
            .filter_map(number)
            .chain([source])
        {
            above.entry(member).or_default().insert(mount.device);
        }
    }
    above
}

/// Links, in both directions, the layers that must be released together.
fn ties(survey: &Survey, layers: &BTreeSet<DeviceNumber>, above: &Edges, vital: &Vital) -> Edges {
    let mut pairs = Vec::new();
    let mut connections = BTreeMap::new();
    for &layer in layers {
        pairs.extend(
            above
                .get(&layer)
                .into_iter()
                .flatten()
                .map(|upper| (layer, *upper)),
        );
        // Every mount is nested in a vital file system, which is never released, so that nesting
        // does not link layers.
        let on_host = survey
            .mounts_holding(layer)
            .filter(|(it, _)| it.is_host() && !vital.contains_key(&layer));
        let nested = on_host
            .flat_map(|(_, mount)| survey.host().children(mount))
            .map(|child| survey.held_by(child));
        pairs.extend(
            nested
                .filter(|child| layers.contains(child))
                .map(|child| (layer, child)),
        );
        // One session or subsystem can carry several disks.
        if let Some(Kind::Network(
            Link::Iscsi {
                session: shared, ..
            }
            | Link::Nvme {
                subsystem: shared, ..
            },
        )) = survey.device(layer).map(|device| &device.kind)
        {
            pairs.push((layer, *connections.entry(shared).or_insert(layer)));
        }
    }
    let mut ties = Edges::new();
    for (one, other) in pairs {
        ties.entry(one).or_default().insert(other);
        ties.entry(other).or_default().insert(one);
    }
    ties
}

/// Every file system on the way to a vital folder, hidden ones and those beneath an overlay
/// included.
fn vital(survey: &Survey) -> Vital {
    let mut vital = BTreeMap::new();
    for folder in VITAL {
        // Only a link in the root's own listing can be read without the risk of blocking.
        let link = folder
            .get(1..)
            .filter(|name| !name.contains('/'))
            .map(|name| survey.root.join(name).read_link());
        let mut paths: Vec<PathBuf> = vec![folder.into()];
        paths.extend(
            link.and_then(Result::ok)
                .map(|target| Path::new("/").join(target)),
        );
        while let Some(path) = paths.pop() {
            for mount in survey
                .host()
                .mounts
                .iter()
                .filter(|mount| path.starts_with(&mount.point))
            {
                if let Entry::Vacant(unseen) = vital.entry(mount.device) {
                    unseen.insert(folder);
                    paths.extend(mount.layers.iter().cloned());
                }
            }
        }
    }
    vital
}
