//! Tests how each supported version of systemd interprets the shipped units.

use lab::{Host, Lab, verify_units};

/// These units run alongside rebootd's. Their ordering matches or approximates the upstream units.
const NEIGHBOURS: [(&str, &str); 6] = [
    (
        "containerd.service",
        "After=network.target local-fs.target dbus.service",
    ),
    (
        "crio.service",
        "Wants=network-online.target\nAfter=network-online.target\nBefore=kubelet.service",
    ),
    (
        "docker.service",
        "After=network-online.target containerd.service",
    ),
    (
        "kubelet.service",
        "Wants=network-online.target\nAfter=network-online.target containerd.service",
    ),
    (
        "k3s.service",
        "Wants=network-online.target\nAfter=network-online.target",
    ),
    (
        "rbdmap.service",
        "After=network-online.target\nBefore=remote-fs-pre.target\nWants=remote-fs-pre.target",
    ),
];

#[test]
fn they_verify_with_no_ordering_cycle_on_systemd_252_and_257() {
    let lab = Lab::start();
    for (root, version) in [("bookworm", "systemd 252"), ("container", "systemd 257")] {
        let report = verify_units(&lab, root, &NEIGHBOURS);
        assert!(
            report.starts_with(version) && report.lines().count() == 1,
            "{report}"
        );
    }
    let planted = verify_units(
        &lab,
        "bookworm",
        &[("containerd.service", "After=rebootd-shutdown.service")],
    );
    assert!(planted.contains("ordering cycle"), "{planted}");
}

#[test]
fn scopes_are_ordered_only_where_systemd_is_new_enough() {
    let lab = Lab::start();
    let host = Host::new(&lab, "host").booted();
    host.write("/old/systemctl", "#!/bin/sh\necho 250.3-1\n");
    let warning = host
        .run("chmod +x /old/systemctl && PATH=/old /usr/bin/rebootd shutdown --prepare 2>&1")
        .ok();
    assert!(
        warning.contains("systemd 250 cannot safely take drop-ins"),
        "{warning}"
    );
    let order = |prefix: &str| {
        host.run(&format!(
            "systemctl show --value --property=Before {prefix}-0.scope"
        ))
        .ok()
    };
    assert!(!order("crio").contains("rebootd"));

    host.run("rebootd shutdown --prepare").ok();
    for prefix in ["cri-containerd", "crio", "docker"] {
        host.run(&format!(
            "systemd-run --scope --unit={prefix}-0 sh -c 'sleep 99 >/dev/null 2>&1 &'"
        ))
        .ok();
        assert!(order(prefix).contains("rebootd-shutdown.service"));
    }
}
