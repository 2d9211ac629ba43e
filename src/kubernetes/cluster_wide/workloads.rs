//! Reads a workload's ready and desired replica counts.

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{each, get_if_exists};
use crate::kubernetes::{Error, NodeApi, convert};
use crate::policy::lock::{Resource, ResourceKind};
use crate::policy::node::{Controller, ControllerKind};
use crate::policy::pacing::Replicas;

/// A StatefulSet, a Deployment, or a ReplicaSet that no Deployment owns.
pub struct Workload {
    pub resource: Resource,
    pub replicas: Replicas,
}

impl NodeApi {
    /// Returns the workload that `controller` belongs to, or `None` if the workload has been
    /// deleted.
    pub async fn workload(&self, controller: &Controller) -> Result<Option<Workload>, Error> {
        let Some((resource, desired, selector)) = self.outermost(controller).await? else {
            return Ok(None);
        };
        let selector = kube::core::Selector::try_from(selector)
            .map_err(|error| Error::BadSelector(error.to_string()))?;
        // Count the pods directly, because a controller's status lags and may include a terminating
        // pod.
        let mut ready = 0;
        each(
            &self.within::<core::Pod>(&controller.namespace),
            &selector.to_string(),
            |pod| {
                let pod = convert::pod(pod);
                ready +=
                    usize::from(pod.ready && pod.terminating.is_none() && pod.controller.is_some());
            },
        )
        .await?;
        let desired = desired.unwrap_or(1).try_into().unwrap_or(0);
        Ok(Some(Workload {
            resource,
            replicas: Replicas { ready, desired },
        }))
    }

    async fn outermost(
        &self,
        controller: &Controller,
    ) -> Result<Option<(Resource, Option<i32>, LabelSelector)>, Error> {
        let Controller {
            kind,
            namespace,
            name,
        } = controller;
        let resource = |kind, name: &str| Resource::new(kind, format!("{namespace}/{name}"));
        if *kind == ControllerKind::StatefulSet {
            let spec = get_if_exists(&self.within::<StatefulSet>(namespace), name)
                .await?
                .map(|set| set.spec);
            return Ok(spec.map(|spec| {
                (
                    resource(ResourceKind::StatefulSet, name),
                    spec.replicas,
                    spec.selector,
                )
            }));
        }
        let Some(set) = get_if_exists(&self.within::<ReplicaSet>(namespace), name).await? else {
            return Ok(None);
        };
        let Some(owner) = set
            .metadata
            .owner_references
            .iter()
            .flatten()
            .find(|owner| owner.kind == "Deployment")
        else {
            return Ok(Some((
                resource(ResourceKind::ReplicaSet, name),
                set.spec.replicas,
                set.spec.selector,
            )));
        };
        let spec = get_if_exists(&self.within::<Deployment>(namespace), &owner.name)
            .await?
            .map(|it| it.spec);
        Ok(spec.map(|spec| {
            (
                resource(ResourceKind::Deployment, &owner.name),
                spec.replicas,
                spec.selector,
            )
        }))
    }
}
