//! Delivers bulletins, and finds the holders that are stuck.

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::sleep;

use super::Backoff;
use crate::config::Webhook;
use crate::daemon::chronicle::Chronicle;
use crate::daemon::job::Outbox;
use crate::daemon::worker::Worker;
use crate::gates;
use crate::policy::ids::{HostName, Token};
use crate::policy::lifecycle::NoticeKind;
use crate::report::webhook::{self, Occasion, Undelivered};
use crate::sys::text::span;

impl Worker {
    pub(super) async fn deliver_bulletins(&self, outbox: &Outbox) {
        join_all(self.config.reporting.webhooks.iter().map(|webhook| self.deliver_to(webhook, outbox))).await;
    }

    /// In order, and at least once.
    async fn deliver_to(&self, webhook: &Webhook, outbox: &Outbox) {
        let (mut chronicle, id, mut backoff) = (self.board.chronicle.subscribe(), webhook.id(), Backoff::default());
        let first = |chronicle: &Chronicle| chronicle.undelivered.iter().find(|letter| letter.to == id).cloned();
        while let Some(letter) = chronicle.wait_for(|it| first(it).is_some()).await.ok().and_then(|it| first(&it)) {
            match webhook::send(webhook, &letter.bulletin).await {
                Err(Undelivered::Retry(why)) => {
                    if backoff.is_first() {
                        outbox.notify(NoticeKind::Retrying, format!("a webhook failed, and will be retried: {why}"));
                    }
                    backoff.wait().await;
                    continue;
                }
                Err(Undelivered::Refused(why)) => {
                    outbox.notify(NoticeKind::Retrying, format!("a webhook dropped a notice: {why}"))
                }
                Ok(()) => backoff = Backoff::default(),
            }
            // If that cannot be stored, a restart sends it again.
            let _ = self.board.amend(|chronicle| {
                chronicle.undelivered.retain(|other| *other != letter);
                true
            });
        }
    }

    /// A holder that is down cannot speak, so the first waiter speaks for it.
    pub(super) async fn watch_for_stuck_holders(&self, outbox: &Outbox) {
        let (mut ahead, mut own) = (self.board.holders_ahead.subscribe(), self.board.chronicle.subscribe());
        loop {
            let (mut holders, limit) = (self.holders_in_sight(), self.config.reporting.stuck_after);
            self.board.reported.send_modify(|reported| holders.retain(|(token, ..)| !reported.contains(token)));
            let oldest = holders.into_iter().max_by_key(|(.., age)| *age);
            tokio::select! {
                _ = ahead.changed() => {}
                _ = own.changed() => {}
                () = sleep(oldest.as_ref().map_or(Duration::MAX, |(.., age)| limit.saturating_sub(*age))), if oldest.is_some() => {
                    oldest.into_iter().for_each(|(token, name, age)| self.report_stuck(token, name, age.max(limit), outbox));
                }
            }
        }
    }

    /// Each with its age. This host itself has no name here.
    fn holders_in_sight(&self) -> Vec<(Token, Option<HostName>, Duration)> {
        let age = |since: Timestamp| Timestamp::now().duration_since(since).try_into().unwrap_or_default();
        let own = self.board.chronicle.borrow().history.current.clone();
        let own = own.and_then(|current| Some((current.entry.run, None, age(current.started?))));
        let ahead = self.board.holders_ahead.borrow();
        ahead.iter().map(|it| (it.token.clone(), Some(it.name.clone()), age(it.since))).chain(own).collect()
    }

    fn report_stuck(&self, token: Token, name: Option<HostName>, age: Duration, outbox: &Outbox) {
        let in_sight: Vec<_> = self.holders_in_sight().into_iter().map(|(token, ..)| token).collect();
        self.board.reported.send_modify(|reported| {
            reported.retain(|earlier| in_sight.contains(earlier));
            reported.push(token);
        });
        let (me, age) = (gates::host_name(&self.config), span(age));
        let message = match &name {
            Some(name) => format!("{name} has held its slot for {age}, and {me} waits for it"),
            None => format!("the reboot has taken {age} so far: {}", self.board.snapshot.borrow().reason),
        };
        outbox.notify(NoticeKind::Stuck, message.clone());
        // It is sent from memory all the same.
        let _ = self.board.announce(&self.config, Occasion::Stuck, name.unwrap_or(me), message);
    }
}
