//! Tests release plans against `/proc` and `/sys` trees. A tree is text in which each entry is
//! `@ path` followed by the file's content, or `@ link -> target`.

use std::collections::BTreeMap;
use std::fs;

use proptest::prelude::*;

use super::mountinfo::MountTable;
use super::processes::Workload;

/// From the lab's virtual machine, with every kind of volume in use. A tree has no device nodes,
/// and so does not show who has the raw block volume open.
const CAPTURED: &str = include_str!("../../tests/storage/every-kind.txt");

fn plans(tree: &str) -> BTreeMap<String, Vec<String>> {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join("sys/block")).unwrap();
    for entry in format!("\n{tree}").split("\n@ /").skip(1) {
        let (head, content) = entry.split_once('\n').unwrap_or((entry, ""));
        let (path, target) = head
            .split_once(" -> ")
            .map_or((head, None), |(path, target)| (path, Some(target)));
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        target
            .map_or_else(
                || fs::write(&path, content),
                |target| std::os::unix::fs::symlink(target, &path),
            )
            .unwrap();
    }
    super::plan(root.path())
        .unwrap()
        .iter()
        .map(|plan| (plan.name.clone(), plan.describe()))
        .collect()
}

/// The tree entries for a process that has its own mount namespace.
fn process(pid: u32, name: &str, cgroup: &str, mounts: &str) -> String {
    let stat = format!(
        "{pid} ({name}) S {}{}",
        u32::from(pid != 1),
        " 1".repeat(20)
    );
    format!(
        "@ /proc/{pid}/ns/mnt -> mnt:[{pid}]\n@ /proc/{pid}/stat\n{stat}\n@ /proc/{pid}/cgroup\n\
         0::{cgroup}\n@ /proc/{pid}/mountinfo\n{mounts}\n"
    )
}

fn verbs(steps: &[String]) -> String {
    let mut verbs: Vec<_> = steps
        .iter()
        .map(|step| step.split(' ').next().unwrap())
        .collect();
    verbs.dedup();
    verbs.join(" ")
}

#[test]
fn each_kind_is_stopped_flushed_and_taken_apart_from_the_top() {
    let plans = plans(CAPTURED);
    let outline: Vec<_> = plans
        .iter()
        .map(|(name, steps)| format!("{name}: {}", verbs(steps)))
        .collect();
    assert_eq!(
        outline.join("\n"),
        include_str!("../../tests/storage/every-kind.outline").trim_end(),
        "{plans:#?}"
    );
    // The pod that only sees the volumes, and the daemons that serve two of them, are left running.
    let stops = |steps: &Vec<String>| steps.iter().filter(|step| step.starts_with("stop")).count();
    assert!(plans.values().all(|steps| stops(steps) <= 1), "{plans:#?}");
}

#[test]
fn a_longhorn_volume_under_cri_o_is_iscsi_and_its_engine_is_left_running() {
    let user = format!("crio-{}.scope", "a".repeat(64));
    let engine = format!("docker-{}.scope", "b".repeat(64));
    let staged = "/var/lib/kubelet/plugins/kubernetes.io/csi/driver.longhorn.io/1/globalmount";
    let bound = r"/var/lib/kubelet/pods/1/volume-subpaths/a\040b";
    let host = format!(
        "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 8:16 / {staged} rw - ext4 /dev/longhorn/pvc rw\n\
         3 1 8:16 /a {bound} rw - ext4 /dev/longhorn/pvc rw"
    );
    let sees = format!(
        "20 0 0:9 / / rw - overlay overlay rw\n21 20 8:1 / /host rw - ext4 /dev/sda1 rw\n22 21 \
         8:16 / /host{staged} rw - ext4 x rw"
    );
    let tree = [
        &process(1, "systemd", "/init.scope", &host),
        &process(
            2,
            "db",
            &format!("/kubepods.slice/{user}"),
            "10 0 0:8 / / rw - overlay overlay rw\n11 10 8:16 / /data rw - ext4 x rw",
        ),
        &process(3, "longhorn", &format!("/system.slice/{engine}"), &sees),
        "@ /sys/block/sdb -> ../devices/host2/session7/block/sdb\n@ \
         /sys/devices/host2/session7/block/sdb/dev\n8:16\n",
        "@ /sys/class/iscsi_session/session7/targetname\niqn.2019-10.io.longhorn:pvc\n",
    ];
    let steps = [
        &format!("stop {user} (db)"),
        &format!("flush {staged}"),
        "unmount /var/lib/kubelet/pods/1/volume-subpaths/a b",
        &format!("unmount {staged}"),
        &format!("unmount /host{staged} in {engine}"),
        "flush sdb",
        "disconnect sdb",
    ];
    assert_eq!(
        plans(&tree.concat()),
        [(
            "iSCSI iqn.2019-10.io.longhorn:pvc (sdb)".to_owned(),
            steps.map(str::to_owned).to_vec()
        )]
        .into()
    );
}

#[test]
fn what_backs_the_system_stays_and_a_volume_within_it_does_not() {
    let mounts = "1 0 0:1 / / rw - overlay overlay lowerdir=/lower,upperdir=/upper\n\
        2 1 0:2 / /lower ro - nfs4 boot:/root ro\n\
        3 1 0:3 / /var rw - ceph mon:/var rw\n\
        4 3 0:4 / /var/lib/kubelet/pods/1/volumes/data rw - nfs filer:/data rw";
    let plans = plans(&process(1, "systemd", "/init.scope", mounts));
    assert_eq!(plans["nfs4 boot:/root"], ["leave it alone, as it backs /"]);
    assert_eq!(plans["ceph mon:/var"], ["leave it alone, as it backs /var"]);
    assert_eq!(verbs(&plans["nfs filer:/data"]), "flush unmount");
}

#[test]
fn a_service_is_waited_for_and_never_stopped() {
    let host = process(
        1,
        "systemd",
        "/init.scope",
        "1 0 8:1 / / rw - ext4 sda1 rw\n2 1 0:4 / /srv rw - nfs filer:/srv rw",
    );
    let service = process(2, "db", "/system.slice/db.service", "").replace("mnt:[2]", "mnt:[1]")
        + "@ /proc/2/fd/3 -> /srv/db\n";
    assert_eq!(
        plans(&(host + &service))["nfs filer:/srv"],
        [
            "wait for systemd to stop db.service",
            "flush /srv",
            "unmount /srv"
        ]
    );
}

#[test]
fn containers_are_told_from_services_on_either_cgroup_version_and_driver() {
    let id = "c".repeat(64);
    for (cgroups, expected) in [
        (
            format!("0::/kubepods/burstable/pod1/{id}/inner.service"),
            Workload::Container(id.clone()),
        ),
        (
            format!("2:cpu:/\n1:name=systemd:/system.slice/docker-{id}.scope\n0::/"),
            Workload::Container(format!("docker-{id}.scope")),
        ),
        (
            "0::/system.slice/ceph-osd@1.service/inner.scope".to_owned(),
            Workload::Service("ceph-osd@1.service".to_owned()),
        ),
        (
            "0::/init.scope".to_owned(),
            Workload::Service("init.scope".to_owned()),
        ),
    ] {
        assert_eq!(Workload::of(&cgroups), expected);
    }
}

proptest! {
    #[test]
    fn any_path_survives_the_kernels_escapes(name in "[^\0/]{1,20}") {
        let escape = |c: char| if " \t\n\\".contains(c) { format!("\\{:03o}", u32::from(c)) } else { c.to_string() };
        let line = format!("1 0 0:1 / /x{} rw shared:1 - nfs a:/ rw", name.chars().map(escape).collect::<String>());
        let table = MountTable::parse(line.as_bytes()).unwrap();
        prop_assert_eq!(table.mounts[0].point.to_str().unwrap(), format!("/x{name}"));
    }

    #[test]
    fn no_damage_to_a_line_makes_the_parser_panic(at in 0..60usize, junk in prop::collection::vec(any::<u8>(), 0..6)) {
        let mut line = br"1 0 0:1 /a\040 /b rw - overlay o lowerdir=/c:/d\134,upperdir=/e".to_vec();
        line.splice(at..at + 2, junk);
        let _ = MountTable::parse(&line);
    }
}
