//! Real daemons reboot again and again under random faults. A checker then reads what was recorded.
//!
//! `SOAK_REBOOTS` and `SOAK_SEED` choose the length and the faults.

mod checker;
mod faults;
mod recorder;
mod site;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use lab::eventually;

use self::faults::Mischief;
use self::recorder::Fact;
use self::site::Site;

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

#[test]
fn the_promises_hold_in_a_soak() {
    let (reboots, seed) = (number("SOAK_REBOOTS", 10) as usize, number("SOAK_SEED", 1));
    let (site, is_over) = (Site::start(), AtomicBool::new(false));
    let mut mischief = Mischief::new(&site, seed);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_over.load(SeqCst) {
                site.hosts.iter().for_each(|host| site.trigger_if_idle(host));
                std::thread::sleep(Duration::from_millis(300));
            }
        });
        let striking = threads.spawn(|| {
            while site.recorder.reboots() < reboots {
                // Faults go on meanwhile, so this also demands progress under them.
                let next = (site.recorder.reboots() + 10).min(reboots);
                lab::set_patience(Duration::from_mins(5));
                eventually("ten more reboots", || {
                    mischief.strike();
                    site.recorder.reboots() >= next
                });
                println!("{} reboots", site.recorder.reboots());
            }
        });
        let struck = striking.join();
        is_over.store(true, SeqCst);
        struck.unwrap();
    });
    eventually("the administrator has left", || mischief.lift_cordon());
    eventually("all is at rest", || site.unrest().is_none());

    // A last change of the record, which shows that the recorder has followed to the end.
    site.lab.workstation(&site.etcd.lock().unwrap().config(), &["set-max", "9"]).ok();
    eventually(
        "the recorder has caught up",
        || matches!(site.recorder.facts().last(), Some(Fact::Record(it)) if it["max"] == 9),
    );

    let history = site.recorder.facts();
    let faults = history.iter().filter(|fact| matches!(fact, Fact::Fault(_))).count();
    let blind = history.iter().filter(|fact| matches!(fact, Fact::Call { drained: None, .. })).count();
    println!(
        "seed {seed}: {} reboots under {faults} faults; the API could not be asked at {blind} calls",
        site.recorder.reboots()
    );
    assert_eq!(checker::violations(&history), Vec::<String>::new(), "{history:#?}");
    checker::assert_that_it_can_fail(&history);
}
