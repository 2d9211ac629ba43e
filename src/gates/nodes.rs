//! Closed while too many nodes would be out with this one.

use std::collections::BTreeSet;

use super::{GateSet, Verdict};
use crate::lock::Semaphore;
use crate::this_host;

pub async fn read(gate_set: &GateSet<'_>) -> Verdict {
    let gates = &gate_set.config.gates;
    let Some(limit) = gates.max_unavailable else { return Ok(()) };
    let me = this_host::name(gate_set.config).await;

    // Earlier holders may not have cordoned yet. The claims order those of all groups that have come to a gate.
    let mut going = BTreeSet::from([me.clone()]);
    if let Some((group, token)) = gate_set.gate_context.v3_slot() {
        let record = Semaphore::new(gate_set.etcd, group).read(None).await?.record;
        let claims = gate_set.claim(BTreeSet::new()).await?;
        going.extend(claims.before(token).map(|claimant| claimant.name.clone()));
        let earlier = record.holders.into_iter().take_while(|holder| holder.token != *token);
        going.extend(
            earlier.filter(|holder| claims.holders.iter().all(|it| it.token != holder.token)).map(|it| it.name),
        );
    }
    let nodes = this_host::own_cluster_api(gate_set.config).await?.nodes(&gates.node_selector).await?;
    if nodes.is_empty() {
        return Err("no Node matches gates.node_selector".into());
    }
    let out = nodes.iter().filter(|(name, is_available)| !**is_available || going.contains(name));
    Ok(limit.allows(&out.map(|(name, _)| name.clone()).collect(), nodes.len(), &me)?)
}
