//! Works out, from the settings, this host's name, its Node, and its client for cluster-wide
//! requests.

use policy::ids::{ClusterId, HostName};
use policy::lock::{Holder, Record};
use policy::node::{Node, NodeRef};

use crate::config::{Config, KubeconfigSource};
use crate::host::identity;
use crate::kubernetes::{self, NodeApi, discovery};
use crate::sys::net;

/// Returns the name shown to people: the Node's name if a Node is found, and otherwise the
/// hostname.
pub async fn name(config: &Config) -> HostName {
    node(config)
        .await
        .ok()
        .flatten()
        .map_or_else(identity::host_name, |node| node.name)
}

/// Finds this host's Node, or returns `None` if the host is not a Kubernetes node.
pub async fn node(config: &Config) -> Result<Option<NodeRef>, kubernetes::Error> {
    match discovery::locate(&config.kubernetes, &identity::host_name()).await {
        // A missing kubeconfig is acceptable when draining is off and the settings name no Node.
        Err(kubernetes::Error::NoKubeconfig(_))
            if !config.drain.enabled && config.kubernetes.node.is_none() =>
        {
            Ok(None)
        }
        located => located,
    }
}

/// Connects to the API with a workstation's credentials, else with `gates.kubeconfig`, else with
/// the kubelet's.
pub async fn cluster_api(config: &Config) -> Result<NodeApi, kubernetes::Error> {
    let of_gates = config.gates.kubeconfig.as_ref().map(KubeconfigSource::file);
    if let Some(source) = config.kubernetes.chosen_cluster.clone().or(of_gates) {
        return NodeApi::connect_with(&source, name(config).await).await;
    }
    let node = node(config).await?;
    NodeApi::connect(&node.ok_or(kubernetes::Error::NoCredentials)?).await
}

/// Like [`cluster_api`], but also checks that the credentials reach this host's own cluster. A gate
/// that read another cluster would find no reason to close.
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
        // A role that may not read Nodes cannot be tested in this way.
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

/// What tells a person which cluster this is: `notify.cluster`, else the address of its API or of its lock.
pub async fn cluster_name(config: &Config) -> Option<String> {
    if config.notify.cluster.is_some() {
        return config.notify.cluster.clone();
    }
    let Ok(Some(node)) = node(config).await else {
        return Some(config.etcd.endpoints.first()?.to_string());
    };
    let kubeconfig = kubernetes::read_kubeconfig(&KubeconfigSource::file(&node.kubeconfig))
        .await
        .ok()?;
    match kubeconfig.server.host() {
        Some(host) if !net::is_loopback(host) => Some(host.to_owned()),
        _ => Some(cluster_id(config).await.ok()?.to_string()),
    }
}

/// Returns the holders whose Nodes the API confirms are deleted. If the API cannot be asked, no
/// holder counts as deleted.
pub async fn deleted_holders<'a>(config: &Config, record: &'a Record) -> Vec<&'a Holder> {
    let mut deleted = Vec::new();
    for holder in record.holders.iter().filter(|holder| holder.kubernetes) {
        let is_deleted = is_deleted(config, &holder.name, holder.cluster.as_ref()).await;
        deleted.extend(matches!(is_deleted, Ok(true)).then_some(holder));
    }
    deleted
}

/// Another holder's Node, if these credentials can read it.
pub async fn node_of(config: &Config, holder: &Holder) -> Option<Node> {
    if !holder.kubernetes {
        return None;
    }
    (other_node(config, &holder.name, holder.cluster.as_ref()).await).ok()?
}

/// The Node of that name. `None` if there is none, or if this host has no credentials that may read the Nodes of
/// `cluster`. An API that does not answer is an error, as it tells nothing.
pub async fn other_node(
    config: &Config,
    name: &HostName,
    cluster: Option<&ClusterId>,
) -> Result<Option<Node>, kubernetes::Error> {
    let read = async {
        let node = cluster_api(config).await?.other_node(name).await?;
        // Several clusters can share a lock, and each may have a Node of that name.
        match cluster {
            Some(cluster) if *cluster != cluster_id(config).await? => Ok(None),
            _ => Ok(node),
        }
    };
    match read.await {
        Err(kubernetes::Error::NoCredentials | kubernetes::Error::NoKubeconfig(_)) => Ok(None),
        Err(error) if error.is_permanent() => Ok(None),
        answer => answer,
    }
}

/// Whether the API confirms that `cluster` has no Node of this name.
pub async fn is_deleted(
    config: &Config,
    name: &HostName,
    cluster: Option<&ClusterId>,
) -> Result<bool, kubernetes::Error> {
    let api = cluster_api(config).await?;
    if api.node_uid(name).await?.is_some() {
        return Ok(false);
    }
    // Several clusters can share a lock, so a missing Node proves deletion only for a holder from
    // this cluster.
    own_cluster_api(config).await?;
    Ok(cluster == Some(&cluster_id(config).await?))
}

/// Whether the installer's DaemonSet in this namespace still selects this host's Node.
pub async fn is_selected_by_installer(
    config: &Config,
    namespace: &str,
) -> Result<bool, kubernetes::Error> {
    let node = node(config)
        .await?
        .ok_or(kubernetes::Error::NoCredentials)?;
    NodeApi::connect(&node)
        .await?
        .is_selected_by_installer(namespace)
        .await
}

/// Whether this host's Node is cordoned. Returns `false` if the host is not a Kubernetes node.
pub async fn is_cordoned(config: &Config) -> Result<bool, kubernetes::Error> {
    let Some(node) = node(config).await? else {
        return Ok(false);
    };
    Ok(NodeApi::connect(&node).await?.node().await?.cordoned)
}
