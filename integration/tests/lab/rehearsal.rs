//! Tests `dry_run = true`.

use lab::locksmith::Locksmith;
use lab::{Host, Lab, Web, eventually, stays};

use crate::setups::{NODE, OneNode, blackout, reload_with};

#[test]
fn a_dry_run_reports_what_would_happen_and_changes_nothing() {
    let node = OneNode::start("dry_run = true");
    let OneNode {
        host,
        cluster,
        etcd,
        ..
    } = &node;
    let web = Web::start(&node.lab, 200);
    let settings = |more: &str| {
        format!(
            "{}dry_run = true\nkubernetes.labels_before = ['a=b']\n{more}\n\
             [[hook]]\nat = 'before-drain'\ncommand = ['touch', '/hook']\n[[webhook]]\nurl = {:?}",
            etcd.config(),
            web.url
        )
    };
    reload_with(host, &settings(&blackout()));
    node.spend_budget();
    let pod = cluster.pods("web").remove(0).metadata.uid;
    host.raise_sentinel();
    host.await_standing(
        "pending",
        "it would have been stopped: gate window is closed",
    );
    reload_with(host, &settings(""));
    let blocked = "the drain would be blocked by pod default/web";
    host.await_standing("pending", blocked);
    eventually("`hosts` says so", || {
        host.run("rebootd hosts").ok().contains(blocked)
    });
    node.open_budget();
    let passed = "it would have taken a slot in group default, drained 1 pod(s) from Node node, run 1 hook(s) and rebooted";
    host.await_standing("pending", passed);
    web.await_notice("rehearsal", passed);
    host.run("rebootd history")
        .says(&["rehearsed", "the blackout", blocked, passed]);
    host.run("rebootd maintenance start --reason x")
        .fails_with(1, "dry_run");

    assert_eq!(
        web.notices().len(),
        3,
        "one for each outcome: {:?}",
        web.notices()
    );
    assert_eq!(etcd.get("/rebootd/groups/default/record"), "");
    assert_eq!(cluster.pods("web").remove(0).metadata.uid, pod);
    let fields = cluster
        .kubectl(&["get", "node", NODE, "--show-managed-fields", "-o=json"])
        .ok();
    assert!(!fields.contains("rebootd"), "{fields}");
    assert!(!host.path("/hook").exists() && host.reboots() == 0);

    host.run("rm /run/reboot-required").ok();
    host.await_standing("idle", "");
    host.run("rebootd reboot").says(&["only rehearsed"]);
    host.await_standing("idle", "in the last dry run");
    reload_with(host, &etcd.config());
    stays("a rehearsed request does not come true later", || {
        host.standing().unwrap().starts_with("idle")
    });
}

#[test]
fn a_dry_run_follows_a_waiver_for_the_drain() {
    let node = OneNode::start("dry_run = true");
    node.spend_budget();
    node.host
        .run("rebootd reboot --on-drain-timeout reboot")
        .ok();
    node.host
        .await_standing("idle", "at drain.timeout, drained 0 pod(s)");
}

#[test]
fn a_dry_run_leaves_locksmithd_running_and_its_slot_alone() {
    let lab = Lab::start();
    let semaphore = Locksmith::start(&lab);
    let host = Host::bare(&lab, "a");
    semaphore.configure(&host);
    // locksmithd holds this file while it runs.
    host.write(
        "/usr/lib/systemd/system/locksmithd.service",
        "[Service]\nRuntimeDirectory=update-engine\nExecStart=flock /run/update-engine/coordinator.conf \
         sh -c 'echo NAME=locksmithd >/run/update-engine/coordinator.conf; exec sleep infinity'\n",
    );
    host.write("/etc/rebootd.toml", "dry_run = true");
    lab::copy_program(lab::built("rebootd"), host.path("/root/rebootd"));
    let host = host.booted();
    assert!(semaphore.lock(&host.id()));
    host.run("systemctl start locksmithd && /root/rebootd install")
        .ok();
    host.raise_sentinel();
    host.await_standing("pending", "it would have taken a slot");
    host.run("systemctl is-active locksmithd").ok();
    assert_eq!(semaphore.holders(), [host.id()]);

    host.run("rm /run/reboot-required; : >/etc/rebootd.toml; systemctl reload rebootd")
        .ok();
    host.await_event("bad-config", "locksmithd holds");
    host.run("/root/rebootd install && ! systemctl is-active locksmithd")
        .ok();
    host.await_standing("idle", "");
}
