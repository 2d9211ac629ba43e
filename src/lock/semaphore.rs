//! Reads and writes of one group, as the policy asks for them.

use std::cell::Cell;
use std::time::Duration;

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, PutOptions, Txn, TxnOp, TxnOpResponse, TxnResponse};
use serde::de::DeserializeOwned;

use super::connection::Connection;
use super::keys::Keys;
use super::{Error, Etcd};
use crate::policy::lock::{Group, Holder, Pause, Revision, Versions, View, Write};
use crate::sys::versioned;

pub struct Semaphore {
    pub(super) connection: Connection,
    pub(super) keys: Keys,
    /// The lease of this host's ticket, as last read.
    pub(super) ticket_lease: Cell<Option<i64>>,
}

impl Semaphore {
    pub fn new(etcd: &Etcd, group: &Group) -> Self {
        Self { connection: Connection::new(etcd), keys: Keys::of(group), ticket_lease: Cell::default() }
    }

    /// A linearizable read of the group, with the place of `waiter` if it is in the queue.
    pub async fn read(&self, waiter: Option<&Holder>) -> Result<View, Error> {
        let mut gets = vec![
            TxnOp::get(&*self.keys.record, None),
            TxnOp::get(&*self.keys.fleet_pause, None),
            TxnOp::get(&*self.keys.cooldowns, Some(GetOptions::new().with_prefix().with_limit(1))),
        ];
        if let Some(me) = waiter {
            gets.extend(
                [self.ticket(me)].into_iter().chain(self.remembered_waiter(me)).map(|key| TxnOp::get(key, None)),
            );
        }
        let (revision, [record, fleet_pause, cooldown, ticket, remembered]) = self.get(gets).await?;

        let changed = |entry: &Option<KeyValue>| Revision(entry.as_ref().map_or(0, KeyValue::mod_revision));
        let mut view = View {
            revision,
            versions: Versions { record: changed(&record), fleet_pause: changed(&fleet_pause) },
            record: record.as_ref().map(decode).transpose()?.unwrap_or_default(),
            fleet_pause: fleet_pause.as_ref().map(decode).transpose()?,
            cooling_down: cooldown.is_some(),
            place: None,
        };
        self.ticket_lease.set(ticket.as_ref().map(KeyValue::lease));
        if let (Some(me), Some(ticket)) = (waiter, ticket) {
            view.place = Some(self.place(me, Revision(ticket.create_revision()), remembered, &view).await?);
        }
        Ok(view)
    }

    /// The first key that each of `gets` finds, all at one revision.
    pub(super) async fn get<const N: usize>(
        &self,
        gets: Vec<TxnOp>,
    ) -> Result<(Revision, [Option<KeyValue>; N]), Error> {
        let asked = gets.len();
        let response = self.send(Txn::new().and_then(gets)).await?;
        // A missing answer would read as a missing key, and so as a group with no holders.
        if response.header().is_none() || response.op_responses().len() != asked {
            return Err(Error::Request("its answer to a transaction is not whole".to_owned()));
        }
        Ok(first_keys(&response))
    }

    pub(super) async fn send(&self, txn: Txn) -> Result<TxnResponse, Error> {
        self.connection.call(async |mut client| client.txn(txn.clone()).await).await
    }

    /// Whether it applied. `false` may also be a repeat of a write that did, so read again.
    pub async fn write(&self, write: &Write, writer: Option<&Holder>) -> Result<bool, Error> {
        let mut effects = vec![TxnOp::put(&*self.keys.record, versioned::encode(&write.record)?, None)];
        effects.extend(write.frees.iter().map(|token| TxnOp::delete(self.keys.progress_of(token), None)));
        if let Some(me) = writer {
            effects.push(TxnOp::delete(self.ticket(me), None));
            if let Some(spacing) = write.cooldown {
                // A lease counts whole seconds from just before the release, so round up.
                let leased = self.lease(spacing + Duration::from_secs(1)).await?;
                effects.push(TxnOp::put(format!("{}{}", self.keys.cooldowns, me.token), &*me.name, Some(leased)));
            }
        }
        let unchanged = |key: &str, since: Revision| Compare::mod_revision(key, CompareOp::Equal, since.0);
        let guards = [
            unchanged(&self.keys.record, write.unchanged.record),
            unchanged(&self.keys.fleet_pause, write.unchanged.fleet_pause),
        ];
        let txn = Txn::new().when(guards).and_then(effects);
        Ok(self.send(txn).await?.succeeded())
    }

    /// Sets or lifts the pause of every group, if it is still as `view` saw it.
    pub async fn write_fleet_pause(&self, pause: Option<&Pause>, view: &View) -> Result<bool, Error> {
        let key = &*self.keys.fleet_pause;
        let effect = match pause {
            Some(pause) => TxnOp::put(key, versioned::encode(pause)?, None),
            None => TxnOp::delete(key, None),
        };
        let guard = Compare::mod_revision(key, CompareOp::Equal, view.versions.fleet_pause.0);
        let txn = Txn::new().when([guard]).and_then([effect]);
        Ok(self.send(txn).await?.succeeded())
    }

    pub(super) async fn lease(&self, life: Duration) -> Result<PutOptions, Error> {
        let seconds = i64::try_from(life.as_secs()).unwrap_or(i64::MAX);
        let lease = self.connection.call(async |mut client| client.lease_grant(seconds, None).await).await?;
        Ok(PutOptions::new().with_lease(lease.id()))
    }

    pub(super) fn ticket(&self, me: &Holder) -> String {
        self.keys.ticket(me.domain.as_ref(), &me.token)
    }
}

/// The revision of a transaction, and the first key that each of its steps found.
pub(super) fn first_keys<const N: usize>(response: &TxnResponse) -> (Revision, [Option<KeyValue>; N]) {
    let mut found = response.op_responses().into_iter().map(|response| match response {
        TxnOpResponse::Get(mut found) => found.take_kvs().pop(),
        _ => None,
    });
    let revision = Revision(response.header().map_or(0, |header| header.revision()));
    (revision, std::array::from_fn(|_| found.next().flatten()))
}

pub(super) fn decode<T: DeserializeOwned>(entry: &KeyValue) -> Result<T, Error> {
    versioned::decode(entry.value()).map_err(|problem| Error::Record { key: text(entry.key()), problem })
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
