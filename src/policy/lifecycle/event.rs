//! The events that are logged to the journal.

use crate::ids::HostName;
use crate::prelude::*;
use crate::rehearsal::Rehearsal;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    pub message: String,
    /// Why the attempt ended, for an event of the kind `Aborted`.
    pub abort_cause: Option<String>,
    /// What wanted the reboot, and the outcome, for an event of the kind `Rehearsed`.
    pub rehearsal: Option<(String, Rehearsal)>,
    /// The host on whose Node it belongs, for an alarm.
    pub about: Option<HostName>,
}

/// The list in `docs/monitoring.md` is generated from these comments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
pub enum EventKind {
    /// The daemon has started.
    Started,
    /// It has read its settings again.
    Reloaded,
    /// The settings do not load.
    BadConfig,
    /// A file of rebootd's cannot be read or written, or the daemon cannot start.
    BadState,
    /// What the host waits for has changed.
    Waiting,
    /// Something wants a reboot.
    Triggered,
    /// The host has taken a slot.
    Acquired,
    /// Its Node is cordoned.
    Cordoned,
    /// A Deployment has been given one more replica for a drain, or has its earlier count again.
    Scaled,
    /// Its pods have left.
    Drained,
    /// The time for the drain has passed.
    DrainTimedOut,
    /// The window has closed during the drain.
    WindowClosed,
    /// It calls for the reboot.
    Rebooting,
    /// The reboot was accepted, and the host has not gone down.
    StillUp,
    /// The host has booted during a reboot or a maintenance.
    Booted,
    /// rebootd no longer keeps the Node cordoned.
    Uncordoned,
    /// The host is back, and its slot is free.
    Finished,
    /// An attempt is being undone.
    Aborting,
    /// It has been undone.
    Aborted,
    /// The host has stopped trying for now.
    Parked,
    /// Something has failed, and is tried again.
    Retrying,
    /// The lock showed a slot that the state file did not, and the host goes on with it.
    SlotAdopted,
    /// The lock shows a slot under this host's ID that may be a clone's.
    SlotUnknown,
    /// An operator has freed the host's slot.
    SlotLost,
    /// The daemon has answered an operator's command or request.
    Commanded,
    /// The evicted pods' volumes are released.
    Detached,
    /// The time for that has passed, and the reboot goes on.
    VolumesTimedOut,
    /// A step of releasing storage at shutdown.
    Teardown,
    /// A shutdown has released network storage.
    StorageReleased,
    /// A shutdown has not, so writes may be lost.
    StorageNotReleased,
    /// Containers may be stopped before their storage is released.
    ScopesUnordered,
    /// An operator has given a waiver.
    GatesWaived,
    /// A line that a hook printed.
    HookOutput,
    /// A hook has failed.
    HookFailed,
    /// The host has failed a return check, and stops the rollout.
    Halted,
    /// The evicted workloads are not back in time, and the host goes on.
    WorkloadsTimedOut,
    /// The host has freed the slot of a deleted Node.
    SlotReclaimed,
    /// A setting may not do what was meant, or a check at the first start has found a problem.
    Caveat,
    /// A slot has been held, or a reboot blocked, for `notify.stuck_after`.
    Stuck,
    /// The API has refused a label or a taint, which is left out.
    OptionalStepRefused,
    /// The host has undone a leftover of an earlier attempt.
    Repaired,
    /// The lock has lost data, as after a restore.
    LockDataLost,
    /// The host is out of service.
    Maintenance,
    /// An update did not boot, and `health.halt_on_rollback` is off.
    UpdateNotBooted,
    /// A safeguard was set aside.
    Overridden,
    /// A reboot that was needed before rebootd was installed waits for an hour.
    Postponed,
    /// A waiver or a postponement has reached its end.
    Expired,
    /// The deadline has passed, and the host goes outside its windows.
    Deadline,
    /// The host gives its slot back before it has changed anything, as other holders have what it needs.
    GaveWay,
    /// A dry run has a new outcome.
    Rehearsed,
    /// What was reported as stuck moves again.
    AllClear,
    /// A pause or a rollout of the group has begun or ended.
    GroupNews,
}

impl Event {
    pub fn new(kind: EventKind, message: String) -> Self {
        Self {
            kind,
            message,
            abort_cause: None,
            rehearsal: None,
            about: None,
        }
    }

    pub fn rehearsed(cause: String, rehearsal: &Rehearsal) -> Self {
        let message = format!("dry run for {cause}: {rehearsal}");
        Self {
            rehearsal: Some((cause, rehearsal.clone())),
            ..Self::new(EventKind::Rehearsed, message)
        }
    }

    pub fn aborted(cause: &str) -> Self {
        Self {
            abort_cause: Some(cause.to_owned()),
            ..Self::new(EventKind::Aborted, format!("aborted: {cause}"))
        }
    }
}
