//! The stages of a run, in order, and which of them a run needs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Call, DrainMode, Proof, Rules, Run};
use crate::policy::hooks::HookPoint::{self, *};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    #[default]
    Queued,
    Admitting,
    WarningUsers,
    /// The gates again, after a wait for users.
    Readmitting,
    Inspecting,
    Noting,
    /// The gates of the last check, after the hooks.
    Confirming,
    SettingNoout,
    Cordoning,
    /// Replicas may have arrived up to the cordon.
    Recounting,
    /// Load balancers get time to notice.
    Shedding,
    Draining,
    Detaching,
    Rebooting,
    Hooks(HookPoint),

    Locating,
    ComparingVersions,
    AwaitingNode,
    Uncordoning,
    Settling,
    /// After an abort, evicted pods get time to start.
    Resting,
    /// Its Ceph daemons and etcd member must serve again, and its partition must be marked good.
    Rejoining,
    AwaitingWorkloads,
    ClearingNoout,
    Unmarking,
    Releasing,

    // Off the route.
    Withdrawing,
    /// The last check found a gate closed.
    Rechecking,
    PausingGroup,
    Halted,
}

use Stage::*;

const WAY_OUT: [Stage; 17] = [
    Queued,
    Admitting,
    WarningUsers,
    Readmitting,
    Inspecting,
    Noting,
    Hooks(BeforeDrain),
    Confirming,
    SettingNoout,
    Cordoning,
    Recounting,
    Shedding,
    Draining,
    Detaching,
    Hooks(AfterDrain),
    Hooks(BeforeReboot),
    Rebooting,
];

/// After a reboot or an abort.
const WAY_BACK: [Stage; 14] = [
    Locating,
    ComparingVersions,
    AwaitingNode,
    Hooks(AfterReboot),
    Hooks(OnAbort),
    Uncordoning,
    Hooks(AfterUncordon),
    Settling,
    Resting,
    Rejoining,
    AwaitingWorkloads,
    ClearingNoout,
    Unmarking,
    Releasing,
];

impl Stage {
    pub fn next(self) -> Option<Self> {
        match self {
            Rechecking => Some(Rebooting),
            PausingGroup => Some(Halted),
            Halted => Some(AwaitingNode),
            _ => [&WAY_OUT[..], &WAY_BACK]
                .iter()
                .find_map(|way| way.iter().skip_while(|it| **it != self).nth(1).copied()),
        }
    }

    pub fn is_outbound(self) -> bool {
        self == Rechecking || WAY_OUT.contains(&self)
    }

    pub fn frees_the_slot(self) -> bool {
        matches!(self, Withdrawing | Releasing)
    }

    pub fn undoes_something(self) -> bool {
        self.frees_the_slot() || matches!(self, Uncordoning | ClearingNoout | Unmarking)
    }
}

impl Run {
    /// Whether its present stage has anything to do.
    pub(super) fn needs_stage(&self, rules: &Rules) -> bool {
        let (locked, on_node, drains) = (self.group.is_some(), self.baseline.is_some(), self.drain.is_some());
        let (aborted, first_call) = (self.abort.is_some(), self.call == Call::NotMade);
        let (checks_node, checks_all) =
            (!aborted && self.proof != Proof::Waived, !aborted && self.proof == Proof::Full);
        let noted = self.notes.as_ref();
        match self.stage {
            Hooks(at) if !rules.hooks.contains(&at) => false,
            Hooks(BeforeDrain | AfterDrain | BeforeReboot) => first_call,
            Hooks(OnAbort) => aborted && noted.is_some(),
            Hooks(AfterReboot) => checks_node && !self.back_in_service,
            Hooks(AfterUncordon) => checks_node,
            Queued | PausingGroup => locked,
            WarningUsers | Readmitting => !rules.session_delay.is_zero(),
            Confirming => rules.hooks.contains(&BeforeDrain),
            Recounting => drains && first_call,
            SettingNoout | ClearingNoout => noted.is_some_and(|notes| notes.sets_noout),
            Cordoning | Detaching => drains,
            // It also fences off a hook's late patch.
            Uncordoning => drains || (on_node && !rules.hooks.is_empty()),
            Shedding => drains && first_call && !rules.load_balancer_delay.is_zero(),
            Draining => drains && self.drain != Some(DrainMode::Waived),
            Locating => checks_node && !on_node,
            ComparingVersions => checks_all && !first_call && noted.is_some_and(|it| it.outgoing_version.is_some()),
            AwaitingNode => checks_node && on_node,
            Halted => checks_all,
            Settling => checks_all && (locked || on_node),
            Resting => aborted && locked && drains && self.has_cordoned,
            Rejoining => checks_all && noted.is_some_and(|it| it.ceph.is_some() || it.in_quorum || it.checks_partition),
            AwaitingWorkloads => rules.workloads_timeout.is_some() && self.has_cordoned && self.proof == Proof::Full,
            Unmarking => on_node,
            Admitting | Inspecting | Noting | Rebooting | Rechecking | Withdrawing | Releasing => true,
        }
    }

    /// How long its present stage may take. Any other stage shows what it waits for, or has timeouts of its own.
    pub(super) fn time_allowed(&self, rules: &Rules) -> Option<Duration> {
        match self.stage {
            Admitting | Readmitting | Confirming | Recounting | Rechecking => Some(rules.gate_timeout),
            WarningUsers => Some(rules.session_delay),
            Inspecting | Noting | SettingNoout | Cordoning | Draining => Some(rules.drain_timeout),
            Shedding => Some(rules.load_balancer_delay),
            Detaching => Some(rules.volumes.timeout + rules.volumes.delay),
            Resting => Some(rules.settle),
            Settling => self.baseline.is_none().then_some(rules.settle),
            AwaitingWorkloads => rules.workloads_timeout,
            _ => None,
        }
    }
}
