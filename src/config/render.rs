//! Prints the effective settings as a configuration file, with the origin of each.

use super::keys::{ETCD_CLUSTERS, GATES, HOOKS, Key, Table, WEBHOOKS, WINDOWS};
use super::values::MASK;
use super::{Config, Loaded, Origin};
use crate::sys::text::printable;

impl Loaded {
    pub fn render(&self) -> String {
        let config = &self.config;
        let mut effective = config.clone();
        effective.strategy = Some(config.effective_strategy());
        // Near locksmith, "default" would name another semaphore than no group does.
        let is_near_locksmith = config.etcd.api.has_v2() || self.has_locksmiths_lock;
        effective.lock.group = effective.lock.group.or((!is_near_locksmith).then(|| config.group().name));
        effective.etcd.endpoints = config.etcd.urls().iter().filter_map(|url| url.parse().ok()).collect();

        let mut lines: Vec<_> =
            config.caveats().iter().map(|caveat| printable(&format!("# Note: {}.", caveat.message))).collect();
        if config.strategy.is_none() && !config.names_a_server() {
            lines.push(
                "# Only a default: a Kubernetes node, or a host that has used a lock, must say so itself.".into(),
            );
        }
        let mut current = "";
        for key in Config::KEYS {
            let (section, name) = key.name.split_once('.').unwrap_or(("", key.name));
            if section != current {
                lines.push(format!("\n[{section}]"));
                current = section;
            }
            lines.push(line(key, name, &effective) + &self.comment(key.name, 0));
        }
        lines.extend(self.list(WINDOWS, &config.schedule.windows));
        lines.extend(self.list(GATES, &config.gates.custom));
        lines.extend(self.list(HOOKS, &config.hooks));
        lines.extend(self.list(WEBHOOKS, &config.reporting.webhooks));
        lines.extend(self.list(ETCD_CLUSTERS, &config.gates.quorum.others));
        lines.join("\n")
    }

    fn list<T: Table>(&self, name: &str, entries: &[T]) -> Vec<String> {
        let lines = |(index, entry)| {
            let heading = format!("\n[[{name}]]{}", self.comment(name, index));
            // It would not load without its secret.
            let is_masked = T::KEYS.iter().any(|key| (key.show)(entry).is_some_and(|it| it.as_str() == Some(MASK)));
            let lines = std::iter::once(heading).chain(T::KEYS.iter().map(move |key| line(key, key.name, entry)));
            lines.map(
                move |line| if is_masked && !line.starts_with('#') { format!("# {}", line.trim_start()) } else { line },
            )
        };
        entries.iter().enumerate().flat_map(lines).collect()
    }

    /// Nothing for a default.
    fn comment(&self, key: &str, index: usize) -> String {
        let Some(Origin { file, variable, .. }) = self.origins.get(key).and_then(|all| all.get(index)) else {
            return String::new();
        };
        let variable = variable.as_ref().map(|name| format!("{name} in ")).unwrap_or_default();
        printable(&format!("  # from {variable}{}", file.display()))
    }
}

fn line<T>(key: &Key<T>, name: &str, table: &T) -> String {
    match (key.show)(table) {
        None => format!("# {name} is not set"),
        // As a comment, so that the output works where the secret still lies beneath it.
        Some(value) if value.as_str() == Some(MASK) => format!("# {name} = {value}"),
        Some(value) => format!("{name} = {value}"),
    }
}
