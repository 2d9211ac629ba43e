//! Many hosts in one process, each with the real lifecycle and lock code and its own connection to
//! etcd.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::config::Config;
use crate::daemon::context::Context;
use crate::policy::lifecycle::{Command, Event, Lifecycle, NoticeKind, Task, Verdict};
use crate::policy::lock::{Goal, LockOutcome};
use crate::policy::notes::Notes;
use crate::sys::clock;

/// The first reboots. Until they are over, each host asks again as soon as it is back.
pub const TIMED: usize = 500;
/// A timed reboot. A real one takes far longer, so the next waiter is ready by its end too.
pub const DOWNTIME: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Tally {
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
    /// The pause that each host chose after its first failure.
    pub retries: RefCell<Vec<Duration>>,
}

pub async fn live(number: usize, config: Config, tally: Rc<Tally>) {
    let mut stored = None;
    let mut has_failed = false;
    for boot in 0_u128.. {
        let context = Rc::new(Context::new(
            config.clone(),
            number.to_string().into(),
            boot.to_string().into(),
        ));
        let entropy = u128::from_str_radix(
            &crate::sys::digest::sha256(&format!("{number} {boot}"))[..32],
            16,
        )
        .unwrap();
        let mut host = Lifecycle::resume(
            stored.take(),
            context.host.clone(),
            context.boot.clone(),
            config.rules(),
            entropy,
            clock::now(),
        );
        if boot == 0 || tally.order.borrow().len() < TIMED {
            host.command(
                Command::Reboot {
                    skip_gates: Vec::new(),
                },
                clock::now(),
            )
            .unwrap();
        }
        while !matches!(host.task(), Some(Task::Reboot(_))) {
            let event = match (host.task(), host.wake_at()) {
                (None, None) => return,
                (None, wake) => {
                    clock::sleep_until(wake).await;
                    Event::Timer
                }
                (Some(task), _) => Event::Verdict(perform(&context, task, &tally).await),
            };
            host.step(event, clock::now());
            let is_retrying = host
                .take_notices()
                .iter()
                .any(|notice| notice.kind == NoticeKind::Retrying);
            if is_retrying
                && tally.order.borrow().len() >= TIMED
                && !std::mem::replace(&mut has_failed, true)
            {
                tally
                    .retries
                    .borrow_mut()
                    .extend(host.wake_at().map(|wake| wake.since(clock::now())));
            }
        }
        while tally.is_stalled.get() {
            sleep(DOWNTIME / 10).await;
        }
        if tally.order.borrow().len() <= TIMED {
            sleep(DOWNTIME).await;
        }
        stored = Some(host.state().clone());
    }
}

/// Only the lock is real.
async fn perform(context: &Rc<Context>, task: Task, tally: &Tally) -> Verdict {
    let (goal, token) = match &task {
        Task::Lock(goal, _, token) => (goal.clone(), token.to_string()),
        Task::Inspect => return Verdict::Inspected(None),
        Task::TakeNotes(_) => return Verdict::Noted(Notes::default()),
        _ => return Verdict::Done,
    };
    if goal == Goal::Release {
        tally.holding.set(tally.holding.get().saturating_sub(1));
    }
    let sent = Instant::now();
    let mut job = context
        .job(async |context, events| crate::daemon::tasks::run_task(context, task, events).await);
    let verdict = loop {
        if let Event::Verdict(verdict) = job.next().await {
            break verdict;
        }
    };
    match (goal, &verdict) {
        (Goal::Acquire, Verdict::Lock(LockOutcome::Held)) => {
            tally.hand_offs.borrow_mut().extend(
                tally
                    .released
                    .take()
                    .map(|(sent, answered)| (sent.elapsed(), answered.elapsed())),
            );
            tally.order.borrow_mut().push(token);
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
