//! The chart and the installer. `machines/helm.rs` has the same with a real kubelet and the image.

mod chart;
mod from_kured;
mod hosts;
mod manual;

use lab::{Host, Kubernetes, Lab};

/// Values with which a test does not wait for long.
const QUICK: &str = "settings: {health: {settle: 1s}, gates: {interval: 1s}}\n";

/// A node that has never had rebootd.
fn new_node(lab: &Lab, cluster: &Kubernetes, name: &str) -> Host {
    let host = Host::bare(lab, name).in_cluster(lab, cluster).booted();
    cluster.await_schedulable(name);
    host
}

fn installed_node(lab: &Lab, cluster: &Kubernetes, name: &str) -> Host {
    let host = new_node(lab, cluster, name);
    host.start_installer_pod(cluster);
    host.await_installer_ready();
    host
}
