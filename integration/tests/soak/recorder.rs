//! Records what etcd, the API and the hosts themselves show. It takes no daemon's word.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::sync::{Arc, Mutex, RwLock};
use std::time::{Duration, Instant};

use lab::{Etcd, Kubernetes, Lab, eventually};
use serde_json::{Value, json};

use crate::site::{BOOT_ID, GATE, WINDOW_CLOSED};
use crate::volumes::attached_to;

#[derive(Clone, Debug)]
pub enum Fact {
    Fault {
        #[expect(dead_code, reason = "it is read through Debug")]
        what: String,
        /// How many other faults were under way.
        others: usize,
    },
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
        window_open: bool,
        committed: Option<bool>,
        drained: Option<bool>,
    },
    /// The slot taken in `boot` has gone, and its Node then showed this boot ID.
    Release {
        boot: String,
        was_committed: bool,
        node_shows: Option<String>,
    },
    /// What the API showed of a Node that was not drained, for the reader of a failure.
    Undrained(#[expect(dead_code, reason = "it is read through Debug")] String),
    /// Whether an administrator's cordon was still there.
    Cordon(bool),
    /// How many pods of a workload of two, which has no budget, are ready or only start again after a power cut.
    Replicas(usize),
    /// Whether a pod with no controller was left alone.
    BarePod(bool),
    /// Whether a daemon that was killed while its files were bad could start again.
    StartWithBadFiles(bool),
    /// A host has said that it is in maintenance.
    Maintenance {
        drained: bool,
    },
    /// All groups are paused, and each earlier version of the record has been noted.
    PausedAll,
    /// That pause is about to be lifted.
    Resuming,
    /// The store has gone back to a backup, with this record.
    Restored(Value),
    /// The operator has finished the steps that follow a restore.
    Recovered,
    ControllersRestarted,
}

pub struct Recorder {
    facts: Mutex<Vec<Fact>>,
    /// The boots that have called for a reboot.
    ended_boots: Mutex<BTreeSet<String>>,
    /// What each host last said, and since when.
    standings: Mutex<BTreeMap<String, (String, Instant)>>,
    cluster: Arc<RwLock<Kubernetes>>,
    store: Store,
    /// Everything up to it is recorded, and so may be compacted.
    revision: AtomicI64,
    /// Counts the restores. A watch from before one is no longer believed.
    generation: AtomicUsize,
    /// After a restore, the store and the Nodes show the past, and prove nothing.
    is_recovering: AtomicBool,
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
    if value.is_empty() {
        return Value::Null;
    }
    let start = value.find(r#"{"version":1,"holders""#).expect(value);
    let mut values = serde_json::Deserializer::from_str(&value[start..]).into_iter();
    values.next().unwrap().unwrap()
}

pub fn holders(record: &Value) -> &[Value] {
    record["holders"].as_array().map_or(&[], Vec::as_slice)
}

pub fn print(history: &[Fact]) -> String {
    let line = |fact: &Fact| match fact {
        Fact::Record(record) => format!("Record {record}"),
        other => format!("{other:?}"),
    };
    history.iter().map(line).collect::<Vec<_>>().join("\n")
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
            ended_boots: Mutex::default(),
            standings: Mutex::default(),
            cluster: Arc::clone(cluster),
            store,
            revision: AtomicI64::default(),
            generation: AtomicUsize::default(),
            is_recovering: AtomicBool::default(),
            url: Mutex::default(),
        });
        this.follow_from_now(etcd, Fact::Record);
        let recorder = Arc::downgrade(&this);
        let read = etcd.reader(store.key());
        *this.url.lock().unwrap() = lab::serve(lab, move |head, _| {
            // A caller may be killed before it has spoken.
            if let (Some(recorder), [node, boot, gate, window]) =
                (recorder.upgrade(), &head.split(' ').collect::<Vec<_>>()[..])
            {
                let record = read().filter(|_| !recorder.is_recovering.load(SeqCst));
                let is_ours = |slot: &Value| slot["boot"] == *boot && slot["committed"] == true;
                recorder.note(Fact::Call {
                    boot: (*boot).to_owned(),
                    gate_open: *gate == "0",
                    window_open: *window != "0",
                    committed: record.map(|it| holders(&record_in(&it)).iter().any(is_ours)),
                    drained: recorder.is_drained(node, Some(boot)),
                });
            }
            (200, "")
        });
        this
    }

    /// Notes the record as it is with `as_fact`, and then each later version. No host may be able
    /// to write it meanwhile.
    pub fn follow_from_now(self: &Arc<Self>, etcd: &Etcd, as_fact: fn(Value) -> Fact) {
        let generation = self.generation.fetch_add(1, SeqCst) + 1;
        let now = etcd.revision();
        self.revision.store(now, SeqCst);
        let mut before = record_in(&etcd.get(self.store.key()));
        self.note(as_fact(before.clone()));
        let recorder = Arc::downgrade(self);
        etcd.follow(self.store.key(), now + 1, move |revision, value| {
            let current = recorder
                .upgrade()
                .filter(|it| it.generation.load(SeqCst) == generation);
            let Some(recorder) = current else {
                return ControlFlow::Break(());
            };
            let record = record_in(value);
            recorder.note(Fact::Record(record.clone()));
            let is_gone = |old: &&Value| {
                holders(&record)
                    .iter()
                    .all(|it| it["token"] != old["token"])
            };
            for slot in holders(&before).iter().filter(is_gone) {
                recorder.note_release(slot);
            }
            before = record;
            recorder.revision.store(revision, SeqCst);
            ControlFlow::Continue(())
        });
    }

    fn note_release(&self, slot: &Value) {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let node = self.get(&format!("/api/v1/nodes/{}", text(&slot["name"])));
        self.note(Fact::Release {
            boot: text(&slot["boot"]),
            was_committed: slot["committed"] == true,
            node_shows: node.map(|node| text(&node["status"]["nodeInfo"]["bootID"])),
        });
    }

    pub fn revision(&self) -> i64 {
        self.revision.load(SeqCst)
    }

    /// Waits until each version of the record up to now has been noted.
    pub fn catch_up(&self, etcd: &RwLock<Etcd>) {
        let mut newest = None;
        eventually("the recorder has caught up", || {
            newest = newest.or_else(|| {
                let read = etcd
                    .read()
                    .unwrap()
                    .ctl(&["get", "--write-out=json", self.store.key()]);
                let response: Value = serde_json::from_str(&read.stdout).ok()?;
                Some(response["kvs"][0]["mod_revision"].as_i64().unwrap_or(0))
            });
            newest.is_some_and(|newest| self.revision() >= newest)
        });
    }

    pub fn begin_recovery(&self) {
        self.is_recovering.store(true, SeqCst);
    }

    pub fn end_recovery(&self) {
        self.note(Fact::Recovered);
        self.is_recovering.store(false, SeqCst);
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
            "exec 3<>/dev/tcp/{address}; test -e {GATE}; gate=$?; test -e {WINDOW_CLOSED}; window=$?; \
             printf '{node} %s %s %s\\n\\n' $({BOOT_ID}) $gate $window >&3; read -t 15 <&3"
        );
        format!("timeout 20 bash -s <<'END'\n{report}\nEND\nexec systemctl reboot\n")
    }

    /// Whether the Node is cordoned, and has no volume and no pod but the agent. If the Node shows
    /// another boot than `boot`, the power was cut meanwhile and nothing can be said.
    pub fn is_drained(&self, name: &str, boot: Option<&str>) -> Option<bool> {
        let pods = self.get(&format!(
            "/api/v1/pods?fieldSelector=spec.nodeName={name}&labelSelector=app!=agent,app!=bare"
        ))?;
        let node = self.get(&format!("/api/v1/nodes/{name}"))?;
        let is_this_boot = boot.is_none_or(|boot| node["status"]["nodeInfo"]["bootID"] == boot);
        let is_empty = pods["items"].as_array()?.is_empty() && attached_to(&node).is_empty();
        let is_drained = is_empty && node["spec"]["unschedulable"] == true;
        if is_this_boot && !is_drained {
            self.note(Fact::Undrained(
                json!({"node": node, "pods": pods}).to_string(),
            ));
        }
        is_this_boot.then_some(is_drained)
    }

    pub fn note_replicas(&self) {
        let Some(list) = self.get("/api/v1/pods?labelSelector=app=pair") else {
            return;
        };
        let pods = list["items"].as_array().unwrap();
        let serves = |pod: &&Value| {
            let container = &pod["status"]["containerStatuses"][0];
            // The power may fail under both pods, or under one just after the other was rightly evicted.
            let has_lost_power = container["lastState"]["terminated"].is_object();
            // The pod's Ready condition would not tell whose doing a loss is, as the node controller
            // clears it whenever it has seen no heartbeat of the node, and leaves the container's alone.
            pod["metadata"]["deletionTimestamp"].is_null()
                && (has_lost_power || container["ready"] == true)
        };
        let ready = pods.iter().filter(serves).count();
        if ready == 0 {
            eprintln!("at {}, no replica is left: {list}", jiff::Timestamp::now());
        }
        if ready < 2 {
            self.note(Fact::Replicas(ready));
        }
    }

    fn get(&self, path: &str) -> Option<Value> {
        let answer = self
            .cluster
            .try_read()
            .ok()?
            .request("GET", path, &Value::Null);
        answer.filter(|_| !self.is_recovering.load(SeqCst))
    }

    pub fn note(&self, fact: Fact) {
        if let Fact::Call { boot, .. } = &fact {
            self.ended_boots.lock().unwrap().insert(boot.clone());
        }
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

    /// The names in the last record that was seen.
    pub fn holders(&self) -> Vec<String> {
        let facts = self.facts.lock().unwrap();
        let last = facts.iter().rev().find_map(|fact| match fact {
            Fact::Record(record) | Fact::Restored(record) => Some(holders(record)),
            _ => None,
        });
        let name = |slot: &Value| slot["name"].as_str().unwrap().to_owned();
        last.unwrap_or_default().iter().map(name).collect()
    }

    pub fn facts(&self) -> Vec<Fact> {
        self.facts.lock().unwrap().clone()
    }

    pub fn reboots(&self) -> usize {
        self.ended_boots.lock().unwrap().len()
    }
}
