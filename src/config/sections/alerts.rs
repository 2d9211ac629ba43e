//! The `[alerts]` section of the configuration.

use std::path::PathBuf;
use std::time::Duration;

use policy::matchers::Matchers;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::config::access::{Server, access_of};
use crate::config::validation::{Invalid, Validate, reject_if};
use crate::config::values::{Pattern, Written};
use crate::sys::http::Url;

/// The gate that is closed while Prometheus has alerts. `url` turns it on.
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Alerts {
    /// Prometheus, or a server with its query API. A query string in it is sent too.
    pub url: Option<Url>,
    /// Only alerts whose names match this regular expression count.
    pub include: Option<Pattern>,
    /// Alerts whose names match this regular expression do not count.
    pub exclude: Option<Pattern>,
    /// Only alerts with these labels count. They are written as in PromQL, like
    /// `'severity="critical"'`.
    #[serde(rename = "match")]
    pub matchers: Option<Matchers>,
    /// Leave out pending alerts.
    pub firing_only: bool,
    /// Leave out the alerts that the server of `alertmanager.url` has silenced.
    pub ignore_silenced: bool,
    /// This gate and each `promql` gate open only once their server has had
    /// [its data](gates.md#alerts-and-queries) for this long. `0` asks for no proof.
    #[default(Duration::from_mins(5))]
    pub min_history: Duration,
    /// A file that holds a bearer token.
    pub token_file: Option<PathBuf>,
    /// In place of a token: the user for basic authentication.
    pub username: Option<String>,
    /// A file that holds that user's password.
    pub password_file: Option<PathBuf>,
    /// The authority that signed the server's certificate. By default, the system's roots.
    pub ca_file: Option<PathBuf>,
    /// A client certificate.
    pub cert_file: Option<PathBuf>,
    /// Its key.
    pub key_file: Option<PathBuf>,
    /// The tenant, on a server that has several.
    pub tenant: Option<String>,
    /// The header that names the tenant. By default `X-Scope-OrgID`, as for Mimir and Cortex.
    pub tenant_header: Option<String>,
}

impl Alerts {
    /// Whether `include` and `exclude` let an alert of this name count.
    pub fn counts_name(&self, name: &str) -> bool {
        let matches = |pattern: &Pattern| pattern.0.is_match(name);
        self.include.as_ref().is_none_or(matches) && !self.exclude.as_ref().is_some_and(matches)
    }

    pub fn server(&self) -> Option<Server> {
        access_of!(self, "alerts").at(self.url.as_ref())
    }
}

impl Validate for Alerts {
    fn validate(&self) -> Result<(), Invalid> {
        for (key, is_set) in [
            ("include", self.include.is_some()),
            ("exclude", self.exclude.is_some()),
            ("match", self.matchers.is_some()),
            ("ignore_silenced", self.ignore_silenced),
        ] {
            reject_if(is_set && self.url.is_none(), key, "needs alerts.url")?;
        }
        // No alert would match, so the gate would always be open.
        reject_if(
            (self.matchers.as_ref()).is_some_and(Matchers::has_node_placeholder),
            "match",
            "has {node}, which stands for the host's name only in alertmanager.silence",
        )?;
        access_of!(self, "alerts").validate(self.url.as_ref())
    }
}
