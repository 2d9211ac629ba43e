//! Joins the queue, and finds a waiter's place in it.
//!
//! etcd reads every ticket to find the one ahead. So a waiter learns that one as it joins, and
//! searches its domain only when that one has left unserved. Nobody can join in between, so what it
//! remembers stays true.

use std::ops::Range;
use std::time::Duration;

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, SortOrder, SortTarget, Txn, TxnOp};

use super::queue_memory::{Ahead, Memory};
use super::semaphore::{Semaphore, first_keys, text};
use crate::lock::error::Error;
use crate::policy::lock::{Batch, Holder, Place, Revision, View, Waiter};

/// How long a dead waiter keeps its place.
pub(in crate::lock) const TICKET_LIFE: Duration = Duration::from_secs(30);

impl Semaphore {
    pub async fn join_queue(&self, me: &Holder) -> Result<(), Error> {
        let leased = Some(self.lease(TICKET_LIFE).await?);
        let tail = self.keys.tail(me.domain.as_ref());
        let steps = vec![
            TxnOp::get(&*tail, None),
            TxnOp::put(self.ticket(me), &*me.name, leased.clone()),
            TxnOp::put(tail, self.ticket(me), leased),
        ];
        // A repeat that lands late must not make an old ticket the tail.
        let is_new = Compare::version(self.ticket(me), CompareOp::Equal, 0);
        if let (ticket, [Some(last)]) =
            first_keys(&self.send(Txn::new().when([is_new]).and_then(steps)).await?)
        {
            self.remember(me, ticket, Ahead::InDomain(text(last.value())));
        }
        Ok(())
    }

    /// The key of the ticket that `me` last waited behind.
    pub(in crate::lock) fn remembered_waiter(&self, me: &Holder) -> Option<String> {
        match self.memory(me)?.ahead {
            Ahead::InDomain(key) | Ahead::InGroup(key) => Some(key),
            Ahead::Nobody => None,
        }
    }

    /// `remembered` is the ticket of [`Self::remembered_waiter`], if it is still there.
    pub(in crate::lock) async fn place(
        &self,
        me: &Holder,
        ticket: Revision,
        remembered: Option<KeyValue>,
        view: &View,
    ) -> Result<Place, Error> {
        let known = self
            .memory(me)
            .filter(|memory| memory.ticket == ticket)
            .map(|memory| memory.ahead);
        let waiter = remembered
            .filter(|ahead| ahead.create_revision() < ticket.0)
            .as_ref()
            .map(as_waiter);
        // Only the first of a domain gets a slot.
        let was_served = |key: &str| {
            view.record
                .holders
                .iter()
                .any(|holder| self.ticket(holder) == key)
        };
        let (ahead_in_domain, ahead_in_group) = match (known, waiter) {
            (Some(Ahead::InDomain(_)), Some(waiter)) => (Some(waiter.clone()), Some(waiter)),
            (Some(Ahead::InGroup(_)), Some(waiter)) => (None, Some(waiter)),
            (Some(Ahead::InDomain(key)), None) if was_served(&key) => {
                (None, self.in_other_domains(me, ticket).await?)
            }
            (Some(Ahead::InGroup(_)), None) => (None, self.in_other_domains(me, ticket).await?),
            (Some(Ahead::Nobody), _) => (None, None),
            _ => self.search(me, ticket).await?,
        };
        let ahead = match (&ahead_in_domain, &ahead_in_group) {
            (Some(waiter), _) => Ahead::InDomain(waiter.key.clone()),
            (None, Some(waiter)) => Ahead::InGroup(waiter.key.clone()),
            (None, None) => Ahead::Nobody,
        };
        // An open batch can hold up only a waiter that nothing else does.
        let last_in_batch = match (&ahead, &view.record.batch) {
            (Ahead::Nobody, Some(Batch { domain, through })) => {
                self.newest([under(&self.keys.lane(Some(domain)))], *through)
                    .await?
            }
            _ => None,
        };
        self.remember(me, ticket, ahead);
        Ok(Place {
            ticket,
            ahead_in_domain,
            ahead_in_group,
            last_in_batch,
        })
    }

    /// The nearest waiters before `ticket`, in its domain and in the group.
    async fn search(
        &self,
        me: &Holder,
        ticket: Revision,
    ) -> Result<(Option<Waiter>, Option<Waiter>), Error> {
        Ok(
            match self
                .newest(
                    [under(&self.keys.lane(me.domain.as_ref()))],
                    Revision(ticket.0 - 1),
                )
                .await?
            {
                Some(waiter) => (Some(waiter.clone()), Some(waiter)),
                None => (None, self.in_other_domains(me, ticket).await?),
            },
        )
    }

    /// In a group without domains, etcd has no ticket to read for this.
    async fn in_other_domains(
        &self,
        me: &Holder,
        ticket: Revision,
    ) -> Result<Option<Waiter>, Error> {
        let all = under(&self.keys.queue);
        let own = under(&self.keys.lane(me.domain.as_ref()));
        self.newest(
            [all.start..own.start, own.end..all.end],
            Revision(ticket.0 - 1),
        )
        .await
    }

    async fn newest<const N: usize>(
        &self,
        keys: [Range<String>; N],
        through: Revision,
    ) -> Result<Option<Waiter>, Error> {
        let options = GetOptions::new()
            .with_max_create_revision(through.0)
            .with_limit(1);
        let options = options.with_sort(SortTarget::Create, SortOrder::Descend);
        let gets =
            keys.map(|keys| TxnOp::get(keys.start, Some(options.clone().with_range(keys.end))));
        let (_, found) = self.get::<N>(gets.into()).await?;
        Ok(found
            .into_iter()
            .flatten()
            .max_by_key(KeyValue::create_revision)
            .as_ref()
            .map(as_waiter))
    }

    fn memory(&self, me: &Holder) -> Option<Memory> {
        self.connection
            .etcd
            .memory
            .borrow()
            .clone()
            .filter(|memory| memory.token == me.token)
    }

    fn remember(&self, me: &Holder, ticket: Revision, ahead: Ahead) {
        self.connection.etcd.memory.replace(Some(Memory {
            token: me.token.clone(),
            ticket,
            ahead,
        }));
    }
}

/// The keys in a folder. `0` is the character after its `/`.
fn under(folder: &str) -> Range<String> {
    folder.to_owned()..format!("{}0", folder.strip_suffix('/').unwrap_or(folder))
}

fn as_waiter(ticket: &KeyValue) -> Waiter {
    Waiter {
        key: text(ticket.key()),
        name: text(ticket.value()).into(),
    }
}
