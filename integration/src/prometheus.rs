//! Runs a real Prometheus with the alerting rules that a test supplies.

use std::path::PathBuf;

use serde_json::json;

use crate::process::Server;
use crate::{Lab, servers};

pub struct Prometheus {
    pub url: String,
    rules: PathBuf,
    server: Server,
}

impl Prometheus {
    /// Each entry of `alerts` gives an alert's name and how long it stays pending before it fires.
    pub fn start(lab: &Lab, alerts: &[(&str, &str)]) -> Self {
        let address = format!("{}:{}", lab.address(), lab.new_port());
        let rules = lab.write("rules.json", &rules(alerts, &[]));
        let config = json!({"global": {"evaluation_interval": "1s"}, "rule_files": [rules]});
        let mut command = servers::command("prometheus");
        command
            .arg(format!("--web.listen-address={address}"))
            .arg("--storage.tsdb.path")
            .arg(lab.path("tsdb"));
        command
            .arg("--config.file")
            .arg(lab.write("prometheus.json", &config.to_string()));
        Self {
            url: format!("http://{address}"),
            rules,
            server: Server::start(command, lab.path("prometheus.log")),
        }
    }

    pub fn lint(lab: &Lab, metrics: &str) {
        crate::run(
            servers::command("sh")
                .args(["-c", "promtool check metrics <$0"])
                .arg(lab.write("metrics.txt", metrics)),
        )
        .ok();
    }

    pub fn resolve(&self, alerts: &[(&str, &str)], resolved: &[&str]) {
        std::fs::write(&self.rules, rules(alerts, resolved)).unwrap();
        self.server.signal("HUP");
    }
}

fn rules(alerts: &[(&str, &str)], resolved: &[&str]) -> String {
    let rule = |(name, pending): &(&str, &str)| json!({"alert": name, "for": pending, "expr": if resolved.contains(name) { "vector(0) > 0" } else { "vector(1)" }});
    json!({"groups": [{"name": "lab", "rules": alerts.iter().map(rule).collect::<Vec<_>>()}]})
        .to_string()
}
