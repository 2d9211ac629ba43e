//! Tests that one shutdown releases every kind of network storage and every layer stacked on it.

use lab::workloads::with;
use lab::{Iscsi, Machine, Nfs, eventually};
use serde_json::{Value, json};

use crate::site::{
    LAST_WORDS, NODE, Site, assert_clean_with_last_words, onlooker, shell_pod, writer,
};

const VOLUMES: [&str; 9] = [
    "rbd-a", "crypt", "lvm", "nbd", "cephfs", "fuse", "nfs", "iscsi", "nvme",
];

/// Returns a local volume, a claim and a pod that uses `device` as a raw block device. The real
/// kubelet keeps such a device open with a loop device.
fn raw_block_user(device: &str) -> [Value; 3] {
    let here = json!([{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}]}]);
    let object = |kind: &str, spec: Value| {
        let spec = with(
            with(spec, "/volumeMode", json!("Block")),
            "/accessModes",
            json!(["ReadWriteOnce"]),
        );
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "raw"}, "spec": spec})
    };
    let size = json!({"storage": "1M"});
    let volume = json!({"capacity": size, "local": {"path": device}, "nodeAffinity": {"required": {"nodeSelectorTerms": here}}});
    let script = format!(
        "exec 3<>/dev/raw; trap 'sleep 3; echo {LAST_WORDS} >&3; exit' TERM; sleep 999999 & wait"
    );
    let pod = with(
        shell_pod("raw", &script),
        "/spec/volumes",
        json!([{"name": "raw", "persistentVolumeClaim": {"claimName": "raw"}}]),
    );
    [
        object("PersistentVolume", volume),
        object(
            "PersistentVolumeClaim",
            json!({"resources": {"requests": size}}),
        ),
        with(
            pod,
            "/spec/containers/0/volumeDevices",
            json!([{"name": "raw", "devicePath": "/dev/raw"}]),
        ),
    ]
}

#[test]
fn every_kind_is_released() {
    let mut site = Site::new("0s");
    site.ceph.add_file_system();
    let nfs = Nfs::start(&site.lab);
    let iscsi = Iscsi::start(&site.lab);
    let images = ["rbd-a", "crypt", "lvm", "nbd", "raw"];
    for image in &images {
        site.ceph.create_image(image);
    }
    site.host.write(
        "/etc/lvm/lvmlocal.conf",
        "devices { types = [\"rbd\", 16] }",
    );
    site.host.write(
        "/etc/iscsi/initiatorname.iscsi",
        "InitiatorName=iqn.2026-01.lab:vm\n",
    );
    let mut writer = writer(&VOLUMES);
    let sub_path = json!({"name": "rbd-a", "mountPath": "/part", "subPath": "a folder"});
    writer["spec"]["containers"][0]["volumeMounts"]
        .as_array_mut()
        .unwrap()
        .push(sub_path);
    site.boot_and_run(&[writer]);

    let map = format!(
        "echo '{} name=admin rbd raw' >/sys/bus/rbd/add_single_major",
        site.ceph.monitor
    );
    site.host.run(&map).ok();
    site.run(&[&raw_block_user("/dev/rbd3")[..], &[onlooker()]].concat());
    let staged = "/var/lib/kubelet/plugins/kubernetes.io/lab/nfs/globalmount";
    site.host
        .run(&format!(
            "mke2fs -qt ext4 {staged}/image 8M && mount -o loop {staged}/image /mnt"
        ))
        .ok();
    site.host
        .run(&format!("echo {LAST_WORDS} >/mnt/loop.last"))
        .ok();
    // Reinstalling rebootd, as an upgrade does, releases nothing, so all ten volumes are still
    // attached at the shutdown.
    site.host
        .run("rebootd install && ls /run/systemd/system/cri-containerd-.scope.d/rebootd.conf")
        .ok();
    println!("{}", site.host.run("rebootd shutdown --dry-run").ok());
    if let Ok(file) = std::env::var("CAPTURE_TO") {
        std::fs::write(
            file,
            site.host.run(include_str!("../../scripts/capture.sh")).ok(),
        )
        .unwrap();
    }

    site.shut_down("reboot");
    assert_eq!(site.host.machine.read_disk("/var/rbd-left-at-sigterm"), "0");
    for image in &images {
        site.assert_unwatched(image);
    }
    assert_eq!(
        (
            iscsi.connections(),
            site.ceph.json("ceph tell mds.a session ls")
        ),
        (String::new(), json!([]))
    );
    for image in &["rbd-a", "nbd"] {
        site.assert_released(image);
    }
    assert!(
        std::fs::read(site.ceph.export("raw"))
            .unwrap()
            .starts_with(LAST_WORDS.as_bytes())
    );
    assert_clean_with_last_words(&iscsi.disk, "iscsi");
    assert_clean_with_last_words(nfs.folder.path().join("image").to_str().unwrap(), "loop");

    // The remaining volumes can be read only from the node, where the writer pod mounts them again
    // after the next boot.
    site.cluster
        .kubectl(&["delete", "pods", "raw", "onlooker", "--force"])
        .ok();
    let status = site.boot_again_and_read_status();
    assert!(
        status.contains("released 10 of 10 network volume(s)"),
        "{status}"
    );
    for volume in VOLUMES {
        let read = format!(
            "cat /var/lib/kubelet/plugins/kubernetes.io/lab/{volume}/globalmount/{volume}.last"
        );
        eventually(&format!("{volume} has the last words"), || {
            site.host.run(&read).stdout.trim() == LAST_WORDS
        });
    }
    // The root disk is excluded, because the NVMe target keeps its backing file there open until
    // the machine goes down.
    let kernel = site.host.machine.journalctl(&["--dmesg", "--grep=EXT4-fs"]);
    let of_volumes: Vec<_> = kernel
        .lines()
        .filter(|line| !line.contains("(nvme0n1)"))
        .collect();
    assert!(
        of_volumes.len() >= 6 && !of_volumes.concat().contains("recovery"),
        "a journal was replayed: {kernel}"
    );
}
