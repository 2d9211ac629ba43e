//! Tells the world what this host is doing. It only reads the lifecycle, so it can hold up no reboot.

mod metrics;
mod node;
mod stuck;
mod webhooks;

use std::time::Duration;

use super::job::EventSender;
use super::worker::Worker;
use crate::lock::Semaphore;
use crate::policy::lock::Progress;
use crate::sys::backoff::Backoff;

/// A drain's reason changes with every pod, and a hand-off should have etcd to itself.
const PROGRESS_DELAY: Duration = Duration::from_millis(500);

impl Worker {
    pub(super) async fn publish_status(&self, events: &EventSender) {
        tokio::join!(
            self.publish_progress(),
            self.annotate_node(),
            self.post_events(),
            self.serve_metrics(events),
            self.deliver_webhooks(events),
            self.watch_for_stuck_holders(events),
        );
    }

    /// For `rebootd status` on other hosts.
    async fn publish_progress(&self) {
        let (mut snapshots, mut backoff) = (self.status.snapshot.subscribe(), Backoff::default());
        loop {
            let _ = snapshots.wait_for(|snapshot| snapshot.slot.is_some()).await;
            tokio::time::sleep(PROGRESS_DELAY).await;
            let snapshot = snapshots.borrow_and_update().clone();
            let Some((group, token)) = &snapshot.slot else { continue };
            let progress = Progress {
                phase: snapshot.phase,
                reason: snapshot.reason,
                since: snapshot.phase_since,
                boot: self.boot.clone(),
                said: jiff::Timestamp::now(),
                committed: false,
            };
            match Semaphore::new(&self.etcd, group).publish(token, &progress).await {
                Ok(()) => {
                    backoff.reset();
                    let _ = snapshots.changed().await;
                }
                Err(_) => backoff.wait().await,
            }
        }
    }
}
