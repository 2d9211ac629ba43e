//! Updates five hosts at once, and shows rebootd rolling the reboots through them.
//!
//! It fails unless each host reboots once, within its group's limit and the application's budget.
//!
//! With the argument `kubernetes`, the lock is in the Kubernetes API, no host has a route to any
//! etcd, and the API goes down with the first control-plane host.

use std::io::{IsTerminal, stdout};
use std::time::Instant;

use lab::workloads::{budget, daemon_set, deployment, with};
use lab::{Etcd, Host, Kubernetes, Lab, Witness, eventually};
use serde_json::json;

const GROUPS: [(&str, usize); 2] = [("control", 2), ("worker", 3)];
const REPLICAS: usize = 5;
const BUDGET: usize = 4;

fn main() {
    let is_in_kubernetes = match std::env::args().nth(1).as_deref() {
        None | Some("etcd") => false,
        Some("kubernetes") => true,
        Some(other) => panic!("LOCK must be etcd or kubernetes, not {other}"),
    };
    println!("Starting a Kubernetes control plane");
    let lab = Lab::start();
    // Without its cache, the API can resume the watches that check this run after it restarts.
    let mut cluster = Kubernetes::start_with(&lab, "--watch-cache=false");
    let etcd = (!is_in_kubernetes).then(|| Etcd::start(&lab, 3));
    let lock = etcd.as_ref().map_or_else(
        || {
            println!("$ rebootd provision --format kubernetes | kubectl apply -f -");
            cluster.provision_lock();
            "strategy = \"kubernetes-lock\"\n".to_owned()
        },
        Etcd::config,
    );

    println!("Booting five hosts in two groups, each group with one slot");
    let names = GROUPS.iter().flat_map(|(group, size)| {
        (1..=*size).map(move |number| (group, format!("{group}-{number}")))
    });
    let boot = |(group, name): (&&str, String)| {
        let config = format!("{lock}lock.group = {group:?}\nhealth.settle = \"2s\"\n");
        Host::new(&lab, &name)
            .configured(&config)
            .in_cluster(&lab, &cluster)
            .with_update_engine()
            .booted()
    };
    let hosts: Vec<_> = names.map(boot).collect();
    for host in &hosts {
        cluster.await_schedulable(&host.name);
    }

    println!("Deploying {REPLICAS} replicas, of which {BUDGET} must stay ready");
    let slow = json!({"lab/start-seconds": "2", "lab/stop-seconds": "1"});
    let web = with(
        deployment("web", REPLICAS),
        "/spec/template/metadata/annotations",
        slow,
    );
    cluster.apply(&[web, budget("web", BUDGET), daemon_set("agent")]);
    cluster.await_ready_pods("web", REPLICAS);
    cluster.await_ready_pods("agent", hosts.len());
    let cordons = Witness::of_cordons(&cluster);
    let replicas = Witness::of_ready_pods(&cluster, "web");

    println!("Marking all five as updated\n");
    hosts.iter().for_each(Host::apply_update);
    follow(&hosts, &mut cluster, is_in_kubernetes.then(|| &hosts[0]));

    println!();
    for host in &hosts {
        println!("{} rebooted {} time(s)", host.name, host.reboots());
        assert_eq!(host.reboots(), 1);
    }
    for (group, _) in GROUPS {
        println!(
            "Most {group} nodes out at once: {} (limit 1)",
            cordons.most(group)
        );
        let holders = etcd
            .as_ref()
            .map_or_else(|| cluster.holders(group), |etcd| etcd.holders(group));
        assert_eq!((cordons.most(group), holders.len()), (1, 0));
    }
    println!(
        "Most nodes out at once, across both groups: {}",
        cordons.most("")
    );
    println!(
        "Fewest ready replicas: {} (budget {BUDGET})",
        replicas.fewest()
    );
    assert!(cordons.most("") == GROUPS.len() && replicas.fewest() >= BUDGET);
}

/// A table that redraws itself on a terminal, else a line for each change. The API goes down
/// when `runs_the_api` reboots.
fn follow(hosts: &[Host], cluster: &mut Kubernetes, mut runs_the_api: Option<&Host>) {
    let start = Instant::now();
    let mut shown: Vec<String> = Vec::new();
    for finished in 1..=hosts.len() {
        eventually("the next host is back", || {
            if let Some(host) = runs_the_api.take_if(|host| host.reboots() > 0) {
                cluster.stop_api();
                println!("The API server went down with {}", host.name);
                let reason = host.await_standing("verifying", "cannot be reached");
                println!("{:<10} {reason}", host.name);
                cluster.restart_api();
                println!("The API server is back");
                shown.clear();
            }
            let row = |host: &Host| {
                format!(
                    "{:<10} {}",
                    host.name,
                    host.standing().unwrap_or("down".to_owned())
                )
            };
            let reboots: Vec<_> = hosts.iter().map(Host::reboots).collect();
            let mut rows: Vec<_> = hosts.iter().map(row).collect();
            let back = rows
                .iter()
                .zip(reboots)
                .filter(|(row, reboots)| *reboots > 0 && row.contains(" idle:"))
                .count();
            rows.push(format!(
                "{:<10} {} of {REPLICAS} replicas ready",
                "web",
                cluster.ready_pods("web")
            ));

            if stdout().is_terminal() {
                // Up over the last table, then each row with wrapping off.
                print!("{}", "\x1b[A".repeat(shown.len()));
                for row in &rows {
                    println!("\x1b[?7l\x1b[2K{row}\x1b[?7h");
                }
            } else {
                let changed = rows.iter().filter(|row| !shown.contains(row));
                changed.for_each(|row| println!("{:5.1}s  {row}", start.elapsed().as_secs_f32()));
            }
            shown = rows;
            back >= finished
        });
    }
}
