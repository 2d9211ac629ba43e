//! The `[metrics]` section of the configuration.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::values::Written;

/// The Prometheus endpoint.
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    /// Serves Prometheus metrics on this address. A port alone is on loopback, and `":9747"` on
    /// every address.
    pub listen: Option<SocketAddr>,
}
