//! Picks the backend and the server for a task.
//!
//! A holder keeps using the server at which it took its slot, even if the settings have since
//! changed to another server.

use anyhow::anyhow;

use super::backend::{LockBackend, Session};
use super::both::BothBackend;
use super::etcd::{Etcd, Semaphore};
use super::fleet_lock::FleetLockBackend;
use super::locksmith::LocksmithBackend;
use super::memory::Server;
use super::split;
use super::store::StoreBackend;
use crate::policy::lock::{Backend, Goal, LockOutcome};

/// A new kind of lock is registered here.
fn backend(session: Session<'_>) -> Box<dyn LockBackend + '_> {
    match session.group.backend {
        Backend::V3 => Box::new(StoreBackend {
            session,
            store: Semaphore::new(session.etcd, session.group),
            locksmith: None,
        }),
        Backend::V2 => Box::new(LocksmithBackend::new(session)),
        Backend::Both => Box::new(BothBackend::new(session)),
        Backend::FleetLock => Box::new(FleetLockBackend(session)),
    }
}

pub async fn run(session: Session<'_>, goal: &Goal) -> anyhow::Result<LockOutcome> {
    let outcome = run_at_slots_server(session, goal).await;
    if *goal == Goal::Release && matches!(outcome, Ok(LockOutcome::Freed)) {
        session.memory.note_finished(&session.me.token);
    }
    session.memory.save();
    outcome
}

async fn run_at_slots_server(session: Session<'_>, goal: &Goal) -> anyhow::Result<LockOutcome> {
    let token = &session.me.token;
    let configured = Server::of(session.config);
    if let Some(earlier) = session.memory.server_of(token)
        && !earlier.has_same_address_as(&configured, session.group.backend)
        && !backend(session).has_slot().await.unwrap_or(false)
    {
        return run_at_earlier_server(session, earlier, goal).await;
    }
    if goal.is_a_holders() {
        session.memory.note_server(token, configured.clone());
    }
    let outcome = run_unless_split(session, goal).await?;
    if outcome == LockOutcome::Held {
        session.memory.note_server(token, configured);
    }
    Ok(outcome)
}

async fn run_at_earlier_server(
    session: Session<'_>,
    earlier: Server,
    goal: &Goal,
) -> anyhow::Result<LockOutcome> {
    // The reboot can still be called off, and should be, because hosts with the new settings will
    // not see a slot at the old server.
    if *goal == Goal::WatchSlotAndPause {
        return Ok(LockOutcome::Moved);
    }
    if *goal == Goal::Release && session.group.backend == Backend::FleetLock {
        // Release at the new URL too, because FleetLock cannot tell whether it is another name for
        // the same server.
        let _ = backend(session).run(goal).await;
    }
    let config = earlier.applied_to(session.config);
    let etcd = Etcd::new(config.etcd.clone());
    run_unless_split(
        Session {
            config: &config,
            etcd: &etcd,
            ..session
        },
        goal,
    )
    .await
    .map_err(|error| {
        let remedy = "if that server is gone for good, run `rebootd cancel --force`";
        anyhow!(
            "the slot is at the server that was configured when it was taken, and \
             {error:#}; {remedy}"
        )
    })
}

async fn run_unless_split(session: Session<'_>, goal: &Goal) -> anyhow::Result<LockOutcome> {
    if matches!(goal, Goal::Acquire | Goal::Commit)
        && let Some(split) = split::find(session.etcd, session.group).await?
    {
        // A holder gives up its slot. Otherwise, two holders that see each other would both wait
        // forever.
        let is_waiter = *goal == Goal::Acquire;
        return Ok(if is_waiter {
            LockOutcome::Refused(format!("the group is {split}"))
        } else {
            LockOutcome::Paused(split)
        });
    }
    backend(session).run(goal).await
}
