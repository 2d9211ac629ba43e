//! The `[ceph]` section of the configuration.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::values::{Argv, Written};

/// The gate that guards a Ceph cluster. `command` or `rook_namespace` turns it on.
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ceph {
    /// How to run `ceph`, like `["ceph", "--id", "rebootd"]`.
    pub command: Argv,
    /// The namespace of Rook's CephCluster.
    pub rook_namespace: Option<String>,
    /// This host in the CRUSH map. By default, the short host name.
    pub host: Option<String>,
    /// Health codes that do not close the gate, like `MON_DISK_LOW`.
    pub tolerate: Vec<String>,
}

impl Ceph {
    pub fn is_enabled(&self) -> bool {
        !self.command.0.is_empty() || self.rook_namespace.is_some()
    }
}
