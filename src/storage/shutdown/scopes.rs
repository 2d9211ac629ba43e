//! Keeps containers running until the teardown has ended, as CNI, CSI and Ceph daemons are among
//! them.

use std::path::PathBuf;
use std::{fs, io};

use crate::host::systemctl;

const SCOPE_PREFIXES: [&str; 3] = ["cri-containerd-", "crio-", "docker-"];
const DROP_IN: &str = "# Written by rebootd-shutdown.service. Units stop in the reverse of this \
                       order.\n[Unit]\nBefore=rebootd-shutdown.service\n";
/// In older versions, a drop-in for a unit name prefix can keep systemd from creating the scope.
const OLDEST_SAFE_SYSTEMD: u32 = 252;

/// Writes the drop-ins that make container scopes stop after the teardown. They go under /run at
/// each boot, so that an older systemd never sees them after a rollback. Returns a warning if they
/// were skipped.
pub async fn order_after_teardown() -> io::Result<Option<String>> {
    let version = systemctl::version().await?;
    if version < OLDEST_SAFE_SYSTEMD {
        return Ok(Some(format!(
            "systemd {version} cannot safely take drop-ins for container scopes \
             ({OLDEST_SAFE_SYSTEMD} can), so at shutdown containers may stop before their storage \
             is released"
        )));
    }
    let mut changed = false;
    for file in drop_ins() {
        if fs::read_to_string(&file).ok().as_deref() != Some(DROP_IN) {
            file.parent().map(fs::create_dir_all).transpose()?;
            fs::write(file, DROP_IN)?;
            changed = true;
        }
    }
    if changed {
        systemctl::reload().await?;
    }
    Ok(None)
}

pub fn drop_ins() -> [PathBuf; 3] {
    SCOPE_PREFIXES.map(|prefix| format!("/run/systemd/system/{prefix}.scope.d/rebootd.conf").into())
}
