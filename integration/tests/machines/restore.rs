//! Restores Kubernetes' etcd from a backup in the middle of a reboot. That uncordons the Node and brings its
//! pod back, and the real kubelet shows what then becomes of the pod's container.

use std::time::Duration;

use lab::workloads::with;
use lab::{Etcd, Host, Kubernetes, Lab, Machine, eventually, set_patience};
use serde_json::json;

use crate::site::{NODE, shell_pod};

/// In place of a reboot, it notes whether the pod's process is running.
const SETTINGS: &str = "\
drain.unmanaged = 'evict'
abort.backoff = '1s'
reboot.command = ['sh', '-c', 'pgrep --count --full [b]usy-app >/run/running-at-call; false']
[[hook]]
at = 'before-reboot'
command = ['sh', '-c', 'touch /run/drained; until [ -e /run/go ]; do sleep 1; done']
";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    WhileThePodTerminates,
    AfterTheDrain,
}

#[test]
fn no_container_runs_at_the_reboot_call_after_a_restore() {
    set_patience(Duration::from_mins(8));
    let lab = Lab::start();
    let (lock, mut data) = (Etcd::start(&lab, 1), Etcd::start(&lab, 1));
    let mut cluster = Kubernetes::start_on(&lab, &data.urls, "");
    let host = Host::real_node(&lab, &cluster, NODE, "0s");
    host.write("/etc/rebootd.toml", &(lock.config() + SETTINGS));
    host.write("/var/lib/rebootd/last-good.toml", "");
    host.machine.power_on();
    cluster.await_schedulable(NODE);

    for moment in [Moment::WhileThePodTerminates, Moment::AfterTheDrain] {
        let has = |file: &str| host.run(&format!("test -e {file}")).succeeded();
        let script = "trap 'sleep 15; exit' TERM; : busy-app; sleep 999999 & wait";
        let pod = with(
            shell_pod("app", script),
            "/spec/terminationGracePeriodSeconds",
            json!(30),
        );
        cluster.apply(&[pod]);
        cluster.await_ready_pods("app", 1);
        let backup = data.back_up();

        host.run("rm -f /run/drained /run/go /run/running-at-call; rebootd reboot")
            .ok();
        eventually(&format!("{moment:?} has come"), || match moment {
            Moment::WhileThePodTerminates => cluster
                .pods("app")
                .iter()
                .any(|it| it.metadata.deletion_timestamp.is_some()),
            Moment::AfterTheDrain => has("/run/drained"),
        });
        cluster.restore(&mut data, &backup);
        host.run("systemctl restart kubelet").ok();
        if moment == Moment::AfterTheDrain {
            eventually("the kubelet runs the pod again", || {
                host.run("pgrep --full [b]usy-app").succeeded()
            });
        }

        host.run("touch /run/go").ok();
        eventually("the reboot is called for", || {
            // The shell creates the file before `pgrep` has counted.
            host.run("test -s /run/running-at-call").succeeded()
        });
        assert_eq!(host.run("cat /run/running-at-call").ok(), "0", "{moment:?}");
        assert!(cluster.is_cordoned(NODE), "{moment:?}");
        host.run("rebootd cancel --force").ok();
        host.await_standing("idle", "");
        cluster
            .kubectl(&["delete", "pod", "app", "--ignore-not-found"])
            .ok();
    }
}
