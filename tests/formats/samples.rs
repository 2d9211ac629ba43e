//! A sample of each stored format, with what reads it and writes it again. Add samples, and never
//! edit one.

use policy::alarms::announcements::Announcements;
use policy::cordon::ChangeRecord;
use policy::fleet::audit::AuditLog;
use policy::fleet::inventory::HostRecord;
use policy::fleet::progress::RecentRequests;
use policy::fleet::rollout::{Approvals, Summary};
use policy::history::AttemptOutcome;
use policy::lock::{Backend, Claims, Counter, Pause, PauseNote, Progress, Record};
use policy::node::ControllerKind;
use policy::notices::NoticeKind;
use policy::pacing::StoredBatches;
use policy::phase::Phase;
use policy::requests::Inbox;
use policy::triggers::Source;
use rebootd::internals::state_file;
use rebootd::internals::storage::Fate;
use rebootd::internals::sys::versioned;
use rebootd::internals::telemetry::HistoryStore;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// `None` if it does not open.
pub type Reopen = fn(&[u8]) -> Option<Vec<u8>>;

pub const STATE: &str = include_str!("v1/state.json");
pub const RECORD: &str = include_str!("v1/record.json");

pub const SAMPLES: &[(&str, Reopen)] = &[
    (STATE, state),
    (include_str!("v1/history.json"), history),
    (
        include_str!("v1/shutdown.json"),
        stored::<rebootd::internals::storage::ShutdownRecord>,
    ),
    (RECORD, stored::<Record>),
    (include_str!("v1/pause.json"), stored::<Pause>),
    (include_str!("v1/claims.json"), stored::<Claims>),
    (include_str!("v1/progress.json"), stored::<Progress>),
    (include_str!("v1/pause-note.json"), stored::<PauseNote>),
    (include_str!("v1/node-claim.json"), plain::<ChangeRecord>),
    (
        r#"{"token":"9d1c","cordon":false,"annotations":{},"labels":{},"uncordons":1}"#,
        plain::<ChangeRecord>,
    ),
    (include_str!("v1/spellings.json"), plain::<Spellings>),
    (
        r#"{"semaphore":0,"max":1,"holders":["a"]}"#,
        plain::<Counter>,
    ),
    (include_str!("v1/host.json"), stored::<HostRecord>),
    (include_str!("v1/inbox.json"), stored::<Inbox>),
    (
        include_str!("v1/recent-requests.json"),
        stored::<RecentRequests>,
    ),
    (include_str!("v1/approvals.json"), stored::<Approvals>),
    (include_str!("v1/summary.json"), stored::<Summary>),
    (include_str!("v1/audit.json"), stored::<AuditLog>),
    (include_str!("v1/history-with-maintenance.json"), history),
    (include_str!("v1/state-with-update-and-waiver.json"), state),
    (
        include_str!("v1/record-with-named-pauses.json"),
        stored::<Record>,
    ),
    (
        include_str!("v1/announcements.json"),
        stored::<Announcements>,
    ),
    (include_str!("v1/history-with-rehearsal.json"), history),
    (include_str!("v1/inbox-with-waiver.json"), stored::<Inbox>),
    (include_str!("v1/evictions.json"), stored::<StoredBatches>),
];

/// Each kind of stored value, by a part of the name of its file, key or annotation.
#[allow(
    dead_code,
    reason = "the fuzzer shares this file, and needs only the samples"
)]
pub const READERS: &[(&str, Reopen)] = &[
    ("state.json", state),
    ("history.json", history),
    ("lock.json", stored::<rebootd::internals::lock::Memory>),
    ("node.json", stored::<policy::node::NodeRef>),
    (
        "shutdown.json",
        stored::<rebootd::internals::storage::ShutdownRecord>,
    ),
    ("/record", stored::<Record>),
    ("/progress/", stored::<Progress>),
    ("/pause", stored::<Pause>),
    ("/claims", stored::<Claims>),
    ("/requests/hosts/", stored::<Inbox>),
    ("/requests/recent", stored::<RecentRequests>),
    ("/requests/approvals/", stored::<Approvals>),
    ("/hosts/", stored::<HostRecord>),
    ("/summary", stored::<Summary>),
    ("/announcements", stored::<Announcements>),
    ("/audit", stored::<AuditLog>),
    ("rebootd/claim", plain::<ChangeRecord>),
];

/// Every variant of each enum that is stored and needs no migration.
#[derive(Serialize, Deserialize)]
struct Spellings {
    sources: Vec<Source>,
    controllers: Vec<ControllerKind>,
    #[serde(rename = "vias")]
    backends: Vec<Backend>,
    phases: Vec<Phase>,
    outcomes: Vec<AttemptOutcome>,
    #[serde(rename = "occasions")]
    event_kinds: Vec<NoticeKind>,
    fates: Vec<Fate>,
    /// The rest is of the state, or of the control socket, which stores nothing.
    #[serde(flatten)]
    others: serde_json::Map<String, serde_json::Value>,
}

fn stored<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<Vec<u8>> {
    versioned::encode(&versioned::decode::<T>(bytes).ok()?).ok()
}

fn plain<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<Vec<u8>> {
    serde_json::to_vec(&serde_json::from_slice::<T>(bytes).ok()?).ok()
}

pub fn state(bytes: &[u8]) -> Option<Vec<u8>> {
    state_file::Content::decode(bytes).ok()?.encode().ok()
}

pub fn history(bytes: &[u8]) -> Option<Vec<u8>> {
    HistoryStore::decode(bytes).ok()?.encode().ok()
}
