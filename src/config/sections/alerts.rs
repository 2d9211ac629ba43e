//! The `[alerts]` section of the configuration.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::validation::{Invalid, Validate, reject_if};
use crate::config::values::{Pattern, Written};
use crate::sys::http::Url;

/// The gate that is closed while Prometheus has alerts. `url` turns it on.
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Alerts {
    /// Prometheus, or a server with its query API. A query string in it is sent too.
    pub url: Option<Url>,
    /// Only alerts whose names match this regular expression count.
    pub include: Option<Pattern>,
    /// Alerts whose names match this regular expression do not count.
    pub exclude: Option<Pattern>,
    /// Leave out pending alerts.
    pub firing_only: bool,
}

impl Validate for Alerts {
    fn validate(&self) -> Result<(), Invalid> {
        reject_if(
            self.url.is_none() && self.include.is_some(),
            "include",
            "needs alerts.url",
        )?;
        reject_if(
            self.url.is_none() && self.exclude.is_some(),
            "exclude",
            "needs alerts.url",
        )
    }
}
