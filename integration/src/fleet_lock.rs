//! Provides FleetLock servers that have one slot. If `AIRLOCK_BIN` names the real airlock program,
//! that program is used instead of the imitation of airlock.

use std::process::Command;

use serde_json::{Value, json};

use crate::process::Server;
use crate::{Etcd, Lab, eventually, fetch, web};

const HEADER: &str = "fleet-lock-protocol: true";

pub struct FleetLock {
    pub url: String,
    _real: Option<(Server, Etcd)>,
}

impl FleetLock {
    /// Starts a server that answers a lock request with 500 while another host holds the slot.
    pub fn like_airlock(lab: &Lab) -> Self {
        let Some(program) = std::env::var_os("AIRLOCK_BIN") else {
            return Self::stand_in(lab, (500, "failed_lock"), (200, ""));
        };
        let etcd = Etcd::start(lab, 1);
        let address = lab.address();
        let port = lab.new_port();
        let config = format!(
            "[service]\naddress = \"{address}\"\nport = {port}\ntls = false\n[etcd3]\nendpoints \
             = {:?}\n[lock]\ndefault_slots = 1\n",
            etcd.urls
        );
        let mut command = Command::new(program);
        command
            .args(["serve", "--config"])
            .arg(lab.write("airlock.toml", &config));
        let real = Some((Server::start(command, lab.path("airlock.log")), etcd));
        let server = Self {
            url: format!("http://{address}:{port}"),
            _real: real,
        };
        eventually("airlock answers", || server.unlock("nobody"));
        server
    }

    /// Starts a server that answers both lock and unlock with 423 while another host holds the
    /// slot.
    pub fn like_poseidon(lab: &Lab) -> Self {
        Self::stand_in(lab, (423, "lock_held"), (423, "lock_held"))
    }

    fn stand_in(lab: &Lab, to_lock: (u16, &'static str), to_unlock: (u16, &'static str)) -> Self {
        let mut holder = Value::Null;
        let url = web::serve(lab, move |head, body| {
            let client =
                serde_json::from_str::<Value>(body).unwrap_or_default()["client_params"].take();
            let is_free = holder.is_null() || holder == client["id"];
            let (status, kind) = match head.split(' ').take(2).collect::<Vec<_>>()[..] {
                _ if !head.contains(HEADER) => (400, "missing_header"),
                _ if client["group"] != "default" => (400, "unknown_group"),
                ["POST", "/v1/pre-reboot"] if is_free => {
                    holder = client["id"].clone();
                    (200, "")
                }
                ["POST", "/v1/steady-state"] if is_free => {
                    holder = Value::Null;
                    (200, "")
                }
                ["POST", "/v1/pre-reboot"] => to_lock,
                ["POST", "/v1/steady-state"] => to_unlock,
                _ => (404, "not_found"),
            };
            (
                status,
                json!({"kind": kind, "value": "says so"}).to_string(),
            )
        });
        Self { url, _real: None }
    }

    pub fn config(&self) -> String {
        format!(
            "fleet_lock.url = {:?}\nfleet_lock.interval = \"1s\"\n",
            self.url
        )
    }

    pub fn lock(&self, id: &str) -> bool {
        self.call("pre-reboot", id)
    }

    pub fn unlock(&self, id: &str) -> bool {
        self.call("steady-state", id)
    }

    fn call(&self, path: &str, id: &str) -> bool {
        let body = json!({"client_params": {"id": id, "group": "default"}}).to_string();
        fetch(
            "POST",
            &format!("{}/v1/{path}", self.url),
            &format!("{HEADER}\r\n"),
            &body,
        )
        .is_ok_and(|(status, _)| status == 200)
    }
}
