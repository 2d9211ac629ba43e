//! The gates, and which of them are read when.

use std::collections::BTreeSet;

use super::ids::{GateName, Token};
use super::lock::Group;
use super::node::LocalReplicas;

/// A built-in gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Window,
    NoUpdate,
    Engine,
    Partition,
    Inhibitors,
    Sessions,
    Paused,
    Pods,
    Nodes,
    Quorum,
    Workloads,
    Ceph,
    Alerts,
}

/// What a gate looks at.
#[derive(Clone, Copy)]
pub struct GateScope {
    /// Only this host, so no slot is needed to read it.
    pub is_local: bool,
    pub drain_may_close: bool,
}

impl Gate {
    /// Cheapest first, and so a closed window costs no request.
    pub const ALL: [Self; 13] = {
        use Gate::*;
        [
            Window, NoUpdate, Engine, Partition, Inhibitors, Sessions, Paused, Pods, Nodes, Quorum, Workloads, Ceph,
            Alerts,
        ]
    };

    pub fn name(self) -> GateName {
        GateName::from(match self {
            Self::Window => "window",
            Self::NoUpdate => "noupdate",
            Self::Engine => "engine",
            Self::Partition => "partition",
            Self::Inhibitors => "inhibitors",
            Self::Sessions => "sessions",
            Self::Paused => "paused",
            Self::Pods => "pods",
            Self::Nodes => "nodes",
            Self::Quorum => "quorum",
            Self::Workloads => "workloads",
            Self::Ceph => "ceph",
            Self::Alerts => "alerts",
        })
    }

    pub fn reach(self) -> GateScope {
        let drain_may_close = matches!(self, Self::Workloads | Self::Ceph | Self::Alerts);
        GateScope { is_local: !drain_may_close && !matches!(self, Self::Nodes | Self::Quorum), drain_may_close }
    }

    /// It needs no server.
    pub fn reads_only_this_host(self) -> bool {
        self.reach().is_local && !matches!(self, Self::Paused | Self::Pods)
    }

    /// It keeps other holders off something that they share with this host.
    pub fn makes_claims(self) -> bool {
        matches!(self, Self::Quorum | Self::Workloads | Self::Ceph)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpoint {
    /// Before the queue and in it: local gates only.
    Local,
    /// With a slot, before anything is disturbed: every gate.
    Admission,
    /// Just before the commit: all but those that the drain itself may close.
    LastCheck,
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

/// What a host shows at the gates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GateContext {
    pub slot: Option<(Group, Token)>,
    pub waived: BTreeSet<GateName>,
    /// The workloads that it was admitted with.
    pub shares: Vec<LocalReplicas>,
}

impl GateContext {
    /// Only v3 has claims, and the names of the other holders.
    pub fn v3_slot(&self) -> Option<&(Group, Token)> {
        self.slot.as_ref().filter(|(group, _)| group.backend.has_v3())
    }

    pub fn waives(&self, gate: Gate) -> bool {
        self.waived.contains(&gate.name())
    }
}
