//! This host under its settings: its name, its Node, and the cluster as its credentials show it.

use crate::config::Config;
use crate::host::identity;
use crate::kubernetes::{self, NodeApi, discovery};
use crate::policy::ids::{ClusterId, HostName};
use crate::policy::lock::{Holder, Record};
use crate::policy::node::NodeRef;

/// What people call this host.
pub async fn name(config: &Config) -> HostName {
    node(config)
        .await
        .ok()
        .flatten()
        .map_or_else(identity::host_name, |node| node.name)
}

/// `None` if this host is no Kubernetes node.
pub async fn node(config: &Config) -> Result<Option<NodeRef>, kubernetes::Error> {
    match discovery::locate(&config.kubernetes, &identity::host_name()).await {
        // The operator wants no drain, and has named no Node.
        Err(kubernetes::Error::NoKubeconfig(_))
            if !config.drain.enabled && config.kubernetes.node.is_none() =>
        {
            Ok(None)
        }
        located => located,
    }
}

/// The API with the gates' own credentials, or else the kubelet's.
pub async fn cluster_api(config: &Config) -> Result<NodeApi, kubernetes::Error> {
    let reference = match &config.gates.kubeconfig {
        Some(file) => NodeRef {
            name: name(config).await,
            kubeconfig: file.to_string_lossy().into_owned(),
        },
        None => node(config)
            .await?
            .ok_or(kubernetes::Error::NoCredentials)?,
    };
    NodeApi::connect(&reference).await
}

/// As [`cluster_api`], for a gate. In another cluster, a gate would find nothing that objects.
pub async fn own_cluster_api(config: &Config) -> Result<NodeApi, kubernetes::Error> {
    let api = cluster_api(config).await?;
    let Some(node) = node(config)
        .await?
        .filter(|_| config.gates.kubeconfig.is_some())
    else {
        return Ok(api);
    };
    let kubelets = NodeApi::connect(&node).await?;
    match tokio::join!(api.node_uid(&node.name), kubelets.node_uid(&node.name)) {
        // A role that is narrower than the shipped one leaves no way to tell.
        (Err(kubernetes::Error::NotPermitted(_)), _) => Ok(api),
        (Ok(one), Ok(other)) if one != other => Err(kubernetes::Error::OtherCluster),
        (one, other) => one.and(other).map(|_| api),
    }
}

pub async fn cluster_id(config: &Config) -> Result<ClusterId, kubernetes::Error> {
    match node(config).await? {
        Some(node) => NodeApi::connect(&node).await?.cluster_id().await,
        None => cluster_api(config).await?.cluster_id().await,
    }
}

/// The holders whose Nodes the API says do not exist. An API that cannot be asked says that of
/// none.
pub async fn deleted_holders<'a>(config: &Config, record: &'a Record) -> Vec<&'a Holder> {
    let mut deleted = Vec::new();
    for holder in record.holders.iter().filter(|holder| holder.kubernetes) {
        deleted.extend(matches!(is_deleted(config, holder).await, Ok(true)).then_some(holder));
    }
    deleted
}

async fn is_deleted(config: &Config, holder: &Holder) -> Result<bool, kubernetes::Error> {
    if cluster_api(config)
        .await?
        .node_uid(&holder.name)
        .await?
        .is_some()
    {
        return Ok(false);
    }
    // Clusters can share a lock, and this one has never had the Nodes of the others.
    own_cluster_api(config).await?;
    Ok(holder.cluster == Some(cluster_id(config).await?))
}

/// `false` on a host that is no node.
pub async fn is_cordoned(config: &Config) -> Result<bool, kubernetes::Error> {
    let Some(node) = node(config).await? else {
        return Ok(false);
    };
    Ok(NodeApi::connect(&node).await?.node().await?.cordoned)
}
