//! The table of stages. Read [`Stage::row`] from top to bottom to follow a reboot.
//!
//! A *run* is one attempt at a reboot. It starts once a trigger asks for a reboot and the local
//! gates are open. It moves to a stage's `next` when the stage's task succeeds, and skips each
//! stage that it does not need. A task that fails is retried. `transitions.rs` has the moves that
//! leave this order: an abort, a new boot, and a halt.

use core::time::Duration;

use super::protocol::{Rules, Task};
use super::state::{DrainMode, DrainProgress, Outage, RebootCall, ReturnChecks, Run, Stage};
use super::task_input::TaskInput;
use crate::gates::Checkpoint;
use crate::hooks::HookPoint::{
    AfterDrain, AfterReboot, AfterUncordon, BeforeDrain, BeforeReboot, OnAbort,
};
use crate::load_balancers::{Exclusion, Membership};
use crate::lock::Goal;
use crate::notes::Notes;
use crate::obstacles;
use crate::phase::Phase;
use crate::prelude::*;

/// All that the lifecycle knows of one stage.
pub(super) struct Row {
    pub section: Section,
    /// The phase that people see. While an abort is being undone, `status.rs` shows an earlier one.
    pub phase: Phase,
    /// The status, until the task says what it is waiting for.
    pub activity: &'static str,
    pub is_needed: fn(&Run, &Rules) -> bool,
    /// `None` if the stage only waits.
    pub task: fn(&TaskInput) -> Option<Task>,
    /// A stage without a deadline waits indefinitely, and reports what it is waiting for.
    pub deadline: Option<Deadline>,
    /// What happens if a gate is closed, a hook fails or the version check fails.
    pub on_denied: OnDenied,
    pub next: Option<Stage>,
    /// What `rebootd cancel --force` answers, if it may give up on this stage's failing task.
    pub force_cancel_reply: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Section {
    /// On the way to the reboot. The run can abort until the reboot call is made.
    Outbound,
    /// The host is out of service until an operator says otherwise.
    Maintenance,
    /// The host has not yet proved healthy, so its Node stays cordoned.
    Checking,
    /// The host goes back into service.
    Restoring,
    Withdrawing,
}

#[derive(Clone, Copy)]
pub(super) struct Deadline {
    /// The time from entering the stage.
    pub after: fn(&Run, &Rules) -> Option<Duration>,
    pub then: OnDeadline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OnDeadline {
    /// The wait was the purpose of the stage.
    Advance,
    WarnAndAdvance,
    /// A gate that is still closed counts as a denial, so the stage's `on_denied` applies.
    Deny,
    /// `drain.on_timeout` decides. Its values "delete" and "reboot" apply only while `Draining` is
    /// evicting pods. In any other stage, or at a second timeout, they abort the run.
    FollowDrainSetting,
    /// The jobs have not ended, so the attempt aborts.
    GiveUpOnJobs,
    /// `volumes.on_timeout` decides.
    FollowVolumeSetting,
    /// The host keeps its slot, as it may still go down.
    ReportStillUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OnDenied {
    /// Abort with no backoff, as nothing has been disturbed.
    CallOff,
    /// Abort, and count it as a failed attempt.
    Abort,
    /// Wait in [`Stage::Rechecking`] for the gate to open.
    Recheck,
    Advance,
    /// Stop the rollout, by way of [`Stage::PausingGroup`].
    Halt,
}

/// The steps within [`Stage::Rebooting`]. They are never stored, so a restarted daemon checks
/// again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RebootStep {
    Check,
    Commit,
    /// Holds the previous [`RebootCall`], which is restored if this call has no effect.
    RebootCall(RebootCall),
}

const GATE_DEADLINE: Deadline = Deadline {
    after: |_, rules| Some(rules.gate_timeout),
    then: OnDeadline::Deny,
};
const DRAIN_DEADLINE: Deadline = Deadline {
    after: |_, rules| Some(rules.drain_timeout),
    then: OnDeadline::FollowDrainSetting,
};
/// The gates come next, and report a server that does not answer.
const TIME_TO_OFFER_TURN: Duration = Duration::from_secs(5);
const AWAITING_LOAD_BALANCERS: &str = "waiting out kubernetes.load_balancer_delay";
const SLOT_GIVEN_UP: &str =
    "gave up on the lock; if it still shows a slot for this host, use `rebootd unlock`";

impl Stage {
    #[expect(
        clippy::too_many_lines,
        reason = "one table, so that a whole reboot can be read in one place"
    )]
    pub(super) fn row(self) -> Row {
        match self {
            // The host waits in the queue for a slot. A local gate that closes takes it out again.
            Self::Queued => Row {
                section: Section::Outbound,
                phase: Phase::Queued,
                activity: "asking for a slot",
                is_needed: |run, _| run.group.is_some(),
                task: |input| input.lock(Goal::Acquire),
                deadline: None,
                on_denied: OnDenied::CallOff,
                next: Some(Self::OfferingTurn),
                force_cancel_reply: None,
            },
            // A host that would have to wait for its jobs lets the other waiters go first.
            Self::OfferingTurn => Row {
                section: Section::Outbound,
                phase: Phase::Preparing,
                activity: "looking for jobs",
                is_needed: |run, rules| {
                    rules.drain && rules.jobs_timeout.is_some() && run.may_give_turn()
                },
                task: |input| Some(Task::OfferTurn(input.turn()?, input.drain_terms())),
                deadline: Some(Deadline {
                    after: |_, _| Some(TIME_TO_OFFER_TURN),
                    then: OnDeadline::Advance,
                }),
                on_denied: OnDenied::CallOff,
                next: Some(Self::Admitting),
                force_cancel_reply: None,
            },
            // The host holds a slot and reads every gate. Nothing has been disturbed yet.
            Self::Admitting => Row {
                section: Section::Outbound,
                phase: Phase::Preparing,
                activity: "reading the gates",
                is_needed: always,
                task: |input| input.await_gates(Checkpoint::Admission),
                deadline: Some(GATE_DEADLINE),
                on_denied: OnDenied::CallOff,
                next: Some(Self::WarningUsers),
                force_cancel_reply: None,
            },
            // Logged-in users get a message, and some time to leave.
            Self::WarningUsers => Row {
                section: Section::Outbound,
                phase: Phase::Preparing,
                activity: "looking for logged-in users",
                is_needed: |_, rules| !rules.session_delay.is_zero(),
                task: |input| Some(Task::AwaitLogouts(input.gates())),
                deadline: Some(Deadline {
                    after: |_, rules| Some(rules.session_delay),
                    then: OnDeadline::Advance,
                }),
                on_denied: OnDenied::Abort,
                next: Some(Self::Readmitting),
                force_cancel_reply: None,
            },
            // A gate may have closed during that wait.
            Self::Readmitting => Row {
                section: Section::Outbound,
                phase: Phase::Preparing,
                activity: "reading the gates",
                is_needed: |_, rules| !rules.session_delay.is_zero(),
                task: |input| input.await_gates(Checkpoint::Admission),
                deadline: Some(GATE_DEADLINE),
                on_denied: OnDenied::CallOff,
                next: Some(Self::Inspecting),
                force_cancel_reply: None,
            },
            // The host finds its Node, if it has one, and records what is healthy there. The return
            // checks require no more than that.
            Self::Inspecting => Row {
                section: Section::Outbound,
                phase: Phase::Preparing,
                activity: "looking for this host's Node",
                is_needed: always,
                task: |_| Some(Task::Inspect),
                deadline: Some(DRAIN_DEADLINE),
                on_denied: OnDenied::Abort,
                next: Some(Self::Noting),
                force_cancel_reply: None,
            },
            // The updater and the gates note what they will need after the reboot.
            Self::Noting => Row {
                section: Section::Outbound,
                phase: Phase::Preparing,
                activity: "noting the host's version and the state of its storage",
                is_needed: always,
                task: |input| Some(Task::TakeNotes(input.gates())),
                deadline: Some(DRAIN_DEADLINE),
                on_denied: OnDenied::Abort,
                next: Some(Self::Hooks(BeforeDrain)),
                force_cancel_reply: None,
            },
            Self::Hooks(BeforeDrain) => Row {
                section: Section::Outbound,
                phase: Phase::Preparing,
                activity: "running hooks",
                is_needed: |run, rules| {
                    rules.has_hooks(BeforeDrain) && run.call == RebootCall::NotMade
                },
                task: |input| input.hooks(BeforeDrain),
                deadline: None,
                on_denied: OnDenied::Abort,
                next: Some(Self::Confirming),
                force_cancel_reply: None,
            },
            // A gate may have closed during those hooks.
            Self::Confirming => Row {
                section: Section::Outbound,
                phase: Phase::Preparing,
                activity: "reading the gates",
                is_needed: |_, rules| rules.has_hooks(BeforeDrain),
                task: |input| input.await_gates(Checkpoint::LastCheck),
                deadline: Some(GATE_DEADLINE),
                on_denied: OnDenied::Abort,
                next: Some(Self::PreparingGates),
                force_cancel_reply: None,
            },
            // Gates make the changes that the reboot needs. `CleaningUpGates` undoes them.
            Self::PreparingGates => Row {
                section: Section::Outbound,
                phase: Phase::Preparing,
                activity: "letting the gates prepare, as by setting noout in Ceph",
                is_needed: |run, _| run.notes.as_ref().is_some_and(Notes::needs_preparation),
                task: |input| Some(Task::PrepareGates(input.notes()?)),
                deadline: Some(DRAIN_DEADLINE),
                on_denied: OnDenied::Abort,
                next: Some(Self::Cordoning),
                force_cancel_reply: None,
            },
            // No new pod may come to the Node from here on.
            Self::Cordoning => Row {
                section: Section::Outbound,
                phase: Phase::Draining,
                activity: "cordoning the Node",
                is_needed: |run, _| run.drain.is_some(),
                task: |input| Some(Task::Cordon(input.node()?, input.run.token.clone())),
                deadline: Some(DRAIN_DEADLINE),
                on_denied: OnDenied::Abort,
                next: Some(Self::Recounting),
                force_cancel_reply: None,
            },
            // Replicas may have arrived between the admission and the cordon. Only now can the host
            // tell whether the drain would finish, as a hook or the cordon may open a budget.
            Self::Recounting => Row {
                section: Section::Outbound,
                phase: Phase::Draining,
                activity: "making sure that the drain can finish",
                is_needed: |run, _| run.is_draining_before_any_call(),
                task: |input| {
                    Some(Task::Recount(
                        input.gates(),
                        input.baseline()?,
                        input.drain_terms(),
                    ))
                },
                deadline: Some(Deadline {
                    after: |_, rules| Some(rules.gate_timeout.max(obstacles::PATIENCE * 2)),
                    then: OnDeadline::Deny,
                }),
                on_denied: OnDenied::Abort,
                next: Some(Self::Surging),
                force_cancel_reply: None,
            },
            // `Recounting` has found jobs. They run to their end, and the cordon keeps new ones away.
            Self::AwaitingJobs => Row {
                section: Section::Outbound,
                phase: Phase::Draining,
                activity: "waiting for jobs to end",
                is_needed: always,
                task: |input| {
                    let terms = input.drain_terms();
                    Some(Task::AwaitJobs(input.baseline()?, input.turn(), terms))
                },
                deadline: Some(Deadline {
                    after: |_, rules| rules.jobs_timeout,
                    then: OnDeadline::GiveUpOnJobs,
                }),
                on_denied: OnDenied::Abort,
                next: Some(Self::ReadmittingAfterJobs),
                force_cancel_reply: None,
            },
            // That may have taken hours, so the gates are read and prepared anew.
            Self::ReadmittingAfterJobs => Row {
                section: Section::Outbound,
                phase: Phase::Draining,
                activity: "reading the gates",
                is_needed: always,
                task: |input| input.await_gates(Checkpoint::Admission),
                deadline: Some(GATE_DEADLINE),
                on_denied: OnDenied::Abort,
                next: Some(Self::PreparingGates),
                force_cancel_reply: None,
            },
            // Deployments that cannot spare their pods here get one more replica elsewhere.
            Self::Surging => Row {
                section: Section::Outbound,
                phase: Phase::Draining,
                activity: "starting successors",
                is_needed: |run, rules| run.is_draining_before_any_call() && rules.surge,
                task: |input| {
                    let token = input.run.token.clone();
                    Some(Task::Surge(input.baseline()?, token, input.drain_terms()))
                },
                deadline: Some(DRAIN_DEADLINE),
                on_denied: OnDenied::Abort,
                next: Some(Self::LeavingLoadBalancers),
                force_cancel_reply: None,
            },
            // The Node gets the label that takes it out of its load balancers, if they can do without it.
            Self::LeavingLoadBalancers => Row {
                section: Section::Outbound,
                phase: Phase::Draining,
                activity: "looking for load balancers",
                is_needed: |run, rules| {
                    run.is_draining_before_any_call()
                        && rules.load_balancers.exclusion != Exclusion::Never
                },
                task: |input| input.leave_load_balancers(),
                deadline: Some(DRAIN_DEADLINE),
                on_denied: OnDenied::Abort,
                next: Some(Self::AwaitingLoadBalancers),
                force_cancel_reply: None,
            },
            // They get time to notice that label, or the labels that were set with the cordon.
            Self::AwaitingLoadBalancers => Row {
                section: Section::Outbound,
                phase: Phase::Draining,
                activity: AWAITING_LOAD_BALANCERS,
                is_needed: |run, rules| {
                    run.is_draining_before_any_call() && !run.delay_of_evictions(rules).is_zero()
                },
                task: |_| None,
                deadline: Some(Deadline {
                    after: |run, rules| Some(run.delay_of_evictions(rules)),
                    then: OnDeadline::Advance,
                }),
                on_denied: OnDenied::Abort,
                next: Some(Self::Draining),
                force_cancel_reply: None,
            },
            // The pods are evicted. Storage providers stay until `Detaching` has passed once, and
            // the run then returns here to evict them.
            Self::Draining => Row {
                section: Section::Outbound,
                phase: Phase::Draining,
                activity: "draining the Node",
                is_needed: |run, _| run.drain.is_some_and(|it| it.mode != DrainMode::Waived),
                task: |input| input.drain(),
                deadline: Some(DRAIN_DEADLINE),
                on_denied: OnDenied::Abort,
                next: Some(Self::EndingSurge),
                force_cancel_reply: None,
            },
            // This comes before the reboot, so that a host which never returns leaves no replica behind.
            Self::EndingSurge => Row {
                section: Section::Outbound,
                phase: Phase::Draining,
                activity: "restoring counts of replicas",
                is_needed: |run, _| run.has_surges(),
                task: |input| input.end_surge(),
                deadline: Some(DRAIN_DEADLINE),
                on_denied: OnDenied::Abort,
                next: Some(Self::Detaching),
                force_cancel_reply: None,
            },
            // The evicted pods' volumes must be unmounted and detached.
            Self::Detaching => Row {
                section: Section::Outbound,
                phase: Phase::Detaching,
                activity: "looking for the evicted pods' volumes",
                is_needed: |run, _| run.drain.is_some(),
                task: |input| {
                    Some(Task::AwaitVolumes(
                        input.baseline()?,
                        input.rules.volumes.delay,
                    ))
                },
                deadline: Some(Deadline {
                    after: |_, rules| Some(rules.volumes.timeout + rules.volumes.delay),
                    then: OnDeadline::FollowVolumeSetting,
                }),
                on_denied: OnDenied::Abort,
                next: Some(Self::LeavingLoadBalancersLate),
                force_cancel_reply: None,
            },
            // A balancer that had only this node's pods may have others by now.
            Self::LeavingLoadBalancersLate => Row {
                section: Section::Outbound,
                phase: Phase::Detaching,
                activity: "looking for load balancers",
                is_needed: |run, _| {
                    run.is_draining_before_any_call()
                        && run.load_balancers() == Membership::LastTarget
                },
                task: |input| input.leave_load_balancers(),
                deadline: Some(DRAIN_DEADLINE),
                on_denied: OnDenied::Abort,
                next: Some(Self::AwaitingLastRequests),
                force_cancel_reply: None,
            },
            // The balancers get what the drain has left of their time.
            Self::AwaitingLastRequests => Row {
                section: Section::Outbound,
                phase: Phase::Detaching,
                activity: AWAITING_LOAD_BALANCERS,
                is_needed: |run, _| {
                    run.is_draining_before_any_call()
                        && matches!(run.load_balancers(), Membership::LeavingBeforeReboot(_))
                },
                task: |input| match input.run.load_balancers() {
                    Membership::LeavingBeforeReboot(until) => Some(Task::WaitUntil(until)),
                    _ => None,
                },
                deadline: None,
                on_denied: OnDenied::Abort,
                next: Some(Self::Hooks(AfterDrain)),
                force_cancel_reply: None,
            },
            Self::Hooks(AfterDrain) => Row {
                section: Section::Outbound,
                phase: Phase::Detaching,
                activity: "running hooks",
                is_needed: |run, rules| {
                    rules.has_hooks(AfterDrain) && run.call == RebootCall::NotMade
                },
                task: |input| input.hooks(AfterDrain),
                deadline: None,
                on_denied: OnDenied::Abort,
                next: Some(Self::Hooks(BeforeReboot)),
                force_cancel_reply: None,
            },
            Self::Hooks(BeforeReboot) => Row {
                section: Section::Outbound,
                phase: Phase::Rebooting,
                activity: "running hooks",
                is_needed: |run, rules| {
                    rules.has_hooks(BeforeReboot)
                        && run.call == RebootCall::NotMade
                        && !run.is_for_maintenance()
                },
                task: |input| input.hooks(BeforeReboot),
                deadline: None,
                on_denied: OnDenied::Abort,
                next: Some(Self::Rebooting),
                force_cancel_reply: None,
            },
            // The host checks everything once more, commits its slot, and makes the call. Only
            // a new boot ID completes this stage, and leads to `Locating`. The deadline starts when
            // the call is accepted.
            Self::Rebooting => Row {
                section: Section::Outbound,
                phase: Phase::Rebooting,
                activity: "making the last checks",
                is_needed: always,
                task: |input| input.reboot(),
                deadline: Some(Deadline {
                    after: |_, _| None,
                    then: OnDeadline::ReportStillUp,
                }),
                on_denied: OnDenied::Recheck,
                next: None,
                force_cancel_reply: None,
            },
            // The last check has found a gate closed.
            Self::Rechecking => Row {
                section: Section::Outbound,
                phase: Phase::Rebooting,
                activity: "reading the gates",
                is_needed: always,
                task: |input| input.await_gates(Checkpoint::LastCheck),
                deadline: Some(GATE_DEADLINE),
                on_denied: OnDenied::Abort,
                next: Some(Self::Rebooting),
                force_cancel_reply: None,
            },
            // For a maintenance, this follows the commit in place of the reboot call. The host
            // keeps its slot and its cordon through any boots, until an operator ends the stage.
            Self::Maintenance => Row {
                section: Section::Maintenance,
                phase: Phase::Maintenance,
                activity: "`rebootd maintenance end` ends it",
                is_needed: always,
                task: |_| None,
                deadline: None,
                on_denied: OnDenied::Halt,
                next: Some(Self::Locating),
                force_cancel_reply: None,
            },
            // The return to service starts here, after both a reboot and an abort. A host that
            // rebooted before `Inspecting` has yet to find its Node.
            Self::Locating => Row {
                section: Section::Checking,
                phase: Phase::Verifying,
                activity: "looking for this host's Node",
                is_needed: |run, _| run.checks_node() && run.baseline.is_none(),
                task: |_| Some(Task::Inspect),
                deadline: None,
                on_denied: OnDenied::Halt,
                next: Some(Self::ComparingVersions),
                force_cancel_reply: None,
            },
            // The host must have booted the updates that it was rebooted for.
            Self::ComparingVersions => Row {
                section: Section::Checking,
                phase: Phase::Verifying,
                activity: "reading the host's version",
                is_needed: |run, _| run.checks_all() && run.call != RebootCall::NotMade,
                task: |input| {
                    Some(Task::CompareVersion {
                        outgoing: input.run.outgoing_version().cloned(),
                        updates: input.run.updates.clone(),
                    })
                },
                deadline: None,
                on_denied: OnDenied::Halt,
                next: Some(Self::AwaitingNode),
                force_cancel_reply: None,
            },
            // The Node must be Ready, with this boot's ID and a live kubelet. Its pods are checked
            // after the uncordon.
            Self::AwaitingNode => Row {
                section: Section::Checking,
                phase: Phase::Verifying,
                activity: "waiting for the Node",
                is_needed: |run, _| run.checks_node() && run.baseline.is_some(),
                task: |input| {
                    Some(Task::AwaitReturn(
                        input.baseline()?.without_pods(),
                        Duration::ZERO,
                    ))
                },
                deadline: None,
                on_denied: OnDenied::Halt,
                next: Some(Self::Hooks(AfterReboot)),
                force_cancel_reply: None,
            },
            Self::Hooks(AfterReboot) => Row {
                section: Section::Checking,
                phase: Phase::Verifying,
                activity: "running hooks",
                is_needed: |run, rules| {
                    rules.has_hooks(AfterReboot) && run.checks_node() && !run.back_in_service
                },
                task: |input| input.hooks(AfterReboot),
                deadline: None,
                on_denied: OnDenied::Halt,
                next: Some(Self::Hooks(OnAbort)),
                force_cancel_reply: None,
            },
            // These hooks run only if the run got as far as the before-drain hooks.
            Self::Hooks(OnAbort) => Row {
                section: Section::Restoring,
                phase: Phase::Verifying,
                activity: "running hooks",
                is_needed: |run, rules| {
                    rules.has_hooks(OnAbort) && run.abort.is_some() && run.notes.is_some()
                },
                task: |input| input.hooks(OnAbort),
                deadline: None,
                on_denied: OnDenied::Advance,
                next: Some(Self::Uncordoning),
                force_cancel_reply: None,
            },
            // This stage is needed even without a cordon: it changes the Node's resourceVersion, so
            // that the API rejects a hook's delayed patch.
            Self::Uncordoning => Row {
                section: Section::Restoring,
                phase: Phase::Verifying,
                activity: "uncordoning the Node",
                is_needed: |run, rules| {
                    run.drain.is_some() || (run.baseline.is_some() && !rules.hooks.is_empty())
                },
                task: |input| Some(Task::Uncordon(input.node()?, input.run.token.clone())),
                deadline: None,
                on_denied: OnDenied::Halt,
                next: Some(Self::CleaningUpSurge),
                force_cancel_reply: Some("gave up on the Node, which may be left cordoned"),
            },
            // An abort or a boot has come before `EndingSurge`.
            Self::CleaningUpSurge => Row {
                section: Section::Restoring,
                phase: Phase::Verifying,
                activity: "restoring counts of replicas",
                is_needed: |run, _| run.has_surges(),
                task: |input| input.end_surge(),
                deadline: None,
                on_denied: OnDenied::Halt,
                next: Some(Self::Hooks(AfterUncordon)),
                force_cancel_reply: Some(
                    "gave up on the Deployments, which may be left with an extra replica",
                ),
            },
            Self::Hooks(AfterUncordon) => Row {
                section: Section::Restoring,
                phase: Phase::Verifying,
                activity: "running hooks",
                is_needed: |run, rules| rules.has_hooks(AfterUncordon) && run.checks_node(),
                task: |input| input.hooks(AfterUncordon),
                deadline: None,
                on_denied: OnDenied::Halt,
                next: Some(Self::Settling),
                force_cancel_reply: None,
            },
            // The Node and its DaemonSet and static pods must stay healthy for a while. A host
            // with no Node only waits. Load balancers take the Node back meanwhile.
            Self::Settling => Row {
                section: Section::Restoring,
                phase: Phase::Verifying,
                activity: "waiting out health.settle",
                is_needed: |run, _| {
                    run.checks_all() && (run.group.is_some() || run.baseline.is_some())
                },
                task: |input| {
                    Some(Task::AwaitReturn(
                        input.expected_baseline()?,
                        input.run.settle_time(input.rules),
                    ))
                },
                deadline: Some(Deadline {
                    after: |run, rules| run.baseline.is_none().then_some(rules.settle),
                    then: OnDeadline::Advance,
                }),
                on_denied: OnDenied::Halt,
                next: Some(Self::AwaitingEvictedPods),
                force_cancel_reply: None,
            },
            // After an abort, the evicted pods' replacements get time to start before the next host
            // drains.
            Self::AwaitingEvictedPods => Row {
                section: Section::Restoring,
                phase: Phase::Verifying,
                activity: "giving evicted pods health.settle to recover",
                is_needed: |run, _| {
                    run.abort.is_some()
                        && run.group.is_some()
                        && run.drain.is_some()
                        && run.may_have_evicted()
                },
                task: |_| None,
                deadline: Some(Deadline {
                    after: |run, rules| Some(run.settle_time(rules)),
                    then: OnDeadline::Advance,
                }),
                on_denied: OnDenied::Halt,
                next: Some(Self::AwaitingRecovery),
                force_cancel_reply: None,
            },
            // The systems that the gates protect (the boot partition, storage and etcd) must recover.
            // So must the services and the custom gates of a host that has no Node.
            Self::AwaitingRecovery => Row {
                section: Section::Restoring,
                phase: Phase::Verifying,
                activity: "waiting for what the gates guard to recover",
                is_needed: |run, _| {
                    run.checks_all() && run.notes.as_ref().is_some_and(Notes::needs_recovery)
                },
                task: |input| {
                    Some(Task::AwaitRecovery {
                        notes: input.notes()?,
                        has_booted: !input.run.returns_without_boot(),
                    })
                },
                deadline: None,
                on_denied: OnDenied::Halt,
                next: Some(Self::AwaitingWorkloads),
                force_cancel_reply: None,
            },
            // The evicted workloads must have their replicas again, after an abort too.
            Self::AwaitingWorkloads => Row {
                section: Section::Restoring,
                phase: Phase::Verifying,
                activity: "waiting for the evicted workloads",
                is_needed: |run, rules| {
                    rules.workloads_timeout.is_some()
                        && run.may_have_evicted()
                        && run.return_checks == ReturnChecks::Full
                },
                task: |input| Some(Task::AwaitWorkloads(input.baseline()?)),
                deadline: Some(Deadline {
                    after: |_, rules| rules.workloads_timeout,
                    then: OnDeadline::WarnAndAdvance,
                }),
                on_denied: OnDenied::Halt,
                next: Some(Self::CleaningUpGates),
                force_cancel_reply: None,
            },
            Self::CleaningUpGates => Row {
                section: Section::Restoring,
                phase: Phase::Verifying,
                activity: "letting the gates clean up, as by clearing noout in Ceph",
                is_needed: |run, _| run.notes.as_ref().is_some_and(Notes::needs_preparation),
                task: |input| Some(Task::CleanUpGates(input.notes()?)),
                deadline: None,
                on_denied: OnDenied::Halt,
                next: Some(Self::CheckingEvictions),
                force_cancel_reply: Some(
                    "gave up on cleaning up, so a change such as Ceph's noout or a silence may be left",
                ),
            },
            // While the controllers are down, a status still counts an evicted replica, and the next
            // host would take another. A note in the lock says so, but a restore can lose it, so
            // the host stays to put it back.
            Self::CheckingEvictions => Row {
                section: Section::Restoring,
                phase: Phase::Verifying,
                activity: "checking that the workloads show their evictions",
                is_needed: |run, _| run.has_rebootds_lock() && run.has_cordoned(),
                task: |input| {
                    Some(Task::CheckEvictions {
                        keeps_slot: input.run.keeps_slot_for_evictions(),
                    })
                },
                deadline: None,
                on_denied: OnDenied::Halt,
                next: Some(Self::Unmarking),
                force_cancel_reply: Some(
                    "gave up on the workloads' statuses, which may still count an evicted replica",
                ),
            },
            // The Node's labels and annotations are restored last, as they keep autoscalers from
            // removing it.
            Self::Unmarking => Row {
                section: Section::Restoring,
                phase: Phase::Verifying,
                activity: "removing rebootd's marks from the Node",
                is_needed: |run, _| run.baseline.is_some(),
                task: |input| {
                    Some(Task::Unmark {
                        node: input.node()?,
                        rebooted: input.run.abort.is_none() && !input.run.returns_without_boot(),
                    })
                },
                deadline: None,
                on_denied: OnDenied::Halt,
                next: Some(Self::RejoiningLoadBalancers),
                force_cancel_reply: Some(
                    "gave up on the Node, which may be left with rebootd's labels and annotations",
                ),
            },
            // A balancer that follows `kubernetes.labels_before` takes the Node back only now.
            Self::RejoiningLoadBalancers => Row {
                section: Section::Restoring,
                phase: Phase::Verifying,
                activity: AWAITING_LOAD_BALANCERS,
                is_needed: |run, rules| {
                    run.group.is_some()
                        && run.may_have_evicted()
                        && run.return_checks == ReturnChecks::Full
                        && !rules.load_balancers.delay_of_own_labels.is_zero()
                },
                task: |_| None,
                deadline: Some(Deadline {
                    after: |_, rules| Some(rules.load_balancers.delay_of_own_labels),
                    then: OnDeadline::Advance,
                }),
                on_denied: OnDenied::Halt,
                next: Some(Self::Releasing),
                force_cancel_reply: None,
            },
            // The run ends with this stage.
            Self::Releasing => Row {
                section: Section::Restoring,
                phase: Phase::Verifying,
                activity: "freeing the slot",
                is_needed: always,
                task: |input| input.lock(Goal::Release),
                deadline: None,
                on_denied: OnDenied::Halt,
                next: None,
                force_cancel_reply: Some(SLOT_GIVEN_UP),
            },
            // A run that is called off in the queue ends with this stage.
            Self::Withdrawing => Row {
                section: Section::Withdrawing,
                phase: Phase::Queued,
                activity: "leaving the queue",
                is_needed: always,
                task: |input| {
                    // Only a boot leads here with no abort.
                    let keeps_any_slot = input.run.abort.is_none()
                        && input.run.group.as_ref()?.backend.hides_the_boot_of_a_slot();
                    input.lock(Goal::Withdraw { keeps_any_slot })
                },
                deadline: None,
                on_denied: OnDenied::Halt,
                next: None,
                force_cancel_reply: Some(SLOT_GIVEN_UP),
            },
            // The host failed its return checks, so no other host may get the same update.
            Self::PausingGroup => Row {
                section: Section::Checking,
                phase: Phase::Verifying,
                activity: "pausing the group",
                is_needed: |run, _| run.group.is_some(),
                task: |input| input.lock(Goal::Pause(input.run.failure.clone()?)),
                deadline: None,
                on_denied: OnDenied::Halt,
                next: Some(Self::Halted),
                force_cancel_reply: None,
            },
            // The host keeps its slot until an operator frees it or waives the return checks.
            Self::Halted => Row {
                section: Section::Checking,
                phase: Phase::Verifying,
                activity: "the rollout is stopped here until `rebootd cancel --force` \
and `rebootd resume`",
                is_needed: |run, _| run.checks_all(),
                task: |_| None,
                deadline: None,
                on_denied: OnDenied::Halt,
                next: Some(Self::AwaitingNode),
                force_cancel_reply: None,
            },
        }
    }

    pub fn is_outbound(self) -> bool {
        self.row().section == Section::Outbound
    }

    /// Whether a run in this stage has yet to pass its gates.
    pub fn precedes_admission(self) -> bool {
        matches!(self, Self::Queued | Self::OfferingTurn | Self::Admitting)
    }

    /// Whether this stage frees the slot, which makes it the last stage of a run.
    pub fn frees_the_slot(self) -> bool {
        matches!(self, Self::Withdrawing | Self::Releasing)
    }
}

fn always(_: &Run, _: &Rules) -> bool {
    true
}

impl Run {
    pub(super) fn is_making_lasting_preparation(&self) -> bool {
        self.stage == Stage::PreparingGates
            && (self.notes.as_ref()).is_some_and(Notes::has_lasting_preparation)
    }

    /// Whether the run can still be called off.
    pub fn is_revocable(&self) -> bool {
        self.stage.is_outbound() && self.call == RebootCall::NotMade
    }

    /// Whether the run is returning the host to service after a reboot, rather than after an abort.
    pub fn is_verifying(&self) -> bool {
        matches!(
            self.stage.row().section,
            Section::Checking | Section::Restoring
        ) && self.abort.is_none()
    }

    /// Whether the run waits for statuses to show its evictions. It does so after an abort too.
    pub(super) fn keeps_slot_for_evictions(&self) -> bool {
        self.stage == Stage::CheckingEvictions && self.return_checks == ReturnChecks::Full
    }

    /// Whether the host has booted during the run.
    pub fn has_booted(&self) -> bool {
        match self.outage {
            Outage::Reboot => self.is_verifying(),
            Outage::Maintenance { has_booted } => has_booted,
        }
    }

    /// Whether the run's current stage has anything to do.
    pub(super) fn needs_stage(&self, rules: &Rules) -> bool {
        (self.stage.row().is_needed)(self, rules)
    }

    /// Whether the Node must be back before it is uncordoned.
    fn checks_node(&self) -> bool {
        self.abort.is_none() && self.return_checks != ReturnChecks::Waived
    }

    /// Whether every return check applies.
    fn checks_all(&self) -> bool {
        self.abort.is_none() && self.return_checks == ReturnChecks::Full
    }

    fn is_draining_before_any_call(&self) -> bool {
        self.drain.is_some() && self.call == RebootCall::NotMade
    }

    /// An operator waits for a maintenance, and only rebootd's own lock lists its waiters.
    pub(super) fn may_give_turn(&self) -> bool {
        self.has_rebootds_lock() && !self.is_for_maintenance()
    }

    fn has_rebootds_lock(&self) -> bool {
        (self.group.as_ref()).is_some_and(|it| it.backend.names_its_holders())
    }

    fn delay_of_evictions(&self, rules: &Rules) -> Duration {
        match self.load_balancers() {
            Membership::LeavingBeforeDrain => rules.load_balancers.delay,
            _ => rules.load_balancers.delay_of_own_labels,
        }
    }

    /// The next node must not leave the load balancers before they have taken this one back.
    fn settle_time(&self, rules: &Rules) -> Duration {
        if self.load_balancers().has_left() {
            rules.settle.max(rules.load_balancers.delay)
        } else {
            rules.settle
        }
    }

    fn may_have_evicted(&self) -> bool {
        self.drain
            .is_some_and(|it| it.progress == DrainProgress::Begun)
    }

    pub(super) fn returns_without_boot(&self) -> bool {
        self.outage == Outage::Maintenance { has_booted: false }
    }

    fn outgoing_version(&self) -> Option<&String> {
        self.notes.as_ref()?.outgoing_version.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use core::fmt::Write;

    use super::*;

    /// Every stage, found by following `next` from each stage that the order starts or restarts at.
    fn all_stages() -> Vec<Stage> {
        let mut stages = Vec::new();
        for first in [
            Stage::Queued,
            Stage::AwaitingJobs,
            Stage::Rechecking,
            Stage::Withdrawing,
            Stage::Maintenance,
            Stage::Locating,
            Stage::PausingGroup,
        ] {
            for stage in core::iter::successors(Some(first), |stage| stage.row().next) {
                if !stages.contains(&stage) {
                    stages.push(stage);
                }
            }
        }
        stages
    }

    fn diagram() -> String {
        let name = |stage: Stage| match stage {
            Stage::Hooks(at) => format!("{at:?}Hooks"),
            other => format!("{other:?}"),
        };
        let mut text = "stateDiagram-v2\n    [*] --> Queued\n".to_owned();
        for stage in all_stages() {
            let row = stage.row();
            let from = name(stage);
            let deadline = row
                .deadline
                .map(|deadline| format!(", at its deadline {:?}", deadline.then));
            writeln!(
                text,
                "    {from}: {from} ({}{})",
                row.phase,
                deadline.unwrap_or_default()
            )
            .unwrap();
            match row.next {
                Some(next) => writeln!(text, "    {from} --> {}", name(next)),
                None if stage.frees_the_slot() => writeln!(text, "    {from} --> [*]"),
                None => writeln!(text, "    {from} --> Locating: a new boot"),
            }
            .unwrap();
            if stage == Stage::Recounting {
                writeln!(text, "    {from} --> AwaitingJobs: jobs are running").unwrap();
            }
            match row.on_denied {
                OnDenied::Recheck => {
                    writeln!(text, "    {from} --> Rechecking: a gate is closed").unwrap();
                    writeln!(text, "    {from} --> Maintenance: in place of the call").unwrap();
                }
                OnDenied::CallOff if stage == Stage::Queued => {
                    writeln!(text, "    {from} --> Withdrawing: called off").unwrap();
                }
                OnDenied::Halt if matches!(stage, Stage::Hooks(_) | Stage::ComparingVersions) => {
                    writeln!(text, "    {from} --> PausingGroup: it fails").unwrap();
                }
                _ => {}
            }
        }
        text
    }

    #[test]
    fn generated_diagram_is_current() {
        let file = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../docs/contributing/stages.md"
        );
        let page = std::fs::read_to_string(file).unwrap();
        let (introduction, _) = page.split_once("```mermaid\n").unwrap();
        let expected = format!("{introduction}```mermaid\n{}```\n", diagram());
        if std::env::var_os("REBOOTD_REGENERATE").is_some() {
            std::fs::write(file, expected).unwrap();
        } else {
            assert!(
                page == expected,
                "`make generated` brings {file} up to date"
            );
        }
    }

    #[test]
    fn only_a_stage_that_exists_to_wait_moves_on_in_silence_at_its_deadline() {
        let moves_on = |stage: &Stage| {
            stage
                .row()
                .deadline
                .is_some_and(|it| it.then == OnDeadline::Advance)
        };
        assert_eq!(
            all_stages()
                .into_iter()
                .filter(moves_on)
                .collect::<Vec<_>>(),
            [
                Stage::OfferingTurn,
                Stage::WarningUsers,
                Stage::AwaitingLoadBalancers,
                Stage::Settling,
                Stage::AwaitingEvictedPods,
                Stage::RejoiningLoadBalancers
            ]
        );
    }
}
