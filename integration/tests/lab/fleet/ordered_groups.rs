//! `[rollout]` and `rebootd approve`.

use lab::{Etcd, Host, Lab, STAGED_VERSION, eventually, stays};

use super::site::Site;
use crate::setups::{HOLD, assert_check_finds, await_holding, fleet, reload_with};

pub fn go_in_order(site: &Site) {
    let settings = |group: &str, rollout: &str| {
        format!("fleet.accept_requests = true\nlock.group = {group:?}\nrollout = {{ {rollout} }}")
    };
    let boot = |name: &str, rollout: &str| {
        let host = site
            .host(name, &settings(name, rollout))
            .with_update_engine();
        host.boots_into("3999.0.0");
        let host = host.booted();
        site.await_row(name, "phase", "idle");
        host
    };
    let canary = boot("canary", "after = 'control'");
    let worker = boot("workers", "after = 'canry'");
    let control = boot("control", "after = 'workers', approval = true");
    let reboots = || [&canary, &worker, &control].map(Host::reboots);
    for host in [&worker, &control] {
        host.boots_into(STAGED_VERSION);
        host.apply_update();
    }
    worker.await_standing("pending", "the group canry, which has no hosts");
    assert_check_finds(&worker, "rollout", "failure", "canry");
    reload_with(
        &worker,
        &site.settings(&settings("workers", "after = 'canary', soak = '1h'")),
    );
    worker.await_standing(
        "pending",
        "cycle: workers after canary after control after workers",
    );
    eventually("the inventory shows the cycle", || {
        site.row("workers")["reason"].to_string().contains("cycle")
    });
    site.rebootd("reboot --all --yes")
        .fails_with(1, "forms a cycle");
    reload_with(&canary, &site.settings(&settings("canary", "")));
    worker.await_standing(
        "pending",
        "version 4000.0.0, and 0 of 1 are back: canary has not tried it",
    );

    // The canary rolls back, and that holds the others even after an operator has freed its slot.
    site.rebootd("approve --group control").ok();
    canary.apply_update();
    worker.await_standing("pending", "rolled back");
    site.rebootd("cancel --host canary --force").ok();
    site.rebootd("resume --group canary").ok();
    worker.await_standing("pending", "on canary, the return checks failed");
    assert_eq!(reboots(), [1, 0, 0]);

    canary.boots_into(STAGED_VERSION);
    canary.apply_update();
    worker.await_standing("pending", "version 4000.0.0 soaks until");
    control.await_standing("pending", "group workers goes first");
    assert!(
        site.rebootd("approve --group workers --reason fine")
            .ok()
            .contains("version 4000.0.0")
    );
    control.await_reboots(1);
    assert_eq!(reboots(), [2, 1, 1]);

    // A request goes in the same order, and no earlier approval covers it.
    reload_with(
        &worker,
        &site.settings(&settings("workers", "after = 'canary'")),
    );
    reload_with(
        &canary,
        &site.settings("lock.group = 'canary'\nfleet.accept_requests = false"),
    );
    let accepts = |wanted: bool| {
        eventually("the record changes", || {
            site.row("canary")["accepts_requests"] == wanted
        });
    };
    accepts(false);
    site.rebootd("reboot --all --yes")
        .fails_with(1, "group canary goes before control");
    reload_with(&canary, &site.settings(&settings("canary", "")));
    accepts(true);
    site.rebootd("pause --group canary").ok();
    let request = site.start("reboot --all --wait --yes");
    worker.await_standing("pending", "group canary goes first with request");
    stays("the canary goes first", || reboots() == [2, 1, 1]);
    site.rebootd("resume --group canary").ok();
    request.await_words("waits for `rebootd approve --group control`");
    assert_eq!(reboots(), [3, 2, 1]);
    site.rebootd("approve --group control").ok();
    request.ends_with(0);
    assert!(
        site.rebootd("history --group workers")
            .ok()
            .contains("approve for group workers (version 4000.0.0)")
    );
}

#[test]
fn check_agrees_with_the_daemon_on_an_approval() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let settings = format!("{}rollout.approval = true\n{HOLD}", etcd.config());
    let [host] = fleet(&lab, &settings);
    host.raise_sentinel();
    host.await_standing("pending", "gate rollout is closed");
    host.run("rebootd check").says(&["gate rollout is closed"]);
    eventually("the inventory shows the wait", || {
        host.run("rebootd hosts").stdout.contains("gate rollout")
    });
    host.run("rebootd approve --group default").ok();
    await_holding(&host);
    host.run("rebootd check").says(&["gate rollout is open"]);
}
