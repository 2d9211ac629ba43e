//! Tests the gates that a host must pass before it joins the queue for a slot.

use jiff::{Timestamp, ToSpan};
use lab::workloads::pod;
use lab::{Etcd, Host, Lab, Web, eventually, stays};
use serde_json::Value;

use crate::setups::{HOLD, NODE, OneNode, await_holding, fleet};

/// Returns the configuration of a reboot window that opens in `opens_in` seconds. The host has no
/// zoneinfo file for the window's time zone, which is nine hours ahead of UTC all year.
fn window(opens_in: i64, seconds: i64) -> String {
    let start = (Timestamp::now() + 9.hours() + opens_in.seconds())
        .strftime("%H:%M:%S")
        .to_string();
    format!("\n[[window]]\nstart = {start:?}\nlength = \"{seconds}s\"\ntimezone = \"Asia/Tokyo\"\n")
}

fn reconfigure(host: &Host, config: &str) {
    host.write("/etc/rebootd.toml.d/test.toml", config);
    host.run("systemctl restart rebootd").ok();
}

#[test]
fn a_window_holds_the_reboot_until_it_opens() {
    let lab = Lab::start();
    let [host] = fleet(&lab, &window(3600, 60));
    host.run("rm -rf /usr/share/zoneinfo && systemctl restart rebootd")
        .ok();
    host.raise_sentinel();
    assert!(
        host.await_standing("pending", "gate window is closed: the next opening is")
            .ends_with("JST")
    );
    let status: Value = serde_json::from_str(&host.run("rebootd status --json").ok()).unwrap();
    assert_eq!(status["window"]["open"], false);

    reconfigure(&host, &window(5, 600));
    host.await_reboots(1);
}

#[test]
fn a_margin_and_a_blackout_close_the_window_and_now_skips_it_once() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let [host] = fleet(
        &lab,
        &format!(
            "{}schedule.margin = \"20m\"{}",
            etcd.config(),
            window(-3000, 3600)
        ),
    );
    host.raise_sentinel();
    host.await_standing("pending", "gate window is closed");

    let day = |offset: i64| {
        (Timestamp::now() + offset.hours())
            .strftime("%F")
            .to_string()
    };
    reconfigure(
        &host,
        &format!(
            "{}schedule.blackout = \"{}..{}\"",
            etcd.config(),
            day(0),
            day(24)
        ),
    );
    host.await_standing("pending", &format!("{} 00:00 UTC", day(48)));
    host.run("rebootd reboot --skip-gate windo")
        .fails_with(1, "the gates are window,");
    host.run("rebootd reboot --now");
    host.await_reboots(1);
    assert_eq!(
        (
            host.events("gates-waived").len(),
            host.events("acquired").len()
        ),
        (1, 1)
    );

    host.raise_sentinel();
    host.await_standing("pending", "gate window is closed");
}

#[test]
fn a_waiter_whose_window_closes_leaves_the_queue() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let [host] = fleet(&lab, &etcd.config());
    host.run("rebootd pause").ok();
    reconfigure(&host, &(etcd.config() + &window(-10, 20)));
    host.raise_sentinel();
    host.await_standing("queued", "paused");
    host.await_standing("pending", "gate window is closed");
    assert_eq!(
        etcd.ctl(&["get", "--prefix", "/rebootd/groups/default/queue/"])
            .ok(),
        ""
    );
}

#[test]
fn an_inhibitor_blocks_until_it_ends() {
    let lab = Lab::start();
    let [host] = fleet(&lab, "");
    host.run(
        "systemd-run --unit=backup systemd-inhibit --what=shutdown --who=Backup \
              --why=copying sleep 999",
    )
    .ok();
    eventually("the lock is held", || {
        host.run("systemd-inhibit --list").ok().contains("Backup")
    });
    host.raise_sentinel();
    host.await_standing("pending", "blocks shutdown: copying");
    host.run("systemctl stop backup").ok();
    host.await_reboots(1);
}

#[test]
fn a_logind_that_does_not_answer_closes_the_gate_with_a_reason() {
    let lab = Lab::start();
    let [host] = fleet(&lab, "");
    host.run("systemctl start systemd-logind && systemctl kill --signal=STOP systemd-logind")
        .ok();
    host.raise_sentinel();
    host.await_standing("pending", "gate inhibitors cannot be checked");
    assert_eq!(host.reboots(), 0);
    host.run("systemctl kill --signal=CONT systemd-logind").ok();
    host.await_reboots(1);
}

#[test]
fn a_waived_inhibitor_is_waived_for_logind_too() {
    let lab = Lab::start();
    let [host] = fleet(&lab, "");
    host.run("systemd-run systemd-inhibit --what=shutdown --who=Backup sleep 999")
        .ok();
    eventually("the lock is held", || {
        host.run("systemd-inhibit --list").ok().contains("Backup")
    });
    host.run("rebootd reboot --skip-gate inhibitors");
    host.await_reboots(1);
}

/// Starts a login session on a terminal whose output is recorded in `/screen`.
fn log_in(host: &Host) {
    host.run("systemd-run script --flush --command 'tty >/terminal; sleep 999' /screen")
        .ok();
    eventually("there is a terminal", || {
        host.read("/terminal").starts_with("/dev/pts")
    });
    host.write(
        "/etc/pam.d/lab",
        "account required pam_permit.so\nsession required pam_systemd.so class=user\n",
    );
    host.run("systemd-run -p PAMName=lab -p User=root -p TTYPath=$(cat /terminal) sleep 999")
        .ok();
    eventually("there is a session", || {
        host.run("loginctl list-sessions").ok().contains("pts/")
    });
}

#[test]
fn a_session_that_cannot_be_read_is_no_logout() {
    let lab = Lab::start();
    let [host] = fleet(&lab, "gates.session_delay = \"1h\"");
    log_in(&host);
    let listed = host.run("busctl tree --list org.freedesktop.login1").ok();
    let deny = |object| {
        format!(r#"<deny send_destination="org.freedesktop.login1" send_path="{object}"/>"#)
    };
    let rules: String = listed
        .lines()
        .filter(|object| object.contains("/session/"))
        .map(deny)
        .collect();
    host.write(
        "/etc/dbus-1/system.d/z.conf",
        &format!(r#"<busconfig><policy context="mandatory">{rules}</policy></busconfig>"#),
    );
    host.run("systemctl reload dbus").ok();
    host.raise_sentinel();
    host.await_standing("preparing", "AccessDenied");
    host.run("rm /etc/dbus-1/system.d/z.conf && systemctl reload dbus")
        .ok();
    host.await_standing("preparing", "for root on pts/");
}

#[test]
fn a_user_is_warned_although_logind_knows_of_no_terminal() {
    let lab = Lab::start();
    let [host] = fleet(&lab, "gates.session_delay = '1h'");
    host.write(
        "/etc/pam.d/lab",
        "account required pam_permit.so\nsession required pam_systemd.so class=user\n",
    );
    // Like sshd, it opens the terminal after the session.
    host.run(
        "systemd-run -p PAMName=lab -p User=root script --flush --command 'tty; sleep 999' /screen",
    )
    .ok();
    eventually("there is a terminal", || {
        host.read("/screen").contains("/dev/pts")
    });
    host.raise_sentinel();
    host.await_standing("preparing", "for root on pts/");
    eventually("the user is told", || {
        host.read("/screen").contains("This host begins to reboot")
    });
}

#[test]
fn a_logged_in_user_gets_a_message_and_a_bounded_delay() {
    let lab = Lab::start();
    let [host] = fleet(&lab, &format!("{HOLD}gates.session_delay = \"6s\""));
    log_in(&host);
    host.raise_sentinel();
    host.await_standing("preparing", "waiting up to 6s for root on pts/");
    eventually("the user is told", || {
        host.read("/screen")
            .contains("This host begins to reboot within 6s")
    });
    await_holding(&host);
}

#[test]
fn the_paused_annotation_and_a_blocking_pod_hold_one_node() {
    let node = OneNode::start("gates.blocking_pods = [\"app=other\", \"app=batch\"]");
    node.cluster.apply(&[pod("batch", NODE)]);
    node.cluster
        .kubectl(&["annotate", "node", NODE, "rebootd/paused=true"])
        .ok();
    node.host.raise_sentinel();
    node.host.await_standing(
        "pending",
        "gate paused is closed: the Node has rebootd/paused=true",
    );
    eventually("the host has marked its Node as listed", || {
        node.annotation("rebootd/inventory").is_some()
    });
    // The kubelet also reads the Node, and its requests would be counted with rebootd's.
    node.host.run("systemctl stop kubelet").ok();
    // The host reads its Node once more after the last change to it, which this also waits out.
    stays("the host does not reboot", || node.host.reboots() == 0);
    let reads = || {
        let metrics = node.cluster.kubectl(&["get", "--raw=/metrics"]).ok();
        let is_read =
            |line: &&str| line.contains(r#"resource="nodes""#) && line.contains(r#"verb="GET""#);
        metrics
            .lines()
            .filter(|line| line.starts_with("apiserver_request_total"))
            .filter(is_read)
            .collect::<String>()
    };
    let before = reads();
    assert!(!before.is_empty());
    stays("the pending host does not poll", || reads() == before);
    node.host.run("systemctl start kubelet").ok();
    node.cluster
        .kubectl(&["annotate", "node", NODE, "rebootd/paused-"])
        .ok();
    node.host
        .await_standing("pending", "gate pods is closed: pod default/batch");
    assert!(!node.holds_slot());
    node.cluster.kubectl(&["delete", "pod", "batch"]).ok();
    node.host.await_reboots(1);
}

#[test]
fn a_gate_that_closes_during_the_drain_is_caught_before_the_commit() {
    let node = OneNode::start("gates.patience = \"4s\"");
    node.block_in_drain();
    node.cluster
        .kubectl(&["annotate", "node", NODE, "rebootd/paused=true"])
        .ok();
    node.open_budget();
    node.host
        .await_standing("rebooting", "gate paused is closed");
    node.host
        .await_standing("pending", "attempt 1 aborted (gate paused is closed");
    node.assert_nothing_left();
}

#[test]
fn custom_gates_give_their_reasons_and_a_holder_lets_others_past() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let web = Web::start(&lab, 503);
    let gates = format!(
        r#"gates.patience = "3s"
        [[gate]]
        name = "disk"
        local = true
        command = ["sh", "-c", "test -e /ok || {{ echo \"$REBOOTD_HOST is busy\"; exit 1; }}"]
        [[gate]]
        name = "change-freeze"
        url = "{}/freeze""#,
        web.url
    );
    let [gated] = fleet(&lab, &(etcd.config() + &gates));
    gated.raise_sentinel();
    gated.await_standing(
        "pending",
        "gate disk is closed: host-0 is busy (exit status: 1)",
    );
    gated.write("/ok", "");
    gated.await_standing(
        "preparing",
        "gate change-freeze is closed: the answer is 503 Service Unavailable: says so",
    );

    let other = Host::new(&lab, "other").configured(&etcd.config()).booted();
    other.raise_sentinel();
    other.await_reboots(1);
    stays("the gated host is up", || gated.reboots() == 0);
    web.answer_with(200);
    gated.await_reboots(1);
}
