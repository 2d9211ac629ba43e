//! A process that ends the shutdown by sysrq if it is still going at a set time.
//!
//! The kernel can wait for dead storage long after the unit has stopped, even inside reboot(2).

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::host::manager::{self, Ending};

/// The hidden subcommand that leads to [`stand_by`].
pub const COMMAND: &str = "shutdown-backstop";
/// For each of sync and remount, which sysrq only starts.
const LOCAL_DISK_PATIENCE: Duration = Duration::from_secs(3);

pub struct Backstop(Child);

impl Backstop {
    pub(super) fn arm(ending: Ending, after: Duration) -> io::Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        // systemd's final kill spares a process whose name starts with @.
        command.arg0("@rebootd").args([COMMAND, &after.as_secs().to_string()]);
        command.args((ending == Ending::PowerOff).then_some("--power-off"));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    pub(super) fn disarm(mut self) -> io::Result<()> {
        self.0.kill()?;
        self.0.wait().map(drop)
    }
}

pub async fn stand_by(after: Duration, power_off: bool) -> io::Result<()> {
    let _ignored = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    manager::require_shutdown().await?;
    // Opened now, as /proc may be gone by then.
    let mut sysrq = File::options().write(true).open("/proc/sysrq-trigger")?;
    sleep(after.saturating_sub(LOCAL_DISK_PATIENCE * 2)).await;
    for sync_then_remount in [b"s", b"u"] {
        sysrq.write_all(sync_then_remount)?;
        sleep(LOCAL_DISK_PATIENCE).await;
    }
    sysrq.write_all(if power_off { b"o" } else { b"b" })
}
