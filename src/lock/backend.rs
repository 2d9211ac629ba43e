//! What every kind of lock does for the daemon, and what it is given to do that.

use async_trait::async_trait;

use super::etcd::Etcd;
use super::memory::{LastRead, LockMemory, Source};
use crate::config::Config;
use crate::policy::lifecycle::NoticeKind;
use crate::policy::lock::recovery::{Repair, Role, Snapshot};
use crate::policy::lock::{Backend, Goal, Group, Holder, LockOutcome, Record};

/// One kind of lock.
#[async_trait(?Send)]
pub trait LockBackend {
    /// Acquires, commits, releases or watches a slot, as `goal` says.
    ///
    /// It may be dropped at any point and run again, and a write that got no answer may have
    /// applied.
    async fn run(&self, goal: &Goal) -> anyhow::Result<LockOutcome>;

    /// After the settings have come to name other addresses: whether the slot is to be found at
    /// those too.
    async fn has_slot(&self) -> anyhow::Result<bool>;
}

/// What a lock tells the daemon, and asks of it.
#[async_trait(?Send)]
pub trait Observer {
    fn waiting(&self, reason: String);

    fn notify(&self, kind: NoticeKind, message: String);

    /// This host is the first waiter, and so reports on these holders.
    fn is_first_behind(&self, holders: &[Holder]);

    /// Returns once one of the holders' Nodes is deleted.
    async fn await_deleted_holder(&self, record: &Record) -> Holder;
}

/// One host and one group, for the length of one task.
#[derive(Clone, Copy)]
pub struct Session<'a> {
    pub config: &'a Config,
    pub etcd: &'a Etcd,
    pub group: &'a Group,
    /// This host as it would stand in the record.
    pub me: &'a Holder,
    pub memory: &'a LockMemory,
    pub observer: &'a dyn Observer,
}

/// These serve the backends that can tell when etcd has lost data. `api` is `V2` or `V3`, even on
/// both.
impl Session<'_> {
    pub(super) fn last_read(&self, api: Backend) -> Option<LastRead> {
        self.memory.last_read(&self.source(api))
    }

    /// `last`, unless it was of another lock than `now` is.
    pub(super) fn comparable(
        &self,
        api: Backend,
        last: Option<LastRead>,
        now: &Snapshot,
    ) -> Option<LastRead> {
        last.filter(|last| last.is_comparable_with(&self.source(api), &self.me.token, now))
    }

    pub(super) fn note_read(&self, api: Backend, snapshot: Snapshot) {
        self.memory.note_read(LastRead {
            source: self.source(api),
            run: self.me.token.clone(),
            snapshot,
        });
    }

    /// Whether `now` has the slot of `me`, or continues the history of the last read.
    ///
    /// The cluster's ID alone proves nothing, as all lone members with default settings have the
    /// same.
    pub(super) fn is_same_lock(&self, api: Backend, me: &Holder, now: &Snapshot) -> bool {
        now.slot_of(me).is_some()
            || self
                .last_read(api)
                .is_some_and(|last| now.follows(&last.snapshot))
    }

    pub(super) fn role<'a>(
        &self,
        goal: &Goal,
        me: &'a Holder,
        last: Option<&LastRead>,
        now: &Snapshot,
    ) -> Role<'a> {
        if goal.is_a_holders() {
            Role::Holder(me)
        } else if *goal != Goal::Audit && last.is_some_and(|last| last.run == self.me.token) {
            Role::Waiter
        } else {
            Role::Idle {
                finds_finished_slot: self.finished_slot(&now.holders).is_some(),
            }
        }
    }

    /// A slot of this host's from a reboot that it has finished, which only a restore can have
    /// brought back.
    pub(super) fn finished_slot<'a>(&self, holders: &'a [Holder]) -> Option<&'a Holder> {
        // A disk that was cloned in the middle of a reboot knows the token, but has another name.
        let is_own = |held: &&Holder| {
            held.id == self.me.id && held.name == self.me.name && held.token != self.me.token
        };
        holders
            .iter()
            .filter(is_own)
            .find(|held| self.memory.is_finished(&held.token))
    }

    pub(super) fn report_loss(&self, repair: &Repair) {
        let mut message = match &repair.pause {
            Some(reason) => format!("pausing the group: {reason}"),
            None => "etcd has lost data, as after a restore or a rebuild".to_owned(),
        };
        if repair.put_back.is_some() {
            message = format!("put this host's slot back; {message}");
        }
        self.observer.notify(NoticeKind::LockDataLost, message);
    }

    /// Before a wait, which a reboot or a crash may end.
    pub(super) fn begin_waiting(&self, reason: String) {
        self.memory.save();
        self.observer.waiting(reason);
    }

    fn source(&self, api: Backend) -> Source {
        Source::new(api, self.group, self.etcd.urls())
    }
}
