//! Turns each task of the lifecycle into work on the outside world.

use std::rc::Rc;
use std::time::Duration;

use super::job::{Job, Outbox};
use super::volume_tasks;
use crate::config::Config;
use crate::host::{reboot, sentinels, update_engine};
use crate::lock::Etcd;
use crate::policy::cordon;
use crate::policy::ids::{BootId, HostId};
use crate::policy::lifecycle::{Event, Task, Verdict};
use crate::policy::lock::Outcome;

const SLOT_WATCH_RETRY: Duration = Duration::from_secs(5);

/// Only its message is used: the lifecycle retries every failure alike.
pub type Failure = Box<dyn std::error::Error>;

pub struct Worker {
    pub config: Config,
    pub host: HostId,
    pub boot: BootId,
    pub(super) etcd: Etcd,
}

impl Worker {
    pub fn new(config: Config, host: HostId, boot: BootId) -> Self {
        Self { etcd: Etcd::new(config.etcd.clone()), config, host, boot }
    }

    pub fn start(self: &Rc<Self>, task: Task) -> Job {
        let worker = Rc::clone(self);
        Job::start(async move |outbox| {
            let verdict = worker.perform(task, &outbox).await;
            outbox.send(Event::Verdict(verdict.unwrap_or_else(|error| Verdict::Failed(error.to_string()))));
        })
    }

    /// The watch keeps its troubles to itself, as no promise rests on it.
    pub fn start_slot_watch(self: &Rc<Self>, task: Task) -> Job {
        let worker = Rc::clone(self);
        Job::start(async move |outbox| {
            let Task::Lock(goal, group, token) = task else { return };
            loop {
                match worker.pursue(goal, &group, &token, drop).await {
                    Ok(change @ (Outcome::Lost | Outcome::Paused(_))) => {
                        return outbox.send(Event::SlotChanged(change));
                    }
                    _ => tokio::time::sleep(SLOT_WATCH_RETRY).await,
                }
            }
        })
    }

    async fn perform(&self, task: Task, outbox: &Outbox) -> Result<Verdict, Failure> {
        let waiting = |reason| outbox.send(Event::Waiting(reason));
        match task {
            Task::Lock(goal, group, token) => self.pursue(goal, &group, &token, waiting).await.map(Verdict::Lock),
            Task::Inspect => {
                self.reread_triggers(outbox).await;
                Ok(Verdict::Inspected(self.inspect().await?.map(Box::new)))
            }
            Task::Cordon(node, token) => self.patch(&node, |node| cordon::cordon(node, &token)).await,
            Task::Drain(baseline, removal, scope) => {
                self.drain(baseline, removal, scope, waiting).await.map(Verdict::Drain)
            }
            Task::AwaitVolumes(baseline, delay) => {
                volume_tasks::await_release(&baseline, delay, waiting).await.map(|()| Verdict::Done)
            }
            Task::Check { drained, volumes } => {
                self.reread_triggers(outbox).await;
                match drained {
                    Some(baseline) => self.check(&baseline, volumes).await,
                    None => Ok(Verdict::Done),
                }
            }
            Task::Reboot => Ok(match reboot::reboot(&self.config.reboot).await {
                Ok(()) => Verdict::Done,
                Err(reboot::Error::Refused(why)) => Verdict::Refused(why),
                Err(reboot::Error::Unknown(why)) => Verdict::Failed(why),
            }),
            Task::Uncordon(node, token) => self.undo(&node, |node| cordon::uncordon(node, &token)).await,
            Task::Unmark(node) => self.undo(&node, cordon::unmark).await,
            Task::AwaitReturn(expected, settle) => self.await_return(expected, settle, waiting).await,
        }
    }

    async fn reread_triggers(&self, outbox: &Outbox) {
        let engine = update_engine::ask().await;
        for sighting in engine.into_iter().chain([sentinels::scan(&self.config.trigger.files)]) {
            outbox.send(Event::Trigger(sighting));
        }
    }
}
