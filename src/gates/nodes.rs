//! Closed while rebooting this node would make more nodes unavailable than `gates.max_unavailable`
//! allows.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::gate::{Closed, Gate, GateInput, GateResult};
use crate::config::Config;
use crate::policy::gates::{Checkpoint, GateScope};
use crate::policy::ids::HostName;
use crate::this_host;

pub struct NodesGate;

#[async_trait(?Send)]
impl Gate for NodesGate {
    fn name(&self) -> &'static str {
        "nodes"
    }

    fn scope(&self) -> GateScope {
        GateScope::CLUSTER
    }

    fn is_on(&self, config: &Config) -> bool {
        config.gates.max_unavailable.is_some()
    }

    /// The claim names no resource, but it tells the holders of other groups that this host is
    /// going.
    fn takes_claims(&self) -> bool {
        true
    }

    async fn check(&self, input: &GateInput<'_>, _checkpoint: Checkpoint) -> GateResult {
        let settings = &input.config.gates;
        let Some(limit) = settings.max_unavailable else {
            return Ok(());
        };
        let me = this_host::name(input.config).await;
        let mut going = earlier_holders(input).await?;
        going.insert(me.clone());

        let nodes = this_host::own_cluster_api(input.config)
            .await?
            .nodes(&settings.node_selector)
            .await?;
        if nodes.is_empty() {
            return Err("no Node matches gates.node_selector".into());
        }
        let out = nodes
            .iter()
            .filter(|(name, is_available)| !**is_available || going.contains(name));
        let out = out.map(|(name, _)| name.clone()).collect();
        limit
            .allows(&out, nodes.len(), &me)
            .map_err(Closed::because)
    }
}

/// Returns the slot holders ahead of this host, which count as unavailable even if they have not
/// cordoned their Nodes yet. The list of claims gives the order of the holders, in any group, that
/// have reached a gate.
async fn earlier_holders(input: &GateInput<'_>) -> Result<BTreeSet<HostName>, Closed> {
    let Some((group, token)) = &input.run.slot else {
        return Ok(BTreeSet::new());
    };
    let holders = input.clients.named_holders(group).await?;
    let claims = input.claim(BTreeSet::new()).await?;
    let mut earlier: BTreeSet<_> = claims
        .before(token)
        .map(|claimant| claimant.name.clone())
        .collect();
    for holder in holders
        .into_iter()
        .take_while(|holder| holder.token != *token)
    {
        if claims
            .holders
            .iter()
            .all(|claimant| claimant.token != holder.token)
        {
            earlier.insert(holder.name);
        }
    }
    Ok(earlier)
}
