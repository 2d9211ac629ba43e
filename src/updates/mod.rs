//! The sources of reboots. Each has a file of its own, and a place in [`UPDATERS`] or [`TRIGGERS`].

mod annotation;
mod command;
pub mod files;
mod source;
mod update_engine;
mod uptime;

use anyhow::Context;
use futures::future::join_all;

pub use self::source::Observer;
use self::source::{Staged, UpdateSource};
use crate::config::Config;
use crate::host::identity;

/// Updaters have no settings, so their watches keep running across a reload. Restarting them could
/// miss a D-Bus signal.
const UPDATERS: [&dyn UpdateSource; 1] = [&update_engine::UpdateEngine];

const TRIGGERS: [&dyn UpdateSource; 4] = [
    &files::Files,
    &command::Command,
    &uptime::MaxUptime,
    &annotation::Annotation,
];

pub async fn watch_updaters(config: &Config, observer: &dyn Observer) {
    join_all(UPDATERS.map(|source| source.watch(config, observer))).await;
}

pub async fn watch_triggers(config: &Config, observer: &dyn Observer) {
    join_all(TRIGGERS.map(|source| source.watch(config, observer))).await;
}

pub async fn reread(config: &Config, observer: &dyn Observer) {
    // Updaters come last, as the lifecycle must know of an updater's file before it knows of its
    // update.
    for source in TRIGGERS.into_iter().chain(UPDATERS) {
        source.reread(config, observer).await;
    }
}

/// An update that the next boot will apply.
pub struct StagedUpdate {
    /// `None` if the updater has forgotten it.
    pub version: Option<String>,
}

pub async fn staged_update() -> anyhow::Result<Option<StagedUpdate>> {
    for updater in UPDATERS {
        if let Staged::Version(version) = updater.staged().await? {
            let version = Some(version).filter(|it| it != update_engine::FORGOTTEN_VERSION);
            return Ok(Some(StagedUpdate { version }));
        }
    }
    Ok(None)
}

/// Whether the next boot is to replace the running version.
#[derive(Debug, PartialEq, Eq)]
pub enum Replacement {
    /// No updater reports what is staged.
    Unknown,
    Nothing,
    /// The running version, which must be gone after the reboot.
    Of(String),
}

pub async fn replacement() -> anyhow::Result<Replacement> {
    let mut replacement = Replacement::Unknown;
    for updater in UPDATERS {
        match updater.staged().await? {
            Staged::Unknown => {}
            Staged::Nothing => replacement = Replacement::Nothing,
            Staged::Version(incoming) => {
                // An update to the same version is a reinstall, which cannot be told apart from a
                // rollback.
                let outgoing = identity::os_version()?.filter(|running| *running != incoming);
                return Ok(outgoing.map_or(Replacement::Nothing, Replacement::Of));
            }
        }
    }
    Ok(replacement)
}

/// Whether the host has booted the version that an update was to replace.
pub fn is_rolled_back(outgoing: &str) -> anyhow::Result<bool> {
    let running = identity::os_version()?
        .context("os-release gives no version, so a rollback cannot be ruled out")?;
    Ok(running == outgoing)
}
