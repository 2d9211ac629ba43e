//! Writes this host's own record in the inventory.

use std::cell::{Cell, RefCell};

use super::handle::Fleet;
use crate::lock::{Document, Error, Key, Listing, LockMemory};
use crate::policy::fleet::inventory::HostRecord;
use crate::sys::versioned;

#[derive(Default)]
pub struct RecordWriter {
    /// What this daemon last stored, so that the next write needs no read.
    last: RefCell<Option<(Key, Document)>>,
    has_written: Cell<bool>,
    has_twin: Cell<bool>,
}

impl RecordWriter {
    pub fn has_written(&self) -> bool {
        self.has_written.get()
    }

    pub async fn write(
        &self,
        fleet: &Fleet,
        memory: &LockMemory,
        mut record: HostRecord,
    ) -> Result<(), Error> {
        let key = Key::Host(record.group.clone(), record.key.clone());
        if self.is_stored(&key, &record) {
            return Ok(());
        }
        let earlier = memory.listing();
        let mut known = self.last.take().filter(|(last, _)| *last == key);
        let stored = loop {
            let before = if let Some((_, document)) = known.take() {
                document
            } else {
                let found = fleet.store.get(&key).await?;
                self.look_for_twin(&found, &record, earlier.as_ref());
                found
            };
            record.has_twin = self.has_twin.get();
            let value = versioned::encode(&record)?;
            if let Some(stored) = fleet.store.put(&key, Some(value), &before).await? {
                break stored;
            }
        };
        self.has_written.set(true);
        if let Some(earlier) =
            earlier.filter(|it| (&it.group, &it.key) != (&record.group, &record.key))
        {
            clear_earlier_record(fleet, earlier, &record).await?;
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

    /// Whether the last write differed only in its times, as after a failure that has passed.
    fn is_stored(&self, key: &Key, record: &HostRecord) -> bool {
        let last = self.last.borrow();
        let last = last.as_ref().filter(|(last, _)| last == key);
        let stored = last.and_then(|(_, document)| document.decode::<HostRecord>().ok()?);
        stored.is_some_and(|stored| {
            *record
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
