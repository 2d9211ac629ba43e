//! Real daemons reboot again and again under random faults. A checker then reads what was recorded.
//!
//! `SOAK_REBOOTS` and `SOAK_SEED` choose the length and the faults.

mod checker;
mod faults;
mod recorder;
mod site;

use std::time::Duration;

use lab::eventually;

use self::faults::Mischief;
use self::recorder::{Fact, Store};
use self::site::Site;

/// Reboots between two rests. The next fault would cure a host that is wedged, and so hide it.
const ROUND: usize = 100;

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

#[test]
fn the_promises_hold_in_a_soak_on_etcd() {
    soak(Store::Etcd);
}

#[test]
fn the_promises_hold_in_a_soak_on_kubernetes() {
    soak(Store::Kubernetes);
}

fn soak(store: Store) {
    let reboots = usize::try_from(number("SOAK_REBOOTS", 10)).unwrap();
    let seed = number("SOAK_SEED", 1);
    let site = Site::start(store);
    let mut mischief = Mischief::new(&site, seed);
    while site.recorder.reboots() < reboots {
        run_round(
            &site,
            &mut mischief,
            reboots.min(site.recorder.reboots() + ROUND),
        );
        eventually("the administrator has left", || mischief.lift_cordon());
        site.await_rest();

        let history = site.recorder.facts();
        assert_eq!(
            checker::violations(&history),
            Vec::<String>::new(),
            "{history:#?}"
        );
        let count = |test: fn(&Fact) -> bool| history.iter().filter(|fact| test(fact)).count();
        println!(
            "{store:?}, seed {seed}: {} reboots under {} faults; {} of {} calls and releases \
             were seen only in part",
            site.recorder.reboots(),
            count(|fact| matches!(fact, Fact::Fault(_))),
            count(Fact::is_partial),
            count(|fact| matches!(fact, Fact::Call { .. } | Fact::Release { .. })),
        );
    }
    checker::assert_that_it_can_fail(&site.recorder.facts());
}

/// Triggers and faults, until that many reboots have been seen in all.
fn run_round(site: &Site, mischief: &mut Mischief<'_>, reboots: usize) {
    std::thread::scope(|threads| {
        let striking = threads.spawn(|| {
            lab::set_patience(Duration::from_mins(5));
            while site.recorder.reboots() < reboots {
                // Faults go on meanwhile, so this also demands progress under them.
                let next = (site.recorder.reboots() + 10).min(reboots);
                eventually("ten more reboots", || {
                    mischief.strike();
                    site.recorder.reboots() >= next
                });
            }
        });
        while !striking.is_finished() {
            site.hosts
                .iter()
                .for_each(|host| site.trigger_if_idle(host));
            std::thread::sleep(Duration::from_millis(300));
        }
    });
}
