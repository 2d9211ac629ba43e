//! Watches the triggers that the configuration turns on.

use std::time::Duration;

use tokio::time::sleep;

use super::job::Outbox;
use super::worker::{Failure, Worker};
use crate::cluster::{NodeApi, NodeWatch};
use crate::config::Trigger;
use crate::host::{sentinels, update_engine};
use crate::policy::lifecycle::{Event, NoticeKind};
use crate::policy::time::Uptime;
use crate::policy::triggers::{Sighting, Source, Stamp};
use crate::sys::{clock, process};
use crate::this_host;

const ANNOTATION: &str = "rebootd/reboot";
const COMMAND_TIMEOUT: Duration = Duration::from_mins(5);
const RETRY: Duration = Duration::from_secs(10);

impl Worker {
    /// A source that is turned off is reported as cleared, so that it leaves no stored trigger.
    pub(super) async fn watch_triggers(&self, outbox: &Outbox) {
        let (settings, report) = (&self.config.trigger, |sighting| outbox.send(Event::Trigger(sighting)));
        let command = async {
            while read_command(settings, outbox).await {
                sleep(settings.interval).await;
            }
        };
        let uptime = async {
            let due = settings.max_uptime.map(|longest| Uptime::default() + longest);
            if due.is_none_or(|due| clock::now() < due) {
                report(Sighting::Cleared(Source::Uptime));
            }
            clock::sleep_until(due).await;
            report(Sighting::Raised(Source::Uptime, Stamp::new()));
        };
        let annotation = async {
            let mut last_trouble = String::new();
            while let Err(error) = self.watch_annotation(&report).await {
                if error.to_string() != last_trouble {
                    last_trouble = error.to_string();
                    outbox.notify(NoticeKind::Retrying, format!("cannot watch the annotation {ANNOTATION}: {error}"));
                }
                sleep(RETRY).await;
            }
        };
        tokio::join!(sentinels::watch(&settings.files, report), command, uptime, annotation);
    }

    async fn watch_annotation(&self, report: &impl Fn(Sighting)) -> Result<(), Failure> {
        if !self.config.trigger.annotation {
            report(Sighting::Cleared(Source::Annotation));
            return Ok(());
        }
        loop {
            let node = this_host::node(&self.config).await?.ok_or("this host is no Kubernetes node")?;
            let mut watch = NodeWatch::without_pods(&NodeApi::connect(&node).await?).await?;
            loop {
                report(match watch.node.flag(ANNOTATION) {
                    Some(value) => Sighting::Raised(Source::Annotation, value.clone()),
                    None => Sighting::Cleared(Source::Annotation),
                });
                if !watch.follow().await {
                    break;
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// For the sources that send no event when they clear.
    pub(super) async fn reread_triggers(&self, outbox: &Outbox) {
        let engine = update_engine::ask().await;
        for sighting in [sentinels::scan(&self.config.trigger.files)].into_iter().chain(engine) {
            outbox.send(Event::Trigger(sighting));
        }
        read_command(&self.config.trigger, outbox).await;
    }
}

/// Exit code 0 asks for a reboot, and any other does not. Returns whether there is a command.
async fn read_command(settings: &Trigger, outbox: &Outbox) -> bool {
    let (words, report) = (&settings.command.0, |sighting| outbox.send(Event::Trigger(sighting)));
    if words.is_empty() {
        report(Sighting::Cleared(Source::Command));
        return false;
    }
    match clock::within(COMMAND_TIMEOUT, process::run(words, &[], &|_| {})).await {
        Ok(ended) if ended.status.success() => report(Sighting::Raised(Source::Command, Stamp::new())),
        Ok(_) => report(Sighting::Cleared(Source::Command)),
        Err(why) => outbox.notify(NoticeKind::Retrying, format!("trigger.command: {why}")),
    }
    true
}
