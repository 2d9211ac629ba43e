//! Runs the real policy in a model world, with faults that a seed chooses.
//!
//! The promises are checked at every effect. Then the world heals, and every trigger must be
//! answered.
//! `SIM_SEEDS=N` runs more seeds, from `SIM_FIRST` if that is set. `SIM_SEED=N` prints the trace of
//! one.

mod alarms;
mod canary;
mod claims;
mod cluster;
mod conditions;
mod control_plane;
mod counter;
mod faults;
mod host;
mod promises;
mod record;
mod replicas;
mod requests;
mod running;
mod settings;
mod stops;
pub mod store;
mod surge;
mod tasks;
mod trace;
mod updates;
mod violation;
mod widening;
mod world;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use self::store::StoreKind;
use self::trace::number;
use self::violation::{Promise, Violation};
use self::world::{Bug, Variant, World};

const STEPS: usize = 4000;
/// A change in the order of random draws gives each seed another run.
const ONCE_FAILED: [(StoreKind, &[u64]); 3] = [
    // A Node that is not Ready, a full disk, an abort, and then a power cut.
    (StoreKind::Etcd, &[122_451]),
    // A late cordon, after an uncordon that had nothing to lift.
    (StoreKind::Etcd, &[222_146, 240_685, 816_376, 864_431]),
    // An acquisition that lands after its host has lost power in the queue.
    (StoreKind::Locksmith, &[3594, 3810]),
];

/// Each seed runs on two stores, and has the later features on one of them.
fn variants(seed: u64) -> [Variant; 2] {
    use StoreKind::*;
    let (without, with) = match seed % 4 {
        0 => (Kubernetes, Etcd),
        1 => (Etcd, Kubernetes),
        2 => (Locksmith, Etcd),
        _ => (Locksmith, Kubernetes),
    };
    let later = Variant {
        store: with,
        has_later_features: true,
    };
    [plain(without), later]
}

fn plain(store: StoreKind) -> Variant {
    Variant {
        store,
        has_later_features: false,
    }
}

fn simulate(seed: u64, variant: Variant, bug: Option<Bug>) -> Result<World, Violation> {
    let mut world = World::new(seed, variant, bug);
    for _ in 0..STEPS {
        world.maybe_fault();
        world.step()?;
    }
    world.heal_and_demand_progress()?;
    if variant.has_later_features {
        world.check_that_no_reboot_is_missing()?;
        world.block_and_demand_an_alarm()?;
    }
    Ok(world)
}

#[test]
fn the_promises_hold_under_faults() {
    let (first, count) = match number("SIM_SEED") {
        Some(seed) => (seed, 1),
        None => (
            number("SIM_FIRST").unwrap_or(0),
            number("SIM_SEEDS").unwrap_or(500),
        ),
    };
    let [begun, reboots, failures] = [0; 3].map(AtomicU64::new);
    let take_seeds = || {
        let indices = std::iter::repeat_with(|| begun.fetch_add(1, Relaxed))
            .take_while(|index| *index < count);
        let seeds = indices.map(|index| first + index);
        for (seed, variant) in seeds.flat_map(|seed| variants(seed).map(|variant| (seed, variant)))
        {
            match simulate(seed, variant, None) {
                Ok(world) => {
                    reboots.fetch_add(
                        world.hosts.iter().map(|host| host.planned_reboots).sum(),
                        Relaxed,
                    );
                }
                Err(violation) => {
                    println!("SIM_SEED={seed}, {variant:?}: {violation:?}");
                    failures.fetch_add(1, Relaxed);
                }
            }
            if (seed + 1) % 50_000 == 0 && variant.has_later_features {
                println!("seed {seed}, after {reboots:?} reboots");
            }
        }
    };
    thread::scope(|threads| {
        (0..thread::available_parallelism().unwrap().get())
            .for_each(|_| drop(threads.spawn(take_seeds)));
    });
    let reboots = reboots.into_inner();
    println!("{reboots} reboots in {count} seeds from {first}, each on two stores");
    assert_eq!(failures.into_inner(), 0, "seeds that broke a promise");
    assert!(
        reboots >= count * 2,
        "only {reboots} reboots: the faults leave nothing to check"
    );
}

#[test]
fn seeds_that_once_failed_pass() {
    for (store, seeds) in ONCE_FAILED {
        for seed in seeds {
            let violation = simulate(*seed, plain(store), None).err();
            assert!(violation.is_none(), "seed {seed}: {violation:?}");
        }
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let states = || {
        simulate(7, variants(7)[1], None)
            .unwrap()
            .hosts
            .into_iter()
            .map(|host| host.disk)
            .collect::<Vec<_>>()
    };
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
        (Bug::SkippedReread, Promise::Order),
        (Bug::ErrorPassesCheck, Promise::FailClosed),
        (Bug::IgnoredClaim, Promise::Order),
        (Bug::SkippedUnlock, Promise::Updates),
        (Bug::SkippedRelock, Promise::Updates),
        (Bug::FastClock, Promise::StopsHold),
        (Bug::TimerRestarts, Promise::StopsHold),
        (Bug::UnpacedDrain, Promise::NoWorse),
        (Bug::EvictsBarePod, Promise::NoWorse),
        (Bug::NeverGivesUp, Promise::NoWorse),
        (Bug::UnguardedSurge, Promise::NoWorse),
        (Bug::BlindUndo, Promise::Ownership),
        (Bug::SkippedUndo, Promise::Progress),
        (Bug::IgnoredControlPlane, Promise::NoWorse),
        (Bug::NoLastGoodSettings, Promise::NotStranded),
        (Bug::UncheckedNewUpdate, Promise::Order),
        (Bug::DrainedTooEarly, Promise::NoWorse),
        (Bug::HiddenFailure, Promise::Limit),
        (Bug::StaleKernel, Promise::TrueRecord),
        (Bug::RetryEndsAlarm, Promise::TrueRecord),
    ] {
        let store = if bug == Bug::SkippedReread {
            StoreKind::Kubernetes
        } else {
            StoreKind::Etcd
        };
        let variant = Variant {
            store,
            has_later_features: bug.needs_later_features(),
        };
        assert_is_caught(bug, variant, promise);
    }
    assert_is_caught(
        Bug::SkippedCompare,
        plain(StoreKind::Locksmith),
        Promise::Limit,
    );
}

fn assert_is_caught(bug: Bug, variant: Variant, promise: Promise) {
    // These show rarely, so the search begins at a seed that has shown them. It only saves time.
    let first = match bug {
        Bug::SkippedRelock => 132,
        Bug::UnfencedRelease => 194,
        Bug::UnguardedSurge => 364,
        Bug::SkippedReread => 642,
        _ => 0,
    };
    let mut violations =
        (first..first + 2000).filter_map(|seed| simulate(seed, variant, Some(bug)).err());
    assert!(
        violations.any(|violation| violation.promise == promise),
        "{bug:?} never broke {promise:?}"
    );
}
