//! Reads the cluster's Nodes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;

use super::{each, get_if_exists};
use crate::kubernetes::{Error, NodeApi, convert};
use crate::policy::ids::{HostName, NodeUid};
use crate::policy::node::Node;
use crate::policy::selector::Selector;

impl NodeApi {
    /// Maps each Node that matches `selector` to whether it is available, meaning Ready and not
    /// cordoned.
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

    /// `None` if there is no such Node.
    pub async fn other_node(&self, name: &HostName) -> Result<Option<Node>, Error> {
        Ok(get_if_exists(&self.all::<core::Node>(), name)
            .await?
            .map(convert::node))
    }

    /// `None` if there is no such Node.
    pub async fn node_uid(&self, name: &HostName) -> Result<Option<NodeUid>, Error> {
        let node = get_if_exists(&self.all::<core::Node>(), name).await?;
        Ok(node.map(|node| node.metadata.uid.unwrap_or_default().into()))
    }
}
