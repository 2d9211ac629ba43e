//! Runs the cordon, the drain and the return checks against Kubernetes.

use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::job::Outbox;
use super::volume_tasks::{self, Reader};
use super::worker::{Failure, Worker};
use crate::cluster::{self, NodeApi, NodeWatch};
use crate::gates;
use crate::policy::cordon::{Claim, Patch};
use crate::policy::drain::{self, Drain, Move, Removal, Scope};
use crate::policy::health::Return;
use crate::policy::lifecycle::{Inspection, NoticeKind, Verdict};
use crate::policy::node::{Baseline, Controller, Node, NodeRef};
use crate::policy::pacing::{Reading, Replicas};
use crate::policy::time::Uptime;
use crate::sys::clock;

/// The kubelet may not watch its Lease, so the return is polled.
const RETURN_POLL: Duration = Duration::from_secs(1);
const REPLICA_POLL: Duration = Duration::from_secs(1);
const LONGEST_TAINT_RETRY: Duration = Duration::from_mins(10);
const RELIST_PAUSE: Duration = Duration::from_millis(500);

impl Worker {
    pub(super) async fn inspect(&self) -> Result<Option<Inspection>, Failure> {
        let Some(reference) = gates::own_node(&self.config)? else {
            return Ok(None);
        };
        let api = NodeApi::connect(&reference).await?;
        let (node, pods) = tokio::try_join!(api.node(), api.pods())?;
        let claimed_by = Claim::on(&node).map(|claim| claim.token);
        let volumes = volume_tasks::take_inventory(&api, &node, &pods).await?;
        Ok(Some(Inspection { baseline: Baseline { volumes, ..Baseline::take(reference, &node, &pods) }, claimed_by }))
    }

    pub(super) async fn patch(&self, node: &NodeRef, decide: impl Fn(&Node) -> Patch) -> Result<Verdict, Failure> {
        let api = NodeApi::connect(node).await?;
        while !api.patch(&decide(&api.node().await?)).await? {}
        Ok(Verdict::Done)
    }

    pub(super) async fn undo(&self, node: &NodeRef, decide: impl Fn(&Node) -> Patch) -> Result<Verdict, Failure> {
        match self.patch(node, decide).await {
            // A deleted Node took our changes with it.
            Err(error) if matches!(error.downcast_ref(), Some(cluster::Error::NoSuchNode(_))) => Ok(Verdict::Done),
            other => other,
        }
    }

    pub(super) async fn drain(
        &self,
        baseline: Baseline,
        removal: Removal,
        scope: Scope,
        waiting: impl Fn(String),
    ) -> Result<drain::Outcome, Failure> {
        let api = &NodeApi::connect(&baseline.node).await?;
        let mut drain = Drain::new(self.config.drain.pods.clone(), baseline, removal, scope);
        let mut watch = NodeWatch::start(api).await?;
        let (mut requests, mut readings) = (FuturesUnordered::new(), FuturesUnordered::new());
        loop {
            let (send, reason, wake) = match drain.decide(&watch.node, &watch.pods, clock::now()) {
                Move::Done(outcome) => return Ok(outcome),
                Move::Continue { send, reason, wake } => (send, reason, wake),
            };
            waiting(reason);
            requests.extend(send.into_iter().map(async |(pod, removal)| {
                let answer = api.remove(&pod, removal, self.config.drain.grace_period).await;
                (pod.uid, removal, answer.map_err(|error| error.to_string()))
            }));
            if readings.is_empty() {
                readings.extend(drain.pacer.awaited().into_iter().map(|controller| self.read_replicas(controller)));
            }
            tokio::select! {
                Some((controller, reading, began)) = readings.next() => drain.pacer.observe(&controller, reading, began),
                Some((pod, removal, answer)) = requests.next() => drain.answered(&pod, removal, answer, clock::now()),
                is_current = watch.follow() => if !is_current {
                    tokio::time::sleep(RELIST_PAUSE).await;
                    watch = NodeWatch::start(api).await?;
                },
                () = clock::sleep_until(wake) => {}
            }
            // A decision looks at every pod, so one covers all the answers that have come.
            while let Some(Some((pod, removal, answer))) = requests.next().now_or_never() {
                drain.answered(&pod, removal, answer, clock::now());
            }
        }
    }

    async fn read_replicas(&self, controller: Controller) -> (Controller, Reading, Uptime) {
        tokio::time::sleep(REPLICA_POLL).await;
        let began = clock::now();
        let reading = match async { gates::cluster_api(&self.config).await?.workload(&controller).await }.await {
            Ok(found) => Reading::Seen(found.map_or(Replicas { ready: 0, desired: 0 }, |workload| workload.replicas)),
            Err(cluster::Error::NotPermitted(_)) => Reading::Hidden,
            // A reading that failed shows no replacement.
            Err(_) => Reading::Seen(Replicas { ready: 0, desired: usize::MAX }),
        };
        (controller, reading, began)
    }

    /// It is only a hint to the scheduler, so no reboot waits for it.
    pub(super) async fn set_taint(&self, wanted: bool, outbox: &Outbox) {
        let mut pause = Duration::from_secs(1);
        while let Err(error) = async { gates::cluster_api(&self.config).await?.set_taint(wanted).await }.await {
            outbox.notify(NoticeKind::Retrying, format!("cannot update the Node's taint: {error}"));
            tokio::time::sleep(pause).await;
            pause = LONGEST_TAINT_RETRY.min(pause * 2);
        }
    }

    pub(super) async fn check(&self, baseline: &Baseline, volumes: bool) -> Result<Verdict, Failure> {
        let api = NodeApi::connect(&baseline.node).await?;
        let (node, pods) = tokio::try_join!(api.node(), api.pods())?;
        if volumes && Reader::start(&api, &baseline.volumes).await?.holds(&node, &pods).await?.is_some() {
            return Ok(Verdict::Attached);
        }
        Ok(Verdict::Drain(drain::check(&self.config.drain.pods, baseline, Scope::All, &node, &pods)))
    }

    pub(super) async fn await_return(
        &self,
        expected: Baseline,
        settle: Duration,
        waiting: impl Fn(String),
    ) -> Result<Verdict, Failure> {
        let api = NodeApi::connect(&expected.node).await?;
        let needs_pods = !expected.residents.is_empty();
        let mut health = Return::new(expected, self.boot.clone(), settle);
        loop {
            let pods = async { if needs_pods { api.pods().await } else { Ok(Vec::new()) } };
            let (node, lease, pods) = tokio::try_join!(api.node(), api.lease(), pods)?;
            match health.observe(&node, lease, &pods, clock::now()) {
                Ok(()) => return Ok(Verdict::Done),
                Err(reason) => waiting(reason),
            }
            tokio::time::sleep(RETURN_POLL).await;
        }
    }
}
