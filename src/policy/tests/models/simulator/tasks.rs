//! Runs a task one request at a time, so that a fault can fall between any two.

use std::time::Duration;

use jiff::Timestamp;
use policy::alarms::stall::{ClosedGate, GroupProgress};
use policy::baseline::Baseline;
use policy::cordon::{self, ChangeRecord, Marks, Patch};
use policy::drain::{self, Drain, Removal, Scope, Terms};
use policy::gates::{Checkpoint, DRAIN_GATE};
use policy::health::ReturnProbe;
use policy::ids::Token;
use policy::lifecycle::{Input, Inspection, State, Task, Upkeep, Verdict};
use policy::load_balancers::Membership;
use policy::lock::{self, CounterMove, Goal, GroupSize, Holder, LockOutcome, Move};
use policy::node::NodeRef;
use policy::notes::{GateNotes, Notes, Preparation};
use policy::obstacles::Blockage;
use policy::reason::Reason;
use policy::surge;
use policy::workloads::Cluster;

use super::host::Power;
use super::replicas::drain_rules;
use super::running::{Effect, Running};
use super::store::StoreKind;
use super::violation::Violation;
use super::world::{Bug, World};

impl World {
    pub fn run_task(&mut self, index: usize) -> Result<(), Violation> {
        let Some(mut running) = self.hosts[index].running.take() else {
            return Ok(());
        };
        let unreachable = match running.task {
            Task::Lock(..) => self.is_store_down(),
            Task::Reboot(_) | Task::AwaitGates(..) | Task::Hooks(_) => false,
            _ => self.api_down,
        };
        let is_last_check = matches!(running.task, Task::Check { .. });
        if is_last_check {
            self.hosts[index].conditions.were_unknown = unreachable;
        }
        let is_waiting = running.waits_since == Some(self.store.stamp())
            && running
                .waits_until
                .is_none_or(|end| self.hosts_time() < end);
        let verdict = match running.next.take() {
            _ if unreachable && is_last_check && self.bug == Some(Bug::ErrorPassesCheck) => {
                Some(Verdict::Done)
            }
            _ if unreachable => Some(Verdict::Failed("unreachable".to_owned())),
            Some((effect, verdict)) => match self.send(index, effect)? {
                Some(applied) => verdict.filter(|_| applied),
                None => Some(Verdict::Failed("no answer".to_owned())),
            },
            None if is_waiting => None,
            None => self.decide(index, &mut running)?,
        };
        let host = &mut self.hosts[index];
        let scans_in = matches!(running.task, Task::Inspect | Task::Check { .. })
            .then(|| running.task.clone());
        host.running = Some(running);
        if let Some(task) = scans_in {
            host.scan();
            if host
                .running
                .as_ref()
                .is_none_or(|running| running.task != task)
            {
                return Ok(());
            }
        }
        if let Some(verdict) = verdict {
            host.deliver(Input::Verdict(verdict));
        }
        Ok(())
    }

    pub fn watch_slot(&mut self, index: usize) {
        let is_store_down = self.is_store_down();
        let since = self.hosts_time();
        let host = &mut self.hosts[index];
        let watch = host
            .daemon
            .as_ref()
            .and_then(|daemon| daemon.watch())
            .filter(|_| !is_store_down);
        if let Some(Task::WatchGates(gate_context)) = &watch
            && let Err(Reason(reason)) =
                host.conditions
                    .read(Checkpoint::Local, gate_context, self.clock)
        {
            host.deliver(Input::Watched(Verdict::Denied(reason)));
        } else if let Some(Task::Lock(goal, _, token)) = watch {
            let me = Holder {
                token,
                since,
                ..host.as_holder()
            };
            if let Some(change) = self.watched_change(&goal, &me) {
                self.hosts[index].deliver(Input::Watched(Verdict::Lock(change)));
            }
        }
    }

    fn watched_change(&self, goal: &Goal, me: &Holder) -> Option<LockOutcome> {
        if self.store.kind == StoreKind::Locksmith {
            let CounterMove::Done(change) = self.decide_on_counter(goal, me) else {
                return None;
            };
            return Some(change);
        }
        match lock::decide(goal, me, self.spacing, &self.store.read(&me.token)) {
            Move::Done(change) => Some(change),
            _ => None,
        }
    }

    #[expect(clippy::too_many_lines, reason = "one arm for each task")]
    fn decide(
        &mut self,
        index: usize,
        running: &mut Running,
    ) -> Result<Option<Verdict>, Violation> {
        let in_stages = match &running.task {
            Task::AwaitGates(checkpoint, run) => self.read_rollout_gate(*checkpoint, run),
            Task::Check { gate_context, .. } => {
                self.read_rollout_gate(Checkpoint::LastCheck, gate_context)
            }
            _ => Ok(()),
        };
        let has_later_features = self.has_later_features;
        let breaks_control_plane = matches!(&running.task, Task::Check { gate_context, .. } if !self.control_plane_allows(index, gate_context));
        let host = &mut self.hosts[index];
        let node = &host.member.node;
        let pods = &host.member.pods;
        let mut patch = |patch: Patch| {
            running.next = Some((Effect::Patch(patch), Some(Verdict::Done)));
            None
        };
        Ok(match &running.task {
            Task::Lock(goal, _, token) => {
                return self.decide_lock(index, &goal.clone(), token.clone(), running);
            }
            Task::Inspect => Some(Verdict::Inspected(Some(Box::new(Inspection {
                baseline: Baseline::take(NodeRef::default(), node, pods),
                changed_by: ChangeRecord::on(node).map(|it| it.token),
            })))),
            Task::AwaitGates(Checkpoint::Local, _) if in_stages.is_err() => None,
            Task::AwaitGates(..) | Task::Check { .. } if in_stages.is_err() => {
                in_stages.err().map(|reason| Verdict::Denied(reason.0))
            }
            Task::Check { .. } if breaks_control_plane => Some(Verdict::Denied(
                "the control plane needs this host".to_owned(),
            )),
            Task::AwaitGates(_, run)
                if run.blockage.is_some()
                    && !host.member.obstacles(&drain_rules(self.bug)).is_empty() =>
            {
                None
            }
            Task::AwaitGates(checkpoint, gate_context) => {
                let read = host.conditions.read(*checkpoint, gate_context, self.clock);
                let is_window = read
                    .as_ref()
                    .is_err_and(|it| it.0.starts_with("the next opening"));
                running.closed_gate = read.is_err().then(|| ClosedGate {
                    name: "gate".into(),
                    description: String::new(),
                    is_local: *checkpoint == Checkpoint::Local,
                    is_deliberate: is_window,
                });
                match read {
                    Err(Reason(reason)) if is_window && *checkpoint != Checkpoint::Local => {
                        Some(Verdict::Denied(reason))
                    }
                    Err(_) => None,
                    Ok(()) if self.widens && *checkpoint == Checkpoint::Admission => {
                        self.claim_share(gate_context)
                    }
                    Ok(()) => (self.claim(index, *checkpoint, gate_context)
                        && self.control_plane_allows(index, gate_context))
                    .then_some(Verdict::Done),
                }
            }
            Task::WatchGates(_) => unreachable!("it runs only as a watch"),
            Task::Rehearse(..) => unreachable!("no simulated host has dry_run"),
            Task::TakeNotes(_) => {
                let outgoing_version = Some(host.boot.to_string());
                let of_ceph = GateNotes::default().with_preparation(Preparation::Lasting);
                let sets_noout = (!host.conditions.noout).then(|| ("ceph".into(), of_ceph));
                Some(Verdict::Noted(Notes {
                    outgoing_version,
                    gates: sets_noout.into_iter().collect(),
                    ..Notes::default()
                }))
            }
            Task::PrepareGates(_) | Task::CleanUpGates(_) => {
                host.conditions.noout = matches!(running.task, Task::PrepareGates(_));
                Some(Verdict::Done)
            }
            Task::Hooks(context) => Some(host.conditions.run_hooks(context)),
            Task::CompareVersion { .. } if host.conditions.rolls_back => {
                Some(Verdict::Denied("rolled back".to_owned()))
            }
            Task::CompareVersion { updates, .. }
                if !host.updater.has_booted(updates) && self.bug != Some(Bug::SkippedUnlock) =>
            {
                Some(Verdict::Denied("the update did not boot".to_owned()))
            }
            Task::AwaitLogouts(_) | Task::AwaitWorkloads(_) if !self.healed && self.rng.bool() => {
                None
            }
            Task::CheckEvictions { keeps_slot: true } if !self.healed && self.rng.bool() => {
                Some(Verdict::Failed("a status is stale".to_owned()))
            }
            Task::OfferTurn(turn, _) if host.member.has_job() && turn.given_to.is_empty() => Some(
                Verdict::OthersGoFirst(["waiter".into()].into(), "it has a job".to_owned()),
            ),
            Task::AwaitLogouts(_)
            | Task::OfferTurn(..)
            | Task::AwaitWorkloads(_)
            | Task::CheckEvictions { .. }
            | Task::CompareVersion { .. }
            | Task::AwaitRecovery { .. } => Some(Verdict::Done),
            Task::Recount(.., terms)
                if has_later_features
                    && terms.gives_up
                    && self.bug != Some(Bug::NeverGivesUp)
                    && let found = host.member.obstacles(&drain_rules(self.bug))
                    && !found.is_empty() =>
            {
                Some(Verdict::Blocked(
                    Blockage::new(DRAIN_GATE, &found),
                    "a pod blocks the drain".to_owned(),
                ))
            }
            Task::Recount(..) if host.member.has_job() => Some(Verdict::JobsRunning),
            Task::Recount(..) => Some(Verdict::Counted(
                policy::node::local_replicas(pods),
                host.member.surges(&drain_rules(self.bug)),
            )),
            Task::AwaitJobs(..) => (!host.member.has_job()).then_some(Verdict::Done),
            Task::Surge(baseline, token, _) => {
                self.run_surge(index, &token.clone(), Some(&baseline.clone()), running)
            }
            Task::EndSurge(_, token) => self.run_surge(index, &token.clone(), None, running),
            Task::LeaveLoadBalancers(_, token) => {
                let label = Effect::Patch(cordon::exclude_from_load_balancers(node, token, true));
                let membership =
                    Membership::LeavingBeforeReboot(host.uptime + Duration::from_secs(2));
                running.next = Some((label, Some(Verdict::LoadBalancers(membership))));
                None
            }
            Task::WaitUntil(moment) => (host.uptime >= *moment).then_some(Verdict::Done),
            Task::Cordon(_, token) => patch(cordon::cordon(node, token, &Marks::new())),
            Task::Uncordon(_, token) if self.bug == Some(Bug::ForeignUncordon) => patch(Patch {
                cordoned: Some(false),
                ..cordon::uncordon(node, token)
            }),
            Task::Uncordon(_, token) => patch(cordon::uncordon(node, token)),
            Task::Unmark { .. } => patch(cordon::unmark(node, &Marks::new())),
            Task::AwaitVolumes(..) if self.bug == Some(Bug::SkippedLastCheck) => {
                Some(Verdict::Done)
            }
            Task::AwaitVolumes(baseline, _) => host
                .member
                .holds(baseline)
                .is_none()
                .then_some(Verdict::Done),
            // This is `Upkeep::KeepSurge`, for a count that someone has set back.
            Task::Drain(baseline, ..)
                if let Some(Upkeep::KeepSurge(_, token)) =
                    host.daemon.as_ref().and_then(|it| it.upkeep())
                    && self.bug != Some(Bug::UnguardedSurge)
                    && let Some(surge) = baseline.surges.first()
                    && let surge::Move::Raise(write) =
                        host.member.scale().next_move(surge, &token) =>
            {
                running.next = Some((Effect::Scale(write), None));
                None
            }
            Task::Drain(baseline, removal, scope, terms) => {
                let drain = running.drain.get_or_insert_with(|| {
                    let gives_up = terms.gives_up && self.bug != Some(Bug::NeverGivesUp);
                    let terms = Terms { gives_up, ..*terms };
                    let surge = self.bug != Some(Bug::UnguardedSurge);
                    Drain::new(
                        drain::Rules {
                            surge,
                            ..drain_rules(self.bug)
                        },
                        baseline.clone(),
                        *removal,
                        *scope,
                        terms,
                        Cluster::default(),
                    )
                });
                self.drain(index, drain, *terms)?
            }
            Task::Check {
                gate_context,
                drained,
                volumes,
            } => {
                host.overruled = false;
                let gates = host
                    .conditions
                    .read(Checkpoint::LastCheck, gate_context, self.clock);
                host.conditions.were_open = gates.is_ok();
                if let (Err(Reason(reason)), false) = (gates, self.bug == Some(Bug::IgnoredGate)) {
                    return Ok(Some(Verdict::Denied(reason)));
                }
                Some(
                    match drained
                        .as_ref()
                        .filter(|_| self.bug != Some(Bug::SkippedLastCheck))
                    {
                        Some(baseline) if *volumes && host.member.holds(baseline).is_some() => {
                            Verdict::Attached
                        }
                        Some(baseline) => Verdict::Drain(drain::check(
                            &drain_rules(self.bug),
                            baseline,
                            Scope::All,
                            node,
                            pods,
                        )),
                        None => Verdict::Done,
                    },
                )
            }
            Task::Reboot(order) => match running.answer.take() {
                None if !host.updater.prepare(order, self.bug) => {
                    Some(Verdict::Refused("the staged update has changed".to_owned()))
                }
                None => {
                    self.check_stages(order)?;
                    running.answer = Some(self.call_reboot(index)?);
                    None
                }
                answer => answer,
            },
            Task::AwaitReturn(..) if self.bug == Some(Bug::EarlyRelease) => Some(Verdict::Done),
            Task::AwaitReturn(expected, settle) => {
                let health = running.health.get_or_insert_with(|| {
                    ReturnProbe::new(expected.clone(), host.boot.clone(), *settle)
                });
                health
                    .observe(node, Some(host.member.lease()), pods, host.uptime)
                    .ok()
                    .map(|()| Verdict::Done)
            }
        })
    }

    fn decide_lock(
        &mut self,
        index: usize,
        goal: &Goal,
        token: Token,
        running: &mut Running,
    ) -> Result<Option<Verdict>, Violation> {
        let mut me = Holder {
            token: token.clone(),
            since: self.hosts_time(),
            ..self.hosts[index].as_holder()
        };
        me.run.has_failed &= self.bug != Some(Bug::HiddenFailure);
        if self.store.kind == StoreKind::Locksmith {
            return self.run_on_counter(index, goal, &me, running);
        }
        let mut view = self.store.read_as_waiter(&me);
        if self.widens && *goal == Goal::Acquire {
            let hosts = self.hosts.len().try_into().unwrap();
            view.record.size = Some(GroupSize {
                hosts,
                counted: Timestamp::UNIX_EPOCH,
            });
        }
        self.hosts[index].group_progress = GroupProgress::of(&view.record);
        let is_in_api = self.store.kind == StoreKind::Kubernetes;
        let reads_again =
            is_in_api && *goal == Goal::Commit && self.bug != Some(Bug::SkippedReread);
        let unfenced =
            self.bug == Some(Bug::UnfencedRelease) && view.record.holder(&token).is_none();
        match lock::decide(goal, &me, self.spacing, &view) {
            Move::Done(outcome) => return Ok(Some(Verdict::Lock(outcome))),
            Move::Write(_, LockOutcome::Freed) if unfenced => {
                return Ok(Some(Verdict::Lock(LockOutcome::Freed)));
            }
            Move::Write(write, outcome) => {
                if let (LockOutcome::Freed, Some(slot)) = (&outcome, view.record.holder(&token)) {
                    self.check_release(index, slot)?;
                }
                let verdict = (!reads_again).then_some(Verdict::Lock(outcome));
                running.next = Some((Effect::Write(write.into(), token), verdict));
            }
            Move::JoinQueue if is_in_api => {
                let queue = self
                    .store
                    .queue_with(&me)
                    .expect("it has no place, so it can join");
                running.next = Some((Effect::WriteQueue(queue, view.versions), None));
            }
            Move::JoinQueue => running.next = Some((Effect::Join(me.into()), None)),
            Move::Wait { reason, .. } => {
                running.waits_since = Some(self.store.stamp());
                running.waits_until = view.next_pause_end(me.since);
                let host = &mut self.hosts[index];
                if let Some(daemon) = &mut host.daemon {
                    daemon.step(Input::Waiting(reason), host.uptime);
                }
            }
        }
        Ok(None)
    }

    fn drain(
        &mut self,
        index: usize,
        drain: &mut Drain,
        terms: Terms,
    ) -> Result<Option<Verdict>, Violation> {
        let host = &mut self.hosts[index];
        // Pods can arrive after the call, if someone lifts the cordon. The host cannot give up by then.
        let may_give_up =
            terms.gives_up && !host.disk.as_ref().is_some_and(State::may_be_going_down);
        let member = &mut host.member;
        member.show_replicas(drain, host.uptime);
        let send = match drain.decide(&member.node, &member.pods, host.uptime) {
            drain::Move::Done(outcome) => {
                if matches!(outcome, drain::DrainOutcome::Empty { .. }) {
                    self.evict_shared_replica(index)?;
                }
                return Ok(Some(Verdict::Drain(outcome)));
            }
            drain::Move::GiveUp(obstacle) => return Ok(Some(Verdict::Denied(obstacle.reason))),
            drain::Move::Continue { send, .. } => send,
        };
        for (pod, removal) in send {
            let allowed = removal == Removal::Delete || member.allows_eviction(&pod);
            if allowed && removal != Removal::DryRun {
                super::trace::trace(format_args!("host{index} removes {}", pod.name));
                host.provider_left_early |=
                    pod.serves_storage && !host.overruled && member.has_clients();
                if removal == Removal::Evict && !host.overruled {
                    member.check_eviction(&pod, may_give_up)?;
                }
                member.terminate(&pod.uid);
            }
            let heard = self.healed || self.rng.u8(..10) > 0;
            let answer = if allowed && heard {
                Ok(())
            } else {
                Err(Reason::new("refused, or no answer"))
            };
            drain.answered(&pod.uid, removal, answer, host.uptime);
        }
        Ok(None)
    }

    fn call_reboot(&mut self, index: usize) -> Result<Verdict, Violation> {
        self.check_reboot(index)?;
        let host = &mut self.hosts[index];
        let unknown = || Verdict::Failed("no answer".to_owned());
        let (verdict, accepted) = match self.rng.u8(..8) {
            _ if host.power == Power::GoingDown => (unknown(), false),
            0 if !self.healed => (Verdict::Refused("inhibited".to_owned()), false),
            1 if !self.healed => (unknown(), self.rng.bool()),
            _ => (Verdict::Done, true),
        };
        if accepted {
            host.power = Power::GoingDown;
            host.planned_reboots += 1;
            if let Some(recorder) = &mut host.recorder {
                let run = host.disk.as_ref().and_then(|it| it.run.as_ref());
                recorder.note_call(&run.unwrap().token, &host.boot);
            }
        }
        // A call that is repeated on the way down may be for a newer update.
        if host.power == Power::GoingDown {
            host.updater
                .note_call(host.disk.as_ref().and_then(|it| it.run.as_ref()));
        }
        Ok(verdict)
    }
}
