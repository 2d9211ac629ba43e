//! A Flatcar configuration that puts rebootd on a new host.

use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{LOCKSMITHD, OPT_BINARY, OWN_BINARY, units};
use crate::sys::text::hex;

pub struct Provision<'a> {
    pub url: &'a str,
    pub sha512: String,
    /// Each file's path on the host, and its text.
    pub settings: Vec<(String, String)>,
}

pub fn own_sha512() -> io::Result<String> {
    Ok(hex(ring::digest::digest(&ring::digest::SHA512, &std::fs::read(OWN_BINARY)?).as_ref()))
}

impl Provision<'_> {
    pub fn ignition(&self) -> Value {
        let mut config =
            self.common(|text| json!({"source": format!("data:;base64,{}", BASE64_STANDARD.encode(text))}));
        config["ignition"] = json!({"version": "3.3.0"});
        config
    }

    /// Flatcar's 1.0.0 is the variant that becomes Ignition 3.3.
    pub fn butane(&self) -> String {
        format!("variant: flatcar\nversion: 1.0.0{}", yaml(&self.common(|text| json!({"inline": text})), 0))
    }

    fn common(&self, contents: impl Fn(&str) -> Value) -> Value {
        let file = |path: &str, mode: u32, contents| json!({"path": path, "mode": mode, "overwrite": true, "contents": contents});
        let binary = json!({"source": self.url, "verification": {"hash": format!("sha512-{}", self.sha512)}});
        let settings = self.settings.iter().map(|(path, text)| file(path, 0o644, contents(text)));
        let files: Vec<_> = [file(OPT_BINARY, 0o755, binary)].into_iter().chain(settings).collect();
        let own =
            units(Path::new(OPT_BINARY)).map(|(name, text)| json!({"name": name, "enabled": true, "contents": text}));
        let units: Vec<_> = own.into_iter().chain([json!({"name": LOCKSMITHD, "mask": true})]).collect();
        json!({"storage": {"files": files}, "systemd": {"units": units}})
    }
}

/// What follows a key's colon. It needs no more of YAML than the values above use.
fn yaml(value: &Value, depth: usize) -> String {
    let line = format!("\n{}", "  ".repeat(depth));
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| format!("{line}{key}:{}", yaml(value, depth + 1))).collect()
        }
        Value::Array(items) => {
            items.iter().map(|item| format!("{line}- {}", yaml(item, depth + 1).trim_start())).collect()
        }
        Value::String(text) if suits_a_block(text) => {
            let lines = text.lines().map(|it| if it.is_empty() { "\n".to_owned() } else { format!("{line}{it}") });
            format!(" |{}", lines.collect::<String>())
        }
        Value::String(text) => {
            let escape = |c: char| {
                if is_plain(c) && !"\"\\".contains(c) { c.to_string() } else { format!("\\U{:08x}", u32::from(c)) }
            };
            format!(
                " \"{}\"",
                text.split('\n').map(|it| it.chars().map(escape).collect()).collect::<Vec<String>>().join("\\n")
            )
        }
        other => format!(" {other}"),
    }
}

/// A literal block takes its indent from its first line, and ends with exactly one line break.
fn suits_a_block(text: &str) -> bool {
    let has_plain_ends = !text.starts_with(char::is_whitespace) && text.strip_suffix('\n') == Some(text.trim_end());
    has_plain_ends && text.chars().all(|c| c == '\n' || is_plain(c))
}

/// YAML takes the others for line breaks, or refuses them.
fn is_plain(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}
