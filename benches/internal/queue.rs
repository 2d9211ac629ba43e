//! Many hosts in one process, each with the real lifecycle and lock code and its own connection to etcd.
//!
//! All ask at once. Some hand-offs are timed, etcd is restarted, and then every host must get its turn, in order.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use etcd_client::{Client, GetOptions, SortOrder, SortTarget};
use tokio::time::sleep;

use crate::config::Config;
use crate::daemon::worker::Worker;
use crate::lock::Operator;
use crate::policy::lifecycle::{Command, Event, Lifecycle, Notes, NoticeKind, Task, Verdict};
use crate::policy::lock::{Goal, Outcome, Pause, PauseScope};
use crate::sys::clock;
use crate::sys::http::Url;

const TIMED: usize = 200;
/// A timed reboot. A real one takes far longer, so the next waiter is ready by its end too.
const DOWNTIME: Duration = Duration::from_millis(250);
const POLL: Duration = Duration::from_millis(100);
const QUEUE: &str = "/rebootd/groups/default/queue/";

#[derive(Default)]
struct Tally {
    holding: Cell<usize>,
    most_holding: Cell<usize>,
    released: Cell<Option<Instant>>,
    hand_offs: RefCell<Vec<Duration>>,
    /// The token of each acquisition.
    order: RefCell<Vec<String>>,
    /// The pause after each host's first failure.
    retries: RefCell<Vec<Duration>>,
}

pub async fn run(endpoint: &str, hosts: usize) {
    let mut config = Config::default();
    [("etcd.endpoints", endpoint), ("health.settle", "0s")].iter().for_each(|(key, it)| config.set(key, it).unwrap());
    let (operator, tally) = (Operator::new(&config), Rc::new(Tally::default()));
    let mut etcd = Client::connect([endpoint], None).await.unwrap();

    operator.set_pause(PauseScope::Group, Some(&Pause::default())).await.unwrap();
    let began = Instant::now();
    let lives: Vec<_> =
        (0..hosts).map(|host| tokio::task::spawn_local(live(host, config.clone(), Rc::clone(&tally)))).collect();
    while etcd.get(QUEUE, Some(GetOptions::new().with_prefix().with_count_only())).await.map_or(0, |it| it.count())
        < hosts as i64
    {
        sleep(POLL).await;
    }
    println!("{hosts} hosts asking at once are all queued after {:.1?}", began.elapsed());
    sleep(Duration::from_secs(5)).await;

    let (requests_before, mut writes) = (requests(endpoint).await, Vec::new());
    operator.set_pause(PauseScope::Group, None).await.unwrap();
    // One plain write in the middle of each reboot, so that it meets the same load as the hand-offs.
    while tally.order.borrow().len() < TIMED {
        if tally.order.borrow().len() > writes.len() {
            sleep(DOWNTIME / 2).await;
            let began = Instant::now();
            etcd.put("/bench", "", None).await.unwrap();
            writes.push(began.elapsed());
        }
        sleep(DOWNTIME / 10).await;
    }
    let each = (requests(endpoint).await - requests_before - writes.len() as f64) / TIMED as f64;
    let (write, hand_offs) = (quantile(&writes, 50), tally.hand_offs.borrow().clone());
    let (median, p99) = (quantile(&hand_offs, 50), quantile(&hand_offs, 99));
    let ratio = median.as_secs_f64() / write.as_secs_f64();
    println!(
        "hand-off with {hosts} hosts: median {median:.2?} ({ratio:.1} writes of {write:.2?}), p99 {p99:.1?}, {each:.1} requests a reboot"
    );

    operator.set_pause(PauseScope::Group, Some(&Pause::default())).await.unwrap();
    sleep(DOWNTIME * 4).await;
    let in_order = GetOptions::new().with_prefix().with_keys_only().with_sort(SortTarget::Create, SortOrder::Ascend);
    let tickets = etcd.get(QUEUE, Some(in_order)).await.unwrap().take_kvs();
    let expected: Vec<_> =
        tickets.iter().map(|it| it.key_str().unwrap().rsplit('/').next().unwrap().to_owned()).collect();
    let served = tally.order.borrow().len();
    tally.retries.take();
    // The lab acts on this line.
    println!("restart etcd");
    while tally.retries.borrow().is_empty() || operator.set_pause(PauseScope::Group, None).await.is_err() {
        sleep(POLL).await;
    }
    let began = Instant::now();
    futures::future::join_all(lives).await.into_iter().for_each(Result::unwrap);
    let (order, retries) = (tally.order.borrow(), tally.retries.borrow());
    let misplaced = order[served..].iter().zip(&expected).filter(|(served, expected)| served != expected).count();
    println!(
        "after the restart: {} of {} served in {:.1?}, {misplaced} out of order, at most {} at once; first retries after {:.0?} to {:.0?}",
        order.len() - served,
        expected.len(),
        began.elapsed(),
        tally.most_holding.get(),
        quantile(&retries, 0),
        quantile(&retries, 100),
    );
}

/// One host, which asks again after each reboot until the timing has ended.
async fn live(number: usize, config: Config, tally: Rc<Tally>) {
    let mut stored = None;
    let mut has_failed = false;
    for boot in 0_u128.. {
        let worker =
            Rc::new(Worker::new(config.clone(), number.to_string().into(), boot.to_string().into(), Rc::default()));
        let entropy = u128::from_str_radix(&crate::sys::text::sha256(&format!("{number} {boot}"))[..32], 16).unwrap();
        let mut host = Lifecycle::resume(
            stored.take(),
            worker.host.clone(),
            worker.boot.clone(),
            config.rules(),
            entropy,
            clock::now(),
        );
        if boot == 0 || tally.order.borrow().len() < TIMED {
            host.command(Command::Reboot { skip_gates: Vec::new() }, clock::now()).unwrap();
        }
        while host.task() != Some(Task::Reboot) {
            let event = match (host.task(), host.wake_at()) {
                (None, None) => return,
                (None, wake) => {
                    clock::sleep_until(wake).await;
                    Event::Timer
                }
                (Some(task), _) => Event::Verdict(perform(&worker, task, &tally).await),
            };
            host.step(event, clock::now());
            let is_retrying = host.take_notices().iter().any(|notice| notice.kind == NoticeKind::Retrying);
            if is_retrying && tally.order.borrow().len() >= TIMED && !std::mem::replace(&mut has_failed, true) {
                tally.retries.borrow_mut().extend(host.wake_at().map(|wake| wake.since(clock::now())));
            }
        }
        let is_timed = tally.order.borrow().len() <= TIMED;
        sleep(DOWNTIME * u32::from(is_timed)).await;
        stored = Some(host.state().clone());
    }
}

/// Only the lock is real.
async fn perform(worker: &Rc<Worker>, task: Task, tally: &Tally) -> Verdict {
    let (goal, token) = match &task {
        Task::Lock(goal, _, token) => (goal.clone(), token.to_string()),
        Task::Inspect => return Verdict::Inspected(None),
        Task::TakeNotes(_) => return Verdict::Noted(Notes::default()),
        _ => return Verdict::Done,
    };
    if goal == Goal::Release {
        tally.holding.set(tally.holding.get().saturating_sub(1));
    }
    let mut job = worker.job(async |worker, outbox| worker.run_task(task, outbox).await);
    let verdict = loop {
        if let Event::Verdict(verdict) = job.next().await {
            break verdict;
        }
    };
    match (goal, &verdict) {
        (Goal::Acquire, Verdict::Lock(Outcome::Held)) => {
            tally.hand_offs.borrow_mut().extend(tally.released.take().map(|at| at.elapsed()));
            tally.order.borrow_mut().push(token);
            tally.holding.set(tally.holding.get() + 1);
            tally.most_holding.set(tally.most_holding.get().max(tally.holding.get()));
        }
        (Goal::Release, Verdict::Lock(Outcome::Freed)) => tally.released.set(Some(Instant::now())),
        _ => {}
    }
    verdict
}

/// By etcd's own count, without the renewals of leases.
async fn requests(endpoint: &str) -> f64 {
    let page = format!("{endpoint}/metrics").parse::<Url>().unwrap().get().await.unwrap().body;
    let counts = |line: &&str| line.starts_with("grpc_server_started_total") && !line.contains("LeaseKeepAlive");
    String::from_utf8_lossy(&page)
        .lines()
        .filter(counts)
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

fn quantile(samples: &[Duration], percent: usize) -> Duration {
    let mut sorted = samples.to_vec();
    sorted.sort();
    sorted[(sorted.len() - 1) * percent / 100]
}
