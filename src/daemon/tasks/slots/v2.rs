//! Runs the lock protocol against locksmith's semaphore.

use super::Pursuit;
use crate::daemon::worker::Failure;
use crate::lock::Locksmith;
use crate::policy::lock::{CounterMove, Goal, Outcome, PauseScope};

impl Pursuit<'_> {
    pub(super) async fn on_v2(&self, goal: &Goal) -> Result<Outcome, Failure> {
        let locksmith = Locksmith::new(&self.worker.etcd, self.group);
        loop {
            let seen = locksmith.read().await?;
            match seen.counter.decide(goal, &self.me, &seen.note) {
                CounterMove::Done(outcome) => return Ok(outcome),
                CounterMove::Write(counter, outcome) => {
                    if locksmith.write(&counter, &seen).await? {
                        return Ok(outcome);
                    }
                }
                CounterMove::Pause(pause) => locksmith.set_pause(PauseScope::Group, Some(&pause)).await?,
                CounterMove::Wait(reason) => {
                    (self.waiting)(reason);
                    locksmith.wait(&seen).await;
                }
            }
        }
    }
}
