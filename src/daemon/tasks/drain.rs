//! Drains the Node. Also records its state before the drain, and checks that it is still drained
//! just before the reboot.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use policy::baseline::Baseline;
use policy::cordon::ChangeRecord;
use policy::drain::{self, Drain, DrainOutcome, Move, Removal, Scope, Terms};
use policy::lifecycle::{Input, Inspection, Verdict};
use policy::lock::StaleVersions;
use policy::node::{Controller, Pod};
use policy::pacing::Reading;
use policy::reason::Reason;
use policy::time::Uptime;
use policy::workloads::Cluster;

use super::evictions::{self, BatchFile};
use super::obstacles;
use super::volumes::{self, Reader};
use crate::daemon::context::Context;
use crate::daemon::job::InputSender;
use crate::gates::drain::evictable_pods;
use crate::gates::window;
use crate::kubernetes::{NodeApi, NodeWatch, WatchLifetime};
use crate::sys::clock;
use crate::this_host;

/// A workload is read after this share of the time that it has been awaited for, within these limits.
const POLL_SLOWDOWN: u32 = 20;
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);
const RELIST_DELAY: Duration = Duration::from_millis(500);

pub async fn inspect(context: &Context) -> anyhow::Result<Option<Inspection>> {
    let Some(reference) = context.find_node().await? else {
        return Ok(None);
    };
    let api = NodeApi::connect(&reference).await?;
    let (node, pods) = tokio::try_join!(api.node(), api.pods())?;
    let changed_by = ChangeRecord::on(&node).map(|record| record.token);
    let volumes = volumes::take_inventory(&api, &node, &pods).await?;
    Ok(Some(Inspection {
        baseline: Baseline {
            volumes,
            ..Baseline::take(reference, &node, &pods)
        },
        changed_by,
    }))
}

pub async fn drain(
    context: &Context,
    baseline: Baseline,
    removal: Removal,
    scope: Scope,
    terms: Terms,
    inputs: &InputSender,
    waiting: impl Fn(String),
) -> anyhow::Result<Verdict> {
    let config = &context.config;
    let api = &NodeApi::connect(&baseline.node).await?;
    let mut watch = NodeWatch::start(api, WatchLifetime::Short).await?;
    let rules = config.drain_rules().under(terms);
    let cluster_api = &this_host::cluster_api(config).await?.multiplexed().await?;
    let remover = &api.multiplexed().await?;
    let cluster = if rules.pacing.enabled && removal == Removal::Evict {
        cluster_api
            .cluster_for(&evictable_pods(config, watch.pods.clone()))
            .await?
    } else {
        Cluster::default()
    };
    let mut drain = Drain::new(rules, baseline, removal, scope, terms, cluster);
    let mut batch_file = BatchFile::of(context);
    drain.pacer.resume(batch_file.load(), clock::now());
    let closes_at = window::closing_time(config, terms);
    let mut grace_ends = None;
    let mut noted = StaleVersions::new();
    let mut being_read = BTreeSet::new();
    let reported = RefCell::new(BTreeSet::new());
    let mut requests = FuturesUnordered::new();
    let mut readings = FuturesUnordered::new();
    // At most one. It is written beside the drain, so that a lock that is down holds up no eviction.
    let mut notes = FuturesUnordered::new();
    loop {
        let unnoticed = drain.pacer.unnoticed(&watch.pods, clock::now());
        if unnoticed.versions != noted {
            // An outdated note could replace another host's.
            notes.clear();
            noted.clear();
            // This host may die, and its slot be freed by hand, before the drain ends.
            if unnoticed.is_overdue {
                noted = unnoticed.versions;
                notes.push(evictions::publish_meanwhile(context, noted.clone()));
            }
        }
        let next = drain.decide(&watch.node, &watch.pods, clock::now());
        let (send, reason, wake) = match next {
            Move::Done(outcome) => {
                let is_drained = matches!(outcome, DrainOutcome::Empty { of: Scope::All, .. });
                notes.clear();
                let (unnoticed, _) =
                    evictions::find_unnoticed(cluster_api, &mut drain.pacer, &watch.pods).await;
                evictions::publish(context, is_drained, &unnoticed).await?;
                if is_drained && unnoticed.is_empty() {
                    batch_file.delete();
                }
                return Ok(Verdict::Drain(outcome));
            }
            _ if closes_at.is_some_and(|it| it <= clock::time()) => {
                return Ok(Verdict::WindowClosed);
            }
            Move::GiveUp(obstacle) => {
                let reason = format!("drain.pace_timeout passed: {}", obstacle.reason);
                obstacles::tell_pods(context, &[*obstacle]).await;
                return Ok(Verdict::Denied(reason));
            }
            Move::Continue { send, reason, wake } => (send, reason, wake),
        };
        waiting(reason);
        if !send.is_empty() {
            batch_file.store(drain.pacer.batches())?;
        }
        let end = drain.end_of_grace(&watch.pods);
        if std::mem::replace(&mut grace_ends, end) != end {
            inputs.send(Input::GraceEnds(end));
        }
        requests.extend(send.into_iter().map(async |(pod, removal)| {
            // This is reported first, as the drain may end before the answer is read.
            if removal == Removal::Delete && reported.borrow_mut().insert(pod.uid.clone()) {
                inputs.send(Input::Deleting(describe_deletion(api, &pod).await));
            }
            let grace_period = config.drain.grace_period;
            let answer = remover.remove(&pod, removal, grace_period).await;
            (pod.uid, removal, answer.map_err(|error| error.to_string()))
        }));
        for (controller, since) in drain.pacer.awaited().iter().chain(&unnoticed.controllers) {
            if being_read.insert(controller.clone()) {
                readings.push(poll_replicas(cluster_api, controller.clone(), *since));
            }
        }
        tokio::select! {
            Some((controller, reading)) = readings.next() => {
                being_read.remove(&controller);
                drain.pacer.observe(controller, reading);
            }
            Some((pod, removal, answer)) = requests.next() => {
                drain.answered(&pod, removal, answer.map_err(Reason), clock::now());
            }
            Some(()) = notes.next() => {}
            is_current = watch.follow() => if !is_current {
                tokio::time::sleep(RELIST_DELAY).await;
                watch = NodeWatch::start(api, WatchLifetime::Short).await?;
            },
            () = clock::sleep_until(wake) => {}
            () = clock::sleep_until_time(closes_at) => {}
        }
        // Each decision scans every pod, so collect all the responses that are ready before
        // deciding again.
        while let Some(Some((pod, removal, answer))) = requests.next().now_or_never() {
            drain.answered(&pod, removal, answer.map_err(Reason), clock::now());
        }
    }
}

/// Names the pod, and the budget or the webhook that would refuse its eviction.
async fn describe_deletion(api: &NodeApi, pod: &Pod) -> String {
    match api.remove(pod, Removal::DryRun, None).await {
        Ok(()) => pod.title(),
        Err(refusal) => format!("{} past a refusal ({refusal})", pod.title()),
    }
}

async fn poll_replicas(
    api: &NodeApi,
    controller: Controller,
    awaited_since: Uptime,
) -> (Controller, Reading) {
    let waited = clock::now().since(awaited_since);
    // The first reading of a wait is made at once, as it usually lets the pod go.
    if waited >= MIN_POLL_INTERVAL / 10 {
        tokio::time::sleep((waited / POLL_SLOWDOWN).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL))
            .await;
    }
    let (reading, _) = evictions::read_replicas(api, &controller).await;
    (controller, reading)
}

pub async fn check(
    context: &Context,
    baseline: &Baseline,
    volumes: bool,
) -> anyhow::Result<Verdict> {
    let api = NodeApi::connect(&baseline.node).await?;
    let (node, pods) = tokio::try_join!(api.node(), api.pods())?;
    if volumes
        && Reader::start(&api, &baseline.volumes)
            .await?
            .holds(&node, &pods)
            .await?
            .is_some()
    {
        return Ok(Verdict::Attached);
    }
    Ok(Verdict::Drain(drain::check(
        &context.config.drain_rules(),
        baseline,
        Scope::All,
        &node,
        &pods,
    )))
}
