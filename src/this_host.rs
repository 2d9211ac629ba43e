//! This host under its settings: its name, its Node, and the cluster as its credentials show it.

use crate::cluster::{self, NodeApi};
use crate::config::Config;
use crate::host::identity;
use crate::policy::ids::HostName;
use crate::policy::lock::{Holder, Record};
use crate::policy::node::NodeRef;

/// What people call this host.
pub fn name(config: &Config) -> HostName {
    node(config).ok().flatten().map_or_else(identity::host_name, |node| node.name)
}

pub fn node(config: &Config) -> Result<Option<NodeRef>, cluster::Error> {
    cluster::locate(&config.kubernetes, &identity::host_name())
}

/// The API with the gates' own credentials, or else the kubelet's.
pub async fn cluster_api(config: &Config) -> Result<NodeApi, cluster::Error> {
    let reference = match &config.gates.kubeconfig {
        Some(file) => NodeRef { name: name(config), kubeconfig: file.to_string_lossy().into_owned() },
        None => node(config)?.ok_or(cluster::Error::NoCredentials)?,
    };
    NodeApi::connect(&reference).await
}

/// The holders whose Nodes the API says do not exist. An API that cannot be asked says that of none.
pub async fn deleted_holders<'a>(config: &Config, record: &'a Record) -> Vec<&'a Holder> {
    let mut deleted = Vec::new();
    for holder in record.holders.iter().filter(|holder| holder.kubernetes) {
        let exists = async { cluster_api(config).await?.has_node(&holder.name).await };
        deleted.extend(matches!(exists.await, Ok(false)).then_some(holder));
    }
    deleted
}
