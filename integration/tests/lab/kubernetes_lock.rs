//! The lock in the Kubernetes API offers all that the one in etcd does.

use std::time::Duration;

use lab::workloads::deployment;
use lab::{Etcd, Host, Kubernetes, Lab, eventually, stays};
use serde_json::{Value, json};

use crate::setups::{
    HOLD, IN_KUBERNETES, assert_check_finds, await_holding, call_off, cluster_for_lock, fleet_in,
    release, reload_with, request_and_wait, take_slot,
};

/// Runs a command against one of the locks, and gives its output.
type Workstation<'a> = &'a dyn Fn(&[&str]) -> String;

fn status(cluster: &Kubernetes) -> Value {
    serde_json::from_str(&cluster.rebootd(&["status", "--json", "--all"]).ok()).unwrap()
}

#[test]
fn waiters_go_in_order_within_the_limit_and_a_dead_one_is_passed_over() {
    let lab = Lab::start();
    let cluster = cluster_for_lock(&lab);
    let [a, b, c, d] = fleet_in(&lab, &cluster, &format!("{HOLD}lock.max = 2"));
    cluster.rebootd(&["set-max", "0"]).ok();
    request_and_wait(&c, "limit is 0");
    request_and_wait(&a, "behind host-2");
    request_and_wait(&d, "behind host-0");
    request_and_wait(&b, "behind host-3");

    cluster.rebootd(&["set-max", "default"]).ok();
    d.await_standing("queued", "(limit 2), held by host-2, host-0");
    eventually("a holder's progress shows", || {
        let reason = &status(&cluster)["group"]["holders"][0]["reason"];
        reason.as_str().is_some_and(|it| it.contains("accepted"))
    });
    let status = status(&cluster);
    let group = &status["group"];
    assert_eq!(
        json!([
            group["via"],
            group["max"],
            group["queue"],
            group["holders"][0]["id"]
        ]),
        json!(["kubernetes", 2, ["host-3", "host-1"], c.id()])
    );

    d.machine.cut_power();
    release(&c);
    await_holding(&b);
    assert_eq!(cluster.holders("default"), ["host-0", "host-1"]);
    assert_eq!(cluster.waiters("default"), [""; 0]);

    cluster
        .rebootd(&["unlock", "host-0"])
        .fails_with(1, "has committed");
    cluster.rebootd(&["unlock", "host-0", "--force"]).ok();
    assert_eq!(cluster.holders("default"), ["host-1"]);
}

#[test]
fn domains_spacing_and_pauses_hold() {
    let lab = Lab::start();
    let cluster = cluster_for_lock(&lab);
    let group = "Rack Hosts";
    let [a1, b1, a2, a3] = ["a1", "b1", "a2", "a3"].map(|name| {
        let lock = format!(
            "group = {group:?}\nmax = 3\nspacing = '5s'\ndomain = {:?}",
            &name[..1]
        );
        let host =
            Host::new(&lab, name).configured(&format!("{IN_KUBERNETES}{HOLD}[lock]\n{lock}"));
        host.with_lock_credentials(&lab, &cluster).booted()
    });
    cluster
        .rebootd(&["pause", "--all", "--reason", "größe"])
        .ok();
    request_and_wait(&a1, "größe");
    request_and_wait(&b1, "größe");
    request_and_wait(&a2, "behind a1");
    cluster
        .rebootd(&["pause", "--group", group, "--reason", "own"])
        .ok();
    cluster.rebootd(&["resume", "--all"]).ok();
    a1.await_standing("queued", ": own");
    a1.run("rebootd resume").ok();
    await_holding(&a1);
    await_holding(&a2);
    request_and_wait(&a3, "behind b1");
    assert_eq!(status(&cluster)["groups"][0]["name"], group);
    assert!(
        cluster
            .rebootd(&["pause", "--all"])
            .ok()
            .contains("a2 had already committed")
    );
    cluster.rebootd(&["resume", "--all"]).ok();

    release(&a1);
    release(&a2);
    b1.await_event("waiting", "lock.spacing");
    await_holding(&b1);
    a3.await_standing("queued", "b1, which is in another domain");
    let at = |host: &Host, event: &str| {
        let micros = &host.events(event)[0]["__REALTIME_TIMESTAMP"];
        Duration::from_micros(micros.as_str().unwrap().parse().unwrap())
    };
    assert!(at(&b1, "acquired") >= at(&a2, "finished") + Duration::from_secs(5));
}

#[test]
fn nodes_claim_a_workload_across_groups_and_reclaim_a_deleted_nodes_slot() {
    let lab = Lab::start();
    let cluster = Kubernetes::start_with_lock(&lab);

    let settings = |group: &str| {
        format!(
            "{IN_KUBERNETES}{HOLD}lock = {{ group = {group:?}, max = {} }}",
            if group == "a" { 1 } else { 2 }
        )
    };
    let [a, b] = ["a", "b"].map(|name| {
        let host = Host::new(&lab, name)
            .configured(&settings(name))
            .in_cluster(&lab, &cluster);

        let host = host.booted();
        cluster.await_schedulable(name);
        host
    });
    cluster.apply(&[deployment("web", 4)]);
    cluster.await_ready_pods("web", 4);
    take_slot(&a);
    b.run("rebootd reboot").ok();
    b.await_standing(
        "pending",
        "waiting for host a, which is rebooting and also runs a part of",
    );
    assert!(
        b.events("cordoned").is_empty(),
        "its pods have nowhere to go"
    );

    reload_with(&b, &settings("a"));
    a.machine.cut_power();
    cluster.kubectl(&["delete", "node", "a"]).ok();
    b.await_event("slot-reclaimed", "freed the slot of a");
    await_holding(&b);
    assert_eq!(
        (cluster.holders("a"), cluster.holders("b").len()),
        (vec!["b".to_owned()], 0)
    );
}

#[test]
fn a_node_with_only_the_kubelets_rights_finishes_a_reboot_that_takes_the_api_down() {
    let lab = Lab::start();
    let mut cluster = Kubernetes::start(&lab);
    let [node] = ["node"].map(|name| {
        let host = Host::new(&lab, name).configured(&format!("{IN_KUBERNETES}{HOLD}"));
        host.in_cluster(&lab, &cluster).booted()
    });
    cluster.await_schedulable("node");
    let fix = "`rebootd provision --format kubernetes | kubectl apply -f -`";
    assert_check_finds(&node, "lock", "failure", fix);
    cluster
        .rebootd(&["status"])
        .fails_with(1, "the namespace rebootd does not exist");
    cluster.rebootd(&["pause"]).fails_with(1, fix);
    node.raise_sentinel();
    node.await_standing("", fix);

    let rights = |namespace: &str| {
        let who = ["--as=system:node:node", "--as-group=system:nodes"];
        cluster
            .kubectl(&["auth", "can-i", "--list", "-n", namespace, who[0], who[1]])
            .ok()
    };
    let before = rights("kube-system");
    cluster.provision_lock();
    await_holding(&node);
    assert_eq!(rights("kube-system"), before);
    assert_check_finds(&node, "lock", "ok", "1 of 1 slot(s) taken");
    assert!(cluster.is_cordoned("node"));
    let [waiter] = fleet_in(&lab, &cluster, HOLD);
    request_and_wait(&waiter, "held by node");

    cluster.stop_api();
    node.run("systemctl reboot --no-block");
    node.await_standing("verifying", "cannot be reached");
    waiter.await_standing("queued", "cannot be reached");
    cluster.restart_api();
    node.await_reboots(1);
    await_holding(&waiter);
    assert!(!cluster.is_cordoned("node"));
}

/// Follows the steps of `docs/lock.md`, to the Kubernetes API and back.
#[test]
fn a_live_fleet_moves_between_etcd_and_kubernetes_within_its_limit() {
    let lab = Lab::start();
    let cluster = cluster_for_lock(&lab);
    let etcd = Etcd::start(&lab, 1);
    let [a, b] = fleet_in(&lab, &cluster, HOLD);
    let in_etcd = etcd.config() + HOLD;
    let in_kubernetes = format!("{IN_KUBERNETES}{HOLD}");
    let on_etcd = |words: &[&str]| {
        lab.workstation("", &[&["--endpoints", &etcd.urls[0]], words].concat())
            .ok()
    };
    let on_kubernetes = |words: &[&str]| cluster.rebootd(words).ok();
    let holders = || [etcd.holders("default"), cluster.holders("default")];
    for host in [&a, &b] {
        reload_with(host, &in_etcd);
    }

    let mut moves: [(Workstation<'_>, &str); 2] =
        [(&on_etcd, &in_etcd), (&on_kubernetes, &in_kubernetes)];
    for index in [0, 1] {
        let [(old, _), (new, settings)] = moves;
        take_slot(&a);
        request_and_wait(&b, "held by host-0");
        new(&["pause", "--all", "--reason", "moving"]);
        // The new settings do not name the old server at all.
        for host in [&a, &b] {
            reload_with(host, settings);
        }
        b.await_standing("queued", "moving");
        old(&["pause", "--all", "--reason", "retired"]);
        let status = old(&["status", "--all"]);
        assert!(
            status.contains("Holder  host-0") && !status.contains("Queue"),
            "{status}"
        );
        stays("one host is out", || {
            holders()[index] == ["host-0"] && holders()[1 - index].is_empty()
        });

        release(&a);
        assert_eq!(holders().concat(), [""; 0]);
        new(&["resume", "--all"]);
        await_holding(&b);
        assert_eq!(holders()[1 - index], ["host-1"]);
        call_off(&b);
        moves.reverse();
    }
}
