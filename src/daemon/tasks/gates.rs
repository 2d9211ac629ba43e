//! Waits at the gates, and for users to log out.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

use crate::daemon::worker::{Failure, Worker};
use crate::gates::{self, Closed, GateSet};
use crate::host::logind::Logind;
use crate::kubernetes::NodeApi;
use crate::policy::first_of;
use crate::policy::gates::{Checkpoint, Gate, GateContext};
use crate::policy::lifecycle::Verdict;
use crate::policy::node::{LocalReplicas, NodeRef, shares};
use crate::sys::backoff::Backoff;

/// A waiter reads its gates far less often than a holder, as there may be thousands.
const QUEUE_SLOWDOWN: u32 = 20;

impl Worker {
    pub(super) fn gate_set<'a>(&'a self, gate_context: &'a GateContext) -> GateSet<'a> {
        GateSet { config: &self.config, etcd: &self.etcd, gate_context }
    }

    pub(super) async fn await_gates(
        &self,
        checkpoint: Checkpoint,
        gate_context: &GateContext,
        waiting: impl Fn(String),
    ) -> Verdict {
        let closed_gate = self.status.post_closed_gate();
        let (gate_set, interval) = (self.gate_set(gate_context), self.config.gates.interval);
        let mut backoff = Backoff::between(interval, interval * QUEUE_SLOWDOWN);
        while let Err(denial) = gate_set.read(checkpoint).await {
            closed_gate.set(Some(denial.gate.clone()));
            if denial.is_for_long() && checkpoint != Checkpoint::Local {
                return Verdict::Denied(denial.to_string());
            }
            waiting(denial.to_string());
            // An API that fails is asked less and less often, as every pending host is asking it.
            if checkpoint != Checkpoint::Local || gate_set.await_change(&denial).await.is_ok() {
                backoff.reset();
            }
            backoff.wait().await;
        }
        Verdict::Done
    }

    pub(super) async fn watch_gates(&self, gate_context: &GateContext) -> Verdict {
        loop {
            let (now, schedule) = (Timestamp::now(), &self.config.schedule);
            let open = schedule
                .opening(now, Duration::ZERO)
                .filter(|it| it.start == now && !gate_context.waives(Gate::Window));
            let left = open.map(|open| now.duration_until(open.end).unsigned_abs().saturating_sub(schedule.margin));
            sleep(left.unwrap_or(Duration::MAX).min(self.config.gates.interval * QUEUE_SLOWDOWN)).await;
            if let Err(denial) = self.gate_set(gate_context).read(Checkpoint::Local).await {
                return Verdict::Denied(denial.to_string());
            }
        }
    }

    /// The lifecycle ends this wait at `gates.session_delay`.
    pub(super) async fn await_logouts(
        &self,
        gate_context: &GateContext,
        waiting: impl Fn(String),
    ) -> Result<Verdict, Failure> {
        if gate_context.waives(Gate::Sessions) {
            return Ok(Verdict::Done);
        }
        let Some(logind) = Logind::connect().await? else { return Ok(Verdict::Done) };
        let delay = humantime::format_duration(self.config.gates.session_delay);
        let message =
            format!("This host begins to reboot within {delay}, or once you log out. `rebootd cancel` stops that.");
        let mut told = BTreeSet::new();
        loop {
            let sessions = logind.sessions().await?;
            sessions.iter().filter(|it| told.insert(it.terminal.clone())).for_each(|session| session.tell(&message));
            let who = first_of(sessions.iter().map(|session| format!("{} on {}", session.user, session.terminal)));
            let Some(who) = who else { return Ok(Verdict::Done) };
            waiting(format!("waiting up to {delay} for {who} to log out"));
            sleep(self.config.gates.interval).await;
        }
    }

    pub(super) async fn recount(
        &self,
        gate_context: &GateContext,
        node: &NodeRef,
        waiting: impl Fn(String),
    ) -> Result<Vec<LocalReplicas>, Failure> {
        let (here, gate_set) = (shares(&NodeApi::connect(node).await?.pods().await?), self.gate_set(gate_context));
        let is_new =
            |share: &&LocalReplicas| gate_context.shares.iter().all(|known| known.controller != share.controller);
        let new: Vec<_> = here.iter().filter(is_new).cloned().collect();
        if self.config.gates.workloads.enabled && !gate_context.waives(Gate::Workloads) && !new.is_empty() {
            self.poll(async || gates::workloads::admit(&gate_set, &new).await, waiting).await;
        }
        Ok(here)
    }

    pub(super) async fn poll(
        &self,
        mut read: impl AsyncFnMut() -> Result<(), Closed>,
        waiting: impl Fn(String),
    ) -> Verdict {
        while let Err(Closed(reason)) = read().await {
            waiting(reason);
            sleep(self.config.gates.interval).await;
        }
        Verdict::Done
    }
}
