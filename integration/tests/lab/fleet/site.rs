//! A store with the documented roles, hosts that have the hosts' role, and an operator's
//! workstation.

use std::process::{Child, Command, Stdio};

use lab::{Etcd, Host, Kubernetes, Lab, Ran, Security, built, eventually, run, shell_blocks};
use serde_json::{Value, json};

use crate::setups::{IN_KUBERNETES, cluster_for_lock};

/// Fields drop in this order.
pub struct Site {
    store: Store,
    pub lab: Lab,
}

enum Store {
    Etcd(Etcd),
    Kubernetes(Box<Kubernetes>),
}

impl Site {
    pub fn on_etcd() -> Self {
        let lab = Lab::start();
        let etcd = Etcd::start_with(&lab, 1, Security::Plain, &["--bcrypt-cost=4"]);
        let blocks = shell_blocks(lab::section(
            include_str!("../../../../docs/security.md"),
            "A small etcd",
        ));
        etcd.script(&blocks[2]).ok();
        etcd.script(&lab::with_passwords(&blocks[3])).ok();
        lab.write(
            "operator.toml",
            &format!(
                "{}etcd.username = 'operator'\netcd.password = 'secret'",
                etcd.config()
            ),
        );
        Self {
            store: Store::Etcd(etcd),
            lab,
        }
    }

    pub fn on_kubernetes() -> Self {
        let lab = Lab::start();
        let cluster = cluster_for_lock(&lab);
        cluster.kubeconfig_for(&lab, "operator", "rebootd:operators");
        Self {
            store: Store::Kubernetes(cluster.into()),
            lab,
        }
    }

    /// A host's settings, with the lock and the hosts' role.
    pub fn settings(&self, more: &str) -> String {
        match &self.store {
            Store::Etcd(etcd) => format!(
                "{}etcd.username = 'rebootd'\netcd.password = 'secret'\n{more}",
                etcd.config()
            ),
            Store::Kubernetes(_) => format!("{IN_KUBERNETES}{more}"),
        }
    }

    /// A host that is still off.
    pub fn host(&self, name: &str, more: &str) -> Host {
        let host = Host::new(&self.lab, name).configured(&self.settings(more));
        match &self.store {
            Store::Etcd(_) => host,
            Store::Kubernetes(cluster) => host.with_lock_credentials(&self.lab, cluster),
        }
    }

    /// Boots a host that accepts requests, and waits until the inventory lists it.
    pub fn boot(&self, name: &str, more: &str) -> Host {
        let host = self.host(name, more).booted();
        self.await_row(name, "presence", "reporting");
        host
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(built("rebootd"));
        match self.store {
            Store::Etcd(_) => command.arg("--config").arg(self.lab.path("operator.toml")),
            Store::Kubernetes(_) => command
                .arg("--kubeconfig")
                .arg(self.lab.path("operator.conf")),
        };
        command
            .args(words)
            .env("USER", "operator")
            .env_remove("SUDO_USER");
        command
    }

    /// `words` are separated by spaces, so none can hold one.
    pub fn rebootd(&self, words: &str) -> Ran {
        run(&mut self.command(&words.split(' ').collect::<Vec<_>>()))
    }

    pub fn json(&self, words: &str) -> Vec<Value> {
        let ran = self.rebootd(&format!("{words} --json"));
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
    }

    /// Starts a command that goes on while the test does other things.
    pub fn start(&self, words: &str) -> Running {
        let output = self.lab.path(&format!("output-{}", self.lab.new_port()));
        let file = std::fs::File::create(&output).unwrap();
        let mut command = self.command(&words.split(' ').collect::<Vec<_>>());
        command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file);
        Running {
            child: command.spawn().unwrap(),
            output,
        }
    }

    pub fn row(&self, name: &str) -> Value {
        self.json("hosts")
            .into_iter()
            .find(|row| row["name"] == name)
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn await_row(&self, name: &str, field: &str, value: &str) {
        eventually(
            &format!("the inventory has {name} with {field} {value}"),
            || self.row(name)[field] == value,
        );
    }

    pub fn cluster(&self) -> &Kubernetes {
        match &self.store {
            Store::Kubernetes(cluster) => cluster,
            Store::Etcd(_) => panic!("this site has its lock in etcd"),
        }
    }

    /// Saves every request, and returns what puts them back as a restored backup would.
    pub fn back_up_requests(&self) -> Box<dyn Fn() + '_> {
        match &self.store {
            Store::Etcd(etcd) => {
                let ctl =
                    |words: &[&str]| etcd.ctl(&[&["--user=root:secret"], words].concat()).ok();
                let saved = ctl(&["get", "--prefix", "/rebootd/requests/"]);
                Box::new(move || {
                    ctl(&["del", "--prefix", "/rebootd/requests/"]);
                    for pair in saved.lines().collect::<Vec<_>>().chunks(2) {
                        ctl(&["put", pair[0], pair[1]]);
                    }
                })
            }
            Store::Kubernetes(cluster) => {
                let path = "/api/v1/namespaces/rebootd-requests/configmaps";
                let saved = cluster.request("GET", path, &Value::Null).unwrap();
                Box::new(move || {
                    cluster.request("DELETE", path, &Value::Null).unwrap();
                    for item in saved["items"].as_array().unwrap() {
                        let object = json!({"metadata": {"name": item["metadata"]["name"]}, "data": item["data"]});
                        cluster.request("POST", path, &object).unwrap();
                    }
                })
            }
        }
    }

    /// Lets hosts write requests, as a role that is too wide does.
    pub fn widen_hosts_role(&self) {
        match &self.store {
            Store::Etcd(etcd) => etcd.ctl(&[
                "--user=root:secret",
                "user",
                "grant-role",
                "rebootd",
                "rebootd-operator",
            ]),
            Store::Kubernetes(cluster) => cluster.kubectl(&[
                "create",
                "rolebinding",
                "wide",
                "-n=rebootd-requests",
                "--role=rebootd-operator",
                "--group=system:nodes",
            ]),
        }
        .ok();
    }
}

pub struct Running {
    child: Child,
    output: std::path::PathBuf,
}

impl Running {
    pub fn output(&self) -> String {
        std::fs::read_to_string(&self.output).unwrap()
    }

    #[track_caller]
    pub fn await_words(&self, words: &str) {
        eventually(&format!("a command prints {words:?}"), || {
            self.output().contains(words)
        });
    }

    #[track_caller]
    pub fn ends_with(mut self, code: i32) -> String {
        eventually("a command ends", || {
            self.child.try_wait().unwrap().is_some()
        });
        assert_eq!(
            self.child.wait().unwrap().code(),
            Some(code),
            "{}",
            self.output()
        );
        self.output()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- a command printed:\n{}", self.output());
        }
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
