//! The arguments of the commands that can concern other hosts.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use jiff::Timestamp;

use crate::gates::window;
use crate::policy::ids::GateName;
use crate::policy::phase::Phase;

/// The hosts that a command is for. With none of these flags, it is for this host.
#[derive(Args, Default)]
#[group(id = "target", multiple = false)]
pub struct Target {
    /// The host with this name or machine ID; may be repeated
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub host: Vec<String>,
    /// Every host of this group
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub group: Option<String>,
    /// Every host
    #[arg(long)]
    pub all: bool,
}

impl Target {
    pub fn is_given(&self) -> bool {
        self.all || self.group.is_some() || !self.host.is_empty()
    }

    pub fn one(host: &str) -> Self {
        Self {
            host: vec![host.to_owned()],
            ..Self::default()
        }
    }
}

#[derive(Args)]
pub struct Why {
    /// Why, for the fleet's history
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

#[derive(Args)]
pub struct Waivers {
    /// Do not wait for a window; the slot, the other gates and the drain still apply
    #[arg(long)]
    now: bool,
    /// Waive this gate, once; may be repeated
    #[arg(long, value_name = "NAME")]
    skip_gate: Vec<String>,
}

impl Waivers {
    pub fn gates(&self) -> Vec<GateName> {
        let named = self.skip_gate.iter().map(Into::into);
        named.chain(self.now.then(|| window::NAME.into())).collect()
    }

    /// For the audit log.
    pub fn describe(&self) -> Option<String> {
        let flags = self
            .skip_gate
            .iter()
            .map(|gate| format!("--skip-gate {gate}"));
        let flags: Vec<_> = self
            .now
            .then(|| "--now".to_owned())
            .into_iter()
            .chain(flags)
            .collect();
        (!flags.is_empty()).then(|| flags.join(" "))
    }
}

#[derive(Args)]
pub struct Reboot {
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub waivers: Waivers,
    #[command(flatten)]
    pub why: Why,
    /// Follow this host, pod by pod, until it goes down; or follow other hosts until they are back
    #[arg(long)]
    pub wait: bool,
    /// Print the order and an estimate, and ask for nothing
    #[arg(long, requires = "target", conflicts_with = "wait")]
    pub dry_run: bool,
    /// Do not ask before rebooting more than one host
    #[arg(long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Cancel {
    #[command(flatten)]
    pub target: Target,
    /// Also after the reboot call; after the reboot, waive the return checks
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub why: Why,
}

#[derive(Subcommand)]
pub enum MaintenanceStep {
    /// Take a slot, pass the gates, drain the host, and keep it out through any reboots
    Start {
        /// This host of the fleet, in place of the one that runs the command
        #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        host: Option<String>,
        /// Shown to everyone who waits behind it
        #[arg(long, value_name = "TEXT")]
        reason: String,
        #[command(flatten)]
        waivers: Waivers,
        /// Return once the host is out
        #[arg(long)]
        wait: bool,
    },
    /// Run the return checks, uncordon the host, and free its slot
    End {
        /// This host of the fleet, in place of the one that runs the command
        #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        host: Option<String>,
        #[command(flatten)]
        why: Why,
        /// Return once the host is back in service
        #[arg(long)]
        wait: bool,
    },
}

impl MaintenanceStep {
    pub fn host(&self) -> Option<&str> {
        let (Self::Start { host, .. } | Self::End { host, .. }) = self;
        host.as_deref()
    }
}

#[derive(Args)]
pub struct Hosts {
    /// Only the hosts of this group
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,
    /// Only the hosts in this phase
    #[arg(long, value_name = "PHASE", value_parser = phase)]
    pub phase: Option<Phase>,
    /// Only the hosts that run this version of the OS or the kernel; 6.1 also matches 6.1.4
    #[arg(long, value_name = "VERSION")]
    pub version: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Keep the view up to date
    #[arg(long)]
    pub watch: bool,
}

#[derive(Args)]
pub struct History {
    #[command(flatten)]
    pub target: Target,
    /// Only what began within this time, like 7d, or since this date or moment
    #[arg(long, value_name = "WHEN", value_parser = since)]
    pub since: Option<Timestamp>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

fn phase(text: &str) -> anyhow::Result<Phase> {
    let names = Phase::ALL.map(|phase| phase.to_string());
    let index = names
        .iter()
        .position(|name| name.eq_ignore_ascii_case(text));
    (index.map(|index| Phase::ALL[index]))
        .ok_or_else(|| anyhow::anyhow!("the phases are {}", names.join(", ")))
}

/// A date or a time with no zone is in UTC, as the output is.
fn since(text: &str) -> Result<Timestamp, &'static str> {
    let ago = |age: Duration| Timestamp::now().checked_sub(age).ok();
    let in_utc = |time: jiff::civil::DateTime| jiff::tz::Offset::UTC.to_timestamp(time).ok();
    (humantime::parse_duration(&text.to_lowercase())
        .ok()
        .and_then(ago))
    .or_else(|| text.parse().ok())
    .or_else(|| text.parse().ok().and_then(in_utc))
    .ok_or(
        "it must be a duration like 7d, a date like 2026-03-01, or a moment like \
                2026-03-01T12:00:00Z",
    )
}
