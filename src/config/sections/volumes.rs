//! The `[volumes]` section of the configuration.

use std::time::Duration;

use policy::lifecycle::OnVolumeTimeout;
use policy::selector::Selector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::config::validation::{Invalid, Validate, at_least_a_second};
use crate::config::values::Written;

/// The wait for the evicted pods' volumes to leave the host.
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Volumes {
    /// The longest [wait for volumes](drain.md#volumes) after the drain.
    #[default(Duration::from_mins(10))]
    pub timeout: Duration,
    /// `abort`, or `reboot` with the volumes attached.
    #[default(OnVolumeTimeout::Abort)]
    pub on_timeout: OnVolumeTimeout,
    /// A fixed wait after the volumes' release.
    pub delay: Duration,
    /// Selectors for more pods that serve storage, and so go last.
    pub providers: Vec<Selector>,
}

impl Validate for Volumes {
    fn validate(&self) -> Result<(), Invalid> {
        at_least_a_second("timeout", self.timeout)
    }
}
