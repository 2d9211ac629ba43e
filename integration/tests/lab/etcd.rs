//! Reaching etcd, and outliving its faults.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use lab::{Etcd, Host, Lab, LossyProxy, Machine, Security, eventually, stays};

use crate::setups::{HOLD, await_holding, fleet, release};

#[test]
fn the_leader_dies_in_mid_rollout() {
    let lab = Lab::start();
    let mut etcd = Etcd::start(&lab, 3);
    // First in the list, so that every watch is on it.
    let leader = etcd.leader();
    let config = format!(
        "etcd.endpoints = {:?}\n",
        [0, 1, 2].map(|offset| &etcd.urls[(leader + offset) % 3])
    );
    let hosts: [Host; 4] = fleet(&lab, &config);
    hosts.iter().for_each(Host::raise_sentinel);
    eventually("the rollout has begun", || {
        hosts.iter().any(|host| host.reboots() == 1)
    });
    etcd.kill(leader);

    for host in &hosts {
        host.await_reboots(1);
    }
    let mut boots = hosts.each_ref().map(|host| host.machine.power().boots()[1]);
    boots.sort();
    assert!(
        boots
            .windows(2)
            .all(|pair| (pair[1] - pair[0]).as_secs() >= 1),
        "two were out within one health.settle"
    );
    assert_eq!(etcd.holders("default"), [""; 0]);
}

#[test]
fn a_waiter_moves_past_dead_and_hung_endpoints() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 3);
    let mut urls = etcd.urls.clone();
    urls.insert(0, format!("{}:{}", lab.address(), lab.new_port()));
    let [first, second] = fleet(
        &lab,
        &format!("etcd.endpoints = {urls:?}\netcd.timeout = \"2s\"\n{HOLD}"),
    );
    first.raise_sentinel();
    await_holding(&first);
    second.raise_sentinel();
    second.await_standing("queued", "held by host-0");

    etcd.freeze(0);
    release(&first);
    await_holding(&second);
}

#[test]
fn a_waiter_keeps_its_place_through_compaction_and_a_restart() {
    let lab = Lab::start();
    let mut etcd = Etcd::start(&lab, 1);
    let [first, second, third] = fleet(&lab, &(etcd.config() + HOLD));
    for (host, phase, words) in [
        (&first, "rebooting", ""),
        (&second, "queued", "held by"),
        (&third, "queued", "behind"),
    ] {
        host.raise_sentinel();
        host.await_standing(phase, words);
    }
    etcd.ctl(&["put", "other", "traffic"]).ok();
    etcd.ctl(&["compact", &etcd.revision().to_string()]).ok();
    etcd.kill(0);
    second.await_standing("queued", "etcd failed");
    etcd.restart(0);

    release(&first);
    await_holding(&second);
    third.await_standing("queued", "held by host-1");
}

#[test]
fn lost_replies_neither_leak_a_slot_nor_take_two() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let proxy = LossyProxy::start(&lab, &etcd.urls[0]);
    let hosts: [Host; 2] = fleet(&lab, &format!("etcd.endpoints = {:?}", proxy.url));
    hosts.iter().for_each(Host::raise_sentinel);
    for host in &hosts {
        host.await_reboots(1);
        assert_eq!(host.events("acquired").len(), 1);
    }
    assert!(
        proxy.replies_lost() >= 6,
        "only {} replies were lost",
        proxy.replies_lost()
    );
    assert_eq!(etcd.holders("default"), [""; 0]);
}

#[test]
fn neither_an_idle_host_nor_a_waiter_polls() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let [host] = fleet(&lab, &etcd.config());
    let reads = || {
        let request = "exec 3<>/dev/tcp/${0/:/\\/}; printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' \
                       >&3; grep ^etcd_mvcc_range_total <&3";
        let address = etcd.urls[0].trim_start_matches("http://");
        Command::new("bash")
            .args(["-c", request, address])
            .output()
            .unwrap()
            .stdout
    };
    let assert_no_read_once_listed_as = |words: &str| {
        eventually("the host has written its record", || {
            lab.workstation(&etcd.config(), &["hosts"])
                .ok()
                .contains(words)
        });
        // Single reads still follow: one to watch the record, and those for the report of the host's
        // workloads, which comes at a random moment. A poll would leave no such gap.
        eventually("etcd serves no read for five seconds", || {
            let before = reads();
            assert!(!before.is_empty());
            sleep(Duration::from_secs(5));
            reads() == before
        });
    };
    assert_no_read_once_listed_as("idle");

    lab.workstation(&etcd.config(), &["pause"]).ok();
    host.raise_sentinel();
    host.await_standing("queued", "paused");
    assert_no_read_once_listed_as("paused");
}

#[test]
fn tls_works_with_an_authority_alone_or_with_client_certificates() {
    let lab = Lab::start();
    let authority = format!("etcd.ca_file = {:?}\n", lab.path("ca.pem"));
    let stranger = Lab::start();
    let open = Etcd::start_with(&lab, 1, Security::Tls, &[]);
    lab.workstation(&(open.config() + &authority), &["pause"])
        .ok();
    let wrong = format!("etcd.ca_file = {:?}\n", stranger.path("ca.pem"));
    lab.workstation(&(open.config() + &wrong), &["pause"])
        .fails_with(1, "certificate");

    let closed = Etcd::start_with(&lab, 1, Security::ClientCertificates, &[]);
    lab.workstation(&(closed.config() + &authority), &["pause"])
        .fails_with(1, &closed.urls[0]);
    let files = "etcd.ca_file = \"/etc/ca.pem\"\netcd.cert_file = \"/etc/me.pem\"\netcd.key_file \
                 = \"/etc/me.pem\"";
    let [host] = fleet(&lab, &(closed.config().replace("https://", "") + files));
    host.raise_sentinel();
    host.await_standing("pending", "etcd.ca_file: /etc/ca.pem");
    host.write(
        "/etc/me.pem",
        &lab.authority
            .issue("host", "rebootd", lab.address())
            .bundle(),
    );
    host.write("/etc/ca.pem", &lab.authority.pem());
    host.await_reboots(1);
}

#[test]
fn a_password_outlives_its_tokens_and_reaches_no_log() {
    const PASSWORD: &str = "s3cret pass";
    let lab = Lab::start();
    let etcd = Etcd::start_with(
        &lab,
        1,
        Security::Plain,
        &["--auth-token-ttl=1", "--bcrypt-cost=4"],
    );
    etcd.ctl(&["user", "add", &format!("rebootd:{PASSWORD}")])
        .ok();
    for command in [
        "user add root:root",
        "user grant-role root root",
        "role add rebootd",
        "role grant-permission rebootd --prefix readwrite /rebootd/",
        "user grant-role rebootd rebootd",
        "auth enable",
    ] {
        etcd.ctl(&command.split(' ').collect::<Vec<_>>()).ok();
    }
    let login = |password: &str| {
        format!(
            "{}etcd.username = \"rebootd\"\netcd.password = {password:?}\n",
            etcd.config()
        )
    };
    lab.workstation(&login("wrong"), &["pause"])
        .fails_with(1, "authentication failed");
    lab.workstation(&login(PASSWORD), &["pause"]).ok();

    let [host] = fleet(
        &lab,
        &(etcd.config() + "etcd.username = \"rebootd\"\netcd.password_file = \"/etc/secret\""),
    );
    host.write("/etc/secret", &format!("{PASSWORD}\r\n"));
    host.raise_sentinel();
    host.await_standing("queued", "paused");
    stays("it waits while its token expires", || host.reboots() == 0);
    lab.workstation(&login(PASSWORD), &["resume"]).ok();
    host.await_reboots(1);
    assert!(
        !(host.journal() + &host.run("rebootd config; rebootd status --json").ok())
            .contains(PASSWORD)
    );
}

#[test]
fn a_host_name_resolves_whatever_modules_nsswitch_lists() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let host = Host::new(&lab, "host").configured(
        &etcd
            .config()
            .replace(&lab.address().to_string(), "etcd.lab"),
    );
    host.write("/etc/hosts", &format!("{} etcd.lab\n", lab.address()));
    // A module that is there, and would end the search if it were asked.
    host.write(
        "/etc/nsswitch.conf",
        "hosts: hesiod [!SUCCESS=return] files\n",
    );
    let host = host.booted();
    host.raise_sentinel();
    host.await_reboots(1);
}

#[test]
fn a_host_whose_etcd_is_retired_can_be_told_to_give_it_up() {
    let lab = Lab::start();
    let mut etcd = Etcd::start(&lab, 1);
    let [host] = fleet(&lab, &etcd.config());
    host.run("rebootd pause && rebootd reboot").ok();
    host.await_standing("queued", "paused");
    etcd.kill(0);
    host.write("/etc/rebootd.toml.d/test.toml", "strategy = \"reboot\"");
    host.run("systemctl reload rebootd").ok();
    host.await_standing("queued", "run `rebootd cancel --force`");

    assert!(
        host.run("rebootd cancel --force")
            .ok()
            .contains("gave up on the lock")
    );
    host.raise_sentinel();
    host.await_reboots(1);
}
