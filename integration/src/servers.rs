//! Runs programs from the root file system that holds QEMU and the storage servers.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use crate::machine::Overlay;
use crate::process::run;

/// It sees every lab's folder under the same path as the tests do.
pub fn command(program: &str) -> Command {
    static ROOT: LazyLock<Overlay> = LazyLock::new(|| {
        let root = Overlay::mount("servers", Path::new("/run/servers"));
        for folder in ["dev", "proc", "sys", "run"] {
            run(Command::new("mount").arg("--bind").arg(Path::new("/").join(folder)).arg(root.0.join(folder))).ok();
        }
        root
    });
    let mut command = Command::new("chroot");
    command.arg(&ROOT.0).arg(program);
    command
}
