//! This host's Node and its pods, as much of them as decisions need.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ids::{BootId, HostName, PodUid};
use super::volumes::Inventory;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// The resourceVersion, which every patch names.
    pub version: String,
    pub cordoned: bool,
    /// managedFields gives `spec.unschedulable` to someone other than rebootd.
    pub cordoned_by_other: bool,
    pub annotations: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub boot: BootId,
    /// Ready, and its network not marked unavailable.
    pub ready: bool,
    pub volumes_in_use: Vec<String>,
    pub volumes_attached: Vec<String>,
}

impl Node {
    /// The value of an annotation that is a switch, unless that is "false".
    pub fn flag(&self, key: &str) -> Option<&String> {
        self.annotations.get(key).filter(|value| !value.eq_ignore_ascii_case("false"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Owner {
    /// A controller that will make a replacement elsewhere.
    #[default]
    Controller,
    /// Such a pod stays through the drain.
    Resident(Resident),
    Nobody,
}

/// A pod that belongs to the node itself, named so that it can be recognized after a reboot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Resident {
    /// The DaemonSet's `namespace/name`.
    DaemonSet(String),
    /// The pod's own `namespace/name`.
    StaticPod(String),
}

// The state file's spellings, which older daemons read too. Messages are free to differ from them.
const STORED_DAEMON_SET: &str = "the pod of DaemonSet ";
const STORED_STATIC_POD: &str = "static pod ";

impl From<Resident> for String {
    fn from(resident: Resident) -> Self {
        match resident {
            Resident::DaemonSet(name) => format!("{STORED_DAEMON_SET}{name}"),
            Resident::StaticPod(name) => format!("{STORED_STATIC_POD}{name}"),
        }
    }
}

impl TryFrom<String> for Resident {
    type Error = &'static str;

    fn try_from(stored: String) -> Result<Self, Self::Error> {
        let after = |prefix| stored.strip_prefix(prefix).map(str::to_owned);
        let daemon_set = after(STORED_DAEMON_SET).map(Self::DaemonSet);
        daemon_set.or(after(STORED_STATIC_POD).map(Self::StaticPod)).ok_or("neither a DaemonSet nor a static pod")
    }
}

impl fmt::Display for Resident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DaemonSet(name) => write!(f, "the pod of DaemonSet {name}"),
            Self::StaticPod(name) => write!(f, "static pod {name}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Controller {
    pub kind: ControllerKind,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ControllerKind {
    ReplicaSet,
    StatefulSet,
}

impl fmt::Display for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// The part of a workload that runs on this node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalReplicas {
    pub controller: Controller,
    pub pods: usize,
    /// Those of one of its pods.
    pub labels: BTreeMap<String, String>,
}

pub fn local_replicas(pods: &[Pod]) -> Vec<LocalReplicas> {
    let mut local_replicas = BTreeMap::new();
    for pod in pods.iter().filter(|pod| !pod.finished && pod.terminating.is_none()) {
        let Some(controller) = &pod.controller else { continue };
        let share = || LocalReplicas { controller: controller.clone(), pods: 0, labels: pod.labels.clone() };
        local_replicas.entry(controller).or_insert_with(share).pods += 1;
    }
    local_replicas.into_values().collect()
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub uid: PodUid,
    pub namespace: String,
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub owner: Owner,
    /// Any object owns it, even one that is not marked as its controller.
    pub has_owner: bool,
    /// The stem of its name, if the API made the rest up.
    pub generate_name: Option<String>,
    /// Its owner, if that keeps replicas.
    pub controller: Option<Controller>,
    /// It can arrive on a cordoned node: by a toleration, or by naming the node.
    pub ignores_cordon: bool,
    pub ready: bool,
    pub finished: bool,
    /// Its grace period, once it is being deleted.
    pub terminating: Option<Duration>,
    pub containers: BTreeSet<String>,
    /// The UID in the kubelet's paths, which for a static pod is not its mirror's.
    pub local_uid: PodUid,
    pub volume_claims: Vec<String>,
    /// The IDs of the attachable volumes that it names without a claim.
    pub inline_volumes: Vec<String>,
    /// It is a well-known part of a storage system.
    pub serves_storage: bool,
}

impl Pod {
    pub fn title(&self) -> String {
        format!("pod {}/{}", self.namespace, self.name)
    }
}

/// The container IDs of each ready DaemonSet or static pod.
pub type Residents = BTreeMap<Resident, BTreeSet<String>>;

pub fn ready_residents(pods: &[Pod]) -> Residents {
    let ready = pods.iter().filter(|pod| pod.ready && pod.terminating.is_none());
    ready
        .filter_map(|pod| match &pod.owner {
            Owner::Resident(owner) => Some((owner.clone(), pod.containers.clone())),
            _ => None,
        })
        .collect()
}

pub fn has_pod_of(pods: &[Pod], resident: &Resident) -> bool {
    pods.iter().any(|pod| matches!(&pod.owner, Owner::Resident(owner) if owner == resident))
}

/// Which Node a reboot concerns, and the credentials that reached it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRef {
    pub name: HostName,
    pub kubeconfig: String,
}

/// The node before its drain. The return checks demand no more than this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    pub node: NodeRef,
    pub ready: bool,
    pub residents: Residents,
    /// Pods that ignore a cordon. Any later one of that kind is a replacement, and stays.
    #[serde(rename = "cordon_proof")]
    pub pods_ignoring_cordon: BTreeSet<PodUid>,
    /// Those of them that have no owner. An operator may recreate one all the same.
    #[serde(default)]
    pub ownerless: Vec<PodLikeness>,
    /// Pods stuck terminating that the drain gave up on.
    pub abandoned: BTreeSet<PodUid>,
    #[serde(rename = "shares")]
    pub local_replicas: Vec<LocalReplicas>,
    pub volumes: Inventory,
}

/// What a pod that is made again keeps of the one before it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodLikeness {
    namespace: String,
    /// Without any part that the API made up.
    name: String,
    labels: BTreeMap<String, String>,
}

impl PodLikeness {
    fn of(pod: &Pod) -> Self {
        let name = pod.generate_name.as_ref().unwrap_or(&pod.name).clone();
        Self { namespace: pod.namespace.clone(), name, labels: pod.labels.clone() }
    }

    fn resembles(&self, other: &Self) -> bool {
        let has_same_labels = !self.labels.is_empty() && self.labels == other.labels;
        self.namespace == other.namespace && (self.name == other.name || has_same_labels)
    }
}

impl Baseline {
    /// Something has put the pod here despite the cordon, and would do so again after each eviction.
    pub fn is_replacement(&self, pod: &Pod) -> bool {
        let is_recreated = || self.ownerless.iter().any(|earlier| earlier.resembles(&PodLikeness::of(pod)));
        let is_new = pod.ignores_cordon && !self.pods_ignoring_cordon.contains(&pod.uid);
        is_new && (pod.owner == Owner::Controller || pod.has_owner || is_recreated())
    }

    pub fn take(reference: NodeRef, node: &Node, pods: &[Pod]) -> Self {
        let pods_ignoring_cordon = pods.iter().filter(|pod| pod.ignores_cordon);
        let is_ownerless = |pod: &&Pod| pod.owner == Owner::Nobody && !pod.has_owner;
        Self {
            node: reference,
            ready: node.ready,
            residents: ready_residents(pods),
            local_replicas: local_replicas(pods),
            ownerless: pods_ignoring_cordon.clone().filter(is_ownerless).map(PodLikeness::of).collect(),
            pods_ignoring_cordon: pods_ignoring_cordon.map(|pod| pod.uid.clone()).collect(),
            ..Self::default()
        }
    }

    /// The same, demanding nothing of pods.
    pub fn without_pods(self) -> Self {
        Self { residents: Residents::new(), ..self }
    }

    /// For a reboot that came before any baseline was taken: the Node must be Ready.
    pub fn presumed(node: NodeRef) -> Self {
        Self { node, ready: true, ..Self::default() }
    }

    /// Adds what has become healthy since, and drops residents that have left. It also notes containers
    /// that restarted, so that they cannot pass for the next boot's.
    pub fn refreshed(&self, node: &Node, pods: &[Pod]) -> Self {
        let mut fresh = Self { ready: self.ready || node.ready, ..self.clone() };
        fresh.residents.retain(|owner, _| has_pod_of(pods, owner));
        fresh.residents.extend(ready_residents(pods));
        fresh
    }
}
