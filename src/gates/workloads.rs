//! Closed while a workload needs its replicas on this node. With `workloads.enabled = true`, it is
//! closed while such a workload lacks any ready replica.

use async_trait::async_trait;
use policy::footprint::Part;
use policy::gates::{Checkpoint, GateScope, WORKLOADS_GATE};
use policy::guarded::Guarded;
use policy::lock::Claim;
use policy::node::{LocalReplicas, Pod, local_replicas};
use policy::obstacles::Obstacle;
use policy::workloads::Workload;

use super::drain::evictable_pods;
use super::gate::{Closed, Gate, GateInput, GateResult, blocked_by, closed_by};
use crate::config::{Config, Switch};
use crate::kubernetes::{NodeApi, Rule};
use crate::this_host;

pub struct WorkloadsGate;

#[async_trait(?Send)]
impl Gate for WorkloadsGate {
    fn name(&self) -> &'static str {
        WORKLOADS_GATE
    }

    fn scope(&self) -> GateScope {
        GateScope::WORKLOADS
    }

    fn is_on(&self, config: &Config) -> bool {
        config.workloads.enabled != Switch::Off
    }

    /// Workloads may only be read by name, and no rule covers pods or Secrets.
    fn rights(&self) -> &'static [Rule] {
        &[
            Rule::READ_NODES,
            Rule {
                group: "",
                resources: &["replicationcontrollers"],
                verbs: &["get"],
            },
            Rule {
                group: "apps",
                resources: &["deployments", "replicasets", "statefulsets"],
                verbs: &["get"],
            },
            Rule {
                group: "policy",
                resources: &["poddisruptionbudgets"],
                verbs: &["list"],
            },
        ]
    }

    /// The drain reads the same to pace its evictions.
    fn uses_its_rights(&self, config: &Config) -> bool {
        self.is_on(config) || (config.drain.enabled && config.drain.pace)
    }

    async fn check(&self, input: &GateInput<'_>, _checkpoint: Checkpoint) -> GateResult {
        if !self.is_on(input.config) {
            return Ok(());
        }
        let Some(node) = this_host::node(input.config).await? else {
            return Ok(());
        };
        let mut pods = NodeApi::connect(&node).await?.pods().await?;
        if let Some(blockage) = input
            .run
            .blockage_by(WORKLOADS_GATE)
            .filter(|it| !it.pods.is_empty())
        {
            pods.retain(|pod| blockage.pods.contains(&pod.uid));
        }
        // After the drain, the evicted workloads are known only from the run's stored state.
        admit(input, pods, &input.run.local_replicas).await
    }

    fn takes_claims(&self) -> bool {
        true
    }

    async fn footprint(&self, config: &Config) -> Result<Vec<Part>, Closed> {
        let node = this_host::node(config).await?;
        let Some(node) = node.filter(|_| self.is_on(config)) else {
            return Ok(Vec::new());
        };
        let api = NodeApi::connect(&node).await?;
        let pods = api.pods().await?;
        if config.workloads.enabled == Switch::On {
            let workloads = selected(config, &local_replicas(&pods)).await?;
            return Ok(workloads
                .into_iter()
                .map(|it| Part::whole(it.resource))
                .collect());
        }
        let mut parts = Vec::new();
        for (allowance, pods) in read_guarded(config, pods).await?.allowances() {
            let can_move = config.drain.enabled && !api.has_local_volume(&pods).await?;
            parts.push(Part::of_replicas(&allowance, can_move));
        }
        Ok(parts)
    }
}

/// Applies the gate to the pods that have arrived on the node since the host passed its gates.
pub async fn check_new_arrivals(input: &GateInput<'_>, pods: &[Pod]) -> GateResult {
    if !WorkloadsGate.is_on(input.config) || input.run.waives(WORKLOADS_GATE) {
        return Ok(());
    }
    let is_new = |pod: &Pod| {
        let known = &input.run.local_replicas;
        (pod.controller.as_ref()).is_some_and(|own| known.iter().all(|it| it.controller != *own))
    };
    if input.config.workloads.enabled == Switch::Auto {
        // Another holder's drain may have added to the replicas that were here, so all are claimed anew.
        let mut obstacles = claim_and_judge(input, pods.to_vec()).await?;
        obstacles.retain(|it| is_new(&it.pod));
        return blocked_by(obstacles);
    }
    let new: Vec<_> = pods.iter().filter(|it| is_new(it)).cloned().collect();
    if new.is_empty() {
        return Ok(());
    }
    admit(input, new, &[]).await
}

/// Succeeds once the evicted workloads have all their replicas ready again, or if the Node is still
/// cordoned.
pub async fn check_evicted(config: &Config, local_replicas: &[LocalReplicas]) -> GateResult {
    if this_host::is_cordoned(config).await? {
        // rebootd has already lifted its own cordon, so this one is an administrator's, and no pod
        // can come back.
        return Ok(());
    }
    are_whole(config, local_replicas).await
}

async fn admit(input: &GateInput<'_>, pods: Vec<Pod>, evicted: &[LocalReplicas]) -> GateResult {
    if input.config.workloads.enabled == Switch::Auto {
        return blocked_by(claim_and_judge(input, pods).await?);
    }
    let here = [&local_replicas(&pods), evicted].concat();
    let workloads = selected(input.config, &here).await?;
    input
        .claim_whole(workloads.into_iter().map(|it| it.resource))
        .await?;
    // Read again, because the previous holder may have evicted pods between the first read and the
    // claim.
    are_whole(input.config, &here).await
}

/// Claims this node's shares, and returns the pods that their workloads cannot spare.
async fn claim_and_judge(input: &GateInput<'_>, pods: Vec<Pod>) -> Result<Vec<Obstacle>, Closed> {
    let read = async || read_guarded(input.config, pods.clone()).await;
    Ok(claim_shares(input, read)
        .await?
        .obstacles(input.config.drain.enabled))
}

/// Claims a share of each workload and budget, and fails if earlier holders leave too little of one.
/// Returns the last reading.
pub async fn claim_shares(
    input: &GateInput<'_>,
    read: impl AsyncFn() -> Result<Guarded, Closed>,
) -> Result<Guarded, Closed> {
    let guarded = read().await?;
    let allowances = guarded.allowances().into_iter();
    let claim: Claim = allowances
        .map(|(it, _)| (it.resource.clone(), Some(it.share())))
        .collect();
    if claim.is_empty() {
        return Ok(guarded);
    }
    let (claims, token) = (input.claim(&claim).await?, input.token());
    let mut workloads = guarded.workloads.values();
    if let Some(stale) =
        workloads.find(|it| claims.has_unnoticed_eviction(&it.resource, &it.replicas.version))
    {
        return Err(Closed::Because(format!(
            "the status of {} does not show its last eviction; if that lasts, see whether kube-controller-manager runs",
            stale.resource
        )));
    }
    // A host that is first needs no second reading, as its drain counts again before each eviction.
    if claim
        .keys()
        .all(|it| claims.shares_before(&token, it).is_empty())
    {
        return Ok(guarded);
    }
    let guarded = read().await?;
    for (allowance, pods) in guarded.allowances() {
        if let Some(conflict) = allowance.conflict(&claims, &token) {
            let pods = pods.iter().map(|it| it.uid.clone()).collect();
            return Err(Closed::Conflict(conflict.into(), pods));
        }
    }
    Ok(guarded)
}

async fn read_guarded(config: &Config, mut pods: Vec<Pod>) -> Result<Guarded, Closed> {
    // With no drain, every pod goes down with the host.
    if config.drain.enabled {
        pods = evictable_pods(config, pods);
    }
    pods.retain(|pod| pod.controller.is_some() && config.workloads.selector.matches(&pod.labels));
    let api = this_host::own_cluster_api(config).await?;
    let mut cluster = api.cluster_for(&pods).await?;
    // Only an eviction would consult a budget.
    cluster.budgets.retain(|_| config.drain.enabled);
    let protected = pods.iter().filter(|pod| cluster.would_protect(pod));
    let controllers = protected.filter_map(|pod| pod.controller.as_ref());
    Ok(Guarded {
        workloads: api.workloads(controllers.collect()).await?,
        cluster,
        pods,
    })
}

async fn are_whole(config: &Config, local_replicas: &[LocalReplicas]) -> GateResult {
    let workloads = selected(config, local_replicas).await?;
    let short = workloads
        .iter()
        .filter(|it| it.replicas.ready < it.replicas.desired);
    closed_by(short.map(Workload::describe))
}

async fn selected(
    config: &Config,
    local_replicas: &[LocalReplicas],
) -> Result<Vec<Workload>, Closed> {
    let selected = local_replicas
        .iter()
        .filter(|it| config.workloads.selector.matches(&it.labels));
    let api = this_host::own_cluster_api(config).await?;
    let workloads = api
        .workloads(selected.map(|it| &it.controller).collect())
        .await?;
    Ok(workloads.into_values().collect())
}
