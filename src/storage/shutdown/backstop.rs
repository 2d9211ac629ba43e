//! A process that ends the shutdown by sysrq if it is still going at a set time.
//!
//! The kernel can wait for dead storage long after the unit has stopped, even inside reboot(2).

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::host::systemctl::{self, Ending};
use crate::sys::procfs::{self, Pid};

/// The hidden subcommand that leads to [`stand_by`].
pub const COMMAND: &str = "shutdown-backstop";
/// The wait after each of the sync and the remount, because sysrq starts them but does not wait.
const LOCAL_DISK_TIMEOUT: Duration = Duration::from_secs(3);

/// As long as systemd itself gives a whole shutdown.
const SERVICE_TIMEOUT: Duration = Duration::from_mins(30);

pub struct Backstop(Option<Child>);

impl Backstop {
    /// Starts the backstop process. The delay `after` counts from when the processes in `awaits`
    /// end.
    pub(super) fn arm(ending: Ending, after: Duration, awaits: &[Pid]) -> io::Result<Self> {
        if ending == Ending::SoftReboot {
            // The backstop would survive a soft reboot, and then reset the running system.
            return Ok(Self(None));
        }
        let mut command = Command::new("/proc/self/exe");
        // systemd's final kill spares a process whose name starts with @.
        command
            .arg0("@rebootd")
            .args([COMMAND, &after.as_secs().to_string()])
            .args(awaits.iter().map(Pid::to_string));
        command.args((ending == Ending::PowerOff).then_some("--power-off"));
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .spawn()
            .map(Some)
            .map(Self)
    }

    pub(super) fn disarm(self) -> io::Result<()> {
        self.0.map_or(Ok(()), |mut child| {
            child.kill().and_then(|()| child.wait().map(drop))
        })
    }
}

pub async fn stand_by(after: Duration, awaits: &[Pid], power_off: bool) -> io::Result<()> {
    let _ignored = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    );
    systemctl::require_shutdown().await?;
    // Opened now, as /proc may be gone by then.
    let mut sysrq = File::options().write(true).open("/proc/sysrq-trigger")?;
    let began = Instant::now();
    while awaits.iter().copied().any(procfs::is_running) && began.elapsed() < SERVICE_TIMEOUT {
        sleep(Duration::from_secs(1)).await;
    }
    sleep(after.saturating_sub(LOCAL_DISK_TIMEOUT * 2)).await;
    for sync_then_remount in [b"s", b"u"] {
        sysrq.write_all(sync_then_remount)?;
        sleep(LOCAL_DISK_TIMEOUT).await;
    }
    sysrq.write_all(if power_off { b"o" } else { b"b" })
}
