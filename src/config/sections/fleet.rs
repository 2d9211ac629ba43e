//! The `[fleet]` section of the configuration.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::values::{Switch, Written};

/// What operators may ask of this host [from a workstation](fleet.md).
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fleet {
    /// Obey `reboot`, `cancel`, `postpone`, `check` and `maintenance` with `--host`, `--group` or
    /// `--all`, and follow [the fleet's settings](fleet.md#settings-for-a-fleet). With `"auto"`, the host obeys unless
    /// [its own credentials](security.md) can write requests.
    pub accept_requests: Switch,
}
