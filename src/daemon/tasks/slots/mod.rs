//! Pursues a goal of the lock protocol on whatever holds the group's slots.

mod fleet_lock;
mod recovery;
mod server;
mod v2;
mod v3;

use std::time::Duration;

use tokio::time::timeout;

use crate::config::Config;
use crate::daemon::job::EventSender;
use crate::daemon::lock_memory::Server;
use crate::daemon::worker::{Failure, Worker};
use crate::host::identity;
use crate::kubernetes;
use crate::lock::{Etcd, split};
use crate::policy::ids::Token;
use crate::policy::lock::{Backend, Goal, Group, Holder, LockOutcome};
use crate::policy::node::NodeRef;
use crate::this_host;

/// For questions whose answers a host can queue without.
const API_TIMEOUT: Duration = Duration::from_secs(5);

/// One host's dealings with one group, for one task.
struct Pursuit<'a> {
    worker: &'a Worker,
    /// These two reach the server that has the slot, which the worker's own may no longer do.
    config: &'a Config,
    etcd: &'a Etcd,
    group: &'a Group,
    me: Holder,
    events: &'a EventSender,
    waiting: &'a dyn Fn(String),
}

impl Worker {
    pub(super) async fn pursue(
        &self,
        goal: &Goal,
        group: &Group,
        token: &Token,
        events: &EventSender,
        waiting: impl Fn(String),
    ) -> Result<LockOutcome, Failure> {
        let (node, trouble) = match this_host::node(&self.config).await {
            // A host that could not drain has no use for a slot, but it may give one back.
            Err(error) if *goal == Goal::Acquire => return Err(error.into()),
            Err(error) => (None, Some(error)),
            Ok(node) => (node, None),
        };
        let mut me = Holder { backend: group.backend, ..self.as_holder(node.clone(), token) };
        if let Some(node) = node.filter(|_| *goal == Goal::Acquire) {
            let cluster_id = timeout(API_TIMEOUT, this_host::cluster_id(&self.config));
            let (cluster_id, refusal) = tokio::join!(cluster_id, self.refusal_of_cordon(&node, token, events));
            if let Some(refusal) = refusal {
                return Ok(LockOutcome::Refused(format!("taking no slot, as the Node cannot be cordoned: {refusal}")));
            }
            me.cluster = cluster_id.ok().and_then(Result::ok);
        }
        let pursuit =
            Pursuit { worker: self, config: &self.config, etcd: &self.etcd, group, me, events, waiting: &waiting };
        let outcome = pursuit.on_slots_own_server(goal).await;
        if *goal == Goal::Release && matches!(outcome, Ok(LockOutcome::Freed)) {
            self.lock_memory.note_finished(token);
        }
        self.lock_memory.save();
        match (outcome?, trouble) {
            // Without its kubeconfig the host does not know its name, and is refused for that.
            (LockOutcome::Refused(_), Some(error)) => Err(error.into()),
            (outcome, _) => Ok(outcome),
        }
    }

    /// An API that does not answer refuses nothing. The gates wait for it.
    async fn refusal_of_cordon(
        &self,
        node: &NodeRef,
        token: &Token,
        events: &EventSender,
    ) -> Option<kubernetes::Error> {
        if *self.cordon_tried.borrow() == *token {
            return None;
        }
        let refusal = timeout(API_TIMEOUT, self.try_cordon(node, events)).await.ok()?.ok()?;
        if refusal.is_none() {
            self.cordon_tried.replace(token.clone());
        }
        refusal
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
    async fn run(&self, goal: &Goal) -> Result<LockOutcome, Failure> {
        if matches!(goal, Goal::Acquire | Goal::Commit)
            && let Some(split) = split::find(self.etcd, self.group).await?
        {
            // A holder gives way, or two that see each other would both wait for good.
            let is_waiter = *goal == Goal::Acquire;
            return Ok(if is_waiter {
                LockOutcome::Refused(format!("the group is {split}"))
            } else {
                LockOutcome::Paused(split)
            });
        }
        match self.group.backend {
            Backend::V3 => self.on_v3(goal).await,
            Backend::V2 => self.on_v2(goal).await,
            Backend::Both => self.on_both(goal).await,
            Backend::FleetLock => self.on_fleet_lock(goal).await,
        }
    }

    /// The v2 slot is held only within the v3 slot. One order for all hosts means no deadlock, and
    /// as both halves may be repeated, a task that is cut short between them leaks neither.
    async fn on_both(&self, goal: &Goal) -> Result<LockOutcome, Failure> {
        let (v2, v3) = (async || self.on_v2(goal).await, async || self.on_v3(goal).await);
        match goal {
            Goal::Acquire | Goal::Audit => match v3().await? {
                LockOutcome::Held => {
                    self.worker.lock_memory.note_server(&self.me.token, Server::of(self.config));
                    v2().await
                }
                LockOutcome::Found(slots) if slots.is_empty() => v2().await,
                other => Ok(other),
            },
            Goal::Commit => match v2().await? {
                LockOutcome::Held => v3().await,
                other => Ok(other),
            },
            // That slot is to be verified first, and its v2 half stays with it.
            Goal::Withdraw if self.holds_v3_from_an_earlier_boot().await? => v3().await,
            Goal::Release | Goal::Withdraw | Goal::Pause(_) => {
                v2().await?;
                v3().await
            }
            Goal::WatchSlot => {
                // v3 decides. v2 is watched only so that a slot which etcd loses there is put back too.
                let keep_v2 = async {
                    while v2().await.is_err() {
                        tokio::time::sleep(super::WATCH_RETRY).await;
                    }
                    std::future::pending().await
                };
                tokio::select! {
                    outcome = v3() => outcome,
                    outcome = keep_v2 => outcome,
                }
            }
            Goal::WatchSlotAndPause => tokio::select! {
                outcome = v3() => outcome,
                outcome = v2() => outcome,
            },
        }
    }
}
