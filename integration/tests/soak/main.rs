//! Real daemons reboot again and again under random faults. A checker then reads what was recorded.
//!
//! `SOAK_REBOOTS` and `SOAK_SEED` choose the length and the faults.

mod checker;
mod controllers;
mod faults;
mod hazards;
mod operator;
mod recorder;
mod restore;
mod site;
mod volumes;
mod workload;

use std::thread::sleep;
use std::time::Duration;

use lab::eventually;

use self::faults::FaultInjector;
use self::recorder::{Fact, Store};
use self::site::Site;

/// Reboots between two rests. The next fault would cure a host that is stuck, and so hide it.
const ROUND: usize = 100;
const FAULTS_AT_ONCE: usize = 3;
/// Faults are paced by reboots and not by time, so that a slow machine runs the same test as a fast
/// one. Each injecting thread has [`FAULTS_PER_BURST`] of them in this many reboots.
const REBOOTS_PER_BURST: usize = 3;
const FAULTS_PER_BURST: usize = 2;

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

#[test]
#[ignore = "it is slow, so only `make test-all` runs it"]
fn the_promises_hold_in_a_soak_on_etcd() {
    soak(Store::Etcd);
}

#[test]
fn the_promises_hold_in_a_soak_on_kubernetes() {
    soak(Store::Kubernetes);
}

fn soak(store: Store) {
    lab::set_patience(Duration::from_mins(5));
    let reboots = usize::try_from(number("SOAK_REBOOTS", 10)).unwrap();
    let seed = number("SOAK_SEED", 1);
    let site = Site::start(store);
    let injector = FaultInjector::new(&site);
    let mut rng = fastrand::Rng::with_seed(seed);
    while site.recorder.reboots() < reboots {
        let goal = reboots.min(site.recorder.reboots() + ROUND);
        run_round(&site, &injector, &mut rng, goal);
        eventually("the administrator has left", || {
            site.unblock_hosts();
            injector.lift_cordon()
        });
        site.await_rest();

        let history = site.recorder.facts();
        let violations = checker::violations(&history);
        assert_eq!(
            violations,
            Vec::<String>::new(),
            "{}",
            recorder::print(&history)
        );
        println!("{store:?}, seed {seed}: {}", summary(&site, &history));
    }
    checker::assert_that_it_can_fail(&site.recorder.facts());
}

/// Triggers and faults, until `goal` reboots have been seen in all.
fn run_round(site: &Site, injector: &FaultInjector<'_>, rng: &mut fastrand::Rng, goal: usize) {
    let first = site.recorder.reboots();
    let inject = |mut rng: fastrand::Rng| {
        lab::set_patience(Duration::from_mins(5));
        for next in (first..goal).step_by(REBOOTS_PER_BURST) {
            eventually("the hosts go on rebooting", || {
                site.recorder.reboots() >= next
            });
            for _ in 0..FAULTS_PER_BURST {
                injector.inject(&mut rng);
            }
        }
        eventually("the round has had its reboots", || {
            site.recorder.reboots() >= goal
        });
    };
    std::thread::scope(|threads| {
        let injecting = [(); FAULTS_AT_ONCE].map(|()| {
            let rng = rng.fork();
            threads.spawn(move || inject(rng))
        });
        while !injecting.iter().all(|thread| thread.is_finished()) {
            site.keep_hosts_rebooting();
            sleep(Duration::from_millis(300));
        }
    });
}

fn summary(site: &Site, history: &[Fact]) -> String {
    let count = |test: fn(&Fact) -> bool| history.iter().filter(|fact| test(fact)).count();
    format!(
        "{} reboots under {} faults, of which {} began during one other and {} during two; {} \
         restores, {} maintenances, {} restarts of stuck controllers; {} of {} calls and releases were seen only in part",
        site.recorder.reboots(),
        count(|fact| matches!(fact, Fact::Fault { .. })),
        count(|fact| matches!(fact, Fact::Fault { others: 1, .. })),
        count(|fact| matches!(fact, Fact::Fault { others: 2, .. })),
        count(|fact| matches!(fact, Fact::Restored(_))),
        count(|fact| matches!(fact, Fact::Maintenance { .. })),
        count(|fact| matches!(fact, Fact::ControllersRestarted)),
        count(Fact::is_partial),
        count(|fact| matches!(fact, Fact::Call { .. } | Fact::Release { .. })),
    )
}
