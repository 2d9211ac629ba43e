//! Where the host stands and what it waits for, in words.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{ABORTS_TO_PARK, Audit, Call, Lifecycle, Proof, Run, Stage, State};
use crate::policy::hooks::HookPoint;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Idle,
    Pending,
    Queued,
    Preparing,
    Draining,
    Detaching,
    Rebooting,
    Verifying,
    Parked,
}

/// Where the reboot that is wanted now is heading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outlook {
    Proceeding,
    GoingDown,
    /// None is wanted, or it has failed for now.
    Stopped,
}

impl Phase {
    pub const ALL: [Self; 9] = {
        use Phase::*;
        [Idle, Pending, Queued, Preparing, Draining, Detaching, Rebooting, Verifying, Parked]
    };
}

impl State {
    /// The phase as far as the stored state tells it.
    pub fn phase(&self) -> Phase {
        let Some(run) = &self.run else {
            return match self.triggers.cause() {
                None => Phase::Idle,
                Some(_) if self.backoff.is_some() && self.aborts >= ABORTS_TO_PARK => Phase::Parked,
                Some(_) => Phase::Pending,
            };
        };
        match run.stage {
            Stage::Queued | Stage::Withdrawing => Phase::Queued,
            _ if run.is_verifying() => Phase::Verifying,
            Stage::Detaching | Stage::Hooks(HookPoint::AfterDrain) => Phase::Detaching,
            Stage::Hooks(HookPoint::BeforeReboot) | Stage::Rebooting | Stage::Rechecking => Phase::Rebooting,
            _ if run.has_cordoned => Phase::Draining,
            _ => Phase::Preparing,
        }
    }
}

impl Lifecycle {
    pub fn phase(&self) -> Phase {
        match self.state.phase() {
            Phase::Pending if self.is_looping() => Phase::Parked,
            phase => phase,
        }
    }

    pub fn outlook(&self) -> Outlook {
        match &self.state.run {
            Some(run) if run.stage == Stage::Rebooting && run.call == Call::Accepted => Outlook::GoingDown,
            None if !self.may_start() => Outlook::Stopped,
            _ => Outlook::Proceeding,
        }
    }

    pub fn reason(&self) -> String {
        let Some(run) = &self.state.run else {
            return self.reason_at_rest();
        };
        let doing = self.waiting_for.as_deref().unwrap_or_else(|| activity(run));
        match (&run.abort, &run.failure) {
            (Some(abort), _) => format!("aborting ({}): {doing}", abort.cause()),
            (_, Some(failure)) if run.proof == Proof::Full => format!("{failure}; {doing}"),
            _ => doing.to_owned(),
        }
    }

    fn reason_at_rest(&self) -> String {
        let state = &self.state;
        let Some(cause) = state.triggers.cause() else {
            return match (&self.waiting_for, &self.audit, state.triggers.ignored()) {
                (Some(trouble), ..) | (_, Audit::Done(Some(trouble)), _) => format!("no reboot needed; {trouble}"),
                (.., Some(source)) => {
                    format!("no reboot needed; {source} is unchanged since the last reboot or cancel")
                }
                _ => "no reboot needed".to_owned(),
            };
        };
        if let Some(objection) = self.objection() {
            format!("a reboot is wanted by {cause}, but {objection}")
        } else if self.is_looping() {
            let count = state.reboot_streak;
            format!("{cause} was back after each of {count} reboots in a row; clear it, or run `rebootd reboot`")
        } else if let Some(backoff) = &state.backoff {
            let pause = humantime::format_duration(self.pause_after_abort());
            let (count, cause) = (state.aborts, &backoff.cause);
            format!("attempt {count} aborted ({cause}); the next comes {pause} later, or on `rebootd reboot`")
        } else {
            let doing =
                if self.audit_task().is_some() { "reading the group's record" } else { "reading the local gates" };
            self.waiting_for.clone().unwrap_or_else(|| doing.to_owned())
        }
    }
}

fn activity(run: &Run) -> &'static str {
    match run.stage {
        Stage::Queued => "asking for a slot",
        Stage::Admitting | Stage::Readmitting | Stage::Confirming | Stage::Rechecking => "reading the gates",
        Stage::Recounting => "counting the replicas on the Node",
        Stage::WarningUsers => "looking for logged-in users",
        Stage::Noting => "noting the host's version and Ceph daemons",
        Stage::Hooks(_) => "running hooks",
        Stage::SettingNoout => "setting noout in Ceph",
        Stage::Shedding => "waiting out kubernetes.load_balancer_delay",
        Stage::Inspecting | Stage::Locating => "looking for this host's Node",
        Stage::Cordoning => "cordoning the Node",
        Stage::Draining => "draining the Node",
        Stage::Detaching => "looking for the evicted pods' volumes",
        Stage::Rebooting => match (run.call, run.deadline) {
            (Call::NotMade, _) => "making the last checks",
            (Call::Unknown, _) => "calling for the reboot",
            (Call::Accepted, Some(_)) => "the reboot was accepted; waiting for the host to go down",
            (Call::Accepted, None) => {
                "the reboot was accepted, but the host is still up; it keeps its slot until it reboots, \
                 or until `rebootd cancel --force`"
            }
        },
        Stage::Withdrawing => "leaving the queue",
        Stage::ComparingVersions => "reading the host's version",
        Stage::AwaitingNode => "waiting for the Node",
        Stage::Uncordoning => "uncordoning the Node",
        Stage::Settling => "waiting out health.settle",
        Stage::Resting => "giving evicted pods health.settle to recover",
        Stage::Rejoining => "waiting for the partition, Ceph and etcd",
        Stage::AwaitingWorkloads => "waiting for the evicted workloads",
        Stage::ClearingNoout => "clearing noout in Ceph",
        Stage::Unmarking => "removing rebootd's marks from the Node",
        Stage::Releasing => "freeing the slot",
        Stage::PausingGroup => "pausing the group",
        Stage::Halted => "the rollout is stopped here until `rebootd cancel --force` and `rebootd resume`",
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
