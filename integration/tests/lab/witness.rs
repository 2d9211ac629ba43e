//! The lab's own record of a cluster's changes, on which the demo's verdict rests.

use lab::members::boot_control_plane;
use lab::{Host, Lab, Witness, eventually, stays};

#[test]
fn the_witness_misses_no_cordon_after_etcd_had_no_leader() {
    let lab = Lab::start();
    let hosts = ["a", "b", "c"].map(|name| Host::bare(&lab, name));
    let (hosts, cluster) = boot_control_plane(&lab, hosts.into());
    let cordons = Witness::of_cordons(&cluster);

    for host in &hosts[1..] {
        host.run("systemctl stop member").ok();
    }
    let metrics = format!("http://{}:2379/metrics", hosts[0].machine.address);
    eventually("etcd has no leader", || {
        lab::fetch("GET", &metrics, "", "")
            .is_ok_and(|(_, page)| page.lines().any(|it| it == "etcd_server_has_leader 0"))
    });
    // etcd ends its watches after three election timeouts without a leader, which is 3 s.
    stays("no Node is cordoned", || cordons.most("") == 0);
    for host in &hosts[1..] {
        host.run("systemctl start member").ok();
    }

    for verb in ["cordon", "uncordon"] {
        eventually("the API accepts writes", || {
            cluster.kubectl(&[verb, "a"]).succeeded()
        });
    }
    eventually("the witness has seen the cordon", || cordons.most("") == 1);
}
