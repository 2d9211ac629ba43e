//! What the lifecycle stores. It reaches the disk before the task that it leads to starts.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::policy::drain::Scope;
use crate::policy::ids::{BootId, HostId, Token};
use crate::policy::lock::Group;
use crate::policy::node::Baseline;
use crate::policy::time::Uptime;
use crate::policy::triggers::Triggers;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub host: HostId,
    /// The boot that every [`Uptime`] here belongs to.
    pub boot: BootId,
    /// When the daemon first ran in this boot.
    pub started: Uptime,
    pub triggers: Triggers,
    pub run: Option<Run>,
    /// Lets the host free a slot that a restore of etcd brought back.
    pub last_token: Option<Token>,
    /// Failed attempts in a row.
    pub aborts: u32,
    pub backoff: Option<Backoff>,
    /// Reboots in a row after which a trigger was back at once.
    pub reboot_streak: u32,
    /// The host has used a lock or been a Node, so it never reboots by a default.
    pub in_fleet: bool,
    /// Storage that the kubelet has had mounted in this boot.
    pub kubelets_storage: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    pub until: Uptime,
    pub cause: String,
}

/// One attempt at a reboot, from the queue to the release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub token: Token,
    /// `None` without a lock.
    pub group: Option<Group>,
    pub stage: Stage,
    /// When the stage runs out of time.
    pub deadline: Option<Uptime>,
    /// `None` off Kubernetes, and until the Node has been read.
    pub baseline: Option<Baseline>,
    /// `None` until a cordon is tried, and for good if draining is off.
    pub drain: Option<DrainMode>,
    /// The pods that the drain is about, or has just removed.
    #[serde(default)]
    pub scope: Scope,
    /// `volumes.on_timeout = "reboot"` has struck.
    #[serde(default)]
    pub volumes_waived: bool,
    pub call: Call,
    pub proof: Proof,
    pub abort: Option<Abort>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    #[default]
    Queued,
    Preparing,
    Cordoning,
    Draining,
    Detaching,
    Rebooting,

    // The way back, in the same boot.
    Withdrawing,
    Undoing,
    Recovering,
    Clearing,
    Yielding,

    // The way back, in a new boot.
    Locating,
    AwaitingNode,
    Uncordoning,
    Settling,
    Unmarking,
    Releasing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DrainMode {
    Evict,
    /// `on_timeout = "delete"` has struck.
    Delete,
    /// `on_timeout = "reboot"` has struck.
    Waived,
}

/// What is known of the reboot call. Past `NotMade`, the host may go down at any moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Call {
    #[default]
    NotMade,
    Unknown,
    Accepted,
}

/// How much of the return must be shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Proof {
    #[default]
    Full,
    /// An operator freed the slot, so only the uncordon is left to justify.
    NodeOnly,
    /// `rebootd cancel --force`.
    Waived,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Abort {
    /// Counts towards parking the host.
    Failed(String),
    CalledOff(String),
}

impl Abort {
    pub fn cause(&self) -> &str {
        let (Self::Failed(cause) | Self::CalledOff(cause)) = self;
        cause
    }
}

impl Stage {
    /// On the way to a reboot.
    pub fn is_outbound(self) -> bool {
        matches!(
            self,
            Self::Queued | Self::Preparing | Self::Cordoning | Self::Draining | Self::Detaching | Self::Rebooting
        )
    }

    pub fn frees_the_slot(self) -> bool {
        matches!(self, Self::Withdrawing | Self::Yielding | Self::Releasing)
    }

    pub fn undoes_something(self) -> bool {
        self.frees_the_slot() || matches!(self, Self::Undoing | Self::Clearing | Self::Uncordoning | Self::Unmarking)
    }

    pub fn is_verifying(self) -> bool {
        matches!(
            self,
            Self::Locating
                | Self::AwaitingNode
                | Self::Uncordoning
                | Self::Settling
                | Self::Unmarking
                | Self::Releasing
        )
    }
}

impl Run {
    /// Whether it can still be called off.
    pub fn is_revocable(&self) -> bool {
        self.stage.is_outbound() && self.call == Call::NotMade
    }

    /// The stage to go on to if the present one has nothing to do for this run.
    pub fn skip_to(&self) -> Option<Stage> {
        let (locked, on_node, drains) = (self.group.is_some(), self.baseline.is_some(), self.drain.is_some());
        let (needed, next) = match self.stage {
            Stage::Queued => (locked, Stage::Preparing),
            Stage::Cordoning => (drains, Stage::Rebooting),
            Stage::Draining => (self.drain != Some(DrainMode::Waived), Stage::Detaching),
            Stage::Undoing => (drains, Stage::Yielding),
            Stage::Recovering => (locked, Stage::Clearing),
            Stage::Locating => (!on_node && self.proof != Proof::Waived, Stage::AwaitingNode),
            Stage::AwaitingNode => (on_node && self.proof != Proof::Waived, Stage::Uncordoning),
            Stage::Uncordoning => (drains, Stage::Settling),
            Stage::Settling => (self.proof == Proof::Full && (locked || on_node), Stage::Unmarking),
            Stage::Unmarking => (drains, Stage::Releasing),
            _ => return None,
        };
        (!needed).then_some(next)
    }
}
