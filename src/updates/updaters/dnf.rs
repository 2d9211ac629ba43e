//! dnf, versions 4 and 5, which is asked with `dnf needs-restarting`.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use policy::updates::{Update, Version};

use super::kernel;
use super::ostree::BOOTED_MARKER;
use super::probe::ask;
use super::rpm::{self, Package, names_and_versions, query};
use super::source::{Booted, OwnReboots, UpdateSource};
use crate::host::identity;
use crate::sys::files::read_text;
use crate::sys::{digest, process};

/// The usual ones, for a host whose running kernel is of no package.
const KERNEL_PACKAGES: [&str; 2] = ["kernel", "kernel-core"];
const USUAL_PACKAGES: [&str; 7] = [
    "dbus",
    "dbus-broker",
    "dbus-daemon",
    "glibc",
    "linux-firmware",
    "microcode_ctl",
    "systemd",
];
const YES: &str = "Reboot is required";
const AUTOMATIC_SETTINGS: &str = "/etc/dnf/automatic.conf";

pub struct Dnf;

#[async_trait(?Send)]
impl UpdateSource for Dnf {
    /// A host that boots ostree deployments may have dnf, but cannot be updated with it.
    fn is_present(&self) -> bool {
        process::find("dnf").is_some() && !Path::new(BOOTED_MARKER).exists()
    }

    /// Asking dnf changes its other files, which would make it be asked without end.
    fn watched_files(&self) -> Vec<PathBuf> {
        rpm::LOCKS.map(PathBuf::from).into()
    }

    /// rpm 6.0 opens its lock for writing even for a query.
    fn touches_watched_files(&self) -> bool {
        true
    }

    async fn staged(&self) -> anyhow::Result<Option<Update>> {
        // dnf 5 also reads the repositories' advisories, and would fail if a mirror is down. The exit code
        // is 1 for both "yes" and an error, such as an empty cache.
        let mut answer = ask(&["dnf", "--cacheonly", "needs-restarting", "-r"]).await?;
        if answer.exit_code() != Some(0) && !answer.says(YES) {
            answer = ask(&["dnf", "--disablerepo=*", "needs-restarting", "-r"]).await?;
        }
        match answer.exit_code() {
            Some(0) => return Ok(None),
            Some(1) if answer.says(YES) => {}
            _ => return Err(answer.unexpected()),
        }
        let lines = answer.lines.iter();
        let packages: Vec<_> = lines.filter_map(|it| it.strip_prefix("  * ")).collect();
        let mut installed = query(&[&["--all"], &packages[..]].concat()).await?;
        installed.sort();
        // With a wrong clock, dnf may list more packages after the reboot, but none that is newer.
        let newest = installed
            .last()
            .map(|it| format!("{} {} {}", it.installed, it.name, it.version));
        // A kernel is compared by its release.
        installed.retain(|it| !it.is_kernel());
        Ok(Some(Update {
            id: digest::sha256(&newest.unwrap_or_default()).into(),
            version: kernel::installed(&newest_kernel(&packages).await?),
            packages: packages.iter().map(ToString::to_string).collect(),
            package_versions: names_and_versions(&installed),
            ..Update::default()
        }))
    }

    async fn booted_version(&self) -> anyhow::Result<Version> {
        Ok(kernel::running())
    }

    async fn booted_packages(&self) -> anyhow::Result<Vec<String>> {
        let mut packages = query(&[&["--all"], &USUAL_PACKAGES[..]].concat()).await?;
        packages.retain(Package::was_installed_before_boot);
        Ok(names_and_versions(&packages))
    }

    /// dnf compares installation times with the boot time, so it is content with the old kernel.
    async fn verify_booted(&self, update: &Update) -> anyhow::Result<Booted> {
        Ok(kernel::verify_booted(update))
    }

    fn is_busy(&self) -> anyhow::Result<bool> {
        rpm::is_busy()
    }

    async fn own_reboots(&self) -> anyhow::Result<Option<OwnReboots>> {
        let reboots = |line: &str| line.replace(' ', "").starts_with("reboot=when-");
        let is_on = read_text(AUTOMATIC_SETTINGS).is_ok_and(|text| text.lines().any(reboots));
        Ok(is_on.then(|| OwnReboots {
            why: format!("{AUTOMATIC_SETTINGS} lets dnf-automatic reboot"),
            fix: "set reboot = never there".to_owned(),
        }))
    }
}

/// The release that should boot, if one of the `asking` packages is a kernel. A host may have kernels
/// of several packages, such as `kernel-uek` or `kernel-rt`, and stays with that of the running one.
async fn newest_kernel(asking: &[&str]) -> anyhow::Result<String> {
    let running = identity::kernel();
    if !asking.iter().any(|name| name.starts_with("kernel")) {
        return Ok(running);
    }
    let image = format!("{}/{running}/vmlinuz", kernel::MODULES_FOLDER);
    let owner = query(&["--file", &image]).await.unwrap_or_default().pop();
    let names = owner
        .as_ref()
        .map_or(KERNEL_PACKAGES.to_vec(), |it| vec![&*it.name]);
    // Such as `+rt` or `+64k`.
    let variant = owner
        .as_ref()
        .and_then(|it| running.strip_prefix(&it.version))
        .unwrap_or_default();
    let installed = query(&[&["--all"], &names[..]].concat()).await?;
    let releases: Vec<_> = installed
        .iter()
        .map(|it| format!("{}{variant}", it.version))
        .collect();
    Ok(kernel::newest(&running, releases.iter().map(String::as_str)).to_owned())
}
