//! Runs real Helm, and the installer's pod on a container host.
//!
//! The stand-in kubelet starts no containers. So a unit runs the pod's command, with the root folder and
//! the Secrets that the pod would have.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::lab::cached;
use crate::{Container, Host, Kubernetes, Lab, Machine, Ran, built, eventually, run, shipped};

pub const NAMESPACE: &str = "rebootd-installer";
pub const IMAGE: &str = "example.com/rebootd";

/// The chart, and the one value that it needs.
pub fn chart() -> String {
    format!(
        "{} --set=image.repository={IMAGE}",
        shipped("packaging/helm/rebootd").display()
    )
}

/// `words` are separated by spaces, so none can hold one.
pub fn helm(folder: &Path, words: &str) -> Command {
    let mut command = Command::new(cached("bin/helm"));
    command.args(words.split(' ')).env("HOME", folder);
    command
}

/// Packs the built binary as `make dist` does.
pub fn build_image(archive: &Path) {
    let binary = format!("x86_64={}", built("rebootd").display());
    run(Command::new(shipped("packaging/image.sh"))
        .arg(archive)
        .args(["0", &binary]))
    .ok();
}

impl Kubernetes {
    pub fn helm(&self, words: &str) -> Ran {
        run(helm(self.admin.parent().unwrap(), words).env("KUBECONFIG", &self.admin))
    }

    /// Installs or upgrades the chart, with these values in YAML.
    pub fn helm_upgrade(&self, values: &str) -> Ran {
        let file = self.admin.with_file_name("values.yaml");
        fs::write(&file, values).unwrap();
        self.helm(&format!(
            "upgrade --install rebootd {} --reset-values --values={}",
            chart(),
            file.display()
        ))
    }

    /// The pod of the DaemonSet's present revision.
    pub fn installer_pod(&self, node: &str) -> Option<Value> {
        let get = |path: String| self.request("GET", &path, &Value::Null);
        let daemon_set = get(format!(
            "/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/rebootd-installer"
        ))?;
        let generation =
            daemon_set["metadata"]["annotations"]["deprecated.daemonset.template.generation"]
                .clone();
        let pods = get(format!(
            "/api/v1/namespaces/{NAMESPACE}/pods?fieldSelector=spec.nodeName={node}"
        ))?;
        let is_current = |pod: &&Value| {
            pod["metadata"]["deletionTimestamp"].is_null()
                && pod["metadata"]["labels"]["pod-template-generation"] == generation
        };
        pods["items"].as_array()?.iter().find(is_current).cloned()
    }

    /// rebootd's cordon, annotations, labels and condition on the Node.
    pub fn marks_on(&self, node: &str) -> Vec<String> {
        let mut marks = Vec::from_iter(self.is_cordoned(node).then(|| "cordon".to_owned()));
        let node = self.node(node).unwrap();
        let keys = [node.metadata.annotations, node.metadata.labels]
            .into_iter()
            .flatten()
            .flat_map(|it| it.into_keys());
        marks.extend(keys.filter(|key| {
            key.contains("reboot") || key.contains("remediation") || key.contains("autoscaler")
        }));
        let conditions = node.status.unwrap().conditions.unwrap().into_iter();
        marks.extend(
            conditions
                .map(|it| it.type_)
                .filter(|it| it.contains("Reboot")),
        );
        marks
    }
}

/// Lists all that is left of rebootd on a host, but for its state and history.
const LIST_LEFTOVERS: &str = "find /etc /usr/local /opt /run/systemd/system -name '*rebootd*' -o -name locksmithctl; \
    find /var/lib/rebootd -name '*.toml' -o -name 'fleet-settings*' 2>/dev/null; \
    systemctl list-units --all --plain --no-legend 'rebootd*'";

impl Host {
    /// A host that has skopeo, and serves a registry under its own name.
    pub fn with_registry(lab: &Lab, name: &str) -> Self {
        let host = Self::of(Container::with_root(lab, "registry"), name);
        host.write("/etc/hosts", &format!("127.0.0.1 {name}\n"));
        host.write(
            "/etc/docker/registry/config.yml",
            "{version: 0.1, storage: {inmemory: {}}, http: {addr: '127.0.0.1:80'}}",
        );
        host.write(
            "/etc/systemd/system/docker-registry.service.d/lab.conf",
            "[Service]\nAmbientCapabilities=CAP_NET_BIND_SERVICE\n",
        );
        host.write(
            "/etc/containers/registries.conf.d/lab.conf",
            &format!("registry = [{{location = {name:?}, insecure = true}}]"),
        );
        host
    }

    /// Ends any earlier pod, and starts the one that the DaemonSet has for this node now.
    pub fn start_installer_pod(&self, cluster: &Kubernetes) {
        self.kill_installer_pod();
        let mut pod = None;
        eventually(&format!("{} has an installer's pod", self.name), || {
            pod = cluster.installer_pod(&self.name);
            pod.is_some()
        });
        let spec = &pod.unwrap()["spec"];
        if !self.path("/pod").exists() {
            fs::create_dir(self.path("/pod")).unwrap();
            crate::copy_program(built("rebootd"), self.path("/pod/rebootd"));
        }
        self.run("rm -rf /pod/settings /pod/report.json").ok();
        self.project_secrets(cluster, spec);
        let words = spec["containers"][0]["args"].as_array().unwrap().iter();
        let words: Vec<_> = words
            .map(|it| it.as_str().unwrap().replace("$(NODE_NAME)", &self.name))
            .map(|it| it.replace("$(NODE_ADDRESS)", &self.machine.address.to_string()))
            .collect();
        self.run(&format!(
            "systemd-run --collect --unit=pod -p Type=exec -p RootDirectory=/pod -p MountAPIVFS=yes /rebootd {}",
            words.join(" ")
        ))
        .ok();
    }

    /// Brings the pod's volume up to date, in the way of the kubelet.
    pub fn project_secrets(&self, cluster: &Kubernetes, spec: &Value) {
        let version = format!("..{}", jiff::Timestamp::now().as_nanosecond());
        let folder = self.path("/pod/settings");
        fs::create_dir_all(folder.join(&version)).unwrap();
        let mut names = Vec::new();
        for source in spec["volumes"][0]["projected"]["sources"]
            .as_array()
            .unwrap()
        {
            let Value::Object(source) = &source["secret"] else {
                panic!("{source}")
            };
            let path = format!(
                "/api/v1/namespaces/{NAMESPACE}/secrets/{}",
                source["name"].as_str().unwrap()
            );
            let mut data = Value::Null;
            eventually(&format!("{path} has data"), || {
                data = cluster.request("GET", &path, &Value::Null).unwrap()["data"].take();
                data.is_object()
            });
            for (key, value) in data.as_object().unwrap() {
                let name = match source.get("items") {
                    Some(items) if items[0]["key"] != **key => continue,
                    Some(items) => items[0]["path"].as_str().unwrap(),
                    None => key,
                };
                let content = BASE64_STANDARD
                    .decode(value.as_str().unwrap_or_default())
                    .unwrap();
                fs::write(folder.join(&version).join(name), content).unwrap();
                names.push(name.to_owned());
            }
        }
        self.run(&format!(
            "cd /pod/settings && ln -s {version} ..new && mv -T ..new ..data"
        ))
        .ok();
        for name in names.iter().filter(|it| !folder.join(it).is_symlink()) {
            symlink(format!("..data/{name}"), folder.join(name)).unwrap();
        }
    }

    pub fn kill_installer_pod(&self) {
        self.run("systemctl kill --signal=KILL pod; systemctl stop pod");
    }

    /// What the readiness probe says. It is empty for a pod that is ready.
    pub fn probe_installer(&self) -> String {
        let ran = self.run("nsenter --mount --root --target $(systemctl show -P MainPID pod) /rebootd installer probe");
        assert_eq!(ran.succeeded(), ran.stderr.is_empty(), "{ran:?}");
        ran.stderr
    }

    #[track_caller]
    pub fn await_installer_ready(&self) {
        self.await_probe("is ready", |said| said.is_empty());
    }

    #[track_caller]
    pub fn await_installer_unready(&self, words: &str) {
        self.await_probe(&format!("says {words:?}"), |said| said.contains(words));
    }

    #[track_caller]
    fn await_probe(&self, what: &str, holds: impl Fn(&str) -> bool) {
        let mut last = String::new();
        eventually(&format!("the installer on {} {what}", self.name), || {
            let said = self.probe_installer();
            if said != last {
                eprint!("{}: {said}", self.name);
            }
            last = said;
            holds(&last)
        });
    }
}

impl<M: Machine> Host<M> {
    #[track_caller]
    pub fn await_uninstalled(&self, cluster: &Kubernetes) {
        let mut last = String::new();
        eventually(
            &format!("nothing is left of rebootd on {}", self.name),
            || {
                let Some(ran) = self
                    .machine
                    .enter(&["sh", "-c", LIST_LEFTOVERS])
                    .filter(Ran::succeeded)
                else {
                    return false;
                };
                if ran.stdout != last {
                    eprint!("left on {}:\n{}", self.name, ran.stdout);
                }
                last = ran.stdout;
                last.is_empty()
            },
        );
        assert_eq!(cluster.marks_on(&self.name), [""; 0]);
    }
}
