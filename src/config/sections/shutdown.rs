//! The `[shutdown]` section of the configuration.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::config::validation::{Invalid, Validate, reject_if};
use crate::config::values::Written;

/// The release of network [storage](drain.md#at-every-shutdown) while the host shuts down.
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Shutdown {
    /// The longest time for releasing storage at shutdown. At most `10m`, and at least twice the
    /// grace period.
    #[default(Duration::from_mins(2))]
    pub timeout: Duration,
    /// The time from SIGTERM to SIGKILL, for containers that use the storage.
    #[default(Duration::from_secs(30))]
    pub grace_period: Duration,
    /// How much longer a shutdown may hang on storage before sysrq ends it. At least `10s`.
    #[default(Duration::from_mins(3))]
    pub backstop: Duration,
}

impl Shutdown {
    /// The part of the timeout that is spent on a clean release. The rest is for last resorts.
    pub fn clean_release_timeout(&self) -> Duration {
        self.timeout
            .saturating_sub(Duration::from_secs(15).min(self.timeout / 4))
    }
}

impl Validate for Shutdown {
    fn validate(&self) -> Result<(), Invalid> {
        reject_if(
            self.timeout > Duration::from_mins(10),
            "timeout",
            "must be at most 10m, or systemd cuts it short",
        )?;
        reject_if(
            self.backstop < Duration::from_secs(10),
            "backstop",
            "must be at least 10s",
        )?;
        // The error points at the key that the user has set.
        let key = if self.timeout == Self::default().timeout {
            "grace_period"
        } else {
            "timeout"
        };
        reject_if(
            self.timeout < self.grace_period * 2 || self.timeout.as_secs() == 0,
            key,
            "leaves no time to flush: shutdown.timeout must be at least 1s, and twice \
             shutdown.grace_period",
        )
    }
}
