//! What goes wrong with a lock in the Kubernetes API: refusals, and records that others have
//! changed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lab::{Host, Interceptor, Kubernetes, Lab, Machine, built, eventually, run, stays};
use serde_json::{Value, json};

use crate::setups::{
    HOLD, IN_KUBERNETES, assert_check_finds, await_holding, call_off, cluster_for_lock, fleet_in,
    release, reload_with, request_and_wait, take_slot,
};

const CONFIG_MAPS: &str = "/api/v1/namespaces/rebootd/configmaps";
const GROUP: &str = "/api/v1/namespaces/rebootd/configmaps/group-default";

fn group(cluster: &Kubernetes) -> Value {
    cluster.request("GET", GROUP, &Value::Null).unwrap()
}

/// This also creates the group's ConfigMap.
fn order_group(cluster: &Kubernetes, command: &str) {
    eventually("the group is known", || {
        cluster.rebootd(&[command, "--group=default"]).succeeded()
    });
}

fn edit(cluster: &Kubernetes, data: &Value) {
    cluster
        .request("PATCH", GROUP, &json!({"data": data}))
        .unwrap();
}

/// The host waits with this cause and fix, and `rebootd check` gives both too.
#[track_caller]
fn assert_explains(host: &Host, cause: &str, fix: &str) {
    host.run("systemctl restart rebootd && rebootd reboot").ok();
    let reason = host.await_standing("", cause);
    assert!(reason.contains(fix), "{reason}");
    assert_check_finds(host, "lock", "failure", cause);
    assert_check_finds(host, "lock", "failure", fix);
}

/// Gives the host a kubeconfig that leads through an interceptor to the real API.
fn intercept(lab: &Lab, cluster: &Kubernetes, host: &Host) -> (Interceptor, impl Sized + use<>) {
    let rights = cluster.kubeconfig_for(lab, "system:node:proxied", "system:nodes");
    let (address, proxy) = Kubernetes::plain_proxy(lab, &rights);
    let interceptor = Interceptor::start(lab, &address);
    let kubeconfig = json!({"clusters": [{"cluster": {"server": interceptor.url}}], "contexts": [{"context": {}}]});
    host.write("/etc/lock.conf", &kubeconfig.to_string());
    (interceptor, proxy)
}

#[test]
fn each_refusal_is_waited_out_with_its_cause_and_its_fix() {
    let lab = Lab::start();
    let cluster = cluster_for_lock(&lab);
    let [host] = fleet_in(&lab, &cluster, HOLD);
    order_group(&cluster, "pause");

    let verbs = json!([{"op": "replace", "path": "/rules/0/verbs", "value": ["get", "list", "watch", "create"]}]);
    cluster
        .kubectl(&[
            "patch",
            "-n=rebootd",
            "role/rebootd-lock",
            "--type=json",
            "-p",
            &verbs.to_string(),
        ])
        .ok();
    assert_explains(
        &host,
        "cannot update resource",
        "rebootd provision --format kubernetes",
    );
    cluster.provision_lock();
    // A host that is in the queue already has nothing to write.
    host.await_standing("queued", "paused");
    call_off(&host);

    let webhook = json!({
        "name": "policy.example.com",
        "clientConfig": {"url": format!("https://{}:{}", lab.address(), lab.new_port())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let kind = "ValidatingWebhookConfiguration";
    cluster.apply(&[json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "policy"}, "webhooks": [webhook]})]);
    eventually("the webhook applies", || {
        !cluster.rebootd(&["pause", "--group=default"]).succeeded()
    });
    assert_explains(
        &host,
        "policy.example.com",
        "exempt the ConfigMaps of the namespace rebootd",
    );
    cluster.kubectl(&["delete", kind, "policy"]).ok();
    host.await_standing("queued", "paused");

    let mut expired: Value = serde_json::from_str(&host.read("/etc/lock.conf")).unwrap();
    expired["users"][0]["user"] =
        json!({"client-certificate": "/etc/old.pem", "client-key": "/etc/old.pem"});
    host.write("/etc/old.pem", &lab.authority.issue_expired().bundle());
    host.write("/etc/lock.conf", &expired.to_string());
    assert_explains(
        &host,
        "certificate of /etc/lock.conf expired on 2001-01-01",
        "renew it",
    );

    let (api, _proxy) = intercept(&lab, &cluster, &host);
    api.set_rule(|request, _| {
        let gone = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}});
        request.contains("watch=true").then(|| Interceptor::answer(200, "", &format!("{gone}\n")))
    });
    assert_explains(&host, "too old resource version (410)", "any proxy");

    // Several of the daemon's tasks may send together once the delay is over, so each request is
    // timed against its own repeat.
    let arrivals = Arc::new(Mutex::new(BTreeMap::<String, Vec<Instant>>::new()));
    let noted = Arc::clone(&arrivals);
    api.set_rule(move |request, _| {
        let mut noted = noted.lock().unwrap();
        noted
            .entry(request.to_owned())
            .or_default()
            .push(Instant::now());
        Some(Interceptor::answer(
            429,
            "retry-after: 3\r\n",
            "Too many requests",
        ))
    });
    assert_explains(
        &host,
        "(429), and asks for a delay of 3s",
        "priority and fairness",
    );
    arrivals.lock().unwrap().clear();
    eventually("the host has asked for the lock twice", || {
        let arrivals = arrivals.lock().unwrap();
        arrivals
            .iter()
            .any(|(request, times)| request.contains(GROUP) && times.len() >= 2)
    });
    for (request, times) in arrivals.lock().unwrap().iter() {
        assert!(
            times
                .windows(2)
                .all(|pair| pair[1] - pair[0] >= Duration::from_secs(3)),
            "it did not obey Retry-After: {request}"
        );
    }

    api.set_rule(|_, _| None);
    cluster.rebootd(&["resume"]).ok();
    await_holding(&host);
}

#[test]
fn a_pause_of_all_groups_that_overtakes_a_commit_stops_the_reboot() {
    let lab = Lab::start();
    let cluster = cluster_for_lock(&lab);
    let [host] = fleet_in(&lab, &cluster, "");
    let (api, _proxy) = intercept(&lab, &cluster, &host);
    let admin = cluster.admin.clone();
    let told = Arc::new(Mutex::new(String::new()));
    let output = Arc::clone(&told);
    api.set_rule(move |request, body| {
        let is_commit = request.contains("group-default") && body.contains(r#"\"committed\":true"#);
        if is_commit && output.lock().unwrap().is_empty() {
            let mut pause = std::process::Command::new(built("rebootd"));
            *output.lock().unwrap() =
                run(pause.args(["pause", "--all", "--kubeconfig"]).arg(&admin)).ok();
        }
        // With no watch, only the commit's own second read can show the pause.
        request
            .contains("watch=true")
            .then(|| Interceptor::answer(503, "", "no watches"))
    });
    host.raise_sentinel();
    host.await_event("aborted", "the group is paused");
    assert_eq!(*told.lock().unwrap(), "every group is paused");
    assert_eq!(
        (
            host.events("rebooting").len(),
            cluster.holders("default").len()
        ),
        (0, 0)
    );
}

#[test]
fn a_record_that_is_deleted_edited_or_restored_lets_no_second_host_go() {
    let lab = Lab::start();
    let cluster = cluster_for_lock(&lab);
    let [a, b] = fleet_in(&lab, &cluster, HOLD);
    order_group(&cluster, "resume");
    let backup = group(&cluster);

    let delete = || drop(cluster.request("DELETE", GROUP, &Value::Null).unwrap());
    let empty_by_hand = || {
        edit(
            &cluster,
            &json!({"record": r#"{"version":1,"holders":[]}"#}),
        );
    };
    let restore = || edit(&cluster, &backup["data"]);
    let recreate = || {
        delete();
        let object = json!({"metadata": {"name": "group-default"}, "data": backup["data"]});
        cluster.request("POST", CONFIG_MAPS, &object).unwrap();
    };
    let restore_and_go_on = || {
        restore();
        for limit in ["0", "1"].repeat(20) {
            cluster.rebootd(&["set-max", limit]).ok();
        }
    };
    // The first two show in the ConfigMap itself. The others need a host that saw the slot.
    let damages: [(&dyn Fn(), bool, &str); 5] = [
        (&delete, false, "was deleted"),
        (&empty_by_hand, false, "was edited by hand"),
        (&restore, true, "the slot of host-0"),
        (&recreate, true, "the slot of host-0"),
        (&restore_and_go_on, true, "the slot of host-0"),
    ];
    for (round, (damage, needs_a_witness, words)) in damages.into_iter().enumerate() {
        take_slot(&a);
        eventually("the holder has reported", || {
            cluster.rebootd(&["status"]).ok().contains("accepted")
        });
        a.machine.cut_power();
        if needs_a_witness {
            request_and_wait(&b, "held by host-0");
        }
        b.run("systemctl stop rebootd").ok();
        if !needs_a_witness {
            b.run("rm /var/lib/rebootd/state.json").ok();
        }
        damage();
        b.run("systemctl start rebootd").ok();
        request_and_wait(&b, words);
        assert_eq!(b.events("lock-data-lost").len(), round + 1);

        a.machine.power_on();
        a.await_reboots(round + 1);
        assert_eq!(
            (a.events("slot-lost").len(), b.events("acquired").len()),
            (0, 0)
        );
        call_off(&b);
        cluster.rebootd(&["resume"]).ok();
    }

    // What the hosts knew of a pause or a limit is not lost in silence either.
    cluster
        .rebootd(&["pause", "--all", "--reason", "freeze"])
        .ok();
    request_and_wait(&b, "freeze");
    cluster
        .request("DELETE", &format!("{CONFIG_MAPS}/pause"), &Value::Null)
        .unwrap();
    b.await_standing("queued", "no longer shows that the group was paused");
    cluster.rebootd(&["set-max", "0"]).ok();
    cluster.rebootd(&["resume"]).ok();
    b.await_standing("queued", "limit is 0");
    delete();
    b.await_standing("queued", "no longer shows the limit of 0");
    call_off(&b);
    cluster.rebootd(&["resume"]).ok();

    // A holder that is still up sees the loss at once, and obeys the pause.
    reload_with(
        &b,
        &format!("{IN_KUBERNETES}gate = {{ name = 'shut', command = 'false' }}"),
    );
    b.run("rebootd reboot").ok();
    b.await_standing("preparing", "gate shut is closed");
    eventually("the holder has reported", || {
        cluster.rebootd(&["status"]).ok().contains("gate shut")
    });
    delete();
    b.await_event("lock-data-lost", "put this host's slot back");
    b.await_standing("queued", "once every host is back");
}

#[test]
fn corrupt_or_newer_data_is_reported_and_kept() {
    let lab = Lab::start();
    let cluster = cluster_for_lock(&lab);
    let [host] = fleet_in(&lab, &cluster, HOLD);
    order_group(&cluster, "resume");
    let intact = group(&cluster)["data"].clone();
    for (key, content, complaint) in [
        (
            "record",
            "{oops",
            "`record` in the ConfigMap rebootd/group-default is corrupt",
        ),
        ("queue", "{\"version\":2}", "from a newer rebootd"),
    ] {
        let mut data = intact.clone();
        data[key] = content.into();
        edit(&cluster, &data);
        host.raise_sentinel();
        host.await_standing("", complaint);
        assert_check_finds(&host, "lock", "failure", complaint);
        cluster
            .rebootd(&["pause", "--group=default"])
            .fails_with(1, complaint);
        assert_eq!(group(&cluster)["data"], data);
    }

    let pause = json!({"metadata": {"name": "pause"}, "data": {"value": "[]"}});
    cluster.request("POST", CONFIG_MAPS, &pause).unwrap();
    let mut data = intact;
    data["queue"] = r#"{"version":1,"clock":7,"waiters":[],"added":[1]}"#.into();
    data["other"] = "kept".into();
    edit(&cluster, &data);
    host.await_standing("", "the ConfigMap rebootd/pause is corrupt");
    cluster
        .rebootd(&["resume", "--all"])
        .fails_with(1, "is corrupt");
    stays("no slot is taken", || cluster.holders("default").is_empty());

    // A later version may add fields without raising the format.
    cluster
        .request("DELETE", &format!("{CONFIG_MAPS}/pause"), &Value::Null)
        .unwrap();
    await_holding(&host);
    release(&host);
    let data = &group(&cluster)["data"];
    assert!(data["queue"].as_str().unwrap().contains(r#""added":[1]"#) && data["other"] == "kept");
}
