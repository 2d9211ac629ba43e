//! Provides a peer that follows locksmith's protocol. If `LOCKSMITH_BIN` names the real program,
//! that program acts as the peer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::process::run;
use crate::{Etcd, Host, Lab, Security, fetch};

pub const KEY: &str = "/coreos.com/updateengine/rebootlock/semaphore";
/// This command imitates locksmithd by writing and locking the file that names the host's reboot
/// coordinator.
const STAND_IN: &str = "/bin/sh -c 'mkdir -p /run/update-engine; cd /run/update-engine; \
    echo NAME=locksmithd >coordinator.conf; exec flock -n coordinator.conf sleep infinity'";

pub struct Locksmith {
    pub etcd: Etcd,
}

pub fn real_program() -> Option<PathBuf> {
    std::env::var_os("LOCKSMITH_BIN").map(PathBuf::from)
}

impl Locksmith {
    pub fn start(lab: &Lab) -> Self {
        Self {
            etcd: Etcd::start_with(lab, 1, Security::Plain, &["--enable-v2"]),
        }
    }

    /// Tries to take a slot for `id`, and returns whether that succeeded.
    pub fn lock(&self, id: &str) -> bool {
        self.change(&["lock", id], |counter| {
            let mut holders = holders_in(counter);
            let has_room =
                counter["semaphore"].as_i64() > Some(0) && !holders.iter().any(|it| it == id);
            holders.push(id.to_owned());
            holders.sort();
            has_room.then(|| (counter["semaphore"].as_i64().unwrap() - 1, holders))
        })
    }

    /// Frees the slot of `id`. Like locksmith, this finds the holder by binary search, so it can
    /// fail if the list of holders is not sorted.
    pub fn unlock(&self, id: &str) -> bool {
        self.change(&["unlock", id], |counter| {
            let mut holders = holders_in(counter);
            holders.remove(holders.binary_search(&id.to_owned()).ok()?);
            Some((counter["semaphore"].as_i64().unwrap() + 1, holders))
        })
    }

    fn change(
        &self,
        arguments: &[&str],
        change: impl Fn(&Value) -> Option<(i64, Vec<String>)>,
    ) -> bool {
        if let Some(program) = real_program() {
            return run(Command::new(program)
                .arg("-endpoint")
                .arg(&self.etcd.urls[0])
                .args(arguments))
            .succeeded();
        }
        self.put(
            "prevExist=false",
            &json!({"semaphore": 1, "max": 1, "holders": null}).to_string(),
        );
        let node = self.get(KEY)["node"].take();
        let counter: Value = serde_json::from_str(node["value"].as_str().unwrap()).unwrap();
        change(&counter).is_some_and(|(semaphore, holders)| {
            let changed =
                json!({"semaphore": semaphore, "max": counter["max"], "holders": holders});
            self.put(
                &format!("prevIndex={}", node["modifiedIndex"]),
                &changed.to_string(),
            )
        })
    }

    pub fn put(&self, condition: &str, value: &str) -> bool {
        let form = "content-type: application/x-www-form-urlencoded\r\n";
        let url = format!("{}/v2/keys{KEY}?{condition}", self.etcd.urls[0]);
        fetch("PUT", &url, form, &format!("value={value}"))
            .unwrap()
            .0
            < 300
    }

    fn get(&self, key_and_query: &str) -> Value {
        serde_json::from_str(
            &fetch(
                "GET",
                &format!("{}/v2/keys{key_and_query}", self.etcd.urls[0]),
                "",
                "",
            )
            .unwrap()
            .1,
        )
        .unwrap()
    }

    /// Returns every key and value in etcd's v2 store.
    pub fn keys(&self) -> BTreeMap<String, String> {
        let mut keys = BTreeMap::new();
        let mut nodes = vec![self.get("/?recursive=true")["node"].take()];
        while let Some(node) = nodes.pop() {
            nodes.extend(node["nodes"].as_array().into_iter().flatten().cloned());
            keys.extend(
                node["key"]
                    .as_str()
                    .zip(node["value"].as_str())
                    .map(|(key, it)| (key.into(), it.into())),
            );
        }
        keys
    }

    pub fn counter(&self) -> Value {
        self.keys()
            .get(KEY)
            .map_or(Value::Null, |value| serde_json::from_str(value).unwrap())
    }

    pub fn holders(&self) -> Vec<String> {
        holders_in(&self.counter())
    }

    /// Sets up a host to run locksmithd, with rebootd installed but not enabled. The host must not
    /// have booted yet.
    pub fn run_on(&self, host: &Host) {
        let program = real_program().map(|program| {
            host.write("/usr/lib/locksmith/locksmithd", "");
            crate::copy_program(program, host.path("/usr/lib/locksmith/locksmithd"));
            "/usr/lib/locksmith/locksmithd"
        });
        let unit = "[Unit]\nAfter=update-engine.service\n[Service]\nEnvironmentFile=/etc/flatcar/update.conf";
        let install = "[Install]\nWantedBy=multi-user.target";
        host.write(
            "/usr/lib/systemd/system/locksmithd.service",
            &format!(
                "{unit}\nExecStart={}\n{install}\n",
                program.unwrap_or(STAND_IN)
            ),
        );
        host.want("locksmithd.service");
        for unit in &crate::units::SHIPPED_UNITS {
            host.disable(unit);
        }
        self.configure(host);
    }

    pub fn configure(&self, host: &Host) {
        host.write(
            "/etc/flatcar/update.conf",
            &format!(
                "REBOOT_STRATEGY=etcd-lock\nLOCKSMITHD_ENDPOINT={}\n",
                self.etcd.urls[0]
            ),
        );
    }
}

fn holders_in(counter: &Value) -> Vec<String> {
    serde_json::from_value(counter["holders"].clone()).unwrap_or_default()
}
