//! Runs `systemd-analyze verify` on the shipped units.

use std::fs;
use std::process::Command;

use crate::Lab;
use crate::lab::{built, shipped, write};
use crate::machine::Overlay;
use crate::process::run;

pub const SHIPPED_UNITS: [&str; 2] = ["rebootd.service", "rebootd-shutdown.service"];

/// Returns systemd's version, followed by each problem that it finds with starting the shipped
/// units together with `neighbours`. Each neighbour is a unit name and its ordering directives.
pub fn verify_units(lab: &Lab, cached_root: &str, neighbours: &[(&str, &str)]) -> String {
    let root = Overlay::mount(
        cached_root,
        &lab.path(&format!("verify-{}", lab.new_port())),
    );
    let folder = root.0.join("etc/systemd/system");
    fs::copy(built("rebootd"), root.0.join("usr/bin/rebootd")).unwrap();
    for unit in SHIPPED_UNITS {
        fs::copy(shipped("systemd").join(unit), folder.join(unit)).unwrap();
    }
    for (unit, ordering) in neighbours {
        write(
            &folder.join(unit),
            &format!("[Unit]\n{ordering}\n[Service]\nExecStart=/bin/true\n"),
        );
    }
    let all = neighbours
        .iter()
        .map(|(unit, _)| *unit)
        .chain(SHIPPED_UNITS)
        .collect::<Vec<_>>()
        .join(" ");
    write(
        &folder.join("all.target"),
        &format!("[Unit]\nWants=multi-user.target {all}\n"),
    );
    let script = format!(
        "mount -t proc proc /proc; systemctl --version | head -n1; systemd-analyze verify \
         --man=no all.target {all} 2>&1"
    );
    run(Command::new("chroot")
        .arg(&root.0)
        .args(["sh", "-c", &script]))
    .stdout
}
