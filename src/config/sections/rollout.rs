//! The `[rollout]` section of the configuration.

use std::time::Duration;

use policy::ids::GroupName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::validation::{Invalid, Validate, reject_if};
use crate::config::values::Written;

/// The gate that makes groups [go in order](fleet.md#ordered-groups).
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rollout {
    /// These groups go first, as do the groups that they wait for.
    pub after: Vec<GroupName>,
    /// How long their hosts must have been back, and healthy.
    pub soak: Duration,
    /// Then wait for `rebootd approve`.
    pub approval: bool,
}

impl Rollout {
    pub fn is_enabled(&self) -> bool {
        !self.after.is_empty() || self.approval
    }
}

impl Validate for Rollout {
    fn validate(&self) -> Result<(), Invalid> {
        reject_if(
            !self.soak.is_zero() && self.after.is_empty(),
            "soak",
            "needs rollout.after",
        )
    }
}
