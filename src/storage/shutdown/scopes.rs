//! Keeps containers running until the teardown has ended, as CNI, CSI and Ceph daemons are among
//! them.

use std::path::PathBuf;
use std::{fs, io};

use crate::host::systemctl;

const SCOPE_PREFIXES: [&str; 3] = ["cri-containerd-", "crio-", "docker-"];
const DROP_IN: &str = "# Written by rebootd-shutdown.service. Units stop in the reverse of this \
                       order.\n[Unit]\nBefore=rebootd-shutdown.service\n";
/// Before this, a drop-in on a prefix can keep systemd from creating the scope at all.
const OLDEST_SAFE_SYSTEMD: u32 = 252;

/// Written under /run at each boot, so that a rollback to an older systemd never meets them.
/// Returns why not, if they were skipped.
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
