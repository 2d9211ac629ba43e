//! Writes this host's own record in the inventory.

use std::cell::{Cell, RefCell};

use jiff::SignedDuration;
use policy::fleet::inventory::{HEARTBEAT_INTERVAL, HostRecord};
use policy::ids::{ClusterId, NodeUid};
use policy::time::between;

use super::handle::Fleet;
use crate::lock::{Document, Error, Key, Listing, LockMemory, Provenance};
use crate::sys::versioned;

#[derive(Default)]
pub struct RecordWriter {
    /// What this daemon last stored, so that the next write needs no read.
    last: RefCell<Option<(Key, Document)>>,
    has_written: Cell<bool>,
    has_twin: Cell<bool>,
    /// The store has been seen without this daemon's last write.
    is_lost: Cell<bool>,
    /// `None` until it is known, and on a host that is no Node.
    pub membership: RefCell<Option<Membership>>,
}

/// The host's place in Kubernetes, by which its record leaves the inventory with its Node.
#[derive(Clone)]
pub struct Membership {
    pub cluster: ClusterId,
    /// `None` unless the lock is in that same cluster.
    pub node: Option<NodeUid>,
}

impl RecordWriter {
    /// Whether this daemon has written the record, and not seen it go since.
    pub fn is_listed(&self) -> bool {
        self.has_written.get() && !self.is_lost.get()
    }

    /// Watches the record that was last written, and calls `on_loss` if the store no longer has that
    /// write. It sends no request meanwhile, and returns when the watch ends.
    pub async fn watch(
        &self,
        fleet: &Fleet,
        own: &Listing,
        on_loss: impl Fn(),
    ) -> Result<(), Error> {
        let key = Key::Host(own.group.clone(), own.key.clone());

        let updated = |document: &Document| Some(document.decode::<HostRecord>().ok()??.updated);
        // Only the read with which the watch begins can show a restore. An event may just be late.
        let written_before =
            Cell::new((self.last.borrow().as_ref()).and_then(|(_, it)| updated(it)));
        let compare = |found: Document| {
            let is_restored = written_before.take() > updated(&found);
            let is_lost = |(last, _): &mut (Key, Document)| {
                *last == key && (found.value.is_none() || is_restored)
            };
            if self.last.borrow_mut().take_if(is_lost).is_some() {
                self.is_lost.set(true);
                on_loss();
            }
        };
        fleet.store.follow(&key, &compare).await
    }

    pub async fn write(
        &self,
        fleet: &Fleet,
        memory: &LockMemory,
        mut record: HostRecord,
    ) -> Result<(), Error> {
        let key = Key::Host(record.group.clone(), record.key.clone());
        let membership = self.membership.borrow().clone();
        record.cluster = membership.as_ref().map(|it| it.cluster.clone());
        let provenance = Provenance {
            author: Some(record.name.clone()),
            // A cloud deletes the Node of a machine that is powered off for its maintenance.
            node: membership
                .and_then(|it| it.node)
                .filter(|_| record.status.maintenance.is_none()),
        };
        if self.is_stored(&key, &record) {
            return Ok(());
        }
        let earlier = memory.listing();
        let was_listed =
            (earlier.as_ref()).is_some_and(|it| it.group == record.group && it.key == record.key);
        let mut known = self.last.take().filter(|(last, _)| *last == key);
        let stored = loop {
            let before = if let Some((_, document)) = known.take() {
                document
            } else {
                let found = fleet.store.get(&key).await?;
                self.look_for_twin(&found, &record, earlier.as_ref());
                found
            };
            if self.is_lost.get() || (was_listed && before.value.is_none()) {
                // Other records may be lost too, so readers must learn of it before they see this one.
                fleet.note_loss().await?;
                self.is_lost.set(false);
            }
            record.has_twin = self.has_twin.get();
            let value = versioned::encode(&record)?;
            if let Some(stored) = put(fleet, &key, value, before, &provenance).await? {
                break stored;
            }
        };
        self.has_written.set(true);
        if let Some(earlier) = earlier.filter(|_| !was_listed) {
            // A node may not touch the record that it had under another name, which leaves with that Node.
            match clear_earlier_record(fleet, earlier, &record).await {
                Err(Error::Kubernetes { problem, .. }) if problem.is_permanent() => {}
                cleared => cleared?,
            }
        }
        memory.note_listing(Listing {
            group: record.group,
            key: record.key,
            boot: record.boot,
        });
        memory.save();
        self.last.replace(Some((key, stored)));
        Ok(())
    }

    /// Whether the last write differed only in its times, as after a failure that has passed, and no heartbeat is due.
    fn is_stored(&self, key: &Key, record: &HostRecord) -> bool {
        let last = self.last.borrow();
        let last = last.as_ref().filter(|(last, _)| last == key);

        let stored = last.and_then(|(_, document)| document.decode::<HostRecord>().ok()?);
        stored.is_some_and(|stored| {
            let is_heartbeat = record.has_heartbeat()
                && between(stored.updated, record.updated) > HEARTBEAT_INTERVAL / 2;
            // It is worked out anew each time, and changes by more only with a clock.
            !is_heartbeat
                && stored.booted.duration_since(record.booted).abs() < SignedDuration::from_secs(5)
                && *record
                    == HostRecord {
                        key: record.key.clone(),
                        updated: record.updated,
                        booted: record.booted,
                        has_twin: record.has_twin,
                        ..stored
                    }
        })
    }

    /// Only another machine can have written in a boot that is not ours, while ours was running.
    fn look_for_twin(&self, found: &Document, own: &HostRecord, earlier: Option<&Listing>) {
        let Ok(Some(other)) = found.decode::<HostRecord>() else {
            return;
        };
        let is_ours = other.boot == own.boot || earlier.is_some_and(|it| it.boot == other.boot);
        if !is_ours && !other.is_stopped && other.updated > own.booted {
            self.has_twin.set(true);
        }
    }
}

/// Stores as much of `wanted` as the API allows. Some clusters let only those who may delete an object
/// change its owner, and the credentials may have another name than the host.
async fn put(
    fleet: &Fleet,
    key: &Key,
    value: Vec<u8>,
    mut before: Document,
    wanted: &Provenance,
) -> Result<Option<Document>, Error> {
    let stored = std::mem::replace(&mut before.provenance, wanted.clone());
    let with_stored_owner = Provenance {
        node: stored.node.clone(),
        ..wanted.clone()
    };
    let mut fallbacks = [with_stored_owner, stored].into_iter();
    loop {
        let written = fleet.store.put(key, Some(value.clone()), &before).await;
        let is_refused =
            matches!(&written, Err(Error::Kubernetes { problem, .. }) if problem.is_permanent());
        match fallbacks.find(|it| is_refused && *it != before.provenance) {
            Some(next) => before.provenance = next,
            None => return written,
        }
    }
}

/// Clears the record from before the host changed its group or its name. A clone remembers the
/// record of its original, which must stay while that original may be running.
async fn clear_earlier_record(
    fleet: &Fleet,
    earlier: Listing,
    own: &HostRecord,
) -> Result<(), Error> {
    let has_same_name = earlier.key == own.key;
    let key = Key::Host(earlier.group, earlier.key);
    let found = fleet.store.get(&key).await?;
    let Ok(Some(record)) = found.decode::<HostRecord>() else {
        return Ok(());
    };
    let is_ours = record.boot == own.boot
        || (record.boot == earlier.boot && (record.is_stopped || has_same_name));
    if is_ours {
        fleet.store.put(&key, None, &found).await?;
    }
    Ok(())
}
