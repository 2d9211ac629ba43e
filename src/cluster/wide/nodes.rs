//! The other Nodes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;

use super::{each, wide};
use crate::cluster::{Error, NodeApi, convert};
use crate::policy::ids::HostName;
use crate::policy::selector::Selector;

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
}
