//! Delivers pending notifications to the webhooks.

use std::time::Duration;

use futures::future::join_all;
use policy::lifecycle::EventKind;
use tokio::time::sleep;

use crate::config::{Webhook, WebhookFormat};
use crate::daemon::context::Context;
use crate::daemon::job::InputSender;
use crate::sys::backoff::Backoff;
use crate::telemetry::history::HistoryStore;
use crate::telemetry::webhook::{self, Undelivered, WebhookPayload};

/// In multiples of `gates.interval`, and so a minute by default.
const REPEAT_SLOWDOWN: u32 = 20;

pub async fn deliver_webhooks(context: &Context, inputs: &InputSender) {
    join_all(
        context
            .config
            .webhooks
            .iter()
            .map(|webhook| deliver_to(context, webhook, inputs)),
    )
    .await;
}

/// Delivers one webhook's notifications in order. Each is retried until the webhook accepts it or
/// refuses it permanently, so it may arrive more than once.
async fn deliver_to(context: &Context, webhook: &Webhook, inputs: &InputSender) {
    let mut history_store = context.history.subscribe();
    let id = webhook.id();
    let mut backoff = Backoff::default();
    let first = |history_store: &HistoryStore| {
        history_store
            .undelivered
            .iter()
            .find(|pending| pending.to == id)
            .cloned()
    };
    loop {
        let next = async {
            first(
                &*history_store
                    .wait_for(|it| first(it).is_some())
                    .await
                    .ok()?,
            )
        };
        let pending = tokio::select! {
            biased;
            Some(pending) = next => pending,
            least_delay = repeat_alarms(context, webhook) => {
                sleep(least_delay).await;
                continue;
            }
        };
        match send_and_count(context, webhook, &pending.payload).await {
            Err(Undelivered::Retry(why, least_delay)) => {
                if backoff.is_first() {
                    inputs.log(
                        EventKind::Retrying,
                        format!("a webhook failed, and will be retried: {why}"),
                    );
                }
                tokio::join!(backoff.wait(), sleep(least_delay));
                continue;
            }
            Err(Undelivered::Refused(why)) => {
                inputs.log(
                    EventKind::Retrying,
                    format!("a webhook dropped a notice: {why}"),
                );
            }
            Ok(()) => {}
        }
        backoff.reset();
        // If the removal cannot be stored, the notification is sent again after a restart.
        let _ = context.history.amend(|history_store| {
            history_store.undelivered.retain(|other| *other != pending);
            true
        });
    }
}

/// Alertmanager keeps its alerts in memory, and expects them again and again, as from Prometheus. Returns how
/// long it has asked to be left alone.
async fn repeat_alarms(context: &Context, webhook: &Webhook) -> Duration {
    if webhook.format != WebhookFormat::Alertmanager {
        return std::future::pending().await;
    }
    let _ = (context
        .history
        .subscribe()
        .wait_for(|it| !it.alarms.is_empty()))
    .await;
    sleep(context.config.gates.interval * REPEAT_SLOWDOWN).await;
    let alarms = context.history.borrow().alarms.clone();
    for notice in alarms.iter().filter_map(|it| it.notice.as_ref()) {
        // The next repeat makes up for one that fails.
        if let Err(Undelivered::Retry(_, least_delay)) =
            send_and_count(context, webhook, notice).await
        {
            return least_delay;
        }
    }
    Duration::ZERO
}

async fn send_and_count(
    context: &Context,
    webhook: &Webhook,
    payload: &WebhookPayload,
) -> Result<(), Undelivered> {
    let sent = webhook::send(&context.config, webhook, payload).await;
    if sent.is_err() {
        let mut failures = context.webhook_failures.borrow_mut();
        let count = failures.entry(webhook.id()).or_default();
        *count = count.saturating_add(1);
    }
    sent
}
