//! Finds out which entry systemd-boot will pick at the next boot.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use serde::Deserialize;

use crate::sys::process;

pub const LIST_ENTRIES: [&str; 3] = ["bootctl", "list", "--json=short"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    version: Option<String>,
    /// `bootctl` has it from version 253.
    is_default: Option<bool>,
    tries_left: Option<u32>,
}

fn variable(name: &str) -> PathBuf {
    format!("/sys/firmware/efi/efivars/{name}-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f").into()
}

/// The files that `bootctl set-default` and `set-oneshot` write.
pub fn choices() -> [PathBuf; 2] {
    ["LoaderEntryDefault", "LoaderEntryOneShot"].map(variable)
}

/// Whether systemd-boot has booted this host, and `bootctl` is there and knows its default. With the default
/// `@saved`, `bootctl` takes the running entry for the saved one, which is wrong after a one-shot boot.
pub fn can_be_asked() -> bool {
    // The first four bytes are the variable's attributes.
    let value = |name| Some(fs::read(variable(name)).ok()?.get(4..)?.to_vec());
    let knows_default = value("LoaderEntrySelected")
        .is_some_and(|running| value("LoaderEntryLastBooted").is_none_or(|saved| saved == running));
    knows_default && process::find(LIST_ENTRIES[0]).is_some()
}

/// Whether the next boot is of `version`, by what [`LIST_ENTRIES`] has printed. `None` if that does not
/// tell, as where one kernel boots any image.
pub fn is_default(entries: &str, version: &str) -> anyhow::Result<Option<bool>> {
    let entries: Vec<Entry> =
        serde_json::from_str(entries).context("`bootctl list` is not understood")?;
    // Before mid-2024, `bootctl` did not know that the boot loader passes over an entry with no tries left.
    if entries
        .iter()
        .any(|it| it.is_default == Some(true) && it.tries_left == Some(0))
    {
        return Ok(None);
    }
    let of_version = entries
        .iter()
        .filter(|it| it.version.as_deref() == Some(version));
    Ok(of_version.filter_map(|it| it.is_default).max())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_entry_of_the_version_tells_whether_it_is_the_default() {
        let entries = r#"[
            {"id": "os_3.efi@rescue", "version": "3", "isDefault": false},
            {"id": "os_3.efi", "version": "3", "isDefault": true, "triesLeft": 1},
            {"id": "os_2.efi", "version": "2", "isDefault": false, "triesLeft": 0},
            {"id": "os_1.efi", "version": "1"},
            {"id": "auto-reboot-to-firmware-setup", "isDefault": false}
        ]"#;
        let answers = ["3", "2", "1", "4"].map(|version| is_default(entries, version).unwrap());
        assert_eq!(answers, [Some(true), Some(false), None, None]);
    }

    #[test]
    fn a_default_with_no_tries_left_is_not_believed() {
        let entries = r#"[{"version": "2", "isDefault": true, "triesLeft": 0}, {"version": "1", "isDefault": false}]"#;
        assert_eq!(is_default(entries, "2").unwrap(), None);
    }
}
