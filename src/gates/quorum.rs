//! Closed while an etcd cluster that has a member on this host would lose quorum without that
//! member.

use async_trait::async_trait;
use futures::future::join_all;

use super::gate::{Closed, Gate, GateInput, GateResult};
use crate::config::{self, Config};
use crate::lock::Membership;
use crate::policy::gates::{Checkpoint, GateScope};
use crate::policy::lock::{Resource, ResourceKind};
use crate::policy::notes::Notes;

pub struct QuorumGate;

#[async_trait(?Send)]
impl Gate for QuorumGate {
    fn name(&self) -> &'static str {
        "quorum"
    }

    fn scope(&self) -> GateScope {
        GateScope::CLUSTER
    }

    fn is_on(&self, config: &Config) -> bool {
        !config.guarded_etcd_clusters().is_empty()
    }

    async fn check(&self, input: &GateInput<'_>, _checkpoint: Checkpoint) -> GateResult {
        for etcd in &input.config.guarded_etcd_clusters() {
            can_spare_this_host(input, etcd).await?;
        }
        Ok(())
    }

    fn takes_claims(&self) -> bool {
        true
    }

    async fn take_notes(&self, input: &GateInput<'_>, notes: &mut Notes) -> GateResult {
        notes.in_quorum =
            !input.config.guarded_etcd_clusters().is_empty() && !input.run.waives(self.name());
        Ok(())
    }

    async fn check_recovery(&self, config: &Config, notes: &Notes) -> GateResult {
        if !notes.in_quorum {
            return Ok(());
        }
        for etcd in &config.guarded_etcd_clusters() {
            for own in Membership::read(etcd)
                .await?
                .voters
                .iter()
                .filter(|voter| voter.is_on_this_host)
            {
                own.probe()
                    .await
                    .map_err(|why| format!("etcd member {} is not back: {why:#}", own.name))?;
            }
        }
        Ok(())
    }
}

async fn can_spare_this_host(input: &GateInput<'_>, etcd: &config::Etcd) -> GateResult {
    let Membership { id, voters } = Membership::read(etcd).await?;
    let others: Vec<_> = voters
        .iter()
        .filter(|voter| !voter.is_on_this_host)
        .collect();
    if others.len() == voters.len() {
        return Ok(());
    }
    input
        .claim([Resource::new(ResourceKind::EtcdCluster, format!("{id:x}"))].into())
        .await?;
    let size = voters.len();
    let quorum = size / 2 + 1;
    if others.len() < quorum && !input.config.quorum.allow_outage {
        return Err(Closed::Because(format!(
            "an etcd cluster of {size} loses quorum without this host; quorum.allow_outage = \
             true accepts that"
        )));
    }
    let probes = others.iter().map(async |member| {
        member
            .probe()
            .await
            .map_err(|why| format!("{} ({why:#})", member.name))
    });
    let unhealthy: Vec<_> = join_all(probes)
        .await
        .into_iter()
        .filter_map(Result::err)
        .collect();
    if others.len() - unhealthy.len() < quorum.min(others.len()) {
        return Err(Closed::Because(format!(
            "etcd needs {quorum} of its {size} members, and lacks {}",
            unhealthy.join(", ")
        )));
    }
    Ok(())
}
