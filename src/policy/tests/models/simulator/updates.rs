//! An updater that stages its updates locked, as Zincati does.

use policy::ids::{Token, UpdateId};
use policy::lifecycle::{Input, Lifecycle, RebootPlan, Run, Upkeep};
use policy::triggers::{Source, TriggerChange};
use policy::updates::{self, Update, Updates, Version};

use super::host::Power;
use super::trace::trace;
use super::violation::{Promise, Violation};
use super::world::{Bug, World};

const KIND: updates::Updater = updates::Updater::Ostree;

#[derive(Default)]
pub struct Updater {
    /// It has ever staged something.
    is_in_use: bool,
    pub staged: Option<Update>,
    booted: UpdateId,
    /// The run that took the host down, and the update that its last call was for.
    called_for: Option<(Token, UpdateId)>,
}

impl Updater {
    pub fn report(&self) -> Option<TriggerChange> {
        self.is_in_use.then(|| match self.staged.clone() {
            Some(update) => TriggerChange::Staged(KIND, update),
            None => TriggerChange::Cleared(Source::Updater(KIND)),
        })
    }

    /// Unlocks the update of `order`. Returns `false` if another one is staged.
    pub fn prepare(&mut self, order: &RebootPlan, bug: Option<Bug>) -> bool {
        let is_allowed = order.allows(KIND, self.staged.as_ref());
        if let Some(staged) = &mut self.staged
            && is_allowed
            && order.updates.contains_key(&KIND)
        {
            staged.is_locked = bug == Some(Bug::SkippedUnlock);
        }
        is_allowed
    }

    pub fn note_call(&mut self, run: Option<&Run>) {
        self.called_for =
            run.and_then(|run| Some((run.token.clone(), run.updates.get(&KIND)?.id.clone())));
    }

    /// What an orderly shutdown does.
    pub fn finalize(&mut self, falls_back: bool) {
        if let Some(update) = self.staged.take().filter(|it| !it.is_locked && !falls_back) {
            self.booted = update.id;
        }
    }

    pub fn has_booted(&self, updates: &Updates) -> bool {
        updates.values().all(|update| update.id == self.booted)
    }

    pub fn has_missed(&self, run: &Token) -> bool {
        (self.called_for.as_ref()).is_some_and(|(token, id)| token == run && *id != self.booted)
    }

    pub fn is_unlocked(&self) -> bool {
        self.staged.as_ref().is_some_and(|it| !it.is_locked)
    }
}

impl World {
    pub fn change_update(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        if self.healed || host.daemon.is_none() {
            return;
        }
        let version = self.rng.u64(..).to_string();
        host.updater.staged = match self.rng.u8(..8) {
            0 | 1 => Some(Update {
                id: version.as_str().into(),
                version: Version {
                    os: Some(version),
                    ..Version::default()
                },
                is_locked: true,
                ..Update::default()
            }),
            2 => None,
            _ => return,
        };
        host.updater.is_in_use = true;
        // The daemon may still learn of this on the way down, and then need not expect the old one.
        if host.power == Power::GoingDown {
            host.updater.called_for = None;
        }
        trace(format_args!(
            "-- host{index} has staged {:?}",
            host.updater.staged
        ));
    }

    /// A crash would apply such an update, so its daemon must have stored that it is to lock it again.
    pub fn check_unlocked_update(&self, index: usize) -> Result<(), Violation> {
        let host = &self.hosts[index];
        let is_noted =
            || (host.disk.as_ref()).is_some_and(|state| !state.unlocked_updates.is_empty());
        Promise::Updates.demands(
            !host.updater.is_unlocked() || is_noted(),
            "an unlocked update is forgotten",
        )
    }

    pub fn run_upkeep(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        if let Some(Upkeep::LockUpdates(_)) = host.daemon.as_ref().and_then(Lifecycle::upkeep) {
            if let Some(staged) = &mut host.updater.staged {
                staged.is_locked |= self.bug != Some(Bug::SkippedRelock);
            }
            host.deliver(Input::UpdatesLocked);
        }
    }
}
