//! Something that happened, for the journal.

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
}
