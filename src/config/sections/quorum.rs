//! The `[quorum]` section of the configuration.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::values::Written;

/// The gate that guards the quorum of etcd clusters with a member on this host.
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Quorum {
    /// Guard the quorum of the lock's own etcd.
    pub enabled: bool,
    /// Let a member of a cluster of one or two go.
    pub allow_outage: bool,
}
