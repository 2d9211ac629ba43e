//! The updaters of `trigger.updaters`. Each has a file of its own, and a line in [`source`].

mod apt;
pub mod bootc;
mod dnf;
pub mod kernel;
mod nixos;
pub mod ostree;
mod probe;
mod rpm;
mod source;
pub mod sysext;
mod sysupdate;
mod watch;
pub mod zincati;
pub mod zypper;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use futures::future::join_all;
use policy::lifecycle::RebootPlan;
use policy::triggers::{Source, TriggerChange};
use policy::updates::{Updater, Updates, Version};

pub use self::source::{Booted, OwnReboots, UpdateSource};
use super::observer::Observer;
use crate::config::{Config, Updaters};
use crate::host::identity;

pub fn source(updater: Updater) -> &'static dyn UpdateSource {
    match updater {
        Updater::Zincati => &zincati::Zincati,
        Updater::Bootc => &bootc::Bootc,
        Updater::Ostree => &ostree::Ostree,
        Updater::Sysupdate => &sysupdate::Sysupdate,
        Updater::Apt => &apt::Apt,
        Updater::Dnf => &dnf::Dnf,
        Updater::Zypper => &zypper::Zypper,
        Updater::Nixos => &nixos::Nixos,
    }
}

/// The updaters that `"auto"` stands for on this host.
pub fn present() -> BTreeSet<Updater> {
    let found = Updater::ALL.into_iter();
    let (of_deployments, others): (Vec<_>, Vec<_>) = found
        .filter(|updater| source(*updater).is_present())
        .partition(|updater| updater.manages_deployments());
    of_deployments.into_iter().take(1).chain(others).collect()
}

pub fn followed(config: &Config) -> BTreeSet<Updater> {
    match &config.trigger.updaters {
        None => {
            // apt asks for reboots in that file alone, so a host that ignores the file ignores apt.
            let is_sentinel = |file: &PathBuf| file.ends_with("run/reboot-required");
            let follows_apt = config.trigger.files.iter().any(is_sentinel);
            present()
                .into_iter()
                .filter(|it| follows_apt || *it != Updater::Apt)
                .collect()
        }
        Some(Updaters::Auto) => present(),
        Some(Updaters::Listed(listed)) => listed.clone(),
    }
}

/// The updaters that a reboot must not interrupt.
pub fn awaited(config: &Config) -> BTreeSet<Updater> {
    if config.trigger.updaters.is_none() {
        present()
    } else {
        followed(config)
    }
}

pub(super) fn is_own_file(config: &Config, file: &Path) -> bool {
    let mut sources = followed(config).into_iter().map(source);
    sources.any(|source| source.owns_file(file))
}

pub(super) async fn watch(config: &Config, observer: &dyn Observer) {
    let followed = followed(config);
    for updater in Updater::ALL.into_iter().filter(|it| !followed.contains(it)) {
        observer.report(TriggerChange::Cleared(Source::Updater(updater)));
    }
    let interval = config.trigger.interval;
    let watches = (followed.iter()).map(|updater| watch::watch(*updater, interval, observer));
    let hold_zincati_back = async {
        if followed.contains(&Updater::Zincati) && !config.dry_run {
            zincati::refuse_its_reboots(interval, observer).await;
        }
    };
    tokio::join!(join_all(watches), hold_zincati_back);
}

/// Reports what each followed updater has staged. Fails if one cannot be read.
pub async fn reread(config: &Config, observer: &dyn Observer) -> anyhow::Result<()> {
    for updater in followed(config) {
        watch::report(updater, observer).await?;
    }
    Ok(())
}

/// The host's version, with the parts that the followed updaters replace.
pub async fn booted_version(config: &Config) -> anyhow::Result<Version> {
    let mut version = Version::of_os(identity::os_version()?);
    for updater in followed(config) {
        let parts = source(updater).booted_version().await;
        version = version.with(&parts.context(updater)?);
    }
    Ok(version)
}

pub async fn booted_packages(config: &Config) -> anyhow::Result<Vec<String>> {
    let mut packages = Vec::new();
    for updater in followed(config) {
        packages.extend(source(updater).booted_packages().await?);
    }
    Ok(packages)
}

/// The first awaited updater that is at work.
pub fn busy(config: &Config) -> anyhow::Result<Option<Updater>> {
    for updater in awaited(config) {
        if source(updater).is_busy().context(updater)? {
            return Ok(Some(updater));
        }
    }
    Ok(None)
}

/// Makes sure that the next boot has exactly the updates of `order` from this updater.
///
/// If the reboot does not follow, [`lock_again`] undoes this.
pub async fn prepare_reboot(updater: Updater, order: &RebootPlan) -> anyhow::Result<()> {
    const CHANGED: &str = "its staged update has changed since the last check";
    let source = source(updater);
    let staged = source.staged().await?;
    ensure!(order.allows(updater, staged.as_ref()), CHANGED);
    if order.updates.contains_key(&updater) && staged.is_some_and(|it| it.is_locked) {
        source.finalize().await?;
        // No updater can unlock one given update, so a newer one may have taken its place.
        let staged = source.staged().await?;
        ensure!(order.allows(updater, staged.as_ref()), CHANGED);
        let is_locked = staged.is_some_and(|it| it.is_locked);
        ensure!(!is_locked, "its update is still locked, and would be lost");
    }
    Ok(())
}

/// Undoes [`UpdateSource::hold`] for every updater.
pub fn release() {
    for updater in Updater::ALL {
        source(updater).release();
    }
}

/// Locks whatever the updater has staged, so that an unplanned reboot does not apply it.
pub async fn lock_again(updater: Updater) -> anyhow::Result<()> {
    let source = source(updater);
    if source.staged().await?.is_some_and(|it| !it.is_locked) {
        source.lock_again().await?;
    }
    source.resume().await
}

/// Describes the first of `updates` that the host has not booted.
pub async fn first_not_booted(updates: &Updates) -> anyhow::Result<Option<String>> {
    for (updater, update) in updates {
        let booted = source(*updater).verify_booted(update).await;
        if let Booted::Other(running) = booted.context(*updater)? {
            return Ok(Some(format!(
                "the update of {} did not boot: the host runs {running}",
                update.describe(*updater)
            )));
        }
    }
    Ok(None)
}
