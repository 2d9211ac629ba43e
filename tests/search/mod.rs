//! Every order of events for two or three hosts, with a bounded number of faults, against the safety promises.
//!
//! The lifecycle, the lock protocol and the cordon are the real ones. `SEARCH_FAULTS=N` allows more faults.

mod model;
mod tasks;

use std::collections::HashSet;

use self::model::World;

/// The number of states, or the first broken promise.
fn search(start: World) -> Result<usize, &'static str> {
    let (mut seen, mut open, mut has_finished) = (HashSet::from([start.fingerprint()]), vec![start], false);
    while let Some(world) = open.pop() {
        has_finished |= world.is_finished();
        open.extend(world.successors()?.into_iter().filter(|next| seen.insert(next.fingerprint())));
    }
    has_finished.then_some(seen.len()).ok_or("no order of events finishes the rollout")
}

#[test]
fn no_order_of_events_breaks_a_promise() {
    let faults = std::env::var("SEARCH_FAULTS").map_or(1, |text| text.parse().unwrap());
    for (hosts, limit, faults) in [(2, 1, faults), (2, 2, faults - 1), (3, 1, faults - 1), (3, 2, faults - 1)] {
        let states = search(World::new(hosts, limit, faults)).unwrap();
        println!("{hosts} hosts, limit {limit}, up to {faults} fault(s): {states} states");
    }
}

#[test]
fn a_skipped_compare_and_swap_is_found() {
    assert!(search(World { compares: false, ..World::new(2, 1, 1) }).is_err());
}
