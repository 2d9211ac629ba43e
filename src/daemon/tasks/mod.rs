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

use crate::daemon::job::Outbox;
use crate::daemon::worker::{Failure, Worker};
use crate::gates::{Closed, ceph};
use crate::host::{identity, reboot};
use crate::policy::cordon::uncordon;
use crate::policy::gates::{Moment, Pass};
use crate::policy::lifecycle::{Event, Task, Upkeep, Verdict};
use crate::policy::node::Baseline;

const WATCH_RETRY: Duration = Duration::from_secs(5);

impl Worker {
    pub async fn run_task(&self, task: Task, outbox: &Outbox) {
        let verdict = self.perform(task, outbox, |reason| outbox.send(Event::Waiting(reason))).await;
        outbox.send(Event::Verdict(verdict.unwrap_or_else(|error| Verdict::Failed(error.to_string()))));
    }

    /// A watch keeps its troubles to itself, as no promise rests on it.
    pub async fn run_watch(&self, task: Task, outbox: &Outbox) {
        loop {
            match self.perform(task.clone(), outbox, drop).await {
                Ok(verdict) => return outbox.send(Event::Watched(verdict)),
                Err(_) => tokio::time::sleep(WATCH_RETRY).await,
            }
        }
    }

    pub async fn run_upkeep(&self, work: Upkeep, outbox: &Outbox) {
        match work {
            Upkeep::KeepCordon(node, token) => self.keep_cordon(&node, &token, outbox).await,
            Upkeep::ClearLateNoout => self.clear_late_noout(outbox).await,
        }
    }

    async fn perform(&self, task: Task, outbox: &Outbox, waiting: impl Fn(String)) -> Result<Verdict, Failure> {
        Ok(match task {
            Task::Lock(goal, group, token) => Verdict::Lock(self.pursue(&goal, &group, &token, outbox, waiting).await?),
            Task::AwaitGates(moment, pass) => self.await_gates(moment, &pass, waiting).await,
            Task::WatchGates(pass) => self.watch_gates(&pass).await,
            Task::AwaitLogouts(pass) => self.await_logouts(&pass, waiting).await?,
            Task::Inspect => {
                self.reread_triggers(outbox).await;
                Verdict::Inspected(self.inspect().await?.map(Box::new))
            }
            Task::TakeNotes(pass) => Verdict::Noted(self.take_notes(&pass).await?),
            Task::Hooks(context) => self.run_hooks(&context, outbox).await,
            Task::Noout(wanted) => ceph::set_noout(&self.config, wanted)
                .await
                .map_or_else(|Closed(why)| Verdict::Failed(why), |()| Verdict::Done),
            Task::Cordon(node, token) => self.cordon(&node, &token, outbox).await?,
            Task::Recount(pass, node) => Verdict::Counted(self.recount(&pass, &node, waiting).await?),
            Task::Drain(baseline, removal, scope) => {
                Verdict::Drain(self.drain(baseline, removal, scope, waiting).await?)
            }
            Task::AwaitVolumes(baseline, delay) => {
                volumes::await_release(&baseline, delay, waiting).await.map(|()| Verdict::Done)?
            }
            Task::Check { pass, drained, volumes: checks_volumes } => {
                self.reread_triggers(outbox).await;
                self.last_check(&pass, drained, checks_volumes, outbox).await?
            }
            Task::Reboot { waives_inhibitors } => {
                match reboot::reboot(&self.config.reboot, waives_inhibitors || !self.config.gates.inhibitors).await {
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
            Task::Rejoin(notes) => self.rejoin(&notes, waiting).await,
            Task::AwaitWorkloads(baseline) => self.await_workloads(&baseline.shares, waiting).await,
            Task::Unmark { node, rebooted } => self.unmark(&node, rebooted, outbox).await?,
        })
    }

    async fn last_check(
        &self,
        pass: &Pass,
        drained: Option<Baseline>,
        checks_volumes: bool,
        outbox: &Outbox,
    ) -> Result<Verdict, Failure> {
        if let Err(denial) = self.keeper(pass).read(Moment::LastCheck).await {
            return Ok(Verdict::Denied(denial.to_string()));
        }
        self.note_version_again(pass, outbox).await?;
        match drained {
            Some(baseline) => self.check(&baseline, checks_volumes).await,
            None if self.config.drain.enabled && self.find_node().await?.is_some() => Ok(Verdict::Undrained),
            None => Ok(Verdict::Done),
        }
    }
}
