//! One request of a host's task, and the promises that it must keep.

use std::rc::Rc;
use std::time::Duration;

use policy::baseline::Baseline;
use policy::cordon::{self, ChangeRecord, Marks, Patch};
use policy::drain::{self, Scope};
use policy::gates::{Checkpoint, GateContext};
use policy::ids::Token;
use policy::lifecycle::{Inspection, Task, Verdict};
use policy::lock::{
    self, ClaimMove, Claimant, GroupSize, Holder, Limit, LockOutcome, Move, Resource, Write,
};
use policy::node::NodeRef;
use policy::notes::Notes;
use policy::workloads::Allowance;

use super::model::{Host, Step, World, boot};

impl World {
    pub fn work(&mut self, index: usize) -> Step {
        let host = Rc::clone(&self.hosts[index]);
        if let Some((write, token, outcome)) = host.write.clone() {
            self.change(index, |host| host.write = None);
            if self.land(write, &token)? {
                self.deliver(index, Verdict::Lock(outcome));
            }
            return Ok(());
        }
        if let Some(patch) = host.patch.clone() {
            self.change(index, |host| host.patch = None);
            self.land_patch(index, patch)?;
            self.deliver(index, Verdict::Done);
            return Ok(());
        }
        let verdict = match host.daemon.task() {
            None => {
                if !host.is_going_down {
                    self.run_out_of_time(index);
                }
                return Ok(());
            }
            Some(Task::Lock(goal, _, token)) => return self.decide_lock(index, &goal, token),
            Some(Task::Reboot(_)) => self.call_reboot(index)?,
            Some(Task::Inspect) => {
                let baseline = Baseline::take(NodeRef::default(), &host.node, &[]);
                let changes = ChangeRecord::on(&host.node);
                Verdict::Inspected(Some(
                    Inspection {
                        baseline,
                        changed_by: changes.map(|it| it.token),
                    }
                    .into(),
                ))
            }
            Some(Task::AwaitGates(
                Checkpoint::Admission,
                GateContext {
                    slot: Some((_, token)),
                    ..
                },
            )) if !self.has_share(&token) => return Ok(()),
            Some(Task::TakeNotes(_)) => Verdict::Noted(Notes::default()),
            Some(Task::Cordon(_, token)) => {
                return self.send_patch(index, cordon::cordon(&host.node, &token, &Marks::new()));
            }
            Some(Task::Uncordon(_, token)) => {
                return self.send_patch(index, cordon::uncordon(&host.node, &token));
            }
            Some(Task::Unmark { .. }) => {
                return self.send_patch(index, cordon::unmark(&host.node, &Marks::new()));
            }
            Some(
                Task::Drain(baseline, ..)
                | Task::Check {
                    drained: Some(baseline),
                    ..
                },
            ) => {
                self.change(index, |host| host.is_overruled = false);
                self.evict_replica(&host.daemon.state().run.as_ref().unwrap().token)?;
                Verdict::Drain(drain::check(
                    &policy::samples::drain_rules(),
                    &baseline,
                    Scope::All,
                    &host.node,
                    &[],
                ))
            }
            Some(_) => Verdict::Done,
        };
        self.deliver(index, verdict);
        Ok(())
    }

    /// Claims a share of the workload in one step, and judges it in the next.
    fn has_share(&mut self, token: &Token) -> bool {
        let Some(tolerates) = self.tolerates else {
            return true;
        };
        let allowance = Allowance {
            resource: Resource::new("StatefulSet", "shared"),
            replicas: self.hosts.len(),
            tolerates,
            spare: tolerates.saturating_sub(self.evicted.len()),
            here: 1,
            unready: 0,
            may_have_room: true,
            version: None,
        };
        let me = Claimant {
            token: token.clone(),
            ..Claimant::default()
        };
        let claim = [(allowance.resource.clone(), Some(allowance.share()))];
        if let ClaimMove::Write(claims) = self.store.claims.decide(&me, &claim.into()) {
            self.store.claims = claims;
            return false;
        }
        allowance.spare > 0 && allowance.conflict(&self.store.claims, token).is_none()
    }

    fn evict_replica(&mut self, token: &Token) -> Step {
        let Some(tolerates) = self.tolerates else {
            return Ok(());
        };
        self.evicted.insert(token.clone());
        self.store.claims = self.store.claims.clone().with_drained(token);
        if self.evicted.len() > tolerates {
            return Err("a workload lacks more replicas than it tolerates");
        }
        Ok(())
    }

    fn decide_lock(&mut self, index: usize, goal: &lock::Goal, token: Token) -> Step {
        let host = Rc::clone(&self.hosts[index]);
        let name = index.to_string();
        let me = Holder {
            id: (&name).into(),
            name: name.into(),
            boot: boot(index, host.boots),
            token: token.clone(),
            max: self.limit,
            percent: "100%"
                .parse::<Limit>()
                .unwrap()
                .percent()
                .filter(|_| self.widens),
            ..Holder::default()
        };
        let mut view = self.store.read(&token);
        view.record.size = self.widens.then_some(GroupSize {
            hosts: self.limit,
            counted: me.since,
        });
        match lock::decide(goal, &me, Duration::ZERO, &view) {
            Move::Write(_, LockOutcome::Freed) if host.is_going_down => {
                return Err("a slot is freed on the way down");
            }
            Move::Write(_, LockOutcome::Freed) if host.node.cordoned != host.cordoned_by_admin => {
                return Err("a cordon is left");
            }
            Move::Write(write, outcome) => {
                self.change(index, |host| host.write = Some((write, token, outcome)));
            }
            Move::Done(outcome) => self.deliver(index, Verdict::Lock(outcome)),
            Move::JoinQueue => self.store.join(me),
            Move::Wait { .. } => {}
        }
        Ok(())
    }

    pub fn land(&mut self, write: Write, token: &Token) -> Result<bool, &'static str> {
        if self.compares && write.unchanged != self.store.versions {
            return Ok(false);
        }
        let before = &self.store.record;
        let after = &write.record;
        let gains = |test: fn(&Holder) -> bool| {
            after.holder(token).is_some_and(test) && !before.holder(token).is_some_and(test)
        };
        if gains(|_| true) && before.holders.len() >= self.limit as usize {
            return Err("a slot is taken in a full group");
        } else if gains(|_| true)
            && self.widens
            && !before.holders.is_empty()
            && before.pace.reboots == 0
        {
            return Err("a second host goes before the first is back");
        } else if (gains(|_| true) || gains(|slot| slot.committed)) && self.store.is_paused() {
            return Err("a host goes on in a paused group");
        } else if before.without(token).holders != after.without(token).holders {
            return Err("a host changes another's slot");
        }
        self.store.apply(write, token);
        let record = &self.store.record;
        self.evicted.retain(|it| record.holder(it).is_some());
        (self.store.claims.holders).retain(|it| record.holder(&it.token).is_some());
        Ok(true)
    }

    pub fn call_reboot(&mut self, index: usize) -> Result<Verdict, &'static str> {
        let host = &self.hosts[index];
        let is_committed = self
            .store
            .record
            .holders
            .iter()
            .any(|slot| slot.committed && slot.boot == boot(index, host.boots));
        if !is_committed || !(host.node.cordoned || host.is_overruled) || host.boots > 0 {
            return Err("a reboot without its slot, its cordon or its trigger");
        }
        self.change(index, |host| host.is_going_down = true);
        Ok(Verdict::Done)
    }

    #[expect(clippy::unnecessary_wraps, reason = "every step has this type")]
    fn send_patch(&mut self, index: usize, patch: Patch) -> Step {
        self.change(index, |host| host.patch = Some(patch));
        Ok(())
    }

    pub fn land_patch(&mut self, index: usize, patch: Patch) -> Step {
        let host = &self.hosts[index];
        if patch.cordoned == Some(false) && host.cordoned_by_admin {
            return Err("an administrator's cordon is lifted");
        } else if patch.cordoned == Some(true) && host.daemon.state().run.is_none() {
            return Err("a cordon lands after its run");
        }
        self.change(index, |Host { node, .. }| {
            node.cordoned = patch.cordoned.unwrap_or(node.cordoned);
            node.annotations
                .retain(|key, _| !patch.annotations.contains_key(key));
            node.annotations.extend(
                patch
                    .annotations
                    .into_iter()
                    .filter_map(|(key, value)| Some((key, value?))),
            );
        });
        Ok(())
    }
}
