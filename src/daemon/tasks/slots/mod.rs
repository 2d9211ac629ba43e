//! Pursues a goal of the lock protocol on whatever holds the group's slots.

mod fleet_lock;
mod v2;
mod v3;

use std::time::Duration;

use tokio::time::timeout;

use crate::daemon::job::Outbox;
use crate::daemon::worker::{Failure, Worker};
use crate::host::identity;
use crate::lock::split;
use crate::policy::ids::Token;
use crate::policy::lock::{Goal, Group, Holder, Outcome, Via};
use crate::policy::node::NodeRef;
use crate::this_host;

/// For questions whose answers a host can queue without.
const API_PATIENCE: Duration = Duration::from_secs(5);

/// One host's dealings with one group, for one task.
struct Pursuit<'a> {
    worker: &'a Worker,
    group: &'a Group,
    me: Holder,
    outbox: &'a Outbox,
    waiting: &'a dyn Fn(String),
}

impl Worker {
    pub(super) async fn pursue(
        &self,
        goal: &Goal,
        group: &Group,
        token: &Token,
        outbox: &Outbox,
        waiting: impl Fn(String),
    ) -> Result<Outcome, Failure> {
        if matches!(goal, Goal::Acquire | Goal::Commit)
            && let Some(split) = split::find(&self.etcd, group).await?
        {
            // A holder gives way, or two that see each other would both wait for good.
            let is_waiter = *goal == Goal::Acquire;
            return Ok(if is_waiter {
                Outcome::Refused(format!("the group is {split}"))
            } else {
                Outcome::Paused(split)
            });
        }
        let (node, trouble) = match this_host::node(&self.config).await {
            // A host that could not drain has no use for a slot, but it may give one back.
            Err(error) if *goal == Goal::Acquire => return Err(error.into()),
            Err(error) => (None, Some(error)),
            Ok(node) => (node, None),
        };
        let cluster = match node.is_some() && *goal == Goal::Acquire && group.via.has_v3() {
            true => timeout(API_PATIENCE, this_host::cluster_id(&self.config)).await.ok().and_then(Result::ok),
            false => None,
        };
        let me = Holder { via: group.via, cluster, ..self.as_holder(node, token) };
        let pursuit = Pursuit { worker: self, group, me, outbox, waiting: &waiting };
        let outcome = match group.via {
            Via::V3 => pursuit.on_v3(goal).await,
            Via::V2 => pursuit.on_v2(goal).await,
            Via::Both => pursuit.on_both(goal).await,
            Via::FleetLock => pursuit.on_fleet_lock(goal).await,
        };
        match (outcome?, trouble) {
            // Without its kubeconfig the host does not know its name, and is refused for that.
            (Outcome::Refused(_), Some(error)) => Err(error.into()),
            (outcome, _) => Ok(outcome),
        }
    }

    fn as_holder(&self, node: Option<NodeRef>, token: &Token) -> Holder {
        Holder {
            id: self.host.clone(),
            kubernetes: node.is_some(),
            name: node.map_or_else(identity::host_name, |node| node.name),
            boot: self.boot.clone(),
            token: token.clone(),
            domain: self.config.lock.domain.clone(),
            max: self.config.lock.max,
            since: jiff::Timestamp::now(),
            ..Holder::default()
        }
    }
}

impl Pursuit<'_> {
    /// The v2 slot is held only within the v3 slot. One order for all hosts means no deadlock, and
    /// as both halves may be repeated, a task that is cut short between them leaks neither.
    async fn on_both(&self, goal: &Goal) -> Result<Outcome, Failure> {
        let (v2, v3) = (async || self.on_v2(goal).await, async || self.on_v3(goal).await);
        match goal {
            Goal::Acquire | Goal::Audit => match v3().await? {
                Outcome::Held => v2().await,
                Outcome::Found(slots) if slots.is_empty() => v2().await,
                other => Ok(other),
            },
            Goal::Commit => match v2().await? {
                Outcome::Held => v3().await,
                other => Ok(other),
            },
            // That slot is to be verified first, and its v2 half stays with it.
            Goal::Withdraw if self.holds_v3_from_an_earlier_boot().await? => v3().await,
            Goal::Release | Goal::Withdraw | Goal::Pause(_) => {
                v2().await?;
                v3().await
            }
            Goal::WatchSlot => v3().await,
            Goal::WatchSlotAndPause => tokio::select! {
                outcome = v3() => outcome,
                outcome = v2() => outcome,
            },
        }
    }
}
