//! Runs a real Prometheus with the alerting rules that a test supplies.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::process::Server;
use crate::{Alertmanager, Lab, servers};

/// In minutes.
const USUAL_HISTORY: i64 = 90;

pub struct Prometheus {
    pub url: String,
    rules: PathBuf,
    config: PathBuf,
    server: Server,
}

impl Prometheus {
    /// Each entry of `alerts` gives an alert's name and how long it stays pending before it fires.
    /// An alert whose name ends in `Full` has the severity `critical`, and the others `warning`.
    pub fn start(lab: &Lab, alerts: &[(&str, &str)]) -> Self {
        Self::start_with_history(lab, alerts, USUAL_HISTORY)
    }

    /// It has had the metric `up` for only this many minutes, as after a restart with empty storage.
    pub fn start_with_history(lab: &Lab, alerts: &[(&str, &str)], minutes: i64) -> Self {
        let this = Self::start_with(lab, alerts, None, &json!({}), minutes);
        // The history is backfilled and has no alerts, so until the rules are first evaluated the
        // server looks like one that has run all that time and found nothing.
        for (name, _) in alerts {
            crate::eventually(&format!("Prometheus has the alert {name}"), || {
                this.has_data(&format!("ALERTS{{alertname={name:?}}}"))
            });
        }
        this
    }

    /// It wants the user `me`, with the password `test`.
    pub fn start_with_password(lab: &Lab) -> Self {
        let hash = "$2b$12$hNf2lSsxfm0.i4a.1kVpSOVyBCfIB51VRjgBUyv6kdnyTlgWj81Ay";
        Self::start_with(
            lab,
            &[],
            None,
            &json!({"basic_auth_users": {"me": hash}}),
            USUAL_HISTORY,
        )
    }

    /// It serves TLS only to clients that have a certificate from the lab's authority, and sends its
    /// alerts on with an external label.
    pub fn start_secure(lab: &Lab, alerts: &[(&str, &str)], alertmanager: &Alertmanager) -> Self {
        let identity = lab.authority.issue("prometheus", "lab", lab.address());
        let tls = json!({
            "cert_file": lab.write("prometheus.crt", &identity.certificate),
            "key_file": lab.write("prometheus.key", &identity.key),
            "client_ca_file": lab.path("ca.pem"),
            "client_auth_type": "RequireAndVerifyClientCert",
        });
        let mut this = Self::start_with(
            lab,
            alerts,
            Some(alertmanager),
            &json!({"tls_server_config": tls}),
            USUAL_HISTORY,
        );
        this.url = this.url.replace("http:", "https:");
        this
    }

    /// It scrapes these addresses each second.
    pub fn scraping(lab: &Lab, targets: &[String]) -> Self {
        let this = Self::start(lab, &[]);
        let jobs = json!([{"job_name": "rebootd", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}]);
        crate::eventually("Prometheus answers", || this.has_data("up"));
        std::fs::write(&this.config, json!({"scrape_configs": jobs}).to_string()).unwrap();
        this.server.signal("HUP");
        this
    }

    pub fn has_data(&self, query: &str) -> bool {
        let escaped = query
            .bytes()
            .map(|it| format!("%{it:02X}"))
            .collect::<Vec<_>>()
            .concat();
        let url = format!("{}/api/v1/query?query={escaped}", self.url);
        crate::fetch("GET", &url, "", "").is_ok_and(|(status, body)| {
            assert_ne!(status, 400, "{query}: {body}");
            body.contains("\"value\"")
        })
    }

    fn start_with(
        lab: &Lab,
        alerts: &[(&str, &str)],
        alertmanager: Option<&Alertmanager>,
        web: &Value,
        minutes_of_history: i64,
    ) -> Self {
        let port = lab.new_port();
        let address = format!("{}:{port}", lab.address());
        let write = |name: &str, text: &str| lab.write(&format!("prometheus-{port}-{name}"), text);
        let rules = write("rules.json", &rules(alerts, &[]));
        let targets = Vec::from_iter(alertmanager.map(|it| it.url.trim_start_matches("http://")));
        let config = json!({
            "global": {"evaluation_interval": "1s", "external_labels": {"cluster": "lab"}},
            "rule_files": [rules],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": targets}]}]},
        });
        let config = write("config.json", &config.to_string());
        let storage = lab.path(&format!("tsdb-{port}"));
        let now = jiff::Timestamp::now().as_second();
        let samples = (1..=minutes_of_history)
            .rev()
            .map(|minutes| format!("up 1 {}\n", now - 60 * minutes));
        let history = write("history.txt", &(samples.collect::<String>() + "# EOF\n"));
        let backfill = ["tsdb", "create-blocks-from", "openmetrics"];
        crate::run(
            servers::command("promtool")
                .args(backfill)
                .arg(history)
                .arg(&storage),
        )
        .ok();
        let mut command = servers::command("prometheus");
        command
            .arg(format!("--web.listen-address={address}"))
            .arg("--rules.alert.resend-delay=1s")
            .arg("--storage.tsdb.path")
            .arg(storage)
            .arg("--web.config.file")
            .arg(write("web.json", &web.to_string()))
            .arg("--config.file")
            .arg(&config);
        Self {
            url: format!("http://{address}"),
            rules,
            config,
            server: Server::start(command, lab.path(&format!("prometheus-{port}.log"))),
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
    let rule = |(name, pending): &(&str, &str)| json!({"alert": name, "for": pending, "labels": {"severity": if name.ends_with("Full") { "critical" } else { "warning" }}, "expr": if resolved.contains(name) { "vector(0) > 0" } else { "vector(1)" }});
    let scrapes = json!({"record": "up", "expr": "vector(1)"});
    json!({"groups": [{"name": "lab", "rules": alerts.iter().map(rule).chain([scrapes]).collect::<Vec<_>>()}]})
        .to_string()
}
