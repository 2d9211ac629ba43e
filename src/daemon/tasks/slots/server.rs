//! A holder deals with the server at which it took its slot, even after the settings have come to name another.

use super::Pursuit;
use crate::daemon::lock_memory::Server;
use crate::daemon::worker::Failure;
use crate::lock::{Error, Etcd, Locksmith, Semaphore};
use crate::policy::lock::recovery::Recovery;
use crate::policy::lock::{Backend, Goal, Holder, LockOutcome};

impl Pursuit<'_> {
    pub(super) async fn on_slots_own_server(&self, goal: &Goal) -> Result<LockOutcome, Failure> {
        let (memory, configured) = (&self.worker.lock_memory, Server::of(self.config));
        if let Some(earlier) = memory.server_of(&self.me.token)
            && !earlier.has_same_address_as(&configured, self.group.backend)
            && !self.configured_etcd_has_slot().await.unwrap_or(false)
        {
            return self.on_earlier_server(earlier, goal).await;
        }
        if goal.is_a_holders() {
            memory.note_server(&self.me.token, configured.clone());
        }
        let outcome = self.run(goal).await?;
        if outcome == LockOutcome::Held {
            memory.note_server(&self.me.token, configured);
        }
        Ok(outcome)
    }

    async fn on_earlier_server(&self, earlier: Server, goal: &Goal) -> Result<LockOutcome, Failure> {
        // The reboot can still be called off, and the other hosts will not look for its slot there.
        if *goal == Goal::WatchSlotAndPause {
            return Ok(LockOutcome::Moved);
        }
        if *goal == Goal::Release && self.group.backend == Backend::FleetLock {
            // FleetLock cannot say whether the new URL is another name for the same server.
            let _ = self.run(goal).await;
        }
        let config = earlier.applied_to(self.config);
        let etcd = Etcd::new(config.etcd.clone());
        let outcome = Pursuit { config: &config, etcd: &etcd, me: self.me.clone(), ..*self }.run(goal).await;
        outcome.map_err(|error| {
            let remedy = "if that server is gone for good, run `rebootd cancel --force`";
            format!("the slot is at the server that was configured when it was taken, and {error}; {remedy}").into()
        })
    }

    /// It is the same cluster under other addresses, or one that was restored from it with the slot.
    async fn configured_etcd_has_slot(&self) -> Result<bool, Error> {
        let (api, me, now) = match self.group.backend {
            Backend::FleetLock => return Ok(false),
            Backend::V2 => {
                let now = Locksmith::new(self.etcd, self.group)
                    .peek()
                    .await?
                    .map(|reading| reading.snapshot(Recovery::default()));
                (Backend::V2, Holder::tokenless(&self.me.id, Backend::V2), now.unwrap_or_default())
            }
            Backend::V3 | Backend::Both => (
                Backend::V3,
                self.me.clone(),
                Semaphore::new(self.etcd, self.group).read(None).await?.snapshot(self.me.max),
            ),
        };
        // The cluster's ID alone proves nothing, as all lone members with default settings have the same.
        let continues_last_read = self.last_read(api).is_some_and(|last| now.follows(&last.snapshot));
        Ok(now.slot_of(&me).is_some() || continues_last_read)
    }
}
