//! `make bench`. Each benchmark prints its figures beside what they are compared with, from the
//! same run.

mod cluster;
mod drain;
mod fleet;
mod footprint;
mod kubernetes_lock;
mod lock;
mod rollout;
mod timeline;
mod traffic;

use std::time::Duration;

use lab::Host;

const BENCHMARKS: [(&str, fn()); 22] = [
    ("queue", lock::queue),
    ("kubernetes", kubernetes_lock::queue),
    ("nodes-gate", kubernetes_lock::at_the_nodes_gate),
    ("paused-gate", kubernetes_lock::at_the_paused_gate),
    ("rollout-gate", kubernetes_lock::at_the_rollout_gate),
    ("overload", kubernetes_lock::after_an_overload),
    ("hosts", fleet::hosts),
    ("plan-and-report", fleet::plan_and_report),
    ("request", fleet::request),
    ("settings", fleet::settings),
    ("planning", lock::planning),
    ("rollout", rollout::run),
    ("defaults-etcd", cluster::with_defaults_on_etcd),
    ("defaults-kubernetes", cluster::with_defaults_in_kubernetes),
    ("kubectl", cluster::beside_kubectl),
    ("traffic", traffic::run),
    ("percentage", traffic::with_a_percentage),
    ("drain", drain::speed),
    ("budget", drain::budget),
    ("gates", footprint::gates),
    ("idle", footprint::idle),
    ("installer", footprint::installer),
];

fn main() {
    lab::set_patience(Duration::from_hours(1));
    let only: Vec<_> = std::env::args().skip(1).collect();
    for (name, run) in BENCHMARKS
        .iter()
        .filter(|(name, _)| only.is_empty() || only.iter().any(|it| it == name))
    {
        println!("== {name}");
        run();
    }
}

/// A field of the daemon's `/proc/PID/status`.
fn daemon(host: &Host, field: &str) -> f64 {
    let line = host
        .run(&format!(
            "grep ^{field}: /proc/$(systemctl show rebootd -P MainPID)/status"
        ))
        .ok();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

fn megabytes(host: &Host, field: &str) -> f64 {
    daemon(host, field) * 1024.0 / 1e6
}

/// Of the samples on a page of metrics whose lines have all these parts.
fn total(page: &str, parts: &[&str]) -> f64 {
    let samples = page
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter(|line| parts.iter().all(|part| line.contains(part)));
    samples
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}
