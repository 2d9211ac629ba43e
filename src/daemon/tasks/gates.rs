//! Waits at the gates, and for users to log out.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

use crate::cluster::NodeApi;
use crate::daemon::worker::{Failure, Worker};
use crate::gates::{self, Closed, Keeper};
use crate::host::logind::Logind;
use crate::policy::first_of;
use crate::policy::gates::{Gate, Moment, Pass};
use crate::policy::lifecycle::Verdict;
use crate::policy::node::{NodeRef, Share, shares};
use crate::sys::backoff::Backoff;

/// A waiter reads its gates far less often than a holder, as there may be thousands.
const QUEUE_SLOWDOWN: u32 = 20;

impl Worker {
    pub(super) fn keeper<'a>(&'a self, pass: &'a Pass) -> Keeper<'a> {
        Keeper { config: &self.config, etcd: &self.etcd, pass }
    }

    pub(super) async fn await_gates(&self, moment: Moment, pass: &Pass, waiting: impl Fn(String)) -> Verdict {
        let closed_gate = self.board.post_closed_gate();
        let (keeper, interval) = (self.keeper(pass), self.config.gates.interval);
        let mut backoff = Backoff::between(interval, interval * QUEUE_SLOWDOWN);
        while let Err(denial) = keeper.read(moment).await {
            closed_gate.set(Some(denial.gate.clone()));
            if denial.is_for_long() && moment != Moment::Local {
                return Verdict::Denied(denial.to_string());
            }
            waiting(denial.to_string());
            // An API that fails is asked less and less often, as every pending host is asking it.
            if moment != Moment::Local || keeper.await_change(&denial).await.is_ok() {
                backoff.reset();
            }
            backoff.wait().await;
        }
        Verdict::Done
    }

    pub(super) async fn watch_gates(&self, pass: &Pass) -> Verdict {
        loop {
            let (now, schedule) = (Timestamp::now(), &self.config.schedule);
            let open = schedule.opening(now, Duration::ZERO).filter(|it| it.start == now && !pass.waives(Gate::Window));
            let left = open.map(|open| now.duration_until(open.end).unsigned_abs().saturating_sub(schedule.margin));
            sleep(left.unwrap_or(Duration::MAX).min(self.config.gates.interval * QUEUE_SLOWDOWN)).await;
            if let Err(denial) = self.keeper(pass).read(Moment::Local).await {
                return Verdict::Denied(denial.to_string());
            }
        }
    }

    /// The lifecycle ends this wait at `gates.session_delay`.
    pub(super) async fn await_logouts(&self, pass: &Pass, waiting: impl Fn(String)) -> Result<Verdict, Failure> {
        if pass.waives(Gate::Sessions) {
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
        pass: &Pass,
        node: &NodeRef,
        waiting: impl Fn(String),
    ) -> Result<Vec<Share>, Failure> {
        let (here, keeper) = (shares(&NodeApi::connect(node).await?.pods().await?), self.keeper(pass));
        let is_new = |share: &&Share| pass.shares.iter().all(|known| known.controller != share.controller);
        let new: Vec<_> = here.iter().filter(is_new).cloned().collect();
        if self.config.gates.workloads.enabled && !pass.waives(Gate::Workloads) && !new.is_empty() {
            self.poll(async || gates::workloads::admit(&keeper, &new).await, waiting).await;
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
