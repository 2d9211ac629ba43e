//! What the person on call gets from a pager, from the cluster and from Prometheus.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use lab::{Alertmanager, Etcd, Host, Kubernetes, Lab, Machine, Prometheus, Web, eventually, stays};
use serde_json::{Value, json};

use crate::setups::{IN_KUBERNETES, cluster_for_lock};

#[test]
fn a_host_that_stays_down_has_one_incident_until_it_is_back_whoever_unlocks_it() {
    let lab = Lab::start();
    let (cluster, pager) = (cluster_for_lock(&lab), Alertmanager::start(&lab));
    let settings = format!(
        "{IN_KUBERNETES}notify = {{ stuck_after = '15s', cluster = 'prod' }}\n[[webhook]]\nurl = {:?}\nformat = 'alertmanager'",
        pager.url
    );
    let [dead, next] = ["dead", "next"].map(|name| {
        Host::new(&lab, name)
            .configured(&settings)
            .in_cluster(&lab, &cluster)
            .booted()
    });
    let incidents = || {
        let mut alerts = pager.alerts();
        alerts.retain(|it| it["labels"]["alertname"] == "RebootdHostDown");
        alerts
    };
    dead.machine.power().stay_down_after_shutdown();
    dead.raise_sentinel();
    dead.machine.power().await_off();
    next.raise_sentinel();
    eventually("the pager has the alarm", || incidents().len() == 1);
    let alert = incidents().remove(0);
    assert_eq!(
        ["host", "cluster", "severity"].map(|it| &alert["labels"][it]),
        ["dead", "prod", "critical"]
    );
    let summary = alert["annotations"]["summary"].as_str().unwrap();
    for words in [
        "in prod",
        "dead is down",
        "1 other host(s)",
        "rebootd unlock dead --force",
    ] {
        assert!(summary.contains(words), "{summary}");
    }
    eventually("the Event is on the dead Node alone", || {
        let events = cluster
            .kubectl(&[
                "get",
                "events",
                "--field-selector=reason=RebootdStuck",
                "-o=jsonpath={.items[*].involvedObject.name}",
            ])
            .ok();
        events.split(' ').all(|it| it == "dead")
    });
    pager.forget_alerts();
    eventually("the alarm is repeated", || incidents().len() == 1);

    // The controller would take most of a minute to notice.
    let unready = r#"{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}"#;
    cluster
        .kubectl(&[
            "patch",
            "node",
            "dead",
            "--subresource=status",
            "--patch",
            unready,
        ])
        .ok();
    cluster
        .rebootd(&["unlock", "dead", "--force"])
        .says(&["removed rebootd's cordon and marks"]);
    let marks = cluster.node("dead").unwrap().metadata.annotations.unwrap();
    assert!(
        !cluster.is_cordoned("dead") && marks.keys().all(|it| !it.contains("autoscaler")),
        "{marks:?}"
    );
    stays("the host is still down", || incidents().len() == 1);
    dead.machine.power_on();
    eventually("the incident is closed", || incidents().is_empty());
}

#[test]
fn a_forgotten_host_gets_no_all_clear_while_its_node_cannot_be_read() {
    let lab = Lab::start();
    let (etcd, pager) = (Etcd::start(&lab, 1), Alertmanager::start(&lab));
    let mut cluster = Kubernetes::start(&lab);
    let settings = format!(
        "{}notify.stuck_after = '15s'\n[[webhook]]\nurl = {:?}\nformat = 'alertmanager'",
        etcd.config(),
        pager.url
    );
    let [dead, watcher] = ["dead", "watcher"].map(|name| {
        Host::new(&lab, name)
            .configured(&settings)
            .in_cluster(&lab, &cluster)
            .booted()
    });
    let is_open =
        || (pager.alerts().iter()).any(|it| it["labels"]["alertname"] == "RebootdHostDown");
    dead.machine.power().stay_down_after_shutdown();
    dead.raise_sentinel();
    eventually("the pager has the alarm", is_open);
    cluster.mark_unready("dead");
    watcher.run("rebootd unlock dead --force").ok();
    cluster.stop_api();
    lab.workstation(&etcd.config(), &["forget", "dead"]).ok();

    // A record counts as forgotten after 75 seconds.
    let forgotten = Instant::now();
    while forgotten.elapsed() < Duration::from_secs(100) {
        stays("the alarm is open", is_open);
    }
    cluster.restart_api();
    cluster.kubectl(&["delete", "node", "dead"]).ok();
    eventually("the incident is closed", || !is_open());
}

#[test]
fn a_receiver_that_asks_for_a_delay_gets_it() {
    let lab = Lab::start();
    let (sender, requests) = mpsc::channel();
    let url = lab::serve_with_headers(&lab, "retry-after: 8\r\n", move |_, body| {
        let _ = sender.send((Instant::now(), body.to_owned()));
        (429, "")
    });
    let host = Host::new(&lab, "host").configured(&format!(
        "hook = {{ at = 'after-reboot', command = 'false', retries = 0 }}\n[[webhook]]\nurl = {url:?}\nformat = 'pagerduty'\nrouting_key_file = '/etc/key'"
    ));
    host.write("/etc/key", "the-key\r\n");
    let host = host.booted();
    host.raise_sentinel();
    let [(first, body), (second, _)] =
        [(); 2].map(|()| requests.recv_timeout(Duration::from_mins(2)).unwrap());
    assert!(second - first >= Duration::from_secs(8));
    let body: Value = serde_json::from_str(&body).unwrap();
    assert_eq!(
        [&body["routing_key"], &body["payload"]["class"]],
        ["the-key", "RebootdRolloutStopped"]
    );
}

#[test]
fn every_query_of_the_alert_rules_and_the_dashboard_has_data_in_a_troubled_rollout() {
    let lab = Lab::start();
    let (etcd, chat) = (Etcd::start(&lab, 1), Web::start(&lab, 500));
    let boot = |name: &str, more: &str| {
        let settings = format!(
            "{}metrics.listen = ':9747'\nnotify.stuck_after = '6s'\nschedule.deadline = '1s'\nfleet.accept_requests = true\n{more}\n{}",
            etcd.config(),
            chat.as_webhook(&["start", "stuck"])
        );
        Host::new(&lab, name).configured(&settings).booted()
    };
    let (dead, watcher) = (boot("dead", ""), boot("watcher", ""));
    let gated = boot(
        "gated",
        "lock.group = 'gated'\ngate = { name = 'backup', command = 'false' }",
    );
    let parked = boot(
        "parked",
        "lock.group = 'parked'\nabort.backoff = '1s'\nhook = { at = 'before-drain', command = 'false' }",
    );
    let unfit = boot(
        "unfit",
        "lock.group = 'unfit'\nhook = { at = 'after-reboot', command = 'false', retries = 0 }",
    );
    let hosts = [&dead, &watcher, &gated, &parked, &unfit];
    let prometheus = Prometheus::scraping(
        &lab,
        &hosts.map(|it| format!("{}:9747", it.machine.address)),
    );

    watcher.raise_sentinel();
    watcher.await_reboots(1);
    dead.machine.power().stay_down_after_shutdown();
    for host in [&dead, &gated, &parked, &unfit] {
        host.raise_sentinel();
    }
    dead.machine.power().await_off();
    parked.await_standing("parked", "");
    unfit.await_standing("verifying", "the rollout is stopped");
    etcd.ctl(&["del", "/rebootd/groups/unfit/record"]).ok();
    watcher.run("rebootd pause").ok();
    let files = json!({"version": 1, "files": {"group-default.toml": "no such = setting"}});
    etcd.ctl(&["put", "/rebootd/requests/settings", &files.to_string()])
        .ok();

    let rules: Value = serde_saphyr::from_str(include_str!("../../../conf/alerts.yaml")).unwrap();
    let dashboard: Value =
        serde_json::from_str(include_str!("../../../conf/dashboard.json")).unwrap();
    let of_rules = rules["groups"][0]["rules"].as_array().unwrap().iter();
    let of_panels = (dashboard["panels"].as_array().unwrap().iter())
        .flat_map(|it| it["targets"].as_array().unwrap());
    for query in of_rules
        .chain(of_panels)
        .map(|it| it["expr"].as_str().unwrap())
    {
        // promtool's tests have the real thresholds, of an hour or more.
        let query = query.replace("> 3600", "> 1").replace("> 8 * 86400", "> 1");
        eventually(&format!("{query} has data"), || prometheus.has_data(&query));
    }
}
