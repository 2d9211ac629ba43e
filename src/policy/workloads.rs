//! How many of a workload's replicas a drain may take, and whether they have anywhere to go.

use serde::{Deserialize, Serialize};

use super::ids::Token;
use super::lock::{Claims, Conflict, Resource, Share};
use super::node::Pod;
use super::selector::Selector;
use super::surge::Deployment;
use crate::prelude::*;

/// A Deployment, a StatefulSet, or another controller of replicas that no Deployment owns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub resource: Resource,
    pub replicas: Replicas,
    /// `None` for the other kinds.
    pub deployment: Option<Deployment>,
}

/// A workload's pods on all nodes, as its controller last reported them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replicas {
    pub desired: usize,
    pub ready: usize,
    /// The pods that are not terminating. A StatefulSet may count a terminating pod as ready, so only
    /// this shows that it has seen an eviction.
    pub active: usize,
    /// How many replicas the workload's own rolling update takes down at once.
    pub max_unavailable: usize,
    /// It changes whenever the controller has noticed an eviction.
    pub version: String,
}

impl Replicas {
    /// How many ready replicas may be evicted now.
    pub fn spare(&self) -> usize {
        if self.desired <= 1 {
            // A lone replica is down for every reboot, so waiting would not help it.
            return usize::MAX;
        }
        self.ready.saturating_sub(self.desired - self.may_lack())
    }

    fn may_lack(&self) -> usize {
        (self.max_unavailable.min(self.desired.saturating_sub(1))).max(1)
    }
}

/// What a workload or a budget can do without, and what a drain of this node takes of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub resource: Resource,
    pub replicas: usize,
    /// How many may be down when all else is well.
    pub tolerates: usize,
    /// How many more may be evicted now.
    pub spare: usize,
    /// Its ready pods on this node.
    pub here: usize,
    /// Its other pods here. They may turn ready before the drain, while another holder counts on them.
    pub unready: usize,
    /// `false` if it is certain that no other node takes their replacements.
    pub may_have_room: bool,
    /// `None` for a budget, which the API itself counts down with each eviction.
    pub version: Option<String>,
}

impl Allowance {
    /// A drain evicts no more at once than the workload tolerates.
    pub fn takes(&self) -> usize {
        (self.here + self.unready).min(self.tolerates.max(1))
    }

    pub fn share(&self) -> Share {
        Share::of_replicas(self.takes(), self.version.clone())
    }

    /// The holders that this host must wait for. `self` must have been read after `claims`, so that it
    /// shows the evictions of the hosts that have drained.
    pub fn conflict(&self, claims: &Claims, own: &Token) -> Option<Conflict> {
        let before = claims.shares_before(own, &self.resource);
        // A status that has not changed is from a controller that is down or slow.
        let is_shown = |share: &Share| share.version.is_none() || share.version != self.version;
        let to_come =
            (before.iter()).filter(|(host, share)| !(host.has_drained && is_shown(share)));
        let to_come: usize = to_come.map(|(_, share)| share.replicas).sum();
        let tolerates = self.tolerates.max(1);
        let ready = if self.may_have_room {
            self.here.min(tolerates)
        } else {
            self.here
        };
        let is_short = to_come + ready > self.spare
            || (self.unready > 0 && to_come + self.takes() > tolerates);
        (!before.is_empty() && is_short).then(|| Conflict {
            replicas: self.replicas,
            ..Conflict::new(&self.resource, before.iter().map(|(host, _)| *host))
        })
    }
}

impl Workload {
    pub fn allowance(&self, here: usize) -> Allowance {
        Allowance {
            resource: self.resource.clone(),
            replicas: self.replicas.desired,
            tolerates: self.replicas.may_lack(),
            spare: self.replicas.spare(),
            here,
            unready: 0,
            may_have_room: true,
            version: Some(self.replicas.version.clone()),
        }
    }

    pub fn describe(&self) -> String {
        let Replicas { ready, desired, .. } = self.replicas;
        format!("{} has {ready} of {desired} replicas ready", self.resource)
    }
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    pub namespace: String,
    pub name: String,
    pub selector: Selector,
    /// How many of its ready pods may be evicted now.
    pub allowed: usize,
    /// How many pods it expects, and how many of those it can do without.
    pub expected: usize,
    pub tolerates: usize,
    /// All of its pods are healthy.
    pub is_whole: bool,
    /// It would allow an eviction if it had one more healthy pod.
    pub opens_with_one_more: bool,
}

impl Budget {
    pub fn allowance(&self, here: usize) -> Allowance {
        let name = format!("{}/{}", self.namespace, self.name);
        Allowance {
            resource: Resource::new("PodDisruptionBudget", &name),
            replicas: self.expected,
            tolerates: self.tolerates,
            spare: self.allowed,
            here,
            unready: 0,
            may_have_room: true,
            version: None,
        }
    }

    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace && self.selector.matches(&pod.labels)
    }
}

/// What the cluster's other nodes can take. A later variant takes more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum OtherNodes {
    /// The cluster has only this node.
    Absent,
    /// Each of them is cordoned or not Ready.
    Unavailable,
    /// Those that are available have taints.
    Tainted,
    #[default]
    Available,
}

/// What a drain must know of the cluster beyond this node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    /// The budgets in the namespaces of this node's pods.
    pub budgets: Vec<Budget>,
    pub other_nodes: OtherNodes,
}

impl Cluster {
    /// Whether rebootd itself must keep enough of the pod's workload ready. Where there is a budget,
    /// it decides, and the replicas of a cluster of one node cannot move.
    pub fn needs_protection(&self, pod: &Pod) -> bool {
        pod.ready && self.would_protect(pod)
    }

    /// The same, were the pod ready.
    pub fn would_protect(&self, pod: &Pod) -> bool {
        !pod.finished
            && pod.terminating.is_none()
            && pod.controller.is_some()
            && self.other_nodes != OtherNodes::Absent
            && !self.budgets.iter().any(|budget| budget.covers(pod))
    }

    /// `false` only if it is certain that the pod's replacement cannot start while this node is
    /// cordoned.
    pub fn may_have_room_for(&self, pod: &Pod) -> bool {
        pod.ignores_cordon
            || self.other_nodes == OtherNodes::Available
            || (self.other_nodes == OtherNodes::Tainted && pod.tolerates_taints)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::{ClaimMove, Claimant};

    /// Whether a host with `here` replicas of ten, of which three may be down, may go after hosts that
    /// have one each.
    fn may_go(here: usize, ready: usize, draining: usize, drained: usize, is_stale: bool) -> bool {
        let mut workload = crate::samples::deployment(ready, 10);
        workload.replicas.max_unavailable = 3;
        let mut claims = Claims::default();
        for number in 0..draining + drained {
            let other = Claimant {
                token: number.to_string().into(),
                has_drained: number < drained,
                ..Claimant::default()
            };
            let claim = [(
                workload.resource.clone(),
                Some(workload.allowance(1).share()),
            )];
            let ClaimMove::Write(changed) = claims.decide(&other, &claim.into()) else {
                panic!("shares never exclude each other");
            };
            claims = changed;
        }
        if !is_stale {
            workload.replicas.version += "+";
        }
        (workload.allowance(here).conflict(&claims, &"me".into())).is_none()
    }

    #[test]
    fn shares_are_counted_against_what_the_workload_tolerates() {
        assert!(may_go(1, 10, 2, 0, false));
        assert!(!may_go(1, 10, 3, 0, false));
        assert!(!may_go(2, 10, 2, 0, false));
        assert!(!may_go(1, 9, 2, 0, false), "one is down for another cause");
        assert!(may_go(5, 9, 0, 0, false), "the drain paces itself");
    }

    #[test]
    fn a_drained_host_counts_only_while_its_replica_is_missing() {
        assert!(!may_go(1, 7, 0, 3, false));
        assert!(may_go(1, 8, 0, 3, false));
        assert!(may_go(5, 10, 0, 9, false));
        assert!(!may_go(1, 10, 0, 3, true), "the status has not changed");
    }

    #[test]
    fn a_host_whose_pods_have_nowhere_to_go_waits_for_a_drained_one() {
        let mut allowance = crate::samples::deployment(4, 4).allowance(4);
        allowance.version = None;
        let claim = [(allowance.resource.clone(), Some(allowance.share()))];
        let drained = Claimant {
            has_drained: true,
            ..Claimant::default()
        };
        let ClaimMove::Write(claims) = Claims::default().decide(&drained, &claim.into()) else {
            panic!("nobody has a claim");
        };
        assert!(allowance.conflict(&claims, &"me".into()).is_none());
        allowance.may_have_room = false;
        assert!(allowance.conflict(&claims, &"me".into()).is_some());
    }

    #[test]
    fn a_host_with_a_replica_that_is_still_starting_waits_for_the_drain_that_it_replaces() {
        let workload = crate::samples::deployment(1, 2);
        let starting = Allowance {
            unready: 1,
            version: None,
            ..workload.allowance(0)
        };
        let claim = [(
            workload.resource.clone(),
            Some(workload.allowance(1).share()),
        )];
        let ClaimMove::Write(claims) =
            Claims::default().decide(&Claimant::default(), &claim.into())
        else {
            panic!("nobody has a claim");
        };
        assert!(starting.conflict(&claims, &"me".into()).is_some());
        let in_a_rolling_update = Allowance {
            here: 1,
            spare: 1,
            ..starting.clone()
        };
        assert!(
            in_a_rolling_update
                .conflict(&claims, &"me".into())
                .is_some()
        );
        let claims = claims.with_drained(&Token::default());
        assert!(
            starting.conflict(&claims, &"me".into()).is_none(),
            "a pod that never turns ready holds up no reboot"
        );
    }

    #[test]
    fn a_workload_may_lack_what_its_rollout_allows_but_at_least_one_and_never_all_of_several() {
        for (desired, ready, max_unavailable, spare) in [
            (3, 3, 0, 1),
            (3, 2, 0, 0),
            (3, 1, 1, 0),
            (3, 4, 1, 2),
            (10, 10, 2, 2),
            (10, 9, 2, 1),
            (2, 2, 2, 1),
            (3, 1, 100, 0),
            (1, 1, 0, usize::MAX),
            (0, 1, 0, usize::MAX),
        ] {
            let replicas = Replicas {
                desired,
                ready,
                max_unavailable,
                ..Replicas::default()
            };
            assert_eq!(replicas.spare(), spare, "{replicas:?}");
        }
    }
}
