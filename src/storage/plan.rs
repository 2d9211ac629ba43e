//! Plans the ordered steps that release each network volume.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::Path;

use super::action::{Action, Target};
use super::devices::{DeviceNumber, Kind};
use super::mountinfo::Mount;
use super::processes::{Process, Workload};
use super::survey::{Namespace, Survey};
use super::users;
use super::volumes::{self, Volume};

/// Programs that may be serving another volume of this host.
const STORAGE_SERVERS: [&str; 6] = [
    "ceph-osd",
    "ceph-mon",
    "ceph-mds",
    "ganesha.nfsd",
    "tgtd",
    "longhorn",
];

#[derive(Debug)]
pub struct Plan {
    pub name: String,
    /// The volume's lowest layer. It is removed last, so it identifies the volume across plans.
    pub(super) base: DeviceNumber,
    /// A vital system folder that the volume backs. If this is set, no steps are planned.
    pub(super) backs: Option<&'static str>,
    /// The processes of each container that uses the volume.
    pub(super) containers: Vec<Vec<Process>>,
    /// The processes of each service that uses the volume. While there are any, the volume is
    /// flushed but not removed.
    pub(super) services: Vec<Vec<Process>>,
    /// The containers that still have the volume in their mount namespace after the host has
    /// unmounted it.
    pub(super) onlookers: Vec<Vec<Process>>,
    pub(super) flushes: Vec<Action>,
    pub(super) removals: Vec<Action>,
    /// Forced actions for when the server does not answer. They discard unwritten data.
    pub(super) last_resorts: Vec<Action>,
}

/// Plans the release of each volume. `root` is `/`, or a captured copy of /proc and /sys.
pub fn plan(root: &Path) -> io::Result<Vec<Plan>> {
    let survey = Survey::take(root)?;
    let volumes = volumes::find(&survey);
    if volumes.is_empty() {
        return Ok(Vec::new());
    }
    let users = users::find(
        &survey,
        &volumes
            .iter()
            .flat_map(|volume| volume.layers.clone())
            .collect(),
    );
    let plans = volumes.into_iter().filter_map(|mut volume| {
        let base = *volume.layers.last()?;
        volume.layers.retain(|_| volume.backs.is_none());
        let users = volume
            .layers
            .iter()
            .filter_map(|layer| users.get(layer))
            .flatten()
            .collect();
        Some(Plan::new(&survey, volume, base, &users))
    });
    Ok(plans.collect())
}

impl Plan {
    fn new(
        survey: &Survey,
        volume: Volume,
        base: DeviceNumber,
        users: &BTreeSet<&Workload>,
    ) -> Self {
        let is_container = |workload: &&Workload| matches!(workload, Workload::Container(_));
        let members = |it: &Workload| {
            survey
                .processes
                .iter()
                .filter(|process| process.workload == *it)
                .cloned()
                .collect()
        };
        // A workload that uses the volume is stopped, and the mounts in its namespace go with it.
        let outlives = |(namespace, _): &(&Namespace, &Mount)| {
            namespace.is_host() || !users.contains(&namespace.owner.workload)
        };
        let mounts = |layer: DeviceNumber| survey.mounts_holding(layer).filter(outlives);

        let seers: BTreeSet<_> = volume
            .layers
            .iter()
            .flat_map(|it| mounts(*it))
            .map(|it| &it.0.owner.workload)
            .collect();
        let host_sees = seers.contains(&survey.namespaces[0].owner.workload);
        let mut plan = Self {
            name: volume.name,
            base,
            backs: volume.backs,
            containers: users
                .iter()
                .copied()
                .filter(is_container)
                .map(members)
                .collect(),
            services: users
                .iter()
                .copied()
                .filter(|user| !is_container(user))
                .map(members)
                .collect(),
            onlookers: seers
                .into_iter()
                .filter(|it| !host_sees && is_container(it))
                .map(members)
                .collect(),
            flushes: Vec::new(),
            removals: Vec::new(),
            last_resorts: Vec::new(),
        };
        let mut unmounted = HashSet::new();
        let mut disconnects = Vec::new();
        for &layer in &volume.layers {
            if let Some((namespace, mount)) = mounts(layer).find(|(_, mount)| mount.device == layer)
            {
                plan.flushes
                    .push(Action::Flush(Target::new(namespace, mount)));
                plan.last_resorts
                    .push(Action::FailIo(Target::new(namespace, mount)));
            }
            // Unmount on the host first, as that propagates to most copies. Within each namespace,
            // bind mounts go before their source.
            let mut in_order: Vec<_> = mounts(layer).rev().collect();
            in_order.sort_by_key(|(namespace, _)| namespace.owner.pid);
            for (namespace, mount) in in_order {
                plan.unmount(namespace, mount, &mut unmounted);
            }
            let Some(device) = survey.device(layer) else {
                continue;
            };
            let name = device.name.clone();
            match &device.kind {
                Kind::Loop(_) => plan.removals.push(Action::DetachLoop(name)),
                Kind::Mapper(mapping) => plan.removals.push(Action::RemoveMapping(mapping.clone())),
                Kind::Network(link) => {
                    plan.removals.push(Action::FlushDevice(name.clone()));
                    disconnects.push(Action::Disconnect(name.clone(), link.clone()));
                    plan.last_resorts.push(Action::Sever(name, link.clone()));
                }
                Kind::Other => {}
            }
        }
        // Disconnect last, as one disconnect can remove other disks of the same session.
        plan.removals.extend(disconnects);
        plan
    }

    fn unmount(&mut self, namespace: &Namespace, mount: &Mount, done: &mut HashSet<u32>) {
        if done.insert(mount.id) {
            namespace
                .table
                .children(mount)
                .rev()
                .for_each(|inner| self.unmount(namespace, inner, done));
            self.removals
                .push(Action::Unmount(Target::new(namespace, mount)));
            self.last_resorts.extend(
                namespace
                    .is_host()
                    .then(|| Action::Detach(Target::new(namespace, mount))),
            );
        }
    }

    /// Whether a storage server uses this volume. Such a volume is released after the others, as
    /// the server may be serving them.
    pub(super) fn is_used_by_a_server(&self) -> bool {
        let mut processes = self.containers.iter().flatten();
        processes.any(|process| {
            STORAGE_SERVERS
                .iter()
                .any(|server| process.name.starts_with(server))
        })
    }

    /// The steps, in words.
    pub fn describe(&self) -> Vec<String> {
        if let Some(folder) = self.backs {
            return vec![format!("leave it alone, as it backs {folder}")];
        }
        let stops = self
            .containers
            .iter()
            .filter_map(|it| it.first())
            .map(|it| format!("stop {} ({})", it.workload, it.name));
        let waits = self
            .services
            .iter()
            .filter_map(|it| it.first())
            .map(|it| format!("wait for systemd to stop {}", it.workload));
        stops
            .chain(waits)
            .chain(
                self.flushes
                    .iter()
                    .chain(&self.removals)
                    .map(Action::to_string),
            )
            .collect()
    }
}
