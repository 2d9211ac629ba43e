//! Tests good and bad updates with OVMF, systemd-boot's boot counting and systemd-sysupdate. The hosts have
//! no settings but the lock's address.

use std::time::Duration;

use lab::uefi::{Image, TRIES};
use lab::{Etcd, Host, Lab, Machine, Vm, eventually, set_patience, stays};

/// Fields drop in this order.
struct Site {
    etcd: Etcd,
    lab: Lab,
}

impl Site {
    fn start() -> Self {
        set_patience(Duration::from_mins(8));
        let lab = Lab::start();
        Self {
            etcd: Etcd::start(&lab, 1),
            lab,
        }
    }

    fn boot(&self, name: &str, updates: &[Image]) -> Host<Vm> {
        let host = Host::with_systemd_boot(&self.lab, name, updates);
        host.write("/etc/rebootd.toml", &self.etcd.config());
        host.write("/var/lib/rebootd/last-good.toml", "");
        host.machine.power_on();
        host.await_standing("idle", "");
        host
    }

    /// Another host of the group must not get its turn. Any trigger shows that, so a container does.
    fn assert_rollout_is_stopped(&self) {
        let next = Host::new(&self.lab, "next")
            .configured(&self.etcd.config())
            .booted();
        next.raise_sentinel();
        next.await_standing("queued", "paused");
        stays("the next host waits", || next.reboots() == 0);
    }
}

/// Clears the stop as the page for the person on call says. The host must then rest on `version`, even
/// after a reboot for another cause.
fn assert_is_not_tried_again(host: &Host<Vm>, version: u32) {
    let reboots = host.reboots();
    host.run("rebootd cancel --force && rebootd resume").ok();
    host.await_standing("idle", "did not boot");
    host.run("systemctl restart rebootd").ok();
    host.await_standing("idle", "did not boot");
    stays("the host rests", || host.reboots() == reboots);
    host.run("rebootd reboot").ok();
    host.await_reboots(reboots + 1);
    assert_eq!(host.running_version(), version);
}

#[test]
fn a_good_update_rolls_through_and_one_that_panics_stops_at_its_first_host() {
    let site = Site::start();
    let hosts = ["a", "b"].map(|name| site.boot(name, &[Image::Good, Image::Panics]));
    let [first, second] = &hosts;

    first.install_version(2);
    eventually("the first host has its slot", || {
        site.etcd.holders("default") == ["a"]
    });
    second.install_version(2);
    for host in &hosts {
        host.await_reboots(1);
        assert_eq!(host.running_version(), 2);
        assert_eq!(
            host.installed_images(),
            "os_1.efi os_2.efi",
            "it is marked as good"
        );
        host.run("rebootd history")
            .says(&["for sysupdate (2), 1, kernel", "-> 2, kernel"]);
    }
    assert!(first.logged_at("finished") < second.logged_at("rebooting"));

    first.install_version(3);
    eventually("the first host has its slot", || {
        site.etcd.holders("default") == ["a"]
    });
    second.install_version(3);
    first.await_event(
        "halted",
        "the update of sysupdate (3) did not boot: the host runs 2",
    );
    assert_eq!(first.reboots(), 1 + TRIES + 1);
    assert_eq!(first.installed_images(), "os_1.efi os_2.efi os_3+0-2.efi");
    second.await_standing("queued", "paused");
    second.run("rebootd postpone --for 1h").ok();
    assert_is_not_tried_again(first, 2);
    assert_eq!(second.reboots(), 1);
}

#[test]
fn an_update_whose_check_reboots_the_host_falls_back_and_stops_the_rollout() {
    let site = Site::start();
    let host = site.boot("a", &[Image::FailsItsCheckAndReboots]);
    host.install_version(2);
    eventually("the tries are used up", || host.reboots() == TRIES + 1);
    host.await_standing("verifying", "did not boot");
    assert_eq!(host.running_version(), 1);
    assert_eq!(site.etcd.holders("default"), ["a"]);
    site.assert_rollout_is_stopped();
    assert_is_not_tried_again(&host, 1);
}

/// systemd-boot would try the update again, as it has a try left.
#[test]
fn an_update_that_fails_its_check_stops_the_rollout_and_a_rescue_from_the_menu_stays() {
    let site = Site::start();
    let host = site.boot("a", &[Image::FailsItsCheck]);
    host.install_version(2);
    host.await_event("halted", "health.service");
    assert_eq!(host.running_version(), 2);
    site.assert_rollout_is_stopped();

    host.reboot_into_older_entry();
    assert_eq!(host.running_version(), 1);
    assert_eq!(host.installed_images(), "os_1.efi os_2+1-1.efi");
    host.await_standing("verifying", "did not boot");
    host.run("rebootd cancel --force && rebootd resume").ok();
    assert_choice_stays(&host);
}

#[test]
fn the_choice_of_an_older_entry_stays_after_an_update_that_was_marked_as_good() {
    let site = Site::start();
    let host = site.boot("a", &[Image::Good, Image::Good]);
    host.install_version(2);
    host.await_reboots(1);
    host.reboot_into_older_entry();
    assert_choice_stays(&host);

    host.install_version(3);
    host.await_standing("pending", "the boot loader would not pick sysupdate (3)");
    host.run("bootctl set-default ''").ok();
    host.await_reboots(4);
    assert_eq!(host.running_version(), 3);
}

/// A reboot for another cause must wait until version 1 is the default.
fn assert_choice_stays(host: &Host<Vm>) {
    let reboots = host.reboots();
    host.await_standing("idle", "sysupdate (2) did not boot");
    host.raise_sentinel();
    host.await_standing("pending", "a reboot would bring back sysupdate (2)");
    stays("the host waits", || host.reboots() == reboots);
    host.run("bootctl set-default @current").ok();
    host.await_reboots(reboots + 1);
    assert_eq!(host.running_version(), 1);
}
