//! Many hosts in one process, each with the real lifecycle and lock code and its own connection to
//! the store.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use policy::gates::{GateContext, Purpose};
use policy::ids::HostId;
use policy::lifecycle::{EventKind, Input, Lifecycle, State, Task, Verdict};
use policy::lock::{Goal, LockOutcome};
use policy::notes::Notes;
use policy::order::Order;
use rebootd::internals::config::Config;
use rebootd::internals::daemon::{
    Context, Job, SettingsFiles, run_task, run_watch, take_part_in_fleet,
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
    holding: Cell<usize>,
    pub most_holding: Cell<usize>,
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
    /// Meanwhile the hosts only write their records, and want no reboot.
    pub is_enrolling: Cell<bool>,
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
            is_enrolling: true.into(),
            ..Self::new(0)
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

pub async fn live(number: usize, config: Config, tally: Rc<Tally>) {
    let mut stored = None;
    let mut has_failed = false;
    for boot in 0_u128.. {
        let (context, mut host) = start(number, boot, &config, stored.take());
        let mut reporting = report_and_listen(&context);
        while tally.is_enrolling.get() {
            context.take_snapshot(&host, &SettingsFiles::default());
            timeout(DOWNTIME * 4, reporting.next()).await.ok();
        }
        if boot == 0 || tally.order.borrow().len() < tally.timed {
            host.command(Order::reboot(&NEED_A_REAL_HOST), clock::now())
                .unwrap();
        }
        while !matches!(host.task(), Some(Task::Reboot(_))) {
            context.take_snapshot(&host, &SettingsFiles::default());
            let Some(input) = next_input(&context, &mut host, &mut reporting, &tally).await else {
                return;
            };
            host.step(input, clock::now());
            let is_retrying = host
                .take_events()
                .iter()
                .any(|event| event.kind == EventKind::Retrying);
            if is_retrying
                && tally.order.borrow().len() >= tally.timed
                && !std::mem::replace(&mut has_failed, true)
            {
                tally
                    .retries
                    .borrow_mut()
                    .extend(host.wake_at().map(|wake| wake.since(clock::now())));
            }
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

/// `None` once the host has nothing left to do.
async fn next_input(
    context: &Rc<Context>,
    host: &mut Lifecycle,
    reporting: &mut Job,
    tally: &Tally,
) -> Option<Input> {
    let watch = host.watch();
    let own = async {
        match (host.task(), host.wake_at()) {
            (None, None) => None,
            (None, wake) => {
                clock::sleep_until(wake).await;
                Some(Input::Timer)
            }
            (Some(task), _) => Some(Input::Verdict(perform(context, host, task, tally).await)),
        }
    };
    // Nobody sends a request, so its events change nothing.
    let report = async {
        loop {
            reporting.next().await;
        }
    };
    tokio::select! {
        biased;
        input = own => input,
        closed = watch_gates(context, watch) => {
            assert!(tally.reads_gates, "{closed:?}");
            tally.failure.replace(Some(format!("{closed:?}")));
            Some(closed)
        }
        never = report => never,
    }
}

/// A queued Node also reads its own gates, which adds to the API's load.
async fn watch_gates(context: &Rc<Context>, watch: Option<Task>) -> Input {
    match watch {
        Some(task @ Task::WatchGates(_)) if context.config.kubernetes.node.is_some() => {
            let watch =
                async |context: &Context, inputs: &_| run_watch(context, task, inputs).await;
            context.job(watch).next().await
        }
        _ => std::future::pending().await,
    }
}

/// Only the lock is real, and the gates if the benchmark reads them.
async fn perform(
    context: &Rc<Context>,
    host: &mut Lifecycle,
    task: Task,
    tally: &Tally,
) -> Verdict {
    let (goal, token) = match &task {
        Task::Lock(goal, _, token) => (goal.clone(), token.to_string()),
        Task::AwaitGates(checkpoint, run) if tally.reads_gates => {
            // As for an update, since an operator's reboot of one host waits for no earlier group.
            let run = GateContext {
                purpose: Purpose::Trigger,
                ..run.clone()
            };
            let task = Task::AwaitGates(*checkpoint, run);
            return run_to_verdict(context, host, task, tally).await;
        }
        Task::Inspect => return Verdict::Inspected(None),
        Task::TakeNotes(_) => return Verdict::Noted(Notes::default()),
        _ => return Verdict::Done,
    };
    if goal == Goal::Release {
        tally.holding.set(tally.holding.get().saturating_sub(1));
    }
    let sent = Instant::now();
    let verdict = run_to_verdict(context, host, task, tally).await;
    match (goal, &verdict) {
        (Goal::Acquire, Verdict::Lock(LockOutcome::Held)) => {
            tally.hand_offs.borrow_mut().extend(
                tally
                    .released
                    .take()
                    .map(|(sent, answered)| (sent.elapsed(), answered.elapsed())),
            );
            tally.order.borrow_mut().push(token);
            tally.served.borrow_mut().push(context.host.clone());
            tally.holding.set(tally.holding.get() + 1);
            tally
                .most_holding
                .set(tally.most_holding.get().max(tally.holding.get()));
        }
        (Goal::Release, Verdict::Lock(LockOutcome::Freed)) => {
            tally.released.set(Some((sent, Instant::now())));
        }
        _ => {}
    }
    verdict
}

async fn run_to_verdict(
    context: &Rc<Context>,
    host: &mut Lifecycle,
    task: Task,
    tally: &Tally,
) -> Verdict {
    let is_gate_or_queue = matches!(task, Task::AwaitGates(..) | Task::Lock(Goal::Acquire, ..));
    let mut job = context.job(async |context, inputs| run_task(context, task, inputs).await);
    loop {
        let input = job.next().await;
        match &input {
            Input::Verdict(Verdict::Failed(why)) => tally.failure.replace(Some(why.clone())),
            Input::Waiting(why) if why.contains("cannot be") => {
                tally.failure.replace(Some(why.clone()))
            }
            Input::Waiting(_) | Input::Verdict(_) => tally.failure.take(),
            _ => None,
        };
        match input {
            Input::Verdict(verdict) => return verdict,
            // What a host waits for goes into its record.
            input => {
                if is_gate_or_queue && let Input::Waiting(reason) = &input {
                    let mut reasons = tally.reasons.borrow_mut();
                    reasons.insert(context.host.clone(), reason.clone());
                }
                host.step(input, clock::now());
                context.take_snapshot(host, &SettingsFiles::default());
            }
        }
    }
}
