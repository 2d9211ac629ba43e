//! The lifecycle's persistent state. Each change is written to disk before the next task starts.

use alloc::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::need::Need;
use crate::baseline::Baseline;
use crate::drain::Scope;
use crate::gates::{GateContext, Purpose, WINDOW_GATE};
use crate::hooks::HookPoint;
use crate::ids::{BootId, GateName, HostId, HostName, Token, UpdateId};
use crate::load_balancers::Membership;
use crate::lock::Group;
use crate::notes::Notes;
use crate::obstacles::Blockage;
use crate::operator::{Attribution, Maintenance, Postponement, Waiver};
use crate::prelude::*;
use crate::requests::RequestLog;
use crate::schedule::Heeded;
use crate::time::Uptime;
use crate::triggers::{Source, Triggers};
use crate::updates::{Updater, Updates, Version, package_versions};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub host: HostId,
    /// The boot that every [`Uptime`] here belongs to.
    pub boot: BootId,
    /// When the daemon first ran in this boot.
    pub started: Uptime,
    pub triggers: Triggers,
    /// Gates that an operator has waived for the next reboot.
    pub waived_gates: BTreeSet<GateName>,
    pub run: Option<Run>,
    /// The token of the last finished run. It lets the host free a slot that reappears when etcd is
    /// restored from a backup.
    pub last_token: Option<Token>,
    /// Failed attempts in a row.
    pub aborts: u32,
    pub backoff: Option<Backoff>,
    /// Reboots in a row after which a trigger was back at once.
    pub reboot_streak: u32,
    /// The host has used a lock or been a Kubernetes Node. It then reboots without a lock only if
    /// the settings say `strategy = "reboot"`.
    pub in_fleet: bool,
    /// The Node may have rebootd's taint, which must be removed even if the setting is turned off.
    pub tainted: bool,
    /// A request to prepare a gate got no answer, and may still take effect after it has been
    /// undone.
    pub preparation_unconfirmed: bool,
    /// Storage that the kubelet has had mounted in this boot.
    pub kubelets_storage: BTreeSet<String>,
    /// Who last asked for the reboot that an operator wants.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requester: Option<Attribution>,
    #[serde(default, skip_serializing_if = "RequestLog::is_empty")]
    pub requests: RequestLog,
    /// Set from an operator's `maintenance start` to the `maintenance end`, through any boots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<Maintenance>,
    /// The last update of each updater that the host has rebooted for. If one is still staged, it
    /// did not boot.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tried_updates: BTreeMap<Updater, UpdateId>,
    /// Those of them that a boot which rebootd did not call for has passed over.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub passed_over: BTreeMap<Updater, UpdateId>,
    /// The last update of each updater that goes on asking for a reboot after one has applied it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub applied_updates: BTreeMap<Updater, UpdateId>,
    /// What the host runs in this boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub booted_version: Option<Version>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_boot: Option<PreviousBoot>,
    /// The updaters whose locked update may have been unlocked for a reboot call in this boot.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unlocked_updates: BTreeSet<Updater>,
    /// How many soft reboots systemd had counted in this boot when the daemon last started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soft_reboots: Option<u32>,
    /// The terms of `waived_gates`. With none, the gates are waived for one attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiver: Option<Waiver>,
    /// The daemon last ran with `dry_run`, so an operator's request and waiver were for a rehearsal.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub is_rehearsing: bool,
    /// It holds through any boots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub postponement: Option<Postponement>,
    /// Set from an attempt that this host's own pods have stopped until the next attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blockage: Option<Blockage>,
    /// The hosts that this one has let go first because of its jobs, since it came to want a reboot.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub turn_given_to: BTreeSet<HostName>,
    /// The last run gave its slot back so that the waiters can try. So the next one must not rank
    /// before them, however long the host has needed its reboot.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub queues_last: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub need: Option<Need>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    pub until: Uptime,
    pub cause: String,
}

/// What would have booted, had neither an operator nor the boot loader chosen otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreviousBoot {
    pub version: Option<Version>,
    /// The updates that were staged, and not locked.
    pub staged: BTreeMap<Updater, UpdateId>,
    /// The updaters that have answered in this boot. What they report later is new.
    pub answered: BTreeSet<Updater>,
}

/// One attempt at a reboot, from the queue to the release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub token: Token,
    /// The trigger that asked for the reboot.
    pub cause: String,
    pub outage: Outage,
    /// `None` without a lock.
    pub group: Option<Group>,
    pub stage: Stage,
    /// When the stage runs out of time.
    pub deadline: Option<Uptime>,
    /// `None` on a host that is not a Kubernetes Node, and until the Node has been read.
    pub baseline: Option<Baseline>,
    pub notes: Option<Notes>,
    /// `None` until the Node has been read, and for good if draining is off.
    pub drain: Option<RunDrain>,
    pub call: RebootCall,
    pub return_checks: ReturnChecks,
    pub abort: Option<Abort>,
    /// Why the host failed its return checks.
    pub failure: Option<String>,
    /// The run is past the after-reboot hooks, and the Node may have pods again.
    pub back_in_service: bool,
    /// The updates that the last reboot call was to apply.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub updates: Updates,
    /// An update was staged after the run had its slot.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub has_new_update: bool,
}

/// Why a run takes the host out of service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outage {
    #[default]
    Reboot,
    /// The run holds in [`Stage::Maintenance`] in place of the reboot call.
    Maintenance { has_booted: bool },
}

/// A run's drain of its Node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunDrain {
    pub progress: DrainProgress,
    pub mode: DrainMode,
    /// Which pods it is removing, or has just removed.
    pub scope: Scope,
    /// `volumes.on_timeout = "reboot"` has taken effect.
    pub volumes_waived: bool,
    #[serde(default)]
    pub load_balancers: Membership,
    /// Set while an evicted pod's grace period lasts past the drain's deadline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_ends: Option<Uptime>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DrainProgress {
    #[default]
    NotBegun,
    /// The run has reached [`Stage::Cordoning`], so pods may have been evicted.
    Begun,
    /// The run gave up after the cordon, and before any eviction.
    GivenUp,
}

/// Where a run stands. The table in `stages.rs` says what each stage does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    #[default]
    Queued,
    OfferingTurn,
    Admitting,
    WarningUsers,
    Readmitting,
    Inspecting,
    Noting,
    Confirming,
    PreparingGates,
    Cordoning,
    Recounting,
    AwaitingJobs,
    ReadmittingAfterJobs,
    Surging,
    LeavingLoadBalancers,
    AwaitingLoadBalancers,
    Draining,
    EndingSurge,
    Detaching,
    LeavingLoadBalancersLate,
    AwaitingLastRequests,
    Rebooting,
    Rechecking,
    Maintenance,
    Hooks(HookPoint),
    Locating,
    ComparingVersions,
    AwaitingNode,
    Uncordoning,
    CleaningUpSurge,
    Settling,
    AwaitingEvictedPods,
    AwaitingRecovery,
    AwaitingWorkloads,
    CleaningUpGates,
    CheckingEvictions,
    Unmarking,
    RejoiningLoadBalancers,
    Releasing,
    Withdrawing,
    PausingGroup,
    Halted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DrainMode {
    #[default]
    Evict,
    /// `on_timeout = "delete"` has taken effect.
    Delete,
    /// `on_timeout = "reboot"` has taken effect.
    Waived,
}

/// What is known of the reboot call. Past `NotMade`, the host may go down at any moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RebootCall {
    #[default]
    NotMade,
    Unknown,
    Accepted,
}

/// Which return checks the host must pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReturnChecks {
    #[default]
    Full,
    /// An operator freed the slot, so only the checks that precede the uncordon of the Node remain.
    NodeOnly,
    /// `rebootd cancel --force` waived all of the checks.
    Waived,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Abort {
    /// Counts towards parking the host.
    Failed(String),
    CalledOff(String),
    /// Other holders have what the host needs. It has changed nothing, so this is no warning.
    GaveWay(String),
}

impl State {
    /// Whether the host should go out, for a reboot or for a maintenance.
    pub fn is_wanted_out(&self) -> bool {
        self.triggers.cause().is_some() || self.maintenance.is_some()
    }

    pub fn purpose(&self) -> Purpose {
        if self.maintenance.is_some() {
            Purpose::Maintenance
        } else if !self.requests.pending.is_empty() {
            Purpose::Requests(self.requests.pending.clone().into())
        } else if self.triggers.by_operator() {
            Purpose::Operator
        } else {
            Purpose::Trigger
        }
    }

    /// What the gates are told before a run has begun.
    pub fn gate_context(&self) -> GateContext {
        GateContext {
            waived: self.waived_gates.clone(),
            purpose: self.purpose(),
            staged: self.staged_changes(),
            update_obstacle: self.update_obstacle(),
            staged_packages: package_versions(&self.triggers.updates()),
            blockage: self.blockage.clone(),
            heeded: self.heeded_schedule(),
            ..GateContext::default()
        }
    }

    pub fn heeded_schedule(&self) -> Heeded {
        if self.waived_gates.contains(&WINDOW_GATE.into()) {
            Heeded::Nothing
        } else if self.need.is_some_and(|it| it.ignores_windows) && self.maintenance.is_none() {
            Heeded::Blackouts
        } else {
            Heeded::All
        }
    }

    /// What wants the host out, for people.
    pub fn cause(&self) -> Option<String> {
        match (&self.maintenance, &self.requester) {
            (Some(maintenance), _) => Some(format!("maintenance {}", maintenance.attribution)),
            (_, Some(requester)) => Some(format!("{} {requester}", Source::Operator)),
            _ => self.triggers.describe_cause(),
        }
    }
}

impl Run {
    pub fn is_for_maintenance(&self) -> bool {
        self.outage != Outage::Reboot
    }

    /// Whether it speaks against the update, or against taking more hosts out at once.
    pub fn has_failed(&self) -> bool {
        matches!(self.abort, Some(Abort::Failed(_)))
            || self.failure.is_some()
            || self.return_checks != ReturnChecks::Full
    }

    pub fn has_cordoned(&self) -> bool {
        (self.drain).is_some_and(|it| it.progress != DrainProgress::NotBegun)
    }

    pub fn load_balancers(&self) -> Membership {
        self.drain.unwrap_or_default().load_balancers
    }

    pub fn has_surges(&self) -> bool {
        (self.baseline.as_ref()).is_some_and(|it| !it.surges.is_empty())
    }

    pub fn drain_mode(&self) -> Option<DrainMode> {
        self.drain.map(|it| it.mode)
    }

    /// It does nothing to a run that has no drain.
    pub(super) fn amend_drain(&mut self, change: impl FnOnce(&mut RunDrain)) {
        if let Some(drain) = &mut self.drain {
            change(drain);
        }
    }
}

impl Abort {
    pub fn cause(&self) -> &str {
        let (Self::Failed(cause) | Self::CalledOff(cause) | Self::GaveWay(cause)) = self;
        cause
    }
}
