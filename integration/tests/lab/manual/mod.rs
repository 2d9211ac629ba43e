//! Runs the manual's `sh` blocks as they are written. Those for Helm are in `installer/`, and those for
//! locksmith in `locksmith.rs`.

macro_rules! page {
    ($name:literal) => {
        include_str!(concat!("../../../../docs/", $name, ".md"))
    };
    ($name:literal, $heading:literal) => {
        lab::section(page!($name), $heading)
    };
}

mod reader;
mod servers;

use lab::workloads::{budget, daemon_set, deployment, with};
use lab::{Ceph, Lab, Machine, eventually, stays};
use serde_json::json;

use self::reader::Reader;
use crate::setups::{HOLD, await_holding};

#[track_caller]
fn assert_says(printed: &str, words: &str) {
    assert!(printed.contains(words), "no {words:?} in:\n{printed}");
}

#[test]
fn the_tutorial_leads_from_a_rehearsal_to_a_rollout() {
    let mut reader = Reader::before_installation(page!("tutorial"));
    reader
        .cluster
        .apply(&[deployment("web", 3), budget("web", 2)]);
    reader.cluster.await_ready_pods("web", 3);
    reader.next_block();
    assert_says(&reader.next_block(), "dry_run is set");
    assert_says(
        &reader.next_block(),
        "it would have taken a slot in group workers",
    );
    reader.next_block();
    reader.next_block();
    assert_eq!(reader.reboots(), [0, 0, 0]);
    assert_says(&reader.next_block(), "first reboot");
    assert_eq!(reader.reboots(), [1, 0, 0]);
    reader.next_block();
    reader.next_block();
    assert_eq!(reader.reboots(), [2, 1, 1]);

    let host = &reader.hosts[0];
    let slack = lab::Web::start(&reader.lab, 200);
    host.write("/etc/rebootd.webhook", &slack.url);
    host.write("/etc/rebootd.toml.d/site.toml", reader.toml_block(0));
    host.run("systemctl reload rebootd && rebootd check --notify")
        .ok();
    assert_eq!(slack.bodies().len(), 1);
}

#[test]
#[ignore = "it waits for the five minutes that the page gives a drain"]
fn a_security_fix_gets_past_a_window_and_a_budget() {
    let mut reader = Reader::after_tutorial(
        page!("how-to", "Roll out a security fix"),
        Lab::start(),
        |host| {
            host.write(
                "/etc/rebootd.toml.d/freeze.toml",
                &crate::setups::blackout(),
            );
        },
    );
    let on_node_2 = json!({"kubernetes.io/hostname": "node-2"});
    let db = with(
        deployment("db", 1),
        "/spec/template/spec/nodeSelector",
        on_node_2,
    );
    reader.cluster.apply(&[db, budget("db", 1)]);
    reader.cluster.await_ready_pods("db", 1);
    assert_says(&reader.next_block(), "would be blocked");
    reader.next_block();
    reader.hosts[1].await_standing("pending", "cannot evict");
    reader.next_block();
    for host in &reader.hosts {
        host.await_reboots(1);
    }
    assert_says(&reader.next_block(), "default/db-");
}

#[test]
fn a_rollout_gets_past_a_dead_holder_a_closed_gate_and_a_failed_hook() {
    let mut reader = Reader::after_tutorial(page!("on-call"), Lab::start(), |host| {
        let trouble = match &*host.name {
            "node-1" => HOLD,
            "node-2" => "gate = [{name = 'backup', command = 'false'}]",
            _ => "hook = [{at = 'after-reboot', command = 'false', retries = 0}]",
        };
        host.write("/etc/rebootd.toml.d/trouble.toml", trouble);
    });
    reader.hosts[0].raise_sentinel();
    await_holding(&reader.hosts[0]);
    reader.hosts[0].machine.cut_power();
    reader.hosts[1].raise_sentinel();
    reader.hosts[1].await_standing("queued", "held by node-1");
    assert_says(&reader.next_block(), "node-1");
    reader.next_block();
    reader.cluster.kubectl(&["delete", "node", "node-1"]).ok();

    reader.hosts[1].await_standing("preparing", "gate backup is closed");
    reader.next_block();
    reader.hosts[1].await_reboots(1);

    reader.hosts[2].raise_sentinel();
    reader.hosts[2].await_standing("verifying", "the rollout is stopped here");
    lab::eventually("the inventory shows that", || {
        reader
            .cluster
            .rebootd(&["hosts"])
            .ok()
            .contains("the rollout is stopped here")
    });
    reader.next_block();
    reader.hosts[2].await_reboots(1);
    assert!(
        !reader
            .cluster
            .rebootd(&["status", "--all"])
            .ok()
            .contains("paused")
    );
    assert_says(&reader.next_block(), "the backup job hangs");
}

#[test]
fn a_holiday_freeze_holds_until_it_is_lifted_and_the_reboot_is_then_reported() {
    let mut reader =
        Reader::after_tutorial(page!("how-to", "Freeze reboots"), Lab::start(), |_| {});
    assert_says(&reader.next_block(), "holiday freeze");
    reader.hosts[2].raise_sentinel();
    reader.hosts[2].await_standing("queued", "holiday freeze");
    reader.next_block();
    reader.hosts[2].await_standing("pending", "year-end batch");
    reader.next_block();
    reader.hosts[2].await_reboots(1);

    reader.turn_to(page!("patch-night"));
    assert_says(&reader.next_block(), "node-3");
}

#[test]
fn a_disk_is_swapped_in_a_maintenance() {
    let mut reader =
        Reader::after_tutorial(page!("how-to", "Take a host out"), Lab::start(), |_| {});
    assert_says(&reader.next_block(), "node-2");
    assert!(reader.cluster.is_cordoned("node-2"));
    reader.hosts[1].run("systemctl poweroff --no-block");
    reader.hosts[1].machine.power_on();
    reader.hosts[1].await_standing("maintenance", "");
    assert_says(&reader.next_block(), "disk swap");
    assert!(!reader.cluster.is_cordoned("node-2"));
}

#[test]
fn workers_follow_their_canary() {
    let mut reader =
        Reader::after_tutorial(page!("how-to", "Try each update"), Lab::start(), |_| {});
    for (host, block) in reader.hosts.iter().zip([0, 1, 1]) {
        host.write("/etc/rebootd.toml.d/rollout.toml", reader.toml_block(block));
    }
    reader.next_block();
    reader.next_block();
    reader.hosts[0].await_reboots(1);
    for worker in &reader.hosts[1..] {
        worker.await_standing("pending", "soak");
    }
    reader.next_block();
    eventually("the workers have rebooted", || {
        reader.reboots() == [1, 1, 1]
    });
}

#[test]
fn a_ceph_host_reboots_behind_its_gate() {
    let lab = Lab::start();
    let mut ceph = Ceph::start(&lab);
    ceph.start_daemon("ceph-mgr", "a");
    ceph.run("ceph osd pool application enable rbd rbd").ok();
    let command: Vec<String> = serde_json::from_str(&ceph.command_on_host()).unwrap();
    let mut reader =
        Reader::after_tutorial(page!("how-to", "Reboot the hosts of a Ceph"), lab, |host| {
            lab::servers::share_with(host);
            // Under load, a monitor with no authentication now and then refuses a client.
            let ceph = command.join(" ");
            host.write_script("/usr/bin/ceph", &format!("{ceph} \"$@\" || {ceph} \"$@\""));
            host.write("/etc/rebootd.toml.d/lab.toml", crate::ceph::TOLERATED);
        });
    for host in &reader.hosts {
        host.write("/etc/rebootd.toml.d/ceph.toml", reader.toml_block(0));
    }
    eventually("Ceph's placement groups are clean", || {
        ceph.run("ceph pg stat").stdout.contains("active+clean")
    });
    assert_says(&reader.next_block(), "gate ceph is open");
    assert_says(&reader.next_block(), "try the Ceph gate");
    assert_eq!(reader.reboots(), [1, 0, 0]);
}

#[test]
fn the_pages_on_security_and_fleets_grant_rights_and_store_settings() {
    let mut reader =
        Reader::after_tutorial(page!("security", "In Kubernetes"), Lab::start(), |_| {});
    reader.next_block();
    let sre = reader.cluster.kubeconfig_for(&reader.lab, "someone", "sre");
    let as_sre = |words: &[&str]| {
        let words = [&["--kubeconfig", sre.to_str().unwrap()], words].concat();
        reader.lab.workstation("", &words).ok()
    };
    as_sre(&["postpone", "--host=node-2", "--for=1h"]);
    reader.next_block();
    let kubeconfig =
        std::fs::read_to_string(reader.lab.path("workstation/rebootd.kubeconfig")).unwrap();
    let host = &reader.hosts[0];
    host.write("/etc/rebootd.kubeconfig", &kubeconfig);
    host.write(
        "/etc/rebootd.toml.d/gates.toml",
        "gates = {kubeconfig = '/etc/rebootd.kubeconfig', max_unavailable = 1}",
    );
    assert_says(&host.run("rebootd check").ok(), "gate nodes is open");

    reader.turn_to(page!("fleet"));
    assert_says(&reader.next_block(), "postpone");
    assert_says(&reader.next_block(), "fleet.toml is stored");
}

#[test]
fn a_node_moves_from_kured_and_respects_its_lock() {
    let mut reader = Reader::before_installation(page!("kured", "Without Helm"));
    let container = json!([{"name": "kured", "image": "kured", "command": ["/usr/bin/kured"]}]);
    let kured = with(
        daemon_set("kured"),
        "/spec/template/spec/containers",
        container,
    );
    reader
        .cluster
        .apply(&[with(kured, "/metadata/namespace", json!("kube-system"))]);
    for _ in 0..4 {
        reader.next_block();
    }
    for file in ["rebootd.toml", "rebootd.kured.kubeconfig"] {
        let copy = std::fs::read_to_string(reader.lab.path("workstation").join(file)).unwrap();
        reader.hosts[0].write(file, &copy);
    }
    reader.next_block();

    let lock = format!("{}={}", crate::kured::LOCK, crate::kured::KUREDS);
    reader
        .cluster
        .kubectl(&["annotate", "-n=kube-system", "daemonset/kured", &lock])
        .ok();
    reader.hosts[0].raise_sentinel();
    reader.hosts[0].await_standing("", "old-1");
    reader.next_block();
    stays("the node waits", || reader.reboots() == [0, 0, 0]);
    reader.next_block_on(&["node-1"]);
    reader.hosts[0].await_reboots(1);
    reader.next_block();
}
