//! Records what etcd, the API and the hosts themselves show. It takes no daemon's word.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, RwLock};

use lab::{Etcd, Kubernetes, Lab};
use serde_json::{Value, json};

use crate::site::{BOOT_ID, GATE};

#[derive(Clone, Debug)]
pub enum Fact {
    Fault(#[expect(dead_code, reason = "it is read through Debug")] String),
    Trigger {
        boot: String,
    },
    Standing(String),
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
        node_shows: Option<String>,
    },
    /// Whether an administrator's cordon was still there.
    Cordon(bool),
}

pub struct Recorder {
    facts: Mutex<Vec<Fact>>,
    standings: Mutex<BTreeSet<String>>,
    cluster: Arc<RwLock<Kubernetes>>,
    /// Everything up to it is recorded, and so may be compacted.
    pub revision: Mutex<i64>,
    url: Mutex<String>,
}

const RECORD: &str = "/rebootd/groups/default/record";

impl Recorder {
    pub fn start(lab: &Lab, etcd: &Etcd, cluster: &Arc<RwLock<Kubernetes>>) -> Arc<Self> {
        let this = Arc::new(Self {
            facts: Mutex::default(),
            standings: Mutex::default(),
            cluster: Arc::clone(cluster),
            revision: 1.into(),
            url: Mutex::default(),
        });
        let (recorder, mut holders) = (Arc::downgrade(&this), Vec::<Value>::new());
        etcd.follow(RECORD, move |revision, value| {
            let Some(recorder) = recorder.upgrade() else { return };
            let record: Value = serde_json::from_str(value).unwrap();
            let before = std::mem::replace(&mut holders, record["holders"].as_array().unwrap().clone());
            recorder.note(Fact::Record(record));
            for gone in before.iter().filter(|old| holders.iter().all(|it| it["token"] != old["token"])) {
                let node = recorder.get(&format!("/api/v1/nodes/{}", gone["name"].as_str().unwrap()));
                let node_shows = node.map(|node| node["status"]["nodeInfo"]["bootID"].as_str().unwrap().to_owned());
                recorder.note(Fact::Release { boot: gone["boot"].as_str().unwrap().to_owned(), node_shows });
            }
            *recorder.revision.lock().unwrap() = revision;
        });
        let (recorder, read) = (Arc::downgrade(&this), etcd.reader(RECORD));
        *this.url.lock().unwrap() = lab::serve(lab, move |head, _| {
            let words: Vec<_> = head.split(' ').collect();
            recorder.upgrade().inspect(|recorder| recorder.witness_call(words[0], words[1], words[2] == "0", read()));
            (200, "")
        });
        this
    }

    /// It asks the recorder first, and reboots whether or not that can be reached.
    pub fn reboot_script(&self, node: &str) -> String {
        let address = self.url.lock().unwrap().trim_start_matches("http://").replace(':', "/");
        let report = format!(
            "exec 3<>/dev/tcp/{address}; test -e {GATE}; shut=$?; printf '{node} %s %s\\n\\n' $({BOOT_ID}) $shut >&3; read -t 15 <&3"
        );
        format!("timeout 20 bash -s <<'END'\n{report}\nEND\nexec systemctl reboot\n")
    }

    fn witness_call(&self, node: &str, boot: &str, gate_open: bool, record: Option<String>) {
        let is_ours = |slot: &Value| slot["boot"] == boot && slot["committed"] == true;
        let committed = record
            .map(|it| serde_json::from_str::<Value>(&it).unwrap()["holders"].as_array().unwrap().iter().any(is_ours));
        let pods = self.get(&format!("/api/v1/pods?fieldSelector=spec.nodeName={node}&labelSelector=app=web"));
        let found = pods.zip(self.get(&format!("/api/v1/nodes/{node}")));
        // If the power was cut meanwhile, all this may be from after the next boot.
        let found = found.filter(|(_, node)| node["status"]["nodeInfo"]["bootID"] == boot);
        let drained = found.map(|(pods, node)| pods["items"] == json!([]) && node["spec"]["unschedulable"] == true);
        self.note(Fact::Call { boot: boot.to_owned(), gate_open, committed, drained });
    }

    fn get(&self, path: &str) -> Option<Value> {
        self.cluster.try_read().ok()?.request("GET", path, &Value::Null)
    }

    pub fn note(&self, fact: Fact) {
        self.facts.lock().unwrap().push(fact);
    }

    /// Each only once.
    pub fn note_standing(&self, line: &str) {
        if self.standings.lock().unwrap().insert(line.to_owned()) {
            self.note(Fact::Standing(line.to_owned()));
        }
    }

    pub fn facts(&self) -> Vec<Fact> {
        self.facts.lock().unwrap().clone()
    }

    pub fn reboots(&self) -> usize {
        let facts = self.facts.lock().unwrap();
        facts
            .iter()
            .filter_map(|fact| if let Fact::Call { boot, .. } = fact { Some(boot) } else { None })
            .collect::<BTreeSet<_>>()
            .len()
    }
}
