//! The lock in the Kubernetes API: hand-offs, and the load from a long queue or a closed gate.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use lab::{Kubernetes, Lab, built};
use serde_json::{Value, json};

use crate::total;

/// `BENCH_LOAD_SECONDS` changes it. It covers a waiter's longest timer, the life of a watch.
const LOAD_TIME: Duration = Duration::from_mins(10);
const REQUEST_COUNTER: &str = "apiserver_request_total{";

pub fn queue() {
    // The waiters of the long queue need minutes to begin polling.
    run("kubernetes", 5, 3, &json!({}));
    run("kubernetes", 1000, 300, &json!({}));
}

/// Only the holder reads this gate.
pub fn at_the_nodes_gate() {
    run("closed-gate", 1000, 300, &json!({}));
}

/// Each host reads this one.
pub fn at_the_paused_gate() {
    run("closed-gate", 1000, 180, &json!({"rebootd/paused": "true"}));
}

pub fn at_the_rollout_gate() {
    run("canary", 1000, 300, &json!({}));
}

/// `BENCH_HOSTS` changes the size of the fleet.
pub fn after_an_overload() {
    let hosts = std::env::var("BENCH_HOSTS").map_or(1000, |it| it.parse().unwrap());
    run("overload", hosts, 0, &json!({}));
}

/// `settle` is in seconds. Each Node has the `annotations`, and those that are dead close the gate
/// `nodes`.
fn run(benchmark: &str, hosts: usize, settle: usize, annotations: &Value) {
    let lab = Lab::start_on_disk();
    let mut cluster = Kubernetes::start_with_lock(&lab);
    cluster.stop_controllers();
    let names = || (0..=hosts).map(|number| format!("node-{number}"));
    let node = |name: String, ready: &str| {
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        json!({"metadata": {"name": name, "annotations": annotations}, "status": status})
    };
    cluster.create_many("/api/v1/nodes", names().map(|name| node(name, "True")));
    let dead_nodes = if benchmark == "overload" {
        0
    } else {
        hosts / 5
    };
    let dead = (0..dead_nodes).map(|number| node(format!("dead-{number}"), "Unknown"));
    cluster.create_many("/api/v1/nodes", dead);
    for name in names() {
        cluster.kubeconfig_for(&lab, &format!("system:node:{name}"), "system:nodes");
    }
    // In an overload each host has threads of its own. At equal priority, they would keep the API
    // server from the processors after it has recovered, which hosts on other machines cannot do.
    let niceness = if benchmark == "overload" { "19" } else { "0" };
    let mut command = Command::new("nice");
    command
        .args(["-n", niceness])
        .arg(built("rebootd-bench"))
        .arg(benchmark)
        .arg(lab.path(""))
        .args([hosts, settle].map(|it| it.to_string()));
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    for line in lines {
        match line.as_str() {
            "overload the API" => {
                overload(&cluster);
                lab.write("recovered", "");
            }
            "measure the load" => {
                if hosts > 5 {
                    measure_load(&cluster);
                }
                assert!(child.try_wait().unwrap().is_none(), "the hosts have failed");
                child.kill().unwrap();
                child.wait().unwrap();
                return;
            }
            _ => println!("{line}"),
        }
    }
    assert!(child.wait().unwrap().success(), "the hosts have failed");
    assert_eq!(benchmark, "overload", "the hosts ended unmeasured");
}

/// The API server gets under a hundredth of a processor, so that requests pile up and time out. That lasts beyond
/// a waiter's longest pause between two reads.
fn overload(cluster: &Kubernetes) {
    let began = Instant::now();
    while began.elapsed() < Duration::from_mins(5) {
        cluster.freeze_api_for(Duration::from_secs(4));
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Counts every request that the API serves, and every byte between it, its etcd and the hosts.
fn measure_load(cluster: &Kubernetes) {
    let given = std::env::var("BENCH_LOAD_SECONDS").ok();
    let time = given.map_or(LOAD_TIME, |it| Duration::from_secs(it.parse().unwrap()));
    let before = requests_by_kind(cluster);
    let bytes_before = loopback_bytes();
    std::thread::sleep(time);
    let megabytes = (loopback_bytes() - bytes_before) / 1e6;
    let mut rates = requests_by_kind(cluster);
    for (kind, count) in &mut rates {
        *count = (*count - before.get(kind).unwrap_or(&0.0)) / time.as_secs_f64();
    }
    println!(
        "  while they wait: {:.1} requests and {:.2} MB a second",
        rates.values().sum::<f64>(),
        megabytes / time.as_secs_f64()
    );
    for (kind, rate) in rates.iter().filter(|(_, rate)| **rate >= 0.1) {
        println!("    {rate:.1} {kind}");
    }
}

/// The API's own counts, by verb and resource.
fn requests_by_kind(cluster: &Kubernetes) -> BTreeMap<String, f64> {
    let page = cluster.kubectl(&["get", "--raw=/metrics"]).ok();
    let mut counts = BTreeMap::new();
    for sample in page.lines().filter(|it| it.starts_with(REQUEST_COUNTER)) {
        let label = |name| {
            let (_, rest) = sample.split_once(&format!(",{name}=\"")).unwrap();
            rest.split('"').next().unwrap()
        };
        let kind = format!("{} {}", label("verb"), label("resource"));
        *counts.entry(kind).or_default() += total(sample, &[]);
    }
    counts
}

/// By the API's own count, of the requests whose labels have `part`.
pub fn api_requests(cluster: &Kubernetes, part: &str) -> f64 {
    let page = cluster.kubectl(&["get", "--raw=/metrics"]).ok();
    total(&page, &[REQUEST_COUNTER, part])
}

fn loopback_bytes() -> f64 {
    let table = std::fs::read_to_string("/proc/net/dev").unwrap();
    let (_, counts) = table.split_once(" lo:").unwrap();
    counts.split_whitespace().next().unwrap().parse().unwrap()
}
