//! What the event loop tells its jobs after each step. Only the loop writes it.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use policy::alarms::stall::Readiness;
use policy::ids::{GateName, Token};
use policy::lifecycle::{HostStatus, Lifecycle, Run, Stage};
use policy::lock::Group;
use policy::phase::Phase;
use policy::requests::RequestLog;
use policy::triggers::Triggers;
use policy::updates::Version;

use super::context::Context;
use crate::sys::clock;

#[derive(Clone, Default, PartialEq)]
pub struct Snapshot {
    pub status: HostStatus,
    pub phase_since: Timestamp,
    /// Since when a reboot has been needed, if it is still wanted.
    pub wanted_since: Option<Timestamp>,
    pub run: Option<Token>,
    /// What asked for the present run. Empty if there is none.
    pub cause_of_run: String,
    /// See [`Run::has_failed`].
    pub has_failed: bool,
    pub is_rejoining: bool,
    pub awaits_jobs: bool,
    pub readiness: Readiness,
    pub aborts: u32,
    /// The slot that the host holds, if it is in rebootd's own lock.
    pub slot: Option<(Group, Token)>,
    pub waived_gates: BTreeSet<GateName>,
    pub triggers: Triggers,
    /// What the updates among the triggers would change.
    pub staged: Option<Version>,
    pub requests: RequestLog,
    pub files: SettingsFiles,
}

/// How the settings in the files stand.
#[derive(Clone, Default, PartialEq)]
pub struct SettingsFiles {
    /// Why they do not load.
    pub problem: Option<String>,
    /// The daemon has failed to load them, and has not loaded them since.
    pub is_stale: bool,
}

/// Converting an uptime gives a slightly different time each time, which must not count as a change.
const CONVERSION_ERROR: SignedDuration = SignedDuration::from_secs(2);

impl Context {
    pub fn status_of(&self, lifecycle: &Lifecycle) -> HostStatus {
        let mut status = lifecycle.status(&self.versions.borrow());
        if let Some(need) = lifecycle.state().need {
            let now = clock::time();
            let since = now
                .checked_sub(clock::now().since(need.since))
                .unwrap_or(now);
            let known = self.history.borrow().history.needed_since();
            let known = known.filter(|it| it.duration_since(since).abs() < CONVERSION_ERROR);
            let since = known.unwrap_or(since);
            let allowed = lifecycle.deadline().map(|it| it.since(need.since));
            status.needed_since = Some(since);
            status.deadline = allowed.and_then(|it| since.checked_add(it).ok());
        }
        status
    }

    pub fn take_snapshot(&self, lifecycle: &Lifecycle, files: &SettingsFiles) {
        let now = clock::time();
        let state = lifecycle.state();
        let status = self.status_of(lifecycle);
        let run = state.run.as_ref();
        let slot = run.and_then(|run| Some((run.group.clone()?, run.token.clone())));
        let stored_since =
            (self.history.borrow().history.current.as_ref()).map(|it| it.phase_since);
        let old = self.snapshot().clone();
        let is_same_phase = old.status.phase == status.phase && !old.status.reason.is_empty();
        let new = Snapshot {
            phase_since: stored_since.unwrap_or(if is_same_phase { old.phase_since } else { now }),
            wanted_since: state.triggers.cause().and(status.needed_since),
            has_failed: run.is_some_and(Run::has_failed),
            run: run.map(|run| run.token.clone()),
            cause_of_run: run.map(|run| run.cause.clone()).unwrap_or_default(),
            is_rejoining: lifecycle.is_rejoining(),
            awaits_jobs: run.is_some_and(|run| run.stage == Stage::AwaitingJobs),
            readiness: lifecycle.readiness(),
            aborts: state.aborts,
            slot: slot.filter(|(group, _)| {
                group.backend.names_its_holders() && status.phase != Phase::Queued
            }),
            waived_gates: state.waived_gates.clone(),
            triggers: state.triggers.clone(),
            staged: state.staged_changes(),
            requests: state.requests.clone(),
            files: files.clone(),
            status,
        };
        crate::sys::channel::set(&self.snapshots, new);
    }
}
