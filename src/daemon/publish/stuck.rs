//! Reports a slot that is held for too long.

use std::time::Duration;

use tokio::time::sleep;

use crate::daemon::context::Context;
use crate::daemon::job::EventSender;
use crate::policy::ids::{HostName, Token};
use crate::policy::lifecycle::NoticeKind;
use crate::policy::phase::Phase;
use crate::sys::clock::age;
use crate::sys::text::span;
use crate::telemetry::webhook::EventKind;

/// Reports this host's own slot and, if this host is first in the queue, the slots that it waits
/// for. A holder that is down cannot report itself.
pub async fn watch_for_stuck_holders(context: &Context, events: &EventSender) {
    let mut ahead = context.status.holders_ahead.subscribe();
    let mut own = context.status.history_store.subscribe();
    loop {
        let mut holders = holders_in_sight(context);
        let limit = context.config.notify.stuck_after;
        context
            .status
            .reported
            .send_modify(|reported| holders.retain(|(token, ..)| !reported.contains(token)));
        let oldest = holders.into_iter().max_by_key(|(.., age)| *age);
        tokio::select! {
            _ = ahead.changed() => {}
            _ = own.changed() => {}
            () = sleep(oldest.as_ref().map_or(Duration::MAX, |(.., age)| limit.saturating_sub(*age))), if oldest.is_some() => {
                if let Some((token, name, age)) = oldest {
                    report_stuck(context, token, name, age.max(limit), events);
                }
            }
        }
    }
}

/// Returns the token, host name and age of each slot that this host reports on. The name is `None`
/// for this host's own slot.
fn holders_in_sight(context: &Context) -> Vec<(Token, Option<HostName>, Duration)> {
    let own = context
        .status
        .history_store
        .borrow()
        .history
        .current
        .clone();
    // A maintenance takes as long as it takes. Only a host that waits behind it reports it.
    let own = own.filter(|current| current.phase != Phase::Maintenance);
    let own = own.and_then(|current| Some((current.entry.run, None, age(current.started?))));
    let ahead = context.status.holders_ahead.borrow();
    ahead
        .iter()
        .map(|it| (it.token.clone(), Some(it.name.clone()), age(it.since)))
        .chain(own)
        .collect()
}

fn report_stuck(
    context: &Context,
    token: Token,
    name: Option<HostName>,
    age: Duration,
    events: &EventSender,
) {
    let in_sight: Vec<_> = holders_in_sight(context)
        .into_iter()
        .map(|(token, ..)| token)
        .collect();
    context.status.reported.send_modify(|reported| {
        reported.retain(|earlier| in_sight.contains(earlier));
        reported.push(token);
    });
    let me = context.status.host_name();
    let age = span(age);
    let message = match &name {
        Some(name) => format!("{name} has held its slot for {age}, and {me} waits for it"),
        None => format!(
            "the reboot has taken {age} so far: {}",
            context.status.snapshot.borrow().reason
        ),
    };
    events.notify(NoticeKind::Stuck, message.clone());
    // If the notification cannot be stored, it is still sent from memory.
    let _ = context.status.announce(
        &context.config,
        EventKind::Stuck,
        name.unwrap_or(me),
        message,
    );
}
