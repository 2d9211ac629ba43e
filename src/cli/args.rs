//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::shutdown::backstop;
use crate::storage;

/// Reboots a fleet of Linux hosts a few at a time: lock, drain, reboot, verify, release.
#[derive(Parser)]
#[command(name = "rebootd", version)]
pub struct Arguments {
    /// Read this file and FILE.d/*.toml, in place of /etc/rebootd.toml and its drop-ins
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the daemon in the foreground
    Run,
    /// Check the configuration and print it, with the origin of each value and secrets masked
    Config {
        /// Read the files of the system under this folder
        #[arg(long, value_name = "DIR")]
        root: Option<PathBuf>,
    },
    /// Show what this host and its group are doing
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Ask for a reboot of this host, with its slot and drain
    Reboot {
        /// Do not wait for a window; the slot, the other gates and the drain still apply
        #[arg(long)]
        now: bool,
        /// Waive this gate for this reboot; may be repeated
        #[arg(long, value_name = "NAME")]
        skip_gate: Vec<String>,
    },
    /// Call off this host's reboot
    Cancel {
        /// Also after the reboot call; after the reboot, waive the return checks
        #[arg(long)]
        force: bool,
    },
    /// Stop the group's reboots; hosts that have not committed give their slots back
    Pause {
        /// Shown in every host's status
        #[arg(long)]
        reason: Option<String>,
        /// Pause every group
        #[arg(long, conflicts_with = "group")]
        all: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Lift the group's pause
    Resume {
        /// Lift the pause that `pause --all` set
        #[arg(long, conflicts_with = "group")]
        all: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Override how many of the group's hosts may reboot at once
    SetMax {
        /// A number, or "default" to go by the hosts' lock.max again
        #[arg(value_name = "N", value_parser = limit, allow_negative_numbers = true)]
        max: Limit,
        #[command(flatten)]
        scope: Scope,
    },
    /// Free the slot of a host that will not free it itself
    Unlock {
        /// The holder's name, machine ID or boot ID
        host: String,
        /// Do not ask, even if the host may be rebooting
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Release network storage, if the host is shutting down; rebootd-shutdown.service runs this
    Shutdown {
        /// Print the plan and change nothing; this works at any time
        #[arg(long)]
        dry_run: bool,
        /// Report the last shutdown and get ready for the next; the unit's start runs this
        #[arg(long, conflicts_with = "dry_run")]
        prepare: bool,
    },
    #[command(name = storage::ACTION_COMMAND, hide = true)]
    ShutdownAction { action: String },
    #[command(name = backstop::COMMAND, hide = true)]
    ShutdownBackstop {
        seconds: u64,
        awaits: Vec<storage::Pid>,
        #[arg(long)]
        power_off: bool,
    },
}

#[derive(Args)]
pub struct Scope {
    /// This group, in place of lock.group
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub group: Option<String>,
}

/// `None` lifts the override.
#[derive(Clone)]
pub struct Limit(pub Option<u32>);

fn limit(text: &str) -> Result<Limit, &'static str> {
    if text.eq_ignore_ascii_case("default") {
        return Ok(Limit(None));
    }
    text.parse().map(|max| Limit(Some(max))).map_err(|_| "it must be a whole number from 0, or \"default\"")
}
