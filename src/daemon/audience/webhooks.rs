//! Delivers bulletins to the webhooks.

use futures::future::join_all;

use crate::config::Webhook;
use crate::daemon::chronicle::Chronicle;
use crate::daemon::job::Outbox;
use crate::daemon::worker::Worker;
use crate::policy::lifecycle::NoticeKind;
use crate::report::webhook::{self, Undelivered};
use crate::sys::backoff::Backoff;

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
                Ok(()) => backoff.reset(),
            }
            // If that cannot be stored, a restart sends it again.
            let _ = self.board.amend(|chronicle| {
                chronicle.undelivered.retain(|other| *other != letter);
                true
            });
        }
    }
}
