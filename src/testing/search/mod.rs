//! Every order of events for two or three hosts, with a bounded number of faults, against the
//! safety promises.
//!
//! The lifecycle, the lock protocol and the cordon are the real ones. `SEARCH_FAULTS=N` allows more
//! faults.

mod model;
mod tasks;

use std::collections::HashSet;

use self::model::World;

struct Explored {
    states: usize,
    /// The states in which every host is done.
    ends: HashSet<u64>,
}

/// Fails with the first broken promise.
fn search(start: World) -> Result<Explored, &'static str> {
    let mut seen = HashSet::from([start.fingerprint()]);
    let mut open = vec![start];
    let mut ends = HashSet::new();
    while let Some(world) = open.pop() {
        ends.extend(world.is_finished().then(|| world.fingerprint()));
        open.extend(
            world
                .successors()?
                .into_iter()
                .filter(|next| seen.insert(next.fingerprint())),
        );
    }
    if ends.is_empty() {
        Err("no order of events finishes the rollout")
    } else {
        Ok(Explored {
            states: seen.len(),
            ends,
        })
    }
}

#[test]
fn no_order_of_events_breaks_a_promise() {
    let faults: u32 = std::env::var("SEARCH_FAULTS").map_or(1, |text| text.parse().unwrap());
    let fewer = faults.saturating_sub(1);
    for (hosts, limit, faults) in [(2, 1, faults), (2, 2, fewer), (3, 1, fewer), (3, 2, fewer)] {
        let states = search(World::new(hosts, limit, faults)).unwrap().states;
        println!("{hosts} hosts, limit {limit}, up to {faults} fault(s): {states} states");
    }
}

/// It takes four faults to make an uncordon race a late cordon while the Node already has a claim.
#[test]
fn no_order_of_many_faults_on_one_host_breaks_a_promise() {
    println!(
        "1 host, up to 4 faults: {} states",
        search(World::new(1, 1, 4)).unwrap().states
    );
}

#[test]
fn pruning_loses_no_outcome() {
    let [pruned, whole] = [true, false].map(|prunes| {
        search(World {
            prunes,
            ..World::new(2, 1, 1)
        })
        .unwrap()
    });
    assert!(pruned.ends == whole.ends && pruned.states < whole.states);
}

#[test]
fn a_skipped_compare_and_swap_is_found() {
    assert!(
        search(World {
            compares: false,
            ..World::new(2, 1, 1)
        })
        .is_err()
    );
}
