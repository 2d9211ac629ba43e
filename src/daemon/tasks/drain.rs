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
const NOTE_TIMEOUT: Duration = Duration::from_secs(2);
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
    let evictions = &api.multiplexed().await?;
    let cluster = if rules.pacing.enabled && removal == Removal::Evict {
        cluster_api
            .cluster_for(&evictable_pods(config, watch.pods.clone()))
            .await?
    } else {
        Cluster::default()
    };
    let mut drain = Drain::new(rules, baseline, removal, scope, terms, cluster);
    let closes_at = window::closing_time(config, terms);
    let mut grace_ends = None;
    let mut noted = StaleVersions::new();
    let mut being_read = BTreeSet::new();
    let reported = RefCell::new(BTreeSet::new());
    let mut requests = FuturesUnordered::new();
    let mut readings = FuturesUnordered::new();
    loop {
        let next = drain.decide(&watch.node, &watch.pods, clock::now());
        let unnoticed = drain.pacer.unnoticed(&watch.pods, clock::now());
        let is_drained = matches!(next, Move::Done(DrainOutcome::Empty { of: Scope::All, .. }));
        // An abort or a kill may come at any time, so this does not wait for the end.
        let is_due = unnoticed.is_overdue || matches!(next, Move::Done(_));
        if is_drained || (is_due && !unnoticed.versions.is_empty() && unnoticed.versions != noted) {
            note_evictions(context, is_drained, &unnoticed.versions).await;
            noted = unnoticed.versions;
        }
        let (send, reason, wake) = match next {
            Move::Done(outcome) => return Ok(Verdict::Drain(outcome)),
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
        let end = drain.end_of_grace(&watch.pods);
        if std::mem::replace(&mut grace_ends, end) != end {
            inputs.send(Input::GraceEnds(end));
        }
        requests.extend(send.into_iter().map(async |(pod, removal)| {
            // This is reported first, as the drain may end before the answer is read.
            if removal == Removal::Delete && reported.borrow_mut().insert(pod.uid.clone()) {
                inputs.send(Input::Deleting(describe_deletion(api, &pod).await));
            }
            let answer = evictions
                .remove(&pod, removal, context.config.drain.grace_period)
                .await;
            (pod.uid, removal, answer.map_err(|error| error.to_string()))
        }));
        for (controller, since) in drain.pacer.awaited().iter().chain(&unnoticed.controllers) {
            if being_read.insert(controller.clone()) {
                readings.push(read_replicas(cluster_api, controller.clone(), *since));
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

/// Lets other holders count on the replacements, but not on a stale status. The drain goes on if this fails.
pub async fn note_evictions(context: &Context, is_drained: bool, unnoticed: &StaleVersions) {
    let slot = context.snapshot().slot.clone();
    if let Some((group, token)) = slot {
        let note =
            (context.clients).note_evictions(&group, is_drained.then_some(&token), unnoticed);
        let _ = tokio::time::timeout(NOTE_TIMEOUT, note).await;
    }
}

/// Names the pod, and the budget or the webhook that would refuse its eviction.
async fn describe_deletion(api: &NodeApi, pod: &Pod) -> String {
    match api.remove(pod, Removal::DryRun, None).await {
        Ok(()) => pod.title(),
        Err(refusal) => format!("{} past a refusal ({refusal})", pod.title()),
    }
}

async fn read_replicas(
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
    let began = clock::now();
    let workload = api.workload(&controller).await;
    let reading = Reading {
        workload: workload.map_err(|error| Reason(error.to_string())),
        began,
        ended: clock::now(),
    };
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
