//! The inventory stays the fleet, through a loss of data, an autoscaler and a busy API.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use lab::{
    Etcd, Host, Interceptor, Kubernetes, Lab, LossyProxy, Web, built, eventually, relay, run, stays,
};
use serde_json::{Value, json};

use crate::setups::{
    HOLD, IN_KUBERNETES, await_holding, cluster_for_lock, fleet, fleet_in, request_and_wait,
    take_slot,
};

const ACCEPTS: &str = "fleet.accept_requests = true\n";
const CONFIG_MAPS: &str = "/api/v1/namespaces/rebootd/configmaps";

fn names(hosts: &lab::Ran) -> Vec<String> {
    let rows: Vec<Value> = serde_json::from_str(&hosts.stdout).unwrap_or_default();
    let reporting = rows.iter().filter(|row| row["presence"] != "unlisted");
    reporting
        .map(|row| row["name"].as_str().unwrap().to_owned())
        .collect()
}

#[track_caller]
fn await_listed(lab: &Lab, etcd: &Etcd, count: usize) {
    eventually(&format!("{count} hosts are listed"), || {
        names(&lab.workstation(&etcd.config(), &["hosts", "--json"])).len() == count
    });
}

/// Stores `count` copies of the only record under other names, as changed by `change`.
fn copy_record(etcd: &Etcd, count: usize, change: impl Fn(&mut Value)) {
    let mut record: Value = serde_json::from_str(
        &etcd
            .ctl(&["get", "--prefix", "--print-value-only", "/rebootd/hosts/"])
            .ok(),
    )
    .unwrap();
    record["id"] = "NAME".into();
    record["name"] = "NAME".into();
    change(&mut record);
    etcd.script(&format!(
        "for n in $(seq {count}); do
             key=$(printf 'copy-%s\\ncopy-%s' $n $n | sha256sum | cut -c-32)
             printf 'put /rebootd/hosts/default/%s %s\\n' $key '{:?}' | sed s/NAME/copy-$n/g
         done | {{ echo; cat; echo; echo; }} | etcdctl txn",
        record.to_string()
    ))
    .ok();
}

fn node(lab: &Lab, cluster: &Kubernetes, name: &str, settings: &str) -> Host {
    let host = Host::new(lab, name)
        .configured(settings)
        .in_cluster(lab, cluster)
        .booted();
    cluster.await_schedulable(name);
    host
}

#[test]
fn after_a_loss_idle_hosts_list_themselves_and_a_request_waits_for_them() {
    let lab = Lab::start();
    let mut etcd = Etcd::start(&lab, 1);
    let hosts: [Host; 2] = fleet(&lab, &(etcd.config() + ACCEPTS));
    await_listed(&lab, &etcd, 2);
    let signal = |name: &str| {
        hosts[1]
            .run(&format!("systemctl kill --signal={name} rebootd"))
            .ok()
    };
    signal("STOP");
    etcd.restore(None);
    await_listed(&lab, &etcd, 1);
    let rebootd = |words: &[&str]| lab.workstation(&etcd.config(), words);
    let cancel = rebootd(&["cancel", "--all"]);
    assert!(
        !cancel.succeeded() && cancel.stdout.contains("has just lost records"),
        "{cancel:?}"
    );
    std::thread::scope(|scope| {
        let plan = scope.spawn(|| rebootd(&["reboot", "--all", "--dry-run"]));
        signal("CONT");
        plan.join().unwrap().says(&["waiting", "2 host(s)"]);
    });
}

#[test]
fn hosts_that_are_gone_leave_and_a_record_under_another_key_is_dropped() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let settings = etcd.config() + ACCEPTS;
    let [old] = fleet(&lab, &settings);
    await_listed(&lab, &etcd, 1);
    let records = || {
        etcd.ctl(&["get", "--prefix", "--print-value-only", "/rebootd/hosts/"])
            .ok()
    };
    let forged = records()
        .replace("no reboot needed", "forged")
        .replace("\"updated\":\"2", "\"updated\":\"3");
    copy_record(&etcd, 100, |record| {
        record["is_stopped"] = true.into();
        record["updated"] = "2020-01-01T00:00:00Z".into();
    });
    etcd.ctl(&["put", "/rebootd/hosts/default/other", &forged])
        .ok();
    let rebootd = |words: &[&str]| lab.workstation(&etcd.config(), words).ok();
    assert_eq!(
        rebootd(&["cancel", "--all"]),
        "host-0: no reboot was pending"
    );
    assert!(!rebootd(&["hosts"]).contains("forged"));

    // A new machine takes the name, and deletes the old records, as nobody has for an hour.
    old.run("systemctl stop rebootd").ok();
    etcd.ctl(&["del", "/rebootd/inventory"]).ok();
    let _new = Host::new(&lab, "host-0").configured(&settings).booted();
    eventually("only its record and the forged one are left", || {
        records().lines().count() == 2
    });
    rebootd(&["cancel", "--host=host-0"]);
}

#[test]
fn an_interrupted_request_says_and_logs_whom_it_has_reached() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let [_host] = fleet(&lab, &format!("{}{ACCEPTS}{HOLD}", etcd.config()));
    await_listed(&lab, &etcd, 1);
    copy_record(&etcd, 99, |_| {});
    let pid = Arc::new(AtomicU32::new(0));
    let to_interrupt = Arc::clone(&pid);
    let url = relay::observed(&lab, &etcd.urls[0], move |request| {
        if String::from_utf8_lossy(request).contains("/requests/hosts/")
            && let pid @ 1.. = to_interrupt.swap(0, SeqCst)
        {
            lab::signal(pid, "INT").ok();
        }
    });
    let mut command = Command::new(built("rebootd"));
    command
        .args(["--endpoints", &url, "reboot", "--all", "--yes"])
        .stdout(Stdio::piped());
    let child = command.spawn().unwrap();
    pid.store(child.id(), SeqCst);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(
        printed.contains("of 100 host(s): copy-1") && printed.contains("rebootd cancel"),
        "{printed}"
    );
    let history = lab.workstation(&etcd.config(), &["history", "--all"]).ok();
    assert!(
        history.contains("it reached only") && !history.contains("for all"),
        "{history}"
    );
}

#[test]
fn a_lost_reply_swallows_no_alarm_and_no_all_clear() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let proxy = LossyProxy::for_writes_with(&lab, &etcd.urls[0], b"\"watchers\"");
    let web = Web::start(&lab, 200);
    let settings = format!(
        "etcd.endpoints = {:?}\n{HOLD}notify.stuck_after = '3s'\n{}",
        proxy.url,
        web.as_webhook(&["stuck"])
    );
    let [host] = fleet(&lab, &settings);
    take_slot(&host);
    web.await_notice("stuck", "the reboot has taken");
    crate::setups::release(&host);
    web.await_notice("all-clear", "no longer holds its slot");
    assert!(proxy.replies_lost() >= 2);
    assert_eq!((web.count_of("stuck"), web.count_of("all-clear")), (1, 1));
}

#[test]
fn in_kubernetes_a_waiter_that_stops_leaves_and_a_throttled_command_goes_on() {
    let lab = Lab::start();
    let cluster = cluster_for_lock(&lab);
    let [holder, waiter] = fleet_in(&lab, &cluster, HOLD);
    take_slot(&holder);
    request_and_wait(&waiter, "held by host-0");
    let ticket = || {
        let group = cluster
            .request("GET", &format!("{CONFIG_MAPS}/group-default"), &Value::Null)
            .unwrap();
        serde_json::from_str::<Value>(group["data"]["queue"].as_str().unwrap()).unwrap()["waiters"]
            [0]["ticket"]
            .clone()
    };
    let before = ticket();
    waiter.run("systemctl restart rebootd").ok();
    waiter.await_standing("queued", "held by host-0");
    assert_eq!(ticket(), before, "a restart keeps the place");
    eventually("the waiter has a record", || {
        cluster.rebootd(&["config", "--host=host-1"]).succeeded()
    });

    let (address, _proxy) = Kubernetes::plain_proxy(&lab, &cluster.admin);
    let api = Interceptor::start(&lab, &address);
    let requests = AtomicUsize::new(0);
    api.set_rule(move |line, _| {
        let is_refused = line.contains("rebootd-requests") && requests.fetch_add(1, SeqCst) < 4;
        is_refused.then(|| Interceptor::answer(429, "retry-after: 1\r\n", "Too many requests"))
    });
    let kubeconfig =
        json!({"clusters": [{"cluster": {"server": api.url}}], "contexts": [{"context": {}}]});
    let mut command = Command::new(built("rebootd"));
    command
        .arg("--kubeconfig")
        .arg(lab.write("busy.conf", &kubeconfig.to_string()));
    run(command.args(["postpone", "--host=host-1", "--end"])).ok();

    waiter.run("systemctl poweroff --no-block");
    eventually("the waiter has left", || {
        cluster.waiters("default").is_empty()
    });
}

#[test]
fn a_record_is_its_nodes_alone_leaves_with_it_and_is_missed_if_it_is_lost() {
    let lab = Lab::start();
    let cluster = Kubernetes::start_with_lock(&lab);
    let [a, b] = ["a", "b"].map(|name| node(&lab, &cluster, name, IN_KUBERNETES));
    let record_of = |name: &str| {
        let all = cluster.request("GET", CONFIG_MAPS, &Value::Null).unwrap();
        all["items"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["metadata"]["ownerReferences"][0]["name"] == name)
            .cloned()
    };
    eventually("each record has its owner", || {
        record_of("a").is_some() && record_of("b").is_some()
    });
    let of_b = format!(
        "configmap/{}",
        record_of("b").unwrap()["metadata"]["name"]
            .as_str()
            .unwrap()
    );
    let as_a = cluster.kubeconfig_for(&lab, "system:node:a", "system:nodes");
    let mut taken = record_of("b").unwrap();
    taken["metadata"]["annotations"] = json!({"rebootd/host": "a"});
    let file = lab.write(
        "taken.json",
        &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": taken["metadata"]})
            .to_string(),
    );
    cluster
        .kubectl_with(
            &as_a,
            &["replace", "--validate=false", "-f", file.to_str().unwrap()],
        )
        .fails_with(1, "only its own record");

    b.run("systemctl stop rebootd").ok();
    cluster.kubectl(&["delete", "-n=rebootd", &of_b]).ok();
    let cancel = cluster.rebootd(&["cancel", "--all"]);
    assert!(
        !cancel.succeeded() && cancel.stdout.contains("b: not asked"),
        "{cancel:?}"
    );

    a.run("systemctl stop kubelet").ok();
    cluster.kubectl(&["delete", "node", "a"]).ok();
    eventually("the record has left with the Node", || {
        record_of("a").is_none()
    });
    eventually("so has its inbox", || {
        !cluster
            .kubectl(&["get", "configmaps", "-n=rebootd-requests"])
            .ok()
            .contains("inbox")
    });
    a.run("systemctl restart rebootd").ok();
    stays("it stays away", || {
        names(&cluster.rebootd(&["hosts", "--json"])).is_empty()
    });
}

#[test]
fn with_the_lock_in_etcd_a_host_leaves_with_its_node() {
    let site = crate::setups::Nodes::start(["a", "b"], |_| ACCEPTS.to_owned());
    let [a, b] = &site.hosts;
    eventually("both records name the cluster", || {
        let records = site.etcd.ctl(&["get", "--prefix", "/rebootd/hosts/"]).ok();
        records.matches("\"cluster\"").count() == 2
    });
    b.machine.cut_power();
    site.cluster.kubectl(&["delete", "node", "b"]).ok();
    assert_eq!(
        a.run("rebootd cancel --all").ok(),
        "a: no reboot was pending"
    );
}

#[test]
fn a_new_node_takes_no_slot_of_a_lock_that_has_lost_its_holder() {
    let lab = Lab::start();
    let cluster = Kubernetes::start_with_lock(&lab);
    let settings = format!("{IN_KUBERNETES}{HOLD}gates.max_unavailable = false");
    let holder = node(&lab, &cluster, "holder", &settings);
    holder.raise_sentinel();
    await_holding(&holder);
    holder.machine.cut_power();
    cluster
        .request("DELETE", CONFIG_MAPS, &Value::Null)
        .unwrap();

    let new = node(&lab, &cluster, "new", &settings);
    new.raise_sentinel();
    new.await_standing("queued", "no longer shows the slot of holder");
    cluster.rebootd(&["resume"]).ok();
    await_holding(&new);
}
