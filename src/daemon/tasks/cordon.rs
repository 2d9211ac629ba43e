//! Changes the Node, deciding anew whenever someone else has changed it first.

use std::time::Duration;

use crate::daemon::job::EventSender;
use crate::daemon::worker::{Failure, Worker};
use crate::kubernetes::{self, NodeApi, NodeWatch};
use crate::policy::cordon::{self, ChangeRecord, Marks, Patch};
use crate::policy::ids::Token;
use crate::policy::lifecycle::{NoticeKind, Verdict};
use crate::policy::node::{Node, NodeRef};
use crate::sys::backoff::Backoff;

/// Short, as a Node that has registered anew takes pods as soon as it is Ready.
const MISSING_NODE_POLL: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

impl Worker {
    /// Before the host takes a slot: warns of labels that will be refused, and returns a refusal of the cordon.
    pub(super) async fn try_cordon(
        &self,
        node: &NodeRef,
        events: &EventSender,
    ) -> Result<Option<kubernetes::Error>, Failure> {
        let (api, settings) = (NodeApi::connect(node).await?, &self.config.kubernetes);
        let labels = settings.labels_while_out().into_iter().chain(settings.labels_after.clone()).collect();
        permitted_labels(&api, &labels, events).await?;
        if !self.config.drain.enabled {
            return Ok(None);
        }
        Ok(api.refusal_of_cordon().await?)
    }

    pub(super) async fn cordon(&self, node: &NodeRef, token: &Token, events: &EventSender) -> Result<Verdict, Failure> {
        let labels = self.config.kubernetes.labels_while_out();
        let labels = permitted_labels(&NodeApi::connect(node).await?, &labels, events).await?;
        self.patch(node, |node| cordon::cordon(node, token, &labels)).await
    }

    pub(super) async fn unmark(
        &self,
        node: &NodeRef,
        rebooted: bool,
        events: &EventSender,
    ) -> Result<Verdict, Failure> {
        let wanted = if rebooted { &self.config.kubernetes.labels_after } else { &Marks::new() };
        let lasting = match permitted_labels(&NodeApi::connect(node).await?, wanted, events).await {
            Err(error) if error.is_not_found() => return Ok(Verdict::Done),
            permitted => permitted?,
        };
        self.undo(node, |node| cordon::unmark(node, &lasting)).await
    }

    /// Runs until it is dropped. The task beside it reports an API that fails.
    pub(super) async fn keep_cordon(&self, node: &NodeRef, token: &Token, events: &EventSender) {
        let mut backoff = Backoff::between(MISSING_NODE_POLL, MAX_RETRY_DELAY);
        loop {
            let ended = self.cordon_if_replaced(node, token, events).await;
            if ended.is_ok() || ended.is_err_and(|error| is_missing_node(&error)) {
                backoff.reset();
            }
            backoff.wait().await;
        }
    }

    async fn cordon_if_replaced(&self, node: &NodeRef, token: &Token, events: &EventSender) -> Result<(), Failure> {
        let mut watch = NodeWatch::without_pods(&NodeApi::connect(node).await?).await?;
        // An administrator's uncordon leaves the claim. Only a new Node object lacks both.
        while watch.node.cordoned || ChangeRecord::on(&watch.node).is_some() {
            if !watch.follow().await {
                return Ok(());
            }
        }
        self.cordon(node, token, events).await?;
        events.notify(NoticeKind::Cordoned, "the Node has registered anew, and is cordoned again".to_owned());
        Ok(())
    }

    pub(super) async fn patch(&self, node: &NodeRef, decide: impl Fn(&Node) -> Patch) -> Result<Verdict, Failure> {
        let api = NodeApi::connect(node).await?;
        while !api.patch(&decide(&api.node().await?)).await? {}
        Ok(Verdict::Done)
    }

    pub(super) async fn undo(&self, node: &NodeRef, decide: impl Fn(&Node) -> Patch) -> Result<Verdict, Failure> {
        match self.patch(node, decide).await {
            // A deleted Node took our changes with it.
            Err(error) if is_missing_node(&error) => Ok(Verdict::Done),
            other => other,
        }
    }
}

fn is_missing_node(error: &Failure) -> bool {
    matches!(error.downcast_ref(), Some(kubernetes::Error::NoSuchNode(_)))
}

/// A label is optional, so one that the API refuses for good is left out with a warning.
async fn permitted_labels(api: &NodeApi, labels: &Marks, events: &EventSender) -> Result<Marks, kubernetes::Error> {
    let mut permitted = labels.clone();
    for (key, refusal) in api.refused_labels(labels).await? {
        permitted.remove(&key);
        events.notify(NoticeKind::OptionalStepRefused, format!("going on without the label {key}: {refusal}"));
    }
    Ok(permitted)
}
