//! Stands in for the kubelet, which needs cgroup controllers that a container host lacks.
//!
//! With a kubelet's credentials it registers the Node, posts its boot ID, renews the Lease, and
//! reports pods as started and ended. It runs no containers. `workloads` lists its annotations.

mod traffic;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::time::{Duration, Instant};

use futures::stream::LocalBoxStream;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{
    Api, DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions, WatchEvent,
    WatchParams,
};
use kube::{Client, ResourceExt};
use serde_json::{Value, from_value, json};

const TICK: Duration = Duration::from_millis(250);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// With this file, it renews as seldom as the real one, every ten seconds.
const REAL_PACE: &str = "/etc/kubernetes/real-pace";
/// With this file, it also stands in for kube-proxy.
const PROXY: &str = "/etc/kubernetes/proxy";
/// Bounds how long a watch that was cut off goes unnoticed.
const WATCH_LIFETIME: Duration = Duration::from_secs(10);

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

struct Kubelet {
    client: Client,
    name: String,
    boot: String,
    address: String,
    servers: traffic::Servers,
    /// When each pod was first seen, running or terminating.
    seen: HashMap<(String, bool), Instant>,
    /// `None` after a failure, so that the pods are listed again.
    watch: Option<PodWatch>,
}

/// The Node's pods. Polling for them would take most of the API server's time.
struct PodWatch {
    pods: BTreeMap<Option<String>, Pod>,
    events: LocalBoxStream<'static, kube::Result<WatchEvent<Pod>>>,
    opened: Instant,
}

impl PodWatch {
    async fn open(api: Api<Pod>, node: &str) -> Result<Self> {
        let here = format!("spec.nodeName={node}");
        let list = api.list(&ListParams::default().fields(&here)).await?;
        let version = list.metadata.resource_version.unwrap_or_default();
        let params = WatchParams::default().fields(&here).disable_bookmarks();
        Ok(Self {
            pods: list.items.into_iter().map(|pod| (pod.uid(), pod)).collect(),
            events: api.watch(&params, &version).await?.boxed_local(),
            opened: Instant::now(),
        })
    }

    /// Applies the events that have arrived. `None` if the watch has ended.
    fn catch_up(mut self) -> Option<Self> {
        while let Some(event) = self.events.next().now_or_never() {
            match event?.ok()? {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    self.pods.insert(pod.uid(), pod)
                }
                WatchEvent::Deleted(pod) => self.pods.remove(&pod.uid()),
                WatchEvent::Bookmark(_) | WatchEvent::Error(_) => return None,
            };
        }
        (self.opened.elapsed() < WATCH_LIFETIME).then_some(self)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let mut kubelet = Kubelet {
        client: Client::try_default().await?,
        name: std::env::args().nth(1).ok_or("usage: kubelet NODE")?,
        boot: fs::read_to_string("/proc/sys/kernel/random/boot_id")?
            .trim()
            .to_owned(),
        address: std::env::var("NODE_IP")?,
        servers: traffic::Servers::default(),
        seen: HashMap::new(),
        watch: None,
    };
    if fs::exists(PROXY)? {
        tokio::spawn(traffic::proxy(kubelet.client.clone(), kubelet.name.clone()));
    }
    let slowdown = if fs::exists(REAL_PACE)? { 10 } else { 1 };
    let mut next_renewal = Instant::now();
    loop {
        let tick = async {
            if next_renewal <= Instant::now() {
                kubelet.post_node().await?;
                kubelet.renew_lease().await?;
                next_renewal = Instant::now() + RENEWAL_INTERVAL * slowdown;
            }
            kubelet.sync_pods().await
        };
        if let Err(error) = tick.await {
            eprintln!("{error}");
        }
        tokio::time::sleep(TICK).await;
    }
}

impl Kubelet {
    async fn sync_pods(&mut self) -> Result {
        let watch = match self.watch.take().and_then(PodWatch::catch_up) {
            Some(watch) => watch,
            None => PodWatch::open(Api::all(self.client.clone()), &self.name).await?,
        };
        for pod in watch.pods.values() {
            self.sync_pod(pod).await?;
        }
        self.watch = Some(watch);
        Ok(())
    }

    async fn post_node(&self) -> Result {
        let nodes = Api::<Node>::all(self.client.clone());
        let new = json!({"metadata": {"name": self.name, "labels": {"kubernetes.io/hostname": self.name, "kubernetes.io/os": "linux"}}});
        let node = match nodes.get_opt(&self.name).await? {
            Some(node) => node,
            None => {
                nodes
                    .create(&PostParams::default(), &from_value(new)?)
                    .await?
            }
        };
        let posted = serde_json::to_value(&node.status)?;
        if posted["nodeInfo"]["bootID"] == self.boot && is_ready(&posted) {
            return Ok(());
        }
        self.post_mirror_pods(&node).await?;
        let room = json!({"cpu": "8", "memory": "8Gi", "pods": "2000"});
        let ready =
            json!({"type": "Ready", "status": "True", "lastHeartbeatTime": jiff::Timestamp::now()});
        let status = json!({"capacity": room, "allocatable": room, "nodeInfo": {"bootID": self.boot}, "conditions": [ready]});
        nodes
            .patch_status(
                &self.name,
                &PatchParams::default(),
                &Patch::Strategic(json!({"status": status})),
            )
            .await?;
        Ok(())
    }

    async fn post_mirror_pods(&self, node: &Node) -> Result {
        let pods = Api::<Pod>::namespaced(self.client.clone(), "default");
        for manifest in fs::read_dir("/etc/kubernetes/manifests")
            .into_iter()
            .flatten()
        {
            let mut pod: Value = serde_json::from_slice(&fs::read(manifest?.path())?)?;
            pod["metadata"]["annotations"]["kubernetes.io/config.mirror"] = json!("lab");
            pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": node.uid(), "controller": true}]);
            match pods.create(&PostParams::default(), &from_value(pod)?).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                other => drop(other?),
            }
        }
        Ok(())
    }

    async fn renew_lease(&self) -> Result {
        let now = format!("{:.6}", jiff::Timestamp::now());
        let spec =
            json!({"holderIdentity": self.name, "leaseDurationSeconds": 40, "renewTime": now});
        // The label lets a `Witness` follow one Node's Lease.
        let metadata = json!({"name": self.name, "labels": {"node": self.name}});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
        let leases = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        leases
            .patch(
                &self.name,
                &PatchParams::apply("kubelet"),
                &Patch::Apply(lease),
            )
            .await?;
        Ok(())
    }

    async fn sync_pod(&mut self, pod: &Pod) -> Result {
        let pods =
            Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        let uid = pod.uid().unwrap_or_default();
        let grace = pod.metadata.deletion_grace_period_seconds;
        let age = self
            .seen
            .entry((uid.clone(), grace.is_some()))
            .or_insert_with(Instant::now)
            .elapsed()
            .as_secs();
        let seconds = |key: &str| seconds_in(pod, key);

        if let Some(grace) = grace {
            // With no grace period and no finalizer, the API server has failed halfway through a deletion.
            let is_due = grace > 0 || pod.finalizers().is_empty();
            if is_due && age >= seconds("lab/stop-seconds").min(grace.unsigned_abs()) {
                self.servers.kill(&uid);
                // As the real one does, a moment before it removes the pod.
                if pod
                    .status
                    .as_ref()
                    .is_none_or(|status| status.phase.as_deref() != Some("Succeeded"))
                {
                    // The version keeps it from ending a pod that a restore has brought back to life.
                    let finished = Patch::Merge(json!({
                        "metadata": {"resourceVersion": pod.resource_version()},
                        "status": {"phase": "Succeeded"},
                    }));
                    return Ok(pods
                        .patch_status(&pod.name_any(), &PatchParams::default(), &finished)
                        .await
                        .map(drop)?);
                }
                let this_pod = Preconditions {
                    uid: Some(uid),
                    resource_version: None,
                };
                pods.delete(
                    &pod.name_any(),
                    &DeleteParams::default()
                        .grace_period(0)
                        .preconditions(this_pod),
                )
                .await?;
            }
            return Ok(());
        }
        self.run_pod(&pods, pod, age).await
    }

    async fn run_pod(&mut self, pods: &Api<Pod>, pod: &Pod, age: u64) -> Result {
        let uid = pod.uid().unwrap_or_default();
        let seconds = |key: &str| seconds_in(pod, key);
        let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
        if phase == Some("Succeeded") {
            return Ok(());
        }
        if pod.annotations().contains_key("lab/run-seconds") && age >= seconds("lab/run-seconds") {
            let ended =
                json!({"phase": "Succeeded", "conditions": [{"type": "Ready", "status": "False"}]});
            let patch = Patch::Strategic(json!({"status": ended}));
            pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch)
                .await?;
            return Ok(());
        }
        if pod.annotations().contains_key("lab/serves") {
            self.servers.start(&uid);
        }
        let container = format!("lab://{uid}-{}", self.boot);
        let posted = serde_json::to_value(&pod.status)?;
        let posted_container = posted["containerStatuses"][0]["containerID"].as_str();
        let is_same_container = posted_container == Some(&container);
        // A container outlives a restart of the kubelet.
        let has_started =
            age >= seconds("lab/start-seconds") || (is_same_container && is_ready(&posted));
        let ready = has_started && !pod.annotations().contains_key("lab/unready");
        if is_ready(&posted) != ready || !is_same_container {
            // What the real one says of a container that a boot has ended.
            let last_state = (posted_container.is_some() && !is_same_container && !ready)
                .then(|| json!({"terminated": {"exitCode": 255, "reason": "Unknown"}}));
            let status = json!({
                "phase": "Running",
                "podIP": self.address,
                "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
                "containerStatuses": [{
                    "name": "main", "image": "lab", "imageID": "lab", "containerID": container,
                    "ready": ready, "restartCount": 0, "state": {"running": {}}, "lastState": last_state,
                }],
            });
            let patch = Patch::Strategic(json!({"status": status}));
            pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch)
                .await?;
        }
        Ok(())
    }
}

fn seconds_in(pod: &Pod, annotation: &str) -> u64 {
    (pod.annotations().get(annotation)).map_or(0, |text| text.parse().unwrap())
}

fn is_ready(status: &Value) -> bool {
    status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|it| it["type"] == "Ready" && it["status"] == "True")
}
