//! What the gate `workloads` makes of a node's pods, with no setting.

use alloc::collections::BTreeMap;

use crate::node::{Controller, Pod};
use crate::obstacles::{Obstacle, cannot_be_spared};
use crate::prelude::*;
use crate::workloads::{Allowance, Cluster, Workload};

/// The pods that would leave the node, and one reading of their workloads and budgets.
#[derive(Debug, Default)]
pub struct Guarded {
    pub pods: Vec<Pod>,
    pub cluster: Cluster,
    pub workloads: BTreeMap<Controller, Workload>,
}

impl Guarded {
    /// Each workload and budget that other nodes can have a part in, with its pods here.
    pub fn allowances(&self) -> Vec<(Allowance, Vec<&Pod>)> {
        let of_workloads = (self.unbudgeted().into_iter()).map(|(workload, pods)| {
            let ready = pods.iter().filter(|it| it.ready).count();
            let unready = pods.len() - ready;
            (
                Allowance {
                    unready,
                    ..workload.allowance(ready)
                },
                pods,
            )
        });
        let of_budgets = self.cluster.budgets.iter().map(|budget| {
            let pods: Vec<_> = self
                .pods
                .iter()
                .filter(|it| it.ready && budget.covers(it))
                .collect();
            (budget.allowance(pods.len()), pods)
        });
        let all = of_workloads.chain(of_budgets);
        let mut all: Vec<_> = all
            .filter(|(it, _)| it.replicas > 1 && it.takes() > 0)
            .collect();
        for (allowance, pods) in &mut all {
            allowance.may_have_room = pods.iter().all(|it| self.cluster.may_have_room_for(it));
        }
        all
    }

    /// The pods that a workload without a budget needs. With no drain, they all go down at once.
    pub fn obstacles(&self, drains: bool) -> Vec<Obstacle> {
        let mut obstacles = Vec::new();
        for (workload, mut pods) in self.unbudgeted() {
            pods.retain(|it| it.ready);
            let replicas = &workload.replicas;
            let has_them_all = replicas.desired > 1 && pods.len() >= replicas.ready;
            if replicas.spare() == 0 || (has_them_all && !drains) {
                obstacles.extend(pods.into_iter().map(|pod| Obstacle {
                    pod: pod.clone(),
                    reason: cannot_be_spared(pod, workload),
                }));
            }
        }
        obstacles
    }

    /// By workload, as a Deployment has two ReplicaSets while it is being updated.
    fn unbudgeted(&self) -> Vec<(&Workload, Vec<&Pod>)> {
        let mut found = BTreeMap::new();
        for pod in self.pods.iter().filter(|it| self.cluster.would_protect(it)) {
            if let Some(workload) = (pod.controller.as_ref()).and_then(|it| self.workloads.get(it))
            {
                let entry = found.entry(&workload.resource);
                entry.or_insert((workload, Vec::new())).1.push(pod);
            }
        }
        found.into_values().collect()
    }
}
