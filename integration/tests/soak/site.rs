//! Six nodes with an application, a three-member etcd and the API server. That etcd holds either
//! the lock, or the data of an API server that holds the lock.

use std::sync::{Arc, Mutex, RwLock};

use lab::workloads::{budget, daemon_set, deployment};
use lab::{Etcd, Host, Kubernetes, Lab, Machine, eventually};
use serde_json::{Value, json};

use crate::recorder::{Fact, Recorder, Store};

pub const LIMIT: usize = 4;
const INBOXES: &str = "/api/v1/namespaces/rebootd-requests/configmaps";
const HOSTS: usize = 6;
pub const BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";
pub const GATE: &str = "/etc/gate-open";

/// Fields drop in this order.
pub struct Site {
    /// The settings with which a workstation reaches the lock.
    pub workstation: String,
    store: Store,
    pub hosts: Vec<Host>,
    pub recorder: Arc<Recorder>,
    pub cluster: Arc<RwLock<Kubernetes>>,
    pub etcd: Mutex<Etcd>,
    pub lab: Lab,
}

impl Site {
    pub fn start(store: Store) -> Self {
        let lab = Lab::start();
        let etcd = Etcd::start(&lab, 3);
        let (cluster, lock) = match store {
            Store::Etcd => (Kubernetes::start(&lab), etcd.config()),
            Store::Kubernetes => {
                let cluster = Kubernetes::start_on(&lab, &etcd, "");
                cluster.provision_lock();
                (cluster, "strategy = 'kubernetes-lock'\n".to_owned())
            }
        };
        let workstation = format!("{lock}kubernetes.lock_kubeconfig = {:?}", cluster.admin);
        let cluster = Arc::new(RwLock::new(cluster));
        let recorder = Recorder::start(&lab, &etcd, store, &cluster);
        let config = format!(
            "{lock}fleet.accept_requests = true\nlock.max = {LIMIT}\netcd.timeout = '2s'\n\
             abort.backoff = '1s'\ntrigger.loop_window = 0\nhealth.settle = 0\nreboot.command = \
             ['bash', '/reboot']\n[[gate]]\nname = 'own'\nlocal = true\ncommand = ['cat', \
             '{GATE}']"
        );
        let api = cluster.read().unwrap();
        let boot = |number| {
            let host = Host::new(&lab, &format!("node-{number}"))
                .configured(&config)
                .in_cluster(&lab, &api);
            host.write("/reboot", &recorder.reboot_script(&host.name));
            host.write(GATE, "");
            host.with_small_state_disk(&lab).booted()
        };
        let hosts: Vec<_> = (0..HOSTS).map(boot).collect();
        for host in &hosts {
            api.await_schedulable(&host.name);
        }
        api.apply(&[
            deployment("web", HOSTS),
            budget("web", 2),
            daemon_set("agent"),
        ]);
        api.await_ready_pods("web", HOSTS);
        drop(api);
        Self {
            workstation,
            store,
            hosts,
            recorder,
            cluster,
            etcd: etcd.into(),
            lab,
        }
    }

    /// One reboot in five must first wait at a gate that cannot be read.
    pub fn trigger_if_idle(&self, host: &Host) {
        let Some(standing) = host.standing() else {
            return;
        };
        self.recorder.note_standing(&host.name, &standing);
        if standing.contains("gate own is closed") {
            host.write(GATE, "");
        } else if standing.starts_with("idle") {
            let closes = if self.recorder.reboots().is_multiple_of(5) {
                format!("rm -f {GATE}")
            } else {
                ":".to_owned()
            };
            let script = format!(
                "[ ! -e /run/reboot-required ] && {BOOT_ID} && {closes} && touch \
                 /run/reboot-required"
            );
            let boot = host
                .machine
                .enter(&["sh", "-c", &script])
                .map(|ran| ran.stdout.trim().to_owned());
            boot.filter(|boot| !boot.is_empty())
                .into_iter()
                .for_each(|boot| self.recorder.note(Fact::Trigger { boot }));
        }
    }

    /// With no new fault or trigger, every reboot that is wanted must end, and leave nothing
    /// behind.
    pub fn await_rest(&self) {
        eventually("all is at rest", || self.unrest().is_none());
        for host in &self.hosts {
            self.recorder.note(Fact::Rest {
                boot: host.run(BOOT_ID).ok(),
            });
        }
        // It changes no limit, and shows that the recorder has followed to the end.
        let known = self.recorder.facts().len();
        self.order(&["set-max", &LIMIT.to_string()]);
        let is_mark = |fact: &Fact| matches!(fact, Fact::Record(record) if record["max"] == LIMIT);
        eventually("the recorder has caught up", || {
            self.recorder.facts()[known..].iter().any(is_mark)
        });
        self.order(&["set-max", "default"]);
    }

    /// The inventory decides which boot the request names, so both that it may have shown count as
    /// triggered.
    pub fn request_reboot(&self, host: &Host) {
        let listed_boot = || {
            let hosts = self
                .lab
                .workstation(&self.workstation, &["hosts", "--json"])
                .stdout;
            let rows: Vec<Value> = serde_json::from_str(&hosts).ok()?;
            Some(
                rows.iter().find(|row| row["name"] == *host.name)?["boot"]
                    .as_str()?
                    .to_owned(),
            )
        };
        let Some(boot) = listed_boot() else { return };
        self.recorder.note(Fact::Trigger { boot: boot.clone() });
        let asked = self
            .lab
            .workstation(&self.workstation, &["reboot", "--host", &host.name]);
        let mut after = None;
        eventually("the inventory can be read", || {
            after = listed_boot();
            after.is_some()
        });
        self.recorder.note(Fact::Trigger {
            boot: after.unwrap(),
        });
        if asked.succeeded() {
            self.recorder.note(Fact::Request {
                host: host.name.clone(),
                boot,
            });
        }
    }

    pub fn save_inboxes(&self, etcd: &Etcd) -> Vec<(String, String)> {
        if let Store::Etcd = self.store {
            let listed = etcd
                .ctl(&["get", "--prefix", "/rebootd/requests/hosts/"])
                .stdout;
            let lines: Vec<_> = listed.lines().collect();
            return lines
                .chunks(2)
                .map(|it| (it[0].to_owned(), it[1].to_owned()))
                .collect();
        }
        let listed = self.cluster.read().unwrap().request(
            "GET",
            &format!("{INBOXES}?labelSelector=rebootd/kind=inbox"),
            &Value::Null,
        );
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let items = listed
            .iter()
            .flat_map(|list| list["items"].as_array().unwrap());
        items
            .map(|it| (text(&it["metadata"]["name"]), text(&it["data"]["value"])))
            .collect()
    }

    pub fn restore_inboxes(&self, etcd: &Etcd, backup: &[(String, String)]) {
        for (name, value) in backup {
            match self.store {
                Store::Etcd => drop(etcd.ctl(&["put", name, value])),
                Store::Kubernetes => {
                    let patch = json!({"data": {"value": value}});
                    self.cluster.read().unwrap().request(
                        "PATCH",
                        &format!("{INBOXES}/{name}"),
                        &patch,
                    );
                }
            }
        }
    }

    /// Repeats an operator's command until the lock takes it.
    pub fn order(&self, words: &[&str]) {
        eventually("the lock takes the order", || {
            self.lab.workstation(&self.workstation, words).succeeded()
        });
    }

    /// What is left to do once the faults have ended.
    fn unrest(&self) -> Option<String> {
        let cluster = self.cluster.read().unwrap();
        let busy = self.hosts.iter().find(|host| {
            host.write(GATE, "");
            let is_idle = host
                .standing()
                .is_some_and(|standing| standing.starts_with("idle"));
            let is_answered = host
                .machine
                .enter(&["test", "!", "-e", "/run/reboot-required"])
                .is_some_and(|it| it.succeeded());
            let node =
                cluster.request("GET", &format!("/api/v1/nodes/{}", host.name), &Value::Null);
            let is_untouched = node.is_some_and(|node| {
                node["metadata"]["annotations"]["rebootd/claim"].is_null()
                    && node["spec"]["unschedulable"] != true
            });
            !is_idle || !is_answered || !is_untouched
        });
        busy.map(|host| host.name.clone())
            .or_else(|| self.recorder.last_holder())
    }
}
