//! Reports a slot that is held for too long.

use std::time::Duration;

use tokio::time::sleep;

use crate::daemon::job::EventSender;
use crate::daemon::worker::Worker;
use crate::policy::ids::{HostName, Token};
use crate::policy::lifecycle::NoticeKind;
use crate::sys::clock::age;
use crate::sys::text::span;
use crate::telemetry::webhook::EventKind;

impl Worker {
    /// A holder that is down cannot speak, so the first waiter speaks for it.
    pub(super) async fn watch_for_stuck_holders(&self, events: &EventSender) {
        let (mut ahead, mut own) = (self.status.holders_ahead.subscribe(), self.status.history_store.subscribe());
        loop {
            let (mut holders, limit) = (self.holders_in_sight(), self.config.reporting.stuck_after);
            self.status.reported.send_modify(|reported| holders.retain(|(token, ..)| !reported.contains(token)));
            let oldest = holders.into_iter().max_by_key(|(.., age)| *age);
            tokio::select! {
                _ = ahead.changed() => {}
                _ = own.changed() => {}
                () = sleep(oldest.as_ref().map_or(Duration::MAX, |(.., age)| limit.saturating_sub(*age))), if oldest.is_some() => {
                    oldest.into_iter().for_each(|(token, name, age)| self.report_stuck(token, name, age.max(limit), events));
                }
            }
        }
    }

    /// Each with its age. This host itself has no name here.
    fn holders_in_sight(&self) -> Vec<(Token, Option<HostName>, Duration)> {
        let own = self.status.history_store.borrow().history.current.clone();
        let own = own.and_then(|current| Some((current.entry.run, None, age(current.started?))));
        let ahead = self.status.holders_ahead.borrow();
        ahead.iter().map(|it| (it.token.clone(), Some(it.name.clone()), age(it.since))).chain(own).collect()
    }

    fn report_stuck(&self, token: Token, name: Option<HostName>, age: Duration, events: &EventSender) {
        let in_sight: Vec<_> = self.holders_in_sight().into_iter().map(|(token, ..)| token).collect();
        self.status.reported.send_modify(|reported| {
            reported.retain(|earlier| in_sight.contains(earlier));
            reported.push(token);
        });
        let (me, age) = (self.status.host_name(), span(age));
        let message = match &name {
            Some(name) => format!("{name} has held its slot for {age}, and {me} waits for it"),
            None => format!("the reboot has taken {age} so far: {}", self.status.snapshot.borrow().reason),
        };
        events.notify(NoticeKind::Stuck, message.clone());
        // It is sent from memory all the same.
        let _ = self.status.announce(&self.config, EventKind::Stuck, name.unwrap_or(me), message);
    }
}
