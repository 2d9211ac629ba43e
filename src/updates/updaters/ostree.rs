//! ostree, and rpm-ostree, which stages its deployments through it.
//!
//! This reads the text of `ostree admin status`. Its JSON form needs ostree 2025.3, and
//! rpm-ostree's JSON can miss a lock.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use async_trait::async_trait;
use policy::updates::{Update, Version};

use super::probe::{ask, is_locked};
use super::source::{Booted, OwnReboots, UpdateSource};
use crate::sys::files::{optional, read_text};

pub const BOOTED_MARKER: &str = "/run/ostree-booted";
const STAGED_DEPLOYMENT: &str = "/run/ostree/staged-deployment";
/// Before ostree 2023.8, the lock was this file, and not a part of the staged deployment.
const OLD_LOCK_MARKER: &str = "/run/ostree/staged-deployment-locked";
const SYSROOT_LOCK: &str = "/ostree/lock";
/// ostree touches this folder whenever the list of deployments changes.
const DEPLOYMENTS: &str = "/ostree/deploy";
const SHORT_CHECKSUM_LENGTH: usize = 12;

pub struct Ostree;

#[derive(Debug, Default, PartialEq, Eq)]
struct Deployment {
    checksum: String,
    /// Tells apart deployments of one commit, which differ in their kernel arguments or `/etc`.
    serial: String,
    version: Option<String>,
    is_booted: bool,
    is_locked: bool,
}

/// The deployments in the order of the boot menu.
pub struct Deployments(Vec<Deployment>);

#[async_trait(?Send)]
impl UpdateSource for Ostree {
    fn is_present(&self) -> bool {
        Path::new(BOOTED_MARKER).exists()
    }

    fn watched_files(&self) -> Vec<PathBuf> {
        [STAGED_DEPLOYMENT, OLD_LOCK_MARKER, DEPLOYMENTS]
            .map(PathBuf::from)
            .into()
    }

    async fn staged(&self) -> anyhow::Result<Option<Update>> {
        let mut update = Deployments::read().await?.update()?;
        if let Some(update) = &mut update {
            update.is_locked |= Path::new(OLD_LOCK_MARKER).exists();
        }
        Ok(update)
    }

    async fn booted_version(&self) -> anyhow::Result<Version> {
        let name = Deployments::read().await?.booted()?.name();
        Ok(Version::of_os(Some(name)))
    }

    async fn verify_booted(&self, update: &Update) -> anyhow::Result<Booted> {
        Deployments::read().await?.verify_booted(update)
    }

    fn is_busy(&self) -> anyhow::Result<bool> {
        is_locked(SYSROOT_LOCK)
    }

    /// `rpm-ostree finalize-deployment` would do this too, but it also reboots.
    async fn finalize(&self) -> anyhow::Result<()> {
        if has_lock_command().await? {
            admin(&["lock-finalization", "--unlock"]).await?;
        }
        optional(fs::remove_file(OLD_LOCK_MARKER))
            .with_context(|| format!("cannot remove {OLD_LOCK_MARKER}"))?;
        Ok(())
    }

    async fn lock_again(&self) -> anyhow::Result<()> {
        // A deployment that is already in the boot menu, such as a rollback, has no lock.
        if !Path::new(STAGED_DEPLOYMENT).exists() {
            return Ok(());
        }
        if has_lock_command().await? {
            return admin(&["lock-finalization"]).await.map(drop);
        }
        fs::write(OLD_LOCK_MARKER, "").with_context(|| format!("cannot write {OLD_LOCK_MARKER}"))
    }

    async fn own_reboots(&self) -> anyhow::Result<Option<OwnReboots>> {
        const SETTINGS: &str = "/etc/rpm-ostreed.conf";
        let text = optional(read_text(SETTINGS)).context(SETTINGS)?;
        let applies = |line: &str| line.replace(' ', "") == "AutomaticUpdatePolicy=apply";
        let reboots = text.is_some_and(|text| text.lines().any(applies));
        Ok(reboots.then(|| OwnReboots {
            why: format!("{SETTINGS} has AutomaticUpdatePolicy=apply"),
            fix: "set AutomaticUpdatePolicy=stage there".to_owned(),
        }))
    }
}

/// Text that differs after any change to the deployments or their locks.
pub async fn fingerprint() -> anyhow::Result<String> {
    let status = admin(&["status"]).await?;
    Ok(format!("{status}{}", Path::new(OLD_LOCK_MARKER).exists()))
}

async fn has_lock_command() -> anyhow::Result<bool> {
    Ok(admin(&["--help"]).await?.contains("lock-finalization"))
}

async fn admin(arguments: &[&str]) -> anyhow::Result<String> {
    let words = [&["ostree", "admin"], arguments].concat();
    ask(&words).await?.success()
}

impl Deployments {
    async fn read() -> anyhow::Result<Self> {
        Ok(Self::parse(&admin(&["status"]).await?))
    }

    /// Each deployment starts with a line such as `* fedora 3c6d….0 (staged)`, and its details are
    /// indented further.
    pub fn parse(text: &str) -> Self {
        let mut deployments: Vec<Deployment> = Vec::new();
        for line in text.lines() {
            if let Some(version) = line.strip_prefix("    Version: ") {
                if let Some(deployment) = deployments.last_mut() {
                    deployment.version = Some(version.trim().to_owned());
                }
            } else if !line.starts_with("   ") {
                deployments.extend(Deployment::parse(line));
            }
        }
        Self(deployments)
    }

    fn booted(&self) -> anyhow::Result<&Deployment> {
        let booted = self.0.iter().find(|deployment| deployment.is_booted);
        booted.context("`ostree admin status` shows no booted deployment")
    }

    pub fn update(&self) -> anyhow::Result<Option<Update>> {
        let booted = self.booted()?;
        let next = self.0.first().filter(|first| !first.is_booted);
        Ok(next.map(|next| Update {
            // The serial may differ when the same commit is staged again, and that must not look
            // like a new update.
            id: if next.checksum == booted.checksum {
                next.full_id().into()
            } else {
                next.checksum.clone().into()
            },
            version: Version::of_os(Some(next.name())),
            is_locked: next.is_locked,
            ..Update::default()
        }))
    }

    fn verify_booted(&self, update: &Update) -> anyhow::Result<Booted> {
        let booted = self.booted()?;
        let is_the_update = *update.id == booted.checksum || *update.id == booted.full_id();
        Ok(Booted::the_update_if(is_the_update, booted.name()))
    }
}

impl Deployment {
    fn parse(line: &str) -> Option<Self> {
        let (marker, rest) = line.split_at_checked(2)?;
        let (checksum, serial) = rest.split_whitespace().nth(1)?.split_once('.')?;
        let is_checksum = checksum.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_checksum.then(|| Self {
            checksum: checksum.to_owned(),
            serial: serial.to_owned(),
            version: None,
            is_booted: marker == "* ",
            is_locked: rest.contains("(finalization locked)"),
        })
    }

    fn full_id(&self) -> String {
        format!("{}.{}", self.checksum, self.serial)
    }

    fn name(&self) -> String {
        let short_checksum = || self.checksum.chars().take(SHORT_CHECKSUM_LENGTH).collect();
        self.version.clone().unwrap_or_else(short_checksum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOTED: &str = "\
* fedora-coreos aa11.0
    Version: 42.20250705.3.0
    origin: <unknown origin type>
    GPG: Signature made Tue Jul 22 2025 using RSA key ID C8AC4916105EF944
  fedora-coreos 0099.0 (rollback)
    Version: 42.20250623.3.1
";

    fn update(first: &str) -> Option<Update> {
        let deployments = Deployments::parse(&format!("{first}{BOOTED}"));
        deployments.update().unwrap()
    }

    #[test]
    fn the_first_deployment_is_the_update_unless_it_is_the_booted_one() {
        assert_eq!(update(""), None);
        for (state, is_locked) in [
            ("staged", false),
            ("pending", false),
            ("finalization locked", true),
        ] {
            assert_eq!(
                update(&format!(
                    "  fedora-coreos bb22.1 ({state})\n    Version: 43.1\n"
                )),
                Some(Update {
                    id: "bb22".into(),
                    version: Version::of_os(Some("43.1".into())),
                    packages: Vec::new(),
                    package_versions: Vec::new(),
                    is_locked,
                    is_default: None,
                })
            );
        }
    }

    #[test]
    fn a_second_deployment_of_the_booted_commit_is_told_by_its_serial() {
        let new_arguments = update("  fedora-coreos aa11.1 (staged)\n").unwrap();
        let verdict = |status: &str| {
            Deployments::parse(status)
                .verify_booted(&new_arguments)
                .unwrap()
        };
        assert_eq!(verdict(BOOTED), Booted::Other("42.20250705.3.0".into()));
        assert_eq!(verdict("* fedora-coreos aa11.1\n"), Booted::TheUpdate);
    }

    #[test]
    fn a_status_with_no_booted_deployment_is_an_error() {
        for text in ["", "No deployments.\n", "  fedora bb22.0\n"] {
            assert!(Deployments::parse(text).update().is_err(), "{text}");
        }
    }
}
