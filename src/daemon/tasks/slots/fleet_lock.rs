//! Runs the lock protocol against a FleetLock server, as far as its two calls go.

use super::Pursuit;
use crate::daemon::worker::Failure;
use crate::lock::{FleetLock, Grant};
use crate::policy::lock::{Goal, LockOutcome};

impl Pursuit<'_> {
    pub(super) async fn on_fleet_lock(&self, goal: &Goal) -> Result<LockOutcome, Failure> {
        let settings = &self.config.fleet_lock;
        let server = FleetLock::of(settings, &self.group.name, &self.me.id)?;
        Ok(match goal {
            Goal::Acquire => {
                // Half the interval and up to as much again, by the random token, so that a fleet spreads out.
                let jitter = u32::from_str_radix(self.me.token.get(..2).unwrap_or_default(), 16).unwrap_or(0);
                while let Grant::Taken(why) = server.lock().await? {
                    (self.waiting)(format!("waiting for a slot from the FleetLock server ({why})"));
                    tokio::time::sleep(settings.interval / 2 + settings.interval * jitter / 256).await;
                }
                LockOutcome::Held
            }
            Goal::Commit => match server.lock().await? {
                Grant::Held => LockOutcome::Held,
                // airlock says the same when its own etcd fails, so this is no proof that the slot is lost.
                Grant::Taken(why) => {
                    LockOutcome::Refused(format!("the FleetLock server does not confirm the slot ({why})"))
                }
            },
            Goal::Release | Goal::Withdraw => server.unlock().await.map(|()| LockOutcome::Freed)?,
            // The slot that the host keeps is all that can stop the group.
            Goal::Pause(reason) => LockOutcome::Paused(reason.clone()),
            Goal::Audit => LockOutcome::Found(Vec::new()),
            Goal::WatchSlot | Goal::WatchSlotAndPause => std::future::pending().await,
        })
    }
}
