//! apt and dpkg, whose packages ask for a reboot in `/run/reboot-required`, or bring a new kernel.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Context;
use async_trait::async_trait;
use policy::updates::{Update, Version};
use rustix::fs::{FlockOperation, fcntl_lock};

use super::kernel;
use super::ostree::BOOTED_MARKER;
use super::probe::{ask, is_locked};
use super::source::{Booted, OwnReboots, REBOOT_REQUIRED, UpdateSource, is_same_file};
use crate::host::identity;
use crate::sys::file_watch::modification_time;
use crate::sys::files::{optional, read_text};

const PACKAGES: &str = "/run/reboot-required.pkgs";
const USUAL_PACKAGES: [&str; 9] = [
    "amd64-microcode",
    "apparmor",
    "dbus",
    "dbus-broker",
    "intel-microcode",
    "libc6",
    "libssl[0-9]*",
    "linux-base",
    "systemd",
];
const DATABASE: &str = "/var/lib/dpkg/status";
/// In the order in which dpkg's frontends must take them.
const LOCKS: [&str; 2] = ["/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock"];

thread_local! {
    /// The [`LOCKS`], from just before the reboot call. Closing any descriptor of a file drops the
    /// process's lock on it, so they must not be opened again while they are held.
    static HELD: RefCell<Vec<File>> = RefCell::default();
}

pub struct Apt;

#[async_trait(?Send)]
impl UpdateSource for Apt {
    /// A host that boots ostree deployments may have dpkg, but cannot be updated with it.
    fn is_present(&self) -> bool {
        Path::new("/etc/debian_version").exists()
            && Path::new(LOCKS[1]).exists()
            && !Path::new(BOOTED_MARKER).exists()
    }

    fn watched_files(&self) -> Vec<PathBuf> {
        [REBOOT_REQUIRED, PACKAGES, DATABASE]
            .map(PathBuf::from)
            .into()
    }

    async fn staged(&self) -> anyhow::Result<Option<Update>> {
        let touched = optional(modification_time(REBOOT_REQUIRED)).context(REBOOT_REQUIRED)?;

        let list = optional(read_text(PACKAGES)).context(PACKAGES)?;
        let list = list.unwrap_or_default();
        let packages: BTreeSet<_> = list
            .split_whitespace()
            .filter(|_| touched.is_some())
            .collect();
        // Only a hook of unattended-upgrades asks for a reboot for a kernel, so the images are read too.
        // A newer one from before the boot is one that the host is meant not to run.
        let mut images = kernel::images()?;
        images.retain(|it| it.is_newer_than_the_boot);
        let mut releases = Vec::new();
        for image in images {
            releases.extend(is_set_up(&image.file).await?.then_some(image.release));
        }
        let running = identity::kernel();
        let newest = kernel::newest_of_flavour(&running, releases.iter().map(String::as_str));
        if touched.is_none() && newest == running {
            return Ok(None);
        }
        // A kernel is compared by its release, and the list keeps those that have been superseded.
        let is_kernel = |name: &&str| name.starts_with("linux-image-") || name.contains("-kernel-");
        let others: Vec<_> = packages
            .iter()
            .copied()
            .filter(|it| !is_kernel(it))
            .collect();
        Ok(Some(Update {
            id: format!("{} {newest}", touched.unwrap_or_default()).into(),
            version: kernel::installed(newest),
            package_versions: names_and_versions(installed(&others).await?),
            packages: packages.iter().map(ToString::to_string).collect(),
            ..Update::default()
        }))
    }

    async fn booted_version(&self) -> anyhow::Result<Version> {
        Ok(kernel::running())
    }

    async fn booted_packages(&self) -> anyhow::Result<Vec<String>> {
        let booted = identity::boot_time().as_second();
        let mut packages = installed(&USUAL_PACKAGES).await?;
        packages.retain(|it| it.installed < booted);
        Ok(names_and_versions(packages))
    }

    async fn verify_booted(&self, update: &Update) -> anyhow::Result<Booted> {
        Ok(kernel::verify_booted(update))
    }

    fn is_busy(&self) -> anyhow::Result<bool> {
        let is_held_here = HELD.with_borrow(|held| !held.is_empty());
        Ok(!is_held_here && (is_locked(LOCKS[0])? || is_locked(LOCKS[1])?))
    }

    fn hold(&self) -> anyhow::Result<()> {
        let take = |file: &&str| {
            let opened = File::options().create(true).append(true).open(file);
            let opened = opened.with_context(|| format!("cannot open {file}"))?;
            fcntl_lock(&opened, FlockOperation::NonBlockingLockExclusive)
                .with_context(|| format!("it is at work, and holds {file}"))?;
            Ok(opened)
        };
        if HELD.with_borrow(Vec::is_empty) {
            HELD.set(LOCKS.iter().map(take).collect::<anyhow::Result<_>>()?);
        }
        Ok(())
    }

    fn release(&self) {
        HELD.take();
    }

    fn owns_file(&self, file: &Path) -> bool {
        is_same_file(file, REBOOT_REQUIRED)
    }

    async fn own_reboots(&self) -> anyhow::Result<Option<OwnReboots>> {
        const KEY: &str = "Unattended-Upgrade::Automatic-Reboot";
        let query = ["apt-config", "shell", "REBOOTS", &format!("{KEY}/b")];
        let reboots = ask(&query).await?.success()?.trim() == "REBOOTS='true'";
        Ok(reboots.then(|| OwnReboots {
            why: format!("{KEY} is on"),
            fix: "set it to \"false\" in /etc/apt/apt.conf.d".to_owned(),
        }))
    }
}

struct Package {
    name_and_version: String,
    /// When, in seconds since the epoch.
    installed: i64,
}

/// Those of the packages that are installed and configured. A name may be a pattern.
async fn installed(names: &[&str]) -> anyhow::Result<Vec<Package>> {
    const FORMAT: &str =
        "--showformat=${db:Status-Status} ${db-fsys:Last-Modified} ${Package} ${Version}\\n";
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let answer = ask(&[&["dpkg-query", "--show", FORMAT, "--"], names].concat()).await?;
    // It exits with 1 if it does not know one of them.
    if !matches!(answer.exit_code(), Some(0 | 1)) {
        return Err(answer.unexpected());
    }
    let package = |line: &String| {
        let (status, rest) = line.split_once(' ')?;
        let (time, name_and_version) = rest.split_once(' ')?;
        let is_configured = status == "installed" || status.starts_with("triggers-");
        is_configured.then(|| Package {
            name_and_version: name_and_version.to_owned(),
            installed: time.parse().unwrap_or(i64::MAX),
        })
    };
    Ok(answer.lines.iter().filter_map(package).collect())
}

/// A package of several architectures is listed once.
fn names_and_versions(packages: Vec<Package>) -> Vec<String> {
    let unique: BTreeSet<_> = packages.into_iter().map(|it| it.name_and_version).collect();
    unique.into_iter().collect()
}

/// A kernel whose package has failed, as on a full `/boot`, may have no initrd and no boot entry.
async fn is_set_up(image: &str) -> anyhow::Result<bool> {
    let answer = ask(&["dpkg-query", "--search", image]).await?;
    let owner = answer
        .lines
        .iter()
        .find_map(|line| line.strip_suffix(image)?.strip_suffix(": "));
    match owner {
        Some(package) => Ok(!installed(&[package]).await?.is_empty()),
        None => Ok(true),
    }
}
