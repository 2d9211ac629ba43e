//! Values that cannot stand, alone or beside others.

use std::time::Duration;

use super::endpoint::Endpoint;
use super::gates::BUILT_IN_GATES;
use super::settings::Strategy;
use super::{Config, CustomGate, Etcd, Hook, Webhook};
use crate::policy::schedule::{MAX_WINDOW_LENGTH, Window};

const AT_LEAST_A_SECOND: &str = "must be at least 1s";

/// A key, and the rest of a sentence about it.
type Conflict = Option<(&'static str, String)>;

pub trait Conflicts {
    fn conflict(&self) -> Conflict;
}

fn first<const N: usize>(rules: [(bool, &'static str, &str); N]) -> Conflict {
    rules.into_iter().find_map(|(broken, key, why)| broken.then(|| (key, why.to_owned())))
}

fn too_short(duration: Duration) -> bool {
    duration < Duration::from_secs(1)
}

impl Conflicts for Config {
    fn conflict(&self) -> Conflict {
        let Self { etcd, drain, shutdown, trigger, gates, .. } = self;
        let default_timeout = shutdown.timeout == Self::default().shutdown.timeout;
        let (has_url, is_fleet_lock) =
            (self.fleet_lock.url.is_some(), self.effective_strategy() == Strategy::FleetLock);
        let own = first([
            (is_fleet_lock && !has_url, "strategy", "needs fleet_lock.url"),
            (
                has_url && self.strategy.is_none() && !etcd.endpoints.is_empty(),
                "fleet_lock.url",
                "is set beside etcd.endpoints, so `strategy` must choose",
            ),
            (
                is_fleet_lock && !self.group().name.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c)),
                "lock.group",
                "may hold only letters, digits, dots and dashes on FleetLock",
            ),
            (too_short(self.reporting.stuck_after), "notify.stuck_after", AT_LEAST_A_SECOND),
            (too_short(self.fleet_lock.interval), "fleet_lock.interval", AT_LEAST_A_SECOND),
            (
                self.strategy == Some(Strategy::EtcdLock) && etcd.endpoints.is_empty(),
                "strategy",
                "needs etcd.endpoints",
            ),
            (
                !self.kubernetes.enabled && (self.kubernetes.kubeconfig.is_some() || self.kubernetes.node.is_some()),
                "kubernetes.enabled",
                "is false, which says that this host is no node, but kubernetes.kubeconfig or kubernetes.node is set",
            ),
            (self.lock.max == 0, "lock.max", "must be at least 1; `rebootd pause` stops a group"),
            (etcd.timeout.is_zero(), "etcd.timeout", "must be more than zero"),
            (too_short(trigger.interval), "trigger.interval", AT_LEAST_A_SECOND),
            (trigger.max_uptime.is_some_and(too_short), "trigger.max_uptime", "must be at least 1s, or \"\" for none"),
            (too_short(gates.patience), "gates.patience", AT_LEAST_A_SECOND),
            (too_short(gates.interval), "gates.interval", AT_LEAST_A_SECOND),
            (
                gates.quorum.enabled && etcd.endpoints.is_empty() && gates.quorum.others.is_empty(),
                "quorum.enabled",
                "needs etcd.endpoints or an [[etcd_cluster]]",
            ),
            (gates.alerts.url.is_none() && gates.alerts.include.is_some(), "alerts.include", "needs alerts.url"),
            (gates.alerts.url.is_none() && gates.alerts.exclude.is_some(), "alerts.exclude", "needs alerts.url"),
            (
                gates.max_unavailable.is_none() && gates.node_selector != Default::default(),
                "gates.node_selector",
                "needs gates.max_unavailable",
            ),
            (too_short(drain.timeout), "drain.timeout", "must be at least 1s; on_timeout = \"wait\" never gives up"),
            (
                drain.grace_period.is_some_and(too_short),
                "drain.grace_period",
                "must be at least 1s, or pods would vanish while their containers still run",
            ),
            (too_short(self.volumes.timeout), "volumes.timeout", AT_LEAST_A_SECOND),
            (self.reboot.kexec && !self.reboot.command.0.is_empty(), "reboot.kexec", "excludes reboot.command"),
            (
                shutdown.timeout > Duration::from_mins(10),
                "shutdown.timeout",
                "must be at most 10m, or systemd cuts it short",
            ),
            (shutdown.backstop < Duration::from_secs(10), "shutdown.backstop", "must be at least 10s"),
            (
                shutdown.timeout < shutdown.grace_period * 2 || too_short(shutdown.timeout),
                if default_timeout { "shutdown.grace_period" } else { "shutdown.timeout" },
                "leaves no time to flush: shutdown.timeout must be at least 1s, and twice shutdown.grace_period",
            ),
        ]);
        let in_etcd = || {
            let (key, why) = etcd.conflict()?;
            Some((<Self as super::keys::Table>::find(&format!("etcd.{key}"))?.name, why))
        };
        let unknown_gate = || {
            let unknown = gates.recheck.iter().find(|name| !gates.names().contains(name))?;
            Some(("gates.recheck", format!("names {unknown}, which is no gate")))
        };
        own.or_else(in_etcd).or_else(unknown_gate)
    }
}

impl Conflicts for Etcd {
    fn conflict(&self) -> Conflict {
        let has_password = self.password.is_some() || self.password_file.is_some();
        first([
            (self.cert_file.is_some() && self.key_file.is_none(), "cert_file", "needs key_file"),
            (self.key_file.is_some() && self.cert_file.is_none(), "key_file", "needs cert_file"),
            (self.username.is_some() && !has_password, "username", "needs password_file"),
            (self.password.is_some() && self.username.is_none(), "password", "needs username"),
            (self.password_file.is_some() && self.username.is_none(), "password_file", "needs username"),
            (self.password.is_some() && self.password_file.is_some(), "password", "excludes password_file"),
            (
                self.has_tls_files() && self.endpoints.iter().any(Endpoint::is_plain_http),
                "endpoints",
                "has an http:// endpoint, which would ignore the TLS files; use https://",
            ),
        ])
    }
}

impl Conflicts for Window {
    fn conflict(&self) -> Conflict {
        first([(too_short(self.length) || self.length > MAX_WINDOW_LENGTH, "length", "must be from 1s to a week")])
    }
}

impl Conflicts for CustomGate {
    fn conflict(&self) -> Conflict {
        // Older versions had no gate "engine", so a configuration may have its own. Both are then read.
        let is_reserved = BUILT_IN_GATES.contains(&&*self.name) && &*self.name != "engine";
        first([
            (is_reserved, "name", "is that of a built-in gate"),
            (self.command.0.is_empty() == self.url.is_none(), "command", "or `gate.url` must be given, but not both"),
            (too_short(self.timeout), "timeout", AT_LEAST_A_SECOND),
        ])
    }
}

impl Conflicts for Hook {
    fn conflict(&self) -> Conflict {
        first([
            (self.at.is_none(), "at", "must not be empty"),
            (self.actions().count() != 1, "command", "or `unit`, `url` or `annotations` must be given, and only one"),
            (self.label.is_some() && self.annotations.is_empty(), "label", "needs `hook.annotations`"),
            (too_short(self.timeout), "timeout", AT_LEAST_A_SECOND),
        ])
    }
}

impl Conflicts for Webhook {
    fn conflict(&self) -> Conflict {
        let invalid = || {
            self.url.as_ref().and_then(|_| self.address().err()).map(|why| ("url", format!("is not valid: {why:#}")))
        };
        first([(
            self.url.is_some() == self.url_file.is_some(),
            "url",
            "or `webhook.url_file` must be given, but not both",
        )])
        .or_else(invalid)
    }
}
