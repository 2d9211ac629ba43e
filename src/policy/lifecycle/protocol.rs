//! The lifecycle's interface to the driver: settings and inputs in, and tasks out.

use alloc::collections::{BTreeMap, BTreeSet};
use core::time::Duration;

use jiff::Timestamp;

use super::event::Event;
use crate::baseline::Baseline;
use crate::drain::{self, OnTimeout, Removal, Scope, Terms};
use crate::gates::{Checkpoint, GateContext};
use crate::hooks::{HookContext, HookPoint};
use crate::ids::{GateName, HostName, Token, UpdateId};
use crate::load_balancers::{self, Membership};
use crate::lock::{self, Goal, Group};
use crate::node::{LocalReplicas, NodeRef};
use crate::notes::Notes;
use crate::obstacles::Blockage;
use crate::prelude::*;
use crate::rehearsal::Rehearsal;
use crate::requests::Request;
use crate::schedule::{Blackout, OnOverdue};
use crate::surge::Surge;
use crate::time::Uptime;
use crate::triggers::TriggerChange;
use crate::updates::{Update, Updater, Updates};

/// The settings that the lifecycle reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub mode: Mode,
    /// Reboots are only rehearsed.
    pub dry_run: bool,
    /// Only for saying that a waiver overrides one. The `window` gate enforces them.
    pub blackouts: Vec<Blackout>,
    /// From when a reboot is first needed.
    pub deadline: Option<Duration>,
    pub on_deadline: OnOverdue,
    /// The names that `--skip-gate` takes.
    pub gates: Vec<GateName>,
    /// How long a holder watches a closed gate before it gives its slot back.
    pub gate_timeout: Duration,
    pub session_delay: Duration,
    pub hooks: BTreeSet<HookPoint>,
    pub load_balancers: load_balancers::Rules,
    /// `None` if jobs are not awaited.
    pub jobs_timeout: Option<Duration>,
    pub surge: bool,
    /// `None` if evicted workloads are not awaited.
    pub workloads_timeout: Option<Duration>,
    pub taint: bool,
    pub drain: bool,
    pub drain_timeout: Duration,
    pub on_timeout: OnTimeout,
    pub volumes: VolumeRules,
    pub settle: Duration,
    /// How long after an accepted call a host that is still up is reported.
    pub reboot_timeout: Duration,
    /// The wait after the first failed attempt. It doubles after the second.
    pub backoff: Duration,
    /// A trigger this soon after boot may indicate a reboot loop.
    pub loop_window: Duration,
}

impl Rules {
    pub fn has_hooks(&self, at: HookPoint) -> bool {
        self.hooks.contains(&at)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    Locked(Group),
    Unlocked,
    /// Neither a strategy nor a lock is configured. The host reboots without a lock, unless it is
    /// or has been a Kubernetes Node, or has used a lock. In that case it refuses to reboot.
    Unstated,
    /// No strategy was given, and a lock is described but has no endpoints.
    HalfLocked,
    Off,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeRules {
    pub timeout: Duration,
    pub on_timeout: OnVolumeTimeout,
    /// A fixed wait after the volumes are released.
    pub delay: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnVolumeTimeout {
    Abort,
    Reboot,
}

/// Work for the driver. Each is safe to drop at any point and to start again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    Lock(Goal, Group, Token),
    AwaitGates(Checkpoint, GateContext),
    /// Report what a reboot would meet, again and again, until nothing would stop it. The action at
    /// the drain's timeout is a waiver's, if there is one.
    Rehearse(GateContext, OnTimeout),
    /// Ends when a local gate closes.
    WatchGates(GateContext),
    /// If this node has jobs, look for waiters that should go first.
    OfferTurn(Turn, Terms),
    /// Warn the users who are logged in, and wait for them to leave.
    AwaitLogouts(GateContext),
    TakeNotes(GateContext),
    Hooks(HookContext),
    PrepareGates(Notes),
    CleanUpGates(Notes),
    /// Find this host's Node, if it has one, and take its baseline.
    Inspect,
    Cordon(NodeRef, Token),
    /// Count the replicas that are here, pass the workloads gate for any that are new, and make
    /// sure that the drain can finish.
    Recount(GateContext, Baseline, Terms),
    /// Wait until the jobs have ended, or a waiter should go first.
    AwaitJobs(Baseline, Option<Turn>, Terms),
    /// Undo the surges of hosts that have failed. Then raise the baseline's, and wait for their successors.
    Surge(Baseline, Token, Terms),
    EndSurge(Baseline, Token),
    LeaveLoadBalancers(Baseline, Token),
    WaitUntil(Uptime),
    Drain(Baseline, Removal, Scope, Terms),
    /// Wait until the volumes of the evicted pods are released, and then for this duration.
    AwaitVolumes(Baseline, Duration),
    /// The last check before the reboot. Read the gates and triggers again. If the Node was
    /// drained, also check its pods and, if `volumes` is set, its volumes.
    Check {
        gate_context: GateContext,
        drained: Option<Baseline>,
        volumes: bool,
    },
    /// Make the updates apply, and call for the reboot.
    Reboot(RebootPlan),
    Uncordon(NodeRef, Token),
    Unmark {
        node: NodeRef,
        rebooted: bool,
    },
    /// The host must no longer run the `outgoing` version, and must have booted the `updates`.
    CompareVersion {
        outgoing: Option<String>,
        updates: Updates,
    },
    AwaitRecovery {
        notes: Notes,
        /// `false` after a maintenance in which the host stayed up.
        has_booted: bool,
    },
    AwaitWorkloads(Baseline),
    /// Notes in the lock each eviction that its workload's status does not show.
    CheckEvictions {
        /// Whether the task also fails for as long as there is one.
        keeps_slot: bool,
    },
    AwaitReturn(Baseline, Duration),
}

/// A holder's turn, which it gives to other hosts while it has jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Turn {
    pub group: Group,
    /// The hosts that it has let go first already.
    pub given_to: BTreeSet<HostName>,
}

/// What a reboot call is to do. It does not change while the call is made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RebootPlan {
    pub waived: BTreeSet<GateName>,
    /// The updates that have passed the last check. The call is refused if others are staged.
    pub updates: Updates,
    /// Updates that did not boot. They may be staged too, and are left as they are.
    pub tried_updates: BTreeMap<Updater, UpdateId>,
}

impl RebootPlan {
    /// Whether a reboot brings just what is planned, given what `updater` has staged now. A planned update
    /// that is locked must still be unlocked.
    pub fn allows(&self, updater: Updater, staged: Option<&Update>) -> bool {
        match (self.updates.get(&updater), staged) {
            (None, None) => true,
            (Some(_), None) => false,
            // A reboot does not bring an update that has already failed, unless the boot loader says so.
            (None, Some(staged)) => {
                let has_failed =
                    (self.tried_updates.get(&updater)).is_some_and(|it| it.covers(&staged.id));
                staged.is_left_out_by_a_reboot() || (has_failed && staged.is_default.is_none())
            }
            // The lifecycle locks again only what it knew to be locked.
            (Some(planned), Some(staged)) => {
                staged.id == planned.id
                    && staged.is_default != Some(false)
                    && (planned.is_locked || !staged.is_locked)
            }
        }
    }
}

/// Background work that corrects outside changes while the task runs. No stage waits for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Upkeep {
    /// Cordon and label the Node again if it is deleted and registers anew.
    KeepCordon(NodeRef, Token, Membership),
    /// Raise a count again if someone sets it back before its pods have left.
    KeepSurge(Box<Baseline>, Token),
    /// For a while, undo a gate's preparation if it takes effect late.
    UndoLatePreparation,
    /// Lock these updaters' staged updates again.
    LockUpdates(BTreeSet<Updater>),
}

/// How a [`Task`] ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Done,
    Lock(lock::LockOutcome),
    Inspected(Option<Box<Inspection>>),
    Noted(Notes),
    Counted(Vec<LocalReplicas>, Vec<Surge>),
    /// The drain could finish, once the node's jobs have.
    JobsRunning,
    /// These waiters are to go before this host, for this reason.
    OthersGoFirst(BTreeSet<HostName>, String),
    LoadBalancers(Membership),
    Drain(drain::DrainOutcome),
    /// A gate is closed, a hook failed or the version check failed, for this reason.
    Denied(String),
    /// This host cannot go, for this reason, but others may. Nothing has been evicted.
    Blocked(Blockage, String),
    /// The window has closed before the drain could finish.
    WindowClosed,
    /// The last check found a volume that is not yet released.
    Attached,
    /// The last check found a Node that should have been drained, and was not.
    Undrained,
    /// The reboot call is known to have had no effect.
    Refused(String),
    /// The task may or may not have had its effect.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inspection {
    pub baseline: Baseline,
    /// The token of the run that last changed the Node, from the Node's `ChangeRecord` annotation.
    pub changed_by: Option<Token>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    Trigger(TriggerChange),
    /// Every request in the host's inbox, whether or not it has been delivered before.
    Requests(Vec<Request>),
    /// The result of the running task.
    Verdict(Verdict),
    /// The task that is running says what it waits for.
    Waiting(String),
    /// The result of the watch that runs beside the task. See `Lifecycle::watch`.
    Watched(Verdict),
    /// Something for the journal, which changes nothing.
    Event(Event),
    Reloaded(Box<Rules>),
    /// The state could not be stored, so its task was not started.
    Unsaved(String),
    /// The Node no longer has rebootd's taint.
    Untainted,
    /// No unanswered request to prepare a gate can still take effect.
    PreparationSettled,
    /// The last check's reading of [`Notes::outgoing_version`], as an update may be staged during
    /// the drain.
    OutgoingVersion(Option<String>),
    /// [`Upkeep::LockUpdates`] has succeeded.
    UpdatesLocked,
    /// The host has booted every update of its run.
    UpdatesBooted,
    /// systemd's count of soft reboots in this boot, read when the daemon starts. `None` if it
    /// gives none.
    SoftReboots(Option<u32>),
    /// The pods that are leaving may take until then.
    GraceEnds(Option<Uptime>),
    /// The drain deletes a pod, which this describes.
    Deleting(String),
    Rehearsed(Rehearsal),
    /// The daemon runs on this host for the first time, and has read the sources of reboots.
    Installed {
        time: Timestamp,
        /// `false` if a source has failed, or has not answered in time.
        has_seen_all: bool,
    },
    /// The wall clock shows this time, which is past [`super::Lifecycle::next_expiry`].
    WallClock(Timestamp),
    /// The wall clock has been set forward by this much, or back.
    ClockSet(jiff::SignedDuration),
    /// What the host runs, as read at the start of the daemon.
    BootedVersion(crate::updates::Version),
    Timer,
}
