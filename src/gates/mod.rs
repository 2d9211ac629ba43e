//! The conditions for a reboot. Each gate is open, or closed with a reason, and one that cannot be read is closed.

pub mod alerts;
pub mod ceph;
mod custom;
mod flatcar;
mod inhibitors;
mod nodes;
mod own_node;
pub mod quorum;
pub mod workloads;

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::time::Duration;

use jiff::Timestamp;

use crate::cluster::{self, NodeApi};
use crate::config::{Config, CustomGate};
use crate::host::identity;
use crate::lock::{Etcd, Semaphore};
use crate::policy::gates::{CEPH, Moment, Pass, QUORUM, WINDOW, WORKLOADS};
use crate::policy::ids::HostName;
use crate::policy::lock::{ClaimMove, Claimant, Claims, Holder, Record};
use crate::policy::node::NodeRef;

/// Why a gate is closed. Any error is a reason.
pub struct Closed(pub String);

impl<E: Display> From<E> for Closed {
    fn from(reason: E) -> Self {
        Self(reason.to_string())
    }
}

type Verdict = Result<(), Closed>;

fn closed_by(reasons: impl Iterator<Item = String>) -> Verdict {
    crate::policy::first_of(reasons).map_or(Ok(()), |reason| Err(Closed(reason)))
}

#[derive(Clone, Copy)]
enum Gate<'a> {
    Window,
    NoUpdate,
    Partition,
    Inhibitors,
    Paused,
    Pods,
    Nodes,
    Quorum,
    Workloads,
    Ceph,
    Alerts,
    Custom(&'a CustomGate),
}

/// The first gate that is closed.
pub struct Denial {
    pub gate: String,
    reason: String,
}

pub struct Keeper<'a> {
    pub config: &'a Config,
    pub etcd: &'a Etcd,
    pub pass: &'a Pass,
}

impl Keeper<'_> {
    pub async fn read(&self, moment: Moment) -> Result<(), Denial> {
        use Gate::*;
        let custom = self.config.gates.custom.iter().map(Custom);
        // Cheapest first, and so a closed window costs no request.
        let all = [Window, NoUpdate, Partition, Inhibitors, Paused, Pods, Nodes, Quorum, Workloads, Ceph, Alerts]
            .into_iter()
            .chain(custom);
        for gate in all.filter(|gate| self.applies(*gate, moment)) {
            if self.pass.waives(gate.name()) {
                // Only for its claim, so that other holders keep clear of this one.
                if moment == Moment::Admission && matches!(gate, Quorum | Workloads | Ceph) {
                    let _ = Box::pin(self.ask(gate, moment)).await;
                }
                continue;
            }
            let deny = |Closed(reason)| Denial { gate: gate.name().to_owned(), reason };
            Box::pin(self.ask(gate, moment)).await.map_err(deny)?;
        }
        Ok(())
    }

    fn applies(&self, gate: Gate<'_>, moment: Moment) -> bool {
        let is_local = match gate {
            Gate::Custom(custom) => custom.local,
            _ => !matches!(gate, Gate::Nodes | Gate::Quorum | Gate::Workloads | Gate::Ceph | Gate::Alerts),
        };
        let drain_may_close = matches!(gate, Gate::Workloads | Gate::Ceph | Gate::Alerts | Gate::Custom(_));
        match moment {
            Moment::Local => is_local,
            Moment::Admission => true,
            Moment::LastCheck => !drain_may_close || self.config.gates.recheck.contains(&gate.name().into()),
        }
    }

    async fn ask(&self, gate: Gate<'_>, moment: Moment) -> Verdict {
        match gate {
            Gate::Window => {
                let margin = if moment == Moment::LastCheck { Duration::ZERO } else { self.config.schedule.margin };
                Ok(self.config.schedule.allows(Timestamp::now(), margin)?)
            }
            Gate::NoUpdate => flatcar::no_update(),
            Gate::Partition => flatcar::partition(self.config).await,
            Gate::Inhibitors => inhibitors::read(self.config).await,
            Gate::Paused => own_node::paused(self).await,
            Gate::Pods => own_node::blocking_pods(self).await,
            Gate::Nodes => nodes::read(self).await,
            Gate::Quorum => quorum::read(self).await,
            Gate::Workloads => workloads::read(self).await,
            Gate::Ceph => ceph::read(self, moment).await,
            Gate::Alerts => alerts::read(&self.config.gates.alerts).await,
            Gate::Custom(custom) => custom::read(custom, self).await,
        }
    }

    /// Comes before the reading of a shared thing, so that no other holder acts on the same reading.
    async fn claim(&self, things: BTreeSet<String>) -> Result<Claims, Closed> {
        let Some((group, token)) = self.pass.v3_slot() else { return Ok(Claims::default()) };
        let name = host_name(self.config);
        let me = Claimant { name, group: group.name.clone(), token: token.clone(), things, ..Claimant::default() };
        match Semaphore::new(self.etcd, group).claim(group, &me).await? {
            (ClaimMove::Taken(thing, host), _) => {
                Err(Closed(format!("{host} goes first, as it too has a part of {thing}")))
            }
            (_, claims) => Ok(claims),
        }
    }
}

/// What people call this host.
pub fn host_name(config: &Config) -> HostName {
    own_node(config).ok().flatten().map_or_else(identity::host_name, |node| node.name)
}

pub fn own_node(config: &Config) -> Result<Option<NodeRef>, cluster::Error> {
    cluster::locate(&config.kubernetes, &identity::host_name())
}

/// The API with the gates' own credentials, or else the kubelet's.
pub async fn cluster_api(config: &Config) -> Result<NodeApi, cluster::Error> {
    let node = match &config.gates.kubeconfig {
        Some(file) => NodeRef { name: host_name(config), kubeconfig: file.to_string_lossy().into_owned() },
        None => own_node(config)?.ok_or(cluster::Error::NoCredentials)?,
    };
    NodeApi::connect(&node).await
}

/// The holders whose Nodes the API says do not exist. An API that cannot be asked says that of none.
pub async fn deleted_holders<'a>(config: &Config, record: &'a Record) -> Vec<&'a Holder> {
    let mut deleted = Vec::new();
    for holder in record.holders.iter().filter(|holder| holder.kubernetes) {
        let exists = async { cluster_api(config).await?.has_node(&holder.name).await };
        deleted.extend(matches!(exists.await, Ok(false)).then_some(holder));
    }
    deleted
}

impl<'a> Gate<'a> {
    fn name(self) -> &'a str {
        match self {
            Self::Window => WINDOW,
            Self::NoUpdate => "noupdate",
            Self::Partition => "partition",
            Self::Inhibitors => "inhibitors",
            Self::Paused => "paused",
            Self::Pods => "pods",
            Self::Nodes => "nodes",
            Self::Quorum => QUORUM,
            Self::Workloads => WORKLOADS,
            Self::Ceph => CEPH,
            Self::Alerts => "alerts",
            Self::Custom(custom) => &custom.name,
        }
    }
}

impl Denial {
    /// A holder gains nothing by waiting for it.
    pub fn is_for_long(&self) -> bool {
        self.gate == WINDOW
    }
}

impl Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gate {} is closed: {}", self.gate, self.reason)
    }
}
