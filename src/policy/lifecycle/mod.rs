//! The state machine that takes a reboot from a trigger to the release of its slot.
//!
//! Start with `stages.rs`, which lists the stages in order. `orders.rs` and `requests.rs` obey
//! operators, `verdicts.rs` handles the results of tasks, and `transitions.rs` handles retries,
//! deadlines and aborts. `updates.rs` follows staged updates, `overrides.rs` waivers and
//! postponements, `need.rs` the deadline, and `rehearsal.rs` a dry run. `state.rs` defines what is stored, and
//! `protocol.rs` defines the inputs and tasks that are exchanged with the driver.
//!
//! An aborted run undoes its changes in the same stages that follow a reboot, but skips the return
//! checks. Once the reboot call may have been made, only `rebootd cancel --force` can abort the
//! run.
//!
//! After each [`Lifecycle::step`] the driver stores [`Lifecycle::state`], and only then makes
//! [`Lifecycle::task`] and [`Lifecycle::watch`] the work that is running.

mod event;
mod need;
mod orders;
mod overrides;
mod protocol;
mod rehearsal;
mod requests;
mod slot_search;
mod stages;
mod state;
mod status;
mod task_input;
mod transitions;
mod updates;
mod verdicts;

pub use self::event::{Event, EventKind};
pub use self::need::Need;
pub use self::protocol::{
    Input, Inspection, Mode, OnVolumeTimeout, RebootPlan, Rules, Task, Turn, Upkeep, Verdict,
    VolumeRules,
};
use self::stages::{RebootStep, Section};
pub use self::state::{
    Abort, DrainMode, DrainProgress, Outage, RebootCall, ReturnChecks, Run, RunDrain, Stage, State,
};
pub use self::status::{HostStatus, Outlook};
use self::task_input::TaskInput;
use super::gates::{Checkpoint, Purpose};
use super::ids::{BootId, HostId, Token};
use super::lock::{Goal, Group, Holder};
use super::rehearsal::Rehearsal;
use super::time::Uptime;
use super::triggers::{TriggerChange, Triggers};
use crate::prelude::*;

/// After this many failed attempts in a row the host is *parked*: it waits a day before the next
/// one.
const ABORTS_TO_PARK: u32 = 3;
/// The host is also parked, with no time limit, if a trigger returns soon after this many reboots
/// in a row.
const REBOOTS_TO_PARK: u32 = 3;

#[derive(Clone, Debug)]
pub struct Lifecycle {
    state: State,
    rules: Rules,
    now: Uptime,
    /// Random at each start. Tokens and jitter derive from it.
    entropy: u128,
    slot_search: SlotSearch,
    reboot_step: RebootStep,
    /// A copy from the start of the reboot call. If it followed the state, a waiver that ends would
    /// change the task, and the driver would kill the call and make it again.
    reboot_plan: RebootPlan,
    /// The last step set `RebootCall::Unknown`, which the driver must store before it makes the
    /// call. If that store fails, no call was made, so the earlier value can be restored.
    call_is_new: bool,
    refusals: u32,
    failures: u32,
    /// The task has failed, and has not got as far as waiting since.
    is_failing: bool,
    last_failure: Uptime,
    retry_at: Option<Uptime>,
    waiting_for: Option<String>,
    events: Vec<Event>,
    /// The last rehearsal, and the triggers that it was for.
    rehearsal: Option<(Rehearsal, Triggers)>,
}

/// The progress of the search in the lock for a slot that this host holds but its state
/// file does not record, for example because the file was lost. See `slot_search.rs`.
#[derive(Clone, Debug, PartialEq, Eq)]
enum SlotSearch {
    ReadRecord,
    /// These slots are under this host's ID. The Node's change record may hold the token of one.
    ReadNode(Vec<Holder>),
    /// The search is over. Holds a warning if it found a slot that could not be proved ours.
    Done(Option<String>),
}

impl Lifecycle {
    /// Resumes from the `stored` state. No new work starts before the first [`Self::step`].
    pub fn resume(
        stored: Option<State>,
        host: HostId,
        boot: BootId,
        rules: Rules,
        entropy: u128,
        now: Uptime,
    ) -> Self {
        // State under another machine ID came with a disk image. Its slot is not ours.
        let own = stored.filter(|state| state.host == host);
        let state = own.unwrap_or_else(|| State {
            host,
            boot: boot.clone(),
            started: now,
            ..State::default()
        });
        let mut lifecycle = Self {
            // A run in progress reads the lock's record anyway, so it needs no search.
            slot_search: if state.run.is_some() {
                SlotSearch::Done(None)
            } else {
                SlotSearch::ReadRecord
            },
            state,
            rules,
            now,
            entropy,
            reboot_step: RebootStep::Check,
            reboot_plan: RebootPlan::default(),
            call_is_new: false,
            refusals: 0,
            failures: 0,
            is_failing: false,
            last_failure: now,
            retry_at: None,
            waiting_for: None,
            events: Vec::new(),
            rehearsal: None,
        };
        lifecycle.follow_dry_run_setting();
        lifecycle.note_interrupted_task();
        if lifecycle.state.boot != boot {
            lifecycle.on_new_boot(boot);
        }
        lifecycle
    }

    pub fn step(&mut self, input: Input, now: Uptime) {
        self.now = now;
        let call_was_new = core::mem::take(&mut self.call_is_new);
        match input {
            Input::Trigger(trigger_change) => self.on_trigger(trigger_change),
            Input::Requests(requests) => self.on_requests(requests),
            Input::Verdict(verdict) => self.on_verdict(verdict),
            Input::Waiting(reason) => self.on_waiting(&reason),
            Input::Watched(verdict) => self.on_watched(verdict),
            Input::Event(event) => self.events.push(event),
            Input::Reloaded(rules) => self.on_reload(*rules),
            Input::Unsaved(error) => {
                if call_was_new {
                    self.forget_call();
                }
                // Return at once: going on would change the state again.
                return self.retry(&error);
            }
            Input::Untainted => self.state.tainted = false,
            Input::PreparationSettled => self.state.preparation_unconfirmed = false,
            Input::OutgoingVersion(version) => self.on_outgoing_version(version),
            Input::UpdatesLocked => self.state.unlocked_updates.clear(),
            Input::UpdatesBooted => self.on_updates_booted(),
            Input::SoftReboots(count) => self.on_soft_reboots(count),
            Input::GraceEnds(end) => self.on_grace_ends(end),
            Input::Deleting(pod) => self.note_forced_drain(&format!("deleted {pod}")),
            Input::Rehearsed(rehearsal) => self.on_rehearsed(rehearsal),
            Input::Installed { time, has_seen_all } => self.on_installed(time, has_seen_all),
            Input::WallClock(time) => self.on_wall_clock(time),
            Input::ClockSet(step) => self.on_clock_set(step),
            Input::BootedVersion(version) => self.state.booted_version = Some(version),
            Input::Timer => self.on_timer(),
        }
        self.reconcile();
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// The task that should be running. The driver drops any other.
    pub fn task(&self) -> Option<Task> {
        if self.retry_at.is_some() {
            return None;
        }
        if let Some(run) = &self.state.run {
            return (run.stage.row().task)(&self.task_input(run));
        }
        let gates = || self.state.gate_context();
        if self.rules.dry_run {
            let waived = (self.state.waiver.as_ref()).and_then(|it| it.on_drain_timeout);
            let on_drain_timeout = waived.unwrap_or(self.rules.on_timeout);
            return self
                .needs_rehearsal()
                .then(|| Task::Rehearse(gates(), on_drain_timeout));
        }
        self.slot_search_task().or_else(|| {
            self.may_start()
                .then(|| Task::AwaitGates(Checkpoint::Local, gates()))
        })
    }

    /// A watch to run beside the task, so that `pause`, `unlock` and a closing gate take effect at
    /// once. Safety does not depend on the watch, as the last check and the commit test all three.
    pub fn watch(&self) -> Option<Task> {
        let run = self.state.run.as_ref()?;
        let input = self.task_input(run);
        if run.stage == Stage::Queued {
            Some(Task::WatchGates(input.gates()))
        } else if run.is_revocable() {
            input.lock(Goal::WatchSlotAndPause)
        } else if (run.is_verifying() || run.stage == Stage::Maintenance)
            && run.return_checks == ReturnChecks::Full
            && !run.stage.frees_the_slot()
        {
            input.lock(Goal::WatchSlot)
        } else {
            None
        }
    }

    pub fn upkeep(&self) -> Option<Upkeep> {
        let run = self.state.run.as_ref();
        if let Some(run) = run.filter(|run| must_stay_cordoned(run)) {
            return Some(Upkeep::KeepCordon(
                run.baseline.clone()?.node,
                run.token.clone(),
                run.load_balancers(),
            ));
        }
        if let Some(run) = run.filter(|run| must_keep_surge(run) && self.rules.surge) {
            let baseline = run.baseline.clone()?;
            return Some(Upkeep::KeepSurge(baseline.into(), run.token.clone()));
        }
        if let Some(relocking) = self.relocking() {
            return Some(relocking);
        }
        // A run that has taken its notes may need the same gate preparation, so it must not be
        // undone.
        let is_needed_by_no_run = run.is_none_or(|run| run.notes.is_none());
        (self.state.preparation_unconfirmed && is_needed_by_no_run)
            .then_some(Upkeep::UndoLatePreparation)
    }

    /// Whether the Node should be tainted. `None` if rebootd has nothing to do with its taints.
    pub fn taint(&self) -> Option<bool> {
        (self.rules.taint || self.state.tainted).then(|| self.rules.taint && self.is_due())
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        core::mem::take(&mut self.events)
    }

    /// When to send [`Input::Timer`].
    pub fn wake_at(&self) -> Option<Uptime> {
        let deadline = self.state.run.as_ref().and_then(|run| run.deadline);
        let backoff = self.state.backoff.as_ref().map(|backoff| backoff.until);
        let end_of_windows = self.end_of_windows().filter(|end| *end > self.now);
        self.retry_at
            .into_iter()
            .chain(end_of_windows)
            .chain(deadline)
            .chain(backoff)
            .min()
    }

    fn on_new_boot(&mut self, boot: BootId) {
        // Search even if a run is stored, as `locksmithctl reboot` may have taken another slot.
        self.slot_search = SlotSearch::ReadRecord;
        let state = &mut self.state;
        state.reboot_streak +=
            u32::from(state.may_be_going_down() && !state.triggers.by_operator());
        state.note_tried_updates();
        state.triggers.rebooted();
        state.requests.on_new_boot();
        state.requester = None;
        state.kubelets_storage.clear();
        state.drop_waiver();
        state.boot = boot;
        state.started = self.now;
        state.aborts = 0;
        state.backoff = None;
        state.blockage = None;
        state.need = None;
        state.queues_last = false;
        state.turn_given_to.clear();
        if let Some(run) = &mut state.run {
            // A boot on the way out ends this run as any other. The maintenance then gets a new
            // one.
            let is_out = !run.stage.is_outbound() && run.abort.is_none();
            run.outage = if run.is_for_maintenance() && is_out {
                Outage::Maintenance { has_booted: true }
            } else {
                Outage::Reboot
            };
            // The withdrawal must know that it follows a boot.
            if (run.group.as_ref()).is_some_and(|it| it.backend.hides_the_boot_of_a_slot()) {
                run.abort = None;
            }
        }
        match state.run.as_ref().map(|run| run.stage) {
            None => {}
            Some(Stage::Queued | Stage::Withdrawing) => self.enter(Stage::Withdrawing),
            Some(Stage::Maintenance) => self.log(
                EventKind::Booted,
                "the host booted, and stays in maintenance",
            ),
            Some(_) => self.begin_return_checks(),
        }
    }

    fn on_trigger(&mut self, trigger_change: TriggerChange) {
        let trigger_change = self.state.without_applied_update(trigger_change);
        let was_wanted = self.state.triggers.cause().is_some();
        let is_new_update = self.state.triggers.is_new_update(&trigger_change);
        let obstacle = self.state.update_obstacle();
        self.state.observe(trigger_change);
        // An update that is staged or changed after the last check has not passed the gates.
        if self.reboot_step == RebootStep::Commit
            && (is_new_update || self.state.update_obstacle() != obstacle)
        {
            self.reboot_step = RebootStep::Check;
        }
        match (was_wanted, self.state.triggers.describe_cause()) {
            (false, Some(cause)) => {
                self.rehearsal = None;
                if self.now.since(self.state.started) >= self.rules.loop_window {
                    self.state.reboot_streak = 0;
                }
                self.log(
                    EventKind::Triggered,
                    format!("a reboot is wanted by {cause}"),
                );
                if self.is_looping() {
                    self.log(EventKind::Parked, self.reason());
                }
            }
            // The trigger has cleared, so the host is not in a reboot loop.
            (true, None) => self.state.reboot_streak = 0,
            _ => {}
        }
    }

    fn on_reload(&mut self, rules: Rules) {
        if rules.mode != self.rules.mode {
            self.slot_search = SlotSearch::ReadRecord;
        }
        self.rules = rules;
        self.follow_dry_run_setting();
        self.rehearsal = None;
        self.note_interrupted_task();
        self.retry_at = None;
    }

    fn on_outgoing_version(&mut self, version: Option<String>) {
        let Some(run) = self
            .state
            .run
            .as_mut()
            .filter(|run| run.stage.is_outbound())
        else {
            return;
        };
        // Keep the noted version once the call was made: the host may already be booting into
        // the update.
        if let Some(notes) = run
            .notes
            .as_mut()
            .filter(|_| version.is_some() || run.call == RebootCall::NotMade)
        {
            notes.outgoing_version = version;
        }
    }

    /// Records that the current task ended with an unknown outcome. If it was preparing the gates,
    /// its change may still take effect.
    fn note_interrupted_task(&mut self) {
        self.state.preparation_unconfirmed |= self
            .state
            .run
            .as_ref()
            .is_some_and(Run::is_making_lasting_preparation);
    }

    fn on_timer(&mut self) {
        let now = self.now;
        self.retry_at.take_if(|at| *at <= now);
        self.state.backoff.take_if(|backoff| backoff.until <= now);
        let deadline = self
            .state
            .run
            .as_mut()
            .and_then(|run| run.deadline.take_if(|at| *at <= now));
        if deadline.is_some() {
            self.on_deadline();
        }
    }

    /// Calls off a run that no longer matches the triggers and the settings.
    fn reconcile(&mut self) {
        self.state.in_fleet |= self.group().is_some() && !self.rules.dry_run;
        self.state.tainted |= self.taint() == Some(true);
        if !self.state.triggers.by_operator() {
            self.drop_requested_deadline();
        }
        self.follow_need();
        let wanted = self.state.is_wanted_out();
        let cause = self.cause();
        let is_for_maintenance = self.state.maintenance.is_some();
        if let Some(run) = self.state.run.as_mut().filter(|run| run.is_revocable()) {
            // A reboot can turn into a maintenance. The reverse would skip hooks and gates.
            let has_lost_maintenance = run.is_for_maintenance() && !is_for_maintenance;
            if is_for_maintenance && !run.is_for_maintenance() {
                run.outage = Outage::Maintenance { has_booted: false };
                run.cause = cause;
            }
            let group = run.group.clone();
            if has_lost_maintenance {
                self.abort(Abort::CalledOff(
                    "the maintenance is no longer wanted".to_owned(),
                ));
            } else if !wanted {
                self.abort(Abort::CalledOff(
                    "the reboot is no longer wanted".to_owned(),
                ));
            } else if let Some(objection) = self.objection() {
                self.abort(Abort::CalledOff(objection.to_owned()));
            } else if let Some(postponement) = &self.state.postponement {
                self.abort(Abort::CalledOff(format!("the host is {postponement}")));
            } else if self.rules.dry_run {
                self.abort(Abort::CalledOff("dry_run is set".to_owned()));
            } else if group.as_ref() != self.group() {
                self.abort(Abort::CalledOff("the lock's settings changed".to_owned()));
            }
        }
        if !wanted {
            self.state.drop_waiver();
        }
        if !wanted && self.state.run.is_none() {
            self.state.aborts = 0;
            self.state.backoff = None;
            self.state.blockage = None;
            self.state.queues_last = false;
            self.state.turn_given_to.clear();
        }
        // Clear the reason for waiting once no task is running or due for a retry.
        if self.retry_at.is_none() && self.task().is_none() {
            self.waiting_for = None;
        }
    }

    /// Starts a run. The caller has seen that the local gates are open.
    fn start_run(&mut self) {
        self.state.blockage = None;
        self.entropy = self.entropy.wrapping_add(1);
        let token = Token::from(format!("{:032x}", self.entropy));
        self.state.run = Some(Run {
            token,
            cause: self.cause(),
            group: self.group().cloned(),
            outage: match self.state.maintenance {
                Some(_) => Outage::Maintenance { has_booted: false },
                None => Outage::Reboot,
            },
            ..Run::default()
        });
        self.enter(Stage::Queued);
    }

    fn cause(&self) -> String {
        self.state.cause().unwrap_or_default()
    }

    fn task_input<'a>(&'a self, run: &'a Run) -> TaskInput<'a> {
        TaskInput {
            run,
            rules: &self.rules,
            state: &self.state,
            reboot_step: self.reboot_step,
            reboot_plan: &self.reboot_plan,
        }
    }

    fn is_due(&self) -> bool {
        self.state.is_wanted_out()
            && self.objection().is_none()
            && self.state.postponement.is_none()
            && !self.rules.dry_run
    }

    fn may_start(&self) -> bool {
        self.is_due() && self.state.backoff.is_none() && !self.is_looping()
    }

    fn group(&self) -> Option<&Group> {
        match &self.rules.mode {
            Mode::Locked(group) => Some(group),
            _ => None,
        }
    }

    /// Why the settings allow no reboot.
    pub fn objection(&self) -> Option<&'static str> {
        match self.rules.mode {
            Mode::Off => Some("strategy is \"off\""),
            Mode::HalfLocked => Some(
                "a lock is configured without etcd.endpoints or fleet_lock.url: set one, or set \
                 strategy to \"kubernetes-lock\" or \"reboot\"",
            ),
            Mode::Unstated if self.state.in_fleet => Some(
                "this host is a Kubernetes node or has used a lock: set etcd.endpoints, or set \
                 strategy to \"kubernetes-lock\" or \"reboot\"",
            ),
            _ => None,
        }
    }

    fn is_looping(&self) -> bool {
        self.state.reboot_streak >= REBOOTS_TO_PARK && self.state.purpose() == Purpose::Trigger
    }

    /// Restores the previous [`RebootCall`], for a reboot call that is known to have had no
    /// effect.
    fn forget_call(&mut self) {
        if let (RebootStep::RebootCall(before), Some(run)) = (self.reboot_step, &mut self.state.run)
        {
            run.call = before;
        }
    }

    fn log(&mut self, kind: EventKind, message: impl Into<String>) {
        self.events.push(Event::new(kind, message.into()));
    }
}

/// Whether the cordon must be maintained, which holds from the accepted reboot call to the
/// uncordon. Before that, the drain itself notices a missing cordon.
fn must_stay_cordoned(run: &Run) -> bool {
    let is_going_down = run.stage == Stage::Rebooting && run.call == RebootCall::Accepted;
    let is_unproven = is_going_down
        || matches!(
            run.stage.row().section,
            Section::Maintenance | Section::Checking
        );
    is_unproven && run.has_cordoned() && run.abort.is_none() && !run.back_in_service
}

fn must_keep_surge(run: &Run) -> bool {
    run.has_surges()
        && matches!(
            run.stage,
            Stage::LeavingLoadBalancers | Stage::AwaitingLoadBalancers | Stage::Draining
        )
}

#[cfg(test)]
mod tests;
