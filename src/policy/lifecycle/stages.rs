//! Moves between stages: entering one, running out of time, aborting and finishing.

use std::time::Duration;

use super::{
    ABORTS_TO_PARK, Abort, Backoff, Call, DrainMode, LastSteps, Lifecycle, NoticeKind, OnTimeout, OnVolumeTimeout,
    Proof, Stage,
};
use crate::policy::drain::Scope;

const PARKED_FOR: Duration = Duration::from_secs(24 * 60 * 60);
const COMMITTED_RETRY: Duration = Duration::from_secs(5);

impl Lifecycle {
    pub(super) fn enter(&mut self, stage: Stage) {
        self.reset_task();
        let Some(run) = &mut self.state.run else { return };
        run.stage = stage;
        while let Some(next) = run.skip_to() {
            run.stage = next;
        }
        run.deadline = match run.stage {
            Stage::Preparing => Some(self.now + self.rules.drain_timeout),
            // One deadline spans the way from the slot to an empty node.
            Stage::Cordoning | Stage::Draining => run.deadline.or(Some(self.now + self.rules.drain_timeout)),
            Stage::Detaching => Some(self.now + self.rules.volumes.timeout + self.rules.volumes.delay),
            Stage::Recovering => Some(self.now + self.rules.settle),
            Stage::Settling if run.baseline.is_none() => Some(self.now + self.rules.settle),
            _ => None,
        };
        if run.group.is_none() && run.stage.frees_the_slot() {
            self.finish();
        }
    }

    pub(super) fn reset_task(&mut self) {
        (self.last_steps, self.failures, self.retry_at, self.waiting_for) = (LastSteps::Check, 0, None, None);
    }

    /// A new boot while holding a slot, planned or not.
    pub(super) fn verify(&mut self) {
        let Some(run) = &mut self.state.run else { return };
        let how = if run.call == Call::NotMade { "without rebootd's call" } else { "as asked" };
        run.abort = None;
        self.notify(NoticeKind::Booted, format!("the host rebooted {how}; verifying its return"));
        self.enter(Stage::Locating);
    }

    pub(super) fn abort(&mut self, abort: Abort) {
        let Some(run) = &mut self.state.run else { return };
        if run.call != Call::NotMade {
            // The host may be going down, so nothing is undone. Earn the right to call again.
            (run.scope, run.deadline) = (Scope::Clients, None);
            self.enter(Stage::Cordoning);
            let cause = abort.cause();
            let reason = format!("{cause}; a reboot may be under way, so only `rebootd cancel --force` aborts");
            return self.retry_after(COMMITTED_RETRY, reason);
        }
        let way_back = if run.stage == Stage::Queued { Stage::Withdrawing } else { Stage::Undoing };
        let message = format!("aborting: {}", abort.cause());
        run.abort = Some(abort);
        self.notify(NoticeKind::Aborting, message);
        self.enter(way_back);
    }

    pub(super) fn finish(&mut self) {
        self.reset_task();
        self.refusals = 0;
        let Some(run) = self.state.run.take() else { return };
        self.state.last_token = Some(run.token);
        match run.abort {
            Some(Abort::Failed(cause)) => self.back_off(cause),
            Some(Abort::CalledOff(cause)) => self.notify(NoticeKind::Aborted, format!("aborted: {cause}")),
            None if run.stage.is_verifying() => self.notify(NoticeKind::Finished, "the reboot is complete"),
            None => {}
        }
    }

    fn back_off(&mut self, cause: String) {
        self.state.aborts = self.state.aborts.saturating_add(1);
        self.notify(NoticeKind::Aborted, format!("aborted: {cause}"));
        self.state.backoff = Some(Backoff { until: self.now + self.pause_after_abort(), cause });
        if self.state.aborts >= ABORTS_TO_PARK {
            self.notify(NoticeKind::Parked, self.reason());
        }
    }

    pub(super) fn pause_after_abort(&self) -> Duration {
        if self.state.aborts >= ABORTS_TO_PARK { PARKED_FOR } else { self.rules.backoff * self.state.aborts }
    }

    pub(super) fn on_deadline(&mut self) {
        match self.state.run.as_ref().map(|run| run.stage) {
            Some(Stage::Preparing | Stage::Cordoning | Stage::Draining) => self.on_drain_timeout(),
            Some(Stage::Detaching) => self.on_volume_timeout(),
            Some(Stage::Rebooting) => self.notify(NoticeKind::StillUp, self.reason()),
            Some(Stage::Recovering) => self.enter(Stage::Clearing),
            Some(Stage::Settling) => self.enter(Stage::Unmarking),
            _ => {}
        }
    }

    fn on_drain_timeout(&mut self) {
        let cause = format!("drain.timeout passed: {}", self.reason());
        let Some(run) = &mut self.state.run else { return };
        let evicting = run.stage == Stage::Draining && run.drain == Some(DrainMode::Evict);
        let (mode, remedy) = match self.rules.on_timeout {
            OnTimeout::Wait => return self.notify(NoticeKind::DrainTimedOut, format!("{cause}; waiting on")),
            OnTimeout::Delete if evicting => (DrainMode::Delete, "deleting the pods that are left"),
            OnTimeout::Reboot if evicting => (DrainMode::Waived, "rebooting with pods left"),
            _ => return self.abort(Abort::Failed(cause)),
        };
        run.drain = Some(mode);
        self.notify(NoticeKind::DrainTimedOut, format!("{cause}; {remedy}"));
        self.enter(Stage::Draining);
    }

    fn on_volume_timeout(&mut self) {
        let cause = format!("volumes.timeout passed: {}", self.reason());
        match (self.rules.volumes.on_timeout, &mut self.state.run) {
            (OnVolumeTimeout::Reboot, Some(run)) => {
                run.volumes_waived = true;
                self.notify(NoticeKind::VolumesTimedOut, format!("{cause}; going on"));
                self.leave_detaching();
            }
            _ => self.abort(Abort::Failed(cause)),
        }
    }

    /// On to the storage providers, if any are left.
    pub(super) fn leave_detaching(&mut self) {
        match &self.state.run {
            Some(run) if run.scope == Scope::Clients && run.drain != Some(DrainMode::Waived) => self.drain(Scope::All),
            _ => self.enter(Stage::Rebooting),
        }
    }

    /// Drains again, with a new deadline.
    pub(super) fn drain(&mut self, scope: Scope) {
        if let Some(run) = &mut self.state.run {
            (run.scope, run.deadline) = (scope, None);
        }
        self.enter(Stage::Draining);
    }

    /// Lowers what the return must show, and skips the present stage if that makes it moot.
    pub(super) fn lower_proof(&mut self, proof: Proof) {
        let Some(run) = &mut self.state.run else { return };
        run.proof = proof;
        if let Some(next) = run.skip_to() {
            self.enter(next);
        }
    }
}
