//! Changes the Node, deciding anew whenever someone else has changed it first.

use crate::cluster::{self, NodeApi};
use crate::daemon::worker::{Failure, Worker};
use crate::policy::cordon::Patch;
use crate::policy::lifecycle::Verdict;
use crate::policy::node::{Node, NodeRef};

impl Worker {
    pub(super) async fn patch(&self, node: &NodeRef, decide: impl Fn(&Node) -> Patch) -> Result<Verdict, Failure> {
        let api = NodeApi::connect(node).await?;
        while !api.patch(&decide(&api.node().await?)).await? {}
        Ok(Verdict::Done)
    }

    pub(super) async fn undo(&self, node: &NodeRef, decide: impl Fn(&Node) -> Patch) -> Result<Verdict, Failure> {
        match self.patch(node, decide).await {
            // A deleted Node took our changes with it.
            Err(error) if matches!(error.downcast_ref(), Some(cluster::Error::NoSuchNode(_))) => Ok(Verdict::Done),
            other => other,
        }
    }
}
