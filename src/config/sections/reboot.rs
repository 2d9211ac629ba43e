//! The `[reboot]` section of the configuration.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::config::validation::{Invalid, Validate, reject_if};
use crate::config::values::{Argv, Written};

/// How the reboot is requested.
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reboot {
    /// A program and its arguments, run without a shell. An exit code other than 0 is a refusal. By
    /// default, logind is asked.
    pub command: Argv,
    /// Asks logind to use the kernel that `kexec --load` has staged, if there is one. Ignored while
    /// an update is staged, which needs the boot loader.
    pub kexec: bool,
    /// How long the command may run, and how long after an accepted call a host that is still up is
    /// reported.
    #[default(Duration::from_mins(5))]
    pub timeout: Duration,
}

impl Validate for Reboot {
    fn validate(&self) -> Result<(), Invalid> {
        reject_if(
            self.timeout.is_zero() && !self.command.0.is_empty(),
            "timeout",
            "must be more than zero, or reboot.command has no time to run",
        )?;
        reject_if(
            self.kexec && !self.command.0.is_empty(),
            "kexec",
            "excludes reboot.command",
        )
    }
}
