//! Closed while a workload with pods on this node lacks ready replicas.

use super::{Closed, Keeper, Verdict, closed_by};
use crate::cluster::{NodeApi, Workload};
use crate::config::Config;
use crate::policy::node::{Share, shares};
use crate::this_host;

pub(super) async fn read(keeper: &Keeper<'_>) -> Verdict {
    let config = keeper.config;
    if !config.gates.workloads.enabled {
        return Ok(());
    }
    let Some(node) = this_host::node(config).await? else { return Ok(()) };
    // After the drain, only the pass still knows them.
    admit(keeper, &[shares(&NodeApi::connect(&node).await?.pods().await?), keeper.pass.shares.clone()].concat()).await
}

pub async fn admit(keeper: &Keeper<'_>, shares: &[Share]) -> Verdict {
    keeper.claim(selected(keeper.config, shares).await?.into_iter().map(|workload| workload.title).collect()).await?;
    // Read again, as the last holder may have evicted between the first reading and the claim.
    recovered(keeper.config, shares).await
}

pub async fn recovered(config: &Config, shares: &[Share]) -> Verdict {
    let short = selected(config, shares).await?.into_iter().filter(|it| it.replicas.ready < it.replicas.desired);
    closed_by(
        short.map(|it| format!("{} has {} of {} replicas ready", it.title, it.replicas.ready, it.replicas.desired)),
    )
}

async fn selected(config: &Config, shares: &[Share]) -> Result<Vec<Workload>, Closed> {
    let (api, mut workloads) = (this_host::own_cluster_api(config).await?, Vec::new());
    for share in shares.iter().filter(|share| config.gates.workloads.selector.matches(&share.labels)) {
        workloads.extend(api.workload(&share.controller).await?);
    }
    Ok(workloads)
}
