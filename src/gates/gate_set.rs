//! Reads the gates that are due, in turn, up to the first that is closed.

use std::collections::BTreeSet;
use std::fmt;

use super::{
    Closed, Verdict, alerts, ceph, custom, engine, inhibitors, nodes, noupdate, partition, paused, pods, quorum,
    window, workloads,
};
use crate::config::Config;
use crate::lock::{Etcd, Semaphore};
use crate::policy::gates::{Checkpoint, Gate, GateContext, GateScope};
use crate::policy::ids::GateName;
use crate::policy::lock::{ClaimMove, Claimant, Claims, Resource};
use crate::this_host;

pub struct GateSet<'a> {
    pub config: &'a Config,
    pub etcd: &'a Etcd,
    pub gate_context: &'a GateContext,
}

/// The first gate that is closed.
pub struct Denial {
    pub gate: GateName,
    reason: String,
}

impl GateSet<'_> {
    pub async fn read(&self, checkpoint: Checkpoint) -> Result<(), Denial> {
        // This host's own come first, so that a host that they hold back asks no server.
        for on_this_host in [true, false] {
            for gate in Gate::ALL.into_iter().filter(|gate| gate.reads_only_this_host() == on_this_host) {
                self.read_built_in(gate, checkpoint).await.map_err(|closed| Denial::new(gate.name(), closed))?;
            }
            for gate in self.config.gates.custom.iter().filter(|gate| gate.local == on_this_host) {
                if self.is_due(&gate.name, gate.reach(), checkpoint) && !self.gate_context.waived.contains(&gate.name) {
                    Box::pin(custom::read(gate, self))
                        .await
                        .map_err(|closed| Denial::new(gate.name.clone(), closed))?;
                }
            }
        }
        Ok(())
    }

    async fn read_built_in(&self, gate: Gate, checkpoint: Checkpoint) -> Verdict {
        if !self.is_due(&gate.name(), gate.reach(), checkpoint) {
            return Ok(());
        }
        if !self.gate_context.waives(gate) {
            return Box::pin(self.ask(gate, checkpoint)).await;
        }
        if checkpoint == Checkpoint::Admission && gate.makes_claims() {
            // Only for its claim, so that other holders keep clear of this one.
            let _ = Box::pin(self.ask(gate, checkpoint)).await;
        }
        Ok(())
    }

    fn is_due(&self, gate: &GateName, reach: GateScope, checkpoint: Checkpoint) -> bool {
        checkpoint.reads(reach, self.config.gates.recheck.contains(gate))
    }

    /// Returns when a gate on the Node or its pods may have opened, or within a minute. For any other, at once.
    ///
    /// A whole fleet can be pending for days, so these gates are watched and not polled.
    pub async fn await_change(&self, denial: &Denial) -> Verdict {
        if denial.gate == Gate::Paused.name() {
            paused::await_change(self.config).await
        } else if denial.gate == Gate::Pods.name() {
            pods::await_change(self.config).await
        } else {
            Ok(())
        }
    }

    async fn ask(&self, gate: Gate, checkpoint: Checkpoint) -> Verdict {
        match gate {
            Gate::Window => window::read(&self.config.schedule, checkpoint),
            Gate::NoUpdate => noupdate::read(),
            Gate::Engine => engine::read().await,
            Gate::Partition => partition::read(self.config).await,
            Gate::Inhibitors => inhibitors::read(self.config).await,
            // It never closes. The wait for users is a stage of its own.
            Gate::Sessions => Ok(()),
            Gate::Paused => paused::read(self.config).await,
            Gate::Pods => pods::read(self.config).await,
            Gate::Nodes => nodes::read(self).await,
            Gate::Quorum => quorum::read(self).await,
            Gate::Workloads => workloads::read(self).await,
            Gate::Ceph => ceph::read(self, checkpoint).await,
            Gate::Alerts => alerts::read(&self.config.gates.alerts).await,
        }
    }

    /// Comes before the reading of a shared thing, so that no other holder acts on the same reading.
    pub(super) async fn claim(&self, resources: BTreeSet<Resource>) -> Result<Claims, Closed> {
        let Some((group, token)) = self.gate_context.v3_slot() else { return Ok(Claims::default()) };
        let name = this_host::name(self.config).await;
        let me = Claimant { name, group: group.name.clone(), token: token.clone(), resources, ..Claimant::default() };
        match Semaphore::new(self.etcd, group).claim(group, &me).await? {
            (ClaimMove::Taken(resource, host), _) => {
                Err(Closed(format!("{host} goes first, as it too has a part of {resource}")))
            }
            (_, claims) => Ok(claims),
        }
    }
}

impl Denial {
    fn new(gate: GateName, Closed(reason): Closed) -> Self {
        Self { gate, reason }
    }

    /// A holder gains nothing by waiting for it.
    pub fn is_for_long(&self) -> bool {
        self.gate == Gate::Window.name()
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gate {} is closed: {}", self.gate, self.reason)
    }
}
