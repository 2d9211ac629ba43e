//! The whole configuration, and the checks that span its sections.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fleet_settings::FleetSettings;
use super::sections::{
    abort, alertmanager, alerts, ceph, drain, etcd, etcd_cluster, fleet, fleet_lock, gate, gates,
    health, hook, kubernetes, kured, lock, longhorn, metrics, notify, quorum, reboot, rollout,
    schedule, shutdown, trigger, volumes, webhook, window, workloads,
};
use super::validation::{Invalid, Validate, reject_if};
use super::values::{Switch, Written, choices};

/// The settings of rebootd, as in `/etc/rebootd.toml`.
#[serde_with::serde_as]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "rebootd.toml")]
pub struct Config {
    /// How reboots are coordinated. By default it follows from the server that is named.
    #[serde_as(as = "Written")]
    pub strategy: Option<Strategy>,
    /// Only [rehearse](installation.md#rehearse): report what would happen, and change nothing.
    #[serde_as(as = "Written")]
    pub dry_run: bool,
    pub lock: lock::Lock,
    pub etcd: etcd::Etcd,
    pub fleet_lock: fleet_lock::FleetLock,
    pub kubernetes: kubernetes::Kubernetes,
    pub kured: kured::Kured,
    pub fleet: fleet::Fleet,
    pub rollout: rollout::Rollout,
    pub trigger: trigger::Trigger,
    pub schedule: schedule::Schedule,
    pub gates: gates::Gates,
    pub workloads: workloads::Workloads,
    pub ceph: ceph::Ceph,
    pub longhorn: longhorn::Longhorn,
    pub quorum: quorum::Quorum,
    pub alerts: alerts::Alerts,
    pub alertmanager: alertmanager::Alertmanager,
    pub drain: drain::Drain,
    pub volumes: volumes::Volumes,
    pub health: health::Health,
    pub abort: abort::Abort,
    pub reboot: reboot::Reboot,
    pub metrics: metrics::Metrics,
    pub notify: notify::Notify,
    pub shutdown: shutdown::Shutdown,

    // `render.rs` prints the lists entry by entry, so they are not serialized with the rest.
    #[serde(rename = "window", skip_serializing)]
    pub windows: Vec<window::Window>,
    #[serde(rename = "gate", skip_serializing)]
    pub custom_gates: Vec<gate::CustomGate>,
    #[serde(rename = "hook", skip_serializing)]
    pub hooks: Vec<hook::Hook>,
    #[serde(rename = "webhook", skip_serializing)]
    pub webhooks: Vec<webhook::Webhook>,
    #[serde(rename = "etcd_cluster", skip_serializing)]
    pub etcd_clusters: Vec<etcd_cluster::EtcdCluster>,

    /// Not a setting: what was noticed while the settings were read.
    #[serde(skip)]
    pub caveats_of_origin: Vec<Caveat>,
    /// Not a setting: what the store and the Node's labels have given to these settings.
    #[serde(skip)]
    pub fleet_settings: FleetSettings,
    /// Not a setting: the file that `--config` named.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// Not a setting: whether the command line named the lock, so that this machine is no host of
    /// the fleet.
    #[serde(skip)]
    pub is_workstation: bool,
    /// Not a setting: whether `--group` has replaced `lock.group`.
    #[serde(skip)]
    pub names_another_group: bool,
}

/// A setting that is valid, but may not do what was meant.
#[derive(Clone, Debug, PartialEq)]
pub struct Caveat {
    pub message: String,
    pub fix: &'static str,
    /// The host would reboot under the wrong settings, so `check` fails and `install` refuses.
    pub is_unsafe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    EtcdLock,
    KubernetesLock,
    FleetLock,
    Reboot,
    Off,
}

impl Strategy {
    pub fn name(self) -> &'static str {
        match self {
            Self::EtcdLock => "etcd-lock",
            Self::KubernetesLock => "kubernetes-lock",
            Self::FleetLock => "fleet-lock",
            Self::Reboot => "reboot",
            Self::Off => "off",
        }
    }
}

choices!(Strategy {
    "etcd-lock" => EtcdLock, "kubernetes-lock" => KubernetesLock, "fleet-lock" => FleetLock,
    "reboot" => Reboot, "off" => Off
});

impl Validate for Config {
    fn validate(&self) -> Result<(), Invalid> {
        self.validate_strategy()?;
        let sections: [(&str, &dyn Validate); 16] = [
            ("lock", &self.lock),
            ("etcd", &self.etcd),
            ("fleet_lock", &self.fleet_lock),
            ("kubernetes", &self.kubernetes),
            ("kured", &self.kured),
            ("trigger", &self.trigger),
            ("schedule", &self.schedule),
            ("gates", &self.gates),
            ("alerts", &self.alerts),
            ("alertmanager", &self.alertmanager),
            ("drain", &self.drain),
            ("volumes", &self.volumes),
            ("reboot", &self.reboot),
            ("notify", &self.notify),
            ("shutdown", &self.shutdown),
            ("rollout", &self.rollout),
        ];
        for (name, section) in sections {
            section.validate().map_err(|error| error.within(name))?;
        }
        self.validate_monitoring()?;
        self.validate_fleet()?;
        let has_no_cluster = self.etcd.endpoints.is_empty() && self.etcd_clusters.is_empty();
        reject_if(
            self.quorum.enabled == Switch::On && has_no_cluster,
            "quorum.enabled",
            "needs etcd.endpoints or an [[etcd_cluster]]",
        )?;
        let gates = self.gate_names();
        if let Some(unknown) = self.gates.recheck.iter().find(|it| !gates.contains(it)) {
            let problem = format!("names {unknown}, which is no gate");
            return Err(Invalid::new("gates.recheck", problem));
        }
        Ok(())
    }
}

impl Config {
    fn validate_monitoring(&self) -> Result<(), Invalid> {
        reject_if(
            self.alerts.ignore_silenced && self.alertmanager.url.is_none(),
            "alerts.ignore_silenced",
            "needs alertmanager.url",
        )?;
        let lacks_a_server = |gate: &&gate::CustomGate| {
            gate.promql.is_some() && gate.url.is_none() && self.alerts.url.is_none()
        };
        match self.custom_gates.iter().find(lacks_a_server) {
            Some(gate) => Err(Invalid::new(
                "alerts.url",
                format!("must be set, as gate {} has promql and no url", gate.name),
            )),
            None => Ok(()),
        }
    }

    fn validate_fleet(&self) -> Result<(), Invalid> {
        reject_if(
            self.rollout.after.contains(&self.group().name),
            "rollout.after",
            "names this host's own group, which would wait for itself",
        )?;
        let lacks_store = !self.has_fleet_store() && self.effective_strategy() != Strategy::Off;
        for (is_set, key) in [
            (
                self.fleet.accept_requests == Switch::On,
                "fleet.accept_requests",
            ),
            (!self.rollout.after.is_empty(), "rollout.after"),
            (self.rollout.approval, "rollout.approval"),
        ] {
            reject_if(
                is_set && lacks_store,
                key,
                "needs a lock on etcd v3 or in the Kubernetes API",
            )?;
        }
        Ok(())
    }

    fn validate_strategy(&self) -> Result<(), Invalid> {
        let has_url = self.fleet_lock.url.is_some();
        let has_endpoints = !self.etcd.endpoints.is_empty();
        let is_fleet_lock = self.effective_strategy() == Strategy::FleetLock;
        reject_if(
            is_fleet_lock && !has_url,
            "strategy",
            "needs fleet_lock.url",
        )?;
        reject_if(
            has_url && has_endpoints && self.strategy.is_none(),
            "fleet_lock.url",
            "is set beside etcd.endpoints, so `strategy` must choose",
        )?;
        let Self { kubernetes, .. } = self;
        reject_if(
            self.strategy == Some(Strategy::KubernetesLock)
                && !(kubernetes.enabled
                    || kubernetes.lock_kubeconfig.is_some()
                    || self.is_workstation),
            "strategy",
            "needs kubernetes.lock_kubeconfig, as kubernetes.enabled is false",
        )?;
        reject_if(
            self.kured.daemonset.is_some() && self.effective_strategy() == Strategy::Reboot,
            "kured.daemonset",
            "needs a lock of rebootd's own too, such as strategy = \"kubernetes-lock\"",
        )?;
        let is_plain = self
            .group()
            .name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
        reject_if(
            is_fleet_lock && !is_plain,
            "lock.group",
            "may hold only letters, digits, dots and dashes on FleetLock",
        )?;
        reject_if(
            self.strategy == Some(Strategy::EtcdLock) && !has_endpoints,
            "strategy",
            "needs etcd.endpoints",
        )
    }
}
