//! Settings that are valid, and that the lock in use cannot honour.

use super::Config;
use super::settings::Strategy;
use crate::policy::lock::Via;

impl Config {
    pub fn caveats(&self) -> Vec<String> {
        let Self { lock, gates, .. } = self;
        let (place, has_no_effect) = match (self.effective_strategy(), self.etcd.api) {
            (Strategy::FleetLock, _) => ("FleetLock", "has no effect"),
            (Strategy::EtcdLock, Via::V2) => ("etcd v2", "has no effect"),
            (Strategy::EtcdLock, Via::Both) => ("etcd v2", "does not bind the hosts that are only"),
            _ => return Vec::new(),
        };
        let limit = (lock.max != 1).then(|| match self.effective_strategy() {
            Strategy::FleetLock => "lock.max has no effect on FleetLock, where the server sets the limit".to_owned(),
            _ => "lock.max has no effect on etcd v2, where `rebootd set-max` sets the limit".to_owned(),
        });
        let unsupported = [
            (lock.domain.is_some(), "lock.domain"),
            (!lock.spacing.is_zero(), "lock.spacing"),
            (lock.reclaim_deleted, "lock.reclaim_deleted"),
        ];
        let unclaimed = [
            (gates.max_unavailable.is_some(), "nodes"),
            (gates.quorum.clusters(&self.etcd).next().is_some(), "quorum"),
            (gates.workloads.enabled, "workloads"),
            (gates.ceph.is_enabled(), "ceph"),
        ];
        let in_use = |(is_set, name): (bool, &'static str)| is_set.then_some(name);
        let unsupported =
            unsupported.into_iter().filter_map(in_use).map(|key| format!("{key} {has_no_effect} on {place}"));
        let unclaimed = unclaimed.into_iter().filter_map(in_use).map(|gate| {
            format!("gate {gate} takes no claim on {place}, so two hosts with a slot each may pass it together")
        });
        limit.into_iter().chain(unsupported).chain(unclaimed).collect()
    }
}
