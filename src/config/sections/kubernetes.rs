//! The `[kubernetes]` section of the configuration.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::config::validation::{Invalid, Validate, reject_if};
use crate::config::values::Written;
use crate::policy::cordon::{EXCLUDE_FROM_LOAD_BALANCERS, Marks};
use crate::policy::ids::HostName;

/// This host's Node, and the labels and taint that rebootd puts on it.
#[serde_with::apply(_ => #[serde_as(as = "Written")])]
#[serde_with::serde_as]
#[derive(Clone, Debug, SmartDefault, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    /// `false` says that this host is no node, so it reboots with no drain whatever is found on it.
    #[default(true)]
    pub enabled: bool,
    /// The kubelet's kubeconfig. By default it is [found](#kubernetes-credentials).
    pub kubeconfig: Option<PathBuf>,
    /// This host's Node, in any letter case. By default it is from the kubelet's certificate, else
    /// its `--hostname-override`, else the host name.
    pub node: Option<HostName>,
    /// Labels like `"key=value"`, set with the cordon and restored at the release.
    pub labels_before: Marks,
    /// Labels that are set after a reboot, and stay. Here and in `labels_before`, a label that the
    /// API refuses is left out with a warning.
    pub labels_after: Marks,
    /// Sets the standard exclusion label with the cordon.
    pub exclude_from_load_balancers: bool,
    /// The wait from that label to the first eviction.
    #[default(Duration::from_secs(30))]
    pub load_balancer_delay: Duration,
    /// Taints the Node `rebootd/reboot-pending:PreferNoSchedule` while a reboot is wanted. It needs
    /// `gates.kubeconfig`.
    pub taint: bool,
}

impl Kubernetes {
    /// What the Node is labelled with from its cordon to the release.
    pub fn labels_while_out(&self) -> Marks {
        let mut labels = self.labels_before.clone();
        labels.extend(
            self.exclude_from_load_balancers
                .then(|| (EXCLUDE_FROM_LOAD_BALANCERS.to_owned(), "true".to_owned())),
        );
        labels
    }
}

impl Validate for Kubernetes {
    fn validate(&self) -> Result<(), Invalid> {
        reject_if(
            !self.enabled && (self.kubeconfig.is_some() || self.node.is_some()),
            "enabled",
            "is false, which says that this host is no node, but kubernetes.kubeconfig or \
             kubernetes.node is set",
        )
    }
}
