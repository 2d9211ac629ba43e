//! Turns each task of the lifecycle into work on the outside world.

mod cordon;
mod drain;
mod gates;
mod health;
mod hooks;
mod recovery;
mod slots;
mod volumes;

use std::time::Duration;

use crate::daemon::job::EventSender;
use crate::daemon::worker::{Failure, Worker};
use crate::gates::{Closed, ceph};
use crate::host::{identity, reboot};
use crate::policy::cordon::uncordon;
use crate::policy::gates::{Checkpoint, GateContext};
use crate::policy::lifecycle::{Event, Task, Upkeep, Verdict};
use crate::policy::node::Baseline;

const WATCH_RETRY: Duration = Duration::from_secs(5);

impl Worker {
    pub async fn run_task(&self, task: Task, events: &EventSender) {
        let verdict = self.perform(task, events, |reason| events.send(Event::Waiting(reason))).await;
        events.send(Event::Verdict(verdict.unwrap_or_else(|error| Verdict::Failed(error.to_string()))));
    }

    /// A watch keeps its troubles to itself, as no promise rests on it.
    pub async fn run_watch(&self, task: Task, events: &EventSender) {
        loop {
            match self.perform(task.clone(), events, drop).await {
                Ok(verdict) => return events.send(Event::Watched(verdict)),
                Err(_) => tokio::time::sleep(WATCH_RETRY).await,
            }
        }
    }

    pub async fn run_upkeep(&self, work: Upkeep, events: &EventSender) {
        match work {
            Upkeep::KeepCordon(node, token) => self.keep_cordon(&node, &token, events).await,
            Upkeep::UndoLatePreparation => self.clear_late_noout(events).await,
        }
    }

    async fn perform(&self, task: Task, events: &EventSender, waiting: impl Fn(String)) -> Result<Verdict, Failure> {
        Ok(match task {
            Task::Lock(goal, group, token) => Verdict::Lock(self.pursue(&goal, &group, &token, events, waiting).await?),
            Task::AwaitGates(checkpoint, gate_context) => self.await_gates(checkpoint, &gate_context, waiting).await,
            Task::WatchGates(gate_context) => self.watch_gates(&gate_context).await,
            Task::AwaitLogouts(gate_context) => self.await_logouts(&gate_context, waiting).await?,
            Task::Inspect => {
                self.reread_triggers(events).await;
                Verdict::Inspected(self.inspect().await?.map(Box::new))
            }
            Task::TakeNotes(gate_context) => Verdict::Noted(self.take_notes(&gate_context).await?),
            Task::Hooks(context) => self.run_hooks(&context, events).await,
            Task::PrepareGates(_) => ceph::set_noout(&self.config, true)
                .await
                .map_or_else(|Closed(why)| Verdict::Failed(why), |()| Verdict::Done),
            Task::CleanUpGates(_) => ceph::set_noout(&self.config, false)
                .await
                .map_or_else(|Closed(why)| Verdict::Failed(why), |()| Verdict::Done),
            Task::Cordon(node, token) => self.cordon(&node, &token, events).await?,
            Task::Recount(gate_context, node) => Verdict::Counted(self.recount(&gate_context, &node, waiting).await?),
            Task::Drain(baseline, removal, scope) => {
                Verdict::Drain(self.drain(baseline, removal, scope, waiting).await?)
            }
            Task::AwaitVolumes(baseline, delay) => {
                volumes::await_release(&baseline, delay, waiting).await.map(|()| Verdict::Done)?
            }
            Task::Check { gate_context, drained, volumes: checks_volumes } => {
                self.reread_triggers(events).await;
                self.last_check(&gate_context, drained, checks_volumes, events).await?
            }
            Task::Reboot(gate_context) => {
                match reboot::reboot(
                    &self.config.reboot,
                    gate_context.waives(crate::policy::gates::Gate::Inhibitors) || !self.config.gates.inhibitors,
                )
                .await
                {
                    Ok(()) => Verdict::Done,
                    Err(reboot::Error::Refused(why)) => Verdict::Refused(why),
                    Err(reboot::Error::Unknown(why)) => Verdict::Failed(why),
                }
            }
            Task::CompareVersion(old) => match identity::os_version()? {
                Some(version) if version == old => {
                    Verdict::Denied(format!("the update was rolled back: the host booted version {old} again"))
                }
                Some(_) => Verdict::Done,
                None => return Err("os-release gives no version, so a rollback cannot be ruled out".into()),
            },
            Task::AwaitReturn(expected, settle) => self.await_return(expected, settle, waiting).await?,
            Task::Uncordon(node, token) => self.undo(&node, |node| uncordon(node, &token)).await?,
            Task::AwaitRecovery(notes) => self.rejoin(&notes, waiting).await,
            Task::AwaitWorkloads(baseline) => self.await_workloads(&baseline.shares, waiting).await,
            Task::Unmark { node, rebooted } => self.unmark(&node, rebooted, events).await?,
        })
    }

    async fn last_check(
        &self,
        gate_context: &GateContext,
        drained: Option<Baseline>,
        checks_volumes: bool,
        events: &EventSender,
    ) -> Result<Verdict, Failure> {
        if let Err(denial) = self.gate_set(gate_context).read(Checkpoint::LastCheck).await {
            return Ok(Verdict::Denied(denial.to_string()));
        }
        self.note_version_again(gate_context, events).await?;
        match drained {
            Some(baseline) => self.check(&baseline, checks_volumes).await,
            None if self.config.drain.enabled && self.find_node().await?.is_some() => Ok(Verdict::Undrained),
            None => Ok(Verdict::Done),
        }
    }
}
