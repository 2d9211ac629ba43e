//! Tests ostree, and Zincati and bootc, which stage their updates through it.

use lab::{Etcd, Host, Lab, eventually, stays};

use super::{GATE, await_versions, host_for, json};
use crate::setups::{HOLD, assert_check_finds, await_holding, call_off, reload_with};

fn is_locked(host: &Host) -> bool {
    let status = host.run("ostree admin status").ok();
    status.contains("(finalization locked)")
}

#[test]
fn a_locked_deployment_boots_and_both_versions_are_reported_everywhere() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let hook = "[[hook]]\nat = 'before-reboot'\n\
                command = ['sh', '-c', 'echo $REBOOTD_OS_VERSION to $REBOOTD_STAGED_VERSION >/hook']\n";
    let config = format!(
        "{}metrics.listen = '127.0.0.1:9107'\n{GATE}{hook}",
        etcd.config()
    );
    let host = host_for(&lab, "a", "ostree", &config).on_ostree().booted();
    await_versions(&host, "1", None);
    assert_check_finds(&host, "updaters", "ok", "ostree has no update staged");

    host.run("touch /closed; ostree-lab stage 2 --lock-finalization")
        .ok();
    await_versions(&host, "1", Some("2"));
    eventually("the inventory has both", || {
        let own = &json(&host, "rebootd hosts --json")[0];
        own["os_version"] == "1" && own["staged_version"] == "2"
    });
    let metrics = host.run("curl --silent 127.0.0.1:9107/metrics").ok();
    assert!(
        metrics.contains(r#"rebootd_os_version_info{version="1"} 1"#),
        "{metrics}"
    );
    assert!(
        metrics.contains(r#"rebootd_staged_version_info{version="2"} 1"#),
        "{metrics}"
    );
    assert!(is_locked(&host), "a crash must not apply it yet");

    host.run("rm /closed").ok();
    host.await_reboots(1);
    await_versions(&host, "2", None);
    assert_eq!(host.read("/hook"), "1 to 2\n");
    let history = host.run("rebootd history").ok();
    assert!(
        history.contains("1 -> 2") && history.contains("ostree (2)"),
        "{history}"
    );
}

#[test]
fn an_update_that_does_not_boot_stops_the_rollout_and_is_not_tried_again() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let [first, second] = ["a", "b"].map(|name| {
        host_for(&lab, name, "ostree", &etcd.config())
            .on_ostree()
            .booted()
    });
    first.run("touch /etc/fall-back; ostree-lab stage 2").ok();
    first.await_event(
        "halted",
        "the update of ostree (2) did not boot: the host runs 1",
    );
    second.run("ostree-lab stage 2").ok();
    second.await_standing("queued", "paused");

    first.run("rebootd cancel --force").ok();
    first.await_standing("idle", "ostree (2) did not boot");
    stays("no host reboots", || {
        first.reboots() == 1 && second.reboots() == 0
    });
    first.run("rebootd resume").ok();
    second.await_reboots(1);
    await_versions(&second, "2", None);
    assert_eq!(first.reboots(), 1);
}

#[test]
fn a_host_that_is_rescued_from_the_boot_menu_stays_on_the_older_version() {
    let lab = Lab::start();
    let host = host_for(&lab, "a", "ostree", "").on_ostree().booted();
    host.run("ostree-lab stage 2").ok();
    host.await_reboots(1);
    host.run("touch /etc/fall-back; systemctl reboot --no-block");
    host.await_reboots(2);
    host.await_standing("idle", "ostree (2) did not boot");
    host.raise_sentinel();
    host.await_standing("pending", "a reboot would bring back ostree (2)");
    stays("the choice stands", || host.reboots() == 2);
    host.run("rm /etc/fall-back; ostree-lab stage 3").ok();
    host.await_reboots(3);
    await_versions(&host, "3", None);
}

#[test]
fn bootc_is_asked_only_after_a_change_and_one_in_a_container_holds_nothing() {
    let lab = Lab::start();
    let host = host_for(
        &lab,
        "a",
        "bootc",
        &format!("{HOLD}trigger.interval = '1s'"),
    )
    .on_ostree();
    host.install_stand_in("bootc");
    std::fs::rename(host.path("/usr/bin/bootc"), host.path("/usr/bin/stand-in")).unwrap();
    host.write_script("/usr/bin/bootc", "echo >>/calls; exec stand-in \"$@\"");
    host.mask("bootc-fetch-apply-updates.timer");
    let host = host.booted();
    assert_check_finds(&host, "updaters", "warning", "bootc fetches no updates");
    let calls = host.read("/calls");
    stays("bootc takes no lock", || host.read("/calls") == calls);

    host.run(
        "cp /usr/bin/sleep /root/bootc && systemd-run unshare --pid --fork /root/bootc infinity",
    )
    .ok();
    eventually("it runs", || host.run("pgrep --exact bootc").succeeded());
    host.run("rebootd reboot").ok();
    await_holding(&host);
}

#[test]
fn an_update_that_changes_or_is_called_off_is_never_left_unlocked() {
    let lab = Lab::start();
    let wait = "[[hook]]\nat = 'after-drain'\n\
                command = ['sh', '-c', 'echo $REBOOTD_CAUSE >>/starts; touch /waiting; \
                until rm /go; do sleep 0.2; done; rm /waiting']\n";
    let host = host_for(&lab, "a", "ostree", &format!("{HOLD}{wait}"))
        .on_ostree()
        .booted();
    let during_the_drain = |command: &str| {
        host.run("rm -f /waiting; ostree-lab stage 2 --lock-finalization")
            .ok();
        eventually("the hook runs", || host.path("/waiting").exists());
        host.run(command).ok();
    };

    during_the_drain("ostree admin undeploy 0");
    host.await_standing("idle", "");

    during_the_drain("ostree-lab stage 3 --lock-finalization");
    await_versions(&host, "1", Some("3"));
    host.run("touch /go").ok();
    await_holding(&host);
    assert_eq!(
        host.read("/starts"),
        "ostree (2)\nostree (2)\n",
        "the newer update must not cut the hook short"
    );
    assert!(!is_locked(&host));
    call_off(&host);
    eventually("the update is locked again", || is_locked(&host));
    host.run("systemctl reboot --no-block");
    host.await_reboots(1);
    await_versions(&host, "1", None);
}

#[test]
fn a_soft_reboot_neither_completes_a_reboot_nor_stops_the_rollout() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let config = format!(
        "{}reboot.command = ['systemctl', 'soft-reboot']",
        etcd.config()
    );
    let host = Host::new(&lab, "a").configured(&config).booted();
    host.raise_sentinel();
    host.await_event("aborted", "soft reboot");
    host.await_standing("pending", "");
    assert_eq!(host.reboots(), 0);
    assert_eq!(etcd.holders("default"), [""; 0]);
    assert!(host.events("halted").is_empty());
}

#[test]
fn bootc_applies_a_download_only_image() {
    let lab = Lab::start();
    let host = Host::with_updaters(&lab, "a").configured("").on_ostree();
    host.install_stand_in("bootc");
    let host = host.booted();
    assert_check_finds(&host, "updaters", "ok", "bootc has no update staged");
    let service = "/etc/systemd/system/bootc-fetch-apply-updates.service";
    host.write(
        service,
        "[Service]\nExecStart=/usr/bin/bootc upgrade --apply --quiet\n",
    );
    host.enable(
        "bootc-fetch-apply-updates.timer",
        "[Timer]\nOnCalendar=2099-01-01\n",
    );
    host.run("systemctl daemon-reload").ok();
    assert_check_finds(&host, "rivals", "failure", "runs it with --apply");
    host.write(
        &format!("{service}.d/override.conf"),
        "[Service]\nExecStart=\nExecStart=/usr/bin/bootc upgrade --quiet\n",
    );
    host.run("systemctl daemon-reload").ok();
    assert_check_finds(&host, "rivals", "ok", "no other program");
    reload_with(&host, "trigger.updaters = []");
    assert_check_finds(&host, "updaters", "warning", "this host has bootc");

    reload_with(&host, &format!("trigger.updaters = ['bootc']\n{GATE}"));
    let download = "echo 2 >/etc/registry; bootc upgrade --download-only";
    host.run(&format!("touch /closed; {download}")).ok();
    await_versions(&host, "1", Some("2"));
    // bootc leaves its /run/reboot-required behind.
    host.run("ostree admin undeploy 0").ok();
    host.await_standing("idle", "");

    host.run(&format!("rm /closed; {download}")).ok();
    host.await_reboots(1);
    await_versions(&host, "2", None);
}

#[test]
#[ignore = "it needs Zincati, which takes minutes to build"]
fn zincati_stages_an_update_and_leaves_the_reboot_to_rebootd() {
    let lab = Lab::start();
    let host = Host::bare_with_updaters(&lab, "a")
        .configured(&format!("trigger.interval = '1s'\n{GATE}"))
        .on_ostree()
        .with_zincati()
        .booted();
    lab::copy_program(lab::built("rebootd"), host.path("/root/rebootd"));
    host.run("touch /closed; /root/rebootd install").ok();
    assert_check_finds(&host, "updaters", "ok", "zincati has no update staged");

    host.offer_update_to_zincati(&lab, "2");
    host.run("systemctl start zincati").ok();
    await_versions(&host, "1", Some("2"));
    eventually("Zincati has been refused", || {
        host.run("journalctl --unit=zincati")
            .ok()
            .contains("rebootd reboots this host")
    });
    host.offer_update_to_zincati(&lab, "3");
    await_versions(&host, "1", Some("3"));
    host.run("systemctl stop rebootd").ok();
    stays("Zincati waits, with or without rebootd", || {
        is_locked(&host)
    });

    host.run("rm /closed; systemctl start rebootd").ok();
    host.await_reboots(1);
    await_versions(&host, "3", None);
    assert!(
        !host
            .read("/var/log/rpm-ostree-calls")
            .contains("finalize-deployment")
    );

    host.run("systemctl start zincati; rm /etc/zincati/config.d/99-rebootd.toml")
        .ok();
    assert_check_finds(
        &host,
        "rivals",
        "failure",
        "zincati reboots this host by itself",
    );
    host.run("systemctl mask --now zincati").ok();
    assert_check_finds(&host, "rivals", "ok", "no other program");
}
