//! Tests the rebootd binary when it is invoked as `locksmithctl`.

use std::process::Command;

use lab::locksmith::{KEY, Locksmith, real_program};
use lab::{Etcd, Host, Lab, Ran, Security, run};
use serde_json::{Value, json};

fn locksmithctl(lab: &Lab, endpoints: &str, arguments: &[&str]) -> Ran {
    run(Command::new(lab.locksmithctl())
        .env("LOCKSMITHCTL_ENDPOINT", endpoints)
        .args(arguments))
}

/// The transcript records what flatcar/locksmith at commit 5b2275e printed for each command, and
/// the etcd keys after that command.
#[test]
fn it_replays_the_real_programs_transcript() {
    let lab = Lab::start();
    let peer = Locksmith::start(&lab);
    let transcript: Vec<Value> =
        serde_json::from_str(include_str!("../../data/locksmithctl.json")).unwrap();
    assert!(transcript.len() > 20);
    for step in transcript {
        let arguments: Vec<_> = step["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(|word| word.as_str().unwrap())
            .collect();
        let Ran {
            code,
            stdout,
            stderr,
            ..
        } = locksmithctl(&lab, &peer.etcd.urls[0], &arguments);
        assert_eq!(
            json!({"args": arguments, "exit": code, "stdout": stdout, "stderr": stderr, "etcd_v2": peer.keys()}),
            step
        );
    }
}

#[test]
fn its_flags_and_exit_codes_are_locksmiths() {
    let lab = Lab::start();
    let peer = Locksmith::start(&lab);
    let url = &*peer.etcd.urls[0];
    let dead = &*format!("http://{}:1", lab.address());
    let both = format!("-endpoint={dead}, {url}");
    for (arguments, code) in [
        (&[][..], 0),
        (&["-version"], 0),
        (&["help", "lock"], 0),
        (&["help", "nonsense"], 1),
        (&["nonsense"], 2),
        (&["-nonsense", "status"], 2),
        (&["-group"], 2),
        (&["status", "-group", "a"], 2),
        (&["set-max", "-1"], 2),
        (&["set-max", "1", "2"], 1),
        (&["status"], 1),
        (&["--debug", &both, "set-max", "--", "-1"], 0),
        (&["-endpoint", url, "-group", "a/b c~*ü", "status"], 0),
    ] {
        for program in real_program().into_iter().chain([lab.locksmithctl()]) {
            let ran = run(Command::new(program)
                .env("LOCKSMITHCTL_ENDPOINT", dead)
                .args(arguments));
            assert_eq!(ran.code, Some(code), "{ran:?}");
        }
    }
    let keys: Vec<_> = peer.keys().into_keys().collect();
    assert_eq!(
        keys,
        [
            "/coreos.com/updateengine/rebootlock/groups/a%2Fb+c~%2A%C3%BC/semaphore",
            KEY
        ]
    );
    assert_eq!(peer.counter()["max"], -1);
}

#[test]
fn a_corrupt_key_or_an_etcd_without_v2_is_an_error_and_no_panic() {
    let lab = Lab::start();
    let peer = Locksmith::start(&lab);
    let modern = Etcd::start(&lab, 1);
    peer.put("", "nonsense");
    for arguments in [&["status"][..], &["set-max", "2"], &["lock", "a"]] {
        locksmithctl(&lab, &peer.etcd.urls[0], arguments).fails_with(1, "is corrupt");
        locksmithctl(&lab, &modern.urls[0], arguments).fails_with(1, "--enable-v2");
    }
    assert_eq!(peer.keys()[KEY], "nonsense");
}

#[test]
fn it_speaks_tls_with_a_client_certificate() {
    let lab = Lab::start();
    let etcd = Etcd::start_with(&lab, 1, Security::ClientCertificates, &["--enable-v2"]);
    let flags = [("ca", "ca.pem"), ("cert", "etcd.pem"), ("key", "etcd.key")]
        .map(|(flag, file)| format!("-etcd-{flag}file={}", lab.path(file).display()));
    locksmithctl(&lab, &etcd.urls[0], &[&flags[0], "status"])
        .fails_with(1, "Error initializing etcd client");
    assert_eq!(
        locksmithctl(
            &lab,
            &etcd.urls[0],
            &[&flags[0], &flags[1], &flags[2], "status"]
        )
        .ok(),
        "Available: 1\nMax: 1"
    );
}

#[test]
fn it_sends_the_password_and_never_prints_it() {
    let lab = Lab::start();
    let peer = Locksmith::start(&lab);
    let url = &peer.etcd.urls[0];
    let put = |path: &str, body: Value| {
        let answer = lab::fetch(
            "PUT",
            &format!("{url}/v2/auth/{path}"),
            "",
            &body.to_string(),
        )
        .unwrap();
        assert!(answer.0 < 300, "{answer:?}");
    };
    put(
        "users/root",
        json!({"user": "root", "password": "hunter 2"}),
    );
    put(
        "roles/guest",
        json!({"role": "guest", "permissions": {"kv": {"read": [], "write": []}}}),
    );
    put("enable", json!({}));
    let status = |password| {
        locksmithctl(
            &lab,
            url,
            &["-etcd-username=root", "-etcd-password", password, "status"],
        )
    };
    assert_eq!(status("hunter 2").ok(), "Available: 1\nMax: 1");
    assert!(!status("hunter 3").stderr.contains("hunter"));
    status("hunter 3").fails_with(1, "refuses these credentials");
}

#[test]
fn on_a_host_that_is_on_v3_it_is_too_and_the_daemon_frees_its_slot_after_the_reboot() {
    let lab = Lab::start();
    let etcd = Etcd::start(&lab, 1);
    let host = Host::new(&lab, "host").configured(&etcd.config()).booted();
    assert_eq!(
        host.run("locksmithctl lock other && locksmithctl status")
            .ok(),
        "Available: 0\nMax: 1\n\nMACHINE ID\nother"
    );
    host.run("locksmithctl reboot")
        .fails_with(1, "Error locking: semaphore is at 0");
    host.run("setpriv --reuid=nobody locksmithctl reboot")
        .fails_with(1, "Must be root to initiate reboot.");
    assert_eq!(
        host.run("locksmithctl set-max 2").ok(),
        "Old-Max: 1\nMax: 2"
    );

    // `locksmithctl reboot` must also work while the daemon is queued. The daemon stays queued
    // because its lock domain differs from the current holder's.
    host.write("/etc/rebootd.toml.d/z.toml", "lock.domain = 'rack'");
    host.run("systemctl restart rebootd && rebootd reboot").ok();
    host.await_standing("queued", "another domain");
    host.run("systemd-run locksmithctl reboot").ok();
    host.await_event("finished", "");
    assert_eq!(
        (host.reboots(), etcd.holders("default")),
        (1, vec!["other".to_owned()])
    );
    host.run("locksmithctl unlock other").ok();
    host.run("locksmithctl unlock other")
        .fails_with(1, "Error unlocking: holder does not exist");
}

#[test]
fn send_need_reboot_triggers_the_daemon() {
    let lab = Lab::start();
    let host = Host::new(&lab, "host")
        .configured("strategy = \"off\"")
        .booted();
    if let Some(program) = real_program() {
        std::fs::remove_file(host.path("/usr/bin/locksmithctl")).unwrap();
        lab::copy_program(program, host.path("/usr/bin/locksmithctl"));
    }
    host.run("locksmithctl send-need-reboot").ok();
    host.await_standing("pending", "a need-reboot signal");
}
