//! Tests systemd-sysupdate and NixOS, which still call an update pending after a fallback.

use lab::{Host, Lab, stays};

use super::{await_versions, host_for};
use crate::setups::{HOLD, assert_check_finds};

const TRANSFER: &str = "\
[Source]
Type=regular-file
Path=/srv/images
MatchPattern=os_@v.raw
[Target]
Type=regular-file
Path=/var/lib/images
MatchPattern=os_@v.raw
";

/// Takes the host to version 2, and then lets version 3 fall back.
fn update_and_fall_back(host: &Host, updater: &str, stage: impl Fn(u32) -> String) {
    await_versions(host, "1", None);
    assert_check_finds(host, "updaters", "ok", "has no update staged");
    host.run(&stage(2)).ok();
    host.await_reboots(1);
    await_versions(host, "2", None);
    let history = host.run("rebootd history").ok();
    assert!(history.contains("1 -> 2"), "{history}");

    host.run(&format!("touch /etc/fall-back; {}", stage(3)))
        .ok();
    host.await_event(
        "halted",
        &format!("the update of {updater} (3) did not boot"),
    );
    host.run("rebootd cancel --force").ok();
    host.await_standing("idle", "did not boot");
    host.run("systemctl restart rebootd").ok();
    stays("it is not tried again", || host.reboots() == 2);
}

#[test]
fn sysupdate_installs_an_image_and_a_fallback_causes_no_loop() {
    let lab = Lab::start();
    let host = host_for(&lab, "a", "sysupdate", "");
    host.write("/etc/sysupdate.d/os.conf", TRANSFER);
    host.write(
        "/etc/systemd/system/systemd-sysupdate.service.d/lab.conf",
        "[Unit]\nConditionVirtualization=\n",
    );
    host.write("/var/lib/images/os_1.raw", "1");
    host.write("/srv/images/os_1.raw", "1");
    host.runs_at_boot(
        "[ -e /etc/fall-back ] || echo IMAGE_VERSION=$(cat $(ls /var/lib/images/os_* | tail -n 1)) >/etc/os-release",
    );
    let host = host.booted();
    update_and_fall_back(&host, "sysupdate", |version| {
        format!("echo {version} >/srv/images/os_{version}.raw; systemctl start systemd-sysupdate")
    });

    host.write("/etc/sysupdate.d/os.conf", "[Source]\n");
    assert_check_finds(&host, "updaters", "failure", "sysupdate cannot be asked");
}

#[test]
fn half_an_update_of_sysupdate_is_none() {
    let lab = Lab::start();
    let host = host_for(
        &lab,
        "a",
        "sysupdate",
        &format!("{HOLD}trigger.interval = '1s'"),
    );
    host.write("/etc/sysupdate.d/os.conf", TRANSFER);
    host.write(
        "/etc/sysupdate.d/uki.conf",
        &TRANSFER.replace("os_", "uki_"),
    );
    for file in ["os_1", "uki_1", "os_2"] {
        host.write(&format!("/var/lib/images/{file}.raw"), "");
    }
    host.write("/srv/images/none", "");
    host.runs_at_boot("echo IMAGE_VERSION=1 >/etc/os-release");
    let host = host.booted();
    assert_check_finds(&host, "updaters", "ok", "has no update staged");
    host.write("/var/lib/images/uki_2.raw", "");
    await_versions(&host, "1", Some("2"));
}

/// `machines/boot_loader.rs` has the real `bootctl`, which cannot be made to fail like this.
#[test]
fn no_reboot_starts_while_bootctl_cannot_tell_what_would_boot() {
    let lab = Lab::start();
    let host = host_for(&lab, "a", "sysupdate", "trigger.interval = '1s'");
    host.write("/etc/sysupdate.d/os.conf", TRANSFER);
    for file in ["/var/lib/images/os_1.raw", "/srv/images/none"] {
        host.write(file, "");
    }
    host.runs_at_boot(
        "echo IMAGE_VERSION=$(ls /var/lib/images | tail -n 1 | tr -dc 0-9) >/etc/os-release\n\
         mount -t tmpfs none /sys/firmware; mkdir -p /sys/firmware/efi/efivars\n\
         echo 0000os_1 >/sys/firmware/efi/efivars/LoaderEntrySelected-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f",
    );
    host.write_script("/usr/local/bin/bootctl", "echo no ESP >&2; exit 1");
    let host = host.booted();
    host.run("touch /var/lib/images/os_2.raw /run/reboot-required")
        .ok();
    host.await_standing("", "no ESP");
    host.write_script("/usr/local/bin/bootctl", "echo title: os 2");
    host.await_standing("", "`bootctl list` is not understood");
    assert_eq!(host.reboots(), 0);

    host.write_script(
        "/usr/local/bin/bootctl",
        r#"echo '[{"version": "2", "isDefault": true}]'"#,
    );
    host.await_reboots(1);
    await_versions(&host, "2", None);
}

/// Nix and its profiles are real. The generations have only the parts of NixOS that rebootd reads.
#[test]
fn nixos_boots_a_new_generation_and_a_fallback_causes_no_loop() {
    let lab = Lab::start();
    let host = host_for(&lab, "a", "nixos", "");
    host.write_script(
        "/usr/bin/add-generation",
        "cd $(mktemp -d); mkdir nixos; echo $1 >nixos/nixos-version; ln -s /boot/$2 nixos/kernel; touch /boot/$2\n\
         export HOME=/root NIX_CONFIG='build-users-group ='\n\
         nix-env --profile /nix/var/nix/profiles/system --set $(nix-store --add nixos)",
    );
    host.runs_at_boot(
        "[ -e /nix/var/nix/profiles/system ] || add-generation 1 first\n\
         touch --no-dereference --date=-2min /nix/var/nix/profiles/system\n\
         [ -e /etc/fall-back ] || realpath /nix/var/nix/profiles/system >/boot/default\n\
         ln -s $(cat /boot/default) /run/booted-system; ln -s $(cat /boot/default) /run/current-system",
    );
    let host = host.booted();
    let age_the_profile = "touch --no-dereference --date=-2min /nix/var/nix/profiles/system";
    host.run("add-generation 1.1 first").ok();
    host.await_standing("pending", "nixos is at work");
    let switch = "ln -sfn $(realpath /nix/var/nix/profiles/system) /run/current-system";
    host.run(&format!("{switch}; {age_the_profile}")).ok();
    host.await_standing("idle", "");
    assert_eq!(
        host.reboots(),
        0,
        "a switch with the same kernel needs no reboot"
    );
    update_and_fall_back(&host, "nixos", |version| {
        format!("add-generation {version} kernel-{version}; {age_the_profile}")
    });
}
