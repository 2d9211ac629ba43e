//! Generates the Ignition, Butane or cloud-init configuration that installs rebootd on a new host.

use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha512};

use super::{LOCKSMITHD, OPT_BINARY, OWN_BINARY, units};

/// Downloads under /var/lib, as /tmp and /run may forbid running programs.
const INSTALL_SCRIPT: &str = r#"folder=$(mktemp -d /var/lib/rebootd-download.XXXXXX)
trap 'rm -rf "$folder"' EXIT
curl --fail --silent --show-error --location --globoff --retry 10 --retry-connrefused --output "$folder/rebootd" "$1"
echo "$2  $folder/rebootd" | sha512sum --check
chmod 755 "$folder/rebootd"
"$folder/rebootd" install
"#;

pub struct Provision<'a> {
    pub url: &'a str,
    pub sha512: String,
    /// Each file's path on the host, and its text.
    pub settings: Vec<(String, String)>,
}

pub fn own_sha512() -> io::Result<String> {
    Ok(hex::encode(Sha512::digest(std::fs::read(OWN_BINARY)?)))
}

impl Provision<'_> {
    pub fn ignition(&self) -> Value {
        let mut config = self.common(
            |text| json!({"source": format!("data:;base64,{}", BASE64_STANDARD.encode(text))}),
        );
        config["ignition"] = json!({"version": "3.3.0"});
        config
    }

    /// Renders Butane in version 1.0.0 of the Flatcar variant, which translates to Ignition 3.3.
    pub fn butane(&self) -> io::Result<String> {
        let config = self.common(|text| json!({"inline": text}));
        Ok(format!(
            "variant: flatcar\nversion: 1.0.0\n{}",
            yaml(&config)?
        ))
    }

    /// Renders a cloud-config that writes the settings, and then has the binary install itself.
    pub fn cloud_init(&self) -> io::Result<String> {
        if !self.url.starts_with("http") {
            return Err(io::Error::other(
                "cloud-init fetches the binary with curl, so --url must be https or http",
            ));
        }
        let file = |(path, text): &(String, String)| json!({"path": path, "permissions": "0644", "content": text});
        // The URL and the hash are arguments, so the shell never reads them as code.
        let install = [
            "sh",
            "-ec",
            INSTALL_SCRIPT,
            "install-rebootd",
            self.url,
            &self.sha512,
        ];
        let mut config = json!({"runcmd": [install]});
        if !self.settings.is_empty() {
            config["write_files"] = self.settings.iter().map(file).collect();
        }
        Ok(format!("#cloud-config\n{}", yaml(&config)?))
    }

    fn common(&self, contents: impl Fn(&str) -> Value) -> Value {
        let file = |path: &str, mode: u32, contents| json!({"path": path, "mode": mode, "overwrite": true, "contents": contents});
        let binary = json!({"source": self.url, "verification": {"hash": format!("sha512-{}", self.sha512)}});
        let settings = self
            .settings
            .iter()
            .map(|(path, text)| file(path, 0o644, contents(text)));
        let files: Vec<_> = [file(OPT_BINARY, 0o755, binary)]
            .into_iter()
            .chain(settings)
            .collect();
        let own = units(Path::new(OPT_BINARY))
            .map(|(name, text)| json!({"name": name, "enabled": true, "contents": text}));
        let units: Vec<_> = own
            .into_iter()
            .chain([json!({"name": LOCKSMITHD, "mask": true})])
            .collect();
        json!({"storage": {"files": files}, "systemd": {"units": units}})
    }
}

pub fn yaml(value: &Value) -> io::Result<String> {
    // Folded lines would be hard to compare with the files that they came from.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    let text = serde_saphyr::to_string_with_options(value, options).map_err(io::Error::other)?;
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}
