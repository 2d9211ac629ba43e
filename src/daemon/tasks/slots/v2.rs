//! Runs the lock protocol against locksmith's semaphore.

use super::Pursuit;
use crate::daemon::worker::Failure;
use crate::lock::Locksmith;
use crate::policy::lock::{Backend, CounterMove, Goal, LockOutcome, PauseScope};

impl Pursuit<'_> {
    pub(super) async fn on_v2(&self, goal: &Goal) -> Result<LockOutcome, Failure> {
        let locksmith = Locksmith::new(self.etcd, self.group);
        loop {
            let seen = self.read_v2(&locksmith, goal).await?;
            match seen.counter.decide(goal, &self.me, &seen.note) {
                CounterMove::Done(outcome) => return Ok(outcome),
                CounterMove::Write(counter, outcome) => {
                    if locksmith.write(&counter, &seen).await? {
                        // Only to remember it, so a failure must not undo the outcome.
                        if let Ok(Some(written)) = locksmith.peek().await {
                            let recovery = self.last_read(Backend::V2).map(|last| last.snapshot.recovery);
                            self.note_read(Backend::V2, written.snapshot(recovery.unwrap_or_default()));
                        }
                        return Ok(outcome);
                    }
                }
                CounterMove::Pause(pause) => locksmith.set_pause(PauseScope::Group, Some(&pause)).await?,
                CounterMove::Wait(reason) => {
                    self.worker.lock_memory.save();
                    (self.waiting)(reason);
                    locksmith.wait(&seen).await;
                }
            }
        }
    }
}
