//! Records what etcd, the API and the hosts themselves show. It takes no daemon's word.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, RwLock};
use std::time::{Duration, Instant};

use lab::{Etcd, Kubernetes, Lab};
use serde_json::{Value, json};

use crate::site::{BOOT_ID, GATE};

#[derive(Clone, Debug)]
pub enum Fact {
    Fault(#[expect(dead_code, reason = "it is read through Debug")] String),
    Trigger {
        boot: String,
    },
    /// A host has accepted a request for a reboot, in this boot.
    Request {
        host: String,
        boot: String,
    },
    /// An operator has tried to cancel the host's reboot.
    Cancel {
        host: String,
    },
    /// A host is at rest in this boot.
    Rest {
        boot: String,
    },
    /// A host has said this, and nothing else, for a long time.
    LongWait(String),
    /// Each version of the group's record.
    Record(Value),
    /// Noted while the call waits. `None` where the server could not be asked.
    Call {
        boot: String,
        gate_open: bool,
        committed: Option<bool>,
        drained: Option<bool>,
    },
    /// The slot taken in `boot` has gone, and its Node then showed this boot ID.
    Release {
        boot: String,
        was_committed: bool,
        node_shows: Option<String>,
    },
    /// Whether an administrator's cordon was still there.
    Cordon(bool),
}

pub struct Recorder {
    facts: Mutex<Vec<Fact>>,
    /// What each host last said, and since when.
    standings: Mutex<BTreeMap<String, (String, Instant)>>,
    cluster: Arc<RwLock<Kubernetes>>,
    /// Everything up to it is recorded, and so may be compacted.
    pub revision: Mutex<i64>,
    url: Mutex<String>,
}

/// Three times the longest that a request may take.
const LONG: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug)]
pub enum Store {
    Etcd,
    Kubernetes,
}

impl Store {
    /// The etcd key whose value has the group's record in it.
    fn key(self) -> &'static str {
        match self {
            Self::Etcd => "/rebootd/groups/default/record",
            Self::Kubernetes => "/registry/configmaps/rebootd/group-default",
        }
    }
}

/// The API server stores a ConfigMap as protobuf, in which the record's JSON stands as it is.
fn record_in(value: &str) -> Value {
    let start = value.find(r#"{"version":1,"holders""#).expect(value);
    let mut values = serde_json::Deserializer::from_str(&value[start..]).into_iter();
    values.next().unwrap().unwrap()
}

impl Fact {
    /// A server that it needed could not be asked.
    pub fn is_partial(&self) -> bool {
        matches!(
            self,
            Self::Call {
                committed: None,
                ..
            } | Self::Call { drained: None, .. }
                | Self::Release {
                    node_shows: None,
                    ..
                }
        )
    }
}

impl Recorder {
    pub fn start(
        lab: &Lab,
        etcd: &Etcd,
        store: Store,
        cluster: &Arc<RwLock<Kubernetes>>,
    ) -> Arc<Self> {
        let this = Arc::new(Self {
            facts: Mutex::default(),
            standings: Mutex::default(),
            cluster: Arc::clone(cluster),
            revision: 1.into(),
            url: Mutex::default(),
        });
        let recorder = Arc::downgrade(&this);
        let mut holders = Vec::<Value>::new();
        etcd.follow(store.key(), move |revision, value| {
            let Some(recorder) = recorder.upgrade() else {
                return;
            };
            let record = record_in(value);
            let before =
                std::mem::replace(&mut holders, record["holders"].as_array().unwrap().clone());
            recorder.note(Fact::Record(record));
            for gone in before
                .iter()
                .filter(|old| holders.iter().all(|it| it["token"] != old["token"]))
            {
                let node =
                    recorder.get(&format!("/api/v1/nodes/{}", gone["name"].as_str().unwrap()));
                let node_shows = node.map(|node| {
                    node["status"]["nodeInfo"]["bootID"]
                        .as_str()
                        .unwrap()
                        .to_owned()
                });
                recorder.note(Fact::Release {
                    boot: gone["boot"].as_str().unwrap().to_owned(),
                    was_committed: gone["committed"] == true,
                    node_shows,
                });
            }
            *recorder.revision.lock().unwrap() = revision;
        });
        let recorder = Arc::downgrade(&this);
        let read = etcd.reader(store.key());
        *this.url.lock().unwrap() = lab::serve(lab, move |head, _| {
            // A caller may be killed before it has spoken.
            if let (Some(recorder), [node, boot, gate]) =
                (recorder.upgrade(), &head.split(' ').collect::<Vec<_>>()[..])
            {
                recorder.witness_call(node, boot, *gate == "0", read());
            }
            (200, "")
        });
        this
    }

    /// It asks the recorder first, and reboots whether or not that can be reached.
    pub fn reboot_script(&self, node: &str) -> String {
        let address = self
            .url
            .lock()
            .unwrap()
            .trim_start_matches("http://")
            .replace(':', "/");
        let report = format!(
            "exec 3<>/dev/tcp/{address}; test -e {GATE}; shut=$?; printf '{node} %s %s\\n\\n' \
             $({BOOT_ID}) $shut >&3; read -t 15 <&3"
        );
        format!("timeout 20 bash -s <<'END'\n{report}\nEND\nexec systemctl reboot\n")
    }

    fn witness_call(&self, node: &str, boot: &str, gate_open: bool, record: Option<String>) {
        let is_ours = |slot: &Value| slot["boot"] == boot && slot["committed"] == true;
        let committed = record.map(|it| {
            record_in(&it)["holders"]
                .as_array()
                .unwrap()
                .iter()
                .any(is_ours)
        });
        let pods = self.get(&format!(
            "/api/v1/pods?fieldSelector=spec.nodeName={node}&labelSelector=app=web"
        ));
        let found = pods.zip(self.get(&format!("/api/v1/nodes/{node}")));
        // If the power was cut meanwhile, all this may be from after the next boot.
        let found = found.filter(|(_, node)| node["status"]["nodeInfo"]["bootID"] == boot);
        let drained = found.map(|(pods, node)| {
            pods["items"] == json!([]) && node["spec"]["unschedulable"] == true
        });
        self.note(Fact::Call {
            boot: boot.to_owned(),
            gate_open,
            committed,
            drained,
        });
    }

    fn get(&self, path: &str) -> Option<Value> {
        self.cluster
            .try_read()
            .ok()?
            .request("GET", path, &Value::Null)
    }

    pub fn note(&self, fact: Fact) {
        self.facts.lock().unwrap().push(fact);
    }

    pub fn note_standing(&self, host: &str, line: &str) {
        let mut standings = self.standings.lock().unwrap();
        let since = standings
            .get(host)
            .filter(|(said, _)| said == line)
            .map(|(_, since)| *since);
        if since.is_some_and(|since| since.elapsed() > LONG) {
            self.note(Fact::LongWait(line.to_owned()));
        }
        standings.insert(
            host.to_owned(),
            (
                line.to_owned(),
                since
                    .filter(|it| it.elapsed() <= LONG)
                    .unwrap_or_else(Instant::now),
            ),
        );
    }

    /// One of the holders in the last record that was seen.
    pub fn last_holder(&self) -> Option<String> {
        let facts = self.facts.lock().unwrap();
        let Some(Fact::Record(record)) = facts.iter().rfind(|it| matches!(it, Fact::Record(_)))
        else {
            return None;
        };
        record["holders"][0]["name"].as_str().map(str::to_owned)
    }

    pub fn facts(&self) -> Vec<Fact> {
        self.facts.lock().unwrap().clone()
    }

    pub fn reboots(&self) -> usize {
        let facts = self.facts.lock().unwrap();
        facts
            .iter()
            .filter_map(|fact| {
                if let Fact::Call { boot, .. } = fact {
                    Some(boot)
                } else {
                    None
                }
            })
            .collect::<BTreeSet<_>>()
            .len()
    }
}
