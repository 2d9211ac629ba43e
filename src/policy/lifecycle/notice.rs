//! Something that happened, for the journal.

const ABORTED: &str = "aborted: ";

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
    Detached,
    VolumesTimedOut,
    Teardown,
    StorageReleased,
    StorageNotReleased,
    ScopesUnordered,
    GatesWaived,
    HookOutput,
    HookFailed,
    Halted,
    WorkloadsTimedOut,
    SlotReclaimed,
    Caveat,
    Stuck,
    OptionalStepRefused,
    Repaired,
    LockDataLost,
}

impl Notice {
    pub fn aborted(cause: &str) -> Self {
        Self { kind: NoticeKind::Aborted, message: format!("{ABORTED}{cause}") }
    }

    pub fn abort_cause(&self) -> Option<&str> {
        self.message.strip_prefix(ABORTED).filter(|_| self.kind == NoticeKind::Aborted)
    }
}
