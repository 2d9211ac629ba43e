//! What the lifecycle stores. It reaches the disk before the task that it leads to starts.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Stage;
use crate::policy::drain::Scope;
use crate::policy::ids::{BootId, GateName, HostId, Token};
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
    /// Gates that an operator has waived for the next reboot.
    pub waived_gates: BTreeSet<GateName>,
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
    /// The Node may have rebootd's taint, which must go even if the setting does.
    #[serde(default)]
    pub tainted: bool,
    /// A command to set Ceph's `noout` had no answer, and may still apply after the flag has been cleared.
    #[serde(default)]
    pub noout_unconfirmed: bool,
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
    /// What asked for it.
    pub cause: String,
    /// `None` without a lock.
    pub group: Option<Group>,
    pub stage: Stage,
    /// When the stage runs out of time.
    pub deadline: Option<Uptime>,
    /// `None` off Kubernetes, and until the Node has been read.
    pub baseline: Option<Baseline>,
    pub notes: Option<Notes>,
    /// `None` until the Node has been read, and for good if draining is off.
    pub drain: Option<DrainMode>,
    /// Pods may have been evicted.
    pub has_cordoned: bool,
    /// The pods that the drain is about, or has just removed.
    pub scope: Scope,
    /// `volumes.on_timeout = "reboot"` has struck.
    pub volumes_waived: bool,
    pub call: Call,
    pub proof: Proof,
    pub abort: Option<Abort>,
    /// Why the host came back unfit.
    pub failure: Option<String>,
    /// The after-reboot hooks are behind it, and the Node may have pods again.
    #[serde(default)]
    pub back_in_service: bool,
}

/// The host before its reboot, beyond its Node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notes {
    /// The version that a staged update is to replace.
    pub outgoing_version: Option<String>,
    pub ceph: Option<CephNotes>,
    /// Ceph's `noout` was not set for this host, so rebootd sets it and clears it.
    pub sets_noout: bool,
    /// The quorum gate was read for this reboot.
    pub in_quorum: bool,
    /// The partition gate was read for this reboot, so the next partition must be marked good too.
    #[serde(default)]
    pub checks_partition: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CephNotes {
    /// The epoch of the OSD map.
    pub epoch: u64,
    /// This host's OSDs that were up in it.
    pub osds: Vec<u32>,
    /// Placement groups that were not clean, under a tolerated warning.
    pub unclean: u64,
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

impl Run {
    /// Whether it can still be called off.
    pub fn is_revocable(&self) -> bool {
        self.stage.is_outbound() && self.call == Call::NotMade
    }

    /// On the way back from a reboot.
    pub fn is_verifying(&self) -> bool {
        !self.stage.is_outbound() && self.abort.is_none() && self.stage != Stage::Withdrawing
    }
}
