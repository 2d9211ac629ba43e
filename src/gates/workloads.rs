//! Closed while a workload with pods on this node lacks ready replicas.

use super::{Closed, GateSet, Verdict, closed_by};
use crate::config::Config;
use crate::kubernetes::{NodeApi, Workload};
use crate::policy::node::{LocalReplicas, shares};
use crate::this_host;

pub(super) async fn read(gate_set: &GateSet<'_>) -> Verdict {
    let config = gate_set.config;
    if !config.gates.workloads.enabled {
        return Ok(());
    }
    let Some(node) = this_host::node(config).await? else { return Ok(()) };
    // After the drain, only the pass still knows them.
    admit(
        gate_set,
        &[shares(&NodeApi::connect(&node).await?.pods().await?), gate_set.gate_context.shares.clone()].concat(),
    )
    .await
}

pub async fn admit(gate_set: &GateSet<'_>, shares: &[LocalReplicas]) -> Verdict {
    gate_set
        .claim(selected(gate_set.config, shares).await?.into_iter().map(|workload| workload.resource).collect())
        .await?;
    // Read again, as the last holder may have evicted between the first reading and the claim.
    recovered(gate_set.config, shares).await
}

pub async fn recovered(config: &Config, shares: &[LocalReplicas]) -> Verdict {
    let short = selected(config, shares).await?.into_iter().filter(|it| it.replicas.ready < it.replicas.desired);
    closed_by(
        short.map(|it| format!("{} has {} of {} replicas ready", it.resource, it.replicas.ready, it.replicas.desired)),
    )
}

async fn selected(config: &Config, shares: &[LocalReplicas]) -> Result<Vec<Workload>, Closed> {
    let (api, mut workloads) = (this_host::own_cluster_api(config).await?, Vec::new());
    for share in shares.iter().filter(|share| config.gates.workloads.selector.matches(&share.labels)) {
        workloads.extend(api.workload(&share.controller).await?);
    }
    Ok(workloads)
}
