//! What goes into the lifecycle, and what comes out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::policy::drain::{self, Removal};
use crate::policy::ids::Token;
use crate::policy::lock::{self, Goal, Group};
use crate::policy::node::{Baseline, NodeRef};
use crate::policy::triggers::Sighting;

/// The settings that the lifecycle reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub mode: Mode,
    pub drain: bool,
    pub drain_timeout: Duration,
    pub on_timeout: OnTimeout,
    pub settle: Duration,
    /// How long after an accepted call a host that is still up is reported.
    pub reboot_timeout: Duration,
    /// The wait after a first abort. It doubles with the second.
    pub backoff: Duration,
    /// A trigger this soon after boot may be a loop.
    pub loop_window: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    Locked(Group),
    Unlocked,
    /// No strategy was given and none follows: fine for a lone host, not for one of a fleet.
    Unstated,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnTimeout {
    Abort,
    Wait,
    Delete,
    Reboot,
}

/// Work for the driver. Each is safe to drop at any point and to start again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    Lock(Goal, Group, Token),
    /// Find this host's Node, if it has one, and take its baseline.
    Inspect,
    Cordon(NodeRef, Token),
    Drain(Baseline, Removal),
    /// Read the triggers again, and the Node and its pods if it was drained.
    Check(Option<Baseline>),
    Reboot,
    Uncordon(NodeRef, Token),
    AwaitReturn(Baseline, Duration),
}

/// How a [`Task`] ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Done,
    Lock(lock::Outcome),
    Inspected(Option<Inspection>),
    Drain(drain::Outcome),
    /// The reboot call plainly had no effect.
    Refused(String),
    /// The task may or may not have had its effect.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inspection {
    pub baseline: Baseline,
    /// The token in the Node's claim.
    pub claimed_by: Option<Token>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Trigger(Sighting),
    /// From the task that is running.
    Verdict(Verdict),
    /// The task that is running says what it waits for.
    Waiting(String),
    /// From the watch on the slot.
    SlotChanged(lock::Outcome),
    Reloaded(Rules),
    /// The state could not be stored, so its task was not started.
    Unsaved(String),
    Timer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Command {
    Reboot,
    Cancel,
    /// Also after the reboot call, and in place of the return checks.
    ForceCancel,
}

/// Something that happened, for the journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub kind: NoticeKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoticeKind {
    Started,
    Reloaded,
    BadConfig,
    BadState,
    Waiting,
    Triggered,
    Acquired,
    Cordoned,
    Drained,
    DrainTimedOut,
    Rebooting,
    StillUp,
    Booted,
    Uncordoned,
    Finished,
    Aborting,
    Aborted,
    Parked,
    Retrying,
    SlotAdopted,
    SlotUnknown,
    SlotLost,
    Commanded,
}
