//! The manual's move from kured with the chart. kured itself is a process of that name, and its lock and marks.

use lab::{Kubernetes, Lab, Workstation, eventually, section, shell_blocks, stays};
use serde_json::json;

use super::new_node;
use crate::kured::{KUREDS, deploy_kured, lock, set_lock};

#[test]
fn a_cluster_moves_from_kured_under_one_limit_and_keeps_none_of_its_marks() {
    let lab = Lab::start();
    let cluster = Kubernetes::start_bare(&lab);
    deploy_kured(
        &cluster,
        &[
            "--annotate-nodes",
            "--prefer-no-schedule-taint=weave.works/kured-node-reboot",
        ],
    );
    set_lock(&cluster, Some(KUREDS));
    let blocks = shell_blocks(section(
        include_str!("../../../../docs/kured.md"),
        "With the chart",
    ));
    let [translate, install, stop_kured, remove_kured, delete_token] = &blocks[..] else {
        panic!("{blocks:?}")
    };
    let workstation = Workstation::new(&lab, &cluster, "exec ./rebootd \"$@\"");
    let from_chart_values = workstation.run(
        "echo 'configuration: {rebootDays: [sa], annotateNodes: true}' | rebootd config --from-kured - --format helm |
         helm template rebootd dist/rebootd-0.2.0.tgz --set image.repository=example.com/rebootd -f -",
    );
    assert!(from_chart_values.contains("move-from-kured"));
    workstation.run(translate);
    workstation.run(r"sed -i '/^settings:/a\  health: {settle: 1s}' values.yaml");
    assert!(workstation.run(install).contains("old-1"));

    let host = new_node(&lab, &cluster, "a");
    let taint = |key| json!({"key": key, "effect": "PreferNoSchedule"});
    let marks = json!({
        "metadata": {"annotations": {"weave.works/kured-reboot-in-progress": "", "weave.works/kured-most-recent-reboot-needed": ""}},
        "spec": {"taints": [taint("weave.works/kured-node-reboot"), taint("other")]},
    });
    cluster.request("PATCH", "/api/v1/nodes/a", &marks).unwrap();
    host.run(
        "cp /usr/bin/dash /kured && systemd-run --unit=kured -p Type=exec /kured -c 'sleep 999; :'",
    )
    .ok();
    host.start_installer_pod(&cluster);
    host.await_installer_unready("beside kured");
    host.run("systemctl stop kured").ok();
    stays("kured's pod may come back", || {
        host.probe_installer().contains("beside kured")
    });
    workstation.run(stop_kured);
    host.await_installer_ready();
    let node = cluster.node("a").unwrap();
    assert_eq!(json!(node.spec.unwrap().taints), json!([taint("other")]));
    assert!(
        !json!(node.metadata.annotations)
            .to_string()
            .contains("kured")
    );

    host.raise_sentinel();
    host.await_standing("queued", "kured's lock (concurrency 1) is held by old-1");
    set_lock(&cluster, None);
    host.await_reboots(1);
    assert_eq!(lock(&cluster), None);

    // The move ends in the middle of a reboot.
    host.write("/etc/rebootd.toml.d/wait.toml", "hook = { at = 'before-drain', command = ['sh', '-c', 'until test -e /go; do sleep 0.2; done'] }");
    host.run("systemctl reload rebootd && rebootd reboot").ok();
    host.await_standing("preparing", "hook");
    workstation.run(remove_kured);
    host.write("/go", "");
    host.await_reboots(2);
    host.start_installer_pod(&cluster);
    host.await_installer_ready();
    assert!(!host.path("/etc/rebootd.files/kured.kubeconfig").exists());
    workstation.run(delete_token);
    eventually("the credentials are gone", || {
        !cluster
            .kubectl(&[
                "get",
                "secrets,serviceaccounts,roles,clusterroles",
                "-A",
                "-o=name",
            ])
            .ok()
            .contains("kured")
    });
    host.raise_sentinel();
    host.await_reboots(3);
}
