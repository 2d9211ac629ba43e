//! Sharing kured's lock. The annotations here are those that kured's `daemonsetlock` package
//! writes.

use lab::workloads::{daemon_set, with};
use lab::{Host, Kubernetes, Lab, stays};
use serde_json::{Value, json};

use crate::setups::{
    HOLD, IN_KUBERNETES, assert_check_finds, await_holding, call_off, cluster_for_lock, fleet_in,
    release, reload_with, request_and_wait,
};

const DAEMON_SET: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kured";
pub const LOCK: &str = "weave.works/kured-node-lock";
pub const KUREDS: &str = r#"{"nodeID":"old-1","metadata":{"unschedulable":false},"created":"2026-03-01T11:00:00.123456789Z","TTL":0}"#;

fn settings() -> String {
    let kured = "kured = { daemonset = 'kube-system/kured', kubeconfig = '/etc/kured.conf' }";
    format!("{HOLD}lock.max = 5\n{kured}\n")
}

pub fn deploy_kured(cluster: &Kubernetes, arguments: &[&str]) {
    let container = json!([{"name": "kured", "image": "kured", "command": ["/usr/bin/kured"], "args": arguments}]);
    let object = with(
        daemon_set("kured"),
        "/spec/template/spec/containers",
        container,
    );
    cluster.apply(&[with(object, "/metadata/namespace", json!("kube-system"))]);
}

/// Grants the rights that `docs/kured.md` lists, to credentials that are not the kubelet's.
fn grant(lab: &Lab, cluster: &Kubernetes, hosts: &[&Host]) {
    let role = [
        "--verb=get,patch",
        "--resource=daemonsets.apps",
        "--resource-name=kured",
    ];
    cluster
        .kubectl(&[&["create", "role", "move", "-n=kube-system"], &role[..]].concat())
        .ok();
    cluster
        .kubectl(&[
            "create",
            "rolebinding",
            "move",
            "-n=kube-system",
            "--role=move",
            "--user=move",
        ])
        .ok();
    let kubeconfig = std::fs::read_to_string(cluster.kubeconfig_for(lab, "move", "move")).unwrap();
    for host in hosts {
        host.write("/etc/kured.conf", &kubeconfig);
    }
}

pub fn set_lock(cluster: &Kubernetes, value: Option<&str>) {
    let patch = json!({"metadata": {"annotations": {LOCK: value}}});
    cluster.request("PATCH", DAEMON_SET, &patch).unwrap();
}

pub fn lock(cluster: &Kubernetes) -> Option<String> {
    let object = cluster.request("GET", DAEMON_SET, &Value::Null).unwrap();
    object["metadata"]["annotations"][LOCK]
        .as_str()
        .map(str::to_owned)
}

fn node_ids(cluster: &Kubernetes) -> Vec<Value> {
    let value: Value = serde_json::from_str(&lock(cluster).unwrap()).unwrap();
    let entries = value["locks"].as_array().cloned().unwrap_or(vec![value]);
    entries
        .iter()
        .map(|entry| entry["nodeID"].clone())
        .collect()
}

#[test]
fn rebootd_and_kured_share_one_limit_in_both_encodings() {
    let lab = Lab::start();
    let cluster = cluster_for_lock(&lab);
    let [a, b] = fleet_in(&lab, &cluster, &settings());
    a.write("/etc/kured.conf", &a.read("/etc/lock.conf"));
    assert_check_finds(&a, "kured", "failure", "cannot get resource \"daemonsets\"");
    grant(&lab, &cluster, &[&a, &b]);
    request_and_wait(&a, "kube-system/kured: it does not exist");
    deploy_kured(&cluster, &[]);
    assert_check_finds(&a, "kured", "ok", "a concurrency of 1");
    a.run("cp /usr/bin/dash /kured && systemd-run -p Type=exec /kured -c 'sleep 99; :'")
        .ok();
    assert_check_finds(&a, "rivals", "ok", "no other program");
    await_holding(&a);
    call_off(&a);

    set_lock(&cluster, Some(KUREDS));
    request_and_wait(&a, "kured's lock (concurrency 1) is held by old-1");
    cluster.rebootd(&["pause"]).ok();
    a.await_event("aborted", "paused");
    assert_eq!(
        (cluster.holders("default").len(), lock(&cluster).unwrap()),
        (0, KUREDS.to_owned())
    );
    cluster.rebootd(&["resume"]).ok();
    set_lock(&cluster, None);
    await_holding(&a);
    assert_eq!(node_ids(&cluster), ["rebootd:host-0"]);
    request_and_wait(&b, "held by rebootd:host-0");
    release(&a);
    await_holding(&b);
    // A holder frees kured's lock even if its settings no longer name it.
    reload_with(&b, &format!("{IN_KUBERNETES}{HOLD}"));
    release(&b);
    assert_eq!(lock(&cluster), None);
    reload_with(&b, &format!("{IN_KUBERNETES}{}", settings()));

    deploy_kured(&cluster, &["--concurrency", "2"]);
    let with_kureds = format!(r#"{{"maxOwners":2,"locks":[{KUREDS}]}}"#);
    set_lock(&cluster, Some(&with_kureds));
    a.run("rebootd reboot").ok();
    await_holding(&a);
    request_and_wait(&b, "(concurrency 2) is held by old-1, rebootd:host-0");
    cluster.rebootd(&["unlock", "host-0", "--force"]).ok();
    await_holding(&b);
    assert_eq!(node_ids(&cluster), ["old-1", "rebootd:host-1"]);
    call_off(&a);
    release(&b);
    assert_eq!(lock(&cluster).unwrap(), with_kureds);

    set_lock(
        &cluster,
        Some(&with_kureds.replace("old-1", "rebootd:gone")),
    );
    a.run("rebootd unlock gone").fails_with(1, "holds no slot");
    a.run("rebootd unlock gone --force").ok();
    assert_eq!(node_ids(&cluster), [""; 0]);

    set_lock(&cluster, Some("{oops"));
    request_and_wait(&a, "is corrupt, and is left as it is");
    stays("the annotation is kept", || {
        lock(&cluster).unwrap() == "{oops"
    });
    let generation =
        &cluster.request("GET", DAEMON_SET, &Value::Null).unwrap()["metadata"]["generation"];
    assert_eq!(
        generation, 2,
        "only the test's own change may restart kured's pods"
    );
}
