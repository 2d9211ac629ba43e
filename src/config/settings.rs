//! The settings, as types.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::caveats::Caveat;
use super::endpoint::Endpoint;
use super::reporting::Reporting;
use super::{Gates, Hook};
use crate::policy::cordon::{EXCLUDE_FROM_LOAD_BALANCERS, Marks};
use crate::policy::drain;
use crate::policy::ids::{Domain, GroupName, HostName};
use crate::policy::lifecycle::{OnTimeout, VolumeRules};
use crate::policy::lock::Backend;
use crate::policy::schedule::Schedule;
use crate::sys::http::Url;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub strategy: Option<Strategy>,
    pub lock: Lock,
    pub etcd: Etcd,
    pub fleet_lock: FleetLock,
    pub kubernetes: Kubernetes,
    pub trigger: Trigger,
    pub schedule: Schedule,
    pub gates: Gates,
    pub hooks: Vec<Hook>,
    pub drain: Drain,
    pub volumes: VolumeRules,
    pub health: Health,
    pub abort: Abort,
    pub reboot: Reboot,
    pub shutdown: Shutdown,
    pub reporting: Reporting,
    /// No setting, but what was noticed while the settings were read.
    pub caveats_of_origin: Vec<Caveat>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    EtcdLock,
    FleetLock,
    Reboot,
    Off,
}

impl Strategy {
    pub fn name(self) -> &'static str {
        match self {
            Self::EtcdLock => "etcd-lock",
            Self::FleetLock => "fleet-lock",
            Self::Reboot => "reboot",
            Self::Off => "off",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    pub group: Option<GroupName>,
    pub max: u32,
    pub domain: Option<Domain>,
    pub spacing: Duration,
    pub reclaim_deleted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Etcd {
    pub endpoints: Vec<Endpoint>,
    pub api: Backend,
    pub prefix: String,
    pub timeout: Duration,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FleetLock {
    pub url: Option<Url>,
    pub id: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub interval: Duration,
}

/// Text that must reach no log or output.
#[derive(Clone, PartialEq)]
pub struct Secret(pub(super) String);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kubernetes {
    /// `false` says that this host is no node, whatever is found on it.
    pub enabled: bool,
    pub kubeconfig: Option<PathBuf>,
    pub node: Option<HostName>,
    pub labels_before: Marks,
    pub labels_after: Marks,
    pub exclude_from_load_balancers: bool,
    pub load_balancer_delay: Duration,
    pub taint: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    pub files: Vec<PathBuf>,
    pub command: Argv,
    pub interval: Duration,
    pub max_uptime: Option<Duration>,
    pub annotation: bool,
    pub loop_window: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Drain {
    pub enabled: bool,
    pub timeout: Duration,
    pub on_timeout: OnTimeout,
    pub grace_period: Option<Duration>,
    pub pods: drain::Rules,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub settle: Duration,
    pub halt_on_rollback: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Abort {
    pub backoff: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reboot {
    /// Empty means logind.
    pub command: Argv,
    pub kexec: bool,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shutdown {
    pub timeout: Duration,
    pub grace_period: Duration,
    pub backstop: Duration,
}

/// A program and its arguments. No shell reads them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Argv(pub Vec<String>);

impl Kubernetes {
    /// What the Node is labelled with from its cordon to the release.
    pub fn labels_while_out(&self) -> Marks {
        let mut labels = self.labels_before.clone();
        labels.extend(
            self.exclude_from_load_balancers.then(|| (EXCLUDE_FROM_LOAD_BALANCERS.to_owned(), "true".to_owned())),
        );
        labels
    }
}

impl Etcd {
    pub fn has_tls_files(&self) -> bool {
        self.ca_file.is_some() || self.cert_file.is_some()
    }

    pub fn urls(&self) -> Vec<String> {
        self.endpoints.iter().map(|endpoint| endpoint.url(self.has_tls_files())).collect()
    }
}

impl Shutdown {
    /// The part of the timeout that is spent on a clean release. The rest is for last resorts.
    pub fn patience(&self) -> Duration {
        self.timeout - Duration::from_secs(15).min(self.timeout / 4)
    }
}

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
