//! Runs a systemd unit as a hook.

use std::process::{Command, Stdio};

use anyhow::anyhow;

use crate::sys::{blocking, process};

/// A unit cannot be handed variables, so it may name this as its `EnvironmentFile`.
const ENVIRONMENT_FILE: &str = "/run/rebootd/hook.env";

/// Runs the unit, and returns when its start job ends. Dropping the future kills the unit's
/// processes.
pub async fn run(unit: &str, variables: &[(&str, String)]) -> anyhow::Result<()> {
    let quote = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"");
    let lines: String = variables
        .iter()
        .map(|(name, value)| format!("{name}=\"{}\"\n", quote(value)))
        .collect();
    std::fs::write(ENVIRONMENT_FILE, lines)
        .map_err(|error| anyhow!("{ENVIRONMENT_FILE}: {error}"))?;

    let mut starting = Starting(Some(unit));
    // Not `start`, which does nothing for a unit that has remained active since the last time.
    let ended = process::run(
        &["systemctl", "restart", "--", unit].map(str::to_owned),
        &[],
        &|_| {},
    )
    .await;
    starting.0 = None;
    ended?.success().map(drop)
}

struct Starting<'a>(Option<&'a str>);

impl Drop for Starting<'_> {
    fn drop(&mut self) {
        let Some(unit) = self.0.map(str::to_owned) else {
            return;
        };
        blocking::start_cleanup(move || {
            for action in [["stop", "--no-block"], ["kill", "--signal=KILL"]] {
                // The `kill` fails harmlessly if the `stop` has already ended the unit.
                let _ = Command::new("systemctl")
                    .args(action)
                    .args(["--", &unit])
                    .stderr(Stdio::null())
                    .status();
            }
        });
    }
}
