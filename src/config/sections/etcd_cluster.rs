//! The `[[etcd_cluster]]` entries of the configuration.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::etcd::Etcd;
use crate::config::validation::{Entry, Invalid, Validate};
use crate::config::values::{Endpoint, Written};

/// An etcd cluster other than the lock's whose quorum to guard.
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = EtcdCluster::REQUIRED))]
pub struct EtcdCluster {
    /// The members' client URLs, written as in `etcd.endpoints`.
    pub endpoints: Vec<Endpoint>,
    /// As `etcd.ca_file`, for this cluster.
    pub ca_file: Option<PathBuf>,
    /// As `etcd.cert_file`, for this cluster.
    pub cert_file: Option<PathBuf>,
    /// As `etcd.key_file`, for this cluster.
    pub key_file: Option<PathBuf>,
    /// As `etcd.username`, for this cluster.
    pub username: Option<String>,
    /// As `etcd.password_file`, for this cluster.
    pub password_file: Option<PathBuf>,
}

impl EtcdCluster {
    pub fn client_settings(&self) -> Etcd {
        let Self {
            endpoints,
            ca_file,
            cert_file,
            key_file,
            username,
            password_file,
        } = self.clone();
        Etcd {
            endpoints,
            ca_file,
            cert_file,
            key_file,
            username,
            password_file,
            ..Etcd::default()
        }
    }
}

impl Entry for EtcdCluster {
    const LIST: &str = "etcd_cluster";
    const REQUIRED: &[&str] = &["endpoints"];
}

impl Validate for EtcdCluster {
    fn validate(&self) -> Result<(), Invalid> {
        self.client_settings().validate()
    }
}
