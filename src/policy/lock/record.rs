//! What the lock stores for a group. Daemons of different versions share it.

use core::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::group::Backend;
use super::later::LaterFields;
use super::limit::{Limit, Percent};
use super::pause::Pause;
use super::ramp::Ramp;
use super::slots::{GroupSize, PercentOverride};
use crate::ids::{BootId, ClusterId, Domain, HostId, HostName, ObjectName, Token};
use crate::operator::Maintenance;
use crate::phase::Phase;
use crate::prelude::*;

const TOKENLESS: &str = "tokenless-";

/// A store's logical clock. A key that does not exist has revision zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision(pub i64);

impl Revision {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// In the order they acquired.
    pub holders: Vec<Holder>,
    pub pause: Option<Pause>,
    /// An operator's override of the limit.
    pub max: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_percent: Option<PercentOverride>,
    /// The `lock.max` of the host that last took a slot, for a workstation to show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_max: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_percent: Option<Percent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<GroupSize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ramp: Option<Ramp>,
    pub batch: Option<Batch>,
    /// A host with `etcd.api = "both"` has been in the group, so the group also uses locksmith's
    /// semaphore.
    #[serde(default)]
    pub bridged: bool,
    #[serde(default)]
    pub pace: Pace,
    #[serde(default, skip_serializing_if = "Recovery::is_none")]
    pub recovery: Recovery,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall: Option<Stall>,
    #[serde(flatten)]
    pub later: LaterFields,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub id: HostId,
    pub name: HostName,
    /// The boot in which the holder acquired the slot.
    pub boot: BootId,
    pub token: Token,
    pub domain: Option<Domain>,
    /// The holder's own `lock.max`. It is 1 beside a percentage, for daemons that know none.
    pub max: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<Percent>,
    /// The versions and packages that its reboot brings into use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// By the holder's own clock. No slot ever expires by it.
    pub since: Timestamp,
    /// Whether `name` is a Kubernetes Node, which the holder may have cordoned.
    pub kubernetes: bool,
    /// The cluster of that Node. `None` if the holder could not query it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterId>,
    /// The holder has passed its last check, and may be going down.
    pub committed: bool,
    /// When it committed, and for how long its reboots usually keep it down. `None` from an older daemon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usual_seconds_down: Option<u64>,
    /// The group's stall when the slot was taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall_before: Option<Stall>,
    #[serde(default, rename = "via")]
    pub backend: Backend,
    /// Set if the slot is held for a maintenance, and not for a reboot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<Maintenance>,
    /// kured's DaemonSet, if the holder also takes kured's lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kured: Option<ObjectName>,
    #[serde(skip)]
    pub run: RunFacts,
    #[serde(flatten)]
    pub later: LaterFields,
}

/// What a host needs to know of its own run for its own moves. The record has none of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunFacts {
    /// Its rank in the queue, where the earliest goes first. That is when it came to need the reboot,
    /// unless it has let others go first. It stays the same for a whole run.
    pub waits_since: Timestamp,
    pub time_for_jobs: Duration,
    /// The attempt has failed, or the host has not passed its return checks.
    pub has_failed: bool,
}

/// The number and typical duration of the group's reboots, for display only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    pub reboots: u64,
    /// How long a slot is held, by each holder's own clock, with the latest reboots weighing most.
    pub typical_millis: Option<u64>,
}

/// For how long the group's slots have been held and given back since its last reboot. No waiter
/// sees the others fail, so this is how one learns that the whole group stands still.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stall {
    seconds: u64,
    /// The value of [`Pace::reboots`] that this belongs to.
    reboots: u64,
}

/// A holder's latest progress report, for the status and the alarms. It has its own key, so that an update wakes
/// no waiter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub phase: Phase,
    pub reason: String,
    pub since: Timestamp,
    pub boot: BootId,
    #[serde(rename = "said")]
    pub reported_at: Timestamp,
    /// Whether the holder's slot was committed when it wrote this report.
    pub committed: bool,
    /// The holder has waited for its jobs, or has been down. The alarm for a slot that is held too long counts from this
    /// time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arranged_until: Option<Timestamp>,
}

impl Pace {
    pub fn after(self, held: &Holder, now: Timestamp) -> Self {
        let took = u64::try_from(now.duration_since(held.since).as_millis())
            .ok()
            .filter(|_| !held.is_tokenless());
        let blended = self
            .typical_millis
            .zip(took)
            .map(|(typical, took)| typical / 4 * 3 + took / 4);
        Self {
            reboots: self.reboots.saturating_add(1),
            typical_millis: blended.or(took).or(self.typical_millis),
        }
    }
}

/// The hosts of one domain that were waiting when its turn came, in the queue or for a conflict to end.
/// The turn lasts while one of them is queued.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub domain: Domain,
    /// Waiters whose queue ticket is at most this revision belong to the batch.
    pub through: Revision,
    /// So do those that rank before this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opened: Option<Timestamp>,
}

/// Records the last time that a host paused the group because the lock lost data, so that other
/// hosts do not pause it again for the same loss.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    /// Increases with each data loss.
    pub count: u32,
    /// The slots in the record at that time. If one of them is missing later, it was unlocked
    /// rather than lost.
    pub slots: Vec<Token>,
}

impl Recovery {
    pub fn is_none(&self) -> bool {
        self.count == 0
    }
}

impl Holder {
    /// A slot that locksmith or `locksmithctl` took. Only its ID is known, so its host may be down.
    pub fn tokenless(id: &HostId, backend: Backend) -> Self {
        let name = id.to_string().into();
        let token = format!("{TOKENLESS}{id}").into();
        Self {
            id: id.clone(),
            name,
            token,
            committed: true,
            max: u32::MAX,
            backend,
            ..Self::default()
        }
    }

    pub fn limit(&self) -> Limit {
        Limit::from_stored(self.max, self.percent)
    }

    /// The entry as a reader of the record finds it.
    pub fn as_stored(&self) -> Self {
        Self {
            run: RunFacts::default(),
            ..self.clone()
        }
    }

    /// The name, and why the slot is held if that is for a maintenance.
    pub fn title(&self) -> String {
        match &self.maintenance {
            Some(maintenance) => format!("{} (in {maintenance})", self.name),
            None => self.name.to_string(),
        }
    }

    pub fn is_tokenless(&self) -> bool {
        self.token.is_placeholder()
    }
}

impl Pause {
    pub fn by_holder(holder: &Holder, reason: &str) -> Self {
        Self {
            reason: Some(reason.to_owned()),
            by: holder.name.to_string(),
            since: holder.since,
            ..Self::default()
        }
    }

    pub fn after_data_loss(host: &Holder, reason: &str) -> Self {
        Self {
            after_data_loss: true,
            ..Self::by_holder(host, reason)
        }
    }
}

impl Token {
    /// Whether this is a stand-in token from [`Holder::tokenless`], which proves no ownership.
    pub fn is_placeholder(&self) -> bool {
        self.starts_with(TOKENLESS)
    }
}

impl Record {
    /// Whether no host has had a slot in it, nor found that it has lost data.
    pub fn is_unused(&self) -> bool {
        self.last_max.is_none() && self.holders.is_empty() && self.recovery.count == 0
    }

    pub fn holder(&self, token: &Token) -> Option<&Holder> {
        self.holders.iter().find(|holder| holder.token == *token)
    }

    pub fn without(&self, token: &Token) -> Self {
        let mut record = self.clone();
        record.holders.retain(|holder| holder.token != *token);
        record
    }

    pub fn stalled_for(&self) -> Duration {
        let stall = self.stall.filter(|it| it.reboots == self.pace.reboots);
        Duration::from_secs(stall.map_or(0, |it| it.seconds))
    }

    pub(super) fn present_stall(&self) -> Stall {
        Stall {
            seconds: self.stalled_for().as_secs(),
            reboots: self.pace.reboots,
        }
    }

    /// The stall after `held` has been given back at `now`, with no reboot. Each slot counts on from the stall at its
    /// own start, so slots that stand still side by side do not count the same time twice.
    pub(super) fn stall_after(&self, held: &Holder, now: Timestamp) -> Option<Stall> {
        let mut stall = self.present_stall();
        if let Some(before) = held.stall_before.filter(|it| it.reboots == stall.reboots) {
            let held_for = crate::time::between(held.since, now).as_secs();
            stall.seconds = stall.seconds.max(before.seconds.saturating_add(held_for));
        }
        (stall.seconds > 0).then_some(stall)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::timestamp;

    #[test]
    fn a_slot_of_locksmiths_counts_as_committed_and_lowers_no_limit() {
        let slot = Holder::tokenless(&"id".into(), Backend::V2);
        assert!(slot.is_tokenless() && slot.committed && !Holder::default().is_tokenless());
        assert_eq!(
            (&*slot.id, &*slot.title(), slot.backend),
            ("id", "id", Backend::V2)
        );
        let record = Record {
            holders: vec![slot],
            ..Record::default()
        };
        assert_eq!(record.limit(Limit::Count(3)), 3);
    }

    #[test]
    fn the_latest_reboot_makes_a_quarter_of_the_typical_time_unless_locksmith_took_its_slot() {
        let own = Holder::default();
        let first = Pace::default().after(&own, timestamp(100));
        let second = first.after(&own, timestamp(200));
        let third = second.after(
            &Holder::tokenless(&"id".into(), Backend::V2),
            timestamp(900),
        );
        assert_eq!(
            [first, second, third].map(|it| (it.reboots, it.typical_millis.unwrap())),
            [(1, 100_000), (2, 125_000), (3, 125_000)]
        );
    }

    #[test]
    fn a_stall_counts_each_second_once_however_many_slots_are_filled() {
        for filled in [1, 3] {
            let mut record = Record::default();
            for round in 0..4 {
                let host = |number: u8, second| Holder {
                    token: number.to_string().into(),
                    max: 30,
                    since: timestamp(second),
                    ..Holder::default()
                };
                (0..filled).for_each(|it| record.add_holder(&host(it, round * 60)));
                (0..filled).for_each(|it| record.release(&host(it, round * 60 + 60)));
            }
            assert_eq!(record.stalled_for(), Duration::from_mins(4));
        }
    }

    #[test]
    fn a_reboot_ends_the_stall_for_the_slots_that_are_held_too() {
        let mut record = Record::default();
        record.add_holder(&Holder::default());
        let held = record.holders[0].clone();
        record.stall = record.stall_after(&held, timestamp(60));
        assert_eq!(record.stalled_for(), Duration::from_mins(1));
        record.pace.reboots += 1;
        assert_eq!(record.stalled_for(), Duration::ZERO);
        assert_eq!(record.stall_after(&held, timestamp(90)), None);
    }

    #[test]
    fn a_recovery_is_stored_only_once_there_has_been_one() {
        let is_stored = |count| {
            let mut record = Record::default();
            record.recovery.count = count;
            serde_json::to_value(record)
                .unwrap()
                .get("recovery")
                .is_some()
        };
        assert_eq!([0, 1].map(is_stored), [false, true]);
    }
}
