//! A rollout under a percentage, with a workload that has one replica on each host and tolerates the loss
//! of two.

use policy::gates::{GateContext, WORKLOADS_GATE};
use policy::ids::Token;
use policy::lifecycle::{Abort, Verdict};
use policy::lock::{ClaimMove, Claimant, Holder, Record, Resource};
use policy::obstacles::Blockage;
use policy::workloads::Allowance;

use super::violation::{Promise, Violation};
use super::world::{Bug, World};

const TOLERATED: usize = 2;

/// What only the checker knows.
#[derive(Default)]
pub struct Widening {
    /// The slots whose hosts have evicted their replicas.
    evicted: Vec<Token>,
    back_since_failure: usize,
}

impl World {
    fn missing_replicas(&self) -> usize {
        let is_out = |token: &&Token| self.store.record.holder(token).is_some();
        self.widening.evicted.iter().filter(is_out).count()
    }

    fn allowance(&self) -> Allowance {
        Allowance {
            resource: Resource::new("StatefulSet", "shared"),
            replicas: self.hosts.len(),
            tolerates: TOLERATED,
            spare: TOLERATED.saturating_sub(self.missing_replicas()),
            here: 1,
            unready: 0,
            may_have_room: true,
            version: Some(self.widening.evicted.len().to_string()),
        }
    }

    /// The gate `workloads`. The claim and the reading are two steps, so other hosts act between them.
    pub fn claim_share(&mut self, run: &GateContext) -> Option<Verdict> {
        let Some((_, token)) = run.slot.as_ref().filter(|_| self.widens) else {
            return Some(Verdict::Done);
        };
        let (allowance, is_down) = (self.allowance(), self.is_store_down());
        let store = Some(&mut self.store).filter(|_| !is_down)?;
        (store.claims.holders)
            .retain(|it| it.token == *token || store.record.holder(&it.token).is_some());
        let me = Claimant {
            token: token.clone(),
            ..Claimant::default()
        };
        let claim = [(allowance.resource.clone(), Some(allowance.share()))];
        if let ClaimMove::Write(claims) = store.claims.decide(&me, &claim.into()) {
            store.claims = claims;
            return None;
        }
        if self.bug == Some(Bug::DrainedTooEarly) {
            store.claims = store.claims.clone().with_drained(token);
        }
        match allowance.conflict(&store.claims, token) {
            Some(conflict) => Some(Verdict::Blocked(
                Blockage::new(WORKLOADS_GATE, &[]),
                conflict.to_string(),
            )),
            None => (allowance.spare > 0).then_some(Verdict::Done),
        }
    }

    /// The host says that it has drained only if it can reach the store.
    pub fn evict_shared_replica(&mut self, index: usize) -> Result<(), Violation> {
        let run = self.hosts[index]
            .disk
            .as_ref()
            .and_then(|it| it.run.as_ref());
        let Some(token) = run.map(|it| it.token.clone()).filter(|_| self.widens) else {
            return Ok(());
        };
        if !self.is_store_down() {
            self.store.claims = self.store.claims.clone().with_drained(&token);
        }
        if !self.widening.evicted.contains(&token) {
            self.widening.evicted.push(token);
        }
        Promise::NoWorse.demands(
            self.missing_replicas() <= TOLERATED,
            "a workload lacks more replicas than it tolerates",
        )
    }

    pub fn check_width(&self, before: &Record, new: &Holder) -> Result<(), Violation> {
        let rebooting = before.holders.iter().filter(|it| it.maintenance.is_none());
        Promise::Limit.demands(
            !self.widens
                || before.max.is_some()
                || new.maintenance.is_some()
                || rebooting.count() <= 2 * self.widening.back_since_failure,
            "a rollout is wider than its healthy hosts allow",
        )
    }

    /// Must be called before a host's write is applied.
    pub fn note_release(&mut self, after: &Record, writer: &Token) {
        let Some(held) = self
            .store
            .record
            .holder(writer)
            .filter(|_| after.holder(writer).is_none())
        else {
            return;
        };
        let host = self.hosts.iter().find(|it| *it.name == *held.name).unwrap();
        let run = host
            .disk
            .as_ref()
            .and_then(|it| it.run.as_ref())
            .filter(|it| it.token == *writer);
        if run.is_some_and(|it| it.failure.is_some() || matches!(it.abort, Some(Abort::Failed(_))))
        {
            self.widening.back_since_failure = 0;
        } else if held.boot != host.boot {
            self.widening.back_since_failure += 1;
        }
    }
}
