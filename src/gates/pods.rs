//! Closed while a pod on this Node matches `gates.blocking_pods`.

use super::{Verdict, closed_by};
use crate::cluster::NodeApi;
use crate::config::Config;
use crate::policy::node::Pod;
use crate::this_host;

pub async fn read(config: &Config) -> Verdict {
    let selectors = &config.gates.blocking_pods;
    if selectors.is_empty() {
        return Ok(());
    }
    let Some(node) = this_host::node(config).await? else { return Ok(()) };
    let blocks = |pod: &&Pod| !pod.finished && selectors.iter().any(|selector| selector.matches(&pod.labels));
    let pods = NodeApi::connect(&node).await?.pods().await?;
    closed_by(pods.iter().filter(blocks).map(|pod| format!("{} matches gates.blocking_pods", pod.title())))
}
