//! Nothing stands still in silence, and one cause gives one notice.

use policy::hooks::HookPoint;
use serde_json::json;

use super::site::{Site, WEBHOOK, assert_says, notices, pass, run};
use crate::daemon::stand_in::AfterTheCall;
use crate::lock::{Document, Key};

const ALARMS_ONLY: &str = "[[webhook]]\nurl = 'http://chat.invalid'\nevents = ['stuck']";

fn slow_to_verify() -> String {
    format!("health.settle = '40m'\n{ALARMS_ONLY}")
}

fn take_the_watchers_places(site: &Site) {
    let watchers =
        ["x", "y", "z"].map(|host| json!({"host": host, "until": "2999-01-01T00:00:00Z"}));
    let all_taken = json!({"version": 1, "watchers": watchers, "open": []}).to_string();
    (site.store).overwrite(|key| matches!(key, Key::Announcements(_)), &all_taken);
}

#[test]
fn a_gate_that_is_closed_for_all_gives_one_alarm_and_one_all_clear() {
    run(async |site| {
        let hosts = site.boot(["a", "b", "c"], WEBHOOK).await;
        for host in &hosts {
            host.meets(|it| it.closed_gate = Some("backup".into()));
            host.gets_an_update();
        }
        pass("59m").await;
        assert_eq!(notices(&hosts), ["RolloutStart: a rollout begins"]);
        pass("5h").await;
        for host in &hosts {
            host.meets(|it| it.closed_gate = None);
        }
        pass("30m").await;
        let [_, stuck, all_clear, end] = &notices(&hosts)[..] else {
            panic!("{:?}", notices(&hosts));
        };
        assert_says(
            stuck,
            &[
                "Stuck: no reboot has got through for 1h",
                "gate backup is closed",
            ],
        );
        assert_eq!(
            all_clear,
            "AllClear: all clear: gate backup no longer holds up a reboot"
        );
        assert_eq!(end, "RolloutEnd: the rollout has ended after 3 reboot(s)");
    });
}

#[test]
fn a_watcher_reports_a_holder_that_stays_down_while_nobody_waits() {
    run(async |site| {
        let hosts = site.boot(["a", "b", "c"], WEBHOOK).await;
        hosts[0].meets(|it| it.after_the_call = AfterTheCall::StaysDown);
        hosts[0].gets_an_update();
        pass("3h").await;
        assert_says(
            &site.ok("status").await,
            &["it has gone down, and is not back"],
        );
        site.ok("unlock a --force").await;
        pass("1h").await;
        let [_, alarm, end] = &notices(&hosts)[..] else {
            panic!("{:?}", notices(&hosts))
        };
        assert_says(
            alarm,
            &[
                "Stuck: a is down: it is not back 20m after its reboot. 0 other host(s)",
                "rebootd unlock a --force",
            ],
        );
        assert_says(end, &["and 1 host(s) still need one"]);
        for command in ["status", "hosts", "history --all"] {
            assert_says(&site.ok(command).await, &["a: it is down, and not back"]);
        }
        hosts[0].meets(|it| it.has_update = false);
        hosts[0].power_on();
        pass("10m").await;
        assert_says(&notices(&hosts).join("\n"), &["all clear: a is back"]);
    });
}

#[test]
fn a_host_is_reported_by_its_own_usual_time() {
    run(async |site| {
        let hosts = site.boot(["a", "b"], WEBHOOK).await;
        hosts[0].gets_an_update();
        pass("2h").await;
        hosts[0].meets(|it| it.after_the_call = AfterTheCall::StaysDown);
        hosts[0].gets_an_update();
        pass("7m").await;
        assert_says(
            notices(&hosts).last().unwrap(),
            &["after its reboot, which usually takes 30s"],
        );
    });
}

#[test]
fn a_chat_hears_of_the_rollout_and_a_pager_of_alarms_and_their_ends() {
    for (format, expected) in [
        ("slack", "Abort Abort Abort Stuck AllClear"),
        ("alertmanager", "Stuck AllClear"),
    ] {
        run(async |site| {
            let settings = format!(
                "hook = [{{ at = 'before-drain', command = 'x' }}]\n[[webhook]]\nurl = 'http://chat.invalid'\nformat = '{format}'"
            );
            let hosts = site.boot(["a", "b", "c"], &settings).await;
            hosts[0].meets(|it| it.failing_hook = Some(HookPoint::BeforeDrain));
            for host in &hosts {
                host.gets_an_update();
            }
            pass("5h").await;
            hosts[0].meets(|it| it.failing_hook = None);
            site.ok("reboot --host a --wait").await;
            let all = notices(&hosts);
            let mut kinds: Vec<_> = all.iter().map(|it| it.split(':').next().unwrap()).collect();
            assert_eq!(kinds.contains(&"RolloutEnd"), format == "slack");
            kinds.retain(|it| !it.starts_with("Rollout"));
            assert_eq!(kinds.join(" "), expected, "{all:?}");
        });
    }
}

#[test]
fn a_waiter_that_is_no_watcher_ends_the_alarm_that_it_raised() {
    run(async |site| {
        let [holder] = site.boot(["holder"], WEBHOOK).await;
        holder.meets(|it| it.after_the_call = AfterTheCall::StaysDown);
        holder.gets_an_update();
        pass("1m").await;
        take_the_watchers_places(site);

        let waiter = site.boot(["waiter"], WEBHOOK).await;
        waiter[0].gets_an_update();
        pass("2h").await;
        site.ok("cancel --host waiter").await;
        site.ok("unlock holder --force").await;
        pass("1m").await;
        assert_eq!(notices(&waiter).len(), 1);
        site.ok("forget holder").await;
        pass("2m").await;
        let [alarm, all_clear] = &notices(&waiter)[..] else {
            panic!("{:?}", notices(&waiter))
        };
        assert_says(
            alarm,
            &["holder is down", "1 other host(s) of its group wait"],
        );
        assert_says(all_clear, &["holder is no longer in the fleet"]);
        assert!(waiter[0].disk.borrow().history.alarms.is_empty());
    });
}

#[test]
fn a_pause_is_no_stall_and_a_failing_store_is_reported_by_the_first_waiter() {
    run(async |site| {
        let hosts = site.boot(["a", "b"], ALARMS_ONLY).await;
        site.ok("pause").await;
        for host in &hosts {
            host.gets_an_update();
            pass("2h").await;
        }
        assert!(notices(&hosts).is_empty());
        site.store.set_down(true);
        pass("3h").await;
        site.store.set_down(false);
        pass("2m").await;
        let [stuck, all_clear] = &notices(&hosts[..1])[..] else {
            panic!("{:?}", notices(&hosts));
        };
        assert_says(stuck, &["no reboot has got through for 1h", "it is down"]);
        assert_says(all_clear, &["the lock no longer holds up a reboot"]);
        assert!(notices(&hosts[1..]).is_empty());
    });
}

#[test]
fn a_stall_ends_with_any_reboot_although_the_host_that_raised_it_is_no_watcher() {
    run(async |site| {
        let [other] = site.boot(["other"], ALARMS_ONLY).await;
        take_the_watchers_places(site);
        let [raiser] = site.boot(["raiser"], ALARMS_ONLY).await;
        raiser.meets(|it| it.closed_gate = Some("backup".into()));
        raiser.gets_an_update();
        pass("70m").await;
        assert_eq!(raiser.disk.borrow().history.alarms.len(), 1);
        other.gets_an_update();
        pass("30m").await;
        assert_eq!(other.reboots(), 1);
        // Or it would go on repeating the alarm to Alertmanager.
        assert_eq!(raiser.disk.borrow().history.alarms, []);
    });
}

#[test]
fn a_host_that_dies_after_its_boot_is_down_and_one_that_only_waits_is_not() {
    run(async |site| {
        let hosts = site.boot(["a", "b"], &slow_to_verify()).await;
        hosts[0].gets_an_update();
        pass("30m").await;
        assert_says(&hosts[0].standing(), &["verifying"]);
        assert_eq!(notices(&hosts), [""; 0]);
        assert!(!site.ok("status").await.contains("Trouble"));

        hosts[0].cut_power();
        pass("21m").await;
        site.ok("unlock a --force").await;
        pass("2h").await;
        let [alarm] = &notices(&hosts)[..] else {
            panic!("{:?}", notices(&hosts))
        };
        assert_says(alarm, &["a is down"]);
        assert_says(&site.ok("status").await, &["a: it has been silent for 2h"]);
    });
}

#[test]
fn a_host_that_is_back_after_hours_gets_its_all_clear_and_no_new_alarm() {
    run(async |site| {
        let hosts = site.boot(["a", "b"], &slow_to_verify()).await;
        hosts[0].meets(|it| it.after_the_call = AfterTheCall::StaysDown);
        hosts[0].gets_an_update();
        pass("2h").await;
        hosts[0].meets(|it| it.has_update = false);
        hosts[0].power_on();
        pass("10m").await;
        assert_says(&hosts[0].standing(), &["verifying"]);
        let [_, all_clear] = &notices(&hosts)[..] else {
            panic!("{:?}", notices(&hosts))
        };
        assert_says(all_clear, &["all clear: a is back"]);
    });
}

#[test]
fn a_host_that_boots_during_an_outage_of_the_store_is_not_reported_as_down() {
    run(async |site| {
        let hosts = site.boot(["a", "b", "c"], &slow_to_verify()).await;
        for minutes in 21..29 {
            hosts[0].meets(|it| it.after_the_call = AfterTheCall::StaysDown);
            hosts[0].gets_an_update();
            pass("10s").await;
            site.store.set_down(true);
            hosts[0].meets(|it| it.has_update = false);
            pass(&format!("{}s", minutes * 7 % 60)).await;
            hosts[0].power_on();
            pass(&format!("{minutes}m")).await;
            site.store.set_down(false);
            pass("3h").await;
        }
        assert_eq!(notices(&hosts), [""; 0]);
    });
}

#[test]
fn a_restored_or_emptied_inventory_gives_no_all_clear_for_a_dead_host() {
    run(async |site| {
        let hosts = site.boot(["a", "b"], ALARMS_ONLY).await;
        let backup = site.store.back_up(|key| matches!(key, Key::Host(..)));
        hosts[0].gets_an_update();
        pass("2h").await;
        hosts[0].meets(|it| it.after_the_call = AfterTheCall::StaysDown);
        hosts[0].gets_an_update();
        pass("10m").await;
        site.ok("unlock a --force").await;
        let nothing = (backup.iter()).map(|(key, _)| (key.clone(), Document::default()));
        for restored in [backup.clone(), nothing.collect()] {
            site.store.restore(restored);
            pass("1h").await;
            assert_eq!(notices(&hosts).len(), 1, "{:?}", notices(&hosts));
        }
    });
}
