//! Tests the gates that ask Prometheus and Alertmanager.

use lab::{Alertmanager, Etcd, Host, Lab, Prometheus, eventually, fetch, serve, stays};

use crate::setups::{
    HOLD, assert_check_finds, await_holding, call_off, fleet, release, reload_with,
};

#[test]
fn a_promql_gate_shares_the_certificates_of_alerts_and_silenced_alerts_are_left_out() {
    const ALERTS: [(&str, &str); 3] = [
        ("DiskFull", "0s"),
        ("Noisy", "0s"),
        ("RebootdRebootOverdue", "0s"),
    ];
    let lab = Lab::start();
    let alertmanager = Alertmanager::start(&lab);
    let prometheus = Prometheus::start_secure(&lab, &ALERTS, &alertmanager);
    let config = |certificate: &str| {
        format!(
            "{HOLD}alertmanager.url = {:?}\n\
             [alerts]\nurl = {:?}\nca_file = '/etc/ca.pem'\nignore_silenced = true\n{certificate}\n\
             [[gate]]\nname = 'errors'\npromql = '''\nALERTS{{alertname=\"Noisy\"}}\n + 1 > 1 # \u{e9}&'''",
            alertmanager.url, prometheus.url
        )
    };
    let host = Host::new(&lab, "a").configured(&config(""));
    host.write("/etc/ca.pem", &lab.authority.pem());
    host.write(
        "/etc/own.pem",
        &lab.authority.issue("a", "lab", lab.address()).bundle(),
    );
    let host = host.booted();
    host.raise_sentinel();
    host.await_standing("preparing", "certificate");
    host.await_standing("preparing", "gate alerts cannot be checked");

    // The alerts must be there before the gate can be read.
    eventually("the alerts are raised", || {
        alertmanager.alert_count() == ALERTS.len()
    });
    reload_with(
        &host,
        &config("cert_file = '/etc/own.pem'\nkey_file = '/etc/own.pem'"),
    );
    for file in ["/etc/ca.pem", "/etc/own.pem"] {
        assert_check_finds(
            &host,
            "certificate",
            "ok",
            &format!("{file} is valid until"),
        );
    }
    host.await_standing("preparing", "DiskFull is firing (and 1 more)");
    alertmanager.silence("alertname", "DiskFull");
    host.await_standing("preparing", "gate alerts is closed: Noisy is firing");
    // Only Alertmanager's copy of an alert has this label.
    alertmanager.silence("cluster", "lab");
    host.await_standing(
        "preparing",
        r#"gate errors is closed: its query returns {alertname="Noisy""#,
    );
    prometheus.resolve(&ALERTS, &["Noisy"]);
    await_holding(&host);
}

/// Prometheus checks neither a token nor a tenant, so a proxy does, as in front of Mimir or Thanos.
#[test]
fn a_token_and_a_tenant_go_only_to_the_server_that_they_are_set_for() {
    let lab = Lab::start();
    let prometheus = Prometheus::start(&lab, &[]);
    let proxy = |wanted: &'static [&str]| {
        let upstream = prometheus.url.clone();
        serve(&lab, move |head, _| {
            let is_a_credential = |line: &&str| {
                ["authorization", "x-scope", "thanos"]
                    .iter()
                    .any(|it| line.starts_with(it))
            };
            if !head
                .lines()
                .filter(is_a_credential)
                .eq(wanted.iter().copied())
            {
                return (401, String::new());
            }
            let path = head.split(' ').nth(1).unwrap();
            fetch("GET", &format!("{upstream}{path}"), "", "").unwrap_or((502, String::new()))
        })
    };
    let config = format!(
        "{HOLD}alerts = {{ url = {:?}, token_file = '/etc/token', tenant = 'shop' }}\n\
         [[gate]]\nname = 'own'\npromql = 'up == 0'\nurl = {:?}\ntenant = 'b'\ntenant_header = 'THANOS-TENANT'\n\
         [[gate]]\nname = 'wrong'\npromql = 'up +'",
        proxy(&["authorization: Bearer new", "x-scope-orgid: shop"]),
        proxy(&["thanos-tenant: b"]),
    );
    let [host] = fleet(&lab, &config);
    host.raise_sentinel();
    host.await_standing("preparing", "alerts.token_file: /etc/token: No such file");
    host.write("/etc/token", "old\n");
    host.await_standing(
        "preparing",
        "gate alerts cannot be checked: the answer is 401",
    );
    host.write("/etc/token", "new\r\n");
    host.await_standing("preparing", "gate wrong cannot be checked");
    host.await_standing("preparing", "parse error");
}

#[test]
fn a_host_is_silenced_until_its_return_and_expires_only_its_own_silences() {
    let lab = Lab::start();
    let alertmanager = Alertmanager::start(&lab);
    alertmanager.silence("node", "host-0");
    let [first, second] = fleet(
        &lab,
        &format!(
            "{HOLD}[alertmanager]\nurl = {:?}\nsilence = ['node=\"{{node}}\"', 'instance=~\"{{node}}:.*\"']",
            alertmanager.url
        ),
    );
    for host in [&first, &second] {
        host.raise_sentinel();
        await_holding(host);
    }
    let all = [
        "operator: node=host-0",
        r"rebootd: instance=host\-0:.*",
        r"rebootd: instance=host\-1:.*",
        "rebootd: node=host-0",
        "rebootd: node=host-1",
    ];
    first.run("systemctl restart rebootd").ok();
    stays("both are silenced", || {
        alertmanager.active_silences() == all
    });
    let is_silenced =
        |name| alertmanager.is_silenced(&serde_json::json!({"alertname": name, "node": "host-1"}));
    assert_eq!(
        ["NodeDown", "RebootdRolloutStopped"].map(is_silenced),
        [true, false]
    );
    release(&first);
    assert_eq!(alertmanager.active_silences(), [all[0], all[2], all[4]]);
    call_off(&second);
    eventually("an abort ends the silences too", || {
        alertmanager.active_silences() == [all[0]]
    });

    drop(alertmanager);
    second.run("rebootd reboot").ok();
    second.await_standing("preparing", "gate silence cannot be checked");
    second.run("rebootd reboot --skip-gate silence").ok();
    await_holding(&second);
}

#[test]
fn no_data_opens_no_gate() {
    let lab = Lab::start();
    let new = Prometheus::start_with_history(&lab, &[], 2);
    let recent = Prometheus::start_with_history(&lab, &[("Slow", "30m")], 10);
    let old = Prometheus::start(&lab, &[("Slow", "30m")]);
    let settings = |server: &Prometheus, metric: &str| {
        format!(
            "{HOLD}alerts = {{ url = {:?}, firing_only = true }}\n\
             gate = {{ name = 'lag', promql = 'rate({metric}[5m]) > 5' }}",
            server.url
        )
    };
    let [host] = fleet(&lab, &settings(&new, "up"));
    host.raise_sentinel();
    host.await_standing(
        "preparing",
        "has not had the metric up for all of the last 5m",
    );
    assert_check_finds(&host, "alerts", "warning", "has not had the metric up");

    // The alert may have been firing before the server lost its data.
    reload_with(&host, &settings(&recent, "up"));
    host.await_standing("preparing", "Slow is pending");
    reload_with(&host, &settings(&old, "upp"));
    host.await_standing("preparing", "has not had the metric upp");
    reload_with(&host, &settings(&old, "up"));
    await_holding(&host);
}

#[test]
fn prometheus_takes_basic_authentication() {
    let lab = Lab::start();
    let prometheus = Prometheus::start_with_password(&lab);
    let settings = |url: &str| {
        format!(
            "{HOLD}alerts = {{ url = {url:?}, username = 'me', password_file = '/etc/password' }}"
        )
    };
    let [host] = fleet(
        &lab,
        &settings(prometheus.url.trim_start_matches("http://")),
    );
    host.write("/etc/password", "wrong\n");
    host.raise_sentinel();
    host.await_standing("preparing", "gate alerts cannot be checked: https://");
    reload_with(&host, &settings(&prometheus.url));
    host.await_standing("preparing", "401");
    host.write("/etc/password", "test\n");
    await_holding(&host);
}

#[test]
fn a_refused_silence_gives_the_slot_back() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let full = Alertmanager::start_with(&lab, &["--silences.max-silences=1"]);
    full.silence("node", "other");
    let read_only = serve(&lab, |head, _| {
        if head.starts_with("GET") {
            (200, "[]")
        } else {
            (403, "read only")
        }
    });
    let settings = |url: &str| {
        format!(
            "{HOLD}{}[alertmanager]\nurl = {url:?}\nsilence = 'node=\"{{node}}\"'",
            etcd.config()
        )
    };
    let [host] = fleet(&lab, &settings(&read_only));
    let check = host.run("rebootd check");
    assert!(
        !check.succeeded() && check.stdout.contains("takes no silences"),
        "{check:?}"
    );
    host.raise_sentinel();
    host.await_standing("pending", "takes no silences: the answer is 403");
    assert_eq!(etcd.holders("default"), [""; 0]);

    reload_with(&host, &settings(&full.url));
    host.await_event("aborted", "exceeded maximum number of silences");
    eventually("the slot is free", || etcd.holders("default").is_empty());
}
