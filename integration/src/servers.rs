//! Runs programs from the root file system that holds QEMU and the storage servers.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use crate::Host;
use crate::machine::Overlay;
use crate::process::run;

/// Programs in this root file system see each lab's folder at the same path as the tests do.
static ROOT: LazyLock<Overlay> = LazyLock::new(|| {
    let root = Overlay::mount("servers", Path::new("/run/servers"));
    for folder in ["dev", "proc", "sys", "run"] {
        run(Command::new("mount")
            .arg("--bind")
            .arg(Path::new("/").join(folder))
            .arg(root.0.join(folder)))
        .ok();
    }
    root
});

pub fn command(program: &str) -> Command {
    let mut command = Command::new("chroot");
    command.arg(&ROOT.0).arg(program);
    command
}

/// Lets the servers see a folder of this machine, under the same path.
pub fn show(folder: &Path) {
    let inside = ROOT.0.join(folder.strip_prefix("/").unwrap());
    std::fs::create_dir_all(&inside).unwrap();
    run(Command::new("mount").arg("--bind").arg(folder).arg(inside)).ok();
}

/// Mounts the servers' root file system at `/servers` in a container host. The host must not have
/// booted yet.
pub fn share_with(host: &Host) {
    host.machine.bind(&ROOT.0, "/servers");
}
