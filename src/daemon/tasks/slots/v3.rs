//! Runs the lock protocol against etcd v3.

use super::Pursuit;
use crate::daemon::worker::Failure;
use crate::lock::Semaphore;
use crate::policy::lifecycle::NoticeKind;
use crate::policy::lock::{self, Goal, Holder, LockOutcome, Move, Record};
use crate::this_host;

impl Pursuit<'_> {
    pub(super) async fn on_v3(&self, goal: &Goal) -> Result<LockOutcome, Failure> {
        let (semaphore, settings) = (Semaphore::new(self.etcd, self.group), &self.worker.config.lock);
        let holders_ahead = (*goal == Goal::Acquire).then(|| self.worker.status.post_holders_ahead());
        let mut is_first_read = true;
        loop {
            let view = self.read_v3(&semaphore, goal, std::mem::take(&mut is_first_read)).await?;
            let me = Holder { since: jiff::Timestamp::now(), ..self.me.clone() };
            match lock::decide(goal, &me, settings.spacing, &view) {
                Move::Done(outcome) => return Ok(outcome),
                Move::JoinQueue => semaphore.join_queue(&me).await?,
                Move::Write(write, outcome) => {
                    if self.write_v3(&semaphore, &view, &write, Some(&me)).await? {
                        return Ok(outcome);
                    }
                }
                Move::Wait { reason, on } => {
                    self.worker.lock_memory.save();
                    (self.waiting)(reason);
                    let is_first = view.place.as_ref().is_some_and(|place| place.ahead_in_group.is_none());
                    holders_ahead.iter().filter(|_| is_first).for_each(|guard| guard.set(view.record.holders.clone()));
                    // Only the first waiter looks, so that the API's load does not grow with the queue.
                    let reclaims = settings.reclaim_deleted && is_first;
                    tokio::select! {
                        changed = semaphore.wait(&me, &view, &on) => changed?,
                        gone = self.await_deleted_holder(&view.record), if reclaims => self.reclaim(gone).await?,
                    }
                }
            }
        }
    }

    pub(super) async fn holds_v3_from_an_earlier_boot(&self) -> Result<bool, Failure> {
        let record = Semaphore::new(self.etcd, self.group).read(None).await?.record;
        let is_own = |held: &&Holder| held.token == self.me.token || (held.is_tokenless() && held.id == self.me.id);
        Ok(record.holders.iter().filter(is_own).any(|held| held.boot != self.me.boot))
    }

    async fn await_deleted_holder<'a>(&self, record: &'a Record) -> &'a Holder {
        loop {
            if let Some(gone) = this_host::deleted_holders(&self.worker.config, record).await.pop() {
                return gone;
            }
            tokio::time::sleep(self.worker.config.gates.interval).await;
        }
    }

    async fn reclaim(&self, gone: &Holder) -> Result<(), Failure> {
        crate::lock::Operator::new(&self.worker.config).free(gone, true).await?;
        self.events
            .notify(NoticeKind::SlotReclaimed, format!("freed the slot of {}, whose Node is deleted", gone.name));
        Ok(())
    }
}
