//! locksmith's files as people write them, through `rebootd config --root`.

use std::fs;
use std::process::Command;

const CONF: &str = "etc/flatcar/update.conf";
const STOCK: &str = "usr/share/flatcar/update.conf";
const OWN: &str = "etc/rebootd.toml";
const DROP_IN: &str = "etc/systemd/system/locksmithd.service.d/20.conf";

fn read(files: &[(&str, &str)]) -> Result<String, String> {
    let root = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
        fs::write(root.path().join(name), content).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_rebootd"));
    let output = command
        .env("TZ", "Europe/Berlin")
        .args(["config", "--root"])
        .arg(root.path())
        .output()
        .unwrap();
    let text = |bytes| {
        String::from_utf8(bytes)
            .unwrap()
            .replace(root.path().to_str().unwrap(), "")
    };
    match output.status.code() {
        Some(0) => Ok(text(output.stdout)),
        Some(78) => Err(text(output.stderr)),
        _ => panic!("{output:?}"),
    }
}

fn values(files: &[(&str, &str)]) -> toml::Table {
    read(files).unwrap().parse().unwrap()
}

#[track_caller]
fn assert_means(files: &[(&str, &str)], own: &str) {
    assert_eq!(values(files), values(&[(OWN, own)]), "{files:?}");
}

#[test]
fn off_stays_off_however_it_is_written() {
    for line in [
        "REBOOT_STRATEGY=off",
        "\u{feff}REBOOT_STRATEGY=\"off\"\r\n",
        "  REBOOT_STRATEGY = 'OFF'  \n\n",
        "# REBOOT_STRATEGY=reboot\n; it's so\nREBOOT_STRATEGY=off # for now",
        "REBOOT_STRATEGY=\"off\" # it's so",
        "export reboot_strategy=Off",
        "REBOOT_STRATEGY=reboot\nREBOOT_STRATEGY=o\\\nff",
    ] {
        assert_means(
            &[
                (STOCK, "GROUP=stable\nREBOOT_STRATEGY=reboot"),
                (CONF, line),
            ],
            "strategy = 'off'",
        );
    }
    assert_eq!(
        values(&[(CONF, "REBOOT_STRATEGY=off"), (OWN, "etcd.endpoints = 'a'")])["strategy"]
            .as_str(),
        Some("off")
    );
}

#[test]
fn a_lock_implies_v2_locksmiths_endpoints_and_its_unnamed_group() {
    let lock = (CONF, "GROUP=beta\nREBOOT_STRATEGY=etcd-lock");
    assert_means(
        &[lock],
        "etcd = { api = 'v2', endpoints = 'http://127.0.0.1:2379,http://127.0.0.1:4001' }",
    );
    assert_means(
        &[lock, (OWN, "etcd.endpoints = 'a'")],
        "etcd = { api = 'v2', endpoints = 'a' }",
    );
    let masked = ("etc/systemd/system/locksmithd.service", "");
    assert_eq!(
        values(&[lock, masked, (DROP_IN, "[Service]\nenvironmentfile=")]),
        values(&[lock])
    );
    assert_eq!(
        values(&[lock, (OWN, "etcd.api = 'v3'")])["lock"].get("group"),
        None
    );
    assert_eq!(values(&[lock])["lock"].get("group"), None);
}

#[test]
fn an_old_reboot_strategy_does_not_undo_a_lock_of_rebootds_own() {
    assert_means(
        &[
            (CONF, "REBOOT_STRATEGY=reboot"),
            (OWN, "etcd.endpoints = 'a'"),
        ],
        "etcd.endpoints = 'a'",
    );
}

#[test]
fn precedence_is_systemds() {
    let group =
        |files: &[(&str, &str)]| values(files)["lock"]["group"].as_str().unwrap().to_owned();
    let dropped = (
        DROP_IN,
        "[Service]\nEnvironment=A=1 \\\n# so\n \"LOCKSMITHD_GROUP=a \\x62%%\"\n[Unit]\n\
         Environment=",
    );
    let runtime = "[Service]\nEnvironment=LOCKSMITHD_GROUP='runtime'";
    let conf = (STOCK, "LOCKSMITHD_GROUP=conf");
    let later = |text| ("usr/lib/systemd/system/locksmithd.service.d/30.conf", text);
    assert_eq!(group(&[dropped]), "a b%");
    assert_eq!(
        group(&[
            dropped,
            ("run/systemd/system/locksmithd.service.d/20.conf", runtime)
        ]),
        "a b%"
    );
    assert_eq!(
        group(&[
            dropped,
            ("run/systemd/system/locksmithd.service.d/21.conf", runtime)
        ]),
        "runtime"
    );
    assert_eq!(
        group(&[dropped, later("[Service]\nEnvironment=")]),
        "default"
    );
    assert_eq!(group(&[dropped, conf]), "conf");
    assert_eq!(
        group(&[dropped, conf, later("[Service]\nEnvironmentFile=")]),
        "a b%"
    );
    assert_eq!(
        group(&[
            conf,
            ("x", "LOCKSMITHD_GROUP=x"),
            later("[Service]\nEnvironmentFile=/x")
        ]),
        "x"
    );
    assert_eq!(
        group(&[conf, later("[Service]\nUnsetEnvironment=LOCKSMITHD_GROUP")]),
        "default"
    );
    assert_eq!(
        group(&[
            conf,
            later("[Service]\nExecStart=\nExecStart=/locksmithd --group flag")
        ]),
        "flag"
    );
    assert_eq!(group(&[conf, (OWN, "lock.group = 'own'")]), "own");
}

const EVERYTHING: &str = "REBOOT_STRATEGY=etcd-lock
LOCKSMITHD_ENDPOINT=\"https://a:2379, https://b:2379\"
LOCKSMITHD_ETCD_CAFILE=/ca
LOCKSMITHD_ETCD_CERTFILE=/cert
LOCKSMITHD_ETCD_KEYFILE=/key
LOCKSMITHD_GROUP=db
REBOOT_WINDOW_START=1:00
LOCKSMITHD_REBOOT_WINDOW_START=\"THU 2:05\"
REBOOT_WINDOW_LENGTH=1.5h
";

#[test]
fn the_output_names_each_origin_and_works_as_the_only_file() {
    let own = "lock.group = 'db'
        etcd = { api = 'v2', endpoints = 'a,b', ca_file = '/ca', cert_file = '/cert', key_file = '/key' }
        window = { days = 'Thu', start = '02:05', length = '90m', timezone = 'Europe/Berlin' }";
    assert_means(&[(CONF, EVERYTHING)], own);

    let printed = read(&[(CONF, EVERYTHING), (OWN, "drain.timeout = '1m'")]).unwrap();
    assert!(
        printed.contains("group = \"db\"  # from LOCKSMITHD_GROUP in /etc/flatcar/update.conf\n"),
        "{printed}"
    );
    assert!(
        printed.contains("timeout = \"1m\"  # from /etc/rebootd.toml\n"),
        "{printed}"
    );
    assert_eq!(values(&[(OWN, &printed)]), printed.parse().unwrap());
    assert_eq!(
        values(&[(CONF, EVERYTHING), (OWN, &printed)]),
        printed.parse().unwrap()
    );
}

#[test]
fn a_password_is_masked_and_the_output_still_works_above_it() {
    let conf = (
        CONF,
        "REBOOT_STRATEGY=etcd-lock\nLOCKSMITHD_ETCD_USERNAME=u\nLOCKSMITHD_ETCD_PASSWORD=hunter2",
    );
    let printed = read(&[conf]).unwrap();
    assert!(!printed.contains("hunter2") && read(&[conf, (OWN, &printed)]).is_ok());
    assert!(read(&[conf, (OWN, "etcd.password_file = '/p'")]).is_ok());
}

#[test]
fn what_is_ambiguous_gets_a_message_unless_rebootds_own_file_settles_it() {
    let window = "window = []";
    for (content, expected, own) in [
        (
            "REBOOT_WINDOW_LENGTH=1h\nREBOOT_WINDOW_START=2:00pm",
            "update.conf:2: REBOOT_WINDOW_START is \"2:00pm\"",
            window,
        ),
        (
            "REBOOT_WINDOW_LENGTH=1h\nREBOOT_WINDOW_START=2:00 PM",
            "24-hour clock",
            window,
        ),
        (
            "REBOOT_WINDOW_LENGTH=60\nREBOOT_WINDOW_START=2:00",
            "update.conf:1: REBOOT_WINDOW_LENGTH is \"60\"",
            window,
        ),
        (
            "REBOOT_WINDOW_LENGTH=0s\nREBOOT_WINDOW_START=2:00",
            "no length from 1s",
            window,
        ),
        ("REBOOT_WINDOW_START=2:00", "needs both", window),
        (
            "REBOOT_STRATEGY=best-effort",
            "choose etcd-lock or reboot",
            "strategy = 'etcd-lock'",
        ),
        (
            "REBOOT_STRATEGY=of",
            "did you mean \"off\"",
            "strategy = 'off'",
        ),
        (
            "LOCKSMITHD_GROUP=db # ours",
            "is \"db # ours\" to locksmithd",
            "lock.group = 'db'",
        ),
        (
            "LOCKSMITHD_GROUP='db' # ours",
            "takes as part of it",
            "lock.group = 'db'",
        ),
        (
            "REBOOT_STRATEGY=off\nexport REBOOT_STRATEGY=",
            "goes by an earlier line",
            "strategy = 'off'",
        ),
        (
            "REBOOT_STRATEGY=off LOCKSMITHD_ETCD_PASSWORD=x",
            "has a second setting on its line.",
            "strategy = 'off'",
        ),
        (
            "locksmithd_group=db",
            "locksmithd ignores it",
            "lock.group = 'db'",
        ),
    ] {
        let complaint = read(&[(CONF, content)]).unwrap_err();
        assert!(complaint.contains(expected), "{complaint}");
        read(&[(CONF, content), (OWN, own)]).unwrap();
    }
    assert!(
        read(&[(CONF, "\nA=\"b\nREBOOT_STRATEGY=off")])
            .unwrap_err()
            .contains("update.conf:2: a quote is never closed")
    );
    assert!(
        read(&[(DROP_IN, "[Service]\nEnvironment=LOCKSMITHD_GROUP=%H")])
            .unwrap_err()
            .contains("systemd expands")
    );
    for (drop_in, expected) in [
        (
            "[service]\nenvironment=LOCKSMITHD_GROUP=db",
            "locksmithd ignores it",
        ),
        (
            "[Service]\nExecStart=/locksmithd $OPTIONS",
            "flags written out",
        ),
        (
            "[Service]\nExecStart=/usr/bin/nice /locksmithd -group=db",
            "flags written out",
        ),
    ] {
        assert!(
            read(&[(DROP_IN, drop_in)]).unwrap_err().contains(expected),
            "{drop_in}"
        );
    }
    assert!(read(&[(CONF, "R\0E\0")]).unwrap_err().contains("UTF-16"));
    assert!(
        read(&[(CONF, &"#".repeat(2 << 20))])
            .unwrap_err()
            .contains("longer than 1 MiB")
    );
}
