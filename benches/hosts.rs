//! Many hosts in one process, each with the real lifecycle and lock code and its own connection to
//! the store.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use policy::gates::{GateContext, Purpose};
use policy::ids::HostId;
use policy::lifecycle::{Event, EventKind, Input, Lifecycle, State, Task, Verdict};
use policy::lock::{Goal, LockOutcome};
use policy::notes::Notes;
use policy::order::Order;
use rebootd::internals::config::Config;
use rebootd::internals::daemon::{
    Context, Job, JobSlot, SettingsFiles, follow_history, run_task, run_watch, take_part_in_fleet,
};
use rebootd::internals::lock::LockMemory;
use rebootd::internals::sys::clock;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// A timed reboot. A real one takes far longer, so the next waiter is ready by its end too.
pub const DOWNTIME: Duration = Duration::from_millis(250);

const NEED_A_REAL_HOST: [&str; 4] = ["engine", "partition", "inhibitors", "sessions"];

#[derive(Default)]
pub struct Tally {
    /// How many reboots are timed. Until they are over, each host asks again as soon as it is back.
    timed: usize,
    /// The host that is down stays down meanwhile.
    pub is_stalled: Cell<bool>,
    /// Hosts on other threads share it. A second holder ends the benchmark.
    pub holders: Arc<Mutex<BTreeSet<HostId>>>,
    /// When the last release was sent, and when it was answered.
    released: Cell<Option<(Instant, Instant)>>,
    /// From each of those two to the next acquisition.
    pub hand_offs: RefCell<Vec<(Duration, Duration)>>,
    /// The token of each acquisition.
    pub order: RefCell<Vec<String>>,
    /// The host of each acquisition.
    pub served: RefCell<Vec<HostId>>,
    /// The pause that each host chose after its first failure.
    pub retries: RefCell<Vec<Duration>>,
    /// The gates are real too, and not only the lock.
    reads_gates: bool,
    /// The hosts from this number on only write their records, and want no reboot yet.
    pub first_idle: Cell<Option<usize>>,
    /// What each host last said that it waits for, at a gate or in the queue.
    pub reasons: RefCell<BTreeMap<HostId, String>>,
    /// Why the last task has failed, if no answer has come since.
    pub failure: RefCell<Option<String>>,
}

impl Tally {
    pub fn new(timed: usize) -> Self {
        Self {
            timed,
            is_stalled: true.into(),
            ..Self::default()
        }
    }

    pub fn reading_gates() -> Self {
        Self {
            reads_gates: true,
            ..Self::new(0)
        }
    }

    /// Notes what a task that began at `began` has just said.
    fn observe(&self, host: &HostId, task: &Task, began: Instant, input: &Input) {
        match input {
            Input::Verdict(Verdict::Failed(why)) => self.failure.replace(Some(why.clone())),
            Input::Waiting(why) if why.contains("cannot be") => {
                self.failure.replace(Some(why.clone()))
            }
            Input::Waiting(_) | Input::Verdict(_) => self.failure.take(),
            _ => None,
        };
        match (task, input) {
            (Task::AwaitGates(..) | Task::Lock(Goal::Acquire, ..), Input::Waiting(reason)) => {
                self.reasons
                    .borrow_mut()
                    .insert(host.clone(), reason.clone());
            }
            (
                Task::Lock(Goal::Acquire, _, token),
                Input::Verdict(Verdict::Lock(LockOutcome::Held)),
            ) => {
                let hand_off = (self.released.take())
                    .map(|(sent, answered)| (sent.elapsed(), answered.elapsed()));
                self.hand_offs.borrow_mut().extend(hand_off);
                self.order.borrow_mut().push(token.to_string());
                self.served.borrow_mut().push(host.clone());
                let mut holders = self.holders.lock().unwrap();
                holders.insert(host.clone());
                assert_eq!(holders.len(), 1, "the limit was broken");
            }
            (Task::Lock(Goal::Release, ..), Input::Verdict(Verdict::Lock(LockOutcome::Freed))) => {
                self.released.set(Some((began, Instant::now())));
            }
            _ => {}
        }
    }

    /// Lets the timed reboots run, and prints how long their hand-offs took beside `write`, which
    /// is one plain write to the store. It leaves the last timed host down, and returns how many
    /// writes it made.
    pub async fn time_hand_offs(&self, mut write: impl AsyncFnMut()) -> usize {
        let mut writes = Vec::new();
        self.is_stalled.set(false);
        // One write in the middle of each reboot, so that it meets the same load as the hand-offs.
        while self.order.borrow().len() < self.timed {
            if self.order.borrow().len() > writes.len() {
                sleep(DOWNTIME / 2).await;
                let began = Instant::now();
                write().await;
                writes.push(began.elapsed());
            }
            sleep(DOWNTIME / 10).await;
        }
        self.is_stalled.set(true);
        let (with_release, hand_offs): (Vec<_>, Vec<_>) = self.hand_offs.take().into_iter().unzip();
        for (what, samples) in [
            ("a write", &writes),
            ("a hand-off", &hand_offs),
            ("with its release", &with_release),
        ] {
            let median = quantile(samples, 50);
            let p99 = quantile(samples, 99);
            let ratio = median.div_duration_f64(quantile(&writes, 50));
            println!("  {what}: median {median:.2?} ({ratio:.1} writes), p99 {p99:.1?}");
        }
        writes.len()
    }
}

pub fn quantile(samples: &[Duration], percent: usize) -> Duration {
    let mut sorted = samples.to_vec();
    sorted.sort();
    sorted[(sorted.len() - 1) * percent / 100]
}

/// The host with this number, at the start of one of its boots.
pub fn start(
    number: usize,
    boot: u128,
    config: &Config,
    stored: Option<State>,
) -> (Rc<Context>, Lifecycle) {
    let context = Context::new(
        config.clone(),
        number.to_string().into(),
        boot.to_string().into(),
        LockMemory::default(),
    );
    let digest = rebootd::internals::sys::digest::sha256(&format!("{number} {boot}"));
    let lifecycle = Lifecycle::resume(
        stored,
        context.host.clone(),
        context.boot.clone(),
        config.rules(),
        u128::from_str_radix(&digest[..32], 16).unwrap(),
        clock::now(),
    );
    (Rc::new(context), lifecycle)
}

/// Keeps the host's record in the inventory, and watches its inbox.
pub fn report_and_listen(context: &Rc<Context>) -> Job {
    context.job(async |context, inputs| {
        take_part_in_fleet(context, &watch::Sender::default(), inputs).await;
    })
}

/// Does what the daemon does after each step, and returns the step's events. The history fixes the
/// time since which a reboot is needed. Without it, that time would differ by microseconds in each
/// snapshot, and the host would write its record each time.
pub fn report_step(context: &Context, host: &mut Lifecycle) -> Vec<Event> {
    let events = host.take_events();
    follow_history(context, host, &events).unwrap();
    context.take_snapshot(host, &SettingsFiles::default());
    events
}

pub async fn live(number: usize, config: Config, tally: Rc<Tally>) {
    let mut stored = None;
    for boot in 0_u128.. {
        let (context, mut host) = start(number, boot, &config, stored.take());
        let mut reporting = report_and_listen(&context);
        while tally.first_idle.get().is_some_and(|first| number >= first) {
            report_step(&context, &mut host);
            timeout(DOWNTIME * 4, reporting.next()).await.ok();
        }
        if boot == 0 || tally.order.borrow().len() < tally.timed {
            host.command(Order::reboot(&NEED_A_REAL_HOST), clock::now())
                .unwrap();
        }
        run_until_reboot(&context, &mut host, &mut reporting, &tally).await;
        if host.task().is_none() {
            return;
        }
        drop(reporting);
        while tally.is_stalled.get() {
            sleep(DOWNTIME / 10).await;
        }
        if tally.order.borrow().len() <= tally.timed {
            sleep(DOWNTIME).await;
        }
        stored = Some(host.state().clone());
    }
}

/// The daemon's loop. It also returns once the host has nothing left to do.
async fn run_until_reboot(
    context: &Rc<Context>,
    host: &mut Lifecycle,
    reporting: &mut Job,
    tally: &Tally,
) {
    let (mut task, mut watch) = (JobSlot::EMPTY, JobSlot::EMPTY);
    let mut began = Instant::now();
    let mut has_failed = false;
    report_step(context, host);
    while !matches!(
        (host.task(), host.wake_at()),
        (Some(Task::Reboot(_)), _) | (None, None)
    ) {
        task.run(host.task(), |task| {
            began = Instant::now();
            start_task(context, task, tally)
        });
        // A queued Node also reads its own gates, which adds to the API's load.
        let is_node = context.config.kubernetes.node.is_some();
        watch.run(
            host.watch()
                .filter(|it| is_node && matches!(it, Task::WatchGates(_))),
            |task| context.job(async |context, inputs| run_watch(context, task, inputs).await),
        );
        let input = tokio::select! {
            biased;
            input = task.next() => {
                tally.observe(&context.host, task.key().unwrap(), began, &input);
                if let Input::Verdict(_) = input {
                    task = JobSlot::EMPTY;
                }
                input
            }
            closed = watch.next() => {
                assert!(tally.reads_gates, "{closed:?}");
                tally.failure.replace(Some(format!("{closed:?}")));
                closed
            }
            () = clock::sleep_until(host.wake_at()) => Input::Timer,
            // Nobody sends a request, so its events change nothing.
            _ = reporting.next() => continue,
        };
        host.step(input, clock::now());
        let events = report_step(context, host);
        let is_retrying = events.iter().any(|event| event.kind == EventKind::Retrying);
        if is_retrying
            && tally.order.borrow().len() >= tally.timed
            && !std::mem::replace(&mut has_failed, true)
        {
            let pause = host.wake_at().map(|wake| wake.since(clock::now()));
            tally.retries.borrow_mut().extend(pause);
        }
    }
}

/// Only the lock is real, and the gates if the benchmark reads them.
fn start_task(context: &Rc<Context>, task: Task, tally: &Tally) -> Job {
    let run = |task| context.job(async |context, inputs| run_task(context, task, inputs).await);
    let answer = |verdict| Job::start(async |inputs| inputs.send(Input::Verdict(verdict)));
    match task {
        Task::Lock(Goal::Release, ..) => {
            tally.holders.lock().unwrap().remove(&context.host);
            run(task)
        }
        Task::Lock(..) => run(task),
        Task::AwaitGates(checkpoint, gates) if tally.reads_gates => {
            // As for an update, since an operator's reboot of one host waits for no earlier group.
            let purpose = Purpose::Trigger;
            run(Task::AwaitGates(
                checkpoint,
                GateContext { purpose, ..gates },
            ))
        }
        Task::Inspect => answer(Verdict::Inspected(None)),
        Task::TakeNotes(_) => answer(Verdict::Noted(Notes::default())),
        _ => answer(Verdict::Done),
    }
}
