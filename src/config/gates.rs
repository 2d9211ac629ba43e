//! The gates' settings.

use std::path::PathBuf;
use std::time::Duration;

use super::notation::Pattern;
use super::{Argv, Etcd};
use crate::policy::availability::MaxUnavailable;
use crate::policy::ids::GateName;
use crate::policy::selector::Selector;
use crate::sys::http::Url;

/// The names that `gates.recheck` and `--skip-gate` take, beside those of `[[gate]]` entries.
pub const BUILT_IN_GATES: [&str; 13] = [
    "window",
    "noupdate",
    "engine",
    "partition",
    "inhibitors",
    "sessions",
    "paused",
    "pods",
    "nodes",
    "quorum",
    "workloads",
    "ceph",
    "alerts",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Gates {
    pub kubeconfig: Option<PathBuf>,
    pub patience: Duration,
    pub interval: Duration,
    /// Gates that by default only admit, and are to be read again before the commit.
    pub recheck: Vec<GateName>,
    pub inhibitors: bool,
    pub partition: bool,
    pub session_delay: Duration,
    pub blocking_pods: Vec<Selector>,
    pub max_unavailable: Option<MaxUnavailable>,
    pub node_selector: Selector,
    pub workloads: Workloads,
    pub ceph: Ceph,
    pub quorum: Quorum,
    pub alerts: Alerts,
    pub custom: Vec<CustomGate>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Workloads {
    pub enabled: bool,
    pub selector: Selector,
    pub timeout: Duration,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ceph {
    pub command: Argv,
    pub rook_namespace: Option<String>,
    pub host: Option<String>,
    pub tolerate: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quorum {
    pub enabled: bool,
    pub allow_outage: bool,
    pub others: Vec<Etcd>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Alerts {
    pub url: Option<Url>,
    pub include: Option<Pattern>,
    pub exclude: Option<Pattern>,
    pub firing_only: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CustomGate {
    pub name: GateName,
    pub command: Argv,
    pub url: Option<Url>,
    pub timeout: Duration,
    pub local: bool,
}

impl Default for Gates {
    fn default() -> Self {
        Self {
            kubeconfig: None,
            patience: Duration::from_mins(5),
            interval: Duration::from_secs(3),
            recheck: Vec::new(),
            inhibitors: true,
            partition: true,
            session_delay: Duration::from_mins(5),
            blocking_pods: Vec::new(),
            max_unavailable: None,
            node_selector: Selector::default(),
            workloads: Workloads { enabled: false, selector: Selector::default(), timeout: Duration::from_mins(15) },
            ceph: Ceph::default(),
            quorum: Quorum::default(),
            alerts: Alerts::default(),
            custom: Vec::new(),
        }
    }
}

impl Default for CustomGate {
    fn default() -> Self {
        let timeout = Duration::from_secs(30);
        Self { name: GateName::default(), command: Argv::default(), url: None, timeout, local: false }
    }
}

impl Gates {
    pub fn names(&self) -> Vec<GateName> {
        BUILT_IN_GATES.into_iter().map(GateName::from).chain(self.custom.iter().map(|gate| gate.name.clone())).collect()
    }
}

impl Ceph {
    pub fn is_enabled(&self) -> bool {
        !self.command.0.is_empty() || self.rook_namespace.is_some()
    }
}

impl Quorum {
    /// The lock's etcd if it is `enabled`, and each listed one.
    pub fn clusters<'a>(&'a self, lock: &'a Etcd) -> impl Iterator<Item = &'a Etcd> {
        Some(lock).filter(|lock| self.enabled && !lock.endpoints.is_empty()).into_iter().chain(&self.others)
    }
}
