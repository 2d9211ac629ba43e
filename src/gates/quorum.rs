//! Closed while an etcd cluster that has a member on this host could not do without it.

use futures::future::join_all;

use super::{Closed, GateSet, Verdict};
use crate::config::Config;
use crate::lock::Membership;
use crate::policy::lock::{Resource, ResourceKind};

pub(super) async fn read(gate_set: &GateSet<'_>) -> Verdict {
    let settings = &gate_set.config.gates.quorum;
    for etcd in settings.clusters(&gate_set.config.etcd) {
        let Membership { id, voters } = Membership::read(etcd).await?;
        let others: Vec<_> = voters.iter().filter(|voter| !voter.is_on_this_host).collect();
        if others.len() == voters.len() {
            continue;
        }
        gate_set.claim([Resource::new(ResourceKind::EtcdCluster, format!("{id:x}"))].into()).await?;
        let (size, quorum) = (voters.len(), voters.len() / 2 + 1);
        if others.len() < quorum && !settings.allow_outage {
            return Err(Closed(format!(
                "an etcd cluster of {size} loses quorum without this host; quorum.allow_outage = true accepts that"
            )));
        }
        let probes =
            join_all(others.iter().map(async |it| it.probe().await.map_err(|why| format!("{} ({why})", it.name))));
        let sick: Vec<_> = probes.await.into_iter().filter_map(Result::err).collect();
        if others.len() - sick.len() < quorum.min(others.len()) {
            return Err(Closed(format!("etcd needs {quorum} of its {size} members, and lacks {}", sick.join(", "))));
        }
    }
    Ok(())
}

pub async fn rejoined(config: &Config) -> Verdict {
    for etcd in config.gates.quorum.clusters(&config.etcd) {
        for own in Membership::read(etcd).await?.voters.iter().filter(|voter| voter.is_on_this_host) {
            own.probe().await.map_err(|why| format!("etcd member {} is not back: {why}", own.name))?;
        }
    }
    Ok(())
}
