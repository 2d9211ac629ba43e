//! The two gates that the kubelet's credentials can read.

use super::{Closed, Keeper, Verdict, closed_by, own_node};
use crate::cluster::NodeApi;
use crate::policy::node::Pod;

const PAUSED: &str = "rebootd/paused";

pub async fn paused(keeper: &Keeper<'_>) -> Verdict {
    let Some(node) = own_node(keeper.config)? else { return Ok(()) };
    match NodeApi::connect(&node).await?.node().await?.annotations.get(PAUSED) {
        Some(value) if !value.eq_ignore_ascii_case("false") => Err(Closed(format!("the Node has {PAUSED}={value}"))),
        _ => Ok(()),
    }
}

pub async fn blocking_pods(keeper: &Keeper<'_>) -> Verdict {
    let selectors = &keeper.config.gates.blocking_pods;
    if selectors.is_empty() {
        return Ok(());
    }
    let Some(node) = own_node(keeper.config)? else { return Ok(()) };
    let blocks = |pod: &&Pod| !pod.finished && selectors.iter().any(|selector| selector.matches(&pod.labels));
    let pods = NodeApi::connect(&node).await?.pods().await?;
    closed_by(pods.iter().filter(blocks).map(|pod| format!("{} matches gates.blocking_pods", pod.title())))
}
