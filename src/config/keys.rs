//! The one list of keys, which reading, printing and spelling hints all use.

use toml::de::DeValue;

use super::Config;
use super::values::{Setting, likeness, nearest};

pub struct Key {
    pub name: &'static str,
    pub read: fn(&mut Config, &DeValue<'_>) -> Result<(), String>,
    /// `None` if it is unset.
    pub show: fn(&Config) -> Option<toml::Value>,
}

macro_rules! keys {
    ($($name:literal => $($field:ident).+,)*) => {
        pub const KEYS: &[Key] = &[$(Key {
            name: $name,
            read: |config, value| Setting::read(value).map(|setting| config.$($field).+ = setting),
            show: |config| config.$($field).+.show(),
        }),*];
    };
}

keys! {
    "strategy" => strategy,
    "lock.group" => lock.group,
    "lock.max" => lock.max,
    "lock.domain" => lock.domain,
    "lock.spacing" => lock.spacing,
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
    "kubernetes.kubeconfig" => kubernetes.kubeconfig,
    "kubernetes.node" => kubernetes.node,
    "trigger.files" => trigger.files,
    "trigger.loop_window" => trigger.loop_window,
    "drain.enabled" => drain.enabled,
    "drain.timeout" => drain.timeout,
    "drain.on_timeout" => drain.on_timeout,
    "drain.grace_period" => drain.grace_period,
    "drain.pod_selector" => drain.pods.pod_selector,
    "drain.unmanaged" => drain.pods.unmanaged,
    "drain.stuck" => drain.pods.stuck,
    "drain.stuck_after" => drain.pods.stuck_after,
    "volumes.timeout" => volumes.timeout,
    "volumes.on_timeout" => volumes.on_timeout,
    "volumes.delay" => volumes.delay,
    "volumes.providers" => drain.pods.providers,
    "health.settle" => health.settle,
    "abort.backoff" => abort.backoff,
    "reboot.command" => reboot.command,
    "reboot.timeout" => reboot.timeout,
    "shutdown.timeout" => shutdown.timeout,
    "shutdown.grace_period" => shutdown.grace_period,
    "shutdown.backstop" => shutdown.backstop,
}

pub fn find(name: &str) -> Option<&'static Key> {
    KEYS.iter().find(|key| key.name == name)
}

pub fn sections() -> impl Iterator<Item = &'static str> {
    KEYS.iter().filter_map(|key| Some(key.name.split_once('.')?.0))
}

/// The key that `unknown` most likely means: the same one in another section, else the nearest.
pub fn suggest(unknown: &str) -> &'static str {
    let leaf = |name: &str| name.rsplit('.').next().unwrap_or_default().to_lowercase();
    let names = || KEYS.iter().map(|key| key.name);
    let misplaced = nearest(unknown, names().filter(|name| leaf(name) == leaf(unknown)));
    let misspelt = || names().max_by_key(|name| likeness(unknown, name) + likeness(&leaf(unknown), &leaf(name)));
    misplaced.or_else(misspelt).unwrap_or_default()
}
