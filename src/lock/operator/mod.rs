//! Applies an operator's commands to a group, on each etcd API (v2, v3 or both) that the group
//! uses.

mod locksmithctl;
mod overview;

use etcd_client::{Compare, CompareOp, Txn, TxnOp};

pub use self::overview::Overview;
use crate::config::Config;
use crate::lock::error::Error;
use crate::lock::etcd::connection::Etcd;
use crate::lock::etcd::semaphore::Semaphore;
use crate::lock::locksmith::Locksmith;
use crate::policy::lock::{
    Backend, Counter, Group, Holder, Pause, PauseScope, Record, Refusal, View,
};

pub struct Operator {
    pub group: Group,
    /// This host's `lock.max`.
    own_max: u32,
    etcd: Etcd,
    v3: Option<Semaphore>,
    v2: Option<Locksmith>,
}

impl Operator {
    pub fn new(config: &Config) -> Self {
        Self::of(
            &Etcd::new(config.etcd.clone()),
            config.group(),
            config.lock.max,
        )
    }

    fn of(etcd: &Etcd, group: Group, own_max: u32) -> Self {
        let v3 = group.backend.has_v3().then(|| Semaphore::new(etcd, &group));
        Self {
            v2: group.backend.has_v2().then(|| Locksmith::new(etcd, &group)),
            v3,
            etcd: etcd.clone(),
            group,
            own_max,
        }
    }

    pub fn limit(&self, view: &View) -> u32 {
        view.record.limit(self.own_max)
    }

    /// Merges the v2 and v3 semaphores into one view, with all holders, the smaller limit, and a
    /// pause from either.
    pub async fn view(&self) -> Result<View, Error> {
        self.require_etcd()?;
        let mut view = match &self.v3 {
            Some(semaphore) => semaphore.read(None).await?,
            None => View::default(),
        };
        let Some(locksmith) = &self.v2 else {
            return Ok(view);
        };
        let (counter, note) = locksmith
            .peek()
            .await?
            .map(|it| (it.counter, Some(it.note)))
            .unwrap_or_default();
        let max = u32::try_from(note.as_ref().map_or(counter.max, |note| note.max).max(0))
            .unwrap_or(u32::MAX);
        if max < self.limit(&view) || (self.v3.is_none() && max != self.own_max) {
            view.record.max = Some(max);
        }
        let (pause, fleet_pause) = note
            .map(|note| (note.group, note.fleet))
            .unwrap_or_default();
        view.record.pause = view.record.pause.or(pause);
        view.fleet_pause = view.fleet_pause.or(fleet_pause);
        for id in counter.holders() {
            if view.record.holders.iter().all(|holder| holder.id != *id) {
                view.record.holders.push(Holder::tokenless(id, Backend::V2));
            }
        }
        Ok(view)
    }

    pub async fn set_pause(&self, scope: PauseScope, pause: Option<&Pause>) -> Result<(), Error> {
        self.require_etcd()?;
        match (&self.v3, scope) {
            (Some(semaphore), PauseScope::Fleet) => {
                while !semaphore
                    .write_fleet_pause(pause, &semaphore.read(None).await?)
                    .await?
                {}
            }
            _ => {
                self.update_record(|record| {
                    Ok(Record {
                        pause: pause.cloned(),
                        ..record
                    })
                })
                .await?;
            }
        }
        let Some(own) = &self.v2 else { return Ok(()) };
        own.set_pause(scope, pause).await?;
        if scope == PauseScope::Fleet {
            for group in own.groups(&self.group).await? {
                Locksmith::new(&self.etcd, &group)
                    .set_pause(scope, pause)
                    .await?;
            }
        }
        Ok(())
    }

    /// Sets the group's limit. `None` restores `lock.max`. The v2 semaphore must store a number, so
    /// it gets this host's value.
    pub async fn set_max(&self, max: Option<u32>) -> Result<(), Error> {
        self.require_etcd()?;
        self.update_record(|record| Ok(Record { max, ..record }))
            .await?;
        match &self.v2 {
            Some(locksmith) => locksmith.set_max(max.unwrap_or(self.own_max)).await,
            None => Ok(()),
        }
    }

    /// Frees a holder's slot, and returns whether it did. A committed slot is freed only if
    /// `may_be_down` is set.
    pub async fn free(&self, holder: &Holder, may_be_down: bool) -> Result<bool, Error> {
        // Check `committed` inside the compare-and-swap, because the host may commit in the
        // meantime.
        let without = |record: Record| match record.holder(&holder.token) {
            Some(held) if held.committed && !may_be_down => Err(Error::Refused(Refusal::Held)),
            _ => Ok(record.without(&holder.token)),
        };
        match self.update_record(without).await {
            Err(Error::Refused(_)) => return Ok(false),
            other => other?,
        }
        self.update_counter(|counter| Ok(counter.unlock(&holder.id).unwrap_or(counter)))
            .await
            .map(|()| true)
    }

    /// Tests for write permission without changing anything.
    pub async fn probe_write(&self) -> Result<(), Error> {
        if let Some(Semaphore {
            connection, keys, ..
        }) = &self.v3
        {
            // etcd checks the permission for each operation of a transaction, even one that does
            // not run.
            let puts =
                [&keys.record, &keys.queue, &keys.claims].map(|key| TxnOp::put(&**key, "", None));
            let txn = Txn::new()
                .when([Compare::version(&*keys.record, CompareOp::Less, 0)])
                .and_then(puts);
            connection
                .call(async |mut client| client.txn(txn.clone()).await)
                .await?;
        }
        match &self.v2 {
            Some(locksmith) => locksmith.probe_write().await,
            None => Ok(()),
        }
    }

    fn require_etcd(&self) -> Result<(), Error> {
        if self.group.backend == Backend::FleetLock {
            Err(Error::NotInFleetLock)
        } else {
            Ok(())
        }
    }

    async fn update_record(
        &self,
        change: impl Fn(Record) -> Result<Record, Error>,
    ) -> Result<(), Error> {
        let Some(semaphore) = &self.v3 else {
            return Ok(());
        };
        loop {
            let view = semaphore.read(None).await?;
            if semaphore
                .write(&view.write(change(view.record.clone())?), None)
                .await?
            {
                return Ok(());
            }
        }
    }

    async fn update_counter(
        &self,
        change: impl Fn(Counter) -> Result<Counter, Error>,
    ) -> Result<(), Error> {
        let Some(locksmith) = &self.v2 else {
            return Ok(());
        };
        loop {
            let seen = locksmith.read().await?;
            if locksmith
                .write(&change(seen.counter.clone())?, &seen)
                .await?
            {
                return Ok(());
            }
        }
    }
}
