//! Tests reboot calls that are refused, and calls that are accepted but leave the host running.

use lab::{Etcd, Lab, stays};

use crate::setups::{HOLD, fleet};

#[test]
fn a_refused_call_is_retried_and_then_aborted() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let [host] = fleet(
        &lab,
        &(etcd.config() + r#"reboot.command = ["sh", "-c", "echo call >>/calls; exit 3"]"#),
    );
    host.raise_sentinel();
    host.await_standing(
        "pending",
        "the reboot was refused: sh ended with exit status: 3",
    );
    assert_eq!(
        (
            host.read("/calls").lines().count(),
            etcd.holders("default").len()
        ),
        (3, 0)
    );
}

#[test]
fn a_refusal_by_logind_is_retried() {
    let lab = Lab::start();
    let [host] = fleet(&lab, "");
    host.run("systemctl mask --runtime reboot.target").ok();
    host.raise_sentinel();
    host.await_standing("rebooting", "the reboot was refused: logind");
    host.run("systemctl unmask --runtime reboot.target").ok();
    host.await_reboots(1);
}

#[test]
fn an_accepted_call_that_leaves_the_host_up_keeps_the_slot() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let [host] = fleet(&lab, &(etcd.config() + HOLD + "reboot.timeout = \"1s\""));
    host.raise_sentinel();
    host.await_standing("rebooting", "the host is still up");
    host.await_event("still-up", "keeps its slot");
    host.run("rm /run/reboot-required; rebootd cancel")
        .fails_with(1, "--force");
    stays("the slot is kept", || etcd.holders("default") == ["host-0"]);

    host.run("rebootd cancel --force").ok();
    host.await_reboots(0);
    assert_eq!(etcd.holders("default"), [""; 0]);
}

#[test]
fn a_command_reboots_a_host_that_has_no_bus() {
    let lab = Lab::start();
    let host = lab::Host::new(&lab, "bare")
        .configured(r#"reboot.command = ["systemctl", "--no-block", "start", "reboot.target"]"#);
    for unit in ["dbus.socket", "dbus.service", "systemd-logind.service"] {
        host.mask(unit);
    }
    let host = host.booted();
    host.raise_sentinel();
    host.await_reboots(1);
}

#[test]
fn kexec_with_no_kernel_loaded_is_a_plain_reboot() {
    let lab = Lab::start();
    let [host] = fleet(&lab, "reboot.kexec = true");
    host.raise_sentinel();
    host.await_reboots(1);
}
