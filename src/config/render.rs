//! Prints the effective settings as a configuration file.

use super::Config;
use super::keys::{ETCD_CLUSTERS, GATES, HOOKS, Key, Table, WINDOWS};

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
    for key in Config::KEYS {
        let (section, name) = key.name.split_once('.').unwrap_or(("", key.name));
        if section != current {
            lines.push(format!("\n[{section}]"));
            current = section;
        }
        lines.push(line(key, name, &effective));
    }
    lines.extend(list(WINDOWS, &config.schedule.windows));
    lines.extend(list(GATES, &config.gates.custom));
    lines.extend(list(HOOKS, &config.hooks));
    lines.extend(list(ETCD_CLUSTERS, &config.gates.quorum.others));
    lines.join("\n")
}

fn list<T: Table>(name: &str, entries: &[T]) -> Vec<String> {
    let lines = |entry| {
        std::iter::once(format!("\n[[{name}]]")).chain(T::KEYS.iter().map(move |key| line(key, key.name, entry)))
    };
    entries.iter().flat_map(lines).collect()
}

fn line<T>(key: &Key<T>, name: &str, table: &T) -> String {
    (key.show)(table).map_or(format!("# {name} is not set"), |value| format!("{name} = {value}"))
}
