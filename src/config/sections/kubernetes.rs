//! The `[kubernetes]` section of the configuration.

use std::path::PathBuf;
use std::time::Duration;

use policy::cordon::{EXCLUDE_FROM_LOAD_BALANCERS, EXCLUDE_FROM_REMEDIATION, Marks};
use policy::ids::HostName;
use policy::load_balancers::{self, Exclusion};
use policy::selector::is_dns_label;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::config::validation::{Invalid, Validate, reject_if};
use crate::config::values::{Switch, Written};

const LOAD_BALANCER_DELAY: Duration = Duration::from_secs(30);

/// This host's Node, the labels and taint that rebootd puts on it, and the lock in the Kubernetes
/// API.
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
    /// The Node [leaves its load balancers](drain.md#load-balancers) before it reboots. With `"auto"`, it
    /// does where the cluster has a Service of the type `LoadBalancer`.
    pub exclude_from_load_balancers: Switch,
    /// How long a balancer takes to drop a node, or to take it back. By default it is 30 s. If it is
    /// set, the drain also waits that long for `labels_before`.
    pub load_balancer_delay: Option<Duration>,
    /// Sets the label that keeps medik8s from [repairing](gates.md#repair-controllers) the node,
    /// with the cordon.
    #[default(true)]
    pub exclude_from_remediation: bool,
    /// Taints the Node `rebootd/reboot-pending:PreferNoSchedule` while a reboot is wanted. It needs
    /// `gates.kubeconfig`.
    pub taint: bool,
    /// Where `strategy = "kubernetes-lock"` keeps [its ConfigMaps](lock.md#in-kubernetes). Every node
    /// may write them all, so nothing else may use this namespace.
    #[default("rebootd")]
    pub lock_namespace: String,
    /// Credentials for that lock, on a host that has no kubelet. By default, the kubelet's.
    pub lock_kubeconfig: Option<PathBuf>,
    /// Not a setting: the cluster that the command line chose on a workstation.
    #[serde_with(skip_apply)]
    #[serde(skip)]
    pub chosen_cluster: Option<KubeconfigSource>,
}

/// Where to read the address of a cluster and the credentials for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KubeconfigSource {
    /// Several files are merged, as kubectl merges those of `$KUBECONFIG`.
    pub files: Vec<PathBuf>,
    /// In place of the current context.
    pub context: Option<String>,
}

/// RBAC cannot keep nodes from writing some ConfigMaps of a namespace, so requests have their own.
pub fn requests_namespace(lock_namespace: &str) -> String {
    format!("{lock_namespace}-requests")
}

/// The installer's pods are privileged, so they are not where nodes or operators may write.
pub fn installer_namespace(lock_namespace: &str) -> String {
    format!("{lock_namespace}-installer")
}

impl KubeconfigSource {
    pub fn file(file: impl Into<PathBuf>) -> Self {
        Self {
            files: vec![file.into()],
            context: None,
        }
    }
}

impl Kubernetes {
    pub fn load_balancer_rules(&self) -> load_balancers::Rules {
        let for_own_labels = (self.load_balancer_delay).filter(|_| !self.labels_before.is_empty());
        load_balancers::Rules {
            exclusion: match self.exclude_from_load_balancers {
                Switch::Auto => Exclusion::WhereTargeted,
                Switch::On => Exclusion::Always,
                Switch::Off => Exclusion::Never,
            },
            delay: self.load_balancer_delay.unwrap_or(LOAD_BALANCER_DELAY),
            delay_of_own_labels: for_own_labels.unwrap_or_default(),
        }
    }

    /// What the Node is labelled with from its cordon to the release.
    pub fn labels_while_out(&self) -> Marks {
        let mut labels = self.labels_before.clone();
        let for_medik8s = (EXCLUDE_FROM_REMEDIATION.to_owned(), "true".to_owned());
        labels.extend(self.exclude_from_remediation.then_some(for_medik8s));
        labels
    }

    /// Every label that a reboot may set, and that it would go on without.
    pub fn optional_labels(&self) -> Marks {
        let mut labels = self.labels_while_out();
        labels.extend(self.labels_after.clone());
        if self.exclude_from_load_balancers == Switch::On {
            labels.insert(EXCLUDE_FROM_LOAD_BALANCERS.to_owned(), "true".to_owned());
        }
        labels
    }
}

impl Validate for Kubernetes {
    fn validate(&self) -> Result<(), Invalid> {
        reject_if(
            !is_dns_label(&self.lock_namespace),
            "lock_namespace",
            "may hold only lower-case letters, digits and dashes, as a namespace's name does",
        )?;
        reject_if(
            !is_dns_label(&requests_namespace(&self.lock_namespace)),
            "lock_namespace",
            "must be at most 54 characters long",
        )?;
        reject_if(
            self.lock_namespace == "default" || self.lock_namespace.starts_with("kube-"),
            "lock_namespace",
            "must be a namespace for rebootd alone, because every node may change its ConfigMaps",
        )?;
        reject_if(
            !self.enabled && (self.kubeconfig.is_some() || self.node.is_some()),
            "enabled",
            "is false, which says that this host is no node, but kubernetes.kubeconfig or \
             kubernetes.node is set",
        )
    }
}
