//! What goes into the lifecycle, and what comes out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::policy::drain::{self, Removal, Scope};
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
    pub volumes: VolumeRules,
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
    /// No strategy was given, and a lock is described but has no endpoints.
    HalfLocked,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnTimeout {
    Abort,
    Wait,
    Delete,
    Reboot,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeRules {
    pub timeout: Duration,
    pub on_timeout: OnVolumeTimeout,
    /// A fixed wait after their release.
    pub delay: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnVolumeTimeout {
    Abort,
    Reboot,
}

/// Work for the driver. Each is safe to drop at any point and to start again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    Lock(Goal, Group, Token),
    /// Find this host's Node, if it has one, and take its baseline.
    Inspect,
    Cordon(NodeRef, Token),
    Drain(Baseline, Removal, Scope),
    /// Wait for the volumes of the pods that have gone, and then this long.
    AwaitVolumes(Baseline, Duration),
    /// Read the triggers again, and if the Node was drained, its pods and perhaps its volumes.
    Check {
        drained: Option<Baseline>,
        volumes: bool,
    },
    Reboot,
    Uncordon(NodeRef, Token),
    Unmark(NodeRef),
    AwaitReturn(Baseline, Duration),
}

/// How a [`Task`] ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Done,
    Lock(lock::Outcome),
    Inspected(Option<Box<Inspection>>),
    Drain(drain::Outcome),
    /// The last check found a volume.
    Attached,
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
    Detached,
    VolumesTimedOut,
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
    Teardown,
    StorageReleased,
    StorageNotReleased,
    ScopesUnordered,
}
