//! What an operator's commands do and answer, wherever the attempt stands.

use core::time::Duration;

use super::Host;
use super::host::attribution;
use crate::drain::OnTimeout;
use crate::gates::Purpose;
use crate::lifecycle::*;
use crate::operator::{Attribution, Waiver};
use crate::order::Order;
use crate::requests::Request;
use crate::samples::timestamp;
use crate::schedule::Blackout;

/// A reboot under a waiver that runs from second 10 to second `until`.
fn waived(gates: &[&str], until: i64, adjust: impl FnOnce(&mut Waiver)) -> Order {
    let attribution = Attribution {
        time: timestamp(10),
        ..attribution()
    };
    let mut waiver = Waiver {
        until: timestamp(until),
        attribution,
        ..Waiver::default()
    };
    adjust(&mut waiver);
    Order::Reboot {
        skip_gates: gates.iter().copied().map(Into::into).collect(),
        groups: [].into(),
        waiver: Some(waiver),
        deadline: None,
    }
}

fn forcing_the_drain() -> Order {
    waived(&[], 20, |waiver| {
        waiver.drain_timeout = Some(Duration::from_secs(5));
        waiver.on_drain_timeout = Some(OnTimeout::Delete);
    })
}

#[test]
fn a_reboot_command_says_when_its_reboot_comes() {
    for (mut host, expected) in [
        (Host::plain(), "reboot requested"),
        (
            Host::plain().at(Stage::Rebooting),
            "a reboot is already under way",
        ),
        (Host::plain().going_down(), "calling for the reboot again"),
        (
            Host::plain().at(Stage::Settling),
            "reboot requested; it follows once the last attempt has ended",
        ),
        (
            Host::plain().in_maintenance(),
            "reboot requested; it follows the maintenance, unless the host boots before that",
        ),
    ] {
        assert_eq!(host.command(Order::reboot(&[])), expected);
    }
}

#[test]
fn a_maintenance_takes_over_an_attempt_that_can_still_be_called_off() {
    let mut host = Host::plain().at(Stage::Draining);
    assert_eq!(host.start_maintenance(), "maintenance requested");
    assert_eq!(host.run().cause, "maintenance by root: a disk");
    let mut host = host.at(Stage::Maintenance);
    assert_eq!(
        host.start_maintenance(),
        "the host is already in maintenance"
    );

    let late = Host::plain().going_down().start_maintenance();
    assert!(late.ends_with("once the last attempt has ended"), "{late}");
    let rehearsed = Host::new(|it| it.dry_run = true).start_maintenance();
    assert!(rehearsed.starts_with("refused: dry_run"), "{rehearsed}");
}

#[test]
fn a_plain_cancel_is_refused_once_only_force_can_help() {
    let mut wanted_in_maintenance = Host::plain().in_maintenance();
    wanted_in_maintenance.trigger();
    for (mut host, expected) in [
        (Host::plain(), "no reboot was pending"),
        (Host::plain().triggered(), "reboot cancelled"),
        (Host::plain().at(Stage::Draining), "reboot cancelled"),
        (wanted_in_maintenance, "reboot cancelled"),
        (Host::plain().calling(), "refused: the reboot is committed"),
        (
            Host::plain().at(Stage::Settling),
            "refused: the host has rebooted",
        ),
        (
            Host::plain().in_maintenance(),
            "refused: the host is in maintenance",
        ),
    ] {
        let reply = host.command(Order::Cancel { force: false });
        assert!(reply.starts_with(expected), "{reply}");
    }
    let mut aborting = Host::plain().at(Stage::Draining);
    aborting.command(Order::Cancel { force: false });
    assert_eq!(
        aborting.command(Order::Cancel { force: false }),
        "no reboot was pending"
    );
}

#[test]
fn a_forced_cancel_gives_up_a_clean_up_only_if_that_fails() {
    let mut host = Host::plain().at(Stage::Uncordoning);
    assert_eq!(
        host.command(Order::Cancel { force: true }),
        "return checks waived"
    );
    assert_eq!(host.stage(), Some(Stage::Uncordoning));
    host.fail();
    assert!(
        host.command(Order::Cancel { force: false })
            .starts_with("refused")
    );
    assert!(
        host.command(Order::Cancel { force: true })
            .starts_with("gave up on the Node")
    );
    assert_eq!(host.stage(), Some(Stage::CheckingEvictions));

    let mut host = host.at(Stage::Releasing);
    host.fail();
    assert!(
        host.command(Order::Cancel { force: true })
            .starts_with("gave up on the lock")
    );
    assert!(matches!(
        host.task(),
        Some(Task::Lock(Goal::FindOwnSlots, ..))
    ));
}

#[test]
fn a_stale_status_keeps_the_slot_until_an_operator_ends_the_wait() {
    let aborted = || {
        let mut host = Host::plain().at(Stage::Draining);
        host.deny();
        host
    };
    let check = |keeps_slot| Some(Task::CheckEvictions { keeps_slot });
    let mut unlocked = Host::plain().at(Stage::CheckingEvictions);
    assert!(matches!(
        unlocked.lifecycle.watch(),
        Some(Task::Lock(Goal::WatchSlot, ..))
    ));
    unlocked.lose_slot();
    assert_eq!(unlocked.task(), check(false));

    for start in [Host::plain, aborted] {
        let mut host = start().at(Stage::CheckingEvictions);
        assert_eq!(host.task(), check(true));
        host.fail();
        let reply = host.command(Order::Cancel { force: true });
        assert_eq!(reply, "return checks waived");
        host.run_until(|it| it.task() == check(false));

        // Not even the note can be written.
        host.fail();
        let reply = host.command(Order::Cancel { force: true });
        assert!(reply.starts_with("gave up on the workloads"), "{reply}");
        assert_eq!(host.finish(), [Stage::Unmarking, Stage::Releasing]);
    }
}

#[test]
fn a_request_names_its_operator_and_ends_a_maintenance_only_by_its_id() {
    let request = |boot: &str, order| {
        Input::Requests(vec![Request {
            id: "r".into(),
            boot: boot.into(),
            attribution: attribution(),
            order,
        }])
    };
    let mut host = Host::plain();
    let groups = [(Group::default().name, 1)].into();
    host.send(request(
        "boot",
        Order::Reboot {
            skip_gates: Vec::new(),
            groups,
            waiver: None,
            deadline: None,
        },
    ));
    assert!(matches!(host.lifecycle.state.purpose(), Purpose::Requests(it) if it.len() == 1));
    assert_eq!(
        host.at(Stage::Queued).run().cause,
        "`rebootd reboot` by root: a disk"
    );

    let mut host = Host::plain().in_maintenance();
    host.send(request(
        "an earlier boot",
        Order::EndMaintenance(Some("other".into())),
    ));
    assert!(host.lifecycle.state.requests.is_empty());
}

#[test]
fn a_waiver_given_early_times_the_drain_and_answers_for_what_is_deleted() {
    let mut host = Host::plain().at(Stage::Admitting);
    host.command(forcing_the_drain());
    assert_eq!(host.run().drain, None);
    let mut host = host.at(Stage::Draining);
    assert_eq!(host.wait(), Duration::from_secs(5));
    host.send(Input::Deleting("pod a".to_owned()));
    assert_eq!(
        host.said(EventKind::Overridden),
        ["deleted pod a, as ordered by root: a disk"]
    );
}

#[test]
fn without_its_waiver_a_drain_has_its_own_time_again_and_a_queued_host_keeps_its_place() {
    let mut draining = Host::plain().at(Stage::Draining);
    draining.command(forcing_the_drain());
    draining.command(Order::WithdrawWaiver);
    assert_eq!(draining.wait(), draining.lifecycle.rules.drain_timeout);

    let mut queued = Host::plain().at(Stage::Queued);
    queued.command(waived(&["ceph"], 20, |_| {}));
    queued.command(Order::WithdrawWaiver);
    assert_eq!(queued.stage(), Some(Stage::Queued));
}

#[test]
fn a_later_waiver_prolongs_the_first_only_if_it_repeats_its_gates() {
    let end_after = |gate| {
        let mut host = Host::plain();
        host.command(waived(&["window"], 20, |_| {}));
        host.command(waived(&[gate], 30, |_| {}));
        host.lifecycle.next_expiry().unwrap().as_second()
    };
    assert_eq!(["window", "ceph"].map(end_after), [30, 20]);
}

#[test]
fn now_names_a_blackout_that_overlaps_the_waiver() {
    let names_it = |(start, end)| {
        let blackout = Blackout {
            dates: "2026-12-24".parse().unwrap(),
            span: timestamp(start)..timestamp(end),
        };
        let mut host = Host::new(|it| it.blackouts.push(blackout));
        host.command(waived(&["window"], 20, |_| {}))
            .contains("overrides the blackout")
    };
    assert_eq!(
        [(0, 10), (0, 11), (19, 30), (20, 30)].map(names_it),
        [false, true, true, false]
    );
}
