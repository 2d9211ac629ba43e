//! `rebootd status`: this host, from its daemon, and its group, from etcd.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{Error, say, say_verbatim};
use crate::config::Config;
use crate::daemon::control::{self, Request, Response};
use crate::daemon::store;
use crate::host::identity;
use crate::lock::Operator;
use crate::policy::ids::{Domain, GroupName, HostId, HostName};
use crate::policy::lifecycle::Phase;
use crate::policy::lock::{self as lock_policy, Pause, View};
use crate::policy::schedule::Schedule;
use crate::shutdown::record::{self, Record};
use crate::{gates, lock};

/// Status must come quickly, most of all when the API is down.
const API_PATIENCE: Duration = Duration::from_secs(2);

/// The JSON form. Programs read it, so fields may be added but never changed.
#[derive(Serialize)]
struct Status {
    host: Host,
    group: Group,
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
    /// Whether an etcd is configured.
    lock: bool,
    /// Why etcd could not be read. The fields below it then say nothing.
    error: Option<String>,
    max: u32,
    max_overridden: bool,
    paused: bool,
    pause: Option<Pause>,
    holders: Vec<Holder>,
}

#[derive(Serialize)]
struct Window {
    open: bool,
    /// Both are `None` if no window opens within a year.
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
    since: Timestamp,
    committed: bool,
    /// As far as this host's credentials can tell.
    node_deleted: bool,
}

pub async fn show(config: &Config, json: bool) -> Result<(), Error> {
    let operator = Operator::new(config);
    let (host, view) = tokio::join!(host(config), operator.view());
    let (view, error) = match view {
        Ok(view) => (view, None),
        Err(lock::Error::NoEndpoints | lock::Error::NotInFleetLock) => (View::default(), None),
        Err(error) => (View::default(), Some(error)),
    };
    let status = Status {
        host,
        group: group(config, view, error.as_ref()).await,
        window: window(&config.schedule),
        last_shutdown: record::last().ok().flatten(),
    };
    if json {
        say_verbatim(&serde_json::to_string_pretty(&status).map_err(|error| Error::Refused(error.to_string()))?);
    } else {
        status.lines().iter().for_each(|line| say(line));
    }
    // With neither a daemon nor etcd, nothing was learned.
    error.filter(|_| !status.host.daemon).map_or(Ok(()), |error| Err(error.into()))
}

async fn host(config: &Config) -> Host {
    let (phase, reason, daemon) = match control::ask(&Request::Status).await {
        Ok(Some(Response::Status { phase, reason })) => (phase, reason, true),
        unanswered => {
            let silence = match unanswered {
                Err(error) => format!("the daemon did not answer: {error}"),
                _ => "the daemon is not running".to_owned(),
            };
            match store::read() {
                Ok(stored) => (stored.map_or(Phase::Idle, |state| state.phase()), silence, false),
                Err(error) => (Phase::Parked, format!("{silence}; {error}"), false),
            }
        }
    };
    let name = gates::host_name(config);
    Host { id: identity::host_id().unwrap_or_default(), name, phase, reason, daemon }
}

fn window(schedule: &Schedule) -> Option<Window> {
    let now = Timestamp::now();
    let opening = schedule.opening(now, Duration::ZERO);
    let (opens, closes) =
        (opening.as_ref().map(|it| it.start), opening.map(|it| it.end).filter(|it| *it != Timestamp::MAX));
    let in_words = match schedule.allows(now, Duration::ZERO) {
        Ok(()) => closes.map_or("open".to_owned(), |end| format!("open until {}", schedule.show(end))),
        Err(next) => format!("closed; {next}"),
    };
    (!schedule.is_unrestricted()).then_some(Window { open: opens == Some(now), opens, closes, in_words })
}

async fn group(config: &Config, view: View, error: Option<&lock::Error>) -> Group {
    let deleted =
        tokio::time::timeout(API_PATIENCE, gates::deleted_holders(config, &view.record)).await.unwrap_or_default();
    let holder = |it: &lock_policy::Holder| Holder {
        id: it.id.clone(),
        name: it.name.clone(),
        domain: it.domain.clone(),
        since: it.since,
        committed: it.committed,
        node_deleted: deleted.contains(&it),
    };
    let pause = view.pause().cloned();
    Group {
        name: config.group().name,
        lock: !config.etcd.endpoints.is_empty(),
        error: error.map(ToString::to_string),
        max: view.record.limit(config.lock.max),
        max_overridden: view.record.max.is_some(),
        paused: pause.is_some(),
        pause,
        holders: view.record.holders.iter().map(holder).collect(),
    }
}

impl Status {
    fn lines(&self) -> Vec<String> {
        let Self { host, group, window, last_shutdown } = self;
        let slots = match &group.error {
            _ if !group.lock => "no lock is configured".to_owned(),
            Some(error) => format!("unknown, as {error}"),
            None => {
                let origin = if group.max_overridden { " (set by `rebootd set-max`)" } else { "" };
                format!("{} of {} taken{origin}", group.holders.len(), group.max)
            }
        };
        let mut lines = vec![
            format!("Host    {} ({})", host.name, host.id),
            format!("Phase   {}: {}", host.phase, host.reason),
            format!("Group   {}", group.name),
            format!("Slots   {slots}"),
        ];
        lines.extend(window.iter().map(|window| format!("Window  {}", window.in_words)));
        lines.extend(group.pause.iter().map(|pause| format!("Pause   since {:.0}, {pause}", pause.since)));
        lines.extend(group.holders.iter().map(|holder| {
            let step = if holder.committed { "committed to its reboot" } else { "not yet committed" };
            let flag = if holder.node_deleted { "; its Node is deleted, so it needs `rebootd unlock`" } else { "" };
            format!("Holder  {} ({}) since {:.0}, {step}{flag}", holder.name, holder.id, holder.since)
        }));
        lines.extend(
            last_shutdown.iter().flat_map(Record::lines).map(|line| format!("Storage the last shutdown {line}")),
        );
        lines
    }
}
