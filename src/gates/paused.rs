//! Closed while an administrator has paused this one Node.

use super::{Closed, Verdict};
use crate::config::Config;
use crate::kubernetes::{NodeApi, NodeWatch};
use crate::this_host;

const PAUSED: &str = "rebootd/paused";

pub async fn read(config: &Config) -> Verdict {
    let Some(node) = this_host::node(config).await? else { return Ok(()) };
    match NodeApi::connect(&node).await?.node().await?.flag(PAUSED) {
        Some(value) => Err(Closed(format!("the Node has {PAUSED}={value}"))),
        None => Ok(()),
    }
}

pub async fn await_change(config: &Config) -> Verdict {
    let Some(node) = this_host::node(config).await? else { return Ok(()) };
    let mut watch = NodeWatch::without_pods(&NodeApi::connect(&node).await?).await?;
    while watch.node.flag(PAUSED).is_some() && watch.follow().await {}
    Ok(())
}
