//! What a store must offer to hold rebootd's own lock. etcd v3 and the Kubernetes API both do.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use policy::ids::{GroupName, HostKey, HostName, NodeUid, Token};
use policy::lock::recovery::Position;
use policy::lock::{Holder, Progress, Record, Revision, View, Wake, Write};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::Error;
use crate::config::fleet_settings::StoredFiles;
use crate::sys::versioned;

/// Stores one group's record and queue. All decisions are left to the policy.
#[async_trait(?Send)]
pub trait GroupStore {
    /// Reads the group, with the place of `waiter` if it is in the queue. The read is linearizable,
    /// except that a waiter may get the change that ended its last `watch`.
    async fn read(&self, waiter: Option<&Holder>) -> Result<View, Error>;

    /// The record as it was at `revision`. `None` if the store does not have that part of its
    /// history.
    async fn read_past(&self, revision: Revision) -> Result<Option<View>, Error>;

    /// A compare-and-swap against `view`, which must be the latest read. It also takes `writer` out
    /// of the queue. `None` does not prove that the write had no effect, so the caller reads again.
    async fn swap(
        &self,
        view: &View,
        write: &Write,
        writer: Option<&Holder>,
    ) -> Result<Option<Position>, Error>;

    async fn join_queue(&self, me: &Holder) -> Result<(), Error>;

    /// For a daemon that stops. A store whose places expire together and soon need do nothing.
    async fn leave_queue(&self, _token: &Token) -> Result<(), Error> {
        Ok(())
    }

    /// Returns once what `wake` selects may have changed since `view`. Meanwhile, it keeps `me` in
    /// the queue.
    async fn watch(&self, me: &Holder, view: &View, wake: &Wake) -> Result<(), Error>;

    /// Stores what a holder is doing, unless it has lost its slot.
    async fn publish(&self, token: &Token, progress: &Progress) -> Result<(), Error>;

    /// Each holder's last report. One that cannot be decoded is left out, because a newer daemon
    /// may name a phase that this version lacks.
    async fn progress(&self) -> Result<BTreeMap<Token, Progress>, Error>;

    async fn queue(&self) -> Result<QueueListing, Error>;

    /// Every group in which a slot has ever been held or awaited.
    async fn groups(&self) -> Result<Vec<GroupName>, Error>;

    /// The record of any group, which is empty if the group has none.
    async fn record_of(&self, group: &GroupName) -> Result<Record, Error>;

    /// Tests that a host could do all of the above, and changes nothing.
    async fn probe(&self) -> Result<(), Error>;
}

/// Stores the values beside the groups' records, each with a compare-and-swap of its own.
#[async_trait(?Send)]
pub trait DocumentStore {
    /// A linearizable read.
    async fn get(&self, key: &Key) -> Result<Document, Error>;

    /// Replaces the value, or clears it. Returns the new version, or `None` if the value has
    /// changed since `before`.
    async fn put(
        &self,
        key: &Key,
        value: Option<Vec<u8>>,
        before: &Document,
    ) -> Result<Option<Document>, Error>;

    /// Removes all that is stored under the key. Only an operator may have the right to.
    async fn delete(&self, key: &Key) -> Result<(), Error>;

    /// Visits the inventory of one group or of all, with one page of it in memory at a time.
    async fn each_host(
        &self,
        group: Option<&GroupName>,
        visit: &mut dyn FnMut(Document),
    ) -> Result<(), Error>;

    /// Visits the present value, and then each new one. It keeps one watch open, and sends no
    /// request meanwhile. It returns `Ok` when the server has closed a watch in the ordinary way.
    async fn follow(&self, key: &Key, visit: &dyn Fn(Document)) -> Result<(), Error>;

    /// Whether these credentials could write the key. It changes nothing.
    async fn may_write(&self, key: &Key) -> Result<bool, Error>;

    /// Where the key is stored, as [`Document::place`] says it.
    fn place_of(&self, key: &Key) -> String;

    /// Brings [`crate::sys::store_clock`] up to date, unless it was read within `max_age`.
    async fn read_clock(&self, max_age: Duration);
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    FleetPause,
    Claims,
    AuditLog,
    ArchiveHead,
    /// By its place in the ring.
    ArchivePage(u64),
    /// A host's record in the inventory.
    Host(GroupName, HostKey),
    /// What concerns the inventory as a whole.
    Inventory,
    /// What later groups need to know of this one.
    Summary(GroupName),
    Announcements(GroupName),
    /// Those that concern every group.
    FleetAnnouncements,
    Inbox(HostKey),
    RecentRequests,
    Approvals(GroupName),
    Settings,
}

impl Key {
    /// Whether it is stored where hosts may read, but not write.
    pub fn is_for_operators(&self) -> bool {
        matches!(
            self,
            Self::Inbox(_) | Self::RecentRequests | Self::Approvals(_) | Self::Settings
        )
    }
}

/// The value of [`Key::Settings`]. In Kubernetes each file is a key of the ConfigMap, so that other
/// tools can write it.
#[derive(Default, Serialize, Deserialize)]
pub struct StoredSettings {
    pub files: StoredFiles,
    /// The tool that the ConfigMap's label names as its manager.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manager: Option<String>,
}

/// One read of a [`Key`].
#[derive(Clone, Default)]
pub struct Document {
    pub value: Option<Vec<u8>>,
    /// The store's own mark of this version. `None` if the store has nothing under the key.
    pub version: Option<String>,
    /// How often it has been written since it was created.
    pub writes: i64,
    /// Where it is stored, for messages.
    pub place: String,
    /// A write keeps what the document that it replaces has here.
    pub provenance: Provenance,
}

/// What the Kubernetes API knows of a host's record. etcd keeps none of it.
#[derive(Clone, Default, PartialEq)]
pub struct Provenance {
    /// An admission policy lets no other node write the record.
    pub author: Option<HostName>,
    /// The garbage collector deletes the record with this Node, which has the author's name.
    pub node: Option<NodeUid>,
}

#[derive(Default)]
pub struct QueueListing {
    /// The first waiters, in order.
    pub names: Vec<HostName>,
    pub count: usize,
    /// More hosts may be waiting than the store lists.
    pub is_full: bool,
}

impl Document {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        let decoded = self
            .value
            .as_deref()
            .map(versioned::decode_shared)
            .transpose();
        decoded.map_err(|problem| Error::Record {
            place: self.place.clone(),
            problem,
        })
    }
}

impl dyn DocumentStore + '_ {
    pub async fn read<T: DeserializeOwned + Default>(&self, key: &Key) -> Result<T, Error> {
        Ok(self.get(key).await?.decode()?.unwrap_or_default())
    }

    /// Applies `change` by compare-and-swap until it succeeds. If it returns `None`, the key is
    /// deleted. A value that cannot be read is never overwritten.
    pub async fn update<T: Serialize + DeserializeOwned>(
        &self,
        key: &Key,
        change: impl Fn(Option<T>) -> Option<T>,
    ) -> Result<(), Error> {
        self.update_as(key, &Provenance::default(), change).await
    }

    /// The same for a value that belongs to a host.
    pub async fn update_as<T: Serialize + DeserializeOwned>(
        &self,
        key: &Key,
        provenance: &Provenance,
        change: impl Fn(Option<T>) -> Option<T>,
    ) -> Result<(), Error> {
        loop {
            let before = Document {
                provenance: provenance.clone(),
                ..self.get(key).await?
            };
            let value = change(before.decode()?).map(|it| versioned::encode(&it));
            let value = value.transpose()?;
            if value == before.value || self.put(key, value, &before).await?.is_some() {
                return Ok(());
            }
        }
    }
}
