//! The `[gates]` section of the configuration.

use std::path::PathBuf;
use std::time::Duration;

use policy::availability::MaxUnavailable;
use policy::ids::GateName;
use policy::selector::Selector;
use schemars::{JsonSchema, Schema, json_schema};
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
use toml::Value;

use crate::config::validation::{Invalid, Validate, at_least_a_second, reject_if};
use crate::config::values::{AUTO, Setting, Written, is_auto};

/// How [gates](gates.md) are read, and the settings of the smaller ones.
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Gates {
    /// [Other credentials](security.md#other-credentials-for-the-gates) for reading beyond this node. By default, the
    /// kubelet's.
    pub kubeconfig: Option<PathBuf>,
    /// How long a holder watches a closed gate before it gives its slot back.
    #[default(Duration::from_mins(5))]
    pub patience: Duration,
    /// How often a holder reads a closed gate.
    #[default(Duration::from_secs(3))]
    pub interval: Duration,
    /// More gates to read again at the last check before the reboot.
    pub recheck: Vec<GateName>,
    /// Honour logind's block inhibitors.
    #[default(true)]
    pub inhibitors: bool,
    /// On Flatcar, wait until the booted partition is marked good, both before the reboot and
    /// before the release.
    #[default(true)]
    pub partition: bool,
    /// Wait while another program also reboots this host.
    #[default(true)]
    pub rivals: bool,
    /// The longest wait for logged-in users.
    #[default(Duration::from_mins(5))]
    pub session_delay: Duration,
    /// Selectors. A matching pod on this node holds the reboot.
    pub blocking_pods: Vec<Selector>,
    /// How many nodes may be out at once, this one included: a count or a percentage. With `"auto"`,
    /// it is [10% of the workers or `lock.max`](gates.md#nodes). `false` turns the gate `nodes` off.
    pub max_unavailable: NodeLimit,
    /// The nodes that count for `max_unavailable`. By default, every node.
    pub node_selector: Selector,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeLimit {
    #[default]
    Auto,
    Off,
    Set(MaxUnavailable),
}

impl NodeLimit {
    pub fn is_set(self) -> bool {
        matches!(self, Self::Set(_))
    }
}

impl Setting for NodeLimit {
    fn read(value: &Value) -> anyhow::Result<Self> {
        if matches!(bool::read(value), Ok(false)) {
            Ok(Self::Off)
        } else if is_auto(value) {
            Ok(Self::Auto)
        } else {
            Ok(Option::read(value)?.map_or(Self::Auto, Self::Set))
        }
    }

    fn show(&self) -> Option<Value> {
        match self {
            Self::Auto => Some(AUTO.into()),
            Self::Off => Some(false.into()),
            Self::Set(limit) => limit.show(),
        }
    }

    fn schema() -> Schema {
        json_schema!({"anyOf": [MaxUnavailable::schema(), {"const": false}]})
    }
}

/// The names that `gates.recheck` and `--skip-gate` take, beside those of `[[gate]]` entries.
pub const BUILT_IN_GATES: &[&str] = &[
    "window",
    "noupdate",
    "engine",
    "partition",
    "inhibitors",
    "settings",
    "installer",
    "rivals",
    "sessions",
    "rollout",
    "fleet-settings",
    "paused",
    "pods",
    "nodes",
    "quorum",
    "workloads",
    "drain",
    "ceph",
    "longhorn",
    "alerts",
    "silence",
];

impl Validate for Gates {
    fn validate(&self) -> Result<(), Invalid> {
        at_least_a_second("patience", self.patience)?;
        at_least_a_second("interval", self.interval)?;
        reject_if(
            !self.max_unavailable.is_set() && self.node_selector != Selector::default(),
            "node_selector",
            "needs gates.max_unavailable",
        )
    }
}
