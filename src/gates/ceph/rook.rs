//! Ceph's health, as Rook copies it into its CephCluster about once a minute.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::config::Config;
use crate::gates::gate::Closed;
use crate::this_host;

/// Wide enough for clocks that differ.
const OLDEST: SignedDuration = SignedDuration::from_mins(10);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    health: String,
    #[serde(default)]
    details: BTreeMap<String, Detail>,
    pub last_checked: String,
    /// Old versions of Rook do not give it.
    pub fsid: Option<String>,
}

#[derive(Deserialize)]
struct Detail {
    message: String,
}

impl Status {
    pub async fn read(config: &Config) -> Result<Self, Closed> {
        let namespace = config.ceph.rook_namespace.as_deref().unwrap_or_default();
        let mut found = this_host::own_cluster_api(config)
            .await?
            .rook_statuses(namespace)
            .await?;
        let status = found
            .pop()
            .ok_or_else(|| format!("namespace {namespace} has no CephCluster"))?;
        if !found.is_empty() {
            return Err(Closed(format!(
                "namespace {namespace} has more than one CephCluster"
            )));
        }
        let status: Self =
            serde_json::from_value(status).map_err(|_| "Rook has not reported Ceph's health")?;
        // Rook's own failure to reach Ceph, which says nothing of its placement groups.
        match status.details.get("error") {
            Some(failure) => Err(Closed(format!(
                "Rook cannot read Ceph's health: {}",
                failure.message
            ))),
            None => Ok(status),
        }
    }

    /// An operator that has stopped leaves its last word standing.
    pub fn recent(self) -> Result<Self, Closed> {
        match self.last_checked.parse::<Timestamp>() {
            Ok(checked) if Timestamp::now().duration_since(checked) < OLDEST => Ok(self),
            _ => Err(Closed(format!(
                "Rook last checked Ceph at {}",
                self.last_checked
            ))),
        }
    }

    /// Each warning's message, by its code.
    pub fn warnings(self) -> BTreeMap<String, String> {
        // Rook lists muted checks too.
        if self.health == "HEALTH_OK" {
            return BTreeMap::new();
        }
        if self.details.is_empty() {
            return [(self.health, "Rook gives no details".to_owned())].into();
        }
        self.details
            .into_iter()
            .map(|(code, detail)| (code, detail.message))
            .collect()
    }
}
