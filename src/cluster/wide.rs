//! What lies beyond this host's Node. It needs the rights in `conf/rbac.yaml`, which a kubelet lacks.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use serde_json::{Value, json};

use super::api::request;
use super::{Error, NodeApi, convert};
use crate::policy::ids::HostName;
use crate::policy::node::{Controller, ControllerKind};
use crate::policy::pacing::Replicas;
use crate::policy::selector::Selector;

/// Small, as one page of whole objects is in memory at a time.
const PAGE: u32 = 100;
const TAINT: &str = "rebootd/reboot-pending";

/// A StatefulSet, a Deployment, or a ReplicaSet that belongs to none.
pub struct Workload {
    pub title: String,
    pub replicas: Replicas,
}

impl NodeApi {
    /// Whether each is available: Ready and not cordoned.
    pub async fn nodes(&self, selector: &Selector) -> Result<BTreeMap<HostName, bool>, Error> {
        let mut nodes = BTreeMap::new();
        each(&self.all::<core::Node>(), &selector.to_string(), |node| {
            let name = node.metadata.name.clone().unwrap_or_default();
            let node = convert::node(node);
            nodes.insert(name.into(), node.ready && !node.cordoned);
        })
        .await?;
        Ok(nodes)
    }

    pub async fn has_node(&self, name: &HostName) -> Result<bool, Error> {
        Ok(wide(self.all::<core::Node>().get_opt(name)).await?.is_some())
    }

    /// `None` if it has been deleted.
    pub async fn workload(&self, controller: &Controller) -> Result<Option<Workload>, Error> {
        let Some((title, desired, selector)) = self.outermost(controller).await? else { return Ok(None) };
        let selector =
            kube::core::Selector::try_from(selector).map_err(|error| Error::Unreachable(error.to_string()))?;
        // The pods themselves, as a controller's status lags, and may count one that is terminating.
        let mut ready = 0;
        each(&self.within::<core::Pod>(&controller.namespace), &selector.to_string(), |pod| {
            let pod = convert::pod(pod);
            ready += usize::from(pod.ready && pod.terminating.is_none() && pod.controller.is_some());
        })
        .await?;
        let desired = desired.unwrap_or(1).try_into().unwrap_or(0);
        Ok(Some(Workload { title, replicas: Replicas { ready, desired } }))
    }

    async fn outermost(&self, controller: &Controller) -> Result<Option<(String, Option<i32>, LabelSelector)>, Error> {
        let Controller { kind, namespace, name } = controller;
        if *kind == ControllerKind::StatefulSet {
            let spec = wide(self.within::<StatefulSet>(namespace).get_opt(name)).await?.map(|set| set.spec);
            return Ok(spec.map(|spec| (controller.to_string(), spec.replicas, spec.selector)));
        }
        let Some(set) = wide(self.within::<ReplicaSet>(namespace).get_opt(name)).await? else { return Ok(None) };
        let Some(owner) = set.metadata.owner_references.iter().flatten().find(|owner| owner.kind == "Deployment")
        else {
            return Ok(Some((controller.to_string(), set.spec.replicas, set.spec.selector)));
        };
        let spec = wide(self.within::<Deployment>(namespace).get_opt(&owner.name)).await?.map(|it| it.spec);
        Ok(spec.map(|spec| (format!("Deployment {namespace}/{}", owner.name), spec.replicas, spec.selector)))
    }

    /// The `status.ceph` of each of Rook's CephClusters.
    pub async fn rook_statuses(&self, namespace: &str) -> Result<Vec<Value>, Error> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("ceph.rook.io", "v1", "CephCluster"));
        let clusters = Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &kind);
        let clusters = wide(clusters.list(&ListParams::default())).await?;
        Ok(clusters.into_iter().map(|cluster| cluster.data["status"]["ceph"].clone()).collect())
    }

    /// Adds or removes rebootd's own PreferNoSchedule taint.
    pub async fn set_taint(&self, wanted: bool) -> Result<(), Error> {
        let nodes = self.all::<core::Node>();
        let node = wide(nodes.get(&self.name)).await?;
        let (own, mut taints): (Vec<_>, Vec<_>) =
            node.spec.and_then(|spec| spec.taints).into_iter().flatten().partition(|taint| taint.key == TAINT);
        if own.is_empty() != wanted {
            return Ok(());
        }
        taints.extend(wanted.then(|| core::Taint {
            key: TAINT.to_owned(),
            effect: "PreferNoSchedule".to_owned(),
            ..core::Taint::default()
        }));
        let body = json!({"metadata": {"resourceVersion": node.metadata.resource_version}, "spec": {"taints": taints}});
        let params =
            PatchParams { field_manager: Some(super::api::FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        wide(nodes.patch(&self.name, &params, &Patch::Merge(body))).await.map(drop)
    }
}

async fn each<K>(api: &Api<K>, labels: &str, mut visit: impl FnMut(K)) -> Result<(), Error>
where
    K: Clone + std::fmt::Debug + serde::de::DeserializeOwned,
{
    let mut page = ListParams::default().labels(labels).limit(PAGE);
    loop {
        let list = wide(api.list(&page)).await?;
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        list.items.into_iter().for_each(&mut visit);
        if page.continue_token.is_none() {
            return Ok(());
        }
    }
}

async fn wide<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    request(call).await.map_err(|error| match error {
        Error::Refused(status) if status.code == 403 => Error::NotPermitted(status.message),
        other => other,
    })
}
