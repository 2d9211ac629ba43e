//! systemd-sysupdate, for the OS image and for system extensions.

use std::path::{Path, PathBuf};

use anyhow::Context;
use async_trait::async_trait;
use policy::updates::{Update, Version};
use serde::Deserialize;

use super::probe::{ask, is_running, rebooting_timer};
use super::source::{Booted, OwnReboots, UpdateSource};
use super::sysext::{self, Transfer};
use crate::host::{boot_loader, identity};

const PROGRAM: &str = "/usr/lib/systemd/systemd-sysupdate";
/// systemd makes such a link for as long as the service that installs updates runs. That has the second
/// name from version 262.
const SERVICE_MARKERS: [&str; 2] = [
    "/run/systemd/units/invocation:systemd-sysupdate.service",
    "/run/systemd/units/invocation:systemd-sysupdate-update.service",
];

pub struct Sysupdate;

#[async_trait(?Send)]
impl UpdateSource for Sysupdate {
    fn is_present(&self) -> bool {
        Path::new(PROGRAM).exists() && sysext::transfers().is_ok_and(|all| !all.is_empty())
    }

    fn watched_files(&self) -> Vec<PathBuf> {
        let transfers = sysext::transfers().unwrap_or_default();
        let links = transfers.into_iter().filter_map(|it| it.current_symlink);
        let markers = SERVICE_MARKERS.map(PathBuf::from);
        links.chain(markers).chain(boot_loader::choices()).collect()
    }

    async fn staged(&self) -> anyhow::Result<Option<Update>> {
        let transfers = sysext::transfers()?;
        let mut version = sysext::pending(&transfers)?;
        if transfers.iter().any(Transfer::is_for_os) {
            version.os = pending_image().await?;
        }
        let is_default = match &version.os {
            Some(image) => is_default(image).await?,
            None => None,
        };
        Ok(version.text().map(|text| Update {
            id: text.into(),
            is_default,
            version,
            ..Update::default()
        }))
    }

    async fn booted_version(&self) -> anyhow::Result<Version> {
        let transfers = sysext::transfers()?;
        let mut version = sysext::in_use(&transfers)?;
        if transfers.iter().any(Transfer::is_for_os) {
            version.os = identity::image_version()?;
        }
        Ok(version)
    }

    async fn verify_booted(&self, update: &Update) -> anyhow::Result<Booted> {
        let booted = self.booted_version().await?;
        Ok(Booted::the_update_if(
            booted.clone().with(&update.version) == booted,
            booted.text().unwrap_or("no version of it".to_owned()),
        ))
    }

    fn is_busy(&self) -> anyhow::Result<bool> {
        Ok(is_running(&["systemd-sysupdate"]))
    }

    async fn own_reboots(&self) -> anyhow::Result<Option<OwnReboots>> {
        rebooting_timer("systemd-sysupdate-reboot.timer").await
    }
}

/// The newest installed version of the OS image, if it is newer than the booted one.
async fn pending_image() -> anyhow::Result<Option<String>> {
    // Flatcar has a transfer that does nothing, and no version that `pending` could compare with.
    if identity::image_version()?.is_none() {
        return Ok(None);
    }
    // The exit code is 1 for both "no" and an error.
    let answer = ask(&[PROGRAM, "pending"]).await?;
    let newer = answer.lines.iter().find(|it| it.contains("is newer than"));
    if let Some(line) = newer.filter(|_| answer.exit_code() == Some(0)) {
        let version = line.split('\'').nth(1);
        let version = version.with_context(|| format!("{line:?} names no version"))?;
        return Ok(is_complete(version).await?.then(|| version.to_owned()));
    }
    let means_no = [
        "matches booted version",
        "is older than booted version",
        "Couldn't find any suitable installed versions",
    ];
    if means_no.iter().any(|words| answer.says(words)) {
        Ok(None)
    } else {
        Err(answer.unexpected())
    }
}

/// `pending` also counts a version of which only some transfers have arrived, and which cannot boot.
async fn is_complete(version: &str) -> anyhow::Result<bool> {
    #[derive(Deserialize)]
    struct Details {
        #[serde(default)]
        incomplete: bool,
    }

    let answer = ask(&[PROGRAM, "--offline", "--json=short", "list", version]).await?;
    // Before version 257, `pending` leaves such a version out.
    if answer.says("unrecognized option") {
        return Ok(true);
    }
    let details: Details = serde_json::from_str(&answer.success()?)
        .context("`systemd-sysupdate list` is not understood")?;
    Ok(!details.incomplete)
}

/// `None` if the boot loader does not tell. The comparison after the boot then finds out.
///
/// A failure is an error, as a reboot might then bring back an image that has failed and has tries left.
async fn is_default(version: &str) -> anyhow::Result<Option<bool>> {
    if !boot_loader::can_be_asked() {
        return Ok(None);
    }
    let entries = ask(&boot_loader::LIST_ENTRIES).await?.success()?;
    boot_loader::is_default(&entries, version)
}
