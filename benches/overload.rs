//! All hosts wait behind a holder that is down, while the lab overloads the Kubernetes API. The holder comes
//! back as the API does, which the lab tells by making the file `recovered`.
//!
//! Each host has a thread. A failure makes a daemon drop the connections of its thread, so on one thread,
//! each timeout would have all hosts connect again.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use rebootd::internals::config::Config;
use tokio::time::sleep;

use super::hosts::{Tally, live};
use super::kubernetes::{await_measurement, config_in};

const POLL: Duration = Duration::from_millis(500);
/// This machine cannot start all hosts at once.
const TIME_BETWEEN_STARTS: Duration = Duration::from_millis(60);

/// What one host shares with the main thread.
#[derive(Default)]
struct Shared {
    has_asked: AtomicBool,
    is_failing: AtomicBool,
    turns: AtomicUsize,
    may_return: AtomicBool,
}

pub async fn run(folder: &Path, count: usize) {
    let mut hosts = Vec::new();
    for number in 0..count {
        hosts.push(start_host(number, config_in(folder, number)));
        sleep(TIME_BETWEEN_STARTS).await;
    }
    let failing = || {
        hosts
            .iter()
            .filter(|it| it.is_failing.load(Relaxed))
            .count()
    };
    let turns = || hosts.iter().map(|it| it.turns.load(Relaxed)).sum::<usize>();
    time_until(|| hosts.iter().all(|it| it.has_asked.load(Relaxed)) && failing() == 0).await;

    println!("overload the API");
    time_until(|| folder.join("recovered").exists()).await;
    println!(
        "  {} of {count} hosts are failing as the API recovers",
        failing()
    );
    let turns_before = turns();
    for holder in hosts.iter().filter(|it| it.turns.load(Relaxed) > 0) {
        holder.may_return.store(true, Relaxed);
    }
    let (hand_off, all_answered) = tokio::join!(
        time_until(|| turns() > turns_before),
        time_until(|| failing() == 0)
    );
    println!(
        "  the next host has the slot after {hand_off:.0?}, and no host fails after {all_answered:.0?}"
    );
    assert_eq!(turns(), turns_before + 1, "the limit was broken");
    await_measurement().await;
}

fn start_host(number: usize, config: Config) -> Arc<Shared> {
    let shared = Arc::new(Shared::default());
    let own = Arc::clone(&shared);
    let run = async move || {
        let tally = Rc::new(Tally::reading_gates());
        tally.is_enrolling.set(false);
        tokio::task::spawn_local(live(number, config, Rc::clone(&tally)));
        loop {
            let turns = tally.order.borrow().len();
            own.turns.store(turns, Relaxed);
            own.has_asked
                .store(turns > 0 || !tally.reasons.borrow().is_empty(), Relaxed);
            own.is_failing.store(tally.is_failing.get(), Relaxed);
            tally.is_stalled.set(!own.may_return.load(Relaxed));
            sleep(POLL).await;
        }
    };
    std::thread::spawn(move || super::block_on(run()));
    shared
}

async fn time_until(holds: impl Fn() -> bool) -> Duration {
    let began = Instant::now();
    while !holds() {
        sleep(POLL).await;
    }
    began.elapsed()
}
