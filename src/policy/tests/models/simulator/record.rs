//! Keeps each host's history as its daemon does, and compares it with what the host really did.

use std::collections::BTreeMap;

use jiff::Timestamp;
use policy::history::{AttemptOutcome, Entry, History, LifecycleSnapshot, Milestone};
use policy::ids::{BootId, Token};
use policy::lifecycle::{Event, Lifecycle};
use policy::updates::Versions;

use super::violation::{Promise, Violation};
use super::world::{Bug, World};

#[derive(Default)]
pub struct Recorder {
    /// Unlike the wall clock, it never jumps, so times can be compared.
    pub now: Timestamp,
    history: History,
    /// What a full disk still has, while the history in memory moves on.
    on_full_disk: Option<History>,
    has_lost_a_write: bool,
    /// Entries that are still to be checked.
    ended: Vec<Entry>,
    /// Each boot has a kernel of its own, which is named after it.
    boots: Vec<(BootId, Timestamp)>,
    slots_taken: BTreeMap<Token, Timestamp>,
    accepted_calls: Vec<Call>,
    keeps_first_kernel: bool,
}

struct Call {
    run: Token,
    boot: BootId,
    time: Timestamp,
}

impl Recorder {
    pub fn new(boot: &BootId, bug: Option<Bug>) -> Self {
        Self {
            boots: vec![(boot.clone(), Timestamp::UNIX_EPOCH)],
            keeps_first_kernel: bug == Some(Bug::StaleKernel),
            ..Self::default()
        }
    }

    pub fn note_boot(&mut self, boot: &BootId) {
        self.boots.push((boot.clone(), self.now));
    }

    pub fn note_slot(&mut self, run: &Token) {
        self.slots_taken.entry(run.clone()).or_insert(self.now);
    }

    pub fn note_call(&mut self, run: &Token, boot: &BootId) {
        self.accepted_calls.push(Call {
            run: run.clone(),
            boot: boot.clone(),
            time: self.now,
        });
    }

    pub fn lose_what_is_unsaved(&mut self) {
        if let Some(saved) = self.on_full_disk.take() {
            self.has_lost_a_write |= saved != self.history;
            self.history = saved;
        }
    }

    pub fn follow(&mut self, daemon: &Lifecycle, events: &[Event], is_disk_full: bool) {
        let saved = self.on_full_disk.take();
        self.on_full_disk = is_disk_full.then(|| saved.unwrap_or_else(|| self.history.clone()));
        let (boot, booted) = self.boots.last().unwrap();
        let milestones = self.history.follow(&LifecycleSnapshot {
            state: daemon.state(),
            status: &daemon.status(&Versions::default()),
            events,
            kernel: if self.keeps_first_kernel {
                &self.boots[0].0
            } else {
                boot
            },
            booted: *booted,
            is_outside_windows: false,
            now: self.now,
        });
        for milestone in milestones {
            if let Milestone::Ended(entry) = milestone {
                self.ended.push(entry);
            }
        }
    }

    /// When the boot after the one with `kernel` began.
    fn boot_after(&self, kernel: &str) -> Option<Timestamp> {
        let mut from_it = self.boots.iter().skip_while(|(boot, _)| **boot != *kernel);
        from_it.nth(1).map(|(_, began)| *began)
    }

    fn check(&self, entry: &Entry) -> Result<(), Violation> {
        let demand = |holds, what| Promise::TrueRecord.demands(holds, what);
        let call = self.accepted_calls.iter().find(|it| it.run == entry.run);
        if entry.outcome == AttemptOutcome::Aborted {
            let has_rebooted = call.is_some_and(|it| self.boot_after(&it.boot).is_some());
            return demand(!has_rebooted, "a reboot is on record as aborted");
        }
        if entry.outcome != AttemptOutcome::Rebooted && entry.time_of_boot().is_none() {
            return Ok(());
        }
        let next_boot = self.boot_after(entry.kernel_before.as_deref().unwrap_or_default());
        demand(
            next_boot.is_some() && entry.kernel_before != entry.kernel_after,
            "a reboot is on record with no new kernel",
        )?;
        demand(
            entry
                .time_of_boot()
                .is_some_and(|back| Some(back) >= next_boot && back <= self.now),
            "a host is on record as back before it had booted",
        )?;
        let Some(call) = call else { return Ok(()) };
        demand(
            entry.kernel_before.as_deref() == Some(&*call.boot),
            "the kernel on record is not the one that ran at the call",
        )?;
        demand(
            (self.slots_taken[&entry.run]..=call.time).contains(&entry.time()),
            "a reboot is dated before its slot, or after its call",
        )
    }

    fn has_every_reboot(&self) -> bool {
        self.accepted_calls.iter().all(|call| {
            let mut reboots = self
                .history
                .entries
                .iter()
                .filter(|it| it.time_of_boot().is_some());
            reboots.any(|it| it.kernel_before.as_deref() == Some(&*call.boot))
        })
    }
}

impl World {
    pub fn check_new_entries(&mut self) -> Result<(), Violation> {
        for recorder in self.hosts.iter_mut().filter_map(|it| it.recorder.as_mut()) {
            for entry in std::mem::take(&mut recorder.ended) {
                super::trace::trace(format_args!("on record: {entry:?}"));
                recorder.check(&entry)?;
            }
        }
        Ok(())
    }

    /// Nothing can keep an entry that found the disk full, and whose daemon then died.
    pub fn check_that_no_reboot_is_missing(&self) -> Result<(), Violation> {
        let mut recorders = self.living().filter_map(|it| it.recorder.as_ref());
        Promise::TrueRecord.demands(
            recorders.all(|it| it.has_lost_a_write || it.has_every_reboot()),
            "a reboot is not on record",
        )
    }
}
