//! The semaphore's protocol: from a goal and a fresh read to the next move.
//!
//! Nothing is remembered between reads, so a write with an unknown outcome needs no special
//! case: read again, and decide again.

mod admission;
pub mod bounded_queue;
mod change_log;
mod claims;
mod counter;
mod goal;
mod group;
pub mod kured;
mod later;
mod limit;
mod pause;
mod ramp;
mod record;
pub mod recovery;
mod slots;
mod view;

use core::time::Duration;

pub use self::change_log::ChangeLog;
pub use self::claims::{
    Claim, ClaimMove, Claimant, Claims, Conflict, NextHost, Resource, Share, StaleVersions,
};
pub use self::counter::{Counter, CounterMove, PauseNote, Refusal};
pub use self::goal::{Goal, LockOutcome, Move, PauseScope};
pub use self::group::{Backend, Group};
pub use self::limit::{Limit, Percent};
pub use self::pause::{Pause, Pauses};
pub use self::ramp::Ramp;
pub use self::record::{Batch, Holder, Pace, Progress, Record, Recovery, Revision, RunFacts};
pub use self::slots::{GroupSize, NoSlot};
pub use self::view::{Place, Ticket, Versions, View, Waiter, Wake, Write};
use super::reason::shell_word;
use crate::prelude::*;

/// Picks the next move towards `goal`. `me` is the entry that this host would have in the record,
/// so its `since` is the present time.
pub fn decide(goal: &Goal, me: &Holder, spacing: Duration, view: &View) -> Move {
    let held = view.record.holder(&me.token);
    let paused = view
        .pause(me.since)
        .map(|pause| LockOutcome::Paused(pause.to_string()));
    match (goal, held, paused) {
        (Goal::FindOwnSlots, ..) => {
            let same_id = view
                .record
                .holders
                .iter()
                .filter(|holder| holder.id == me.id);
            let found = LockOutcome::Found(same_id.cloned().collect());
            if me.backend == Backend::Both && !view.record.bridged {
                return Move::Write(
                    view.write(Record {
                        bridged: true,
                        ..view.record.clone()
                    }),
                    found,
                );
            }
            Move::Done(found)
        }
        (Goal::Acquire, Some(_), _) => Move::Done(LockOutcome::Held),
        (Goal::Acquire, None, _) => admission::decide(me, view),
        (Goal::Withdraw { .. }, Some(held), _) if held.boot != me.boot => {
            Move::Done(LockOutcome::Held)
        }
        (Goal::Release | Goal::Withdraw { .. }, ..) => release(me, spacing, view),
        (Goal::Commit | Goal::WatchSlot | Goal::WatchSlotAndPause | Goal::Pause(_), None, _) => {
            Move::Done(LockOutcome::Lost)
        }
        (Goal::Pause(reason), ..) => pause(me, reason, view),
        (Goal::Commit | Goal::WatchSlotAndPause, _, Some(paused)) => Move::Done(paused),
        (Goal::Commit, Some(held), _) if held.committed => Move::Done(LockOutcome::Held),
        (Goal::Commit, Some(held), _) => commit(me, held, view),
        (Goal::WatchSlot | Goal::WatchSlotAndPause, ..) => Move::Wait {
            reason: "holding a slot".to_owned(),
            on: Wake::Group,
        },
    }
}

fn pause(me: &Holder, reason: &str, view: &View) -> Move {
    let own = Pause::by_holder(me, reason);
    let pauses = view.group_pauses();
    if let Some(pause) = pauses.until_resumed() {
        Move::Done(LockOutcome::Paused(pause.to_string()))
    } else {
        let outcome = LockOutcome::Paused(own.to_string());
        Move::Write(
            view.write(Record {
                pause: pauses.with_host_pause(own).into_stored(),
                ..view.record.clone()
            }),
            outcome,
        )
    }
}

fn commit(me: &Holder, held: &Holder, view: &View) -> Move {
    if let Some(no_slot) = view.record.why_no_commit(me, held) {
        return Move::Done(LockOutcome::Paused(no_slot.to_string()));
    }
    let mut record = view.record.clone();
    for holder in record.holders.iter_mut().filter(|it| it.token == me.token) {
        holder.committed = true;
        holder.committed_at = Some(me.since);
        if view.record.ramp.is_some() {
            holder.changes.clone_from(&me.changes);
        }
        holder.maintenance.clone_from(&me.maintenance);
    }
    Move::Write(view.write(record), LockOutcome::Held)
}

fn release(me: &Holder, spacing: Duration, view: &View) -> Move {
    let before_reboot = view
        .record
        .holder(&me.token)
        .filter(|held| held.boot != me.boot);
    if let Some(Holder { name, .. }) =
        before_reboot.filter(|held| held.name != me.name && !held.is_tokenless())
    {
        // A host cloned from this disk in mid-reboot has the same token, but a different name.
        return Move::Done(LockOutcome::Refused(format!(
            "the slot was taken by {name}, but this host is {}; if it was renamed, run `rebootd \
             unlock {}`",
            me.name,
            shell_word(name)
        )));
    }
    // Write even with no slot to free, so that an acquisition still in flight fails its
    // compare-and-swap.
    let mut record = view.record.clone();
    record.release(me);
    let mut write = view.write(record);
    write.cooldown = (before_reboot.is_some() && !spacing.is_zero()).then_some(spacing);
    Move::Write(write, LockOutcome::Freed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holder(id: &str, boot: &str) -> Holder {
        Holder {
            id: id.into(),
            name: id.into(),
            token: id.into(),
            boot: boot.into(),
            ..Holder::default()
        }
    }

    fn decide_with(holders: &[Holder], goal: &Goal, me: &Holder) -> Move {
        let mut view = View::default();
        view.record.holders = holders.to_vec();
        decide(goal, me, Duration::ZERO, &view)
    }

    #[test]
    fn an_audit_finds_this_hosts_slots_and_marks_a_group_that_shares_locksmiths_semaphore() {
        let holders = [holder("a", "1"), holder("b", "1")];
        let audit = |backend| {
            decide_with(
                &holders,
                &Goal::FindOwnSlots,
                &Holder {
                    backend,
                    ..holder("a", "2")
                },
            )
        };
        assert_eq!(
            audit(Backend::V3),
            Move::Done(LockOutcome::Found(holders[..1].to_vec()))
        );
        assert!(matches!(audit(Backend::Both), Move::Write(write, _) if write.record.bridged));
    }

    #[test]
    fn a_withdrawal_frees_a_slot_of_this_boot_and_keeps_one_of_an_earlier_boot() {
        let withdraw = |boot| {
            decide_with(
                &[holder("a", "1")],
                &Goal::Withdraw {
                    keeps_any_slot: false,
                },
                &holder("a", boot),
            )
        };
        assert!(matches!(withdraw("1"), Move::Write(_, LockOutcome::Freed)));
        assert_eq!(withdraw("2"), Move::Done(LockOutcome::Held));
    }

    #[test]
    fn a_holder_pauses_its_group_with_its_reason() {
        let me = holder("a", "1");
        let Move::Write(write, _) = decide_with(
            core::slice::from_ref(&me),
            &Goal::Pause("unfit".to_owned()),
            &me,
        ) else {
            panic!("it writes nothing");
        };
        assert_eq!(
            write.record.pause.unwrap().to_string(),
            "paused by a: unfit"
        );
    }

    #[test]
    fn a_clone_cannot_free_the_slot_of_its_original() {
        let clone = Holder {
            name: "clone".into(),
            ..holder("a", "2")
        };
        assert!(matches!(
            decide_with(&[holder("a", "1")], &Goal::Release, &clone),
            Move::Done(LockOutcome::Refused(_))
        ));
    }
}
