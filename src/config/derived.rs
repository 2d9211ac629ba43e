//! What follows from the settings, in the policy's terms.

use std::time::Duration;

use super::Config;
use super::settings::Strategy;
use crate::policy::lifecycle::{Mode, Rules};
use crate::policy::lock::{Backend, Group};

impl Config {
    pub fn group(&self) -> Group {
        let name = self.lock.group.clone().unwrap_or_else(|| "default".into());
        let backend = if self.effective_strategy() == Strategy::FleetLock { Backend::FleetLock } else { self.etcd.api };
        Group {
            prefix: self.etcd.prefix.clone(),
            name,
            backend,
            is_unnamed: backend.has_v2() && self.lock.group.is_none(),
        }
    }

    pub fn effective_strategy(&self) -> Strategy {
        self.strategy.unwrap_or(match &self.fleet_lock.url {
            Some(_) => Strategy::FleetLock,
            None if self.etcd.endpoints.is_empty() => Strategy::Reboot,
            None => Strategy::EtcdLock,
        })
    }

    pub fn names_a_server(&self) -> bool {
        !self.etcd.endpoints.is_empty() || self.fleet_lock.url.is_some()
    }

    fn describes_a_lock(&self) -> bool {
        let Self { lock, etcd, fleet_lock, .. } = Self::default();
        self.lock != lock || self.etcd != etcd || self.fleet_lock != fleet_lock
    }

    pub fn rules(&self) -> Rules {
        Rules {
            mode: match self.effective_strategy() {
                Strategy::EtcdLock | Strategy::FleetLock => Mode::Locked(self.group()),
                Strategy::Reboot if self.strategy.is_none() && self.describes_a_lock() => Mode::HalfLocked,
                Strategy::Reboot if self.strategy.is_none() => Mode::Unstated,
                Strategy::Reboot => Mode::Unlocked,
                Strategy::Off => Mode::Off,
            },
            gates: self.gates.names(),
            gate_timeout: self.gates.patience,
            session_delay: self.gates.session_delay,
            hooks: self.hooks.iter().filter_map(|hook| hook.at).collect(),
            load_balancer_delay: if self.kubernetes.exclude_from_load_balancers {
                self.kubernetes.load_balancer_delay
            } else {
                Duration::ZERO
            },
            taint: self.kubernetes.taint,
            workloads_timeout: self.gates.workloads.enabled.then_some(self.gates.workloads.timeout),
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
}
