//! The settings and their defaults.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::endpoint::Endpoint;
use super::reporting::Reporting;
use super::{Gates, Hook};
use crate::policy::cordon::{EXCLUDE_FROM_LOAD_BALANCERS, Marks};
use crate::policy::drain::{self, Stuck, Unmanaged};
use crate::policy::ids::{Domain, GroupName, HostName};
use crate::policy::lifecycle::{OnTimeout, OnVolumeTimeout, VolumeRules};
use crate::policy::lock::Via;
use crate::policy::pacing;
use crate::policy::schedule::Schedule;
use crate::policy::selector::Selector;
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
    pub api: Via,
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

impl Default for Config {
    fn default() -> Self {
        Self {
            strategy: None,
            lock: Lock { group: None, max: 1, domain: None, spacing: Duration::ZERO, reclaim_deleted: false },
            etcd: Etcd::default(),
            fleet_lock: FleetLock { url: None, id: None, ca_file: None, interval: Duration::from_secs(10) },
            kubernetes: Kubernetes { load_balancer_delay: Duration::from_secs(30), ..Kubernetes::default() },
            trigger: Trigger {
                files: vec!["/run/reboot-required".into()],
                command: Argv::default(),
                interval: Duration::from_mins(10),
                max_uptime: None,
                annotation: false,
                loop_window: Duration::from_mins(10),
            },
            schedule: Schedule {
                windows: Vec::new(),
                blackout: Vec::new(),
                timezone: TimeZone::UTC,
                margin: Duration::ZERO,
            },
            gates: Gates::default(),
            hooks: Vec::new(),
            reporting: Reporting::default(),
            drain: Drain {
                enabled: true,
                timeout: Duration::from_mins(30),
                on_timeout: OnTimeout::Abort,
                grace_period: None,
                pods: drain::Rules {
                    pod_selector: Selector::default(),
                    unmanaged: Unmanaged::Evict,
                    stuck: Stuck::Wait,
                    stuck_after: Duration::from_mins(5),
                    providers: Vec::new(),
                    pacing: pacing::Rules {
                        enabled: true,
                        timeout: Duration::from_mins(5),
                        pause: Duration::from_secs(30),
                    },
                },
            },
            volumes: VolumeRules {
                timeout: Duration::from_mins(10),
                on_timeout: OnVolumeTimeout::Abort,
                delay: Duration::ZERO,
            },
            shutdown: Shutdown {
                timeout: Duration::from_mins(2),
                grace_period: Duration::from_secs(30),
                backstop: Duration::from_mins(3),
            },
            health: Health { settle: Duration::from_secs(30), halt_on_rollback: true },
            abort: Abort { backoff: Duration::from_mins(10) },
            reboot: Reboot { command: Argv::default(), kexec: false, timeout: Duration::from_mins(5) },
        }
    }
}

impl Default for Etcd {
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            api: Via::V3,
            prefix: "/rebootd/".to_owned(),
            timeout: Duration::from_secs(5),
            ca_file: None,
            cert_file: None,
            key_file: None,
            username: None,
            password: None,
            password_file: None,
        }
    }
}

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
