//! When gates are read, and what they are told. The gates themselves are in rebootd's `gates`.

use alloc::collections::BTreeSet;

use super::drain::{OnTimeout, Terms, UnmanagedTerms};
use super::ids::{GateName, Token};
use super::lock::Group;
use super::node::LocalReplicas;
use super::obstacles::Blockage;
use super::requests::PendingReboot;
use super::schedule::Heeded;
use super::updates::{UpdateObstacle, Version};
use crate::prelude::*;

/// The gate that `--now` waives.
pub const WINDOW_GATE: &str = "window";
pub const WORKLOADS_GATE: &str = "workloads";
pub const NODES_GATE: &str = "nodes";
pub const ROLLOUT_GATE: &str = "rollout";
pub const DRAIN_GATE: &str = "drain";

/// A point in a run at which gates are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpoint {
    /// Before and while the host waits in the queue. Only local gates are read.
    Local,
    /// With a slot, before anything is disturbed. Every gate is read.
    Admission,
    /// Just before the slot is committed. Gates that the drain itself may close are skipped, unless
    /// `gates.recheck` names them.
    LastCheck,
}

/// What a gate looks at, which decides when it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GateScope {
    /// The gate concerns only this host, so it is also read before the host has a slot.
    pub is_local: bool,
    /// The gate queries a server, so it is read after the gates that do not.
    pub asks_a_server: bool,
    /// The gate is left out of the last check, as the drain or the time that it takes may close it.
    pub drain_may_close: bool,
}

impl GateScope {
    pub const HOST: Self = Self {
        is_local: true,
        asks_a_server: false,
        drain_may_close: false,
    };
    pub const OWN_NODE: Self = Self {
        asks_a_server: true,
        ..Self::HOST
    };
    pub const CLUSTER: Self = Self {
        is_local: false,
        ..Self::OWN_NODE
    };
    /// The health of shared resources that have parts on this node.
    pub const WORKLOADS: Self = Self {
        drain_may_close: true,
        ..Self::CLUSTER
    };
}

impl Checkpoint {
    /// `is_rechecked` says that `gates.recheck` names the gate.
    pub fn reads(self, gate: GateScope, is_rechecked: bool) -> bool {
        match self {
            Self::Local => gate.is_local,
            Self::Admission => true,
            Self::LastCheck => !gate.drain_may_close || is_rechecked,
        }
    }
}

/// What the gates need to know of the run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GateContext {
    pub slot: Option<(Group, Token)>,
    pub waived: BTreeSet<GateName>,
    /// The workloads whose replicas on this node were recorded in the baseline.
    pub local_replicas: Vec<LocalReplicas>,
    pub purpose: Purpose,
    /// What the staged updates would change. `None` if there are none. update_engine's update is
    /// not included, as its trigger carries no version.
    pub staged: Option<Version>,
    /// The packages that ask for the reboot, each with its version.
    pub staged_packages: Vec<String>,
    pub update_obstacle: Option<UpdateObstacle>,
    /// An update was staged after the run had its slot, so the gates may not have seen it.
    pub has_new_update: bool,
    /// The run has cordoned its Node, so the gates have made their preparations.
    pub has_cordoned: bool,
    pub blockage: Option<Blockage>,
    pub heeded: Heeded,
}

/// Why the host is to go out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// An updater or another trigger asks for a reboot.
    #[default]
    Trigger,
    /// An operator on the host asks for one.
    Operator,
    Requests(Vec<PendingReboot>),
    Maintenance,
}

impl GateContext {
    pub fn waives(&self, gate: &str) -> bool {
        self.waived.iter().any(|waived| **waived == *gate)
    }

    /// The blockage, if this gate caused it.
    pub fn blockage_by(&self, gate: &str) -> Option<&Blockage> {
        self.blockage.as_ref().filter(|it| *it.gate == *gate)
    }

    pub fn drain_terms(&self, on_timeout: OnTimeout) -> Terms {
        Terms {
            gives_up: on_timeout == OnTimeout::Abort && !self.waives(DRAIN_GATE),
            paces: !self.waives(WORKLOADS_GATE),
            waits_for_pods: !self.waives(DRAIN_GATE),
            heeded: self.heeded,
            unmanaged: match on_timeout {
                _ if self.waives(DRAIN_GATE) => UnmanagedTerms::Evict,
                OnTimeout::Reboot => UnmanagedTerms::EvictOthers,
                OnTimeout::Abort | OnTimeout::Wait | OnTimeout::Delete => {
                    UnmanagedTerms::EvictNothing
                }
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_checkpoint_reads_the_gates_that_can_be_trusted_there() {
        let scopes = [
            GateScope::HOST,
            GateScope::OWN_NODE,
            GateScope::CLUSTER,
            GateScope::WORKLOADS,
        ];
        let read = |checkpoint: Checkpoint, is_rechecked| {
            scopes.map(|scope| checkpoint.reads(scope, is_rechecked))
        };
        assert_eq!(read(Checkpoint::Local, true), [true, true, false, false]);
        assert_eq!(read(Checkpoint::Admission, false), [true; 4]);
        assert_eq!(
            read(Checkpoint::LastCheck, false),
            [true, true, true, false]
        );
        assert_eq!(read(Checkpoint::LastCheck, true), [true; 4]);
    }

    #[test]
    fn a_waiver_covers_only_the_gates_that_it_names() {
        let run = GateContext {
            waived: [WINDOW_GATE.into()].into(),
            ..GateContext::default()
        };
        assert!(run.waives(WINDOW_GATE));
        assert!(!run.waives("ceph"));
    }
}
