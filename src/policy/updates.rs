//! Describes staged updates, and the versions that they lead from and to. The code that asks each
//! updater is in rebootd's `updates`.

use alloc::collections::BTreeMap;
use core::fmt;

use serde::{Deserialize, Serialize};

use super::ids::UpdateId;
use super::reason::list_up_to;
use crate::prelude::*;

/// A program that stages updates, as `trigger.updaters` names it. update_engine is not listed, as
/// it is always followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Updater {
    Zincati,
    Bootc,
    Ostree,
    Sysupdate,
    Apt,
    Dnf,
    Zypper,
    Nixos,
}

/// What an updater has installed, and a reboot would bring into use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Update {
    pub id: UpdateId,
    /// Only the parts of the host's version that the update changes.
    pub version: Version,
    /// The packages that asked for the reboot.
    pub packages: Vec<String>,
    /// The same with their versions, as in `libc6 2.41-12`, which hosts compare.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub package_versions: Vec<String>,
    /// A reboot would discard the update, unless it is unlocked first.
    pub is_locked: bool,
    /// Whether the boot loader would pick it, if the boot loader tells.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_default: Option<bool>,
}

/// Why a host must not reboot with an update as it stands. Each has the update's description.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpdateObstacle {
    /// The host has left it or failed to boot it, and a reboot would bring it back.
    WouldReturn(String),
    /// The reboot is for it, but the boot loader would pick another entry.
    WouldNotBoot(String),
}

pub type Updates = BTreeMap<Updater, Update>;

/// The version of a host's OS, and of each part that an updater replaces separately, such as a
/// system extension.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub os: Option<String>,
    pub parts: BTreeMap<String, String>,
}

/// What a host runs, and what it would run after a reboot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Versions {
    pub booted: Version,
    /// `None` if no staged update changes the version.
    pub staged: Option<String>,
    /// The packages that usually ask for a reboot, each with the version that the host has booted with.
    pub packages: Vec<String>,
}

const MAX_NAMED_PACKAGES: usize = 8;

impl Updater {
    /// Of the updaters that manage deployments, the one that knows the most comes first.
    pub const ALL: [Self; 8] = [
        Self::Zincati,
        Self::Bootc,
        Self::Ostree,
        Self::Sysupdate,
        Self::Apt,
        Self::Dnf,
        Self::Zypper,
        Self::Nixos,
    ];

    /// dnf compares the time of an installation with that of the boot. On a host with no hardware
    /// clock, it asks for a reboot again after one.
    pub fn may_ask_again(self) -> bool {
        self == Self::Dnf
    }

    /// These updaters all report the same staged deployment, so a host follows only one of them.
    pub fn manages_deployments(self) -> bool {
        matches!(self, Self::Zincati | Self::Bootc | Self::Ostree)
    }
}

impl fmt::Display for Updater {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

pub fn package_versions(updates: &Updates) -> Vec<String> {
    /// This keeps a host's record small. Only a few packages ever ask for a reboot.
    const MAX_PACKAGES: usize = 32;
    let all = updates.values().flat_map(|update| &update.package_versions);
    all.take(MAX_PACKAGES).cloned().collect()
}

impl UpdateId {
    /// Whether `other` is this update, or what is left of it after only some of its parts have
    /// booted. The ID of an update of several parts lists them, as [`Version::text`] does.
    pub fn covers(&self, other: &Self) -> bool {
        let is_own = |part| self.split(", ").any(|own| own == part);
        other.split(", ").all(is_own)
    }
}

impl Update {
    pub fn is_left_out_by_a_reboot(&self) -> bool {
        self.is_locked || self.is_default == Some(false)
    }

    /// Names the updater and what it has installed, for people.
    pub fn describe(&self, updater: Updater) -> String {
        let packages = list_up_to(MAX_NAMED_PACKAGES, &self.packages);
        match self.version.text() {
            _ if !packages.is_empty() => format!("{updater} ({packages})"),
            Some(version) => format!("{updater} ({version})"),
            None => updater.to_string(),
        }
    }
}

impl Version {
    pub fn of_os(os: Option<String>) -> Self {
        Self {
            os,
            ..Self::default()
        }
    }

    pub fn of_part(name: &str, version: Option<String>) -> Self {
        Self {
            os: None,
            parts: version
                .map(|version| (name.to_owned(), version))
                .into_iter()
                .collect(),
        }
    }

    /// This version, with each part that `changes` has replaced.
    pub fn with(mut self, changes: &Self) -> Self {
        self.os = changes.os.clone().or(self.os);
        self.parts.extend(changes.parts.clone());
        self
    }

    /// Such as `4081.2.0, kubernetes v1.32.3`. Hosts compare versions in this form.
    pub fn text(&self) -> Option<String> {
        let parts = self.parts.iter();
        let parts = parts.map(|(name, version)| format!("{name} {version}"));
        let all: Vec<_> = self.os.iter().cloned().chain(parts).collect();
        (!all.is_empty()).then(|| all.join(", "))
    }

    /// What the host will call its version once it has booted with `changes`. `None` if that is
    /// the same as now, as it is after most package updates.
    pub fn text_after(&self, changes: &Self) -> Option<String> {
        let after = self.clone().with(changes);
        after.text().filter(|_| after != *self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_staged_version_reads_as_the_booted_one_will() {
        let extension = |version: &str| Version::of_part("kubernetes", Some(version.into()));
        let booted = Version::of_os(Some("4081.2.0".into())).with(&extension("v1.32.2"));
        assert_eq!(
            booted.text_after(&extension("v1.32.3")).unwrap(),
            "4081.2.0, kubernetes v1.32.3"
        );
        assert_eq!(
            booted.text_after(&Version::of_os(Some("4152.2.0".into()))),
            Some("4152.2.0, kubernetes v1.32.2".into())
        );
        assert_eq!(booted.text_after(&extension("v1.32.2")), None);
        assert_eq!(booted.text_after(&Version::default()), None);
    }

    #[test]
    fn a_cause_names_the_packages_or_else_the_version() {
        let describe = |packages: usize, version: Option<&str>| {
            let update = Update {
                packages: (0..packages).map(|number| format!("p{number}")).collect(),
                version: Version::of_os(version.map(Into::into)),
                ..Update::default()
            };
            update.describe(Updater::Apt)
        };
        assert_eq!(describe(0, None), "apt");
        assert_eq!(describe(0, Some("13")), "apt (13)");
        assert_eq!(describe(1, None), "apt (p0)");
        assert_eq!(describe(2, Some("13")), "apt (p0, p1)");
        assert_eq!(
            describe(10, None),
            "apt (p0, p1, p2, p3, p4, p5, p6, p7 and 2 more)"
        );
    }

    #[test]
    fn three_updaters_report_the_same_deployment() {
        let managing: Vec<_> = Updater::ALL
            .into_iter()
            .filter(|it| it.manages_deployments())
            .collect();
        assert_eq!(
            managing,
            [Updater::Zincati, Updater::Bootc, Updater::Ostree]
        );
    }
}
