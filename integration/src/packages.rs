//! The packages of this build, and the real Ignition.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::lab::{built, cached, shipped};
use crate::process::run;
use crate::{Host, Lab, Machine, Ran};

/// What `make dist` would make, from the binary under test.
static DIST: LazyLock<&Path> = LazyLock::new(|| {
    let folder = Path::new("/run/dist");
    let binary = "/run/rebootd-stripped";
    run(Command::new("strip")
        .args(["-o", binary])
        .arg(built("rebootd")))
    .ok();
    run(Command::new(shipped("packaging/dist.sh"))
        .arg(folder)
        .args([std::env::consts::ARCH, binary]))
    .ok();
    folder
});

/// The one whose name has this ending.
pub fn dist(ending: &str) -> PathBuf {
    let mut files = fs::read_dir(*DIST)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    files
        .find(|file| file.to_str().unwrap().ends_with(ending))
        .unwrap()
}

/// By `make test-all`, as the sandbox has no network.
pub fn installed_by_cargo() -> PathBuf {
    built("from-git/bin/rebootd")
}

/// Validates `config`, and applies it to a host that is still off.
pub fn ignite(lab: &Lab, host: &Host, config: &str) -> Ran {
    let file = lab.write("config.ign", config);
    let cache = lab.path(&format!("ignition-{}", lab.new_port()));
    assert_eq!(
        run(Command::new(cached("ignition/ignition-validate")).arg(&file)).ok(),
        ""
    );
    // Debian's build relabels for SELinux at its end, and the lab has none.
    host.write("/etc/selinux/config", "SELINUXTYPE=none");
    let _ = std::os::unix::fs::symlink("/bin/true", lab.path("setfiles"));
    let path = format!("{}:/usr/bin:/bin", lab.path("").display());
    let stage = |name: &str| {
        let mut ignition = Command::new(cached("ignition/ignition"));
        ignition
            .args([
                "--platform=file",
                "--log-to-stdout",
                "--stage",
                name,
                "--root",
            ])
            .arg(host.machine.root());
        ignition
            .arg("--config-cache")
            .arg(&cache)
            .arg("--state-file")
            .arg(cache.with_extension("state"));
        run(ignition
            .env("IGNITION_CONFIG_FILE", &file)
            .env("PATH", &path))
    };
    stage("fetch").ok();
    stage("files")
}
