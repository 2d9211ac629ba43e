//! What each host reports of itself. No reboot depends on it, except through the `rollout` gate.

use alloc::collections::{BTreeMap, BTreeSet};
use core::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::alarms::down::allowed_time;
use crate::footprint::Footprint;
use crate::history::{AttemptOutcome, Entry, usual_time_down};
use crate::ids::{
    BootId, ClusterId, Domain, GateName, GroupName, HostId, HostKey, HostName, NodeUid, RequestId,
};
use crate::lifecycle::HostStatus;
use crate::lock::{Limit, Percent};
use crate::phase::Phase;
use crate::prelude::*;
use crate::requests::Answer;
use crate::time::{after, between, span};

/// How many attempts and answers a record has.
pub const MAX_LISTED: usize = 8;
/// An idle host writes nothing, so after this long its record says little about it.
pub const OLD_AFTER: SignedDuration = SignedDuration::from_hours(24);
/// Every daemon that runs has noticed a loss this long after the last one that did.
pub const RELISTING_TIME: Duration = Duration::from_secs(75);
/// From its reboot call until it is back in service, a host writes its record at least this often.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_mins(5);
/// A host that loses power or hangs writes no last record. After this long without a heartbeat, it is down.
const LONGEST_SILENCE: Duration = Duration::from_mins(20);
/// The default of `notify.stuck_after`, which a record does not have.
const STUCK_AFTER: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostRecord {
    /// The reader works it out, so that a record cannot point at another host's inbox.
    #[serde(skip)]
    pub key: HostKey,
    /// The Node that owns the record in the Kubernetes API.
    #[serde(skip)]
    pub owner: Option<NodeUid>,
    pub id: HostId,
    pub name: HostName,
    pub group: GroupName,
    /// The cluster in which the host is a Node of that name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterId>,
    #[serde(flatten)]
    pub status: HostStatus,
    pub kernel: String,
    /// Those that usually ask for a reboot, each with the version that the host has booted with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    pub boot: BootId,
    pub booted: Timestamp,
    pub rebootd_version: String,
    /// Like every time in the record but those of an operator's orders, it is by the store's clock.
    pub updated: Timestamp,
    /// The daemon wrote this record as it stopped.
    pub is_stopped: bool,
    /// Another machine writes under the same machine ID and name.
    pub has_twin: bool,
    pub settings: HostSettings,
    /// Why its files do not load, and each setting that may not do what was meant.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings_problems: Vec<String>,
    /// The end of the status's postponement, by the store's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub postponed_until: Option<Timestamp>,
    /// The last answers to requests in this boot.
    pub answers: Vec<Answer>,
    /// The requests whose reboot is still to come.
    pub pending: Vec<RequestId>,
    /// The last requests whose reboot has happened.
    pub rebooted: Vec<RequestId>,
    pub check: Option<CheckReport>,
    /// The last attempts, oldest first.
    pub attempts: Vec<Entry>,
    /// The attempt that has passed its gates, and has not ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub current: Option<Entry>,
    /// The gate that it waits for, unless that is only for its window, an earlier group or another
    /// reboot. The status's reason says more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_by: Option<GateName>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub waived_gates: BTreeSet<GateName>,
    /// As of the last time that it waited for a reboot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub footprint: Option<Footprint>,
}

/// What concerns the inventory as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InventoryNotes {
    /// When a host last found that its record had been lost.
    pub loss_noticed: Option<Timestamp>,
    /// When a host last began to delete the records of hosts that are gone.
    pub pruned: Option<Timestamp>,
    /// The files of the fleet's settings that hosts follow, and that are not empty. By these a new host
    /// knows that one has vanished.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub settings_files: BTreeSet<String>,
}

impl InventoryNotes {
    /// For how much longer hosts may still be listing themselves again.
    pub fn relisting_time_left(&self, now: Timestamp) -> Option<Duration> {
        let passed = now.duration_since(self.loss_noticed?).unsigned_abs();
        RELISTING_TIME.checked_sub(passed)
    }
}

/// The settings that operators' commands and other hosts need to know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostSettings {
    pub accepts_requests: bool,
    /// `lock.max`. It is 1 beside a percentage.
    pub max: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<Percent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<Domain>,
    /// Its windows, its deadline and its limit of Nodes, as TOML. `None` from an older daemon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timing: Option<String>,
    pub spacing: Duration,
    pub after: Vec<GroupName>,
    pub soak: Duration,
    pub approval: bool,
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub dry_run: bool,
    /// Equal on hosts that have the same policy in force. `None` from a daemon that follows no settings
    /// in the store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
    /// What is not at its default, as TOML with origins.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub summary: String,
}

/// The warnings and failures of one run of `rebootd check`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckReport {
    pub id: RequestId,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    pub is_warning: bool,
    pub subject: String,
    pub fix: Option<String>,
    pub message: String,
}

/// How far a record can be trusted to describe its host now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Presence {
    Reporting,
    Stopped,
    Old,
    /// The host has no record, and is known only from the lock.
    Unlisted,
}

impl HostSettings {
    pub fn limit(&self) -> Limit {
        Limit::from_stored(self.max, self.percent)
    }
}

impl HostRecord {
    pub fn presence(&self, now: Timestamp) -> Presence {
        if self.is_stopped {
            Presence::Stopped
        } else if now.duration_since(self.updated) > OLD_AFTER {
            Presence::Old
        } else {
            Presence::Reporting
        }
    }

    pub fn is_down_for_reboot(&self) -> bool {
        (self.current.as_ref()).is_some_and(|it| it.down.is_some() && it.back.is_none())
    }

    pub fn has_heartbeat(&self) -> bool {
        matches!(self.status.phase, Phase::Rebooting | Phase::Verifying)
            && !self.is_of_older_daemon()
    }

    /// From when the lack of a newer record shows that the host is down.
    pub fn silent_at(&self) -> Timestamp {
        after(self.updated, LONGEST_SILENCE)
    }

    /// What is wrong with it, if only a person can put that right.
    pub fn trouble(&self, now: Timestamp) -> Option<String> {
        let allowed = allowed_time(usual_time_down(self.attempts.iter()), STUCK_AFTER);
        let current = self.current.as_ref().filter(|_| self.is_down_for_reboot());
        // An older daemon's record has only its phase.
        let went_down = (current.and_then(|it| it.down))
            .or((self.status.phase == Phase::Rebooting).then_some(self.updated));
        let down_for = went_down
            .map(|it| between(it, now))
            .filter(|it| *it > allowed);
        match down_for {
            Some(time) if self.is_stopped => Some(format!(
                "it is down, and not back {} after its reboot",
                span(time)
            )),
            Some(time) => Some(format!(
                "it is not back {} after its reboot; its last word was: {}",
                span(time),
                self.status.reason
            )),
            None if self.has_heartbeat() && self.silent_at() < now => Some(format!(
                "it has been silent for {} since its reboot; its last word was: {}",
                span(between(self.updated, now)),
                self.status.reason
            )),
            None => (self.status.is_halted() || self.status.phase == Phase::Parked)
                .then(|| self.status.reason.clone()),
        }
    }

    /// Whether its daemon knows no percentages, no deadlines and no archive.
    pub fn is_of_older_daemon(&self) -> bool {
        self.settings.timing.is_none()
    }

    /// Whether it was shut down long ago, and not by a reboot that went wrong. Such a canary must go on
    /// holding the later groups. A Node's host is gone only with its Node.
    fn is_retired(&self, now: Timestamp) -> bool {
        self.is_stopped
            && self.cluster.is_none()
            && now.duration_since(self.updated) > OLD_AFTER
            && matches!(
                self.status.phase,
                Phase::Idle | Phase::Pending | Phase::Queued | Phase::Parked
            )
            && self.failure().is_none()
    }

    /// Whether another machine has taken its name. Two that run may share a host name, but not a Node.
    fn is_replaced_by(&self, other: &Self) -> bool {
        let has_left =
            self.is_stopped && !matches!(self.status.phase, Phase::Rebooting | Phase::Maintenance);
        // Clusters that share a lock may each have a Node of this name.
        let is_successor = match (&self.cluster, &other.cluster) {
            (Some(own), Some(others)) => own == others,
            _ => has_left,
        };
        is_successor && self.updated < other.booted
    }

    /// Whether it is in a reboot, or will begin one with no operator's help.
    pub fn is_in_rollout(&self) -> bool {
        !matches!(
            self.status.phase,
            Phase::Idle | Phase::Parked | Phase::Maintenance
        ) && !self.is_stopped
            && !self.settings.dry_run
            && self.postponed_until.is_none()
    }

    /// Drops what takes much memory, and that neither a plan nor a report needs.
    pub fn drop_diagnostics(&mut self) {
        self.answers = Vec::new();
        self.check = None;
        self.settings.summary = String::new();
    }

    /// Drops all that takes much memory, and says nothing of where the host stands.
    pub fn drop_details(&mut self) {
        // A failure keeps a stopped host in the inventory, and the last reboot shows how long one takes.
        let kept = self.reboots().next_back().into_iter().chain(self.failure());
        let brief = |it: &Entry| Entry {
            packages: Vec::new(),
            overrides: Vec::new(),
            ..it.clone()
        };
        self.attempts = kept.map(brief).collect();
        self.footprint = None;
        self.drop_diagnostics();
    }

    pub fn answer_to(&self, id: &RequestId) -> Option<&Answer> {
        self.answers.iter().find(|answer| answer.id == *id)
    }

    /// The last attempt that took the host out of service, if it failed the return checks.
    pub fn failure(&self) -> Option<&Entry> {
        let last = self.attempts.iter().rfind(|it| {
            !matches!(
                it.outcome,
                AttemptOutcome::Aborted | AttemptOutcome::Rehearsed
            )
        });
        last.filter(|it| it.outcome == AttemptOutcome::Failed)
    }

    pub fn reboots(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.attempts
            .iter()
            .filter(|it| it.outcome == AttemptOutcome::Rebooted)
    }

    /// Whether its OS or kernel has this version, or one that continues it: 6.1 matches 6.1.4 but
    /// not 6.12.
    pub fn runs(&self, version: &str) -> bool {
        let continues = |own: &String| {
            let rest = own.strip_prefix(version);
            rest.is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
        };
        self.status
            .os_version
            .iter()
            .chain([&self.kernel])
            .any(continues)
    }

    pub fn standing(&self) -> String {
        format!("{}: {}", self.status.phase, self.status.reason)
    }
}

/// The hosts whose records show that they are gone for good.
pub fn gone(hosts: &[HostRecord], now: Timestamp) -> BTreeSet<HostKey> {
    let mut last_booted = BTreeMap::<_, &HostRecord>::new();
    for host in hosts {
        let last = last_booted.entry(&host.name).or_insert(host);
        if host.booted > last.booted {
            *last = host;
        }
    }
    let is_gone = |host: &&HostRecord| {
        let namesake = last_booted.get(&host.name).filter(|it| it.key != host.key);
        host.is_retired(now) || namesake.is_some_and(|it| host.is_replaced_by(it))
    };
    hosts
        .iter()
        .filter(is_gone)
        .map(|host| host.key.clone())
        .collect()
}

/// Describes the groups whose names differ only in their case, which is most likely a typo.
pub fn lookalike_groups<'a>(groups: impl Iterator<Item = &'a GroupName>) -> Vec<String> {
    let mut spellings = BTreeMap::<_, BTreeSet<&str>>::new();
    for group in groups {
        spellings
            .entry(group.to_lowercase())
            .or_default()
            .insert(group);
    }
    let describe = |names: BTreeSet<&str>| {
        format!(
            "the groups {} differ only in case, and each has a limit of its own",
            Vec::from_iter(names).join(" and ")
        )
    };
    spellings
        .into_values()
        .filter(|it| it.len() > 1)
        .map(describe)
        .collect()
}

/// Each machine ID that several hosts have, with their names.
pub fn shared_ids(hosts: &[HostRecord]) -> BTreeMap<&HostId, Vec<&HostName>> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for host in hosts {
        let count = 1 + usize::from(host.has_twin);
        names
            .entry(&host.id)
            .or_default()
            .extend(core::iter::repeat_n(&host.name, count));
    }
    names.retain(|_, names| names.len() > 1);
    names
}

/// The hosts whose policy differs from that of most hosts of their group. Where no policy is the
/// commonest, that is all of them.
pub fn with_odd_settings(hosts: &[HostRecord]) -> Vec<&HostRecord> {
    let mut groups = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for host in hosts {
        if let Some(hash) = &host.settings.hash {
            groups
                .entry(&host.group)
                .or_default()
                .entry(hash)
                .or_default()
                .push(host);
        }
    }
    let mut odd = Vec::new();
    for by_hash in groups.into_values() {
        let mut alike: Vec<_> = by_hash.into_values().collect();
        alike.sort_by_key(Vec::len);
        if !matches!(&alike[..], [.., second, first] if second.len() == first.len()) {
            alike.pop();
        }
        odd.extend(alike.into_iter().flatten());
    }
    odd
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_gone_when_it_has_long_been_shut_down_or_is_replaced() {
        let hour = |hour: i64| Timestamp::from_second(hour * 3600).unwrap();
        let node = Some(ClusterId::from("cluster"));
        for (is_stopped, phase, cluster, is_replaced, now, is_gone) in [
            (true, Phase::Idle, None, false, 24, false),
            (true, Phase::Idle, None, false, 25, true),
            (false, Phase::Idle, None, false, 999, false),
            (true, Phase::Rebooting, None, false, 999, false),
            (true, Phase::Maintenance, None, false, 999, false),
            (true, Phase::Idle, node.clone(), false, 999, false),
            (true, Phase::Idle, None, true, 2, true),
            (false, Phase::Idle, None, true, 2, false),
            (false, Phase::Idle, node.clone(), true, 2, true),
        ] {
            let old = HostRecord {
                status: HostStatus {
                    phase,
                    ..HostStatus::default()
                },
                key: "old".into(),
                is_stopped,
                cluster: cluster.clone(),
                ..HostRecord::default()
            };
            let new = HostRecord {
                key: "new".into(),
                booted: hour(1),
                updated: hour(1),
                cluster,
                ..HostRecord::default()
            };
            let hosts: Vec<_> = [old]
                .into_iter()
                .chain(is_replaced.then_some(new))
                .collect();
            let expected = BTreeSet::from_iter(is_gone.then(|| "old".into()));
            assert_eq!(
                gone(&hosts, hour(now)),
                expected,
                "{hosts:#?} at hour {now}"
            );
        }
    }

    #[test]
    fn a_node_of_another_cluster_replaces_no_host() {
        let new = HostRecord {
            key: "new".into(),
            booted: Timestamp::MAX,
            cluster: Some("b".into()),
            ..HostRecord::default()
        };
        for (cluster, is_stopped) in [(None, false), (Some("a".into()), true)] {
            let old = HostRecord {
                cluster,
                is_stopped,
                ..HostRecord::default()
            };
            assert_eq!(
                gone(&[old, new.clone()], Timestamp::UNIX_EPOCH),
                BTreeSet::new()
            );
        }
    }

    #[test]
    fn a_stopped_or_old_record_does_not_pass_for_a_live_host() {
        let host = HostRecord::default();
        let after_hours = |hours| host.updated + SignedDuration::from_hours(hours);
        assert_eq!(host.presence(after_hours(24)), Presence::Reporting);
        assert_eq!(host.presence(after_hours(25)), Presence::Old);
        let stopped = HostRecord {
            is_stopped: true,
            ..host.clone()
        };
        assert_eq!(stopped.presence(after_hours(0)), Presence::Stopped);
    }

    #[test]
    fn a_version_matches_only_whole_parts() {
        let host = HostRecord {
            status: HostStatus {
                os_version: Some("4152.2.3".to_owned()),
                ..HostStatus::default()
            },
            kernel: "6.12.4-flatcar".to_owned(),
            ..HostRecord::default()
        };
        let matches = ["4152.2.3", "4152", "6.12.4", "6.1", "415"].map(|it| host.runs(it));
        assert_eq!(matches, [true, true, true, false, false]);
    }

    #[test]
    fn a_host_that_needs_an_operator_keeps_no_rollout_open() {
        let is_in_rollout = |change: fn(&mut HostRecord)| {
            let mut host = HostRecord {
                status: HostStatus {
                    phase: Phase::Pending,
                    ..HostStatus::default()
                },
                ..HostRecord::default()
            };
            change(&mut host);
            host.is_in_rollout()
        };
        assert!(is_in_rollout(|_| {}));
        assert!(!is_in_rollout(|it| it.status.phase = Phase::Parked));
        assert!(!is_in_rollout(|it| it.is_stopped = true));
        assert!(!is_in_rollout(|it| it.settings.dry_run = true));
        assert!(!is_in_rollout(
            |it| it.postponed_until = Some(Timestamp::MAX)
        ));
    }

    #[test]
    fn an_id_is_shared_by_clones_and_by_twins_of_one_name() {
        let host = |id: &str, name: &str, has_twin| HostRecord {
            id: id.into(),
            name: name.into(),
            has_twin,
            ..HostRecord::default()
        };
        let hosts = [
            host("cloned", "a", false),
            host("cloned", "b", false),
            host("own", "c", false),
            host("twinned", "d", true),
        ];
        assert_eq!(
            serde_json::to_string(&shared_ids(&hosts)).unwrap(),
            r#"{"cloned":["a","b"],"twinned":["d","d"]}"#
        );
    }
}
