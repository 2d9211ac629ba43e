//! The one list of keys, which reading, printing and spelling hints all use.

use toml::de::DeValue;

use super::values::{Setting, likeness, nearest};
use super::{Config, CustomGate, Etcd, Hook, Webhook};
use crate::policy::schedule::Window;

pub struct Key<T> {
    pub name: &'static str,
    pub read: fn(&mut T, &DeValue<'_>) -> anyhow::Result<()>,
    /// `None` if it is unset.
    pub show: fn(&T) -> Option<toml::Value>,
}

/// The whole configuration, or one `[[entry]]` of a list in it.
pub trait Table: Default + 'static {
    const KEYS: &[Key<Self>];
    const REQUIRED: &[&str];

    fn find(name: &str) -> Option<&'static Key<Self>> {
        Self::KEYS.iter().find(|key| key.name == name)
    }

    /// The key that `unknown` most likely means: the same one in another section, else the nearest.
    fn suggest(unknown: &str) -> &'static str {
        let leaf = |name: &str| name.rsplit('.').next().unwrap_or_default().to_lowercase();
        let names = || Self::KEYS.iter().map(|key| key.name);
        let misplaced = nearest(unknown, names().filter(|name| leaf(name) == leaf(unknown)));
        let misspelt = || names().max_by_key(|name| likeness(unknown, name) + likeness(&leaf(unknown), &leaf(name)));
        misplaced.or_else(misspelt).unwrap_or_default()
    }
}

macro_rules! table {
    ($table:ty, requires $required:expr, { $($name:literal => $($field:ident).+,)* }) => {
        impl Table for $table {
            const REQUIRED: &[&str] = &$required;
            const KEYS: &[Key<Self>] = &[$(Key {
                name: $name,
                read: |table, value| Setting::read(value).map(|setting| table.$($field).+ = setting),
                show: |table| table.$($field).+.show(),
            }),*];
        }
    };
}

table!(Config, requires [], {
    "strategy" => strategy,
    "lock.group" => lock.group,
    "lock.max" => lock.max,
    "lock.domain" => lock.domain,
    "lock.spacing" => lock.spacing,
    "lock.reclaim_deleted" => lock.reclaim_deleted,
    "etcd.endpoints" => etcd.endpoints,
    "etcd.api" => etcd.api,
    "etcd.prefix" => etcd.prefix,
    "etcd.timeout" => etcd.timeout,
    "etcd.ca_file" => etcd.ca_file,
    "etcd.cert_file" => etcd.cert_file,
    "etcd.key_file" => etcd.key_file,
    "etcd.username" => etcd.username,
    "etcd.password" => etcd.password,
    "etcd.password_file" => etcd.password_file,
    "fleet_lock.url" => fleet_lock.url,
    "fleet_lock.id" => fleet_lock.id,
    "fleet_lock.ca_file" => fleet_lock.ca_file,
    "fleet_lock.interval" => fleet_lock.interval,
    "kubernetes.enabled" => kubernetes.enabled,
    "kubernetes.kubeconfig" => kubernetes.kubeconfig,
    "kubernetes.node" => kubernetes.node,
    "kubernetes.labels_before" => kubernetes.labels_before,
    "kubernetes.labels_after" => kubernetes.labels_after,
    "kubernetes.exclude_from_load_balancers" => kubernetes.exclude_from_load_balancers,
    "kubernetes.load_balancer_delay" => kubernetes.load_balancer_delay,
    "kubernetes.taint" => kubernetes.taint,
    "trigger.files" => trigger.files,
    "trigger.command" => trigger.command,
    "trigger.interval" => trigger.interval,
    "trigger.max_uptime" => trigger.max_uptime,
    "trigger.annotation" => trigger.annotation,
    "trigger.loop_window" => trigger.loop_window,
    "schedule.timezone" => schedule.timezone,
    "schedule.blackout" => schedule.blackout,
    "schedule.margin" => schedule.margin,
    "gates.kubeconfig" => gates.kubeconfig,
    "gates.patience" => gates.patience,
    "gates.interval" => gates.interval,
    "gates.recheck" => gates.recheck,
    "gates.inhibitors" => gates.inhibitors,
    "gates.partition" => gates.partition,
    "gates.session_delay" => gates.session_delay,
    "gates.blocking_pods" => gates.blocking_pods,
    "gates.max_unavailable" => gates.max_unavailable,
    "gates.node_selector" => gates.node_selector,
    "workloads.enabled" => gates.workloads.enabled,
    "workloads.selector" => gates.workloads.selector,
    "workloads.timeout" => gates.workloads.timeout,
    "ceph.command" => gates.ceph.command,
    "ceph.rook_namespace" => gates.ceph.rook_namespace,
    "ceph.host" => gates.ceph.host,
    "ceph.tolerate" => gates.ceph.tolerate,
    "quorum.enabled" => gates.quorum.enabled,
    "quorum.allow_outage" => gates.quorum.allow_outage,
    "alerts.url" => gates.alerts.url,
    "alerts.include" => gates.alerts.include,
    "alerts.exclude" => gates.alerts.exclude,
    "alerts.firing_only" => gates.alerts.firing_only,
    "drain.enabled" => drain.enabled,
    "drain.timeout" => drain.timeout,
    "drain.on_timeout" => drain.on_timeout,
    "drain.grace_period" => drain.grace_period,
    "drain.pod_selector" => drain.pods.pod_selector,
    "drain.unmanaged" => drain.pods.unmanaged,
    "drain.stuck" => drain.pods.stuck,
    "drain.stuck_after" => drain.pods.stuck_after,
    "drain.pace" => drain.pods.pacing.enabled,
    "drain.pace_timeout" => drain.pods.pacing.timeout,
    "drain.pace_pause" => drain.pods.pacing.pause,
    "volumes.timeout" => volumes.timeout,
    "volumes.on_timeout" => volumes.on_timeout,
    "volumes.delay" => volumes.delay,
    "volumes.providers" => drain.pods.providers,
    "health.settle" => health.settle,
    "health.halt_on_rollback" => health.halt_on_rollback,
    "abort.backoff" => abort.backoff,
    "reboot.command" => reboot.command,
    "reboot.kexec" => reboot.kexec,
    "reboot.timeout" => reboot.timeout,
    "metrics.listen" => reporting.metrics_address,
    "notify.stuck_after" => reporting.stuck_after,
    "shutdown.timeout" => shutdown.timeout,
    "shutdown.grace_period" => shutdown.grace_period,
    "shutdown.backstop" => shutdown.backstop,
});

table!(Window, requires ["start", "length"], {
    "days" => days,
    "start" => start,
    "length" => length,
    "timezone" => timezone,
});

table!(CustomGate, requires ["name"], {
    "name" => name,
    "command" => command,
    "url" => url,
    "timeout" => timeout,
    "local" => local,
});

table!(Hook, requires ["at"], {
    "at" => at,
    "command" => command,
    "unit" => unit,
    "url" => url,
    "annotations" => annotations,
    "label" => label,
    "timeout" => timeout,
    "retries" => retries,
    "on_failure" => on_failure,
});

table!(Webhook, requires [], {
    "url" => url,
    "url_file" => url_file,
    "format" => format,
});

table!(Etcd, requires ["endpoints"], {
    "endpoints" => endpoints,
    "ca_file" => ca_file,
    "cert_file" => cert_file,
    "key_file" => key_file,
    "username" => username,
    "password_file" => password_file,
});

impl Config {
    /// Sets a key from text that is no TOML. The error continues a sentence that starts with its name.
    pub fn set(&mut self, key: &str, text: &str) -> anyhow::Result<()> {
        (Self::find(key).ok_or_else(|| anyhow::anyhow!("is no key"))?.read)(self, &DeValue::String(text.into()))
    }
}

pub const WINDOWS: &str = "window";
pub const GATES: &str = "gate";
pub const HOOKS: &str = "hook";
pub const WEBHOOKS: &str = "webhook";
pub const ETCD_CLUSTERS: &str = "etcd_cluster";

pub fn sections() -> impl Iterator<Item = &'static str> {
    Config::KEYS.iter().filter_map(|key| Some(key.name.split_once('.')?.0))
}
