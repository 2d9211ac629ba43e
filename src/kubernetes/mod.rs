//! rebootd's client for the Kubernetes API. Every module except `cluster_wide`,
//! `config_maps` and `kured` needs only the kubelet's permissions.

mod access;
mod api;
mod client;
mod cluster_wide;
mod config_maps;
mod convert;
pub mod discovery;
mod events;
mod exec_plugin;
mod installer;
mod kubeconfig;
mod kubelet;
pub mod kured;
mod marks;
mod requests;
mod volumes;
mod watch;

use policy::ids::HostName;

pub use self::access::Right;
pub use self::api::NodeApi;
pub use self::client::{forget_clients, read as read_kubeconfig};
pub use self::cluster_wide::{
    BalancedService, GRANT_RIGHTS, GRANT_SURGE_RIGHTS, Rule, SURGE_RIGHTS, Scaled,
};
pub use self::config_maps::{ConfigMapWatch, ConfigMaps};
pub use self::events::NodeEvent;
pub use self::installer::INSTALLER;
pub use self::kubeconfig::Kubeconfig;
pub use self::watch::{NodeWatch, WatchLifetime};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("kubeconfig {file}: {problem}")]
    Kubeconfig { file: String, problem: String },
    #[error(
        "this host seems to be a Kubernetes node ({0}), but no kubeconfig is in a usual place; \
         set kubernetes.kubeconfig, or kubernetes.enabled = false if it is no node"
    )]
    NoKubeconfig(String),
    #[error("this host has no kubeconfig; set gates.kubeconfig")]
    NoCredentials,
    #[error("this machine has no kubelet; set kubernetes.lock_kubeconfig, or pass --kubeconfig")]
    NoLockCredentials,
    #[error("the namespace {0} does not exist")]
    NoSuchNamespace(String),
    #[error("the client certificate of {file} expired on {}", at.strftime("%Y-%m-%d"))]
    Expired { file: String, at: jiff::Timestamp },
    #[error("the Kubernetes API is overloaded (429), and asks for a delay of {}s", .0.as_secs())]
    Throttled(std::time::Duration),
    #[error("the Kubernetes API ended a watch: {0}")]
    WatchEnded(String),
    /// The server or a proxy has closed a watch that had been open for a while, as they may.
    #[error("the Kubernetes API closed a watch")]
    WatchClosed,
    #[error("{0}; {GRANT_RIGHTS}")]
    NotPermitted(String),
    #[error("{0}; {GRANT_SURGE_RIGHTS}")]
    MayNotSurge(String),
    #[error("Node {0} does not exist")]
    NoSuchNode(HostName),
    #[error("the Kubernetes API cannot be reached: {0}")]
    Unreachable(String),
    #[error(
        "the Kubernetes API's answer is empty or cut short; see whether the kubeconfig's server \
         is the API"
    )]
    Incomplete,
    #[error("a disruption budget's selector is not valid: {0}")]
    BadSelector(String),
    #[error("gates.kubeconfig reaches another cluster than that of this host's Node")]
    OtherCluster,
    #[error("{}", explain(.0))]
    Refused(Box<kube::core::Status>),
}

impl Error {
    /// Whether the API says that an object does not exist. Such a 404 names the object, unlike a
    /// 404 for a path that the API does not serve.
    pub fn is_not_found(&self) -> bool {
        let names_an_object =
            |status: &kube::core::Status| status.details.iter().any(|it| !it.name.is_empty());
        matches!(self, Self::Refused(status) if status.reason == "NotFound" && names_an_object(status))
    }

    /// Whether authorization, admission or validation rejected the request, so that a retry would
    /// not help.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::NotPermitted(_) | Self::MayNotSurge(_))
            || [400, 403, 422].into_iter().any(|code| self.has_code(code))
    }

    /// Whether this host's credentials are missing, unreadable or refused.
    pub fn is_about_credentials(&self) -> bool {
        matches!(
            self,
            Self::Kubeconfig { .. }
                | Self::NoKubeconfig(_)
                | Self::NoCredentials
                | Self::Expired { .. }
                | Self::NotPermitted(_)
        ) || [401, 403].into_iter().any(|code| self.has_code(code))
    }

    pub fn has_code(&self, code: u16) -> bool {
        matches!(self, Self::Refused(status) if status.code == code)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Unreachable(crate::sys::text::root_cause(&other)),
        }
    }
}

/// Describes a refusal. For an eviction, the cause is shown, because only the cause names the
/// PodDisruptionBudget.
fn explain(status: &kube::core::Status) -> String {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    match causes.find(|cause| cause.reason == "DisruptionBudget") {
        Some(budget) => budget.message.clone(),
        None => format!(
            "the Kubernetes API answered {}: {}",
            status.code, status.message
        ),
    }
}
