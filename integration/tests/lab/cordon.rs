//! Tests that rebootd uncordons a Node only if rebootd itself cordoned it.

use crate::setups::{NODE, OneNode};

#[test]
fn an_administrators_cordon_outlives_restarts_aborts_and_reboots() {
    let node = OneNode::start("");
    node.spend_budget();
    node.cluster.kubectl(&["cordon", NODE]).ok();
    node.cluster
        .kubectl(&["annotate", "node", NODE, "karpenter.sh/do-not-disrupt=true"])
        .ok();
    node.block_in_drain();
    node.host
        .run("systemctl restart rebootd && rebootd cancel")
        .ok();
    node.host.await_reboots(0);
    assert!(node.cluster.is_cordoned(NODE));

    node.open_budget();
    node.host.run("rebootd reboot").ok();
    node.host.await_reboots(1);
    assert!(node.cluster.is_cordoned(NODE) && !node.holds_slot());
    assert_eq!(
        node.annotation("karpenter.sh/do-not-disrupt").unwrap(),
        "true"
    );
    assert_eq!(node.annotation("rebootd/claim"), None);
}

#[test]
fn a_cordon_that_replaced_ours_stays() {
    let node = OneNode::start("");
    node.block_in_drain();
    node.host.run("systemctl stop rebootd").ok();
    node.cluster.kubectl(&["uncordon", NODE]).ok();
    node.cluster.kubectl(&["cordon", NODE]).ok();
    node.open_budget();
    node.host.run("systemctl start rebootd").ok();
    node.host.await_reboots(1);
    assert!(node.cluster.is_cordoned(NODE));
}

#[test]
fn the_keep_cordon_annotation_takes_our_cordon_over() {
    let node = OneNode::start("");
    node.block_in_drain();
    node.cluster
        .kubectl(&["annotate", "node", NODE, "rebootd/keep-cordon=true"])
        .ok();
    node.open_budget();
    node.host.await_reboots(1);
    assert!(node.cluster.is_cordoned(NODE) && !node.holds_slot());
}

#[test]
fn an_uncordon_a_pause_or_a_lost_trigger_in_mid_drain_aborts() {
    let node = OneNode::start("");
    node.block_in_drain();
    node.cluster.kubectl(&["uncordon", NODE]).ok();
    node.host
        .await_standing("pending", "someone uncordoned the Node");
    node.assert_nothing_left();

    node.host.run("rebootd cancel").ok();
    node.block_in_drain();
    node.host.run("rebootd pause --reason incident").ok();
    node.host.await_standing("queued", "incident");
    node.assert_nothing_left();

    node.host.run("rebootd resume").ok();
    node.host.await_standing("draining", "cannot evict");
    node.host.run("rm /run/reboot-required").ok();
    node.host.await_reboots(0);
    node.assert_nothing_left();
}
