//! Keeps this host's record in the inventory up to date. An idle host writes nothing, and a failure
//! stops nothing.

use std::time::Duration;

use policy::cordon::INVENTORY;
use policy::fleet::inventory::{HEARTBEAT_INTERVAL, HostRecord, HostSettings, MAX_LISTED};
use policy::history::{AttemptOutcome, Entry};
use policy::ids::HostKey;
use policy::lifecycle::EventKind;
use policy::lock::Backend;
use policy::reason::shortened;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::archive;
use crate::config::Timing;
use crate::daemon::context::Context;
use crate::daemon::fleet_settings;
use crate::daemon::job::InputSender;
use crate::fleet::{Fleet, Membership, host_key, listing_in};
use crate::host::identity;
use crate::kubernetes::{self, NodeApi};
use crate::lock::{self, Listing};
use crate::sys::backoff::Backoff;
use crate::sys::clock::within;
use crate::sys::{channel, random, store_clock};

/// Changes that come together are written once, and not during the handover of a slot.
const DELAY: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_mins(1);
/// A stop waits no longer for the store.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
/// Readers count on each host to notice a loss within about this time.
const MAX_WATCH_RETRY_DELAY: Duration = Duration::from_secs(30);
/// With the lock in etcd, a host is listed even while the Kubernetes API is down.
const NODE_TIMEOUT: Duration = Duration::from_secs(3);
const PRUNING_TIMEOUT: Duration = Duration::from_mins(1);
const MAX_CLOCK_AGE: Duration = Duration::from_hours(1);

pub async fn publish_record(
    context: &Context,
    key: &watch::Sender<Option<HostKey>>,
    inputs: &InputSender,
) {
    if !context.config.has_fleet_store() {
        return;
    }
    // It finds the Node's name. Without one, the host name serves.
    let _ = context.find_node().await;
    let listing = watch::Sender::new(None);
    let is_lost = Notify::new();
    tokio::join!(
        write_changes(context, key, inputs, &listing, &is_lost),
        watch_record(context, &listing, &is_lost)
    );
}

async fn write_changes(
    context: &Context,
    key: &watch::Sender<Option<HostKey>>,
    inputs: &InputSender,
    listing: &watch::Sender<Option<Listing>>,
    is_lost: &Notify,
) {
    let mut snapshots = context.snapshots.subscribe();
    let mut versions = context.versions.subscribe();
    let mut comparisons = context.fleet_settings.subscribe();
    let mut inbox = context.inbox_status.subscribe();
    let mut history = context.history.subscribe();
    let mut backoff = Backoff::between(FIRST_RETRY, MAX_RETRY_DELAY);
    let mut node_backoff = Backoff::default();
    let (mut is_node_known, mut is_node_marked) = (false, false);
    loop {
        channel::set(key, Some(host_key(&context.host, &context.host_name())));
        sleep(DELAY).await;
        context.wait_until_requeued().await;
        if !is_node_known {
            match within(NODE_TIMEOUT, find_membership(context)).await {
                Ok(()) => {
                    is_node_known = true;
                    node_backoff.reset();
                }
                // Its record has left with its Node, and nothing would remove a new one.
                Err(error) if is_removed(context, &error).await => {
                    node_backoff.wait().await;
                    continue;
                }
                Err(_) => {}
            }
        }
        // A request in the meantime would leave the host out for no reason.
        let _ = inbox.wait_for(|it| it.accepts_requests.is_some()).await;
        snapshots.mark_unchanged();
        versions.mark_unchanged();
        comparisons.mark_unchanged();
        history.mark_unchanged();
        let is_new_host = context.lock_memory.listing().is_none();
        if let Err(error) = write(context, false).await {
            if backoff.is_first() {
                inputs.log(
                    EventKind::Retrying,
                    format!("cannot update the inventory: {error}"),
                );
            }
            backoff.wait().await;
            continue;
        }
        backoff.reset();
        let written = context.lock_memory.listing();
        listing.send_if_modified(|old| std::mem::replace(old, written.clone()) != written);
        if is_node_known && !is_node_marked {
            is_node_marked = within(NODE_TIMEOUT, mark_node(context)).await.is_ok();
        }
        if is_new_host {
            let _ = within(PRUNING_TIMEOUT, prune(context)).await;
        }
        tokio::select! {
            () = is_lost.notified() => {
                (is_node_known, is_node_marked) = (false, false);
                archive::send_last_entries_again(context);
            }
            () = node_backoff.wait(), if !is_node_marked => {}
            () = sleep(HEARTBEAT_INTERVAL), if describe(context).has_heartbeat() => {}
            _ = snapshots.changed() => {}
            _ = versions.changed() => {}
            _ = comparisons.changed() => {}
            _ = inbox.changed() => {}
            _ = history.changed() => {}
        }
    }
}

/// Notices when the store loses the record, as in a restore.
async fn watch_record(
    context: &Context,
    listing: &watch::Sender<Option<Listing>>,
    is_lost: &Notify,
) {
    let mut listings = listing.subscribe();
    let mut backoff = Backoff::between(FIRST_RETRY, MAX_WATCH_RETRY_DELAY);
    let _ = listings.wait_for(Option::is_some).await;
    while let Ok(fleet) = Fleet::open(&context.config, &context.clients) {
        let Some(own) = listings.borrow_and_update().clone() else {
            return;
        };
        let began = Instant::now();
        tokio::select! {
            _ = context.record_writer.watch(&fleet, &own, || is_lost.notify_one()) => {}
            _ = listings.changed() => continue,
        }
        if began.elapsed() > MAX_WATCH_RETRY_DELAY {
            backoff.reset();
        }
        // A whole fleet loses its watches when the store restarts.
        sleep(random::delay(Duration::ZERO..FIRST_RETRY * 2)).await;
        backoff.wait().await;
        context.wait_until_requeued().await;
    }
}

async fn find_membership(context: &Context) -> anyhow::Result<()> {
    let Some(node) = context.find_node().await? else {
        return Ok(());
    };
    let api = NodeApi::connect(&node).await?;
    let (uid, cluster) = tokio::try_join!(api.node_uid(&node.name), api.cluster_id())?;
    let uid = uid.ok_or(kubernetes::Error::NoSuchNode(node.name))?;
    let is_locked_in_own_cluster = context.config.group().backend == Backend::Kubernetes
        && context.config.kubernetes.lock_kubeconfig.is_none();

    let node = is_locked_in_own_cluster.then_some(uid);
    context
        .record_writer
        .membership
        .replace(Some(Membership { cluster, node }));
    Ok(())
}

async fn is_removed(context: &Context, error: &anyhow::Error) -> bool {
    let has_no_record = async |own: Listing| {
        let fleet = Fleet::open(&context.config, &context.clients).ok()?;
        let record = fleet
            .host(&own.group, &context.host, &context.host_name())
            .await;
        Some(record.ok()?.is_none())
    };
    let has_no_node = matches!(error.downcast_ref(), Some(kubernetes::Error::NoSuchNode(_)));
    let is_in_service = context.snapshot().status.maintenance.is_none();
    match context.lock_memory.listing() {
        Some(own) if has_no_node && is_in_service => has_no_record(own).await == Some(true),
        _ => false,
    }
}

/// The Node then shows that this host is missing from an inventory that has lost its record.
async fn mark_node(context: &Context) -> anyhow::Result<()> {
    if let Some(node) = context
        .find_node()
        .await?
        .filter(|_| !context.config.dry_run)
    {
        let listing = listing_in(&context.config.group());
        match NodeApi::connect(&node)
            .await?
            .annotate(INVENTORY, Some(&listing))
            .await
        {
            Err(error) if error.is_permanent() => {
                tracing::warn!("cannot set {INVENTORY} on the Node: {error}");
            }
            marked => marked?,
        }
    }
    Ok(())
}

/// Hosts leave about as often as new ones come. In Kubernetes, nodes may not delete records, and the
/// garbage collector does that.
async fn prune(context: &Context) -> anyhow::Result<()> {
    if context.config.group().backend != Backend::Kubernetes {
        Fleet::open(&context.config, &context.clients)?
            .prune(&context.config)
            .await?;
    }
    Ok(())
}

/// Marks the record as that of a stopped daemon, if the store answers at once.
pub async fn publish_stop(context: &Context) {
    if context.record_writer.is_listed() {
        let _ = timeout(STOP_TIMEOUT, write(context, true)).await;
    }
}

async fn write(context: &Context, is_stopped: bool) -> Result<(), lock::Error> {
    let fleet = Fleet::open(&context.config, &context.clients)?;
    let write_once = async || {
        if !is_stopped {
            fleet.read_clock(MAX_CLOCK_AGE).await;
        }
        let record = HostRecord {
            is_stopped,
            ..describe(context)
        };
        (context
            .record_writer
            .write(&fleet, &context.lock_memory, record))
        .await
    };
    write_once().await?;
    // The store may have come within reach only after the first look at its clock, as just after a boot.
    if !is_stopped && !store_clock::was_read_within(MAX_CLOCK_AGE) {
        write_once().await?;
    }
    Ok(())
}

pub(super) fn describe(context: &Context) -> HostRecord {
    let inbox = context.inbox_status.borrow();
    let config = &context.config;
    let mut snapshot = context.snapshot().clone();
    let name = context.host_name();
    // Its own reason names the holder, so each of thousands of waiters would write at each read.
    if *context.waits.is_far_back.borrow() {
        "waiting for a slot, behind a full queue".clone_into(&mut snapshot.status.reason);
    }
    let status = &mut snapshot.status;
    status.needed_since = status.needed_since.map(store_clock::from_own);
    status.deadline = status.deadline.map(store_clock::from_own);
    let stored = context.history.borrow();
    let entries = stored.history.entries.iter();
    let attempts: Vec<_> = entries
        .filter(|it| it.outcome != AttemptOutcome::External)
        .collect();
    let attempts = last_few(attempts.into_iter())
        .iter()
        .map(as_shared)
        .collect();
    let current = (stored.history.current.as_ref()).filter(|it| it.started.is_some());
    HostRecord {
        key: host_key(&context.host, &name),
        id: context.host.clone(),
        name,
        group: config.group().name,
        kernel: identity::kernel(),
        packages: context.versions.borrow().packages.clone(),
        boot: context.boot.clone(),
        booted: store_clock::from_own(identity::boot_time()),
        rebootd_version: env!("REBOOTD_VERSION").to_owned(),
        updated: store_clock::now(),
        settings: HostSettings {
            accepts_requests: inbox.accepts_requests == Some(true),
            max: config.lock.max.at_least(),
            percent: config.lock.max.percent(),
            domain: config.lock.domain.clone(),
            timing: Timing::of(config).to_text(),
            spacing: config.lock.spacing,
            after: config.rollout.after.clone(),
            soak: config.rollout.soak,
            approval: config.rollout.approval,
            dry_run: config.dry_run,
            hash: Some(config.policy_hash()),
            summary: context.settings_summary.borrow().clone(),
        },
        settings_problems: (snapshot.files.problem.into_iter())
            .chain(fleet_settings::problem(context))
            .chain(config.caveats().into_iter().map(|it| it.message))
            .map(|it| shortened(&it))
            .collect(),
        postponed_until: (snapshot.status.postponement.as_ref())
            .map(|it| store_clock::from_own(it.until)),
        status: snapshot.status,
        answers: last_few(snapshot.requests.answers.iter()),
        pending: snapshot
            .requests
            .pending
            .into_iter()
            .map(|it| it.id)
            .collect(),
        rebooted: snapshot.requests.rebooted.into(),
        check: inbox.check_report.clone(),
        attempts,
        current: current.map(|it| as_shared(&it.entry)),
        held_by: context.waits.held_by.borrow().clone(),
        waived_gates: snapshot.waived_gates,
        footprint: stored.footprint.clone(),
        ..HostRecord::default()
    }
}

/// The entry as other machines read it.
pub(super) fn as_shared(entry: &Entry) -> Entry {
    let mut shared = Entry {
        overrides: entry.first_overrides(MAX_LISTED),
        ..entry.clone()
    };
    shared.convert_times(store_clock::from_own);
    shared
}

fn last_few<'a, T: Clone + 'a>(all: impl ExactSizeIterator<Item = &'a T>) -> Vec<T> {
    let earlier = all.len().saturating_sub(MAX_LISTED);
    all.skip(earlier).cloned().collect()
}
