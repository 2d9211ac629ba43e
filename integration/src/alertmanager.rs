//! Runs a real Alertmanager.

use serde_json::{Value, json};

use crate::process::Server;
use crate::{Lab, eventually, fetch, servers};

pub struct Alertmanager {
    pub url: String,
    _server: Server,
}

impl Alertmanager {
    pub fn start(lab: &Lab) -> Self {
        Self::start_with(lab, &[])
    }

    pub fn start_with(lab: &Lab, flags: &[&str]) -> Self {
        let address = format!("{}:{}", lab.address(), lab.new_port());
        let config = json!({"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]});
        let mut command = servers::command("prometheus-alertmanager");
        command
            .args([
                &format!("--web.listen-address={address}"),
                "--cluster.listen-address=",
            ])
            .args(flags)
            .arg("--storage.path")
            .arg(lab.path("alertmanager"))
            .arg("--config.file")
            .arg(lab.write("alertmanager.json", &config.to_string()));
        let url = format!("http://{address}");
        let server = Server::start(command, lab.path("alertmanager.log"));
        eventually("Alertmanager is ready", || {
            fetch("GET", &format!("{url}/-/ready"), "", "").is_ok_and(|(status, _)| status == 200)
        });
        Self {
            url,
            _server: server,
        }
    }

    /// Silences the alerts that have this label, as an operator would.
    pub fn silence(&self, name: &str, value: &str) {
        let silence = json!({
            "matchers": [{"name": name, "value": value, "isRegex": false}],
            "startsAt": "2020-01-01T00:00:00Z",
            "endsAt": "2100-01-01T00:00:00Z",
            "createdBy": "operator",
            "comment": "known",
        });
        self.request("POST", "silences", &silence.to_string());
    }

    /// `author: name=value` for the first matcher of each active silence, sorted.
    pub fn active_silences(&self) -> Vec<String> {
        let all = self.request("GET", "silences", "");
        let active =
            (all.as_array().unwrap().iter()).filter(|it| it["status"]["state"] == "active");
        let line = |it: &Value| {
            let [author, name, value] = ["/createdBy", "/matchers/0/name", "/matchers/0/value"]
                .map(|field| it.pointer(field).and_then(Value::as_str).unwrap());
            format!("{author}: {name}={value}")
        };
        let mut lines: Vec<_> = active.map(line).collect();
        lines.sort();
        lines
    }

    pub fn alert_count(&self) -> usize {
        self.alerts().len()
    }

    /// Those that are firing.
    pub fn alerts(&self) -> Vec<Value> {
        serde_json::from_value(self.request("GET", "alerts", "")).unwrap()
    }

    /// Ends every alert, as a restart does.
    pub fn forget_alerts(&self) {
        let end = |it: &Value| json!({"labels": it["labels"], "startsAt": it["startsAt"], "endsAt": jiff::Timestamp::now()});
        let ended: Vec<_> = self.alerts().iter().map(end).collect();
        self.post_alerts(&json!(ended));
    }

    /// Fires an alert with these labels, and tells whether a silence covers it.
    pub fn is_silenced(&self, labels: &Value) -> bool {
        self.post_alerts(&json!([{"labels": labels}]));
        let alert = self.alerts().into_iter().find(|it| it["labels"] == *labels);
        alert.unwrap()["status"]["state"] == "suppressed"
    }

    fn post_alerts(&self, alerts: &Value) {
        let url = format!("{}/api/v2/alerts", self.url);
        let answer = fetch(
            "POST",
            &url,
            "content-type: application/json\r\n",
            &alerts.to_string(),
        );
        assert_eq!(answer.unwrap().0, 200);
    }

    fn request(&self, method: &str, path: &str, body: &str) -> Value {
        let url = format!("{}/api/v2/{path}", self.url);
        let (status, body) =
            fetch(method, &url, "content-type: application/json\r\n", body).unwrap();
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }
}
