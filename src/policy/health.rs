//! Whether a node is really back after a reboot.

use std::time::Duration;

use super::first_of;
use super::ids::BootId;
use super::node::{Baseline, Node, Pod, ready_residents};
use super::time::Uptime;

/// The kubelet's heartbeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    /// Compared only for change, as the clock may have jumped.
    pub renewed: String,
    pub duration: Duration,
}

#[derive(Debug)]
pub struct Return {
    expected: Baseline,
    boot: BootId,
    settle: Duration,
    last_lease: Option<Lease>,
    kubelet_alive_until: Option<Uptime>,
    healthy_since: Option<Uptime>,
}

impl Return {
    pub fn new(expected: Baseline, boot: BootId, settle: Duration) -> Self {
        Self { expected, boot, settle, last_lease: None, kubelet_alive_until: None, healthy_since: None }
    }

    /// Takes one fresh reading. The error says what is still awaited.
    pub fn observe(&mut self, node: &Node, lease: Option<Lease>, pods: &[Pod], now: Uptime) -> Result<(), String> {
        self.observe_lease(lease, now);
        if let Some(problem) = self.node_problem(node).or_else(|| self.pod_problem(pods)) {
            self.healthy_since = None;
            return Err(problem);
        }
        let healthy_since = *self.healthy_since.get_or_insert(now);
        if self.expected.ready && self.kubelet_alive_until.is_none_or(|until| now > until) {
            // Before the first renewal is seen, silence is no sign of ill health.
            if self.kubelet_alive_until.is_some() {
                self.healthy_since = None;
            }
            return Err(format!("waiting for the kubelet to renew the Lease of Node {}", self.expected.node.name));
        }
        if now.since(healthy_since) < self.settle {
            return Err(format!("healthy; settling for {}", humantime::format_duration(self.settle)));
        }
        Ok(())
    }

    fn observe_lease(&mut self, lease: Option<Lease>, now: Uptime) {
        let Some(lease) = lease else { return };
        if self.last_lease.as_ref().is_some_and(|last| last.renewed != lease.renewed) {
            // A kubelet renews four times per duration, so this allows for one miss.
            self.kubelet_alive_until = Some(now + lease.duration / 2);
        }
        self.last_lease = Some(lease);
    }

    fn node_problem(&self, node: &Node) -> Option<String> {
        let name = &self.expected.node.name;
        if !self.expected.ready {
            None
        } else if node.boot != self.boot {
            Some(format!("waiting for Node {name} to show this boot's ID"))
        } else {
            (!node.ready).then(|| format!("waiting for Node {name} to be Ready"))
        }
    }

    fn pod_problem(&self, pods: &[Pod]) -> Option<String> {
        let ready = ready_residents(pods);
        // A pod reads Ready until the kubelet says otherwise. New containers prove that it has.
        let missing = self
            .expected
            .residents
            .iter()
            .filter(|(owner, before)| ready.get(*owner).is_none_or(|containers| !containers.is_disjoint(before)));
        first_of(missing.map(|(owner, _)| format!("waiting for {owner} to be ready again")))
    }
}
