//! One group's keys in etcd.

use crate::policy::ids::{Domain, Token};
use crate::policy::lock::{Holder, Pause, Place, Record, Revision, Versions, View, Waiter, Write};

#[derive(Clone, Default)]
pub struct Etcd {
    pub down: bool,
    pub record: Record,
    pub fleet_pause: Option<Pause>,
    pub versions: Versions,
    pub cooling_down: bool,
    /// Oldest first.
    pub queue: Vec<(Revision, Holder)>,
    revision: i64,
}

/// It differs whenever a read would.
pub type Stamp = (i64, usize, bool);

impl Etcd {
    pub fn stamp(&self) -> Stamp {
        (self.revision, self.queue.len(), self.cooling_down)
    }

    pub fn read(&self, token: &Token) -> View {
        let place = self
            .queue
            .iter()
            .find(|(_, waiter)| waiter.token == *token)
            .map(|(ticket, me)| Place {
                ticket: *ticket,
                ahead_in_domain: self.newest(ticket.0 - 1, Some(me.domain.as_ref())),
                ahead_in_group: self.newest(ticket.0 - 1, None),
                last_in_batch: (self.record.batch.as_ref())
                    .and_then(|batch| self.newest(batch.through.0, Some(Some(&batch.domain)))),
            });
        View {
            revision: Revision(self.revision),
            record: self.record.clone(),
            fleet_pause: self.fleet_pause.clone(),
            versions: self.versions,
            cooling_down: self.cooling_down,
            place,
            ..View::default()
        }
    }

    #[expect(clippy::option_option, reason = "any domain, or one that may be none")]
    fn newest(&self, through: i64, lane: Option<Option<&Domain>>) -> Option<Waiter> {
        let in_lane = |waiter: &Holder| lane.is_none_or(|domain| domain == waiter.domain.as_ref());
        let (_, waiter) = self
            .queue
            .iter()
            .rfind(|(ticket, waiter)| ticket.0 <= through && in_lane(waiter))?;
        Some(Waiter {
            key: waiter.token.to_string(),
            name: waiter.name.clone(),
        })
    }

    pub fn join(&mut self, me: Holder) {
        if self
            .queue
            .iter()
            .all(|(_, waiter)| waiter.token != me.token)
        {
            let ticket = self.next_revision();
            self.queue.push((ticket, me));
        }
    }

    pub fn apply(&mut self, write: Write, writer: &Token) {
        self.edit(|record| *record = write.record);
        self.cooling_down |= write.cooldown.is_some();
        self.queue.retain(|(_, waiter)| waiter.token != *writer);
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Record)) {
        change(&mut self.record);
        self.versions.record = self.next_revision();
    }

    pub fn pause_fleet(&mut self, pause: Option<Pause>) {
        self.fleet_pause = pause;
        self.versions.fleet_pause = self.next_revision();
    }

    pub fn is_paused(&self) -> bool {
        self.record.pause.is_some() || self.fleet_pause.is_some()
    }

    fn next_revision(&mut self) -> Revision {
        self.revision += 1;
        Revision(self.revision)
    }
}
