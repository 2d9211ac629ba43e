//! A real control plane: etcd, API server, controller manager and scheduler.

use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::lab::{built, cached, shipped};
use crate::process::{Server, run};
use crate::{Etcd, Lab, Ran, eventually};

const CONTROLLERS: &str = "deployment,replicaset,replicationcontroller,statefulset,daemonset,disruption,nodelifecycle,garbagecollector,persistentvolume-binder,serviceaccount-token";

pub struct Kubernetes {
    pub url: String,
    /// The kubeconfig of an administrator.
    pub admin: PathBuf,
    pub(crate) client: kube::Client,
    pub(crate) runtime: Runtime,
    api_server: Server,
    controllers: [Server; 2],
    /// Where the API server keeps its data, unless the test has its own. No host can reach it.
    own_etcd: Option<Etcd>,
}

impl Kubernetes {
    pub fn start(lab: &Lab) -> Self {
        Self::start_with(lab, "")
    }

    /// Starts a cluster, and sets up rebootd's lock in it as the README says.
    pub fn start_with_lock(lab: &Lab) -> Self {
        let cluster = Self::start_bare(lab);
        cluster.provision_lock();
        cluster
    }

    pub fn start_with(lab: &Lab, api_flags: &str) -> Self {
        let etcd = Etcd::start_out_of_reach(lab);
        let mut cluster = Self::start_on(lab, &etcd.urls, api_flags);
        cluster.own_etcd = Some(etcd);
        cluster
    }

    pub fn start_on(lab: &Lab, etcd_urls: &[String], api_flags: &str) -> Self {
        let cluster = Self::start_bare_on(lab, etcd_urls, api_flags);
        cluster.grant_rights();
        cluster
    }

    /// A cluster that knows nothing of rebootd.
    pub fn start_bare(lab: &Lab) -> Self {
        let etcd = Etcd::start_out_of_reach(lab);
        let mut cluster = Self::start_bare_on(lab, &etcd.urls, "");
        cluster.own_etcd = Some(etcd);
        cluster
    }

    fn start_bare_on(lab: &Lab, etcd_urls: &[String], api_flags: &str) -> Self {
        let address = lab.address();
        let port = lab.new_port();
        let identity = lab.authority.issue("admin", "system:masters", address);
        let pem = lab.write("admin.pem", &identity.bundle());
        let key = lab.write("admin.key", &identity.key);
        let pem = pem.display();
        let key = key.display();
        let authority = lab.path("ca.pem");
        let url = format!("https://{address}:{port}");
        let admin = lab.write(
            "admin.conf",
            &kubeconfig(&url, &authority.display().to_string(), &pem.to_string()),
        );

        let start = |program: &str, flags: String| {
            let mut command = Command::new(cached(&format!("bin/{program}")));
            // The lab has more memory than time for the collector.
            command.args(flags.split_whitespace()).env("GOGC", "400");
            // Tests run side by side, where a second thread would only spin. A benchmark has the machine to itself.
            if !crate::lab::is_benchmark() {
                command.env("GOMAXPROCS", "1");
            }
            Server::start(command, lab.path(&format!("{program}.log")))
        };
        let mut api_server = start(
            "kube-apiserver",
            format!(
                "--etcd-servers={} --bind-address={address} --advertise-address={address} --secure-port={port}
                 --tls-cert-file={pem} --tls-private-key-file={key} --client-ca-file={}
                 --service-account-key-file={pem} --service-account-signing-key-file={key}
                 --service-account-issuer={url} --service-cluster-ip-range=192.168.0.0/24
                 --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction
                 --disable-admission-plugins=ServiceAccount --allow-privileged {api_flags}",
                etcd_urls.join(","),
                authority.display()
            ),
        );
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(&admin).unwrap();
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await
                .unwrap()
                .try_into()
                .unwrap()
        });
        eventually("the API server is ready", || {
            api_server.assert_running();
            runtime.block_on(is_api_ready(&client))
        });

        let common = format!(
            "--kubeconfig={} --leader-elect=false --secure-port=0",
            admin.display()
        );
        let controllers = [
            start(
                "kube-controller-manager",
                format!(
                    "{common} --controllers={CONTROLLERS} --node-monitor-period=1s --service-account-private-key-file={key}"
                ),
            ),
            start("kube-scheduler", common),
        ];
        Self {
            url,
            admin,
            client,
            runtime,
            api_server,
            controllers,
            own_etcd: None,
        }
    }

    /// Starts controllers that most tests do without, and returns what keeps them running.
    pub fn start_controllers(&self, lab: &Lab, names: &str) -> impl Sized + use<> {
        let mut command = Command::new(cached("bin/kube-controller-manager"));
        command.arg("--kubeconfig").arg(&self.admin).args([
            "--leader-elect=false",
            "--secure-port=0",
            "--horizontal-pod-autoscaler-sync-period=1s",
            &format!("--controllers={names}"),
        ]);
        Server::start(command, lab.path("more-controllers.log"))
    }

    /// Grants the rights of `drain.surge`, as the manual says.
    pub fn grant_surge(&self, lab: &Lab) {
        let settings = lab.write("surge.toml", "drain.surge = true");
        self.provision(&["--config", settings.to_str().unwrap()]);
    }

    /// Provisions the cluster for hosts whose lock is in etcd.
    pub fn grant_rights(&self) {
        self.provision(&["--endpoints", "etcd.invalid"]);
    }

    /// Leaves the nodes with only a kubelet's own rights.
    pub fn revoke_rights(&self) {
        self.kubectl(&["delete", "clusterrolebinding", "rebootd-node"])
            .ok();
    }

    pub fn provision_lock(&self) {
        self.provision(&[]);
    }

    fn provision(&self, flags: &[&str]) {
        let mut command = Command::new(built("rebootd"));
        let objects = run(command
            .args(["provision", "--format", "kubernetes"])
            .args(flags))
        .ok();
        let file = self.admin.with_extension("yaml");
        std::fs::write(&file, objects).unwrap();
        self.kubectl(&["apply", "--validate=strict", "-f", file.to_str().unwrap()])
            .ok();
    }

    /// The `rebootd` command on a workstation that has only the administrator's kubeconfig.
    pub fn rebootd(&self, arguments: &[&str]) -> Ran {
        run(Command::new(built("rebootd"))
            .arg("--kubeconfig")
            .arg(&self.admin)
            .args(arguments))
    }

    /// The names in a group's record, read without rebootd.
    pub fn holders(&self, group: &str) -> Vec<String> {
        self.names_in(group, "record", "holders")
    }

    /// The waiters that a group's queue lists, read without rebootd.
    pub fn waiters(&self, group: &str) -> Vec<String> {
        self.names_in(group, "queue", "waiters")
    }

    fn names_in(&self, group: &str, key: &str, list: &str) -> Vec<String> {
        let path = format!("/api/v1/namespaces/rebootd/configmaps/group-{group}");
        let object = match self.runtime.block_on(self.send("GET", &path, &Value::Null)) {
            Err(kube::Error::Api(status)) if status.code == 404 => return Vec::new(),
            found => found.unwrap(),
        };
        let value: Value = serde_json::from_str(object["data"][key].as_str().unwrap()).unwrap();
        let entries = value[list].as_array().unwrap().iter();
        entries
            .map(|it| it["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// A kubeconfig on this machine for a certificate with this name and group.
    pub fn kubeconfig_for(&self, lab: &Lab, name: &str, group: &str) -> PathBuf {
        let identity = lab.authority.issue(name, group, lab.address());
        let encoded = |pem: &str| BASE64_STANDARD.encode(pem);
        let cluster = json!({"server": self.url, "certificate-authority-data": encoded(&lab.authority.pem())});
        let user = json!({"client-certificate-data": encoded(&identity.certificate), "client-key-data": encoded(&identity.key)});
        lab.write(&format!("{name}.conf"), &kubeconfig_of(&cluster, &user))
    }

    /// The files with which a kubelet reaches this cluster, where kubeadm puts them.
    pub fn kubelet_files(&self, lab: &Lab, node: &str) -> [(&'static str, String); 3] {
        let authority = "/etc/kubernetes/pki/ca.crt";
        let bundle = "/var/lib/kubelet/pki/kubelet-client-current.pem";
        let identity = lab.authority.issue(
            &format!("system:node:{node}"),
            "system:nodes",
            lab.address(),
        );
        [
            (
                "/etc/kubernetes/kubelet.conf",
                kubeconfig(&self.url, authority, bundle),
            ),
            (authority, lab.authority.pem()),
            (bundle, identity.bundle()),
        ]
    }

    /// Applies the shipped `conf/rbac.yaml`, and returns a kubeconfig with no other rights.
    pub fn gate_files(&self, lab: &Lab) -> [(&'static str, String); 2] {
        self.kubectl(&[
            "apply",
            "--validate=false",
            "--filename",
            shipped("conf/rbac.yaml").to_str().unwrap(),
        ])
        .ok();
        [
            (
                "/etc/gates.conf",
                kubeconfig(&self.url, "/etc/kubernetes/pki/ca.crt", "/etc/gates.pem"),
            ),
            (
                "/etc/gates.pem",
                lab.authority
                    .issue("gates", "rebootd", lab.address())
                    .bundle(),
            ),
        ]
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Ran {
        self.kubectl_with(&self.admin, arguments)
    }

    /// The kubectl program, with no flags.
    pub fn bare_kubectl() -> Command {
        Command::new(cached("bin/kubectl"))
    }

    /// Starts `kubectl proxy`, which serves the API over plain HTTP with the rights of
    /// `kubeconfig`.
    /// Returns its address, and what keeps it running.
    pub fn plain_proxy(lab: &Lab, kubeconfig: &Path) -> (String, impl Sized + use<>) {
        let (address, port) = (lab.address(), lab.new_port());
        let mut command = Self::bare_kubectl();
        command
            .arg("--kubeconfig")
            .arg(kubeconfig)
            .args(["proxy", "--accept-hosts=.*"]);
        command.args([format!("--address={address}"), format!("--port={port}")]);
        let server = Server::start(command, lab.path("kubectl-proxy.log"));
        eventually("kubectl proxy listens", || {
            std::net::TcpStream::connect((address, port)).is_ok()
        });
        (format!("{address}:{port}"), server)
    }

    pub fn kubectl_with(&self, kubeconfig: &Path, arguments: &[&str]) -> Ran {
        let mut command = Self::bare_kubectl();
        command
            .arg("--kubeconfig")
            .arg(kubeconfig)
            .arg("--cache-dir")
            .arg(self.admin.with_extension("cache"));
        run(command.args(arguments))
    }

    pub fn apply(&self, objects: &[Value]) {
        let file = self.admin.with_extension("json");
        std::fs::write(
            &file,
            json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        )
        .unwrap();
        self.kubectl(&[
            "apply",
            "--validate=false",
            "--filename",
            file.to_str().unwrap(),
        ])
        .ok();
    }

    /// `None` if it is refused, or the API is down.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Option<Value> {
        self.runtime.block_on(self.send(method, path, body)).ok()
    }

    pub fn create_many(&self, path: &str, objects: impl Iterator<Item = Value>) {
        let create = async |object| drop(self.send("POST", path, &object).await.unwrap());
        self.runtime
            .block_on(futures::stream::iter(objects).for_each_concurrent(16, create));
    }

    async fn send(&self, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
        let kind = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        self.client
            .request(
                http::Request::builder()
                    .method(method)
                    .uri(path)
                    .header("content-type", kind)
                    .body(body.into())
                    .unwrap(),
            )
            .await
    }

    pub fn stop_controllers(&mut self) {
        self.controllers.iter_mut().for_each(Server::kill);
    }

    pub fn restart_controllers(&mut self) {
        self.controllers.iter_mut().for_each(Server::restart);
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        self.runtime
            .block_on(Api::all(self.client.clone()).get_opt(name))
            .unwrap()
    }

    pub fn is_cordoned(&self, name: &str) -> bool {
        is_cordoned(&self.node(name).unwrap())
    }

    pub fn is_ready(&self, name: &str) -> bool {
        let conditions = self
            .node(name)
            .and_then(|node| node.status?.conditions)
            .unwrap_or_default();
        conditions
            .iter()
            .any(|condition| condition.type_ == "Ready" && condition.status == "True")
    }

    /// Marks the Node as the controller manager does, most of a minute after its kubelet has gone.
    pub fn mark_unready(&self, name: &str) {
        let ready = json!({"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"});
        let path = format!("/api/v1/nodes/{name}/status");
        self.request("PATCH", &path, &json!({"status": {"conditions": [ready]}}))
            .unwrap();
    }

    pub fn await_schedulable(&self, name: &str) {
        let has_no_taint = || {
            self.node(name)
                .is_some_and(|node| node.spec.unwrap().taints.is_none())
        };
        eventually(&format!("Node {name} takes pods"), || {
            self.is_ready(name) && has_no_taint()
        });
    }

    pub fn pods(&self, app: &str) -> Vec<Pod> {
        let labelled = ListParams::default().labels(&format!("app={app}"));
        self.runtime
            .block_on(Api::all(self.client.clone()).list(&labelled))
            .unwrap()
            .items
    }

    pub fn ready_pods(&self, app: &str) -> usize {
        self.pods(app).iter().filter(|pod| is_serving(pod)).count()
    }

    pub fn await_ready_pods(&self, app: &str, count: usize) {
        eventually(&format!("{app} has {count} ready pods"), || {
            self.ready_pods(app) == count
        });
    }

    pub fn freeze_api_for(&self, time: std::time::Duration) {
        self.api_server.signal("STOP");
        std::thread::sleep(time);
        self.api_server.signal("CONT");
    }

    /// Restores the `etcd` that this cluster runs on. Kubernetes' own procedure restarts each component, as
    /// its cache is newer than the data.
    pub fn restore(&mut self, etcd: &mut Etcd, backup: &Path) {
        self.stop_controllers();
        self.stop_api();
        etcd.restore(Some(backup));
        self.restart_api();
        self.restart_controllers();
    }

    pub fn stop_api(&mut self) {
        self.api_server.kill();
    }

    pub fn restart_api(&mut self) {
        self.api_server.restart();
        eventually("the API server is back", || {
            self.runtime.block_on(is_api_ready(&self.client))
        });
    }
}

async fn is_api_ready(client: &kube::Client) -> bool {
    let request = http::Request::get("/readyz").body(Vec::new()).unwrap();
    client.request_text(request).await.is_ok()
}

pub(crate) fn is_cordoned(node: &Node) -> bool {
    node.spec
        .as_ref()
        .is_some_and(|spec| spec.unschedulable == Some(true))
}

pub(crate) fn is_serving(pod: &Pod) -> bool {
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

fn kubeconfig(server: &str, authority: &str, bundle: &str) -> String {
    kubeconfig_of(
        &json!({"server": server, "certificate-authority": authority}),
        &json!({"client-certificate": bundle, "client-key": bundle}),
    )
}

fn kubeconfig_of(cluster: &Value, user: &Value) -> String {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "me", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "me"}}],
        "current-context": "lab",
    });
    config.to_string()
}
