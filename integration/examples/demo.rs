//! The README's set-up, with no other setting: three control-plane nodes and three workers roll
//! through an update.
//!
//! On the way they meet a dead neighbour, a degraded StatefulSet and a blocked budget. The hosts must
//! wait for each with its reason, and go on when it heals. The demo fails if etcd ever lacks quorum,
//! or a workload more replicas than it can spare.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use lab::members::boot_control_plane;
use lab::workloads::{budget, deployment, stateful_set, with};
use lab::{Host, Kubernetes, Lab, Machine, Witness, built, eventually};
use serde_json::json;

const SETTINGS: &str = "echo 'strategy = \"kubernetes-lock\"' | tee /etc/rebootd.toml";
const INSTALL: &str = "./rebootd install && rebootd check";
const MEMBER_POLL: Duration = Duration::from_millis(50);

fn main() {
    lab::set_patience(Duration::from_mins(5));
    println!("Booting three control-plane nodes, which run the cluster's etcd, and three workers");
    let lab = Lab::start();
    let three = |role: &str| [1, 2, 3].map(|number| Host::bare(&lab, &format!("{role}-{number}")));
    let (mut hosts, cluster) = boot_control_plane(&lab, three("control").into());
    hosts.extend(three("worker").map(|host| host.in_cluster(&lab, &cluster).booted()));
    for worker in &hosts[3..] {
        cluster.await_schedulable(&worker.name);
    }
    install(&cluster, &hosts);
    deploy(&cluster);

    let witnesses = ["db", "web", "queue"].map(|app| Witness::of_ready_pods(&cluster, app));
    let is_over = AtomicBool::new(false);
    let fewest_members = thread::scope(|threads| {
        let members = threads.spawn(|| count_members(&hosts[..3], &is_over));
        let rollout = threads.spawn(|| roll(&cluster, &hosts)).join();
        is_over.store(true, Relaxed);
        rollout.expect("the rollout has failed");
        members.join().unwrap()
    });

    let reboots: Vec<_> = hosts
        .iter()
        .map(|host| host.events("finished").len())
        .collect();
    let [db, web, queue] = witnesses.map(|it| it.fewest());
    println!("\nReboots of each host: {reboots:?}");
    println!("Fewest etcd members up: {fewest_members} of 3");
    println!(
        "Fewest ready replicas: db {db} of 3, web {web} of 4, queue {queue} of the 1 that its budget asks for"
    );
    assert_eq!(reboots, [1; 6]);
    assert!(fewest_members >= 2 && db >= 2 && web >= 3 && queue >= 1);
}

fn install(cluster: &Kubernetes, hosts: &[Host]) {
    cluster.revoke_rights();
    println!("\n$ ./rebootd provision --format kubernetes | kubectl apply -f -");
    cluster.provision_lock();
    println!("On each node:\n$ {SETTINGS}\n$ {INSTALL}");
    for host in hosts {
        lab::copy_program(built("rebootd"), host.path("/rebootd"));
        host.run(&format!("cd / && {SETTINGS} && {INSTALL}")).ok();
    }
}

fn deploy(cluster: &Kubernetes) {
    println!("\nDeploying db and web, which have no disruption budget, and queue, which has one");
    let slow = |workload| {
        let times = json!({"lab/start-seconds": "2", "lab/stop-seconds": "1"});
        with(workload, "/spec/template/metadata/annotations", times)
    };
    let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
        {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}},
    ]}});
    cluster.apply(&[
        with(
            slow(stateful_set("db", 3)),
            "/spec/template/spec/affinity",
            apart,
        ),
        slow(deployment("web", 4)),
        slow(deployment("queue", 1)),
        budget("queue", 1),
    ]);
    for (app, replicas) in [("db", 3), ("web", 4), ("queue", 1)] {
        cluster.await_ready_pods(app, replicas);
    }
}

fn roll(cluster: &Kubernetes, hosts: &[Host]) {
    lab::set_patience(Duration::from_mins(5));
    let kubectl = |words: &str| {
        println!("$ kubectl {words}");
        cluster.kubectl(&words.split(' ').collect::<Vec<_>>()).ok();
    };
    let mut log = Log::new(hosts);
    let dead = &hosts[2];
    println!(
        "\n{} loses power, and db gets a fourth replica that has no node to run on",
        dead.name
    );
    dead.machine.cut_power();
    eventually("Kubernetes has noticed", || {
        let ready = "--output=jsonpath={.status.conditions[?(@.type=='Ready')].status}";
        cluster.kubectl(&["get", "node", &dead.name, ready]).stdout == "Unknown"
    });
    kubectl("scale statefulset/db --replicas=4");

    println!("\nAn update asks for a reboot on the other five");
    hosts[0].raise_sentinel();
    log.follow_until("the control-plane node control-3 is not Ready");
    for host in hosts[1..].iter().filter(|it| it.name != dead.name) {
        host.raise_sentinel();
    }
    println!("\n{} has power again, and gets the update too", dead.name);
    dead.machine.power_on();
    eventually("it is up", || dead.standing().is_some());
    dead.raise_sentinel();

    log.follow_until("pending: gate workloads is closed: StatefulSet default/db has 3 of 4");
    println!();
    kubectl("scale statefulset/db --replicas=3");
    log.follow_until("pending: gate drain is closed: cannot evict pod default/queue");
    println!();
    kubectl("scale deployment/queue --replicas=2");
    for count in 1..=hosts.len() {
        eventually("the next host is back", || {
            let standings = log.print_changes();
            standings.filter(|it| it.starts_with("idle")).count() >= count
        });
    }
}

/// Prints a line for each change of a host's status.
struct Log<'a> {
    hosts: &'a [Host],
    start: Instant,
    shown: BTreeMap<&'a str, String>,
}

impl<'a> Log<'a> {
    fn new(hosts: &'a [Host]) -> Self {
        let shown = hosts.iter().map(|it| (&*it.name, it.standing().unwrap()));
        Self {
            hosts,
            start: Instant::now(),
            shown: shown.collect(),
        }
    }

    /// Returns the present status of each host.
    fn print_changes(&mut self) -> impl Iterator<Item = &String> {
        for host in self.hosts {
            let standing = host.standing().unwrap_or("down".to_owned());
            if self.shown.insert(&host.name, standing.clone()).as_ref() != Some(&standing) {
                let seconds = self.start.elapsed().as_secs();
                println!("{seconds:4}s  {:<10} {standing}", host.name);
            }
        }
        self.shown.values()
    }

    fn follow_until(&mut self, words: &str) {
        eventually(&format!("a host says {words:?}"), || {
            self.print_changes()
                .any(|standing| standing.contains(words))
        });
    }
}

/// The fewest etcd members that were up at one time.
fn count_members(hosts: &[Host], is_over: &AtomicBool) -> usize {
    let is_up = |host: &&Host| {
        let address = (host.machine.address, 2379).into();
        TcpStream::connect_timeout(&address, Duration::from_secs(2)).is_ok()
    };
    let mut fewest = hosts.len();
    while !is_over.load(Relaxed) {
        fewest = fewest.min(hosts.iter().filter(is_up).count());
        sleep(MEMBER_POLL);
    }
    fewest
}
