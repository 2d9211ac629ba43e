//! Runs the lock protocol against etcd.

use super::job::Outbox;
use super::worker::{Failure, Worker};
use crate::host::identity;
use crate::lock::Semaphore;
use crate::policy::ids::Token;
use crate::policy::lifecycle::NoticeKind;
use crate::policy::lock::{self, Goal, Group, Holder, Move, Outcome, Record, Wake};
use crate::{cluster, gates};

impl Worker {
    pub(super) async fn pursue(
        &self,
        goal: &Goal,
        group: &Group,
        token: &Token,
        outbox: &Outbox,
        waiting: impl Fn(String),
    ) -> Result<Outcome, Failure> {
        let mut me = self.as_holder(goal, token)?;
        let semaphore = Semaphore::new(&self.etcd, group);
        loop {
            let view = semaphore.read((*goal == Goal::Acquire).then_some(&me)).await?;
            me.since = jiff::Timestamp::now();
            match lock::decide(goal, &me, self.config.lock.spacing, &view) {
                Move::Done(outcome) => return Ok(outcome),
                Move::JoinQueue => semaphore.join_queue(&me).await?,
                Move::Write(write, outcome) => {
                    if semaphore.write(&write, Some(&me)).await? {
                        return Ok(outcome);
                    }
                }
                Move::Wait { reason, on } => {
                    waiting(reason);
                    // Only the first waiter looks, so that the API's load does not grow with the queue.
                    let reclaims = self.config.lock.reclaim_deleted && *goal == Goal::Acquire && on == Wake::Group;
                    tokio::select! {
                        changed = semaphore.wait(&me, &view, &on) => changed?,
                        gone = self.await_deleted_holder(&view.record), if reclaims => {
                            if semaphore.write(&view.write(view.record.without(&gone.token)), None).await? {
                                let message = format!("freed the slot of {}, whose Node is deleted", gone.name);
                                outbox.notify(NoticeKind::SlotReclaimed, message);
                            }
                        }
                    }
                }
            }
        }
    }

    async fn await_deleted_holder<'a>(&self, record: &'a Record) -> &'a Holder {
        loop {
            if let Some(gone) = gates::deleted_holders(&self.config, record).await.pop() {
                return gone;
            }
            tokio::time::sleep(self.config.gates.interval).await;
        }
    }

    fn as_holder(&self, goal: &Goal, token: &Token) -> Result<Holder, cluster::Error> {
        let host_name = identity::host_name();
        let node = match cluster::locate(&self.config.kubernetes, &host_name) {
            // A host that could not drain has no use for a slot, but it may give one back.
            Err(error) if *goal == Goal::Acquire => return Err(error),
            found => found.ok().flatten(),
        };
        Ok(Holder {
            id: self.host.clone(),
            kubernetes: node.is_some(),
            name: node.map_or(host_name, |node| node.name),
            boot: self.boot.clone(),
            token: token.clone(),
            domain: self.config.lock.domain.clone(),
            max: self.config.lock.max,
            ..Holder::default()
        })
    }
}
