//! Reads workloads and their disruption budgets. A workload's status tells how many replicas are
//! ready, so no pod of another node is read.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::ReplicationController;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;
use policy::lock::Resource;
use policy::node::{Controller, ControllerKind, Pod};
use policy::workloads::{Budget, Cluster, Replicas, Workload};

use super::{each, get_if_exists, surge};
use crate::kubernetes::{Error, NodeApi};

const READS_AT_ONCE: usize = 16;

thread_local! {
    /// The Deployment of each ReplicaSet that has been read. A drain reads each workload many times, and
    /// can then ask for both at once.
    static DEPLOYMENTS: RefCell<BTreeMap<Controller, String>> = RefCell::default();
}

pub fn forget_owners() {
    DEPLOYMENTS.take();
}

impl NodeApi {
    /// Reads what a drain of `pods` must know. Nothing is read if none of them is ready.
    pub async fn cluster_for(&self, pods: &[Pod]) -> Result<Cluster, Error> {
        let ready = pods.iter().filter(|pod| pod.ready);
        let namespaces: BTreeSet<_> = ready.map(|pod| &*pod.namespace).collect();
        if namespaces.is_empty() {
            return Ok(Cluster::default());
        }
        let reads = stream::iter(namespaces).map(|namespace| self.budgets(namespace));
        let budgets = reads.buffered(READS_AT_ONCE).try_concat();
        let (budgets, other_nodes) = tokio::try_join!(budgets, self.other_nodes())?;
        Ok(Cluster {
            budgets,
            other_nodes,
        })
    }

    async fn budgets(&self, namespace: &str) -> Result<Vec<Budget>, Error> {
        let mut found = Vec::new();
        each(&self.within(namespace), |it| found.extend(budget(it))).await?;
        found.into_iter().collect()
    }

    /// The workload of each controller. Those that are deleted are left out.
    pub async fn workloads(
        &self,
        controllers: BTreeSet<&Controller>,
    ) -> Result<BTreeMap<Controller, Workload>, Error> {
        if controllers.is_empty() {
            return Ok(BTreeMap::new());
        }
        let api = self.multiplexed().await?;
        let read = async |controller: &Controller| {
            let workload = api.workload(controller).await?;
            Ok::<_, Error>(workload.map(|it| (controller.clone(), it)))
        };
        let reads = stream::iter(controllers).map(read).buffered(READS_AT_ONCE);
        let found: Vec<_> = reads.try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// The workload that `controller` belongs to, or `None` if it is deleted.
    pub async fn workload(&self, controller: &Controller) -> Result<Option<Workload>, Error> {
        let Controller {
            namespace, name, ..
        } = controller;
        Ok(match controller.kind {
            ControllerKind::StatefulSet => {
                let set = get_if_exists(&self.within(namespace), name).await?;
                set.map(|it| of_stateful_set(&it))
            }
            ControllerKind::ReplicationController => {
                let controller = get_if_exists(&self.within(namespace), name).await?;
                controller.map(|it| of_replication_controller(&it))
            }
            ControllerKind::ReplicaSet => self.workload_of_replica_set(controller).await?,
        })
    }

    async fn workload_of_replica_set(&self, set: &Controller) -> Result<Option<Workload>, Error> {
        let deployments = self.within::<Deployment>(&set.namespace);
        let known = DEPLOYMENTS.with_borrow(|known| known.get(set).cloned());
        let of_known = async {
            match &known {
                Some(name) => get_if_exists(&deployments, name).await,
                None => Ok(None),
            }
        };
        let sets = self.within::<ReplicaSet>(&set.namespace);
        let (found, mut deployment) = tokio::try_join!(get_if_exists(&sets, &set.name), of_known)?;
        let Some(found) = found else {
            return Ok(deployment.as_ref().map(of_deployment));
        };
        if deployment.is_none() {
            // A Deployment that is deleted may have left its ReplicaSet behind.
            let mut owners = found.metadata.owner_references.iter().flatten();
            let Some(owner) =
                owners.find(|it| it.kind == "Deployment" && it.api_version == "apps/v1")
            else {
                return Ok(Some(of_replica_set(&found)));
            };
            DEPLOYMENTS.with_borrow_mut(|known| known.insert(set.clone(), owner.name.clone()));
            deployment = get_if_exists(&deployments, &owner.name).await?;
        }
        Ok(deployment.map(|it| of_deployment_with(&it, &found)))
    }
}

/// A Deployment's status follows that of its ReplicaSets, so it lags, and may miss a replica that is
/// soon replaced. So where one ReplicaSet has all the pods, its own status counts too.
fn of_deployment_with(deployment: &Deployment, set: &ReplicaSet) -> Workload {
    let mut workload = of_deployment(deployment);
    let (all, own) = (&mut workload.replicas, of_replica_set(set).replicas);
    let is_updating =
        (deployment.status.as_ref()).is_some_and(|it| it.updated_replicas != it.replicas);
    if !is_updating && own.desired >= all.desired {
        all.ready = all.ready.min(own.ready);
        all.active = all.ready;
        all.version = format!("{}/{}", all.version, own.version);
    }
    workload
}

/// `None` for a budget with no selector, which covers no pod.
fn budget(budget: PodDisruptionBudget) -> Option<Result<Budget, Error>> {
    let opens_with_one_more = opens_with_one_more(&budget).unwrap_or_default();
    let expected = count(budget.status.as_ref().and_then(|it| it.expected_pods));
    let selector = budget.spec?.selector?;
    let parse = || {
        kube::core::Selector::try_from(selector)?
            .to_string()
            .parse()
    };
    let selector = parse().map_err(|error: anyhow::Error| Error::BadSelector(error.to_string()));
    Some(selector.map(|selector| Budget {
        namespace: budget.metadata.namespace.unwrap_or_default(),
        name: budget.metadata.name.unwrap_or_default(),
        selector,
        is_whole: (budget.status.as_ref()).is_some_and(|it| it.current_healthy >= it.expected_pods),
        opens_with_one_more,
        expected,
        tolerates: expected.saturating_sub(count(
            budget.status.as_ref().and_then(|it| it.desired_healthy),
        )),
        allowed: count(budget.status.and_then(|it| it.disruptions_allowed)),
    }))
}

fn opens_with_one_more(budget: &PodDisruptionBudget) -> Option<bool> {
    let (spec, status) = (budget.spec.as_ref()?, budget.status.as_ref()?);
    let [healthy, expected] =
        [status.current_healthy, status.expected_pods].map(|it| count(it) + 1);
    // A budget rounds both of its percentages up.
    let of_expected = |limit: &IntOrString| hundredths(limit, expected).div_ceil(100);
    let needed = match &spec.min_available {
        Some(min) => of_expected(min),
        None => expected.saturating_sub(of_expected(spec.max_unavailable.as_ref()?)),
    };
    Some(healthy > needed)
}

/// A count, or a percentage of `total`, in hundredths of a replica.
pub(super) fn hundredths(limit: &IntOrString, total: usize) -> usize {
    match limit {
        IntOrString::Int(number) => count(Some(*number)) * 100,
        IntOrString::String(percent) => total * count(percent.trim_end_matches('%').parse().ok()),
    }
}

fn of_deployment(deployment: &Deployment) -> Workload {
    let Deployment {
        metadata,
        spec,
        status,
    } = deployment;
    let ready = status.as_ref().and_then(|it| it.ready_replicas);
    let update = (spec.strategy.as_ref()).and_then(|it| it.rolling_update.as_ref());
    let max_unavailable = update.and_then(|it| it.max_unavailable.as_ref());
    Workload {
        deployment: Some(surge::deployment(deployment)),
        ..workload(
            "Deployment",
            metadata,
            spec.replicas,
            ready,
            max_unavailable,
        )
    }
}

fn of_replica_set(set: &ReplicaSet) -> Workload {
    let ready = set.status.as_ref().and_then(|it| it.ready_replicas);
    workload("ReplicaSet", &set.metadata, set.spec.replicas, ready, None)
}

fn of_replication_controller(controller: &ReplicationController) -> Workload {
    let ReplicationController {
        metadata,
        spec,
        status,
    } = controller;
    let desired = spec.as_ref().and_then(|it| it.replicas);
    let ready = status.as_ref().and_then(|it| it.ready_replicas);
    workload("ReplicationController", metadata, desired, ready, None)
}

fn of_stateful_set(set: &StatefulSet) -> Workload {
    let StatefulSet {
        metadata,
        spec,
        status,
    } = set;
    let status = status.clone().unwrap_or_default();
    let update = (spec.update_strategy.as_ref()).and_then(|it| it.rolling_update.as_ref());
    let max_unavailable = update.and_then(|it| it.max_unavailable.as_ref());
    let kind = "StatefulSet";
    let mut found = workload(
        kind,
        metadata,
        spec.replicas,
        status.ready_replicas,
        max_unavailable,
    );
    // Neither count has terminating pods. They are of the same pods unless an update is under way.
    let is_updating = status.current_revision != status.update_revision;
    let outdated = status.current_replicas.filter(|_| is_updating);
    found.replicas.active = count(status.updated_replicas) + count(outdated);
    // `readyReplicas` counts a terminating pod. But pods of a third revision are in neither count
    // above, and can stay for good unless the controller itself replaces every pod.
    let strategy = spec
        .update_strategy
        .as_ref()
        .and_then(|it| it.type_.as_deref());
    let replaces_all =
        strategy != Some("OnDelete") && count(update.and_then(|it| it.partition)) == 0;
    if !is_updating || replaces_all {
        found.replicas.ready = found.replicas.ready.min(found.replicas.active);
    }
    found
}

fn workload(
    kind: &str,
    metadata: &ObjectMeta,
    desired: Option<i32>,
    ready: Option<i32>,
    max_unavailable: Option<&IntOrString>,
) -> Workload {
    let [namespace, name, version] = [
        &metadata.namespace,
        &metadata.name,
        &metadata.resource_version,
    ]
    .map(|text| text.clone().unwrap_or_default());
    let desired = count(desired.or(Some(1)));
    // Kubernetes rounds this percentage down.
    let max_unavailable = max_unavailable.map_or(1, |it| hundredths(it, desired) / 100);
    Workload {
        resource: Resource::new(kind, &format!("{namespace}/{name}")),
        replicas: Replicas {
            desired,
            ready: count(ready),
            active: count(ready),
            max_unavailable,
            version,
        },
        deployment: None,
    }
}

/// The API leaves out a count of zero.
pub(super) fn count(number: Option<i32>) -> usize {
    number.and_then(|it| it.try_into().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_replica_set_corrects_its_deployment_unless_that_is_being_updated() {
        for (updated, ready, version) in [(2, 1, "7/8"), (1, 2, "7")] {
            let spec = json!({"replicas": 2, "selector": {}, "template": {}});
            let status = json!({"replicas": 2, "readyReplicas": 2, "updatedReplicas": updated});
            let deployment =
                json!({"metadata": {"resourceVersion": "7"}, "spec": spec, "status": status});
            let status = json!({"replicas": 2, "readyReplicas": 1});
            let set = json!({"metadata": {"resourceVersion": "8"}, "spec": spec, "status": status});
            let found = super::of_deployment_with(
                &serde_json::from_value(deployment).unwrap(),
                &serde_json::from_value(set).unwrap(),
            );
            assert_eq!(
                (found.replicas.ready, &*found.replicas.version),
                (ready, version)
            );
        }
    }

    #[test]
    fn a_stateful_sets_terminating_pod_is_not_ready() {
        for (strategy, revision, ready) in [
            ("RollingUpdate", "old", 2),
            ("RollingUpdate", "new", 2),
            ("OnDelete", "old", 2),
            ("OnDelete", "new", 3),
        ] {
            let current = if revision == "old" { 2 } else { 0 };
            let set = json!({
                "metadata": {},
                "spec": {"replicas": 3, "updateStrategy": {"type": strategy}},
                "status": {
                    "replicas": 3, "readyReplicas": 3, "updatedReplicas": 2, "currentReplicas": current,
                    "currentRevision": "old", "updateRevision": revision,
                },
            });
            let workload = super::of_stateful_set(&serde_json::from_value(set).unwrap());
            assert_eq!(workload.replicas.ready, ready, "{strategy} to {revision}");
        }
    }
}
