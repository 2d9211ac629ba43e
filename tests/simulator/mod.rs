//! Runs the real policy in a model world, with faults that a seed chooses.
//!
//! The promises are checked at every effect. Then the world heals, and every trigger must be answered.
//! `SIM_SEEDS=N` runs more seeds, and `SIM_SEED=N` prints the trace of one.

mod cluster;
mod conditions;
pub mod etcd;
mod faults;
mod host;
mod promises;
mod tasks;
mod world;

use self::promises::{Promise, Violation};
use self::world::{Bug, World};

const STEPS: usize = 4000;

fn simulate(seed: u64, bug: Option<Bug>) -> Result<World, Violation> {
    let mut world = World::new(seed, bug);
    for _ in 0..STEPS {
        world.maybe_fault();
        world.step()?;
    }
    world.heal_and_demand_progress()?;
    Ok(world)
}

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect(variable))
}

#[test]
fn the_promises_hold_under_faults() {
    let seeds = number("SIM_SEED").map_or(0..number("SIM_SEEDS").unwrap_or(500), |seed| seed..seed + 1);
    let mut reboots = 0;
    for seed in seeds.clone() {
        let world = simulate(seed, None).unwrap_or_else(|violation| panic!("SIM_SEED={seed}: {violation:?}"));
        reboots += world.hosts.iter().map(|host| host.planned_reboots).sum::<u64>();
        if (seed + 1) % 10_000 == 0 {
            println!("{} seeds, {reboots} reboots", seed + 1);
        }
    }
    println!("{reboots} reboots in seeds {seeds:?}");
    assert!(reboots >= seeds.end - seeds.start, "only {reboots} reboots: the faults leave nothing to check");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let states = || simulate(7, None).unwrap().hosts.into_iter().map(|host| host.disk).collect::<Vec<_>>();
    assert_eq!(states(), states());
}

#[test]
fn planted_bugs_are_caught() {
    for (bug, promise) in [
        (Bug::EarlyRelease, Promise::ProofOfReturn),
        (Bug::SkippedCompare, Promise::Limit),
        (Bug::ForeignUncordon, Promise::Ownership),
        (Bug::SkippedLastCheck, Promise::Order),
        (Bug::IgnoredGate, Promise::Order),
        (Bug::UnfencedRelease, Promise::Progress),
    ] {
        let mut violations = (0..1000).filter_map(|seed| simulate(seed, Some(bug)).err());
        assert!(violations.any(|violation| violation.promise == promise), "{bug:?} never broke {promise:?}");
    }
}
