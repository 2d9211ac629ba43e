//! A rollout is under way when the lab overloads the Kubernetes API, so the holder fails too. The lab makes the
//! file `recovered` as the API comes back.
//!
//! Each host has a thread. A failure makes a daemon drop the connections of its thread, so on one thread,
//! each timeout would have all hosts connect again.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use policy::ids::HostId;
use rebootd::internals::config::Config;
use tokio::time::sleep;

use super::hosts::{Tally, live};
use super::kubernetes::{TIME_BETWEEN_STARTS, config_in};

const POLL: Duration = Duration::from_millis(500);
const REPORT_INTERVAL: Duration = Duration::from_secs(30);
/// How long a host is down.
const DOWNTIME: Duration = Duration::from_secs(10);
/// Far beyond the target, so that a miss still gives a figure.
const PATIENCE: Duration = Duration::from_mins(6);

/// What one host shares with the main thread.
#[derive(Default)]
struct Shared {
    has_asked: AtomicBool,
    failure: Mutex<Option<String>>,
    turns: AtomicUsize,
}

pub async fn run(folder: &Path, count: usize) {
    let mut hosts = Vec::new();
    let holders = Arc::default();
    for number in 0..count {
        hosts.push(start_host(
            number,
            config_in(folder, number),
            Arc::clone(&holders),
        ));
        sleep(TIME_BETWEEN_STARTS).await;
    }
    let failing = || {
        hosts
            .iter()
            .filter(|it| it.failure.lock().unwrap().is_some())
            .count()
    };
    let turns = || hosts.iter().map(|it| it.turns.load(Relaxed)).sum::<usize>();
    wait_until(|| hosts.iter().all(|it| it.has_asked.load(Relaxed)) && failing() == 0).await;

    println!(
        "  all {count} hosts have asked, and {} have had their turn",
        turns()
    );
    println!("overload the API");
    wait_until(|| folder.join("recovered").exists()).await;
    println!(
        "  {} of {count} hosts are failing as the API recovers",
        failing()
    );
    let turns_before = turns();
    let began = Instant::now();
    let (mut hand_off, mut all_answered) = (None, None);
    let mut next_report = REPORT_INTERVAL;
    while hand_off.is_none() || all_answered.is_none() {
        sleep(POLL).await;
        let time = began.elapsed();
        assert!(time < PATIENCE, "the hosts have not recovered");
        hand_off = hand_off.or((turns() > turns_before).then_some(time));
        all_answered = all_answered.or((failing() == 0).then_some(time));
        if time >= next_report {
            next_report += REPORT_INTERVAL;
            let example = hosts
                .iter()
                .find_map(|it| it.failure.lock().unwrap().clone());
            println!(
                "  after {time:.0?}: {} turns, and {} hosts fail, as with {example:?}",
                turns() - turns_before,
                failing()
            );
        }
    }
    println!(
        "  the next host has the slot after {:.0?}, and no host fails after {:.0?}",
        hand_off.unwrap(),
        all_answered.unwrap()
    );
}

fn start_host(number: usize, config: Config, holders: Arc<Mutex<BTreeSet<HostId>>>) -> Arc<Shared> {
    let shared = Arc::new(Shared::default());
    let own = Arc::clone(&shared);
    let run = async move || {
        let mut tally = Tally::reading_gates();
        tally.holders = holders;
        let tally = Rc::new(tally);
        tokio::task::spawn_local(live(number, config, Rc::clone(&tally)));
        let mut has_slot_since = None;
        loop {
            let turns = tally.order.borrow().len();
            own.turns.store(turns, Relaxed);
            own.has_asked
                .store(turns > 0 || !tally.reasons.borrow().is_empty(), Relaxed);
            own.failure
                .lock()
                .unwrap()
                .clone_from(&tally.failure.borrow());
            if turns > 0 {
                let since = has_slot_since.get_or_insert_with(Instant::now);
                tally.is_stalled.set(since.elapsed() < DOWNTIME);
            }
            sleep(POLL).await;
        }
    };
    std::thread::spawn(move || super::block_on(run()));
    shared
}

async fn wait_until(holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "the hosts are stuck");
        sleep(POLL).await;
    }
}
