//! Follows every change in the cluster, to tell the worst that it was at any one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::serde::de::DeserializeOwned;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};
use kube::{Resource, ResourceExt};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::kubernetes::{is_cordoned, is_serving};
use crate::{Kubernetes, eventually};

const RETRY_DELAY: Duration = Duration::from_millis(200);

type Change = (Timestamp, BTreeSet<String>);

/// Each set of names that met a condition together, in order.
pub struct Witness {
    history: Arc<Mutex<Vec<Change>>>,
    watch: JoinHandle<()>,
}

impl Witness {
    pub fn of_cordons(cluster: &Kubernetes) -> Self {
        Self::start(cluster, "", is_cordoned)
    }

    pub fn of_ready_pods(cluster: &Kubernetes, app: &str) -> Self {
        Self::start(cluster, &format!("app={app}"), is_serving)
    }

    pub fn of_terminating_pods(cluster: &Kubernetes) -> Self {
        Self::start(cluster, "", |pod: &Pod| {
            pod.metadata.deletion_timestamp.is_some()
        })
    }

    pub fn of_starting_pods(cluster: &Kubernetes) -> Self {
        Self::start(cluster, "", |pod: &Pod| {
            pod.metadata.deletion_timestamp.is_none() && !is_serving(pod)
        })
    }

    /// It sees a change at each heartbeat of the Node's kubelet.
    pub fn of_heartbeats(cluster: &Kubernetes, node: &str) -> Self {
        Self::start(cluster, &format!("node={node}"), |_: &Lease| true)
    }

    fn start<K>(cluster: &Kubernetes, labels: &str, counts: fn(&K) -> bool) -> Self
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        let api = Api::<K>::all(cluster.client.clone());
        let labels = labels.to_owned();
        let history = Arc::<Mutex<Vec<_>>>::default();
        let log = Arc::clone(&history);
        let record = move |objects: &BTreeMap<String, K>| {
            let names = objects
                .iter()
                .filter(|(_, object)| counts(object))
                .map(|(name, _)| name.clone());
            log.lock()
                .unwrap()
                .push((Timestamp::now(), names.collect()));
        };
        let watch = cluster.runtime.spawn(async move {
            let list = api
                .list(&ListParams::default().labels(&labels))
                .await
                .unwrap();
            let mut version = list.metadata.resource_version.clone().unwrap();
            let mut objects = list
                .into_iter()
                .map(|object| (object.name_any(), object))
                .collect();
            record(&objects);
            loop {
                // The API may be down.
                let Ok(events) = api
                    .watch(&WatchParams::default().labels(&labels), &version)
                    .await
                else {
                    sleep(RETRY_DELAY).await;
                    continue;
                };
                let mut events = events.boxed();
                while let Some(Ok(event)) = events.next().await {
                    let (object, exists) = match event {
                        WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
                        WatchEvent::Deleted(object) => (object, false),
                        WatchEvent::Bookmark(_) => continue,
                        // The version has expired, and the changes since then are lost.
                        WatchEvent::Error(status) if status.code == 410 => {
                            eprintln!("a watch cannot resume: {}", status.message);
                            return;
                        }
                        // etcd may be electing a leader. The next watch resumes from `version`.
                        WatchEvent::Error(_) => {
                            sleep(RETRY_DELAY).await;
                            break;
                        }
                    };
                    version = object.resource_version().unwrap();
                    objects.remove(&object.name_any());
                    objects.extend(exists.then(|| (object.name_any(), object)));
                    record(&objects);
                }
            }
        });
        eventually("the witness has its first view", || {
            !history.lock().unwrap().is_empty()
        });
        Self { history, watch }
    }

    /// Each change, with its time.
    pub fn changes(&self) -> Vec<Change> {
        assert!(!self.watch.is_finished(), "the witness has missed changes");
        self.history.lock().unwrap().clone()
    }

    /// How many there were after each change, of those whose name starts with `prefix`.
    fn counts(&self, prefix: &str) -> Vec<usize> {
        let count =
            |names: BTreeSet<String>| names.iter().filter(|name| name.starts_with(prefix)).count();
        self.changes()
            .into_iter()
            .map(|(_, names)| count(names))
            .collect()
    }

    pub fn most(&self, prefix: &str) -> usize {
        self.counts(prefix).into_iter().max().unwrap()
    }

    pub fn fewest(&self) -> usize {
        self.counts("").into_iter().min().unwrap()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.watch.abort();
    }
}
