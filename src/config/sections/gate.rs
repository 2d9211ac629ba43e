//! The `[[gate]]` entries of the configuration.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::gates::BUILT_IN_GATES;
use crate::config::validation::{Entry, Invalid, Validate, at_least_a_second, reject_if};
use crate::config::values::{Argv, Written};
use crate::policy::ids::GateName;
use crate::sys::http::Url;

/// A gate of your own.
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = CustomGate::REQUIRED))]
pub struct CustomGate {
    /// Its name in the status and for `--skip-gate`.
    pub name: GateName,
    /// A program and its arguments. The gate is open while it exits 0.
    pub command: Argv,
    /// In place of `command`: the gate is open while a GET of this URL succeeds.
    pub url: Option<Url>,
    /// The longest time for one reading.
    #[default(Duration::from_secs(30))]
    pub timeout: Duration,
    /// Read it before the host queues for a slot, too.
    pub local: bool,
}

impl Entry for CustomGate {
    const LIST: &str = "gate";
    const REQUIRED: &[&str] = &["name"];
}

impl Validate for CustomGate {
    fn validate(&self) -> Result<(), Invalid> {
        // Older versions had neither of these gates, so a configuration may have its own under the
        // same name. Both are then read.
        let is_reserved =
            BUILT_IN_GATES.contains(&&*self.name) && !["engine", "rollout"].contains(&&*self.name);
        reject_if(is_reserved, "name", "is that of a built-in gate")?;
        reject_if(
            self.command.0.is_empty() == self.url.is_none(),
            "command",
            "or `gate.url` must be given, but not both",
        )?;
        at_least_a_second("timeout", self.timeout)
    }
}
