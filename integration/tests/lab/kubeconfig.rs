//! Finding and rereading the kubelet's credentials.

use lab::stays;

use crate::setups::{NODE, OneNode};

#[test]
fn each_distributions_kubeconfig_is_found_and_names_the_node() {
    let node = OneNode::start("");
    node.host.run("hostname other && mv /etc/kubernetes/kubelet.conf /etc/saved").ok();
    let name = || node.host.run("rebootd status").ok().split_whitespace().nth(1).unwrap().to_owned();
    assert_eq!(name(), "other");
    for place in [
        "/etc/kubernetes/kubelet.conf",
        "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
        "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
        "/var/lib/kubelet/kubeconfig",
    ] {
        node.host.write(place, &node.host.read("/etc/saved"));
        assert_eq!(name(), NODE, "{place}");
        node.host.run(&format!("rm {place}")).ok();
    }
}

#[test]
fn a_rotated_certificate_is_used_and_a_missing_kubeconfig_is_no_skip() {
    const BUNDLE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    let node = OneNode::start("");
    let stranger = lab::Lab::start().authority.issue("system:node:node", "system:nodes", node.lab.address());
    node.host.write(BUNDLE, &stranger.bundle());
    node.spend_budget();
    node.host.raise_sentinel();
    node.host.await_standing("pending", "401");
    node.cluster.kubelet_files(&node.lab, NODE).iter().for_each(|(file, content)| node.host.write(file, content));
    node.host.await_standing("draining", "cannot evict");

    node.host.run("mv /etc/kubernetes/kubelet.conf /etc/saved").ok();
    node.open_budget();
    node.host.await_standing("", "kubeconfig /etc/kubernetes/kubelet.conf");
    stays("the host is up", || node.host.reboots() == 0);
    node.host.run("mv /etc/saved /etc/kubernetes/kubelet.conf").ok();
    node.host.await_reboots(1);
}

#[test]
fn a_node_that_lost_its_configuration_does_not_reboot() {
    let node = OneNode::start_with("", |host| host.write("/etc/rebootd.toml.d/test.toml", ""));
    node.host.raise_sentinel();
    node.host.await_standing("pending", "set etcd.endpoints, or strategy = \"reboot\"");

    node.host.write("/etc/rebootd.toml.d/test.toml", "strategy = \"reboot\"");
    node.host.run("systemctl reload rebootd").ok();
    node.host.await_reboots(1);
    node.host.await_event("cordoned", "");
    node.assert_nothing_left();
}

#[test]
fn a_node_that_lost_its_kubeconfig_can_still_leave_the_queue() {
    let node = OneNode::start("kubernetes.kubeconfig = \"/etc/kubernetes/kubelet.conf\"");
    node.host.run("rebootd pause && rebootd reboot").ok();
    node.host.await_standing("queued", "paused");
    node.host.run("rm /etc/kubernetes/kubelet.conf && rebootd cancel").ok();
    node.host.await_standing("idle", "");
    assert_eq!(node.etcd.ctl(&["get", "--prefix", "/rebootd/groups/default/queue/"]).ok(), "");
}
