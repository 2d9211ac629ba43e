//! Finds the workloads that use a volume, as opposed to those that only have it in their mount
//! namespace.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::devices::DeviceNumber;
use super::mountinfo::MountTable;
use super::processes::{self, Process, Workload};
use super::survey::Survey;

/// These programs hold a device open to serve or watch it, and lose nothing when it is removed.
const DEVICE_KEEPERS: [&str; 4] = ["rbd-nbd", "multipathd", "systemd-udevd", "(udev-worker)"];

pub type Users = HashMap<DeviceNumber, BTreeSet<Workload>>;

/// Finds the users of each of `layers`. A workload is a user if the layer was mounted for it, or if
/// it holds something on the layer open.
pub fn find(survey: &Survey, layers: &HashSet<DeviceNumber>) -> Users {
    let mut users = Users::new();
    let host = survey.host();
    let host_locations: HashSet<_> = host
        .mounts
        .iter()
        .filter_map(|mount| host.location(mount))
        .collect();
    for &layer in layers {
        for (namespace, mount) in survey
            .mounts_holding(layer)
            .filter(|(namespace, _)| !namespace.is_host())
        {
            // A mount that was inherited with a host folder is only a copy, and shows no use. A
            // copy of a kubelet mount may outlive its original, so those are excluded by path.
            let is_copy = namespace
                .table
                .location(mount)
                .is_some_and(|place| host_locations.contains(&place));
            if !is_copy && !mount.is_kubelets() {
                users
                    .entry(layer)
                    .or_default()
                    .insert(namespace.owner.workload.clone());
            }
        }
    }

    let tables: HashMap<_, _> = survey
        .namespaces
        .iter()
        .map(|it| (&it.owner.namespace, &it.table))
        .collect();
    for process in &survey.processes {
        let held = tables
            .get(&process.namespace)
            .into_iter()
            .flat_map(|table| held_open(survey, process, table));
        for layer in held.filter(|layer| layers.contains(layer)) {
            users
                .entry(layer)
                .or_default()
                .insert(process.workload.clone());
        }
    }
    users
}

fn held_open(survey: &Survey, process: &Process, table: &MountTable) -> Vec<DeviceNumber> {
    let folder = survey.root.join(format!("proc/{}", process.pid));
    let held = processes::open_files(&folder).filter_map(|(link, path)| {
        let mount = table.containing(&path)?;
        match mount.kind.as_str() {
            "devtmpfs" | "tmpfs" if DEVICE_KEEPERS.contains(&process.name.as_str()) => None,
            "devtmpfs" | "tmpfs" => DeviceNumber::of_node(&link),
            _ => Some(mount.device),
        }
    });
    held.collect()
}
