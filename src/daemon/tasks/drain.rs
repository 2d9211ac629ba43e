//! Drains the Node. Also records its state before the drain, and checks that it is still drained
//! just before the reboot.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::volumes::{self, Reader};
use crate::daemon::context::Context;
use crate::daemon::job::EventSender;
use crate::kubernetes::{self, NodeApi, NodeWatch, WatchLifetime};
use crate::policy::baseline::Baseline;
use crate::policy::cordon::ChangeRecord;
use crate::policy::drain::{self, Drain, Move, Removal, Scope};
use crate::policy::lifecycle::{Event, Inspection, Verdict};
use crate::policy::node::{Controller, Pod};
use crate::policy::pacing::Reading;
use crate::policy::reason::Reason;
use crate::policy::time::Uptime;
use crate::sys::clock;
use crate::this_host;

const REPLICA_POLL: Duration = Duration::from_millis(500);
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
    events: &EventSender,
    waiting: impl Fn(String),
) -> anyhow::Result<drain::DrainOutcome> {
    let api = &NodeApi::connect(&baseline.node).await?;
    let mut drain = Drain::new(context.config.drain_rules(), baseline, removal, scope);
    let mut watch = NodeWatch::start(api, WatchLifetime::Short).await?;
    let reported = RefCell::new(BTreeSet::new());
    let mut requests = FuturesUnordered::new();
    let mut readings = FuturesUnordered::new();
    loop {
        let (send, reason, wake) = match drain.decide(&watch.node, &watch.pods, clock::now()) {
            Move::Done(outcome) => return Ok(outcome),
            Move::Continue { send, reason, wake } => (send, reason, wake),
        };
        waiting(reason);
        requests.extend(send.into_iter().map(async |(pod, removal)| {
            // This is reported first, as the drain may end before the answer is read.
            if removal == Removal::Delete && reported.borrow_mut().insert(pod.uid.clone()) {
                events.send(Event::Deleting(describe_deletion(api, &pod).await));
            }
            let answer = api
                .remove(&pod, removal, context.config.drain.grace_period)
                .await;
            (pod.uid, removal, answer.map_err(|error| error.to_string()))
        }));
        if readings.is_empty() {
            readings.extend(
                drain
                    .pacer
                    .awaited()
                    .into_iter()
                    .map(|controller| read_replicas(context, controller)),
            );
        }
        tokio::select! {
            Some((controller, reading, began)) = readings.next() => {
                drain.pacer.observe(&controller, reading, began);
            }
            Some((pod, removal, answer)) = requests.next() => {
                drain.answered(&pod, removal, answer.map_err(Reason), clock::now());
            }
            is_current = watch.follow() => if !is_current {
                tokio::time::sleep(RELIST_DELAY).await;
                watch = NodeWatch::start(api, WatchLifetime::Short).await?;
            },
            () = clock::sleep_until(wake) => {}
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

async fn read_replicas(context: &Context, controller: Controller) -> (Controller, Reading, Uptime) {
    tokio::time::sleep(REPLICA_POLL).await;
    let began = clock::now();
    let reading = match async {
        this_host::cluster_api(&context.config)
            .await?
            .workload(&controller)
            .await
    }
    .await
    {
        Ok(Some(workload)) => Reading::Seen(workload.replicas),
        Ok(None) => Reading::Deleted,
        Err(kubernetes::Error::NotPermitted(_)) => Reading::Hidden,
        Err(_) => Reading::Failed,
    };
    (controller, reading, began)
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
