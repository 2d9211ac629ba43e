//! `rebootd status`: this host, from its daemon, and its group, from etcd.

mod gather;
mod text;
mod watch;

use jiff::Timestamp;
use serde::Serialize;

pub use self::watch::watch;
use super::{Error, print_json, print_verbatim};
use crate::config::Config;
use crate::policy::ids::{Domain, GroupName, HostId, HostName};
use crate::policy::lock::{Backend, Pace, Pause};
use crate::policy::phase::Phase;
use crate::storage::shutdown::record::Record;

/// The JSON form. Programs read it, so fields may be added but never changed.
#[derive(Serialize)]
struct Status {
    host: Host,
    group: Group,
    /// Only with `--all`.
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<Vec<Group>>,
    /// `None` if any time will do.
    window: Option<Window>,
    /// What the shutdown before this boot did with network storage.
    last_shutdown: Option<Record>,
}

#[derive(Serialize)]
struct Host {
    id: HostId,
    name: HostName,
    phase: Phase,
    reason: String,
    /// Whether the daemon answered. If not, the phase is the one it stored last.
    daemon: bool,
}

#[derive(Serialize)]
struct Group {
    name: GroupName,
    /// Whether a lock is configured.
    lock: bool,
    #[serde(rename = "via")]
    backend: Backend,
    /// Why etcd could not be read. The fields below it then say nothing.
    error: Option<String>,
    max: u32,
    max_overridden: bool,
    paused: bool,
    pause: Option<Pause>,
    holders: Vec<Holder>,
    /// The head of the queue, in order.
    queue: Vec<HostName>,
    queued: usize,
    /// `lock.spacing` has yet to pass.
    cooling_down: bool,
    #[serde(skip)]
    pace: Pace,
    /// Known only for this host's own group.
    #[serde(skip)]
    spacing: std::time::Duration,
}

#[derive(Serialize)]
struct Window {
    open: bool,
    /// `None` while it is open, and if none opens within a year.
    opens: Option<Timestamp>,
    closes: Option<Timestamp>,
    #[serde(skip)]
    in_words: String,
}

#[derive(Serialize)]
struct Holder {
    id: HostId,
    name: HostName,
    domain: Option<Domain>,
    /// `None` on etcd v2.
    since: Option<Timestamp>,
    committed: bool,
    /// As far as this host's credentials can tell.
    node_deleted: bool,
    /// These are its own last word, if it has given one. It may be down since.
    phase: Option<Phase>,
    phase_since: Option<Timestamp>,
    reason: Option<String>,
    said: Option<Timestamp>,
}

pub async fn show(config: &Config, all: bool, json: bool) -> Result<(), Error> {
    let (status, error) = Status::gather(config, all).await;
    if json {
        print_json(&status)?;
    } else {
        status.lines(None).iter().for_each(|line| print_verbatim(line));
    }
    // With neither a daemon nor etcd, nothing was learned.
    error.filter(|_| !status.host.daemon).map_or(Ok(()), |error| Err(error.into()))
}

impl Status {
    fn shown_groups(&self) -> &[Group] {
        self.groups.as_deref().filter(|all| !all.is_empty()).unwrap_or(std::slice::from_ref(&self.group))
    }
}
