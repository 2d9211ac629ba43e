//! Which stages an attempt passes through, and which it skips.

use super::Host;
use crate::hooks::HookPoint::*;
use crate::lifecycle::Mode;
use crate::lifecycle::Stage::*;
use crate::order::Order;

#[test]
fn a_reboot_with_every_option_passes_every_stage_in_order() {
    assert_eq!(
        Host::with_everything().triggered().finish(),
        [
            Queued,
            Admitting,
            Inspecting,
            Noting,
            Hooks(BeforeDrain),
            Confirming,
            PreparingGates,
            Cordoning,
            Recounting,
            AwaitingLoadBalancers,
            Draining,
            Detaching,
            Hooks(AfterDrain),
            Hooks(BeforeReboot),
            Rebooting,
            ComparingVersions,
            AwaitingNode,
            Hooks(AfterReboot),
            Uncordoning,
            Hooks(AfterUncordon),
            Settling,
            AwaitingRecovery,
            AwaitingWorkloads,
            CleaningUpGates,
            CheckingEvictions,
            Unmarking,
            RejoiningLoadBalancers,
            Releasing
        ]
    );
}

#[test]
fn a_plain_node_skips_the_optional_stages() {
    assert_eq!(
        Host::plain().triggered().finish(),
        [
            Queued,
            Admitting,
            Inspecting,
            Noting,
            Cordoning,
            Recounting,
            Draining,
            Detaching,
            Rebooting,
            ComparingVersions,
            AwaitingNode,
            Uncordoning,
            Settling,
            CheckingEvictions,
            Unmarking,
            Releasing
        ]
    );
}

#[test]
fn a_host_that_is_no_node_settles_only_if_others_wait_for_it() {
    let route = |host: Host| Host { node: None, ..host }.triggered().finish();
    assert_eq!(
        route(Host::new(|it| it.mode = Mode::Unlocked)),
        [
            Admitting,
            Inspecting,
            Noting,
            Rebooting,
            Locating,
            ComparingVersions
        ]
    );
    assert!(route(Host::plain()).ends_with(&[Locating, ComparingVersions, Settling, Releasing]));
}

#[test]
fn a_node_that_is_not_drained_is_uncordoned_only_to_fence_its_hooks() {
    let uncordons = |hooks: &[_]| {
        let host = Host::new(|rules| {
            rules.drain = false;
            rules.hooks.extend(hooks);
        });
        host.triggered().finish().contains(&Uncordoning)
    };
    assert!(uncordons(&[BeforeReboot]));
    assert!(!uncordons(&[]));
}

#[test]
fn an_abort_undoes_as_much_as_was_done() {
    for (stage, expected) in [
        (Queued, &[Withdrawing][..]),
        (Admitting, &[Releasing]),
        (
            Hooks(BeforeDrain),
            &[
                Hooks(OnAbort),
                Uncordoning,
                CleaningUpGates,
                Unmarking,
                Releasing,
            ],
        ),
        (
            Draining,
            &[
                Hooks(OnAbort),
                Uncordoning,
                AwaitingEvictedPods,
                AwaitingWorkloads,
                CleaningUpGates,
                CheckingEvictions,
                Unmarking,
                RejoiningLoadBalancers,
                Releasing,
            ],
        ),
    ] {
        let mut host = Host::with_everything().at(stage);
        host.deny();
        assert_eq!(host.finish(), expected, "{stage:?}");
    }
}

#[test]
fn after_a_reboot_call_an_abort_only_drains_again() {
    let mut host = Host::with_everything().calling();
    host.fail();
    host.lose_slot();
    assert_eq!(
        host.run_until(|it| it.stage() == Some(Rebooting)),
        [Cordoning, Draining, Detaching]
    );
}

#[test]
fn a_maintenance_skips_what_only_a_reboot_needs() {
    let mut host = Host::with_everything();
    host.start_maintenance();
    let way_out = host.run_until(|it| it.stage() == Some(Maintenance));
    assert!(way_out.ends_with(&[Hooks(AfterDrain), Rebooting]));
    host.command(Order::EndMaintenance(None));
    assert_eq!(host.finish()[..2], [AwaitingNode, Hooks(AfterReboot)]);
}

#[test]
fn an_unlock_leaves_the_nodes_own_checks_and_a_forced_cancel_none() {
    let mut unlocked = Host::with_everything().at(ComparingVersions);
    unlocked.lose_slot();
    assert_eq!(
        unlocked.finish(),
        [
            AwaitingNode,
            Hooks(AfterReboot),
            Uncordoning,
            Hooks(AfterUncordon),
            CleaningUpGates,
            CheckingEvictions,
            Unmarking,
            Releasing
        ]
    );

    let mut forced = Host::with_everything().at(ComparingVersions);
    forced.command(Order::Cancel { force: true });
    assert_eq!(
        forced.finish(),
        [
            Uncordoning,
            CleaningUpGates,
            CheckingEvictions,
            Unmarking,
            Releasing
        ]
    );
}

#[test]
fn a_node_that_has_pods_again_does_not_repeat_its_after_reboot_hooks() {
    let mut host = Host::with_everything().at(Hooks(AfterUncordon));
    host.deny();
    assert_eq!(
        host.run_until(|it| it.stage() == Some(Halted)),
        [PausingGroup]
    );
    host.lose_slot();
    assert_eq!(host.lifecycle.upkeep(), None);
    assert_eq!(host.finish()[..2], [AwaitingNode, Uncordoning]);
}

#[test]
fn a_failed_check_pauses_no_group_that_an_operator_has_let_go_on() {
    let mut host = Host::with_everything().at(Hooks(AfterReboot));
    host.lose_slot();
    host.deny();
    assert_eq!(host.stage(), Some(Uncordoning));
}

#[test]
fn a_boot_on_the_way_to_a_maintenance_ends_that_attempt_and_a_later_boot_does_not() {
    let mut early = Host::plain();
    early.start_maintenance();
    let mut early = early.at(Draining);
    early.boot();
    assert!(!early.run().is_for_maintenance());

    let mut late = Host::plain().in_maintenance();
    late.boot();
    assert_eq!(late.stage(), Some(Maintenance));
    assert_eq!(
        late.run().outage,
        crate::lifecycle::Outage::Maintenance { has_booted: true }
    );

    let mut rebooted = Host::plain().at(Settling);
    rebooted.boot();
    assert!(!rebooted.run().is_for_maintenance());
}
