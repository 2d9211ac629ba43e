//! The stages that keep requests and jobs going: the wait for jobs, the surge, and the load balancers.

use core::time::Duration;

use super::Host;
use crate::lifecycle::Stage::*;
use crate::lifecycle::{Input, Task, Upkeep, Verdict};
use crate::load_balancers::{Exclusion, Membership};
use crate::surge::Surge;

const WAIT_TIMEOUT: Duration = Duration::from_hours(4);
const DELAY: Duration = Duration::from_secs(30);

fn careful() -> Host {
    Host::new(|rules| {
        rules.jobs_timeout = Some(WAIT_TIMEOUT);
        rules.surge = true;
        rules.load_balancers.exclusion = Exclusion::WhereTargeted;
        rules.settle = Duration::ZERO;
    })
}

fn awaiting_jobs() -> Host {
    let mut host = careful().at(Recounting);
    host.answer(Verdict::JobsRunning);
    host
}

fn surging() -> Host {
    let mut host = careful().at(Recounting);
    let surge = Surge {
        deployment: "ns/web".into(),
        autoscaler: None,
        needed: 1,
        pods: [].into(),
    };
    host.answer(Verdict::Counted(Vec::new(), vec![surge]));
    host
}

#[test]
fn after_its_jobs_a_host_passes_its_gates_and_counts_again() {
    assert_eq!(
        awaiting_jobs().run_until(|it| it.stage() == Some(Draining)),
        [
            AwaitingJobs,
            ReadmittingAfterJobs,
            Cordoning,
            Recounting,
            Surging,
            LeavingLoadBalancers
        ]
    );
}

#[test]
fn jobs_that_outlast_their_time_fail_the_attempt_with_nothing_to_recover() {
    let mut host = awaiting_jobs();
    assert_eq!(host.wait(), WAIT_TIMEOUT);
    assert_eq!(
        host.finish(),
        [Uncordoning, CheckingEvictions, Unmarking, Releasing]
    );
    assert!(
        host.lifecycle
            .reason()
            .starts_with("attempt 1 aborted (drain.wait_timeout passed")
    );
}

#[test]
fn giving_the_turn_away_is_no_failure_and_is_remembered_until_the_reboot() {
    let mut host = careful().at(OfferingTurn);
    host.answer(Verdict::OthersGoFirst(
        ["other".into()].into(),
        String::new(),
    ));
    assert_eq!(host.finish(), [Releasing]);
    let mut host = host.at(OfferingTurn);
    assert!(matches!(host.task(), Some(Task::OfferTurn(turn, _)) if turn.given_to.len() == 1));
    host.finish();
    assert!(host.lifecycle.state.turn_given_to.is_empty());
}

#[test]
fn a_surge_is_ended_once_however_the_run_goes() {
    let ends = |mut host: Host| {
        let mut stages = host.finish();
        stages.retain(|it| matches!(it, EndingSurge | CleaningUpSurge));
        stages
    };
    assert_eq!(ends(surging()), [EndingSurge]);
    let mut aborted = surging();
    aborted.deny();
    assert_eq!(ends(aborted), [CleaningUpSurge]);
    let mut crashed = surging().at(Draining);
    assert!(matches!(
        crashed.lifecycle.upkeep(),
        Some(Upkeep::KeepSurge(..))
    ));
    crashed.boot();
    assert_eq!(ends(crashed), [CleaningUpSurge]);
}

#[test]
fn load_balancers_get_their_delay_before_the_reboot_and_after_it() {
    let leaving = |membership| {
        let mut host = careful().at(LeavingLoadBalancers);
        host.answer(Verdict::LoadBalancers(membership));
        host
    };
    let mut early = leaving(Membership::LeavingBeforeDrain);
    assert_eq!(
        (early.stage(), early.wait()),
        (Some(AwaitingLoadBalancers), DELAY)
    );
    assert!(matches!(
        early.at(Settling).task(),
        Some(Task::AwaitReturn(_, DELAY))
    ));

    let mut late = leaving(Membership::LastTarget).at(LeavingLoadBalancersLate);
    late.answer(Verdict::LoadBalancers(Membership::LeavingBeforeDrain));
    assert_eq!(late.task(), Some(Task::WaitUntil(late.now + DELAY)));

    let unchanged = leaving(Membership::Unchanged).at(Settling);
    assert!(matches!(
        unchanged.task(),
        Some(Task::AwaitReturn(_, Duration::ZERO))
    ));
}

#[test]
fn the_drains_timeout_waits_for_the_grace_period_of_an_evicted_pod() {
    let mut host = Host::plain().at(Draining);
    host.send(Input::GraceEnds(Some(host.now + Duration::from_hours(1))));
    host.restart();
    assert_eq!(host.wait(), Duration::from_mins(30));
    assert_eq!(
        (host.stage(), host.wait()),
        (Some(Draining), Duration::from_mins(30))
    );
    assert!(host.run().abort.is_some());
}
