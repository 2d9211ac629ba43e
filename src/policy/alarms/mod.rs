//! Decides which alarms a host raises, and which it ends. [`Alarms::decide`] is the one place for that.
//!
//! A *stall* is a reboot that a gate or the lock has blocked for too long. The other kinds are a host that
//! is down, a slot that has been held for too long, bad settings in the store, and a deadline that cannot
//! be met. Many hosts notice the same cause, so the driver sends an alarm only if it is the first to add it
//! to the [`announcements`]. A host's own [`Trouble`] is raised by its lifecycle, and ended here.

pub mod announcements;
pub mod down;
pub mod group_news;
pub mod stall;
#[cfg(test)]
mod tests;

use alloc::collections::{BTreeMap, BTreeSet};
use core::time::Duration;

use jiff::Timestamp;

use self::announcements::{Announcement, Topic, Trouble};
use self::down::Return;
use self::group_news::GroupFacts;
use self::stall::{Blocker, ClosedGate, GroupProgress, LockReporter, Readiness, StallTimer};
use crate::fleet::inventory::RELISTING_TIME;
use crate::fleet::plan::Plan;
use crate::ids::{BootId, HostName, Token};
use crate::lifecycle::HostStatus;
use crate::lock::{Holder, Pause};
use crate::phase::Phase;
use crate::prelude::*;
use crate::time::{Uptime, between, span};

/// The first report of a slot wins, so a host that knows less about it waits this much longer.
const HEAD_START: Duration = Duration::from_secs(2);
const RECORD_RETRY: Duration = Duration::from_mins(1);
/// A host pauses its group within this time of reporting why.
const TIME_TO_PAUSE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub struct Rules {
    /// `notify.stuck_after`.
    pub stuck_after: Duration,
    /// `gates.patience`.
    pub patience: Duration,
}

/// All that the host knows of itself and of its group.
#[derive(Clone, Default)]
pub struct Observations {
    pub me: HostName,
    pub now: Uptime,
    /// By the store's clock, as are the other times.
    pub time: Timestamp,
    pub status: HostStatus,
    pub readiness: Readiness,
    pub closed_gate: Option<ClosedGate>,
    pub own_run: Option<OwnRun>,
    pub group: GroupProgress,
    pub lock_reporter: LockReporter,
    /// The group's holders, while this host is its first waiter.
    pub holders_ahead: Vec<Holder>,
    /// The same while it is one of the group's watchers.
    pub watched_holders: Vec<Holder>,
    /// From when each slot's age counts, if not from its start, as far as the host knows.
    pub arranged_until: BTreeMap<Token, Timestamp>,
    /// For each of [`Self::overdue_holders`], from when its record shows it to be down.
    pub shown_down_at: BTreeMap<Token, Timestamp>,
    /// The hosts that are down no more, by the boot in which they went down.
    pub returns: BTreeMap<BootId, Return>,
    /// Whether the lock can be read, so that a pause would show.
    pub has_group: bool,
    /// A read of the group since the last decision. An older one may not show an alarm's cause yet.
    pub fresh_read: Option<GroupFacts>,
    /// The alarms that this host has raised, and has yet to give the all-clear for.
    pub open: Vec<Announcement>,
    pub fleet_settings: FleetSettings,
    pub deadlines: DeadlineOutlook,
}

/// Whether the group's hosts can meet their deadlines, if every gate and pause opened now.
#[derive(Clone, Default, PartialEq)]
pub enum DeadlineOutlook {
    #[default]
    Unknown,
    Met,
    Missed(String),
}

impl DeadlineOutlook {
    pub fn of(plan: &Plan) -> Self {
        let limit = (plan.limited_by.as_ref()).map(|it| format!("; the pace is limited by {it}"));
        plan.describe_late_hosts().map_or(Self::Met, |late| {
            Self::Missed(format!(
                "{late}{}; see `rebootd plan`",
                limit.unwrap_or_default()
            ))
        })
    }
}

#[derive(Clone, Default, PartialEq)]
pub enum FleetSettings {
    #[default]
    Unread,
    InForce,
    Bad(String),
}

#[derive(Clone)]
pub struct OwnRun {
    pub token: Token,
    /// When it passed its gates.
    pub started: Option<Timestamp>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    /// Each with the host that it is about. They are for this host's own journal, which waits for no other host's report.
    pub log: Vec<(HostName, String)>,
    /// The driver raises the alarm about each, once it has counted the hosts that wait.
    pub down: Vec<(Announcement, Holder)>,
    /// Each with its message.
    pub raise: Vec<(Announcement, String)>,
    pub clear: Vec<Announcement>,
    /// When to decide again, even if nothing has changed.
    pub wake_at: Option<Uptime>,
}

/// What a host remembers between two decisions.
#[derive(Clone, Default)]
pub struct Alarms {
    timer: StallTimer,
    logged_stall: Option<Blocker>,
    /// The stall, and when to raise it again in case another host has cleared it.
    raised_stall: Option<(Blocker, Uptime)>,
    overdue_slots: BTreeMap<Token, SlotAlarm>,
    down_hosts: BTreeSet<Token>,
    /// Since when each other holder has been in sight without a break.
    in_sight_since: BTreeMap<Token, Uptime>,
    raised_settings: Option<String>,
    has_raised_deadline: bool,
}

#[derive(Clone, Copy)]
enum SlotAlarm {
    DueAt(Uptime),
    Raised,
}

/// A slot that this host reports on. A holder that is down cannot report itself.
struct Slot<'a> {
    token: &'a Token,
    holder: &'a HostName,
    since: Timestamp,
    role: Role,
}

#[derive(Clone, Copy)]
enum Role {
    Holder,
    FirstWaiter,
    Watcher,
}

impl Alarms {
    /// It must be called whenever an observation changes, and at [`Decision::wake_at`].
    pub fn decide(&mut self, rules: Rules, seen: &Observations) -> Decision {
        let ended = seen.open.iter().filter(|alarm| seen.has_ended(alarm));
        let mut decision = Decision {
            clear: ended.cloned().collect(),
            ..Decision::default()
        };
        self.decide_on_stall(rules, seen, &mut decision);
        self.decide_on_hosts_down(rules, seen, &mut decision);
        self.decide_on_slots(rules, seen, &mut decision);
        self.decide_on_settings(seen, &mut decision);
        self.decide_on_deadlines(seen, &mut decision);
        decision
    }

    /// Has each alarm that is due decided on again, as the driver may have dropped it or had nobody to
    /// tell. How long the host has been blocked is kept.
    pub fn forget_what_was_raised(&mut self) {
        *self = Self {
            timer: self.timer.clone(),
            ..Self::default()
        };
    }

    /// While something blocks the host, for how long its reboot has made no progress.
    pub fn stalled_for(&self, rules: Rules, now: Uptime) -> Option<Duration> {
        Some(self.timer.stall(rules.patience, now)?.1)
    }

    fn decide_on_stall(&mut self, rules: Rules, seen: &Observations, decision: &mut Decision) {
        let (now, gate) = (seen.now, seen.closed_gate.as_ref());
        self.timer.observe(seen.readiness, gate, seen.group, now);
        if seen.readiness == Readiness::NotWanted {
            self.logged_stall = None;
            self.raised_stall = None;
        }
        let Some((blocker, time)) = self.timer.stall(rules.patience, now) else {
            return;
        };
        // The status may not yet show a gate that has only just closed.
        let reason = gate.map_or(&seen.status.reason, |it| &it.description);
        let message = format!("no reboot has got through for {}: {reason}", span(time));
        if time >= rules.stuck_after && self.logged_stall.as_ref() != Some(blocker) {
            self.logged_stall = Some(blocker.clone());
            decision.log.push((seen.me.clone(), message.clone()));
        }
        let limit = rules.stuck_after * seen.lock_reporter.delay_factor(blocker);
        let quiet_for = match &self.raised_stall {
            Some((raised, again_at)) if raised == blocker => again_at.since(now),
            _ => Duration::ZERO,
        };
        // The group's own time counts only after half of `patience`, so the stall may jump by then.
        let due_in = limit.saturating_sub(time).min(rules.patience / 2);
        let mut wait = due_in.max(quiet_for);
        if wait.is_zero() {
            let alarm = seen.alarm(Topic::Stall(blocker.clone()), &seen.me);
            decision.raise.push((alarm, message));
            self.raised_stall = Some((blocker.clone(), now + limit));
            wait = limit;
        }
        decision.wake_by(now + wait);
    }

    /// It does not wait until a reboot is wanted, as whoever has just stored them may still be at hand.
    fn decide_on_settings(&mut self, seen: &Observations, decision: &mut Decision) {
        match &seen.fleet_settings {
            FleetSettings::Unread => {}
            FleetSettings::InForce => self.raised_settings = None,
            FleetSettings::Bad(problem) => {
                if self.raised_settings.replace(problem.clone()).as_ref() != Some(problem) {
                    let alarm = seen.alarm(Topic::Settings(problem.clone()), &seen.me);
                    decision.raise.push((alarm, problem.clone()));
                }
            }
        }
    }

    fn decide_on_deadlines(&mut self, seen: &Observations, decision: &mut Decision) {
        match &seen.deadlines {
            DeadlineOutlook::Missed(message) if !self.has_raised_deadline => {
                self.has_raised_deadline = true;
                decision.log.push((seen.me.clone(), message.clone()));
                decision
                    .raise
                    .push((seen.alarm(Topic::Deadline, &seen.me), message.clone()));
            }
            DeadlineOutlook::Met => self.has_raised_deadline = false,
            DeadlineOutlook::Unknown | DeadlineOutlook::Missed(_) => {}
        }
    }

    fn decide_on_hosts_down(&mut self, rules: Rules, seen: &Observations, decision: &mut Decision) {
        let holders = || seen.other_holders();
        // A host that sees no slot may only have lost sight of its group.
        (self.down_hosts)
            .retain(|token| holders().next().is_none() || holders().any(|it| it.token == *token));
        (self.in_sight_since).retain(|token, _| holders().any(|it| it.token == *token));
        for holder in holders() {
            // After an outage of the store, a holder that is up needs time to say so.
            let in_sight_since = *self
                .in_sight_since
                .entry(holder.token.clone())
                .or_insert(seen.now);
            let trusted_at = in_sight_since + RELISTING_TIME.min(rules.stuck_after / 12);
            let Some(overdue) = down::overdue_at(holder, rules.stuck_after) else {
                continue;
            };
            let shown = seen.shown_down_at.get(&holder.token);
            let due = shown.map_or(overdue, |it| overdue.max(*it));
            if seen.time < due {
                // One that has come back may go down again.
                self.down_hosts.remove(&holder.token);
                decision.wake_by(seen.now + between(seen.time, due) + Duration::from_millis(1));
            } else if shown.is_none() {
                // Its record could not be read, or cannot tell.
                decision.wake_by(seen.now + RECORD_RETRY.min(rules.stuck_after));
            } else if seen.now < trusted_at {
                decision.wake_by(trusted_at);
            } else if self.down_hosts.insert(holder.token.clone()) {
                let (id, boot) = (holder.id.clone(), holder.boot.clone());
                decision.down.push((
                    seen.alarm(Topic::Down { id, boot }, &holder.name),
                    holder.clone(),
                ));
            }
        }
    }

    fn decide_on_slots(&mut self, rules: Rules, seen: &Observations, decision: &mut Decision) {
        let slots = seen.slots();
        // A host that sees no slot may only have lost sight of its group.
        let is_held = |token: &Token| slots.iter().any(|slot| slot.token == token);
        (self.overdue_slots).retain(|token, _| slots.is_empty() || is_held(token));
        // The alarm about a host that is down says all of this.
        let is_down = |slot: &&Slot<'_>| {
            (seen.shown_down_at.get(slot.token)).is_some_and(|it| *it <= seen.time)
        };
        for slot in slots.iter().filter(|it| !is_down(it)).collect::<Vec<_>>() {
            if let Some(left) = seen.time_until_overdue(slot, rules) {
                // An uptime has whole milliseconds, and must not come early.
                decision.wake_by(seen.now + left + Duration::from_millis(1));
                continue;
            }
            let message = slot.describe(seen.age_of(slot.since), seen);
            let alarm = self
                .overdue_slots
                .entry(slot.token.clone())
                .or_insert_with(|| {
                    decision.log.push((slot.holder.clone(), message.clone()));
                    SlotAlarm::DueAt(seen.now + slot.role.delay())
                });
            match *alarm {
                SlotAlarm::DueAt(due) if seen.now < due => decision.wake_by(due),
                SlotAlarm::DueAt(_) => {
                    *alarm = SlotAlarm::Raised;
                    let topic = Topic::Slot(slot.token.clone());
                    decision
                        .raise
                        .push((seen.alarm(topic, slot.holder), message));
                }
                SlotAlarm::Raised => {}
            }
        }
    }
}

impl Decision {
    fn wake_by(&mut self, moment: Uptime) {
        self.wake_at = Some(self.wake_at.map_or(moment, |it| it.min(moment)));
    }
}

impl Observations {
    /// Whether only a read of the group can end one of the open alarms. The host may since have left
    /// the queue, or lost its place as a watcher.
    pub fn needs_group_read(&self) -> bool {
        self.open.iter().any(|alarm| match alarm.topic {
            Topic::Own(Trouble::Halted | Trouble::LockDataLost) => self.has_group,
            Topic::Stall(Blocker::SharedGate(_)) => true,
            _ => alarm.host != self.me,
        })
    }

    /// The other holders that should be back by now. Their records must be read.
    pub fn overdue_holders(&self, rules: Rules) -> impl Iterator<Item = &Holder> {
        let is_overdue = move |it: &&Holder| {
            down::overdue_at(it, rules.stuck_after).is_some_and(|due| due <= self.time)
        };
        self.other_holders().filter(is_overdue)
    }

    /// What to say as the alarm ends.
    pub fn all_clear(&self, alarm: &Announcement) -> Option<String> {
        match &alarm.topic {
            Topic::Down { boot, .. } if self.returns.get(boot) == Some(&Return::Retired) => Some(
                format!("all clear: {} is no longer in the fleet", alarm.host),
            ),
            _ => alarm.all_clear(),
        }
    }

    fn other_holders(&self) -> impl Iterator<Item = &Holder> {
        let is_only_watched = |it: &&Holder| {
            self.holders_ahead
                .iter()
                .all(|ahead| ahead.token != it.token)
        };
        let all = self
            .holders_ahead
            .iter()
            .chain(self.watched_holders.iter().filter(is_only_watched));
        all.filter(|it| self.own_token() != Some(&it.token))
    }

    fn is_trouble_over(&self, trouble: Trouble, raised: Timestamp) -> bool {
        let has_no_pause = |is_chosen: &dyn Fn(&Pause) -> bool| {
            let read = (self.fresh_read.as_ref()).filter(|_| self.age_of(raised) >= TIME_TO_PAUSE);
            !self.has_group || read.is_some_and(|it| !it.has_pause(is_chosen))
        };
        let phase = self.status.phase;
        match trouble {
            Trouble::Parked => phase != Phase::Parked,
            Trouble::StillUp => phase != Phase::Rebooting,
            Trouble::Halted => !self.status.is_halted() && has_no_pause(&|it| *it.by == *self.me),
            Trouble::LockDataLost => has_no_pause(&|it| it.after_data_loss),
        }
    }

    /// Whether another host's slot seems overdue. Its report must then be read, as it may be waiting for
    /// jobs, or have just come back.
    pub fn needs_holders_reports(&self, rules: Rules) -> bool {
        let slots = self.slots();
        let mut foreign = slots.iter().filter(|it| !matches!(it.role, Role::Holder));
        foreign.any(|slot| self.time_until_overdue(slot, rules).is_none())
    }

    fn time_until_overdue(&self, slot: &Slot<'_>, rules: Rules) -> Option<Duration> {
        let arranged = self.arranged_until.get(slot.token).copied();
        let age = self.age_of(arranged.map_or(slot.since, |it| it.max(slot.since)));
        (rules.stuck_after.checked_sub(age)).filter(|left| !left.is_zero())
    }

    fn age_of(&self, time: Timestamp) -> Duration {
        Duration::try_from(self.time.duration_since(time)).unwrap_or_default()
    }

    fn has_ended(&self, alarm: &Announcement) -> bool {
        let is_past_the_lock = self.readiness == Readiness::HasSlot
            || (self.readiness == Readiness::Waiting && self.status.phase == Phase::Queued);
        let has_ended_here = match &alarm.topic {
            Topic::Stall(Blocker::Lock) if is_past_the_lock => true,
            Topic::Stall(_) => self.readiness == Readiness::NotWanted,
            Topic::Slot(token) => alarm.host == self.me && self.own_token() != Some(token),
            Topic::Settings(_) => self.fleet_settings == FleetSettings::InForce,
            Topic::Down { boot, .. } => self.returns.contains_key(boot),
            Topic::Own(trouble) => self.is_trouble_over(*trouble, alarm.time),
            Topic::Deadline => self.deadlines == DeadlineOutlook::Met,
            Topic::Pause(_) | Topic::Rollout | Topic::Unknown(_) => false,
        };
        has_ended_here || (self.fresh_read.as_ref()).is_some_and(|read| read.is_over(alarm))
    }

    fn own_token(&self) -> Option<&Token> {
        self.own_run.as_ref().map(|run| &run.token)
    }

    /// Each slot once, in the role that knows the most about it.
    fn slots(&self) -> Vec<Slot<'_>> {
        // A maintenance takes as long as it takes. Only a host that waits behind it reports it.
        let own = (self.own_run.as_ref()).filter(|_| self.status.phase != Phase::Maintenance);
        let mut slots = Vec::from_iter(own.and_then(|run| {
            Some(Slot {
                token: &run.token,
                holder: &self.me,
                since: run.started?,
                role: Role::Holder,
            })
        }));
        let ahead = self.holders_ahead.iter().map(|it| (it, Role::FirstWaiter));
        let watched = self.watched_holders.iter().map(|it| (it, Role::Watcher));
        for (holder, role) in ahead.chain(watched) {
            let is_known = slots.iter().any(|slot| *slot.token == holder.token);
            if !is_known && self.own_token() != Some(&holder.token) {
                slots.push(Slot {
                    token: &holder.token,
                    holder: &holder.name,
                    since: holder.since,
                    role,
                });
            }
        }
        slots
    }

    fn alarm(&self, topic: Topic, host: &HostName) -> Announcement {
        Announcement {
            topic,
            host: host.clone(),
            time: self.time,
            reboots: self.group.reboots,
        }
    }
}

impl Slot<'_> {
    fn describe(&self, age: Duration, seen: &Observations) -> String {
        let (holder, age) = (self.holder, span(age));
        match self.role {
            Role::Holder => format!("the reboot has taken {age} so far: {}", seen.status.reason),
            Role::FirstWaiter => format!(
                "{holder} has held its slot for {age}, and {} waits for it",
                seen.me
            ),
            Role::Watcher => format!("{holder} has held its slot for {age}, and is not back"),
        }
    }
}

impl Role {
    fn delay(self) -> Duration {
        match self {
            Self::Holder => Duration::ZERO,
            Self::FirstWaiter => HEAD_START,
            Self::Watcher => HEAD_START * 2,
        }
    }
}
