//! The semaphore's protocol: from a goal and a fresh read to the next move.
//!
//! Nothing is remembered between reads, so a write with an unknown outcome needs no special
//! case: read again, and decide again.

mod admission;
mod claims;
mod counter;
mod record;
pub mod recovery;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::claims::{ClaimMove, Claimant, Claims, Resource, ResourceKind};
pub use self::counter::{Counter, CounterMove, PauseNote, Refusal};
pub use self::record::{Batch, Holder, Pace, Pause, Progress, Record, Revision};
use self::recovery::{Position, Repair, Snapshot};
use super::ids::{GroupName, HostName, Token};

/// Where a semaphore lives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub prefix: String,
    pub name: GroupName,
    #[serde(rename = "via")]
    pub backend: Backend,
    /// It is locksmith's ungrouped semaphore, which is not that of a group named "default".
    pub is_unnamed: bool,
}

/// What holds a group's slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    #[default]
    V3,
    V2,
    Both,
    FleetLock,
}

impl Backend {
    /// Whether it stores each holder's name, progress and claims.
    pub fn names_its_holders(self) -> bool {
        self.has_v3()
    }

    /// Whether leaving the queue is safe after a reboot, in which a slot may have been won unnoticed.
    /// locksmith's semaphore does not say in which boot a slot was taken.
    pub fn can_withdraw_after_reboot(self) -> bool {
        self != Self::V2
    }

    pub fn has_v3(self) -> bool {
        matches!(self, Self::V3 | Self::Both)
    }

    pub fn has_v2(self) -> bool {
        matches!(self, Self::V2 | Self::Both)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PauseScope {
    Group,
    Fleet,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Goal {
    Acquire,
    /// Marks the slot as committed, just before the reboot is requested. The write is a compare-and-swap, so a `pause` or an `unlock` that came first is always seen and stops the request.
    Commit,
    Release,
    /// Leave the queue. A slot that an earlier boot won unawares is kept, to be verified.
    Withdraw,
    /// Wait until the slot is taken away.
    WatchSlot,
    /// Wait until the slot is taken away or the group is paused.
    WatchSlotAndPause,
    /// Stop the group for this reason, unless it is paused already.
    Pause(String),
    /// Find the slots held under this host's ID.
    Audit,
}

impl Goal {
    /// Only a host that has taken a slot has this goal.
    pub fn is_a_holders(&self) -> bool {
        !matches!(self, Self::Acquire | Self::Withdraw | Self::Audit)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LockOutcome {
    Held,
    Freed,
    /// The slot is no longer in the record.
    Lost,
    /// The settings now name another server than the one that has the slot.
    Moved,
    Paused(String),
    Found(Vec<Holder>),
    /// The goal cannot be met for now, for this reason.
    Refused(String),
}

/// One consistent read of a group.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub revision: Revision,
    pub record: Record,
    /// `rebootd pause --all`.
    pub fleet_pause: Option<Pause>,
    pub versions: Versions,
    pub position: Position,
    pub cooling_down: bool,
    /// Read only for [`Goal::Acquire`]. `None` if this host is not in the queue.
    pub place: Option<Place>,
}

/// When the record and the fleet's pause last changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Versions {
    pub record: Revision,
    pub fleet_pause: Revision,
}

/// A place in the queue, with the nearest waiters that may come before it.
#[derive(Clone, Debug, Default)]
pub struct Place {
    pub ticket: Revision,
    pub ahead_in_domain: Option<Waiter>,
    pub ahead_in_group: Option<Waiter>,
    pub last_in_batch: Option<Waiter>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiter {
    pub key: String,
    pub name: HostName,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "one exists at a time")]
pub enum Move {
    Done(LockOutcome),
    JoinQueue,
    /// If the write applies, this is the outcome.
    Write(Write, LockOutcome),
    Wait {
        reason: String,
        on: Wake,
    },
}

/// A compare-and-swap of the record. It also takes the writer out of the queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub unchanged: Versions,
    pub record: Record,
    pub cooldown: Option<Duration>,
    /// The slots that it ends.
    pub frees: Vec<Token>,
}

/// What must change before another read is worthwhile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wake {
    /// The record, the fleet's pause or a cooldown.
    Group,
    Waiter(Waiter),
    GroupOrWaiter(Waiter),
}

impl View {
    pub fn pause(&self) -> Option<&Pause> {
        self.record.pause.as_ref().or(self.fleet_pause.as_ref())
    }

    /// `own_max` is this host's `lock.max`.
    pub fn snapshot(&self, own_max: u32) -> Snapshot {
        Snapshot {
            position: self.position,
            holders: self.record.holders.clone(),
            pause: self.record.pause.clone(),
            fleet_pause: self.fleet_pause.clone(),
            limit: self.record.limit(own_max),
            recovery: self.record.recovery.clone(),
        }
    }

    /// The view after `write` has applied at `revision`.
    pub fn after(&self, write: &Write, revision: Revision) -> Self {
        Self { record: write.record.clone(), position: self.position.after_write(revision), ..self.clone() }
    }

    /// `known_recoveries` is the count that `me` last saw, which the loss may have taken too.
    pub fn repaired(&self, repair: &Repair, me: &Holder, known_recoveries: u32) -> Write {
        let mut record = self.record.clone();
        if let Some(own) = &repair.put_back {
            record = record.without(&own.token);
            record.holders.push(own.clone());
        }
        if let Some(reason) = &repair.pause {
            let operators = record.pause.filter(|pause| !pause.after_data_loss);
            record.pause = operators.or_else(|| Some(Pause::after_data_loss(me, reason)));
            // Only with a pause, or it would silence a host that knows of more than this one does.
            record.recovery.count = record.recovery.count.max(known_recoveries.saturating_add(1));
            record.recovery.slots = record.holders.iter().map(|holder| holder.token.clone()).collect();
        }
        self.write(record)
    }

    pub fn write(&self, record: Record) -> Write {
        let tokens = self.record.holders.iter().map(|holder| holder.token.clone());
        let frees = tokens.filter(|token| record.holder(token).is_none()).collect();
        Write { unchanged: self.versions, record, cooldown: None, frees }
    }
}

/// `me` is this host as it would stand in the record.
pub fn decide(goal: &Goal, me: &Holder, spacing: Duration, view: &View) -> Move {
    let held = view.record.holder(&me.token);
    let paused = view.pause().map(|pause| LockOutcome::Paused(pause.to_string()));
    match (goal, held, paused) {
        (Goal::Audit, ..) => {
            let same_id = view.record.holders.iter().filter(|holder| holder.id == me.id);
            let found = LockOutcome::Found(same_id.cloned().collect());
            if me.backend == Backend::Both && !view.record.bridged {
                return Move::Write(view.write(Record { bridged: true, ..view.record.clone() }), found);
            }
            Move::Done(found)
        }
        (Goal::Acquire, Some(_), _) => Move::Done(LockOutcome::Held),
        (Goal::Acquire, None, _) => admission::decide(me, view),
        (Goal::Withdraw, Some(held), _) if held.boot != me.boot => Move::Done(LockOutcome::Held),
        (Goal::Release | Goal::Withdraw, ..) => release(me, spacing, view),
        (Goal::Commit | Goal::WatchSlot | Goal::WatchSlotAndPause | Goal::Pause(_), None, _) => {
            Move::Done(LockOutcome::Lost)
        }
        (Goal::Pause(reason), ..) => pause(me, reason, view),
        (Goal::Commit | Goal::WatchSlotAndPause, _, Some(paused)) => Move::Done(paused),
        (Goal::Commit, Some(held), _) if held.committed => Move::Done(LockOutcome::Held),
        (Goal::Commit, ..) => commit(&me.token, view),
        (Goal::WatchSlot | Goal::WatchSlotAndPause, ..) => {
            Move::Wait { reason: "holding a slot".to_owned(), on: Wake::Group }
        }
    }
}

fn pause(me: &Holder, reason: &str, view: &View) -> Move {
    let own = Pause::by_holder(me, reason);
    match &view.record.pause {
        Some(pause) => Move::Done(LockOutcome::Paused(pause.to_string())),
        None => {
            let outcome = LockOutcome::Paused(own.to_string());
            Move::Write(view.write(Record { pause: Some(own), ..view.record.clone() }), outcome)
        }
    }
}

fn commit(token: &Token, view: &View) -> Move {
    let mut record = view.record.clone();
    for holder in &mut record.holders {
        holder.committed |= holder.token == *token;
    }
    Move::Write(view.write(record), LockOutcome::Held)
}

fn release(me: &Holder, spacing: Duration, view: &View) -> Move {
    let before_reboot = view.record.holder(&me.token).filter(|held| held.boot != me.boot);
    if let Some(Holder { name, .. }) = before_reboot.filter(|held| held.name != me.name && !held.is_tokenless()) {
        // A disk cloned in mid-reboot knows the token, but not the name.
        return Move::Done(LockOutcome::Refused(format!(
            "the slot was taken by {name}, but this host is {}; if it was renamed, run `rebootd unlock {name}`",
            me.name
        )));
    }
    // Write even with no slot to free: that fences off an acquisition still on its way.
    let mut write = view.write(view.record.without(&me.token));
    write.cooldown = (before_reboot.is_some() && !spacing.is_zero()).then_some(spacing);
    write.record.pace = before_reboot.map_or(view.record.pace, |held| view.record.pace.after(held, me.since));
    Move::Write(write, LockOutcome::Freed)
}
