//! Kubernetes. All but `wide` needs no more rights than the kubelet has.

mod access;
mod api;
mod convert;
mod credentials;
mod events;
mod volumes;
mod watch;
mod wide;

pub use self::access::Right;
pub use self::api::NodeApi;
pub use self::credentials::{client_certificate, locate};
pub use self::events::NodeEvent;
pub use self::watch::NodeWatch;
pub use self::wide::Workload;
use crate::policy::ids::HostName;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("kubeconfig {file}: {problem}")]
    Kubeconfig { file: String, problem: String },
    #[error("kubernetes.node is {0}, but no kubeconfig is in a usual place; set kubernetes.kubeconfig")]
    NoKubeconfig(HostName),
    #[error("this host has no kubeconfig; set gates.kubeconfig")]
    NoCredentials,
    #[error("{0}; apply conf/rbac.yaml, and point gates.kubeconfig at its account")]
    NotPermitted(String),
    #[error("Node {0} does not exist")]
    NoSuchNode(HostName),
    #[error("the Kubernetes API cannot be reached: {0}")]
    Unreachable(String),
    #[error("{}", explain(.0))]
    Refused(Box<kube::core::Status>),
}

impl Error {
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

/// Only the cause of a refused eviction names the budget.
fn explain(status: &kube::core::Status) -> String {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    match causes.find(|cause| cause.reason == "DisruptionBudget") {
        Some(budget) => budget.message.clone(),
        None => format!("the Kubernetes API answered {}: {}", status.code, status.message),
    }
}
