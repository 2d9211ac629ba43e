//! Closed while a pod on this Node matches `gates.blocking_pods`.

use super::{Verdict, closed_by};
use crate::config::Config;
use crate::kubernetes::{NodeApi, NodeWatch};
use crate::policy::node::Pod;
use crate::this_host;

pub async fn read(config: &Config) -> Verdict {
    if config.gates.blocking_pods.is_empty() {
        return Ok(());
    }
    let Some(node) = this_host::node(config).await? else { return Ok(()) };
    let pods = NodeApi::connect(&node).await?.pods().await?;
    let blocking = pods.iter().filter(|pod| blocks(config, pod));
    closed_by(blocking.map(|pod| format!("{} matches gates.blocking_pods", pod.title())))
}

pub async fn await_change(config: &Config) -> Verdict {
    let Some(node) = this_host::node(config).await? else { return Ok(()) };
    let mut watch = NodeWatch::start(&NodeApi::connect(&node).await?).await?;
    while watch.pods.iter().any(|pod| blocks(config, pod)) && watch.follow().await {}
    Ok(())
}

fn blocks(config: &Config, pod: &Pod) -> bool {
    !pod.finished && config.gates.blocking_pods.iter().any(|selector| selector.matches(&pod.labels))
}
