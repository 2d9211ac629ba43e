//! Turns each task of the lifecycle into work on the outside world.

use std::rc::Rc;
use std::time::Duration;

use super::audience::Board;
use super::job::{Job, Outbox};
use super::volume_tasks;
use crate::config::Config;
use crate::gates::{Closed, ceph};
use crate::host::{identity, reboot};
use crate::lock::Etcd;
use crate::policy::cordon::{self, Marks};
use crate::policy::gates::Moment;
use crate::policy::ids::{BootId, HostId};
use crate::policy::lifecycle::{Event, Task, Verdict};

const WATCH_RETRY: Duration = Duration::from_secs(5);

/// Only its message is used: the lifecycle retries every failure alike.
pub type Failure = Box<dyn std::error::Error>;

pub struct Worker {
    pub config: Config,
    pub host: HostId,
    pub boot: BootId,
    pub(super) etcd: Etcd,
    pub(super) board: Rc<Board>,
}

impl Worker {
    pub fn new(config: Config, host: HostId, boot: BootId, board: Rc<Board>) -> Self {
        Self { etcd: Etcd::new(config.etcd.clone()), config, host, boot, board }
    }

    pub fn job(self: &Rc<Self>, work: impl AsyncFnOnce(&Self, &Outbox) + 'static) -> Job {
        let worker = Rc::clone(self);
        Job::start(async move |outbox| work(&worker, &outbox).await)
    }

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

    async fn perform(&self, task: Task, outbox: &Outbox, waiting: impl Fn(String)) -> Result<Verdict, Failure> {
        let kubernetes = &self.config.kubernetes;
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
            Task::Cordon(node, token) => {
                self.patch(&node, |node| cordon::cordon(node, &token, &kubernetes.labels_while_out())).await?
            }
            Task::Recount(pass, node) => Verdict::Counted(self.recount(&pass, &node, waiting).await?),
            Task::Drain(baseline, removal, scope) => {
                Verdict::Drain(self.drain(baseline, removal, scope, waiting).await?)
            }
            Task::AwaitVolumes(baseline, delay) => {
                volume_tasks::await_release(&baseline, delay, waiting).await.map(|()| Verdict::Done)?
            }
            Task::Check { pass, drained, volumes } => {
                self.reread_triggers(outbox).await;
                match (self.keeper(&pass).read(Moment::LastCheck).await, drained) {
                    (Err(denial), _) => Verdict::Denied(denial.to_string()),
                    (_, Some(baseline)) => self.check(&baseline, volumes).await?,
                    (_, None) => Verdict::Done,
                }
            }
            Task::Reboot => match reboot::reboot(&self.config.reboot).await {
                Ok(()) => Verdict::Done,
                Err(reboot::Error::Refused(why)) => Verdict::Refused(why),
                Err(reboot::Error::Unknown(why)) => Verdict::Failed(why),
            },
            Task::CompareVersion(old) if identity::os_version()?.as_ref() == Some(&old) => {
                Verdict::Denied(format!("the update was rolled back: the host booted version {old} again"))
            }
            Task::CompareVersion(_) => Verdict::Done,
            Task::AwaitReturn(expected, settle) => self.await_return(expected, settle, waiting).await?,
            Task::Uncordon(node, token) => self.undo(&node, |node| cordon::uncordon(node, &token)).await?,
            Task::Rejoin(notes) => self.rejoin(&notes, waiting).await,
            Task::AwaitWorkloads(baseline) => self.await_workloads(&baseline.shares, waiting).await,
            Task::Unmark { node, rebooted } => {
                let lasting = if rebooted { &kubernetes.labels_after } else { &Marks::new() };
                self.undo(&node, |node| cordon::unmark(node, lasting)).await?
            }
        })
    }
}
