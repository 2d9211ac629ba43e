//! `rebootd maintenance`.

use lab::workloads::{daemon_set, deployment};
use lab::{Host, Lab, Machine, eventually, stays};

use super::site::Site;
use crate::setups::{IN_KUBERNETES, NODE, Nodes, OneNode, cluster_for_lock, request_and_wait};

pub fn maintain(site: &Site) {
    let [a, b] = ["a", "b"].map(|name| site.boot(name, ""));
    let output = site
        .start("maintenance start --host a --reason disk-swap --wait")
        .ends_with(0);
    assert!(
        output.contains("maintenance: in maintenance since"),
        "{output}"
    );
    request_and_wait(&b, "held by a (in maintenance since");
    let reason = b.standing().unwrap();
    assert!(
        reason.contains("by operator@") && reason.contains("disk-swap"),
        "{reason}"
    );
    assert!(site.rebootd("status").ok().contains("disk-swap"));
    assert!(
        site.rebootd("cancel --host a")
            .stdout
            .contains("`rebootd maintenance end`")
    );
    site.rebootd("unlock a")
        .fails_with(1, "a is in maintenance");

    a.run("systemctl reboot --no-block");
    a.await_event("booted", "stays in maintenance");
    site.await_row("a", "phase", "maintenance");
    a.machine.cut_power();
    let end = site.start("maintenance end --host a --wait");
    stays("the slot stays taken while the host is off", || {
        b.reboots() == 0
    });
    a.machine.power_on();
    end.ends_with(0);
    b.await_reboots(1);
    assert_eq!((a.reboots(), a.events("rebooting").len()), (2, 0));
    let history = site.rebootd("history --host a").ok();
    assert!(
        history.contains("maintenance start for a") && history.contains("a maintained in"),
        "{history}"
    );
    assert_eq!(
        site.rebootd("maintenance end --host a").ok(),
        "a: no maintenance was under way"
    );
}

#[test]
fn a_node_is_drained_and_comes_back_with_or_without_a_boot() {
    let node = OneNode::start("kubernetes.labels_after = 'example.com/rebooted=true'");
    let OneNode { host, cluster, .. } = &node;
    cluster.apply(&[deployment("web", 1), daemon_set("agent")]);
    for boots in [false, true] {
        cluster.await_ready_pods("web", 1);
        cluster.await_ready_pods("agent", 1);
        host.run("rebootd maintenance start --reason 'disk swap' --wait")
            .ok();
        if boots {
            host.run("systemctl reboot --no-block");
            host.await_event("booted", "stays in maintenance");
            // The Node has the slot's token, so even a host that has lost its state stays out.
            host.run("systemctl stop rebootd && rm /var/lib/rebootd/state.json")
                .ok();
            host.run("systemctl start rebootd").ok();
            host.await_standing("maintenance", "disk swap");
        }
        assert!(cluster.is_cordoned(NODE) && node.holds_slot() && cluster.ready_pods("web") == 0);
        host.run("rebootd maintenance end --wait").ok();
        node.assert_nothing_left();
        assert_eq!(
            (host.reboots(), node.label("example.com/rebooted").is_some()),
            (usize::from(boots), boots)
        );
    }
}

#[test]
fn an_end_during_the_drain_is_awaited_until_the_node_is_back() {
    let node = OneNode::start("hook = { at = 'on-abort', command = ['sleep', '2'] }");
    node.spend_budget_for_long();
    node.host.run("rebootd maintenance start --reason fan").ok();
    node.host.await_standing("draining", "cannot evict");
    node.host.run("rebootd maintenance end --wait").ok();
    assert!(!node.cluster.is_cordoned(NODE) && !node.holds_slot());
}

#[test]
fn the_slot_is_not_reclaimed_when_the_node_is_deleted() {
    let site = Nodes::start(["out", "next"], |_| {
        "lock.reclaim_deleted = true".to_owned()
    });
    let [out, next] = &site.hosts;
    out.run("rebootd maintenance start --reason fan --wait")
        .ok();
    out.machine.cut_power();
    site.cluster.kubectl(&["delete", "node", "out"]).ok();
    request_and_wait(next, "held by out");
    stays("the slot is kept", || {
        site.etcd.holders("default") == ["out"]
    });
}

#[test]
fn it_needs_no_lock_and_a_reboot_that_is_wanted_as_well_keeps_its_window() {
    let lab = Lab::start();
    let host = Host::new(&lab, "lone")
        .configured("schedule.blackout = '2000-01-01..2999-01-01'")
        .booted();
    host.raise_sentinel();
    host.run("rebootd maintenance start --reason fan").ok();
    host.await_standing("pending", "gate window is closed");
    host.run("rebootd maintenance start --reason fan --now --wait")
        .ok();
    host.run("rebootd maintenance end --wait").ok();
    host.await_standing("pending", "gate window is closed");
    assert_eq!(host.reboots(), 0);
}

#[test]
fn unlock_lifts_a_restored_cordon_until_the_maintenance_has_begun() {
    let lab = Lab::start();
    let cluster = cluster_for_lock(&lab);
    let host = Host::new(&lab, "a")
        .configured(IN_KUBERNETES)
        .in_cluster(&lab, &cluster)
        .booted();
    let await_listed_as = |phase: &str| {
        eventually(&format!("the host is listed as {phase}"), || {
            let listing = cluster.rebootd(&["hosts", "--json"]).stdout;
            listing.contains(&format!("\"phase\": \"{phase}\""))
        });
    };
    let unlock = || cluster.rebootd(&["unlock", "a", "--force"]);
    host.run("rebootd pause && rebootd maintenance start --reason fan")
        .ok();
    await_listed_as("queued");
    eventually("the Node names its host's lock", || {
        let annotations = cluster.node("a").unwrap().metadata.annotations;
        annotations.is_some_and(|it| it.contains_key("rebootd/inventory"))
    });
    // As a backup of the cluster would bring them back.
    let record = r#"rebootd/claim={"token":"9d1c","cordon":true,"annotations":{},"labels":{}}"#;
    cluster.kubectl(&["annotate", "node", "a", record]).ok();
    let cordon = r#"--patch={"spec": {"unschedulable": true}}"#;
    (cluster.kubectl(&["patch", "node", "a", "--field-manager=rebootd", cordon])).ok();
    unlock().says(&["removed rebootd's cordon and marks"]);
    assert!(!cluster.is_cordoned("a"));

    host.run("rebootd resume").ok();
    await_listed_as("maintenance");
    host.run("systemctl stop rebootd").ok();
    unlock().says(&["freed the slot of a"]);
    unlock().fails_with(1, "it is in maintenance");
    assert!(cluster.is_cordoned("a"));
}
