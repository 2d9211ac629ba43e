//! Provides a Kubernetes node in a virtual machine, a Ceph cluster, and pods that write to their
//! volumes until they receive SIGTERM.

use std::time::Duration;

use lab::workloads::{pod, with};
use lab::{Ceph, Host, Kubernetes, Lab, Machine, Vm, eventually, servers};
use serde_json::{Value, json};

pub const NODE: &str = "vm";
pub const LAST_WORDS: &str = "written after SIGTERM";

/// The field order matters: fields are dropped in this order, so the host stops before the servers
/// that it uses, and the lab is removed last.
pub struct Site {
    pub host: Host<Vm>,
    pub cluster: Kubernetes,
    pub ceph: Ceph,
    pub lab: Lab,
}

impl Site {
    /// Starts the servers and creates the node, but does not power the node on.
    pub fn new(kubelet_shutdown_grace: &str) -> Self {
        lab::set_patience(Duration::from_mins(8));
        let lab = Lab::start();
        let cluster = Kubernetes::start(&lab);
        let ceph = Ceph::start(&lab);
        Self {
            host: Host::real_node(&lab, &cluster, NODE, kubelet_shutdown_grace),
            cluster,
            ceph,
            lab,
        }
    }

    pub fn boot_and_run(&self, objects: &[Value]) {
        self.host.machine.power_on();
        self.cluster.await_schedulable(NODE);
        self.run(objects);
    }

    pub fn run(&self, objects: &[Value]) {
        self.cluster.apply(objects);
        for app in objects
            .iter()
            .filter(|it| it["kind"] == "Pod")
            .filter_map(|pod| pod["metadata"]["name"].as_str())
        {
            self.cluster.await_ready_pods(app, 1);
        }
    }

    /// Starts a shutdown without draining the node. `how` is `reboot` or `poweroff`.
    pub fn begin_shutdown(&self, how: &str) {
        self.host.machine.power().stay_down_after_shutdown();
        self.host
            .run(&format!(
                "systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl {how}"
            ))
            .ok();
    }

    pub fn shut_down(&self, how: &str) {
        self.begin_shutdown(how);
        self.host.machine.power().await_off();
        let console = self.host.machine.console();
        let last_line = if how == "reboot" {
            "reboot: Restarting system"
        } else {
            "reboot: Power down"
        };
        assert!(
            console.contains(last_line)
                && !console.contains("sysrq")
                && !console.contains("error -101")
        );
    }

    pub fn boot_again_and_read_status(&self) -> String {
        self.host.machine.power_on();
        let mut status = String::new();
        eventually("status reports the shutdown", || {
            status = self
                .host
                .machine
                .enter(&["rebootd", "status"])
                .map(|ran| ran.stdout)
                .unwrap_or_default();
            status.contains("the last shutdown")
        });
        status
    }

    #[track_caller]
    pub fn assert_unwatched(&self, image: &str) {
        assert_eq!(
            self.ceph.json(&format!("rbd status {image}"))["watchers"],
            json!([]),
            "watchers of {image}"
        );
        assert_eq!(
            self.ceph.json(&format!("rbd lock list {image}")),
            json!([]),
            "locks of {image}"
        );
    }

    #[track_caller]
    pub fn assert_released(&self, image: &str) {
        self.assert_unwatched(image);
        assert_clean_with_last_words(&self.ceph.export(image), image);
    }
}

/// Asserts that `volume` was cleanly unmounted and contains [`LAST_WORDS`]. `disk` is a file that
/// holds the volume's ext4 file system.
#[track_caller]
pub fn assert_clean_with_last_words(disk: &str, volume: &str) {
    let tool = |program: &str, arguments: &[&str]| {
        lab::run(servers::command(program).args(arguments).arg(disk)).ok()
    };
    assert!(
        !tool("dumpe2fs", &["-h"]).contains("needs_recovery"),
        "{volume} was not unmounted"
    );
    tool("e2fsck", &["-fn"]);
    assert_eq!(
        tool("debugfs", &["-R", &format!("cat /{volume}.last")]),
        LAST_WORDS,
        "on {volume}"
    );
}

pub fn shell_pod(app: &str, script: &str) -> Value {
    let main = json!([{"name": "main", "image": "lab", "imagePullPolicy": "Never", "command": ["sh", "-c", script]}]);
    with(
        with(pod(app, NODE), "/spec/containers", main),
        "/spec/hostNetwork",
        json!(true),
    )
}

/// Returns a pod that keeps dirty data on each volume without holding a file open. The pod writes
/// [`LAST_WORDS`] to each volume 3 s after SIGTERM.
pub fn writer(volumes: &[&str]) -> Value {
    let each = |command: &str| format!("for v in {}; do {command}; done", volumes.join(" "));
    let work = each("echo busy >>/$v/$v.log");
    let last = each(&format!("echo {LAST_WORDS} >/$v/$v.last"));
    let pod = shell_pod(
        "writer",
        &format!("trap 'sleep 3; {last}; exit' TERM; while true; do {work}; sleep 2 & wait; done"),
    );
    let sources = volumes
        .iter()
        .map(|name| json!({"name": name, "flexVolume": {"driver": "lab/storage"}}));
    let mounts = volumes
        .iter()
        .map(|name| json!({"name": name, "mountPath": format!("/{name}")}));
    with(
        with(pod, "/spec/volumes", sources.collect()),
        "/spec/containers/0/volumeMounts",
        mounts.collect(),
    )
}

/// Returns a pod that has private copies of the host's mounts, as a monitoring pod does. On SIGTERM
/// it records how many rbd devices remain, which shows whether it outlived them all.
pub fn onlooker() -> Value {
    let script = "trap 'ls /sys/bus/rbd/devices | wc -l >/host/var/rbd-left-at-sigterm; exit' \
                  TERM; sleep 999999 & wait";
    let pod = with(
        shell_pod("onlooker", script),
        "/spec/volumes",
        json!([{"name": "host", "hostPath": {"path": "/"}}]),
    );
    with(
        pod,
        "/spec/containers/0/volumeMounts",
        json!([{"name": "host", "mountPath": "/host"}]),
    )
}
