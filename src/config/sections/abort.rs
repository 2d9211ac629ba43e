//! The `[abort]` section of the configuration.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::config::values::Written;

/// What follows a failed attempt.
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Abort {
    /// The wait after a first abort, doubled after a second. A third parks the host for a day, or
    /// until `rebootd reboot`.
    #[default(Duration::from_mins(10))]
    pub backoff: Duration,
}
