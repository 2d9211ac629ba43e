//! Tests an ordinary shutdown of an undrained node whose pod is writing to a kernel rbd device.

use std::time::{Duration, Instant};

use lab::{Machine, eventually};

use crate::site::{Site, onlooker, writer};

fn writing_site(kubelet_shutdown_grace: &str, before_boot: impl FnOnce(&Site)) -> Site {
    let site = Site::new(kubelet_shutdown_grace);
    site.ceph.create_image("rbd-a");
    before_boot(&site);
    site.boot_and_run(&[writer(&["rbd-a"])]);
    site
}

#[test]
fn without_the_unit_the_host_hangs() {
    let site = writing_site("0s", |site| site.host.disable("rebootd-shutdown.service"));
    site.begin_shutdown("reboot");
    eventually("the kernel has lost Ceph", || {
        site.host.machine.console().contains("error -101")
    });
    std::thread::sleep(Duration::from_secs(45));
    assert!(!site.host.machine.power().is_off());
    assert_ne!(site.ceph.json("rbd lock list rbd-a"), serde_json::json!([]));
}

#[test]
fn with_the_unit_the_host_reboots_and_nothing_is_lost() {
    // The shutdown unit must work without a valid configuration, and therefore without the daemon.
    let site = writing_site("0s", |site| {
        site.host.write("/etc/rebootd.toml.d/bad.toml", "nonsense");
    });
    site.run(&[onlooker()]);
    let plan = site
        .host
        .run("systemctl restart rebootd-shutdown && rebootd shutdown --dry-run")
        .ok();
    assert!(
        plan.starts_with("rbd rbd/rbd-a (rbd0)\n  stop cri-containerd-")
            && plan.ends_with("disconnect rbd0"),
        "{plan}"
    );
    assert_eq!(plan.matches("  stop ").count(), 1, "{plan}");

    site.shut_down("reboot");
    site.assert_released("rbd-a");
    assert_eq!(site.host.machine.read_disk("/var/rbd-left-at-sigterm"), "0");
}

#[test]
fn the_kubelets_graceful_shutdown_changes_nothing() {
    let site = writing_site("30s", |_| {});
    assert!(
        site.host
            .run("systemd-inhibit --list")
            .ok()
            .contains("kubelet")
    );
    site.shut_down("reboot");
    site.assert_released("rbd-a");
}

#[test]
fn twenty_volumes_are_released_at_a_poweroff() {
    let site = Site::new("0s");
    let images: Vec<_> = (0..20).map(|number| format!("rbd-{number}")).collect();
    for image in &images {
        site.ceph.create_image(image);
    }
    site.boot_and_run(&[writer(
        &images.iter().map(String::as_str).collect::<Vec<_>>(),
    )]);
    site.shut_down("poweroff");
    for image in &images {
        site.assert_released(image);
    }
}

#[test]
fn with_ceph_gone_and_dirty_data_the_host_still_reboots_within_its_bound() {
    let settings = "shutdown = { grace_period = \"10s\", timeout = \"40s\", backstop = \"20s\" }";
    let mut site = writing_site("0s", |site| site.host.write("/etc/rebootd.toml", settings));
    site.ceph.stop();
    site.begin_shutdown("reboot");
    let began = Instant::now();
    site.host.machine.power().await_off();
    println!("down after {:?}", began.elapsed());
    assert!(
        site.host.machine.console().contains("sysrq: Resetting"),
        "the backstop was not needed"
    );

    let status = site.boot_again_and_read_status();
    assert!(
        status.contains("may have lost writes to rbd rbd/rbd-a"),
        "{status}"
    );
    site.host.await_event(
        "storage-not-released",
        "the last shutdown may have lost writes",
    );
}
