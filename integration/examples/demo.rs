//! Updates five hosts at once, and shows rebootd rolling the reboots through them.
//!
//! It fails unless each host reboots once, within its group's limit and the application's budget.

use std::io::{IsTerminal, stdout};
use std::time::Instant;

use lab::workloads::{budget, daemon_set, deployment, with};
use lab::{Etcd, Host, Kubernetes, Lab, Witness, eventually};
use serde_json::json;

const GROUPS: [(&str, usize); 2] = [("control", 2), ("worker", 3)];
const REPLICAS: usize = 5;
const BUDGET: usize = 4;

fn main() {
    println!("Starting etcd and a Kubernetes control plane");
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 3);
    let cluster = Kubernetes::start(&lab);

    println!("Booting five hosts in two groups, each group with one slot");
    let names = GROUPS.iter().flat_map(|(group, size)| {
        (1..=*size).map(move |number| (group, format!("{group}-{number}")))
    });
    let boot = |(group, name): (&&str, String)| {
        let config = format!(
            "{}lock.group = {group:?}\nhealth.settle = \"2s\"\n",
            etcd.config()
        );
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
    follow(&hosts, &cluster);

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
        assert_eq!((cordons.most(group), etcd.holders(group).len()), (1, 0));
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

/// A table that redraws itself on a terminal, else a line for each change.
fn follow(hosts: &[Host], cluster: &Kubernetes) {
    let start = Instant::now();
    let mut shown: Vec<String> = Vec::new();
    for finished in 1..=hosts.len() {
        eventually("the next host is back", || {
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
