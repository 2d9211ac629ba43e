//! Counts a group's slots: who may take one, and what taking and freeing one does to the record.
//! `rebootd plan` runs the same rules.

use core::fmt;
use core::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::limit::{Limit, Percent};
use super::ramp::Ramp;
use super::record::{Holder, Record};
use crate::ids::Token;
use crate::prelude::*;
use crate::reason::list_up_to;
use crate::time::between;

const MAX_NAMED_HOLDERS: usize = 12;
/// A holder is overdue after this many times the group's usual time, and no sooner than the minimum.
const OVERDUE_FACTOR: u32 = 3;
const MIN_OVERDUE_TIME: Duration = Duration::from_mins(10);
const RECOUNT_AFTER: SignedDuration = SignedDuration::from_mins(5);

/// How many hosts the inventory lists in the group. It is kept only for a percentage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupSize {
    pub hosts: u32,
    pub counted: Timestamp,
}

/// A percentage that `rebootd set-max` has set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PercentOverride {
    percent: Percent,
    /// The value of [`Record::max`] that was set with it, for daemons that know no percentage. If that
    /// has changed, such a version has set another limit.
    count: u32,
}

/// Why a host may not take a slot.
#[derive(Debug, PartialEq, Eq)]
pub enum NoSlot<'a> {
    Full {
        limit: u32,
    },
    /// The limit has room, but the rollout is not that wide yet.
    Narrow {
        width: u32,
        limit: u32,
    },
    OnTrial {
        change: &'a str,
        width: u32,
    },
    OtherDomain(&'a Holder),
}

impl GroupSize {
    pub fn is_fresh(self, now: Timestamp) -> bool {
        now.duration_since(self.counted).abs() < RECOUNT_AFTER
    }
}

impl Record {
    /// What `rebootd set-max` has set.
    pub fn override_of_limit(&self) -> Option<Limit> {
        let count = self.max?;
        let percent = self.max_percent.filter(|it| it.count == count);
        Some(Limit::from_stored(count, percent.map(|it| it.percent)))
    }

    /// For a percentage, [`Self::size`] must be up to date.
    pub fn set_override(&mut self, limit: Option<Limit>) {
        self.max = limit.map(|it| it.of(self.hosts()));
        let percent = limit.and_then(Limit::percent).zip(self.max);
        self.max_percent = percent.map(|(percent, count)| PercentOverride { percent, count });
    }

    /// The `lock.max` of the host that last took a slot.
    pub fn last_limit(&self) -> Option<Limit> {
        Some(Limit::from_stored(self.last_max?, self.last_percent))
    }

    /// The operator's override, else the `lock.max` of each holder and of the candidate.
    fn limits(&self, candidate: Limit) -> impl Iterator<Item = Limit> {
        let of_operator = self.override_of_limit();
        let of_hosts = self.holders.iter().map(Holder::limit).chain([candidate]);
        let of_hosts = of_operator.is_none().then_some(of_hosts);
        of_hosts.into_iter().flatten().chain(of_operator)
    }

    /// The smallest of the limits that count, in slots.
    pub fn limit(&self, candidate: Limit) -> u32 {
        let slots = self.limits(candidate).map(|it| it.of(self.hosts()));
        slots.min().unwrap_or_default()
    }

    /// The smallest percentage among the limits that count. With one, the rollout widens step by step.
    pub fn percent(&self, candidate: Limit) -> Option<Percent> {
        self.limits(candidate).filter_map(Limit::percent).min()
    }

    fn hosts(&self) -> u32 {
        self.size.map_or(0, |it| it.hosts)
    }

    /// The holders that are out for a reboot. A maintenance tries no update.
    fn rebooting(&self) -> impl Iterator<Item = &Holder> {
        self.holders.iter().filter(|it| it.maintenance.is_none())
    }

    /// `None` for a new rollout.
    fn ramp_for(&self, candidate: &Holder) -> Option<&Ramp> {
        // A host that never came back may be from an earlier rollout.
        let is_under_way = (self.rebooting()).any(|it| !self.is_overdue(it, candidate.since));
        (self.ramp.as_ref()).filter(|it| is_under_way || !it.is_over_for(candidate))
    }

    /// How many hosts may reboot at once by now, under a percentage. A host that does not come back
    /// reports no failure, so each overdue one halves it.
    fn width(&self, candidate: &Holder) -> u32 {
        let width = self.ramp_for(candidate).map_or(1, Ramp::width);
        let overdue = self
            .rebooting()
            .filter(|it| self.is_overdue(it, candidate.since));
        overdue.fold(width.min(self.limit(candidate.limit())), |width, _| {
            width.div_ceil(2)
        })
    }

    /// How many hosts with this `lock.max` may reboot at once by now, under any limit.
    pub fn present_width(&self, limit: Limit, now: Timestamp) -> u32 {
        let candidate = Holder {
            max: limit.at_least(),
            percent: limit.percent(),
            since: now,
            ..Holder::default()
        };
        match self.percent(limit) {
            Some(_) => self.width(&candidate),
            None => self.limit(limit),
        }
    }

    /// Whether a holder that may have gone down is out for far longer than is usual in the group.
    pub fn is_overdue(&self, holder: &Holder, now: Timestamp) -> bool {
        let usual = self.pace.typical_millis.map(Duration::from_millis);
        let allowed = usual.unwrap_or_default().saturating_mul(OVERDUE_FACTOR);
        holder.committed && between(holder.since, now) > allowed.max(MIN_OVERDUE_TIME)
    }

    pub fn why_no_slot<'a>(&'a self, me: &'a Holder) -> Option<NoSlot<'a>> {
        let limit = self.limit(me.limit());
        if self.holders.len() >= limit as usize {
            return Some(NoSlot::Full { limit });
        }
        if let Some(other) = self.holders.iter().find(|it| it.domain != me.domain) {
            return Some(NoSlot::OtherDomain(other));
        }
        if me.maintenance.is_some() || self.percent(me.limit()).is_none() {
            return None;
        }
        let (width, rebooting) = (self.width(me), self.rebooting().collect::<Vec<_>>());
        if rebooting.len() >= width as usize {
            return Some(NoSlot::Narrow { width, limit });
        }
        self.change_on_trial(me, &me.changes, &rebooting)
    }

    /// Why a holder may not reboot with the changes that were staged after it took its slot.
    pub(super) fn why_no_commit<'a>(&self, me: &'a Holder, held: &Holder) -> Option<NoSlot<'a>> {
        if me.maintenance.is_some() || me.changes == held.changes {
            return None;
        }
        self.percent(me.limit())?;
        let others = self.rebooting().filter(|it| it.token != me.token);
        self.change_on_trial(me, &me.changes, &others.collect::<Vec<_>>())
    }

    fn change_on_trial<'a>(
        &self,
        me: &Holder,
        changes: &'a [String],
        others: &[&Holder],
    ) -> Option<NoSlot<'a>> {
        let new = Ramp::default();
        let (change, width) =
            (self.ramp_for(me).unwrap_or(&new)).change_on_trial(changes, others)?;
        Some(NoSlot::OnTrial { change, width })
    }

    pub fn add_holder(&mut self, me: &Holder) {
        let widens = self.percent(me.limit()).is_some();
        self.ramp = widens.then(|| self.ramp_for(me).cloned().unwrap_or_default());
        let mut held = me.as_stored();
        held.changes.retain(|_| widens);
        held.stall_before = Some(self.present_stall());
        self.holders.push(held);
        self.last_max = Some(me.max);
        self.last_percent = me.percent;
    }

    /// Frees the slot of `me`, if it has one, and notes how its run has ended.
    pub fn release(&mut self, me: &Holder) {
        let Some(index) = self.holders.iter().position(|it| it.token == me.token) else {
            return;
        };
        // A wait for jobs is no stall, and says nothing of the next host's time.
        let end = (me.since.checked_sub(me.run.time_for_jobs)).unwrap_or(me.since);
        let stall = self.stall_after(&self.holders[index], end);
        let held = self.holders.remove(index);
        self.stall = stall.filter(|_| !held.committed);
        let has_rebooted = held.boot != me.boot && held.maintenance.is_none();
        if has_rebooted {
            self.pace = self.pace.after(&held, end);
        }
        match &mut self.ramp {
            Some(ramp) if me.run.has_failed => *ramp = Ramp::default(),
            Some(ramp) if has_rebooted => ramp.note_healthy(&held, me.since),
            _ => {}
        }
    }

    /// The record after someone else has freed a slot. That counts as a failure of its host.
    pub fn unlocked(&self, token: &Token) -> Self {
        let mut record = self.without(token);
        if self.rebooting().any(|it| it.token == *token) {
            record.ramp = record.ramp.map(|_| Ramp::default());
        }
        record
    }

    /// The reason for a wait, with the holders that are in the way.
    pub fn describe(&self, no_slot: &NoSlot<'_>) -> String {
        let names: Vec<_> = self.holders.iter().map(Holder::title).collect();
        match no_slot {
            NoSlot::Full { limit: 0 } => "the group's limit is 0".to_owned(),
            NoSlot::OtherDomain(_) => format!("waiting for {no_slot}"),
            _ => format!(
                "waiting for a slot ({no_slot}), held by {}",
                list_up_to(MAX_NAMED_HOLDERS, &names)
            ),
        }
    }
}

impl fmt::Display for NoSlot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full { limit } => write!(f, "limit {limit}"),
            Self::Narrow { width, limit } => write!(
                f,
                "{width} of {limit} until more hosts are back and healthy"
            ),
            Self::OnTrial { change, width } => {
                write!(f, "trying {change} on {width} host(s) first")
            }
            Self::OtherDomain(other) => write!(f, "{}, which is in another domain", other.title()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(number: i64) -> Timestamp {
        Timestamp::from_second(number * 60).unwrap()
    }

    fn group_of(hosts: u32) -> Record {
        let counted = minute(0);
        Record {
            size: Some(GroupSize { hosts, counted }),
            ..Record::default()
        }
    }

    fn host(name: &str, change: &str, now: i64) -> Holder {
        Holder {
            name: name.into(),
            token: name.into(),
            max: 1,
            percent: "10%".parse::<Limit>().unwrap().percent(),
            changes: vec![change.to_owned()],
            since: minute(now),
            committed: true,
            ..Holder::default()
        }
    }

    /// Admits as many hosts as may go, and returns how many that are.
    fn fill(record: &mut Record, change: &str, now: i64) -> usize {
        let admit = |number: &usize| {
            let me = host(&format!("{change}-{now}-{number}"), change, now);
            let may_go = record.why_no_slot(&me).is_none();
            if may_go {
                record.add_holder(&me);
            }
            may_go
        };
        (0..1000).take_while(admit).count()
    }

    fn bring_back(record: &mut Record, count: usize, now: i64, has_failed: bool) {
        for held in record.holders.clone().into_iter().rev().take(count) {
            let mut me = Holder {
                boot: "next".into(),
                since: minute(now),
                ..held
            };
            me.run.has_failed = has_failed;
            record.release(&me);
        }
    }

    /// A group of 300 whose rollout of version 2 has widened fully, with no host out at minute 25.
    fn widened() -> Record {
        let mut record = group_of(300);
        let waves = [0, 5, 10, 15, 20].map(|now| {
            let count = fill(&mut record, "2", now);
            bring_back(&mut record, count, now + 5, false);
            count
        });
        assert_eq!(waves, [1, 3, 9, 27, 30]);
        record
    }

    #[test]
    fn a_failure_or_an_unlock_narrows_a_rollout_to_one_host() {
        let mut record = widened();
        record.add_holder(&host("a", "2", 25));
        assert_eq!(fill(&mut record.unlocked(&"a".into()), "2", 30), 1);
        bring_back(&mut record, 1, 30, true);
        assert_eq!(fill(&mut record, "2", 30), 1);
    }

    #[test]
    fn a_host_that_never_came_back_does_not_keep_the_next_rollout_wide() {
        let mut record = widened();
        record.add_holder(&host("dead", "2", 25));
        assert_eq!(fill(&mut record, "2", 10_000), 0);
    }

    #[test]
    fn a_slot_that_is_given_back_unused_changes_nothing() {
        let mut record = widened();
        record.add_holder(&host("a", "2", 25));
        record.release(&host("a", "2", 25));
        assert_eq!(fill(&mut record, "2", 25), 30);
    }

    #[test]
    fn a_new_version_is_tried_on_one_host_beside_the_others() {
        let mut record = widened();
        assert_eq!(fill(&mut record, "3", 25), 1);
        assert_eq!(fill(&mut record, "2", 25), 29);
        let held = &record.holders[5];
        let restaged = host(&held.name, "3", 26);
        let refusal = record.why_no_commit(&restaged, held).unwrap();
        assert_eq!(refusal.to_string(), "trying 3 on 1 host(s) first");
        assert_eq!(record.why_no_commit(&host(&held.name, "4", 26), held), None);
    }

    #[test]
    fn a_rollout_starts_anew_after_a_break_or_for_a_later_need() {
        assert_eq!(fill(&mut widened(), "2", 85), 30);
        assert_eq!(fill(&mut widened(), "2", 86), 1);
        let mut later = host("a", "2", 27);
        later.run.waits_since = minute(26);
        let mut record = widened();
        record.add_holder(&later);
        assert_eq!(fill(&mut record, "2", 27), 0);
    }

    #[test]
    fn each_overdue_host_halves_the_width() {
        let widths = [0, 1, 2, 3].map(|overdue| {
            let mut record = widened();
            for number in 0..overdue {
                record.add_holder(&host(&format!("dead-{number}"), "2", 25));
            }
            fill(&mut record, "2", 41)
        });
        assert_eq!(widths, [30, 14, 6, 1]);
    }

    #[test]
    fn a_maintenance_takes_a_slot_but_does_not_hold_the_first_host_up() {
        let mut record = group_of(20);
        let maintained = Holder {
            maintenance: Some(crate::operator::Maintenance::default()),
            ..host("a", "", 0)
        };
        record.add_holder(&maintained);
        assert_eq!(fill(&mut record, "2", 0), 1);
        let full = NoSlot::Full { limit: 2 };
        assert_eq!(record.why_no_slot(&maintained), Some(full));
    }

    #[test]
    fn an_older_version_obeys_a_percentage_as_a_count_and_can_replace_it() {
        let mut record = group_of(300);
        let percent = "5%".parse().ok();
        record.set_override(percent);
        assert_eq!(
            (record.max, record.override_of_limit()),
            (Some(15), percent)
        );
        for count in [Some(1), None] {
            record.max = count;
            assert_eq!(record.override_of_limit(), count.map(Limit::Count));
        }
    }
}
