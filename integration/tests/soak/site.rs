//! Six nodes with applications, a three-member etcd and the API server. That etcd holds either the
//! lock, or the data of an API server that holds the lock.

use std::sync::{Arc, Mutex, RwLock};

use lab::members::CONTROL_PLANE_LABEL;
use lab::workloads::{budget, daemon_set, deployment, with};
use lab::{Etcd, Host, Kubernetes, Lab};
use serde_json::{Value, json};

use crate::controllers::ControllerWaits;
use crate::recorder::{Recorder, Store};
use crate::volumes;

/// What `lock.max` comes to.
pub const LIMIT: usize = 4;
const HOSTS: usize = 6;
pub const CONTROL_PLANE: [&str; 2] = ["node-1", "node-2"];
/// The API server's time limits how fast the soak runs, and nothing here would be throttled.
const API_FLAGS: &str = "--enable-priority-and-fairness=false";
pub const BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";
/// A host's own gate cannot be read while this file is missing.
pub const GATE: &str = "/etc/gate-open";
/// This file exists only while the daemon runs with a window that is closed.
pub const WINDOW_CLOSED: &str = "/etc/window-closed";

/// Fields drop in this order.
pub struct Site {
    pub store: Store,
    pub controller_waits: Mutex<ControllerWaits>,
    pub hosts: Vec<Host>,
    pub recorder: Arc<Recorder>,
    pub cluster: Arc<RwLock<Kubernetes>>,
    pub etcd: RwLock<Etcd>,
    pub lab: Lab,
}

impl Site {
    pub fn start(store: Store) -> Self {
        let lab = Lab::start();
        let etcd = Etcd::start(&lab, 3);
        let (cluster, lock) = match store {
            Store::Etcd => (Kubernetes::start_with(&lab, API_FLAGS), etcd.config()),
            Store::Kubernetes => {
                let cluster = Kubernetes::start_on(&lab, &etcd.urls, API_FLAGS);
                cluster.provision_lock();
                (cluster, "strategy = 'kubernetes-lock'\n".to_owned())
            }
        };
        lab.write(
            "operator.toml",
            &format!("{lock}kubernetes.lock_kubeconfig = {:?}", cluster.admin),
        );
        let cluster = Arc::new(RwLock::new(cluster));
        let recorder = Recorder::start(&lab, &etcd, store, &cluster);
        let config = format!(
            "{lock}lock.max = '67%'\netcd.timeout = '2s'\nabort.backoff = '1s'\n\
             trigger.loop_window = 0\nhealth.settle = 0\nreboot.command = ['bash', '/reboot']\n\
             [[gate]]\nname = 'own'\nlocal = true\ncommand = ['cat', '{GATE}']"
        );
        let api = cluster.read().unwrap();
        let boot = |number: usize| {
            let host = Host::new(&lab, &format!("node-{number}"))
                .configured(&config)
                .in_cluster(&lab, &api);
            host.write(
                "/etc/rebootd.toml.d/fleet.toml",
                "fleet.accept_requests = true",
            );
            host.write("/reboot", &recorder.reboot_script(&host.name));
            host.write(GATE, "");
            host.write("/etc/kubernetes/real-pace", "");
            host.with_small_state_disk(&lab).booted()
        };
        let hosts: Vec<_> = (0..HOSTS).map(boot).collect();
        for host in &hosts {
            api.await_schedulable(&host.name);
        }
        api.apply(&[
            deployment("web", HOSTS),
            budget("web", 2),
            with(
                deployment("pair", 2),
                "/spec/template/metadata/annotations",
                json!({"lab/start-seconds": "1"}),
            ),
            daemon_set("agent"),
        ]);
        volumes::deploy(&api);
        api.await_ready_pods("web", HOSTS);
        api.await_ready_pods("pair", 2);
        for name in CONTROL_PLANE {
            api.kubectl(&["label", "node", name, &format!("{CONTROL_PLANE_LABEL}=")])
                .ok();
        }
        drop(api);
        Self {
            store,
            controller_waits: Mutex::default(),
            hosts,
            recorder,
            cluster,
            etcd: etcd.into(),
            lab,
        }
    }

    /// `None` if the API refuses, is down, or is being restarted.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Option<Value> {
        self.cluster.try_read().ok()?.request(method, path, body)
    }

    pub fn node(&self, host: &Host) -> Option<Value> {
        self.request("GET", &format!("/api/v1/nodes/{}", host.name), &Value::Null)
    }
}
