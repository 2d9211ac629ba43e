//! Runs a systemd unit as a hook.

use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::process::Command;

use crate::sys::process;

/// A unit cannot be handed variables, so it may name this as its `EnvironmentFile`.
const ENVIRONMENT_FILE: &str = "/run/rebootd/hook.env";
const STOP_PATIENCE: Duration = Duration::from_secs(1);

/// Ends when its start job does. Dropping the future kills the unit's processes.
pub async fn run(unit: &str, variables: &[(&str, String)]) -> Result<(), String> {
    let quote = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"");
    let lines: String = variables.iter().map(|(name, value)| format!("{name}=\"{}\"\n", quote(value))).collect();
    std::fs::write(ENVIRONMENT_FILE, lines).map_err(|error| format!("{ENVIRONMENT_FILE}: {error}"))?;

    let mut starting = Starting(Some(unit));
    // Not `start`, which does nothing for a unit that has remained active since the last time.
    let ended = process::run(&["systemctl", "restart", "--", unit].map(str::to_owned), &[], &|_| {}).await;
    starting.0 = None;
    ended?.success().map(drop)
}

struct Starting<'a>(Option<&'a str>);

impl Drop for Starting<'_> {
    fn drop(&mut self) {
        let Some(unit) = self.0 else { return };
        for action in [["stop", "--no-block"], ["kill", "--signal=KILL"]] {
            let mut command = Command::new("systemctl");
            let Ok(mut child) = command.args(action).args(["--", unit]).stderr(Stdio::null()).spawn() else { return };
            // This blocks the whole daemon, and PID 1 can stall. tokio reaps a child that is left.
            let began = Instant::now();
            while matches!(child.try_wait(), Ok(None)) && began.elapsed() < STOP_PATIENCE {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
    }
}
