//! An etcd cluster whose members run on container hosts, and so go down with them.

use serde_json::json;

use crate::workloads::{pod, with};
use crate::{Host, Kubernetes, Lab, eventually};

pub const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";

/// Gives each host, which is still off, the unit `member.service`. Returns the client URLs.
pub fn install(hosts: &[Host]) -> Vec<String> {
    let url = |host: &Host, port: u16| format!("http://{}:{port}", host.machine.address);
    let peer_of = |host: &Host| format!("{}={}", host.name, url(host, 2380));
    let cluster = hosts.iter().map(peer_of).collect::<Vec<_>>().join(",");
    for host in hosts {
        let (client, peer) = (url(host, 2379), url(host, 2380));
        let start = format!(
            "etcd --name={} --data-dir=/var/member --initial-cluster={cluster} \
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} \
             --listen-client-urls={client} --advertise-client-urls={client}",
            host.name
        );
        host.enable(
            "member.service",
            &format!("[Unit]\nConditionPathExists=!/etc/broken\n[Service]\nExecStart={start}\n"),
        );
    }
    hosts.iter().map(|host| url(host, 2379)).collect()
}

pub fn await_health(member: &Host) {
    let address = member.machine.address;
    let health = format!("etcdctl --endpoints=http://{address}:2379 endpoint health --cluster");
    eventually("etcd is healthy", || member.run(&health).succeeded());
}

/// Boots `hosts` as the control-plane nodes of a new cluster, whose data is in their etcd. The API
/// server itself runs beside them, and each has its manifest where kubeadm puts it.
pub fn boot_control_plane(lab: &Lab, hosts: Vec<Host>) -> (Vec<Host>, Kubernetes) {
    let urls = install(&hosts);
    let hosts: Vec<_> = hosts.into_iter().map(Host::booted).collect();
    await_health(&hosts[0]);
    // Without its cache and without compaction, the API can resume the watches of a test after a
    // member has gone down, however long the test has run.
    let flags = "--watch-cache=false --etcd-compaction-interval=0";
    let cluster = Kubernetes::start_on(lab, &urls, flags);
    let join = |host: Host| {
        let command = json!([
            "kube-apiserver",
            format!("--etcd-servers={}", urls.join(","))
        ]);
        let server = pod(&format!("kube-apiserver-{}", host.name), &host.name);
        let manifest = with(server, "/spec/containers/0/command", command);
        host.write(
            "/etc/kubernetes/manifests/kube-apiserver.yaml",
            &manifest.to_string(),
        );
        let host = host.in_cluster(lab, &cluster);
        host.run("systemctl daemon-reload && systemctl start kubelet")
            .ok();
        cluster.await_schedulable(&host.name);
        let label = format!("{CONTROL_PLANE_LABEL}=");
        cluster.kubectl(&["label", "node", &host.name, &label]).ok();
        cluster
            .kubectl(&["taint", "node", &host.name, &format!("{label}:NoSchedule")])
            .ok();
        host
    };
    (hosts.into_iter().map(join).collect(), cluster)
}
