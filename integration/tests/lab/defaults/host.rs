//! Updaters, services, bad settings, other rebooters, and the first start.

use lab::{Etcd, Host, Lab, built, eventually, stays};

use crate::setups::{HOLD, HOLDERS_GATE, OneNode, assert_check_finds, await_holding, fleet};

const TYPO: &str = "/etc/rebootd.toml.d/typo.toml";

#[test]
fn a_host_waits_for_dpkg() {
    let lab = Lab::start();
    let [host] = fleet(&lab, "");
    host.run("
              systemd-run --unit=apt apt-get -o 'DPkg::Pre-Invoke::=touch /locked; sleep 600' -y remove curl").ok();
    eventually("apt has its lock", || host.path("/locked").exists());
    host.raise_sentinel();
    host.await_standing("pending", "apt is at work");
    host.run("systemctl stop apt").ok();
    host.await_reboots(1);
}

#[test]
fn without_kubernetes_the_next_host_waits_for_the_services_and_gates_of_the_last() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let [standby, primary] = fleet(&lab, &(etcd.config() + HOLDERS_GATE));
    let unit = |lines: &str| format!("[Service]\n{lines}\nExecStart=sleep infinity\n");
    let start = "ExecStartPre=sh -c 'test ! -e /corrupt && sleep 3'";
    standby.enable("postgres.service", &unit(start));
    // Neither of these is meant to be back.
    standby.write("/etc/systemd/system/backup.service", &unit(""));
    standby.enable("backup.timer", "[Timer]\nOnCalendar=2099-01-01\n");
    standby.run("systemctl daemon-reload && systemctl start postgres backup.timer backup && systemd-run sleep 600").ok();

    standby.write("/corrupt", "");
    standby.raise_sentinel();
    standby.await_standing(
        "verifying",
        "waiting for postgres.service to run again: it is failed",
    );
    primary.raise_sentinel();
    primary.await_standing("queued", "");
    standby
        .run("mv /corrupt /closed && systemctl start postgres")
        .ok();
    standby.await_standing("verifying", "waiting for gate backup to open again");
    assert_eq!(primary.reboots(), 0);
    standby.run("rm /closed").ok();
    primary.await_reboots(1);

    standby.raise_sentinel();
    standby.await_reboots(2);
    standby.run("systemctl is-active postgres").ok();
}

#[test]
fn bad_files_start_no_reboot_strand_no_host_and_show_on_a_workstation() {
    let node = OneNode::start(HOLD);
    let OneNode {
        host, lab, etcd, ..
    } = &node;
    let is_listed = || {
        lab.workstation(&etcd.config(), &["hosts"])
            .stdout
            .contains("typo.toml:1")
    };
    host.write(TYPO, "drain.timeot = '1m'");
    eventually("the workstation shows the fault of an idle host", is_listed);
    host.run("systemctl reload rebootd").ok();
    host.raise_sentinel();
    host.await_standing(
        "pending",
        "gate settings is closed: the settings do not load",
    );
    node.assert_nothing_left();

    host.write(TYPO, "drain.timeout = '1m'");
    await_holding(host);
    assert!(
        !host.run("rebootd status").ok().contains("differ"),
        "the corrected files are in force"
    );
    host.write(TYPO, "drain.timeot = '1m'");
    host.run("systemctl reboot --no-block");
    host.await_reboots(1);
    node.assert_nothing_left();
    host.await_event("bad-config", "running with the last good settings");
    eventually("the workstation shows the fault", is_listed);
    assert_eq!(
        host.run("stat -c %a /var/lib/rebootd/last-good.toml").ok(),
        "600"
    );

    host.run(&format!("chmod 600 {TYPO}")).ok();
    host.raise_sentinel();
    let standing = host.await_standing("pending", "`sudo rebootd config` on the host says why");
    assert!(!standing.contains("timeot"), "{standing}");
}

#[test]
fn no_reboot_starts_while_the_unit_would_not_start() {
    let lab = Lab::start();
    let [host] = fleet(&lab, "");
    let link = "/etc/systemd/system/multi-user.target.wants/rebootd.service";
    host.run(&format!("mv {link} /link && mv /usr/bin/rebootd /moved"))
        .ok();
    host.raise_sentinel();
    host.await_event(
        "waiting",
        "would not start at the next boot, as it is not enabled",
    );
    host.run(&format!("mv /link {link}")).ok();
    host.await_event("waiting", "/usr/bin/rebootd cannot be run");
    assert_eq!(host.reboots(), 0);
    host.run("mv /moved /usr/bin/rebootd").ok();
    host.await_reboots(1);
}

#[test]
fn another_rebooter_closes_a_gate() {
    let lab = Lab::start();
    let [host] = fleet(&lab, "");
    let apt = "/etc/apt/apt.conf.d/50reboot";
    host.write(apt, "Unattended-Upgrade::Automatic-Reboot \"true\";");
    host.run("cp /usr/bin/sleep /kured && systemd-run --unit=kured /kured infinity")
        .ok();
    assert_check_finds(&host, "rivals", "failure", "Automatic-Reboot is on");
    host.raise_sentinel();
    host.await_standing("pending", "gate rivals is closed: kured is running");
    host.run("systemctl stop kured").ok();
    host.await_standing("pending", "apt reboots this host by itself");
    host.write(apt, "");
    host.await_reboots(1);
}

#[test]
fn installing_runs_the_checks_and_postpones_a_reboot_that_is_wanted_already() {
    let lab = Lab::start();
    let host = Host::bare(&lab, "host");
    lab::copy_program(built("rebootd"), host.path("/rebootd"));
    host.write(
        "/etc/rebootd.toml",
        "hook = { at = 'on-abort', command = ['/missing'] }",
    );
    let host = host.booted();
    host.raise_sentinel();
    let printed = host.run("/rebootd install").ok();
    let place = |words| {
        printed
            .find(words)
            .unwrap_or_else(|| panic!("{words}: {printed}"))
    };
    assert!(place("/missing is missing") < place("write /usr/local/bin/rebootd"));
    assert!(place("but the host is postponed until") < place("`rebootd postpone --end`"));
    host.await_event("caveat", "/missing is missing");

    // An upgrade leaves a reboot alone, and a new installation does not.
    host.run("touch /usr/.noupdate && rebootd postpone --end && /rebootd install")
        .ok();
    host.await_standing("pending", "gate noupdate");
    host.run("rebootd uninstall && rm /usr/.noupdate && /rebootd install")
        .ok();
    stays("it is postponed", || {
        host.standing().unwrap().contains("postponed")
    });
    host.run("rebootd postpone --end").ok();
    host.await_reboots(1);
}

/// Packages, images and Ignition all come to this.
#[test]
fn a_first_start_by_systemd_postpones_too() {
    let lab = Lab::start();
    let host = Host::new(&lab, "host");
    host.write("/etc/tmpfiles.d/update.conf", "f /run/reboot-required\n");
    let host = host.booted();
    host.await_standing("pending", "it has just been installed");
    stays("it waits", || host.reboots() == 0);
}

#[test]
fn with_no_copy_of_its_settings_a_daemon_still_finishes_its_reboot_past_an_unknown_key() {
    let node = OneNode::start(HOLD);
    let host = &node.host;
    host.raise_sentinel();
    await_holding(host);
    host.write(TYPO, "drain.pace_pause = '30s'");
    host.run("rm /var/lib/rebootd/last-good.toml && systemctl reboot --no-block");
    host.await_reboots(1);
    node.assert_nothing_left();
    host.run("rebootd reboot").ok();
    host.await_standing("pending", "drain.pace_pause");
}

#[test]
fn a_host_that_ignores_the_sentinel_is_not_rebooted_by_apt() {
    let lab = Lab::start();
    let [host] = fleet(&lab, "trigger.files = ['/run/own-sentinel']");
    host.raise_sentinel();
    stays("it is idle", || {
        host.standing().unwrap().starts_with("idle")
    });
    host.run("touch /run/own-sentinel").ok();
    host.await_reboots(1);
}
