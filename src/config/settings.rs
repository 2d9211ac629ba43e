//! The settings, their defaults, and the rules between them.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::endpoint::Endpoint;
use crate::policy::drain::{self, Stuck, Unmanaged};
use crate::policy::ids::{Domain, GroupName, HostName};
use crate::policy::lifecycle::{Mode, OnTimeout, OnVolumeTimeout, Rules, VolumeRules};
use crate::policy::lock::Group;
use crate::policy::selector::Selector;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub strategy: Option<Strategy>,
    pub lock: Lock,
    pub etcd: Etcd,
    pub kubernetes: Kubernetes,
    pub trigger: Trigger,
    pub drain: Drain,
    pub volumes: VolumeRules,
    pub health: Health,
    pub abort: Abort,
    pub reboot: Reboot,
    pub shutdown: Shutdown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    EtcdLock,
    Reboot,
    Off,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    pub group: Option<GroupName>,
    pub max: u32,
    pub domain: Option<Domain>,
    pub spacing: Duration,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Etcd {
    pub endpoints: Vec<Endpoint>,
    pub api: Api,
    pub prefix: String,
    pub timeout: Duration,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Api {
    #[default]
    V3,
}

/// Text that must reach no log or output.
#[derive(Clone, PartialEq)]
pub struct Secret(pub(super) String);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kubernetes {
    pub kubeconfig: Option<PathBuf>,
    pub node: Option<HostName>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    pub files: Vec<PathBuf>,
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
}

#[derive(Clone, Debug, PartialEq)]
pub struct Abort {
    pub backoff: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reboot {
    /// Empty means logind.
    pub command: Argv,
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
            lock: Lock { group: None, max: 1, domain: None, spacing: Duration::ZERO },
            etcd: Etcd { prefix: "/rebootd/".to_owned(), timeout: Duration::from_secs(5), ..Etcd::default() },
            kubernetes: Kubernetes::default(),
            trigger: Trigger { files: vec!["/run/reboot-required".into()], loop_window: Duration::from_mins(10) },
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
            health: Health { settle: Duration::from_secs(30) },
            abort: Abort { backoff: Duration::from_mins(10) },
            reboot: Reboot { command: Argv::default(), timeout: Duration::from_mins(5) },
        }
    }
}

impl Config {
    pub fn group(&self) -> Group {
        let name = self.lock.group.clone().unwrap_or_else(|| "default".into());
        Group { prefix: self.etcd.prefix.clone(), name }
    }

    pub fn effective_strategy(&self) -> Strategy {
        self.strategy.unwrap_or(if self.etcd.endpoints.is_empty() { Strategy::Reboot } else { Strategy::EtcdLock })
    }

    fn describes_a_lock(&self) -> bool {
        let Self { lock, etcd, .. } = Self::default();
        self.lock != lock || self.etcd != etcd
    }

    pub fn rules(&self) -> Rules {
        Rules {
            mode: match self.effective_strategy() {
                Strategy::EtcdLock => Mode::Locked(self.group()),
                Strategy::Reboot if self.strategy.is_none() && self.describes_a_lock() => Mode::HalfLocked,
                Strategy::Reboot if self.strategy.is_none() => Mode::Unstated,
                Strategy::Reboot => Mode::Unlocked,
                Strategy::Off => Mode::Off,
            },
            drain: self.drain.enabled,
            drain_timeout: self.drain.timeout,
            on_timeout: self.drain.on_timeout,
            volumes: self.volumes.clone(),
            settle: self.health.settle,
            reboot_timeout: self.reboot.timeout,
            backoff: self.abort.backoff,
            loop_window: self.trigger.loop_window,
        }
    }

    /// The first key whose value cannot stand, alone or beside the others, and why.
    pub(super) fn conflict(&self) -> Option<(&'static str, &'static str)> {
        let Self { etcd, drain, shutdown, .. } = self;
        let has_password = etcd.password.is_some() || etcd.password_file.is_some();
        let too_short = |duration: Duration| duration < Duration::from_secs(1);
        let rules = [
            (
                self.strategy == Some(Strategy::EtcdLock) && etcd.endpoints.is_empty(),
                "strategy",
                "needs etcd.endpoints",
            ),
            (self.lock.max == 0, "lock.max", "must be at least 1; `rebootd pause` stops a group"),
            (etcd.cert_file.is_some() && etcd.key_file.is_none(), "etcd.cert_file", "needs etcd.key_file"),
            (etcd.key_file.is_some() && etcd.cert_file.is_none(), "etcd.key_file", "needs etcd.cert_file"),
            (etcd.username.is_some() && !has_password, "etcd.username", "needs etcd.password_file or etcd.password"),
            (etcd.password.is_some() && etcd.username.is_none(), "etcd.password", "needs etcd.username"),
            (etcd.password_file.is_some() && etcd.username.is_none(), "etcd.password_file", "needs etcd.username"),
            (etcd.password.is_some() && etcd.password_file.is_some(), "etcd.password", "excludes etcd.password_file"),
            (
                etcd.has_tls_files() && etcd.endpoints.iter().any(Endpoint::is_plain_http),
                "etcd.endpoints",
                "has an http:// endpoint, which would ignore the TLS files; use https://",
            ),
            (etcd.timeout.is_zero(), "etcd.timeout", "must be more than zero"),
            (too_short(drain.timeout), "drain.timeout", "must be at least 1s; on_timeout = \"wait\" never gives up"),
            (
                drain.grace_period.is_some_and(too_short),
                "drain.grace_period",
                "must be at least 1s, or pods would vanish while their containers still run",
            ),
            (too_short(self.volumes.timeout), "volumes.timeout", "must be at least 1s"),
            (
                shutdown.timeout > Duration::from_mins(10),
                "shutdown.timeout",
                "must be at most 10m, or systemd cuts it short",
            ),
            (shutdown.backstop < Duration::from_secs(10), "shutdown.backstop", "must be at least 10s"),
            (
                shutdown.timeout < shutdown.grace_period * 2 || too_short(shutdown.timeout),
                if shutdown.timeout == Self::default().shutdown.timeout {
                    "shutdown.grace_period"
                } else {
                    "shutdown.timeout"
                },
                "leaves no time to flush: shutdown.timeout must be at least 1s, and twice shutdown.grace_period",
            ),
        ];
        rules.into_iter().find_map(|(broken, key, why)| broken.then_some((key, why)))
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
