//! Prints the effective settings as a configuration file.

use super::Config;
use super::keys::KEYS;

pub fn render(config: &Config) -> String {
    let mut effective = config.clone();
    effective.strategy = Some(config.effective_strategy());
    effective.lock.group = Some(config.group().name);
    effective.etcd.endpoints = config.etcd.urls().iter().filter_map(|url| url.parse().ok()).collect();

    let mut lines = Vec::new();
    if config.strategy.is_none() && config.etcd.endpoints.is_empty() {
        lines.push("# Only a default: a Kubernetes node, or a host that has used a lock, must say so itself.".into());
    }
    let mut current = "";
    for key in KEYS {
        let (section, name) = key.name.split_once('.').unwrap_or(("", key.name));
        if section != current {
            lines.push(format!("\n[{section}]"));
            current = section;
        }
        lines.push((key.show)(&effective).map_or(format!("# {name} is not set"), |value| format!("{name} = {value}")));
    }
    lines.join("\n")
}
