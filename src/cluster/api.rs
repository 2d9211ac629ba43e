//! Single requests about one Node, each with a deadline.

use std::time::Duration;

use k8s_openapi::api::{coordination::v1 as coordination, core::v1 as core};
use kube::api::{Api, DeleteParams, EvictParams, ListParams, PatchParams, PostParams, Preconditions};
use serde_json::{Value, json};

use super::{Error, convert, credentials};
use crate::policy::cordon::Patch;
use crate::policy::drain::Removal;
use crate::policy::health::Lease;
use crate::policy::ids::HostName;
use crate::policy::node::{Node, NodeRef, Pod};

pub(super) const FIELD_MANAGER: &str = "rebootd";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub struct NodeApi {
    pub(super) client: kube::Client,
    pub(super) name: HostName,
}

impl NodeApi {
    pub async fn connect(node: &NodeRef) -> Result<Self, Error> {
        Ok(Self { client: credentials::client(&node.kubeconfig).await?, name: node.name.clone() })
    }

    pub async fn node(&self) -> Result<Node, Error> {
        let found = request(self.all::<core::Node>().get_opt(&self.name)).await?;
        found.map(convert::node).ok_or_else(|| Error::NoSuchNode(self.name.clone()))
    }

    pub async fn pods(&self) -> Result<Vec<Pod>, Error> {
        let here = ListParams::default().fields(&self.pod_selector());
        Ok(request(self.all().list(&here)).await?.into_iter().map(convert::pod).collect())
    }

    pub async fn lease(&self) -> Result<Option<Lease>, Error> {
        let leases = self.within::<coordination::Lease>("kube-node-lease");
        Ok(request(leases.get_opt(&self.name)).await?.and_then(convert::lease))
    }

    /// Whether it applied, which it does not if the Node has changed since it was read.
    pub async fn patch(&self, patch: &Patch) -> Result<bool, Error> {
        let mut body = json!({"metadata": {"resourceVersion": patch.version, "annotations": patch.annotations, "labels": patch.labels}});
        if let Some(cordoned) = patch.cordoned {
            body["spec"] = json!({"unschedulable": cordoned.then_some(true)});
        }
        match request(self.merge(body)).await {
            Err(error) if error.has_code(409) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Names the pod's UID, so that a replacement of the same name is never hit.
    pub async fn remove(&self, pod: &Pod, removal: Removal, grace: Option<Duration>) -> Result<(), Error> {
        let pods = self.within::<core::Pod>(&pod.namespace);
        let delete = DeleteParams {
            grace_period_seconds: grace.and_then(|grace| grace.as_secs().try_into().ok()),
            preconditions: Some(Preconditions { uid: Some(pod.uid.to_string()), resource_version: None }),
            ..DeleteParams::default()
        };
        if removal == Removal::Delete {
            return request(pods.delete(&pod.name, &delete)).await.map(drop);
        }
        let post_options = PostParams { dry_run: removal == Removal::DryRun, field_manager: None };
        request(pods.evict(&pod.name, &EvictParams { delete_options: Some(delete), post_options })).await.map(drop)
    }

    /// Patches the Node under rebootd's name, by which `managedFields` tells its changes from others'.
    pub(super) async fn merge(&self, body: Value) -> kube::Result<core::Node> {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        self.all().patch(&self.name, &params, &kube::api::Patch::Merge(body)).await
    }

    pub(super) fn all<K: kube::Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub(super) fn within<K>(&self, namespace: &str) -> Api<K>
    where
        K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The kubelet may list pods in no other way, and a deleted pod's own URL answers 403.
    pub(super) fn pod_selector(&self) -> String {
        format!("spec.nodeName={}", self.name)
    }
}

pub(super) async fn request<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(REQUEST_TIMEOUT, call).await {
        Ok(answer) => Ok(answer?),
        Err(_) => Err(Error::Unreachable(format!("no answer in {}s", REQUEST_TIMEOUT.as_secs()))),
    }
}

/// Visits a list, with one page of it in memory at a time.
pub(super) async fn each<K>(api: &Api<K>, mut page: ListParams, mut visit: impl FnMut(K)) -> Result<(), Error>
where
    K: Clone + std::fmt::Debug + serde::de::DeserializeOwned,
{
    loop {
        let list = request(api.list(&page)).await?;
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        list.items.into_iter().for_each(&mut visit);
        if page.continue_token.is_none() {
            return Ok(());
        }
    }
}
