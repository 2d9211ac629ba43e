//! A view of the Node and its pods that follows the API server's events.

use std::fmt::Debug;
use std::time::Duration;

use futures::stream::{self, LocalBoxStream};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1 as core;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};
use serde::de::DeserializeOwned;

use super::api::{request, whole_list};
use super::{Error, NodeApi, convert};
use crate::policy::node::{Node, Pod};

/// A watch expires after this long, which bounds how long a silently dropped connection goes
/// unnoticed.
const LIFETIME: Duration = Duration::from_mins(1);

pub struct NodeWatch {
    pub node: Node,
    pub pods: Vec<Pod>,
    changes: LocalBoxStream<'static, Change>,
}

enum Change {
    Node(Node),
    Pod(Pod),
    PodGone(Pod),
    /// The view can no longer be kept current.
    Expired,
}

impl NodeWatch {
    pub async fn start(api: &NodeApi) -> Result<Self, Error> {
        Self::with(api, list_and_watch(api.all(), &api.pod_selector())).await
    }

    pub async fn without_pods(api: &NodeApi) -> Result<Self, Error> {
        Self::with(api, async {
            Ok((Vec::new(), stream::pending().boxed_local()))
        })
        .await
    }

    async fn with(
        api: &NodeApi,
        pods: impl Future<Output = Result<Watched<core::Pod>, Error>>,
    ) -> Result<Self, Error> {
        let own_node = format!("metadata.name={}", api.name);
        let ((nodes, node_events), (pods, pod_events)) =
            tokio::try_join!(list_and_watch(api.all(), &own_node), pods)?;
        let node_changes = node_events.map(|event| match event {
            Some(WatchEvent::Modified(node)) => Change::Node(convert::node(node)),
            _ => Change::Expired,
        });
        let pod_changes = pod_events.map(|event| match event {
            Some(WatchEvent::Added(pod) | WatchEvent::Modified(pod)) => {
                Change::Pod(convert::pod(pod))
            }
            Some(WatchEvent::Deleted(pod)) => Change::PodGone(convert::pod(pod)),
            _ => Change::Expired,
        });
        let expiry = stream::once(tokio::time::sleep(LIFETIME)).map(|()| Change::Expired);
        Ok(Self {
            node: nodes
                .into_iter()
                .next()
                .map(convert::node)
                .ok_or_else(|| Error::NoSuchNode(api.name.clone()))?,
            pods: pods.into_iter().map(convert::pod).collect(),
            changes: stream::select(stream::select(node_changes, pod_changes), expiry)
                .boxed_local(),
        })
    }

    /// Waits for changes and applies them. `false` means that a new watch must be started.
    pub async fn follow(&mut self) -> bool {
        let mut next = self.changes.next().await;
        loop {
            match next {
                Some(Change::Node(node)) => self.node = node,
                Some(Change::Pod(pod)) => {
                    match self.pods.iter_mut().find(|known| known.uid == pod.uid) {
                        Some(known) => *known = pod,
                        None => self.pods.push(pod),
                    }
                }
                Some(Change::PodGone(pod)) => self.pods.retain(|known| known.uid != pod.uid),
                Some(Change::Expired) | None => return false,
            }
            match self.changes.next().now_or_never() {
                Some(change) => next = change,
                None => return true,
            }
        }
    }
}

/// The listed objects, and the events since. An event is `None` where the watch broke or ended.
type Watched<K> = (Vec<K>, LocalBoxStream<'static, Option<WatchEvent<K>>>);

/// `kube::runtime::watcher` does not say when its watch has opened, and reopens one that ends with
/// no pause. A drain must report a watch that is refused or hangs, and not decide from a stale
/// list.
async fn list_and_watch<K>(api: Api<K>, fields: &str) -> Result<Watched<K>, Error>
where
    K: Clone + Debug + DeserializeOwned + 'static,
{
    let list = whole_list(&api, &ListParams::default().fields(fields)).await?;
    let version = list.metadata.resource_version.unwrap_or_default();
    let params = WatchParams::default().fields(fields).disable_bookmarks();
    let events = request(api.watch(&params, &version)).await?;
    Ok((
        list.items,
        events
            .map(Result::ok)
            .chain(stream::iter([None]))
            .boxed_local(),
    ))
}
