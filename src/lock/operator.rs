//! What an operator does to a group, on each API that the group uses.

use super::{Error, Etcd, Locksmith, Semaphore};
use crate::config::Config;
use crate::policy::ids::HostId;
use crate::policy::lock::{Counter, Group, Holder, Pause, PauseScope, Record, Refusal, Via, View};

pub struct Operator {
    pub group: Group,
    /// This host's `lock.max`.
    pub(super) own_max: u32,
    pub(super) etcd: Etcd,
    pub(super) v3: Option<Semaphore>,
    pub(super) v2: Option<Locksmith>,
}

impl Operator {
    pub fn new(config: &Config) -> Self {
        Self::of(&Etcd::new(config.etcd.clone()), config.group(), config.lock.max)
    }

    pub(super) fn of(etcd: &Etcd, group: Group, own_max: u32) -> Self {
        let v3 = group.via.has_v3().then(|| Semaphore::new(etcd, &group));
        Self { v2: group.via.has_v2().then(|| Locksmith::new(etcd, &group)), v3, etcd: etcd.clone(), group, own_max }
    }

    pub fn limit(&self, view: &View) -> u32 {
        view.record.limit(self.own_max)
    }

    /// Both semaphores as one: every holder, the smaller limit and either pause.
    pub async fn view(&self) -> Result<View, Error> {
        self.require_etcd()?;
        let mut view = match &self.v3 {
            Some(semaphore) => semaphore.read(None).await?,
            None => View::default(),
        };
        let Some(locksmith) = &self.v2 else { return Ok(view) };
        let (counter, note) = locksmith.peek().await?.map(|it| (it.counter, Some(it.note))).unwrap_or_default();
        let max = u32::try_from(note.as_ref().map_or(counter.max, |note| note.max).max(0)).unwrap_or(u32::MAX);
        if max < self.limit(&view) || (self.v3.is_none() && max != self.own_max) {
            view.record.max = Some(max);
        }
        let (pause, fleet_pause) = note.map(|note| (note.group, note.fleet)).unwrap_or_default();
        (view.record.pause, view.fleet_pause) = (view.record.pause.or(pause), view.fleet_pause.or(fleet_pause));
        for id in counter.holders() {
            if view.record.holders.iter().all(|holder| holder.id != *id) {
                view.record.holders.push(Holder::tokenless(id, Via::V2));
            }
        }
        Ok(view)
    }

    pub async fn set_pause(&self, scope: PauseScope, pause: Option<&Pause>) -> Result<(), Error> {
        self.require_etcd()?;
        match (&self.v3, scope) {
            (Some(semaphore), PauseScope::Fleet) => {
                while !semaphore.write_fleet_pause(pause, &semaphore.read(None).await?).await? {}
            }
            _ => self.update_record(|record| Ok(Record { pause: pause.cloned(), ..record })).await?,
        }
        let Some(own) = &self.v2 else { return Ok(()) };
        own.set_pause(scope, pause).await?;
        if scope == PauseScope::Fleet {
            for group in own.groups(&self.group).await? {
                Locksmith::new(&self.etcd, &group).set_pause(scope, pause).await?;
            }
        }
        Ok(())
    }

    /// `None` goes by `lock.max`, which v2 can take only from this host.
    pub async fn set_max(&self, max: Option<u32>) -> Result<(), Error> {
        self.require_etcd()?;
        self.update_record(|record| Ok(Record { max, ..record })).await?;
        match &self.v2 {
            Some(locksmith) => locksmith.set_max(max.unwrap_or(self.own_max)).await,
            None => Ok(()),
        }
    }

    /// Whether it did, which it does not for a committed slot unless its host `may_be_down`.
    pub async fn free(&self, holder: &Holder, may_be_down: bool) -> Result<bool, Error> {
        // Looked at again under the compare-and-swap, as the host may commit meanwhile.
        let without = |record: Record| match record.holder(&holder.token) {
            Some(held) if held.committed && !may_be_down => Err(Error::Refused(Refusal::Held)),
            _ => Ok(record.without(&holder.token)),
        };
        match self.update_record(without).await {
            Err(Error::Refused(_)) => return Ok(false),
            other => other?,
        }
        self.update_counter(|counter| Ok(counter.unlock(&holder.id).unwrap_or(counter))).await.map(|()| true)
    }

    /// A slot by hand, past the queue: v3 and then v2, as daemons take them.
    pub async fn lock(&self, holder: &Holder) -> Result<(), Error> {
        if let Some(semaphore) = &self.v3 {
            let mut is_repeat = false;
            loop {
                let view = semaphore.read(None).await?;
                if is_repeat && view.record.holder(&holder.token).is_some() {
                    break;
                }
                self.as_counter(&view).lock(&holder.id)?;
                let mut record = view.record.clone();
                record.holders.push(Holder { max: self.own_max, ..holder.clone() });
                is_repeat = true;
                if semaphore.write(&view.write(record), None).await? {
                    break;
                }
            }
        }
        let was_tried = std::cell::Cell::new(false);
        let take = |counter: Counter| match was_tried.replace(true) && counter.holders().contains(&holder.id) {
            // The first try landed, and its reply was lost.
            true => Ok(counter),
            false => Ok(counter.lock(&holder.id)?),
        };
        let taken = self.update_counter(take).await;
        if matches!(taken, Err(Error::Refused(_))) {
            self.update_record(|record| Ok(record.without(&holder.token))).await?;
        }
        taken
    }

    pub async fn unlock(&self, id: &HostId) -> Result<(), Error> {
        self.counter().await?.unlock(id)?;
        self.update_counter(|counter| Ok(counter.unlock(id).unwrap_or(counter))).await?;
        self.update_record(|mut record| {
            record.holders.retain(|holder| holder.id != *id);
            Ok(record)
        })
        .await
    }

    /// The group as locksmith would show it, where a pause is a limit of 0.
    pub async fn counter(&self) -> Result<Counter, Error> {
        match (&self.v2, &self.v3) {
            (Some(locksmith), None) => Ok(locksmith.read().await?.counter),
            _ => Ok(self.as_counter(&self.view().await?)),
        }
    }

    /// As locksmith sets it: on v2, any number, and over a pause.
    pub async fn set_counters_max(&self, max: i64) -> Result<(), Error> {
        let limit = u32::try_from(max.max(0)).unwrap_or(u32::MAX);
        self.update_record(|record| Ok(Record { max: Some(limit), ..record })).await?;
        self.update_counter(|counter| Ok(counter.with_max(max))).await?;
        match &self.v2 {
            Some(locksmith) if max > 0 => locksmith.forget_pause().await,
            _ => Ok(()),
        }
    }

    fn as_counter(&self, view: &View) -> Counter {
        let max = if view.pause().is_some() { 0 } else { self.limit(view).into() };
        let mut holders: Vec<_> = view.record.holders.iter().map(|holder| holder.id.clone()).collect();
        holders.sort();
        Counter { semaphore: max - holders.len() as i64, max, holders: Some(holders) }
    }

    fn require_etcd(&self) -> Result<(), Error> {
        if self.group.via == Via::FleetLock { Err(Error::NotInFleetLock) } else { Ok(()) }
    }

    async fn update_record(&self, change: impl Fn(Record) -> Result<Record, Error>) -> Result<(), Error> {
        let Some(semaphore) = &self.v3 else { return Ok(()) };
        loop {
            let view = semaphore.read(None).await?;
            if semaphore.write(&view.write(change(view.record.clone())?), None).await? {
                return Ok(());
            }
        }
    }

    async fn update_counter(&self, change: impl Fn(Counter) -> Result<Counter, Error>) -> Result<(), Error> {
        let Some(locksmith) = &self.v2 else { return Ok(()) };
        loop {
            let seen = locksmith.read().await?;
            if locksmith.write(&change(seen.counter.clone())?, &seen).await? {
                return Ok(());
            }
        }
    }
}
