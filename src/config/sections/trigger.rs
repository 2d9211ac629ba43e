//! The `[trigger]` section of the configuration.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::config::validation::{Invalid, Validate, at_least_a_second, reject_if};
use crate::config::values::{Argv, Written};

/// What makes the host want a reboot, beside update_engine and operators.
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Trigger {
    /// A reboot is wanted while any of them exists. A file that outlives the reboot counts again
    /// once it is touched.
    #[default(vec!["/run/reboot-required".into()])]
    pub files: Vec<PathBuf>,
    /// A program and its arguments. A reboot is wanted while it exits 0.
    pub command: Argv,
    /// How often `command` runs.
    #[default(Duration::from_mins(10))]
    pub interval: Duration,
    /// A reboot is wanted once the host has been up this long.
    pub max_uptime: Option<Duration>,
    /// A reboot is wanted for each new value of the Node's `rebootd/reboot` annotation.
    pub annotation: bool,
    /// A host is parked if a trigger is back this soon after each of three reboots in a row.
    #[default(Duration::from_mins(10))]
    pub loop_window: Duration,
}

impl Validate for Trigger {
    fn validate(&self) -> Result<(), Invalid> {
        at_least_a_second("interval", self.interval)?;
        reject_if(
            self.max_uptime.is_some_and(|limit| limit.as_secs() == 0),
            "max_uptime",
            "must be at least 1s, or \"\" for none",
        )
    }
}
