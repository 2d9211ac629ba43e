//! Watches the triggers that the configuration turns on.

use std::time::Duration;

use tokio::time::sleep;

use super::job::EventSender;
use super::worker::{Failure, Worker};
use crate::config::Trigger;
use crate::host::{sentinels, update_engine};
use crate::kubernetes::{NodeApi, NodeWatch};
use crate::policy::lifecycle::{Event, NoticeKind};
use crate::policy::time::Uptime;
use crate::policy::triggers::{Source, Stamp, TriggerEvent};
use crate::sys::{clock, process};
use crate::this_host;

const ANNOTATION: &str = "rebootd/reboot";
const COMMAND_TIMEOUT: Duration = Duration::from_mins(5);
const RETRY: Duration = Duration::from_secs(10);

impl Worker {
    /// A source that is turned off is reported as cleared, so that it leaves no stored trigger.
    pub(super) async fn watch_triggers(&self, events: &EventSender) {
        let (settings, report) = (&self.config.trigger, |trigger_event| events.send(Event::Trigger(trigger_event)));
        let command = async {
            while read_command(settings, events).await {
                sleep(settings.interval).await;
            }
        };
        let uptime = async {
            let due = settings.max_uptime.map(|longest| Uptime::default() + longest);
            if due.is_none_or(|due| clock::now() < due) {
                report(TriggerEvent::Cleared(Source::Uptime));
            }
            clock::sleep_until(due).await;
            report(TriggerEvent::Raised(Source::Uptime, Stamp::new()));
        };
        let annotation = async {
            let mut last_trouble = String::new();
            while let Err(error) = self.watch_annotation(&report).await {
                if error.to_string() != last_trouble {
                    last_trouble = error.to_string();
                    events.notify(NoticeKind::Retrying, format!("cannot watch the annotation {ANNOTATION}: {error}"));
                }
                sleep(RETRY).await;
            }
        };
        tokio::join!(sentinels::watch(&settings.files, report), command, uptime, annotation);
    }

    async fn watch_annotation(&self, report: &impl Fn(TriggerEvent)) -> Result<(), Failure> {
        if !self.config.trigger.annotation {
            report(TriggerEvent::Cleared(Source::Annotation));
            return Ok(());
        }
        loop {
            let node = this_host::node(&self.config).await?.ok_or("this host is no Kubernetes node")?;
            let mut watch = NodeWatch::without_pods(&NodeApi::connect(&node).await?).await?;
            loop {
                report(match watch.node.flag(ANNOTATION) {
                    Some(value) => TriggerEvent::Raised(Source::Annotation, value.clone()),
                    None => TriggerEvent::Cleared(Source::Annotation),
                });
                if !watch.follow().await {
                    break;
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// For the sources that send no event when they clear.
    pub(super) async fn reread_triggers(&self, events: &EventSender) {
        let engine = update_engine::ask().await;
        for trigger_event in [sentinels::scan(&self.config.trigger.files)].into_iter().chain(engine) {
            events.send(Event::Trigger(trigger_event));
        }
        read_command(&self.config.trigger, events).await;
    }
}

/// Exit code 0 asks for a reboot, and any other does not. Returns whether there is a command.
async fn read_command(settings: &Trigger, events: &EventSender) -> bool {
    let (words, report) = (&settings.command.0, |trigger_event| events.send(Event::Trigger(trigger_event)));
    if words.is_empty() {
        report(TriggerEvent::Cleared(Source::Command));
        return false;
    }
    match clock::within(COMMAND_TIMEOUT, process::run(words, &[], &|_| {})).await {
        Ok(ended) if ended.status.success() => report(TriggerEvent::Raised(Source::Command, Stamp::new())),
        Ok(_) => report(TriggerEvent::Cleared(Source::Command)),
        Err(why) => events.notify(NoticeKind::Retrying, format!("trigger.command: {why}")),
    }
    true
}
