//! Joins the queue, and finds a waiter's place in it.
//!
//! etcd reads every ticket to find the one ahead. So a waiter learns that one as it joins, and
//! searches only when it has gone. Nobody can join in between, so what it remembers stays true.

use std::time::Duration;

use etcd_client::{GetOptions, KeyValue, SortOrder, SortTarget, TxnOp};

use super::semaphore::text;
use super::{Error, Semaphore};
use crate::policy::ids::Token;
use crate::policy::lock::{Holder, Place, Revision, View, Waiter};

/// How long a dead waiter keeps its place.
pub(super) const TICKET_LIFE: Duration = Duration::from_secs(30);

/// What lay ahead of a waiter when it last looked.
#[derive(Default)]
pub(super) enum Ahead {
    #[default]
    Unknown,
    /// The key of a ticket in its own domain.
    Waiter(Token, String),
    /// This ticket is the oldest in the group.
    Nobody(Token, Revision),
}

impl Semaphore {
    pub async fn join_queue(&self, me: &Holder) -> Result<(), Error> {
        let (leased, tail) = (Some(self.lease(TICKET_LIFE).await?), self.keys.tail(me.domain.as_ref()));
        let steps = vec![
            TxnOp::get(&*tail, None),
            TxnOp::put(self.ticket(me), &*me.name, leased.clone()),
            TxnOp::put(tail, self.ticket(me), leased),
        ];
        let (_, [last]) = self.get(steps).await?;
        self.remember(last.map(|last| Ahead::Waiter(me.token.clone(), text(last.value()))).unwrap_or_default());
        Ok(())
    }

    pub(super) fn remembered_waiter(&self, me: &Holder) -> Option<String> {
        match &*self.connection.etcd.ahead.borrow() {
            Ahead::Waiter(token, key) if *token == me.token => Some(key.clone()),
            _ => None,
        }
    }

    /// `remembered` is the ticket of [`Self::remembered_waiter`], if it is still there.
    pub(super) async fn place(
        &self,
        me: &Holder,
        ticket: Revision,
        remembered: Option<KeyValue>,
        view: &View,
    ) -> Result<Place, Error> {
        if let Some(ahead) = remembered.filter(|ahead| ahead.create_revision() < ticket.0).map(as_waiter) {
            return Ok(Place {
                ticket,
                ahead_in_domain: Some(ahead.clone()),
                ahead_in_group: Some(ahead),
                last_in_batch: None,
            });
        }
        let is_oldest = matches!(&*self.connection.etcd.ahead.borrow(), Ahead::Nobody(token, known) if (token, *known) == (&me.token, ticket));
        if is_oldest && view.record.batch.is_none() {
            return Ok(Place { ticket, ..Place::default() });
        }
        let place = self.search(me, ticket, view).await?;
        self.remember(match (&place.ahead_in_domain, &place.ahead_in_group) {
            (Some(waiter), _) => Ahead::Waiter(me.token.clone(), waiter.key.clone()),
            (None, None) => Ahead::Nobody(me.token.clone(), ticket),
            (None, Some(_)) => Ahead::Unknown,
        });
        Ok(place)
    }

    async fn search(&self, me: &Holder, ticket: Revision, view: &View) -> Result<Place, Error> {
        let newest = |prefix: String, through: i64| {
            let options = GetOptions::new().with_prefix().with_max_create_revision(through).with_limit(1);
            TxnOp::get(prefix, Some(options.with_sort(SortTarget::Create, SortOrder::Descend)))
        };
        let mut gets = vec![newest(self.keys.queue.clone(), ticket.0 - 1)];
        gets.extend(view.record.batch.iter().map(|batch| newest(self.keys.lane(Some(&batch.domain)), batch.through.0)));
        let [ahead_in_group, last_in_batch] = self.get(gets).await?.1.map(|entry| entry.map(as_waiter));
        let lane = self.keys.lane(me.domain.as_ref());
        let [ahead_in_domain] = match &ahead_in_group {
            Some(other) if !other.key.starts_with(&lane) => {
                self.get(vec![newest(lane, ticket.0 - 1)]).await?.1.map(|it| it.map(as_waiter))
            }
            nearest => [nearest.clone()],
        };
        Ok(Place { ticket, ahead_in_domain, ahead_in_group, last_in_batch })
    }

    fn remember(&self, ahead: Ahead) {
        self.connection.etcd.ahead.replace(ahead);
    }
}

fn as_waiter(ticket: KeyValue) -> Waiter {
    Waiter { key: text(ticket.key()), name: text(ticket.value()).into() }
}
