//! Follows the pages for hosts without Kubernetes, against the real etcd, HAProxy and Patroni.

use std::collections::BTreeSet;

use lab::{Etcd, HaProxy, Host, Lab, Traffic, code_blocks, eventually, fetch, shell_blocks};
use serde_json::{Value, json};

#[test]
fn a_small_etcd_with_tls_and_two_roles_serves_the_lock() {
    let lab = Lab::start();
    let hosts = ["a", "b", "c"].map(|name| Host::new(&lab, name).configured("").booted());
    let with_addresses = |text: &str| {
        // The lab's own addresses begin otherwise.
        (1..)
            .zip(&hosts)
            .fold(text.to_owned(), |text, (number, host)| {
                text.replace(
                    &format!("10.0.0.{number}"),
                    &host.machine.address.to_string(),
                )
            })
    };
    let blocks = shell_blocks(&with_addresses(page!("security", "A small etcd")));
    let [start, environment, roles, users] = &blocks[..] else {
        panic!("{blocks:?}")
    };
    for host in &hosts {
        let address = host.machine.address;
        let identity = lab.authority.issue(&host.name, "etcd", address);
        host.write("/a.pem", &identity.certificate);
        host.write("/a.key", &identity.key);
        host.write("/ca.pem", &lab.authority.pem());
        let own = start
            .replace("--name a", &format!("--name {}", host.name))
            .replace(
                &format!("-urls https://{}", hosts[0].machine.address),
                &format!("-urls https://{address}"),
            );
        host.write_script("/start-etcd", &own);
        host.run("systemd-run /start-etcd").ok();
    }
    let host = &hosts[0];
    eventually("the cluster has formed", || {
        host.run(&format!("{environment}etcdctl endpoint health"))
            .succeeded()
    });
    let users = lab::with_passwords(users);
    host.run(&format!("{environment}{roles}{users}")).ok();

    let settings = with_addresses(code_blocks(page!("lock"), "toml")[0]);
    host.write("/etc/rebootd.toml.d/lock.toml", &settings);
    host.write("/etc/rebootd.ca.pem", &lab.authority.pem());
    host.write("/etc/rebootd.password", "secret\n");
    host.write(
        "/operator.toml",
        &settings.replace("\"rebootd\"", "\"operator\""),
    );
    host.run("systemctl reload rebootd && rebootd check")
        .says(&["may read and write"]);
    eventually("the operator sees the host", || {
        host.run("rebootd --config /operator.toml hosts")
            .stdout
            .contains("idle")
    });
}

#[test]
fn no_request_fails_behind_haproxy_and_an_administrators_drain_stays() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let [admin, front] = [(); 2].map(|()| format!("{}:{}", lab.address(), lab.new_port()));
    let page = page!("hooks", "A pool behind HAProxy").replace("10.0.0.1:9999", &admin);
    let hosts = ["web-1", "web-2"].map(|name| {
        let host = Host::new(&lab, name)
            .configured(&etcd.config())
            .with_web_server();
        // It listens only a while after its unit has started, as most applications do.
        host.enable(
            "web.service",
            "[Service]\nExecStart=sh -c 'sleep 2; exec web_server 80'\n",
        );
        host.booted()
    });
    let config = code_blocks(&page, "haproxy")[0]
        .replace("10.0.0.11", &hosts[0].machine.address.to_string())
        .replace("10.0.0.12", &hosts[1].machine.address.to_string());
    let frontend = format!("frontend front\n bind {front}\n default_backend web");
    let haproxy = HaProxy::start(&lab, &admin, &format!("{config}{frontend}"));
    let statuses = || {
        hosts
            .each_ref()
            .map(|host| haproxy.status("web", &host.name))
    };
    for host in &hosts {
        let url = format!("http://{}:80/", host.machine.address);
        eventually("the server answers", || fetch("GET", &url, "", "").is_ok());
        host.write(
            "/etc/rebootd.toml.d/haproxy.toml",
            code_blocks(&page, "toml")[0],
        );
    }
    eventually("both servers are up", || statuses() == ["UP", "UP"]);
    haproxy.ask("set server web/web-2 weight 7");

    let traffic = Traffic::start(&format!("http://{front}/"));
    for host in &hosts {
        host.run(&shell_blocks(&page)[0]).ok();
    }
    for host in &hosts {
        host.await_reboots(1);
    }
    assert!(haproxy.ask("get weight web/web-2").starts_with("7 "));

    haproxy.ask("set server web/web-1 state drain");
    hosts[0].run("rebootd reboot").ok();
    hosts[0].await_reboots(2);
    hosts[1].run("rebootd reboot").ok();
    hosts[1].await_standing("pending", "web/web-2 is the last server");
    assert_eq!(statuses(), ["DRAIN", "UP"]);
    let requests = traffic.stop();
    assert!(requests.sent > 0 && requests.failed == 0, "{requests:?}");
}

fn member(lab: &Lab, etcd: &Etcd, name: &str) -> Host {
    let host = Host::with_databases(lab, name).configured(&etcd.config());
    let address = host.machine.address;
    let trusted = [
        "local all all trust",
        "host all all all trust",
        "host replication all all trust",
    ];
    let settings = json!({
        "scope": "orders",
        "name": name,
        "restapi": {"listen": "0.0.0.0:8008", "connect_address": format!("{address}:8008")},
        "etcd3": {"hosts": etcd.urls[0].trim_start_matches("http://")},
        "bootstrap": {"dcs": {"loop_wait": 1, "retry_timeout": 30, "ttl": 90}, "initdb": ["no-sync"]},
        "postgresql": {
            "listen": "0.0.0.0:5432",
            "connect_address": format!("{address}:5432"),
            "data_dir": "/var/lib/postgresql/orders",
            "bin_dir": "/usr/lib/postgresql/17/bin",
            "authentication": {"superuser": {"username": "postgres"}, "replication": {"username": "replicator"}},
            "basebackup": {"checkpoint": "fast"},
            "pg_hba": trusted,
        },
    });
    host.write("/etc/patroni/config.yml", &settings.to_string());
    host.booted()
}

/// The name of the leader, once both replicas are streaming.
fn await_whole_cluster(host: &Host) -> String {
    let url = format!("http://{}:8008/cluster", host.machine.address);
    let mut members = Vec::new();
    eventually("the cluster is whole", || {
        let answer =
            fetch("GET", &url, "", "").map(|(_, body)| serde_json::from_str::<Value>(&body));
        let cluster = answer.ok().and_then(Result::ok).unwrap_or_default();
        members = cluster["members"].as_array().cloned().unwrap_or_default();
        members
            .iter()
            .filter(|it| it["state"] == "streaming")
            .count()
            == 2
    });
    let leader = members.iter().find(|it| it["role"] == "leader").unwrap();
    leader["name"].as_str().unwrap().to_owned()
}

#[test]
fn patronis_leader_goes_last_and_no_committed_write_is_lost() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let page = page!("hooks", "A Patroni cluster");
    let mut hosts = ["db-1", "db-2", "db-3"].map(|name| member(&lab, &etcd, name));
    let client = Host::with_databases(&lab, "client").booted();
    let leader = await_whole_cluster(&hosts[0]);
    let addresses = hosts
        .each_ref()
        .map(|host| host.machine.address.to_string());
    let psql = format!(
        "/usr/lib/postgresql/17/bin/psql -qAt 'host={} user=postgres connect_timeout=2 target_session_attrs=read-write'",
        addresses.join(",")
    );
    client
        .run(&format!("{psql} -c 'create table orders (id serial)'"))
        .ok();
    let insert = format!(
        "while sleep 0.2; do {psql} -c 'insert into orders default values returning id' >>/committed || true; done"
    );
    client.write_script("/write", &insert);
    client.run("systemd-run --unit=write /write").ok();

    let [check, reboot] = &shell_blocks(page)[..] else {
        panic!("the page has other blocks")
    };
    for host in &hosts {
        host.write(
            "/etc/rebootd.toml.d/patroni.toml",
            code_blocks(page, "toml")[0],
        );
        host.run(check).says(&["gate patroni is open"]);
    }
    // The leader asks first, so only its gate can make it the last.
    hosts.sort_by_key(|host| host.name != leader);
    for host in &hosts {
        host.run(reboot).ok();
    }
    let [old_leader, first, second] = &hosts;
    old_leader.await_event("hook-output", "witched over");
    assert_eq!([first.reboots(), second.reboots()], [1, 1]);
    for host in &hosts {
        host.await_reboots(1);
    }
    assert_ne!(await_whole_cluster(first), leader);

    let before = client.read("/committed").len();
    eventually("the new leader takes writes", || {
        client.read("/committed").len() > before
    });
    client.run("systemctl stop write").ok();
    let committed = client.read("/committed");
    let stored = client
        .run(&format!("{psql} -c 'select id from orders'"))
        .ok();
    let ids: BTreeSet<_> = committed.lines().collect();
    assert_eq!(
        ids.len(),
        committed.lines().count(),
        "an ID was given out twice"
    );
    assert!(ids.is_subset(&stored.lines().collect()), "a write is lost");
}
