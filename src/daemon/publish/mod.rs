//! Publishes the daemon's status to the lock, the inventory, the Node, metrics and webhooks.
//!
//! No reboot waits for any of this. The same job watches the host's inbox, which goes with its record.

pub(super) mod alarms;
mod archive;
pub(super) mod deadline;
mod down;
mod footprint;
pub(super) mod group;
pub mod inventory;
mod metrics;
pub mod node;
pub mod versions;
mod webhooks;

use std::time::Duration;

use jiff::Timestamp;
use policy::history::JOB_WAIT_REPORT_INTERVAL;
use policy::ids::HostKey;
use policy::lock::Progress;
use tokio::sync::watch;

use super::context::Context;
use super::job::InputSender;
use super::{fleet_settings, inbox};
use crate::sys::backoff::Backoff;
use crate::sys::{clock, store_clock};

/// Progress is written after this delay, because a drain's status changes with every pod, and
/// because the write should not compete for the store with the handover of a slot.
const PROGRESS_DELAY: Duration = Duration::from_millis(500);

/// Each channel here has one writer, and joins it to its readers.
pub async fn publish_status(context: &Context, inputs: &InputSender) {
    let host_key = watch::Sender::new(None);
    let watched_group = watch::Sender::new(None);
    tokio::join!(
        publish_progress(context),
        versions::follow_versions(context),
        take_part_in_fleet(context, &host_key, inputs),
        node::annotate_node(context),
        node::show_need_of_reboot(context),
        node::post_events(context),
        webhooks::deliver_webhooks(context, inputs),
        group::watch_group(context, host_key.subscribe(), &watched_group, inputs),
        alarms::raise_and_clear(context, watched_group.subscribe(), inputs),
        deadline::watch_deadlines(context),
        metrics::serve_metrics(context, watched_group.subscribe(), inputs),
    );
}

/// Keeps the host's record in the inventory and its attempts in the archive, and watches its inbox and the fleet's settings. It sets `host_key` once the
/// host's name is known.
pub async fn take_part_in_fleet(
    context: &Context,
    host_key: &watch::Sender<Option<HostKey>>,
    inputs: &InputSender,
) {
    tokio::join!(
        inventory::publish_record(context, host_key, inputs),
        archive::send_entries(context),
        footprint::follow(context),
        fleet_settings::follow(context),
        inbox::serve_requests(context, host_key.subscribe(), inputs),
    );
}

/// Writes this host's progress to the lock while it holds a slot, for `rebootd status` on other
/// hosts.
pub(super) async fn publish_progress(context: &Context) {
    let mut snapshots = context.snapshots.subscribe();
    let mut backoff = Backoff::default();
    loop {
        let _ = snapshots.wait_for(|snapshot| snapshot.slot.is_some()).await;
        tokio::time::sleep(PROGRESS_DELAY).await;
        let snapshot = snapshots.borrow_and_update().clone();
        let Some((group, token)) = &snapshot.slot else {
            continue;
        };
        let progress = Progress {
            phase: snapshot.status.phase,
            reason: snapshot.status.reason,
            since: store_clock::from_own(snapshot.phase_since),
            boot: context.boot.clone(),
            reported_at: store_clock::now(),
            committed: false,
            arranged_until: arranged_until(context),
        };
        match context
            .clients
            .publish_progress(group, token, &progress)
            .await
        {
            Ok(()) => {
                backoff.reset();
                tokio::select! {
                    _ = snapshots.changed() => {}
                    () = tokio::time::sleep(JOB_WAIT_REPORT_INTERVAL), if snapshot.awaits_jobs => {}
                }
            }
            Err(_) => backoff.wait().await,
        }
    }
}

/// From when the age of this host's slot counts, if not from its start, by the store's clock.
fn arranged_until(context: &Context) -> Option<Timestamp> {
    let stored = context.history.borrow();
    let until = stored
        .history
        .current
        .as_ref()?
        .arranged_until(clock::time());
    until.map(store_clock::from_own)
}
