//! Replicas, pods with no controller, budgets that do not open, and the end of the window.

use jiff::{Timestamp, ToSpan};
use lab::workloads::{budget, deployment, pod, stateful_set, with};
use lab::{Kubernetes, Witness, eventually, stays};
use serde_json::json;

use crate::setups::{Nodes, OneNode, assert_check_finds, await_pod_event, crowded};

fn names(cluster: &Kubernetes, app: &str) -> Vec<String> {
    let pods = cluster.pods(app).into_iter();
    pods.map(|pod| pod.metadata.name.unwrap()).collect()
}

#[test]
fn the_last_ready_replica_stays_and_the_next_host_goes() {
    let set = with(deployment("web", 3), "/kind", json!("ReplicaSet"));
    let mut legacy = with(
        deployment("legacy", 3),
        "/kind",
        json!("ReplicationController"),
    );
    legacy["apiVersion"] = json!("v1");
    legacy["spec"]["selector"] = json!({"app": "legacy"});
    let site = crowded("", &[(stateful_set("db", 3), 3), (set, 3), (legacy, 3)]);
    let Nodes {
        hosts: [full, empty],
        cluster,
        ..
    } = &site;
    let apps = ["web", "legacy", "db"];
    for app in apps {
        for name in &names(cluster, app)[1..] {
            cluster
                .kubectl(&["annotate", "pod", name, "lab/unready="])
                .ok();
        }
        cluster.await_ready_pods(app, 1);
    }
    let witnesses = apps.map(|app| Witness::of_ready_pods(cluster, app));
    let reasons = [
        "ReplicaSet default/web",
        "ReplicationController default/legacy",
        "StatefulSet default/db",
    ]
    .map(|name| format!("{name} has 1 of 3 replicas ready"));
    assert_check_finds(full, "drain", "warning", &reasons[2]);

    full.raise_sentinel();
    full.await_standing("", &reasons[0]);
    empty.raise_sentinel();
    empty.await_reboots(1);
    await_pod_event(cluster, "db-0", &reasons[2]);
    for (app, reason) in apps.iter().zip(reasons) {
        full.await_standing("pending", &reason);
        assert!(full.events("cordoned").is_empty());
        cluster
            .kubectl(&[
                "annotate",
                "pods",
                "-l",
                &format!("app={app}"),
                "lab/unready-",
            ])
            .ok();
    }
    full.await_reboots(1);
    assert_eq!(witnesses.map(|it| it.fewest()), [1; 3]);
}

#[test]
fn while_the_controllers_are_down_a_second_host_does_not_take_the_last_replica() {
    let mut site = Nodes::start(["first", "second", "spare"], |_| String::new());
    let spread = json!([{
        "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }]);
    let web = with(
        deployment("web", 2),
        "/spec/template/spec/topologySpreadConstraints",
        spread,
    );
    site.cluster.kubectl(&["cordon", "spare"]).ok();
    site.cluster.apply(&[web]);
    site.cluster.await_ready_pods("web", 2);
    site.cluster.kubectl(&["uncordon", "spare"]).ok();
    site.cluster.await_schedulable("spare");
    site.cluster
        .kubectl(&["rollout", "status", "deployment/web"])
        .ok();
    site.cluster.stop_controllers();

    let [first, second, _] = &site.hosts;
    let web = Witness::of_ready_pods(&site.cluster, "web");
    let backup = site.etcd.back_up();
    first.raise_sentinel();
    first.await_standing("verifying", "Deployment default/web to show an eviction");
    site.etcd.restore(Some(&backup));
    let claims = || site.etcd.get("/rebootd/claims");
    eventually("the slot and the note are put back", || {
        site.etcd.holders("default").len() == 1 && claims().contains("unnoticed_evictions")
    });
    let noted = claims();
    stays("no retry changes it", || claims() == noted);
    assert_eq!(site.etcd.holders("default").len(), 1);
    first.run("rebootd set-max 2").ok();
    second.raise_sentinel();
    second.await_standing("", "Deployment default/web does not show its last eviction");
    site.cluster.restart_controllers();
    first.await_reboots(1);
    second.await_reboots(1);
    assert_eq!(web.fewest(), 1);
}

#[test]
fn an_eviction_that_no_status_shows_outlasts_a_kill_and_an_abort() {
    let mut site = crowded("health.settle = 0", &[(deployment("web", 3), 3)]);
    site.cluster
        .kubectl(&["rollout", "status", "deployment/web"])
        .ok();
    site.cluster.stop_controllers();
    let Nodes {
        hosts: [full, _],
        cluster,
        etcd,
        ..
    } = &site;
    let is_noted = || etcd.get("/rebootd/claims").contains("unnoticed_evictions");
    // As if the note had never reached the store.
    let lose_the_note = || {
        eventually("the eviction is noted", is_noted);
        etcd.ctl(&["del", "/rebootd/claims"]).ok();
    };
    full.raise_sentinel();
    eventually("one replica is gone", || cluster.pods("web").len() == 2);
    lose_the_note();

    full.run("systemctl kill --signal=KILL rebootd").ok();
    lose_the_note();
    stays("the others stay", || cluster.ready_pods("web") == 2);

    full.run("rebootd cancel").ok();
    full.await_standing("", "Deployment default/web to show an eviction");
    lose_the_note();
    eventually("the note is put back", is_noted);
    assert_eq!(etcd.holders("default").len(), 1);

    full.run("rebootd cancel --force").ok();
    eventually("the slot is free", || etcd.holders("default").is_empty());
    assert!(is_noted());
    assert!(!full.path("/var/lib/rebootd/evictions.json").exists());
}

#[test]
fn a_host_that_loses_its_credentials_in_a_drain_notes_its_eviction_and_frees_its_slot() {
    let mut site = crowded("health.settle = 0", &[(deployment("web", 3), 3)]);
    site.cluster
        .kubectl(&["rollout", "status", "deployment/web"])
        .ok();
    site.cluster.stop_controllers();
    let (full, etcd) = (&site.hosts[0], &site.etcd);
    let is_noted = || etcd.get("/rebootd/claims").contains("unnoticed_evictions");
    full.raise_sentinel();
    eventually("the eviction is noted", is_noted);
    etcd.ctl(&["del", "/rebootd/claims"]).ok();

    full.run("rm /etc/kubernetes/kubelet.conf && rebootd cancel")
        .ok();
    for left in ["cordoned", "with rebootd's labels"] {
        eventually("the host gives up on its Node", || {
            (full.run("rebootd cancel --force").ok()).contains(&format!("may be left {left}"))
        });
    }
    eventually("the slot is free", || etcd.holders("default").is_empty());
    assert!(is_noted());
}

#[test]
fn the_attempt_aborts_when_a_replacement_does_not_come() {
    let only_here = json!({"kubernetes.io/hostname": "full"});
    let pinned = with(
        deployment("web", 2),
        "/spec/template/spec/nodeSelector",
        only_here,
    );
    let site = crowded("drain.pace_timeout = '5s'", &[(pinned, 2)]);
    let Nodes {
        hosts: [full, _],
        cluster,
        ..
    } = &site;
    let web = Witness::of_ready_pods(cluster, "web");
    let last = names(cluster, "web").remove(0);
    full.raise_sentinel();
    full.await_standing(
        "pending",
        "attempt 1 aborted (drain.pace_timeout passed: pod default/web",
    );
    await_pod_event(cluster, &last, "has a ready replacement");
    cluster.await_ready_pods("web", 2);
    assert_eq!((web.fewest(), full.reboots()), (1, 0));
}

#[test]
fn a_pod_that_cannot_go_costs_no_other_pod_and_no_other_host() {
    let workloads = [
        (deployment("bystander", 1), 1),
        (deployment("web", 1), 1),
        (pod("bare", "full"), 1),
    ];
    let site = crowded("", &workloads);
    let Nodes {
        hosts: [full, empty],
        cluster,
        ..
    } = &site;
    cluster.apply(&[budget("web", 1)]);
    let evicted = Witness::of_terminating_pods(cluster);
    full.raise_sentinel();
    full.await_standing("draining", "pod default/bare has no controller");
    empty.raise_sentinel();
    empty.await_reboots(1);
    full.await_standing(
        "pending",
        "gate drain is closed: pod default/bare has no controller",
    );
    await_pod_event(cluster, "bare", "has no controller");
    await_pod_event(
        cluster,
        &names(cluster, "web")[0],
        "disruption budget web needs 1 healthy",
    );
    assert_eq!((evicted.most(""), cluster.is_cordoned("full")), (0, false));

    cluster.kubectl(&["delete", "pod", "bare"]).ok();
    full.run("systemctl restart rebootd").ok();
    full.await_standing("pending", "cannot evict pod default/web");
    assert_eq!(full.events("cordoned").len(), 1);
    cluster
        .kubectl(&["scale", "deployment/web", "--replicas=2"])
        .ok();
    full.await_reboots(1);
}

#[test]
fn on_one_node_only_budgets_hold_the_drain() {
    let node = OneNode::start("");
    let OneNode { host, cluster, .. } = &node;
    cluster.apply(&[
        stateful_set("db", 2),
        deployment("web", 3),
        budget("web", 2),
    ]);
    cluster.await_ready_pods("db", 2);
    cluster.await_ready_pods("web", 3);
    let evicted = Witness::of_terminating_pods(cluster);
    host.raise_sentinel();
    host.await_standing(
        "pending",
        "the disruption budget web can spare 1 of its 3 pods here",
    );
    assert_eq!(evicted.most(""), 0);
    node.assert_nothing_left();

    node.open_budget();
    host.await_reboots(1);
}

#[test]
fn no_eviction_follows_the_windows_close_and_no_drain_starts_that_will_not_fit() {
    let slow = json!({"lab/start-seconds": "600"});
    let site = crowded("", &[(stateful_set("db", 2), 2)]);
    let Nodes {
        hosts: [full, _],
        cluster,
        ..
    } = &site;
    // Only replacements start slowly.
    let change = json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}, "template": {"metadata": {"annotations": slow}}}});
    cluster
        .request(
            "PATCH",
            "/apis/apps/v1/namespaces/default/statefulsets/db",
            &change,
        )
        .unwrap();
    let closes_in = |seconds: i64| {
        let start = (Timestamp::now() + seconds.seconds() - 1.hour()).strftime("%H:%M:%S");
        let window = format!("window = [{{start = '{start}', length = '1h'}}]");
        full.write("/etc/rebootd.toml.d/window.toml", &window);
        full.run("systemctl restart rebootd && rebootd reboot").ok();
    };
    closes_in(30);
    full.await_standing("draining", "db-0 stays until");
    full.await_event("aborted", "the window closed before the drain had finished");
    cluster
        .kubectl(&["annotate", "pod", "db-1", "lab/start-seconds-"])
        .ok();
    cluster.await_ready_pods("db", 2);
    let evicted = Witness::of_terminating_pods(cluster);
    stays("nothing more is evicted", || evicted.most("") == 0);

    closes_in(10);
    full.await_event("waiting", "this host's drain takes about");
    assert_eq!((full.events("cordoned").len(), evicted.most("")), (1, 0));
}

#[test]
fn a_pod_with_no_controller_goes_only_on_an_operators_word() {
    let node = OneNode::start("drain.on_timeout = 'wait'");
    let OneNode { host, cluster, .. } = &node;
    cluster.apply(&[pod("bare", "node")]);
    cluster.await_ready_pods("bare", 1);
    host.raise_sentinel();
    host.await_standing("pending", "pod default/bare has no controller");
    node.assert_nothing_left();
    host.run("rebootd reboot --skip-gate drain").ok();
    host.await_reboots(1);
    assert!(cluster.pods("bare").is_empty());
}

#[test]
fn with_no_drain_a_host_that_has_every_ready_replica_stays() {
    let site = crowded("drain.enabled = false", &[(deployment("web", 2), 2)]);
    let Nodes {
        hosts: [full, _],
        cluster,
        ..
    } = &site;
    full.raise_sentinel();
    full.await_standing(
        "preparing",
        "Deployment default/web has 2 of 2 replicas ready, and needs pod",
    );
    cluster.kubectl(&["cordon", "full"]).ok();
    cluster
        .kubectl(&["scale", "deployment/web", "--replicas=3"])
        .ok();
    full.await_reboots(1);
}
