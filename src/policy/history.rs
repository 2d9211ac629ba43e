//! Records past reboot attempts. The gate `window` reads how long their drains took, and the gate
//! `rollout` of a later group how they ended.

use alloc::collections::{BTreeMap, VecDeque};
use core::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::ids::{BootId, Token};
use super::lifecycle::{Event, EventKind, HostStatus, RebootCall, Run, Stage, State};
use super::phase::Phase;
use super::reason::shortened;
use super::schedule::Heeded;
use super::time::{after, between};
use super::updates::package_versions;
use crate::prelude::*;

/// A holder that waits for jobs says so in the lock this often.
pub const JOB_WAIT_REPORT_INTERVAL: Duration = Duration::from_mins(1);
const OUTSIDE_WINDOWS: &str =
    "it went outside its windows after its deadline, as schedule.on_deadline says";
const MAX_ENTRIES: usize = 200;
/// As many as a node has pods, by default.
const MAX_OVERRIDES: usize = 110;
/// How many past attempts the next is estimated from.
const ATTEMPTS_TO_COMPARE: usize = 5;
/// An updater may stop reporting its update during the shutdown, so up to this long before a boot.
const LONGEST_SHUTDOWN: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// Oldest first.
    pub entries: VecDeque<Entry>,
    /// All-time counts, kept separately because old entries are dropped.
    pub totals: BTreeMap<AttemptOutcome, u64>,
    pub current: Option<Current>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_need: Option<LastNeed>,
}

/// What is known of a need, in case a boot that rebootd has no part in ends it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct LastNeed {
    boot: BootId,
    entry: Entry,
    /// When it ended with no boot.
    withdrawn: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub run: Token,
    pub cause: String,
    /// When the host joined the queue. [`Self::time`] dates the attempt.
    pub began: Timestamp,
    /// Since when the host had needed a reboot, and when that was due.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needed: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// When rebootd called for the reboot, and when it ran again after the boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub down: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub back: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_before: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_after: Option<String>,
    pub outcome: AttemptOutcome,
    /// Why the attempt was aborted, or why the host failed its return checks.
    pub detail: Option<String>,
    pub from_version: Option<String>,
    pub to_version: Option<String>,
    /// The version that the reboot was to bring, if an update named one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staged_version: Option<String>,
    /// The packages that it was to bring into use, each with its version.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    /// Each safeguard that was set aside, and on whose word.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<String>,
    /// The attempt was aborted because the window closed during its drain.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub outlasted_window: bool,
    /// The part of `draining` in which jobs ran to their end. It says nothing of the next drain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_awaiting_jobs: Option<f64>,
    /// The time that the host is down counts as `rebooting`.
    pub seconds: BTreeMap<Phase, f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Current {
    pub entry: Entry,
    pub phase: Phase,
    pub phase_since: Timestamp,
    /// When the run passed its gates. A run that gives up its slot before then has disturbed
    /// nothing, and gets no entry.
    pub started: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_wait: Option<JobWait>,
    /// See [`crate::lock::RunFacts::waits_since`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    waits_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobWait {
    Since(Timestamp),
    EndedAt(Timestamp),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AttemptOutcome {
    Rebooted,
    Aborted,
    /// The host failed its return checks, and stopped the rollout.
    Failed,
    /// The host was in maintenance, and is back in service.
    Maintained,
    /// It was only a dry run.
    Rehearsed,
    /// The host needed a reboot, and something other than rebootd rebooted it. Older daemons cannot
    /// read this, so the inventory leaves it out.
    External,
    /// The outcome was not recorded, because the daemon was killed just as the run ended.
    #[default]
    Unknown,
}

pub enum Milestone {
    Started(Entry),
    MaintenanceStarted(Entry),
    /// The run goes ahead under a waiver, which this describes.
    Waived(String),
    Ended(Entry),
}

/// The lifecycle after a step.
pub struct LifecycleSnapshot<'a> {
    pub state: &'a State,
    pub status: &'a HostStatus,
    pub events: &'a [Event],
    pub kernel: &'a str,
    pub booted: Timestamp,
    /// No window is open, if the host has any.
    pub is_outside_windows: bool,
    pub now: Timestamp,
}

impl LifecycleSnapshot<'_> {
    /// An entry for what begins now.
    fn new_entry(&self, run: Token, cause: String) -> Entry {
        Entry {
            run,
            cause,
            began: self.now,
            needed: self.status.needed_since,
            deadline: self.status.deadline,
            from_version: self.status.os_version.clone(),
            kernel_before: Some(self.kernel.to_owned()),
            ..Entry::default()
        }
    }

    /// `entry`, with what the host runs now.
    fn ended(&self, entry: Entry) -> Entry {
        Entry {
            to_version: self.status.os_version.clone(),
            kernel_after: Some(self.kernel.to_owned()),
            ..entry
        }
    }
}

impl History {
    pub fn follow(&mut self, snapshot: &LifecycleSnapshot<'_>) -> Vec<Milestone> {
        let (run, status) = (snapshot.state.run.as_ref(), snapshot.status);
        let (phase, now) = (status.phase, snapshot.now);
        self.follow_need(snapshot);
        if let Some(current) = &mut self.current {
            let overrides = snapshot
                .events
                .iter()
                .filter(|it| it.kind == EventKind::Overridden);
            for event in overrides {
                current.entry.add_override(&event.message);
            }
            current.entry.outlasted_window |=
                (snapshot.events.iter()).any(|it| it.kind == EventKind::WindowClosed);
        }
        let is_over = |current: &mut Current| run.is_none_or(|run| run.token != current.entry.run);
        let ended = self
            .current
            .take_if(is_over)
            .and_then(|current| self.close(current, snapshot));
        let mut milestones = Vec::from_iter(ended.map(Milestone::Ended));
        milestones.extend(self.note_rehearsal(snapshot).map(Milestone::Ended));
        let Some(run) = run else { return milestones };

        let current = self.current.get_or_insert_with(|| {
            let entry = snapshot.new_entry(run.token.clone(), run.cause.clone());
            let keeps_rank = !snapshot.state.queues_last && !run.is_for_maintenance();
            let waits_since = entry.needed.filter(|_| keeps_rank);
            Current {
                entry,
                phase,
                phase_since: now,
                started: None,
                job_wait: None,
                waits_since,
            }
        });
        current.entry.follow_reboot(run, snapshot);
        if current.phase != phase {
            current.end_phase(now);
            current.phase = phase;
        }
        current.follow_job_wait(run.stage == Stage::AwaitingJobs, now);
        if run.stage == Stage::Maintenance {
            current.entry.outcome = AttemptOutcome::Maintained;
        }
        if let Some(failure) = &run.failure {
            current.entry.outcome = AttemptOutcome::Failed;
            current.entry.detail = Some(shortened(failure));
        }
        let is_waiting = run.stage.precedes_admission() || run.stage == Stage::Withdrawing;
        if current.started.is_none() && !is_waiting && run.abort.is_none() {
            current.started = Some(now);
            let started = if run.is_for_maintenance() {
                Milestone::MaintenanceStarted
            } else {
                Milestone::Started
            };
            milestones.extend(
                run.stage
                    .is_outbound()
                    .then(|| started(current.entry.clone())),
            );
        }
        let is_under_way = current.started.is_some() && run.stage.is_outbound();
        let leaves_windows =
            snapshot.is_outside_windows && snapshot.state.heeded_schedule() == Heeded::Blackouts;
        let waivers =
            (status.waiver.as_deref().into_iter()).chain(leaves_windows.then_some(OUTSIDE_WINDOWS));
        for waiver in waivers.filter(|it| is_under_way && current.entry.add_override(it)) {
            milestones.push(Milestone::Waived(waiver.to_owned()));
        }
        milestones
    }

    /// The time that was last given for the present need.
    pub fn needed_since(&self) -> Option<Timestamp> {
        self.last_need
            .as_ref()
            .filter(|it| it.withdrawn.is_none())?
            .entry
            .needed
    }

    /// All that [`Self::follow`] may change, for a cheap comparison.
    pub fn open_parts(&self) -> impl PartialEq + use<> {
        (self.count(), self.current.clone(), self.last_need.clone())
    }

    /// How many entries it has ever had.
    pub fn count(&self) -> u64 {
        self.totals.values().sum()
    }

    fn follow_need(&mut self, snapshot: &LifecycleSnapshot<'_>) {
        let (boot, status) = (&snapshot.state.boot, snapshot.status);
        // Any boot with a slot goes through the return checks, and so is recorded as that run's.
        let is_in_a_run = (self.current.as_ref()).is_some_and(|it| it.started.is_some())
            || (snapshot.state.run.as_ref())
                .is_some_and(|it| it.has_booted() && it.stage != Stage::Withdrawing);
        if let Some(need) = self.last_need.take_if(|it| it.boot != *boot)
            && !is_in_a_run
            && (need.withdrawn)
                .is_none_or(|it| snapshot.booted.duration_since(it) < LONGEST_SHUTDOWN)
        {
            self.add(snapshot.ended(Entry {
                began: snapshot.booted,
                back: Some(snapshot.booted),
                outcome: AttemptOutcome::External,
                ..need.entry
            }));
        }
        match (status.needed_since, &mut self.last_need) {
            (Some(since), _) => {
                let cancelled = || snapshot.state.triggers.describe_cancelled();
                let cause = status.cause.clone().or_else(cancelled).unwrap_or_default();
                let entry = Entry {
                    began: since,
                    staged_version: status.staged_version.clone(),
                    ..snapshot.new_entry(boot.to_string().into(), cause)
                };
                self.last_need = Some(LastNeed {
                    boot: boot.clone(),
                    entry,
                    withdrawn: None,
                });
            }
            (None, Some(need)) => need.withdrawn = need.withdrawn.or(Some(snapshot.now)),
            (None, None) => {}
        }
    }

    /// How long the next drain is likely to take: the median of the last ones that finished. A later
    /// one that the window cut short shows that it takes at least that long.
    pub fn expected_drain_time(&self) -> Duration {
        let has_finished = |entry: &&Entry| {
            use AttemptOutcome::{Failed, Maintained, Rebooted};
            matches!(entry.outcome, Rebooted | Maintained | Failed)
        };
        let newest_first = || self.entries.iter().rev();
        let finished = newest_first()
            .filter(has_finished)
            .take(ATTEMPTS_TO_COMPARE);
        let mut times: Vec<_> = finished.map(Entry::drain_time).collect();
        times.sort();
        let median = times.get(times.len() / 2).copied().unwrap_or_default();
        let since = newest_first().take_while(|it| !has_finished(it));
        let cut_short = since.filter(|it| it.outlasted_window);
        cut_short.map(Entry::drain_time).fold(median, Duration::max)
    }

    fn note_rehearsal(&mut self, snapshot: &LifecycleSnapshot<'_>) -> Option<Entry> {
        let (cause, rehearsal) = snapshot
            .events
            .iter()
            .find_map(|it| it.rehearsal.as_ref())?;
        let entry = snapshot.ended(Entry {
            outcome: AttemptOutcome::Rehearsed,
            detail: Some(shortened(&rehearsal.to_string())),
            staged_version: snapshot.status.staged_version.clone(),
            ..snapshot.new_entry(Token::default(), cause.clone())
        });
        Some(self.add(entry))
    }

    fn add(&mut self, entry: Entry) -> Entry {
        *self.totals.entry(entry.outcome).or_default() += 1;
        self.entries.push_back(entry.clone());
        self.entries
            .drain(..self.entries.len().saturating_sub(MAX_ENTRIES));
        entry
    }

    fn close(&mut self, mut current: Current, snapshot: &LifecycleSnapshot<'_>) -> Option<Entry> {
        current.started?;
        current.end_phase(snapshot.now);
        let mut entry = snapshot.ended(current.entry);
        let is_finished = snapshot
            .events
            .iter()
            .any(|event| event.kind == EventKind::Finished);
        if let Some(cause) = snapshot
            .events
            .iter()
            .find_map(|event| event.abort_cause.as_deref())
        {
            entry.outcome = AttemptOutcome::Aborted;
            entry.detail = Some(shortened(cause));
            entry.down = None;
        } else if is_finished && entry.outcome == AttemptOutcome::Unknown {
            entry.outcome = AttemptOutcome::Rebooted;
        }
        Some(self.add(entry))
    }
}

/// The median time from the call for a reboot until the daemon ran again, over the last reboots. `entries` has
/// the oldest first.
pub fn usual_time_down<'a>(
    entries: impl DoubleEndedIterator<Item = &'a Entry>,
) -> Option<Duration> {
    let reboots = entries
        .rev()
        .filter(|it| it.outcome == AttemptOutcome::Rebooted);
    let mut times: Vec<_> = (reboots.take(ATTEMPTS_TO_COMPARE))
        .map(|it| it.time_in(&[Phase::Rebooting]))
        .collect();
    times.sort();
    times.get(times.len() / 2).copied()
}

impl Entry {
    fn follow_reboot(&mut self, run: &Run, snapshot: &LifecycleSnapshot<'_>) {
        let status = snapshot.status;
        // A reboot may turn into a maintenance.
        if run.stage.is_outbound() {
            self.cause.clone_from(&run.cause);
        }
        // A newer update may be staged up to the reboot call. At shutdown, updaters report none.
        if run.stage.is_outbound()
            && !run.is_for_maintenance()
            && (run.is_revocable() || status.staged_version.is_some())
        {
            self.staged_version.clone_from(&status.staged_version);
        }
        if run.stage.is_outbound() {
            self.down =
                (run.call != RebootCall::NotMade).then(|| self.down.unwrap_or(snapshot.now));
        }
        let is_before_boot =
            run.is_revocable() || (run.stage == Stage::Maintenance && self.back.is_none());
        if is_before_boot && status.needed_since.is_some() {
            (self.needed, self.deadline) = (status.needed_since, status.deadline);
        }
        if run.has_booted() {
            self.back.get_or_insert(snapshot.now);
            self.to_version.clone_from(&status.os_version);
            self.kernel_after = Some(snapshot.kernel.to_owned());
        }
        self.packages = package_versions(&run.updates);
    }

    /// When the host went down. For an attempt with no reboot call, when it got its slot.
    pub fn time(&self) -> Timestamp {
        use Phase::{Detaching, Draining, Preparing, Queued};
        let before: &[_] = match self.outcome {
            AttemptOutcome::Rebooted | AttemptOutcome::Failed => {
                &[Queued, Preparing, Draining, Detaching]
            }
            _ => &[Queued],
        };
        (self.down).unwrap_or_else(|| {
            self.began
                .checked_add(self.time_in(before))
                .unwrap_or(self.began)
        })
    }

    /// When the host ran again, if it was rebooted. An older release's entry has only its phases.
    pub fn time_of_boot(&self) -> Option<Timestamp> {
        let is_reboot = matches!(
            self.outcome,
            AttemptOutcome::Rebooted | AttemptOutcome::Failed
        );
        let by_phases = || {
            self.time()
                .checked_add(self.time_in(&[Phase::Rebooting]))
                .ok()
        };
        // A maintenance can fail its return checks too, with no boot.
        let was_maintenance = self.seconds.contains_key(&Phase::Maintenance);
        self.back
            .or_else(|| by_phases().filter(|_| is_reboot && !was_maintenance))
    }

    /// Converts its times to another clock.
    pub fn convert_times(&mut self, convert: impl Fn(Timestamp) -> Timestamp) {
        self.began = convert(self.began);
        for time in [
            &mut self.needed,
            &mut self.deadline,
            &mut self.down,
            &mut self.back,
        ] {
            *time = time.map(&convert);
        }
    }

    /// Returns whether it is new.
    fn add_override(&mut self, text: &str) -> bool {
        let text = shortened(text);
        let is_new = self.overrides.len() < MAX_OVERRIDES && !self.overrides.contains(&text);
        self.overrides.extend(is_new.then_some(text));
        is_new
    }

    /// The first `count` overrides, and a last line that counts the others.
    pub fn first_overrides(&self, count: usize) -> Vec<String> {
        let mut first: Vec<_> = self.overrides.iter().take(count).cloned().collect();
        let more = self.overrides.len() - first.len();
        first.extend((more > 0).then(|| format!("{more} more, in `rebootd history` on the host")));
        first
    }

    pub fn duration(&self) -> Duration {
        Duration::try_from_secs_f64(self.seconds.values().sum()).unwrap_or_default()
    }

    pub fn drain_time(&self) -> Duration {
        self.time_in(&[Phase::Draining, Phase::Detaching])
            .saturating_sub(self.time_for_jobs())
    }

    pub fn time_for_jobs(&self) -> Duration {
        Duration::try_from_secs_f64(self.seconds_awaiting_jobs.unwrap_or_default())
            .unwrap_or_default()
    }

    /// The duration without the time in the queue.
    pub fn time_with_slot(&self) -> Duration {
        self.duration()
            .saturating_sub(self.time_in(&[Phase::Queued]))
    }

    fn time_in(&self, phases: &[Phase]) -> Duration {
        let seconds = phases.iter().filter_map(|it| self.seconds.get(it)).sum();
        Duration::try_from_secs_f64(seconds).unwrap_or_default()
    }

    pub fn ended(&self) -> Timestamp {
        self.began
            .checked_add(self.duration())
            .unwrap_or(self.began)
    }

    pub fn describe_failure(&self) -> String {
        format!(
            "the return checks failed: {}",
            self.detail.as_deref().unwrap_or_default()
        )
    }
}

impl Current {
    pub fn waits_since(&self) -> Timestamp {
        self.waits_since.unwrap_or(self.entry.began)
    }

    /// From when the age of the run's slot counts, if not from its start. A wait for jobs counts towards no
    /// alarm, and the time that the host was down has had its own. For a wait that goes on, this lies a
    /// little ahead, so that other hosts still report a holder that has fallen silent.
    pub fn arranged_until(&self, now: Timestamp) -> Option<Timestamp> {
        let after_jobs = self.job_wait.map(|wait| match wait {
            JobWait::Since(_) => after(now, JOB_WAIT_REPORT_INTERVAL * 2),
            JobWait::EndedAt(end) => end,
        });
        match self.entry.down.zip(self.entry.back) {
            Some((down, back)) => Some(after(after_jobs.or(self.started)?, between(down, back))),
            None => after_jobs,
        }
    }

    fn follow_job_wait(&mut self, is_waiting: bool, now: Timestamp) {
        match (self.job_wait, is_waiting) {
            (Some(JobWait::Since(start)), false) => {
                let waited = now.duration_since(start).as_secs_f64().max(0.0);
                *self.entry.seconds_awaiting_jobs.get_or_insert(0.0) += waited;
                self.job_wait = Some(JobWait::EndedAt(now));
            }
            (None | Some(JobWait::EndedAt(_)), true) => self.job_wait = Some(JobWait::Since(now)),
            _ => {}
        }
    }

    fn end_phase(&mut self, now: Timestamp) {
        // The clock may have been set back.
        let millis = now
            .duration_since(core::mem::replace(&mut self.phase_since, now))
            .as_millis()
            .max(0);
        *self.entry.seconds.entry(self.phase).or_default() += millis as f64 / 1000.0;
    }
}

impl AttemptOutcome {
    pub const ALL: [Self; 7] = [
        Self::Rebooted,
        Self::Aborted,
        Self::Failed,
        Self::Maintained,
        Self::Rehearsed,
        Self::External,
        Self::Unknown,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drain_is_expected_to_take_as_long_as_usual_or_as_one_that_was_cut_short() {
        let mut history = History::default();
        let mut after = |outcome, seconds: f64, outlasted_window| {
            history.add(Entry {
                outcome,
                outlasted_window,
                seconds: [(Phase::Queued, 500.0), (Phase::Draining, seconds)].into(),
                ..Entry::default()
            });
            history.expected_drain_time().as_secs()
        };
        assert_eq!(after(AttemptOutcome::Aborted, 1800.0, false), 0);
        assert_eq!(after(AttemptOutcome::Rebooted, 60.0, false), 60);
        assert_eq!(after(AttemptOutcome::Rebooted, 70.0, false), 70);
        assert_eq!(after(AttemptOutcome::Rebooted, 900.0, false), 70);
        assert_eq!(after(AttemptOutcome::Aborted, 200.0, true), 200);
        assert_eq!(after(AttemptOutcome::Rebooted, 50.0, false), 70);
    }

    use crate::rehearsal::Rehearsal;
    use crate::samples::timestamp;

    fn snapshot<'a>(
        state: &'a State,
        status: &'a HostStatus,
        events: &'a [Event],
        now: Timestamp,
    ) -> LifecycleSnapshot<'a> {
        LifecycleSnapshot {
            state,
            status,
            events,
            kernel: &state.boot,
            booted: now,
            is_outside_windows: false,
            now,
        }
    }

    #[test]
    fn a_needed_reboot_that_rebootd_has_no_part_in_is_on_record() {
        let entries_after = |steps: &[(&str, bool, i64)]| {
            let mut history = History::default();
            for (boot, is_needed, minute) in steps {
                let state = State {
                    boot: (*boot).into(),
                    ..State::default()
                };
                let status = HostStatus {
                    needed_since: is_needed.then_some(timestamp(0)),
                    ..HostStatus::default()
                };
                history.follow(&snapshot(&state, &status, &[], timestamp(minute * 60)));
            }
            history.entries
        };
        let entry = &entries_after(&[("old", true, 0), ("new", false, 90)])[0];
        assert_eq!(
            (entry.outcome, entry.needed, entry.time_of_boot()),
            (
                AttemptOutcome::External,
                Some(timestamp(0)),
                Some(timestamp(5400))
            )
        );
        assert_eq!(
            [&entry.kernel_before, &entry.kernel_after].map(Option::as_deref),
            [Some("old"), Some("new")]
        );
        let withdrawn_at =
            |minute| entries_after(&[("old", true, 0), ("old", false, minute), ("new", false, 90)]);
        assert_eq!([88, 30].map(|it| withdrawn_at(it).len()), [1, 0]);
    }

    #[test]
    fn an_older_releases_entry_is_dated_by_its_phases() {
        let entry = Entry {
            outcome: AttemptOutcome::Rebooted,
            seconds: [
                (Phase::Queued, 9000.0),
                (Phase::Draining, 60.0),
                (Phase::Rebooting, 100.0),
                (Phase::Verifying, 30.0),
            ]
            .into(),
            ..Entry::default()
        };
        assert_eq!(
            (entry.time(), entry.time_of_boot()),
            (timestamp(9060), Some(timestamp(9160)))
        );
    }

    fn abort_after(history: &mut History, token: usize, stages: &[(Stage, Phase)]) {
        let events = [Event::aborted(&"x".repeat(5000))];
        let runs = stages.iter().map(|(stage, phase)| {
            (
                Some(Run {
                    token: token.to_string().into(),
                    stage: *stage,
                    ..Run::default()
                }),
                *phase,
            )
        });
        for (minute, (run, phase)) in (0..).zip(runs.chain([(None, Phase::Idle)])) {
            let now = Timestamp::from_second(minute * 60).unwrap();
            let status = HostStatus {
                phase,
                ..HostStatus::default()
            };
            history.follow(&snapshot(
                &State {
                    run,
                    ..State::default()
                },
                &status,
                &events,
                now,
            ));
        }
    }

    #[test]
    fn a_wait_for_jobs_is_no_part_of_the_drains_time() {
        let mut history = History::default();
        let stages = [
            Stage::Cordoning,
            Stage::AwaitingJobs,
            Stage::AwaitingJobs,
            Stage::Draining,
        ];
        abort_after(&mut history, 0, &stages.map(|it| (it, Phase::Draining)));
        let entry = &history.entries[0];
        assert_eq!(
            [entry.duration(), entry.drain_time()],
            [4, 2].map(Duration::from_mins)
        );
    }

    #[test]
    fn it_is_bounded_and_leaves_out_what_disturbed_nothing() {
        let mut history = History::default();
        let queued = (Stage::Queued, Phase::Queued);
        abort_after(
            &mut history,
            0,
            &[queued, (Stage::Admitting, Phase::Preparing)],
        );
        assert_eq!(history, History::default());

        let draining = (Stage::Draining, Phase::Draining);
        (0..250).for_each(|token| abort_after(&mut history, token, &[queued, draining, draining]));
        assert_eq!(
            (
                history.entries.len(),
                history.totals[&AttemptOutcome::Aborted]
            ),
            (MAX_ENTRIES, 250)
        );
        assert_eq!(
            history.entries[0].seconds,
            [(Phase::Queued, 60.0), (Phase::Draining, 120.0)].into()
        );
        assert_eq!(
            (
                &*history.entries[0].run,
                history.entries[0].detail.as_ref().unwrap().len()
            ),
            ("50", crate::reason::MAX_LENGTH)
        );
    }

    /// A history, with what the next snapshot will show beside its run.
    #[derive(Default)]
    struct Host {
        history: History,
        version: Option<String>,
        staged: Option<String>,
        waiver: Option<String>,
    }

    impl Host {
        fn follow(&mut self, run: Option<&Run>, events: &[Event]) -> Vec<Milestone> {
            let status = HostStatus {
                phase: Phase::Draining,
                os_version: self.version.clone(),
                staged_version: self.staged.clone(),
                waiver: self.waiver.clone(),
                ..HostStatus::default()
            };
            let state = State {
                run: run.cloned(),
                ..State::default()
            };
            self.history
                .follow(&snapshot(&state, &status, events, timestamp(60)))
        }

        fn finish(&mut self) -> &Entry {
            self.follow(None, &[Event::new(EventKind::Finished, String::new())]);
            self.history.entries.back().unwrap()
        }
    }

    fn run_in(stage: Stage) -> Run {
        Run {
            stage,
            cause: "an update".to_owned(),
            ..Run::default()
        }
    }

    #[test]
    fn an_entry_has_both_versions_and_the_last_update_that_was_staged_before_the_call() {
        let mut host = Host {
            version: Some("1".to_owned()),
            ..Host::default()
        };
        let called = Run {
            call: RebootCall::Accepted,
            ..run_in(Stage::Rebooting)
        };
        for (run, staged, expected) in [
            (run_in(Stage::Draining), Some("2"), Some("2")),
            (run_in(Stage::Draining), None, None),
            (called.clone(), Some("3"), Some("3")),
            (called, None, Some("3")),
            (run_in(Stage::Settling), Some("4"), Some("3")),
        ] {
            host.staged = staged.map(str::to_owned);
            host.follow(Some(&run), &[]);
            let entry = &host.history.current.as_ref().unwrap().entry;
            assert_eq!(entry.staged_version.as_deref(), expected);
        }
        host.version = Some("3".to_owned());
        let entry = host.finish();
        assert_eq!(
            (entry.outcome, entry.began),
            (AttemptOutcome::Rebooted, timestamp(60))
        );
        assert_eq!(
            [&entry.from_version, &entry.to_version].map(Option::as_deref),
            [Some("1"), Some("3")]
        );
    }

    #[test]
    fn the_outcome_tells_a_reboot_from_a_maintenance_a_failure_and_a_lost_ending() {
        let failed = Run {
            failure: Some("no pod".to_owned()),
            ..run_in(Stage::Halted)
        };
        for (run, expected) in [
            (run_in(Stage::Settling), "rebooted"),
            (run_in(Stage::Maintenance), "maintained"),
            (failed, "failed"),
        ] {
            let mut host = Host::default();
            host.follow(Some(&run), &[]);
            let entry = host.finish();
            assert_eq!(
                [&*entry.outcome.name(), &entry.cause],
                [expected, "an update"]
            );
        }
        let mut host = Host::default();
        host.follow(Some(&run_in(Stage::Settling)), &[]);
        host.follow(None, &[]);
        assert_eq!(host.history.entries[0].outcome, AttemptOutcome::Unknown);
    }

    #[test]
    fn a_reboot_that_turns_into_a_maintenance_and_fails_has_that_cause_and_no_boot() {
        let maintenance = |stage| Run {
            outage: crate::lifecycle::Outage::Maintenance { has_booted: false },
            cause: "maintenance".to_owned(),
            ..run_in(stage)
        };
        let mut host = Host::default();
        host.follow(Some(&run_in(Stage::Draining)), &[]);
        host.follow(Some(&maintenance(Stage::Draining)), &[]);
        let entry = Entry {
            outcome: AttemptOutcome::Failed,
            seconds: [(Phase::Maintenance, 60.0)].into(),
            ..host.finish().clone()
        };
        assert_eq!((&*entry.cause, entry.time_of_boot()), ("maintenance", None));
    }

    #[test]
    fn a_waiver_is_recorded_once_and_only_when_the_run_disturbs_something() {
        let mut host = Host {
            waiver: Some("waived".to_owned()),
            ..Host::default()
        };
        let announces = |stage| {
            let milestones = host.follow(Some(&run_in(stage)), &[]);
            milestones
                .iter()
                .any(|it| matches!(it, Milestone::Waived(_)))
        };
        assert_eq!(
            [Stage::Queued, Stage::Cordoning, Stage::Draining].map(announces),
            [false, true, false]
        );
        assert_eq!(host.finish().overrides, ["waived"]);
    }

    #[test]
    fn overrides_are_bounded_and_a_short_list_counts_the_rest() {
        let mut host = Host::default();
        let run = run_in(Stage::Draining);
        let mut events = vec![Event::new(EventKind::Drained, "no override".to_owned())];
        events.extend((0..200).map(|it| Event::new(EventKind::Overridden, it.to_string())));
        host.follow(Some(&run), &[]);
        host.follow(Some(&run), &events);
        let entry = host.finish();
        assert_eq!(entry.first_overrides(MAX_OVERRIDES), entry.overrides);
        assert_eq!(
            entry.first_overrides(2),
            ["0", "1", "108 more, in `rebootd history` on the host"]
        );
    }

    #[test]
    fn a_rehearsal_gets_an_entry_in_which_the_version_stays() {
        let (old, new) = (Some("1".to_owned()), Some("2".to_owned()));
        let mut host = Host {
            version: old.clone(),
            staged: new.clone(),
            ..Host::default()
        };
        let rehearsal = Rehearsal {
            steps: "rebooted".to_owned(),
            ..Rehearsal::default()
        };
        host.follow(
            None,
            &[Event::rehearsed("an update".to_owned(), &rehearsal)],
        );
        let expected = Entry {
            cause: "an update".to_owned(),
            began: timestamp(60),
            outcome: AttemptOutcome::Rehearsed,
            detail: Some("it would have rebooted".to_owned()),
            from_version: old.clone(),
            to_version: old,
            staged_version: new,
            kernel_before: Some(String::new()),
            kernel_after: Some(String::new()),
            ..Entry::default()
        };
        assert_eq!(host.history.entries, [expected]);
    }
}
