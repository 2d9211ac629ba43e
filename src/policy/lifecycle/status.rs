//! Where the host stands and what it waits for, in words.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{ABORTS_TO_PARK, Audit, Call, Lifecycle, Run, Stage, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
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
            Stage::Detaching => Phase::Detaching,
            Stage::Rebooting => Phase::Rebooting,
            stage if stage.is_verifying() => Phase::Verifying,
            _ if run.drain.is_some() => Phase::Draining,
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

    pub fn reason(&self) -> String {
        let Some(run) = &self.state.run else {
            return self.reason_at_rest();
        };
        let doing = self.waiting_for.as_deref().unwrap_or_else(|| activity(run));
        match &run.abort {
            Some(abort) => format!("aborting ({}): {doing}", abort.cause()),
            None => doing.to_owned(),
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
            self.waiting_for.clone().unwrap_or_else(|| "reading the group's record".to_owned())
        }
    }
}

fn activity(run: &Run) -> &'static str {
    match run.stage {
        Stage::Queued => "asking for a slot",
        Stage::Preparing | Stage::Locating => "looking for this host's Node",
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
        Stage::Undoing | Stage::Uncordoning => "uncordoning the Node",
        Stage::Clearing | Stage::Unmarking => "removing rebootd's marks from the Node",
        Stage::Recovering => "giving evicted pods health.settle to recover",
        Stage::AwaitingNode => "waiting for the Node",
        Stage::Settling => "waiting out health.settle",
        Stage::Yielding | Stage::Releasing => "freeing the slot",
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
