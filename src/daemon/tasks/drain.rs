//! Drains the Node, with a look at it before and another just before the reboot.

use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::volumes::{self, Reader};
use crate::daemon::worker::{Failure, Worker};
use crate::kubernetes::{self, NodeApi, NodeWatch};
use crate::policy::cordon::ChangeRecord;
use crate::policy::drain::{self, Drain, Move, Removal, Scope};
use crate::policy::lifecycle::{Inspection, Verdict};
use crate::policy::node::{Baseline, Controller};
use crate::policy::pacing::Reading;
use crate::policy::time::Uptime;
use crate::sys::clock;
use crate::this_host;

const REPLICA_POLL: Duration = Duration::from_secs(1);
const RELIST_PAUSE: Duration = Duration::from_millis(500);

impl Worker {
    pub(super) async fn inspect(&self) -> Result<Option<Inspection>, Failure> {
        let Some(reference) = self.find_node().await? else {
            return Ok(None);
        };
        let api = NodeApi::connect(&reference).await?;
        let (node, pods) = tokio::try_join!(api.node(), api.pods())?;
        let changed_by = ChangeRecord::on(&node).map(|claim| claim.token);
        let volumes = volumes::take_inventory(&api, &node, &pods).await?;
        Ok(Some(Inspection { baseline: Baseline { volumes, ..Baseline::take(reference, &node, &pods) }, changed_by }))
    }

    pub(super) async fn drain(
        &self,
        baseline: Baseline,
        removal: Removal,
        scope: Scope,
        waiting: impl Fn(String),
    ) -> Result<drain::DrainOutcome, Failure> {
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
        let reading = match async { this_host::cluster_api(&self.config).await?.workload(&controller).await }.await {
            Ok(Some(workload)) => Reading::Seen(workload.replicas),
            Ok(None) => Reading::Deleted,
            Err(kubernetes::Error::NotPermitted(_)) => Reading::Hidden,
            Err(_) => Reading::Failed,
        };
        (controller, reading, began)
    }

    pub(super) async fn check(&self, baseline: &Baseline, volumes: bool) -> Result<Verdict, Failure> {
        let api = NodeApi::connect(&baseline.node).await?;
        let (node, pods) = tokio::try_join!(api.node(), api.pods())?;
        if volumes && Reader::start(&api, &baseline.volumes).await?.holds(&node, &pods).await?.is_some() {
            return Ok(Verdict::Attached);
        }
        Ok(Verdict::Drain(drain::check(&self.config.drain.pods, baseline, Scope::All, &node, &pods)))
    }
}
