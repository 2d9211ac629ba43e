//! Reads a group, and first puts right what a restore or a rebuild of etcd has done to it.

use super::Pursuit;
use crate::daemon::lock_memory::{LastRead, Source};
use crate::daemon::worker::Failure;
use crate::lock::{Locksmith, Reading, Semaphore};
use crate::policy::lifecycle::NoticeKind;
use crate::policy::lock::recovery::{self, Recovery, Repair, Role, Snapshot};
use crate::policy::lock::{Backend, Goal, Holder, Pause, PauseScope, View, Write};

impl Pursuit<'_> {
    /// `is_first` is for a task's first read, before which etcd may have been away.
    pub(super) async fn read_v3(&self, semaphore: &Semaphore, goal: &Goal, is_first: bool) -> Result<View, Failure> {
        loop {
            // Before the read, as another task may note a later one meanwhile.
            let last = self.last_read(Backend::V3);
            let view = semaphore.read((*goal == Goal::Acquire).then_some(&self.me)).await?;
            let now = view.snapshot(self.me.max);
            let last = last.filter(|last| last.is_comparable_with(&self.source(Backend::V3), &self.me.token, &now));
            let before = last.as_ref().map(|last| &last.snapshot);
            let history_differs = match before {
                Some(before) if is_first || self.has_lost_slot(before, &now) => {
                    is_rewritten(semaphore, before, &now).await?
                }
                _ => false,
            };

            let repair =
                recovery::repair(before, &now, history_differs, self.role(goal, &self.me, last.as_ref(), &now));
            if let Some(repair) = repair.as_ref().filter(|repair| **repair != Repair::default()) {
                // locksmithd looks only there.
                if let Some(reason) = repair.pause.as_ref().filter(|_| self.group.backend.has_v2()) {
                    self.pause_v2(&Locksmith::new(self.etcd, self.group), reason).await?;
                }
                let write = view.repaired(repair, &self.me, before.map_or(0, |before| before.recovery.count));
                if self.write_v3(semaphore, &view, &write, None).await? {
                    self.report_loss(repair);
                }
                continue;
            }
            repair.inspect(|repair| self.report_loss(repair));
            self.note_read(Backend::V3, now);
            if !self.free_finished_slot(semaphore, &view).await? {
                return Ok(view);
            }
        }
    }

    /// Whether it applied.
    pub(super) async fn write_v3(
        &self,
        semaphore: &Semaphore,
        view: &View,
        write: &Write,
        writer: Option<&Holder>,
    ) -> Result<bool, Failure> {
        let Some(revision) = semaphore.write_at(write, writer).await? else { return Ok(false) };
        self.note_read(Backend::V3, view.after(write, revision).snapshot(self.me.max));
        Ok(true)
    }

    /// Whether it found one, in which case the view is out of date.
    async fn free_finished_slot(&self, semaphore: &Semaphore, view: &View) -> Result<bool, Failure> {
        let Some(finished) = self.finished_slot(&view.record.holders) else { return Ok(false) };
        if self.write_v3(semaphore, view, &view.write(view.record.without(&finished.token)), None).await? {
            let message = "freed a slot that etcd still showed for a reboot that this host has finished";
            self.events.notify(NoticeKind::Repaired, message.to_owned());
        }
        Ok(true)
    }

    fn finished_slot<'a>(&self, holders: &'a [Holder]) -> Option<&'a Holder> {
        // A disk that was cloned in the middle of a reboot knows the token, but has another name.
        let is_own = |held: &&Holder| held.id == self.me.id && held.name == self.me.name && held.token != self.me.token;
        holders.iter().filter(is_own).find(|held| self.worker.lock_memory.is_finished(&held.token))
    }

    /// A slot from a finished reboot needs nothing here: on v2 a host takes over any slot under its ID.
    pub(super) async fn read_v2(&self, locksmith: &Locksmith, goal: &Goal) -> Result<Reading, Failure> {
        let me = Holder::tokenless(&self.me.id, Backend::V2);
        loop {
            let last = self.last_read(Backend::V2);
            let (existed, seen) = match locksmith.peek().await? {
                Some(seen) => (true, seen),
                None => (false, locksmith.read().await?),
            };
            let recovery = locksmith.recovery().await?;
            let mut now = seen.snapshot(recovery.clone());
            if !existed {
                now.position.created = Default::default();
            }
            let last = last.filter(|last| last.is_comparable_with(&self.source(Backend::V2), &self.me.token, &now));
            let before = last.as_ref().map(|last| &last.snapshot);
            let Some(repair) = recovery::repair(before, &now, false, self.role(goal, &me, last.as_ref(), &now)) else {
                self.note_read(Backend::V2, seen.snapshot(recovery));
                return Ok(seen);
            };

            // These are two writes. The pause goes first, as it is what keeps the other hosts back.
            if let Some(reason) = &repair.pause {
                self.pause_v2(locksmith, reason).await?;
            }
            let mut repaired = locksmith.read().await?;
            while repair.put_back.is_some() && !repaired.counter.holders().contains(&me.id) {
                locksmith.write(&repaired.counter.with_holder(&me.id), &repaired).await?;
                repaired = locksmith.read().await?;
            }
            self.report_loss(&repair);
            self.note_read(Backend::V2, repaired.snapshot(locksmith.recovery().await?));
        }
    }

    async fn pause_v2(&self, locksmith: &Locksmith, reason: &str) -> Result<(), Failure> {
        let seen = locksmith.read().await?;
        if seen.note.group.as_ref().is_none_or(|pause| pause.after_data_loss) {
            locksmith.set_pause(PauseScope::Group, Some(&Pause::after_data_loss(&self.me, reason))).await?;
        }
        let known = self.last_read(Backend::V2).map_or(0, |last| last.snapshot.recovery.count);
        let count = locksmith.recovery().await?.count.max(known.saturating_add(1));
        let slots = seen.counter.holders().iter().map(|id| Holder::tokenless(id, Backend::V2).token).collect();
        Ok(locksmith.note_recovery(&Recovery { count, slots }).await?)
    }

    pub(super) fn last_read(&self, api: Backend) -> Option<LastRead> {
        self.worker.lock_memory.last_read(&self.source(api))
    }

    pub(super) fn note_read(&self, api: Backend, snapshot: Snapshot) {
        self.worker.lock_memory.note_read(LastRead { source: self.source(api), run: self.me.token.clone(), snapshot });
    }

    fn source(&self, api: Backend) -> Source {
        Source::new(api, self.group, self.etcd.urls())
    }

    fn role<'a>(&self, goal: &Goal, me: &'a Holder, last: Option<&LastRead>, now: &Snapshot) -> Role<'a> {
        if goal.is_a_holders() {
            Role::Holder(me)
        } else if *goal != Goal::Audit && last.is_some_and(|last| last.run == self.me.token) {
            Role::Waiter
        } else {
            Role::Idle { finds_finished_slot: self.finished_slot(&now.holders).is_some() }
        }
    }

    fn has_lost_slot(&self, before: &Snapshot, now: &Snapshot) -> bool {
        before.slot_of(&self.me).is_some() && now.slot_of(&self.me).is_none()
    }

    fn report_loss(&self, repair: &Repair) {
        let mut message = match &repair.pause {
            Some(reason) => format!("pausing the group: {reason}"),
            None => "etcd has lost data, as after a restore or a rebuild".to_owned(),
        };
        if repair.put_back.is_some() {
            message = format!("put this host's slot back; {message}");
        }
        self.events.notify(NoticeKind::LockDataLost, message);
    }
}

/// Whether etcd's history has something else where `before` was. That shows a loss even after new writes have
/// raised every counter again.
async fn is_rewritten(semaphore: &Semaphore, before: &Snapshot, now: &Snapshot) -> Result<bool, Failure> {
    if !before.position.has_record() || now.position.modified <= before.position.modified {
        return Ok(false);
    }
    let past = semaphore.read_past(before.position.modified).await?;
    Ok(past.is_some_and(|past| !past.snapshot(0).has_same_record_as(before)))
}
