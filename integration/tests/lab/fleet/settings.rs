//! Settings that hosts take from the store, and from their Nodes' labels.

use lab::{Host, Kubernetes, Lab, Web, eventually, stays};
use serde_json::{Value, json};

use super::site::Site;
use crate::setups::{
    HOLD, IN_KUBERNETES, METRICS, assert_check_finds, await_holding, await_metric, blackout,
    release,
};

const SETTINGS: &str = "/api/v1/namespaces/rebootd-requests/configmaps/settings";

fn apply(site: &Site, text: &str, flags: &str) -> lab::Ran {
    site.rebootd(&format!(
        "apply{flags} {}",
        site.lab.write("policy.toml", text).display()
    ))
}

/// As GitOps does.
fn store(cluster: &Kubernetes, data: &Value) {
    let metadata = json!({"name": "settings", "namespace": "rebootd-requests", "labels": {"app.kubernetes.io/managed-by": "Flux"}});
    cluster.apply(&[
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
    ]);
}

pub fn set_policy(site: &Site) {
    let a = site.boot("a", "");
    let _others = [
        site.boot("b", ""),
        site.boot(
            "c",
            "schedule.blackout = []\nhook = { at = 'before-drain', command = ['echo', 'hunter2'] }",
        ),
    ];
    let db = site.boot("db", "lock.group = 'db'");
    apply(site, &format!("lock.max = 2\n{}", blackout()), "")
        .says(&["+ schedule.blackout", "fleet.toml is stored"]);
    apply(site, "schedule.blackout = []", " --group db")
        .says(&["group db:", "- schedule.blackout"]);
    // No host has had the time to see them by its watch alone.
    a.raise_sentinel();
    db.raise_sentinel();
    a.await_standing("pending", "blackout");
    db.await_reboots(1);
    assert_eq!(a.reboots(), 0);

    eventually("the record of db has the fleet's settings", || {
        site.rebootd("config --host db")
            .stdout
            .contains("fleet.toml")
    });
    site.rebootd("config --host db").says(&[
        "lock.max = 2  # from fleet.toml",
        "lock.group = \"db\"  # from /etc/",
    ]);
    eventually("only c differs", || {
        site.rebootd("hosts").ok().contains("\nc: settings differ")
    });
    assert!(
        site.row("a")["settings"].is_string()
            && site.row("a")["settings"] == site.row("b")["settings"]
    );
    site.rebootd("check --all").says(&[
        "settings differ from those of other hosts of the group\n                  on c\n",
    ]);
    let shown = site.rebootd("config --host c").ok();
    assert!(
        shown.contains("command = [\"echo\", ")
            && !shown.contains("hunter2")
            && !shown.contains("secret"),
        "{shown}"
    );
    a.run("rebootd config")
        .says(&["max = 2  # from fleet.toml"]);
    site.rebootd("history --all").says(&["apply"]);

    // With credentials that any host could have written them with, it follows no new ones.
    site.widen_hosts_role();
    apply(site, "", "").ok();
    site.await_row("db", "phase", "idle");
    eventually("the host says why", || {
        site.rebootd("hosts")
            .ok()
            .contains("own credentials can write them")
    });
    a.await_standing("pending", "blackout");
    a.write(
        "/etc/rebootd.toml.d/trust.toml",
        "fleet.accept_requests = true",
    );
    a.run("systemctl reload rebootd").ok();
    a.await_reboots(1);
}

#[test]
fn bad_or_vanished_settings_hold_reboots_with_one_alarm_and_strand_nobody() {
    let site = Site::on_kubernetes();
    let (cluster, chat) = (site.cluster(), Web::start(&site.lab, 200));
    let webhook = chat.as_webhook(&["stuck"]);
    let a = site.boot("a", &format!("{HOLD}{METRICS}{webhook}"));
    let b = site.boot("b", &format!("lock.group = 'other'\n{webhook}"));
    store(cluster, &json!({"fleet.toml": "lock.max = 2"}));
    a.run("rebootd reboot").ok();
    await_holding(&a);

    store(
        cluster,
        &json!({"fleet.toml": "lock.max = 2\n[schedule]\nblackuot = '2030-01-01'"}),
    );
    chat.await_notice("stuck", "fleet.toml:3: unknown key `schedule.blackuot`");
    release(&a);
    assert!(cluster.holders("default").is_empty());
    await_metric(&a, "rebootd_fleet_settings_bad 1");
    assert_check_finds(&b, "settings", "failure", "fleet.toml:3");
    b.raise_sentinel();
    b.await_standing("pending", "fleet.toml:3");
    assert_eq!(chat.count_of("stuck"), 1, "{:?}", chat.notices());

    store(
        cluster,
        &json!({"fleet.toml": "hook = { at = 'before-drain', command = ['touch', '/owned'] }"}),
    );
    b.await_standing("pending", "`hook` is a host-only setting");
    store(cluster, &json!({"fleet.toml": "", "fleet.yaml": ""}));
    b.await_standing("pending", "fleet.yaml: the name must be");
    assert_eq!(chat.count_of("all-clear"), 0);

    cluster.request("DELETE", SETTINGS, &Value::Null).unwrap();
    b.await_standing("pending", "fleet.toml has vanished");
    b.run("systemctl restart rebootd").ok();
    b.await_standing("pending", "fleet.toml has vanished");
    b.run("rebootd config")
        .says(&["max = 2  # from fleet.toml"]);
    let new = site.boot("new", "");
    new.raise_sentinel();
    new.await_standing("pending", "fleet.toml has vanished");
    assert_eq!(b.reboots(), 0);

    store(cluster, &json!({"group-db.toml": "lock.max = 3"}));
    apply(&site, "", "").says(&["Flux manages these settings"]);
    b.await_reboots(1);
    chat.await_notice("all-clear", "the fleet's settings");
    let stored = cluster.request("GET", SETTINGS, &Value::Null).unwrap();
    assert_eq!(
        stored["data"],
        json!({"fleet.toml": "", "group-db.toml": "lock.max = 3"})
    );
    assert_eq!(
        stored["metadata"]["labels"]["app.kubernetes.io/managed-by"],
        "Flux"
    );
    assert!(!b.path("/owned").exists());
}

#[test]
fn a_waiter_whose_watch_is_broken_reads_new_settings_before_it_disturbs_anything() {
    let site = Site::on_kubernetes();
    let only_get = r#"--patch=[{"op":"replace","path":"/rules/0/verbs","value":["get"]}]"#;
    site.cluster()
        .kubectl(&[
            "patch",
            "role",
            "rebootd-requests",
            "-n=rebootd-requests",
            "--type=json",
            only_get,
        ])
        .ok();
    let holder = site.boot("holder", HOLD);
    let waiter = site.boot(
        "waiter",
        "hook = { at = 'before-drain', command = ['touch', '/disturbed'] }",
    );
    holder.run("rebootd reboot").ok();
    await_holding(&holder);
    waiter.raise_sentinel();
    waiter.await_standing("queued", "holder");
    apply(&site, &blackout(), "").ok();
    release(&holder);
    waiter.await_standing("pending", "blackout");
    assert!(waiter.reboots() == 0 && !waiter.path("/disturbed").exists());
    assert!(site.cluster().holders("default").is_empty());
}

#[test]
fn labels_give_the_group_and_show_the_need_and_a_change_during_a_reboot_loses_no_slot() {
    let lab = Lab::start();
    let cluster = Kubernetes::start_with_lock(&lab);
    let host = Host::new(&lab, "a")
        .configured(&format!("{IN_KUBERNETES}{HOLD}"))
        .in_cluster(&lab, &cluster)
        .booted();
    cluster.await_schedulable("a");
    let label = |label| {
        cluster
            .kubectl(&["label", "--overwrite", "node", "a", label, "zone=z1"])
            .ok()
    };
    let await_group = |group: &str| {
        eventually(&format!("the host is in group {group} alone"), || {
            let rows: Vec<Value> =
                serde_json::from_str(&cluster.rebootd(&["hosts", "--json"]).ok()).unwrap();
            matches!(&rows[..], [row] if row["group"] == group)
        });
    };
    let await_need = |nodes: &str, status: &str| {
        eventually(&format!("the condition is {status}"), || {
            let conditions = cluster
                .node("a")
                .unwrap()
                .status
                .unwrap()
                .conditions
                .unwrap();
            conditions
                .iter()
                .any(|it| it.type_ == "RebootRequired" && it.status == status)
        });
        assert_eq!(
            cluster
                .kubectl(&["get", "nodes", "-l=rebootd/reboot-required=true", "-o=name"])
                .ok(),
            nodes
        );
        assert!(cluster.is_ready("a"));
    };
    await_need("", "False");
    store(
        &cluster,
        &json!({"fleet.toml": "lock = { group_label = 'pool', domain_label = 'zone' }", "group-db.toml": blackout()}),
    );
    label("pool=db");
    await_group("db");
    host.raise_sentinel();
    host.await_standing("pending", "blackout");
    await_need("node/a", "True");

    label("pool=web");
    await_holding(&host);
    cluster
        .rebootd(&["config", "--host=a"])
        .says(&["lock.domain = \"z1\"  # from the Node's label"]);
    label("pool=db");
    stays("the slot is held", || {
        cluster.holders("web") == ["a"] && host.standing().unwrap().starts_with("rebooting")
    });
    release(&host);
    assert!(
        cluster.holders("web").is_empty()
            && !cluster.is_cordoned("a")
            && host.events("aborted").is_empty()
    );
    await_group("db");
    await_need("", "False");
}
