//! A small world whose every next step can be listed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::time::Duration;

use crate::config::Config;
use crate::policy::cordon::{self, Claim, Marks, Patch};
use crate::policy::drain::{self, Scope};
use crate::policy::ids::{BootId, Token};
use crate::policy::lifecycle::{Command, Event, Inspection, Lifecycle, Mode, Notes, Rules, Task, Verdict};
use crate::policy::lock::{self, Group, Holder, Move, Outcome, Pause, Write};
use crate::policy::node::{Baseline, Node, NodeRef};
use crate::policy::time::Uptime;
use crate::simulator::etcd::Etcd;

type Step = Result<(), &'static str>;

#[derive(Clone)]
pub struct World {
    pub hosts: Vec<Rc<Host>>,
    pub etcd: Etcd,
    /// Writes whose senders have given up on them.
    pub late: Vec<(Write, Token)>,
    pub limit: u32,
    pub faults_left: u32,
    pub compares: bool,
}

#[derive(Clone, Debug)]
pub struct Host {
    daemon: Lifecycle,
    boots: u32,
    now: Uptime,
    /// Decided but not yet sent.
    write: Option<(Write, Token, Outcome)>,
    is_going_down: bool,
    node: Node,
    cordoned_by_admin: bool,
    /// Of all the above.
    fingerprint: u64,
}

impl World {
    pub fn new(hosts: usize, limit: u32, faults: u32) -> Self {
        let host = |index| {
            let daemon = start(index, 0, None, Uptime::default());
            let (node, now) = (Node { ready: true, ..Node::default() }, Uptime::default());
            Rc::new(Host {
                daemon,
                boots: 0,
                now,
                write: None,
                is_going_down: false,
                node,
                cordoned_by_admin: false,
                fingerprint: 0,
            })
        };
        let mut world = Self {
            hosts: (0..hosts).map(host).collect(),
            etcd: Etcd::default(),
            late: Vec::new(),
            limit,
            faults_left: faults,
            compares: true,
        };
        (0..hosts).for_each(|index| world.command(index, Command::Reboot { skip_gates: Vec::new() }));
        world
    }

    pub fn is_finished(&self) -> bool {
        self.hosts.iter().all(|host| host.boots == 1 && host.daemon.state().run.is_none())
    }

    /// Revisions count only as far as they are still current, or equal states would never meet.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let is_current = |write: &Write| write.unchanged == self.etcd.versions;
        self.hosts
            .iter()
            .for_each(|host| (host.fingerprint, host.write.as_ref().map(|it| is_current(&it.0))).hash(&mut hasher));
        let late: Vec<_> = self.late.iter().map(|(write, token)| (is_current(write), &write.record, token)).collect();
        let queue: Vec<_> = self.etcd.queue.iter().map(|(_, waiter)| &waiter.token).collect();
        format!("{:?}", (&self.etcd.record, late, queue, self.faults_left)).hash(&mut hasher);
        hasher.finish()
    }

    pub fn successors(&self) -> Result<Vec<Self>, &'static str> {
        let mut all = Vec::new();
        let mut offer = |faults: u32, step: &dyn Fn(&mut Self) -> Step| {
            let Some(faults_left) = self.faults_left.checked_sub(faults) else { return Ok(()) };
            let mut next = Self { faults_left, ..self.clone() };
            step(&mut next).map(|()| all.push(next))
        };
        for (index, host) in self.hosts.iter().enumerate() {
            offer(0, &|world| world.work(index))?;
            offer(u32::from(!host.is_going_down), &|world| world.restart(index, true))?;
            offer(1, &|world| world.restart(index, false))?;
            offer(1, &|world| world.lose_reply(index))?;
            offer(1, &|world| Ok(world.command(index, Command::Cancel)))?;
            offer(1, &|world| Ok(world.cordon_by_hand(index)))?;
            offer(1, &|world| Ok(world.run_out_of_time(index)))?;
        }
        for late in 0..self.late.len() {
            offer(0, &|world| {
                let (write, token) = world.late.remove(late);
                world.land(write, &token).map(drop)
            })?;
        }
        let is_paused = self.etcd.is_paused();
        offer(u32::from(!is_paused), &|world| {
            Ok(world.etcd.edit(|record| record.pause = (!is_paused).then(Pause::default)))
        })?;
        offer(1, &|world| Ok(world.etcd.queue.clear()))?;
        Ok(all)
    }

    /// One request of the host's task.
    fn work(&mut self, index: usize) -> Step {
        let host = Rc::clone(&self.hosts[index]);
        if let Some((write, token, outcome)) = host.write.clone() {
            self.change(index, |host| host.write = None);
            return self
                .land(write, &token)
                .map(|applied| applied.then(|| self.deliver(index, Verdict::Lock(outcome))).unwrap_or(()));
        }
        let verdict = match host.daemon.task() {
            None if host.is_going_down
                || host.daemon.state().run.is_none()
                    && host.daemon.state().backoff.is_none()
                    && host.daemon.wake_at().is_none() =>
            {
                return Ok(());
            }
            None => return Ok(self.run_out_of_time(index)),
            Some(Task::Lock(goal, _, token)) => return self.decide_lock(index, &goal, token),
            Some(Task::Reboot) => self.call_reboot(index)?,
            Some(Task::Inspect) => {
                let (baseline, claim) = (Baseline::take(NodeRef::default(), &host.node, &[]), Claim::on(&host.node));
                Verdict::Inspected(Some(Inspection { baseline, claimed_by: claim.map(|it| it.token) }.into()))
            }
            Some(Task::TakeNotes(_)) => Verdict::Noted(Notes::default()),
            Some(Task::Cordon(_, token)) => self.patch(index, cordon::cordon(&host.node, &token, &Marks::new()))?,
            Some(Task::Uncordon(_, token)) => self.patch(index, cordon::uncordon(&host.node, &token))?,
            Some(Task::Unmark { .. }) => self.patch(index, cordon::unmark(&host.node, &Marks::new()))?,
            Some(Task::Drain(baseline, ..) | Task::Check { drained: Some(baseline), .. }) => {
                Verdict::Drain(drain::check(&Config::default().drain.pods, &baseline, Scope::All, &host.node, &[]))
            }
            Some(_) => Verdict::Done,
        };
        Ok(self.deliver(index, verdict))
    }

    fn decide_lock(&mut self, index: usize, goal: &lock::Goal, token: Token) -> Step {
        let (host, name) = (Rc::clone(&self.hosts[index]), index.to_string());
        let me = Holder {
            id: (&name).into(),
            name: name.into(),
            boot: boot(index, host.boots),
            token: token.clone(),
            max: self.limit,
            ..Holder::default()
        };
        match lock::decide(goal, &me, Duration::ZERO, &self.etcd.read(&token)) {
            Move::Write(_, Outcome::Freed) if host.is_going_down => return Err("a slot is freed on the way down"),
            Move::Write(_, Outcome::Freed) if host.node.cordoned != host.cordoned_by_admin => {
                return Err("a cordon is left");
            }
            Move::Write(write, outcome) => self.change(index, |host| host.write = Some((write, token, outcome))),
            Move::Done(outcome) => self.deliver(index, Verdict::Lock(outcome)),
            Move::JoinQueue => self.etcd.join(me),
            Move::Wait { .. } => {}
        }
        Ok(())
    }

    fn land(&mut self, write: Write, token: &Token) -> Result<bool, &'static str> {
        if self.compares && write.unchanged != self.etcd.versions {
            return Ok(false);
        }
        let (before, after) = (&self.etcd.record, &write.record);
        let gains = |test: fn(&Holder) -> bool| {
            after.holder(token).is_some_and(test) && !before.holder(token).is_some_and(test)
        };
        if gains(|_| true) && before.holders.len() >= self.limit as usize {
            return Err("a slot is taken in a full group");
        } else if (gains(|_| true) || gains(|slot| slot.committed)) && self.etcd.is_paused() {
            return Err("a host goes on in a paused group");
        } else if before.without(token).holders != after.without(token).holders {
            return Err("a host changes another's slot");
        }
        self.etcd.apply(write, token);
        Ok(true)
    }

    fn call_reboot(&mut self, index: usize) -> Result<Verdict, &'static str> {
        let host = &self.hosts[index];
        let is_committed =
            self.etcd.record.holders.iter().any(|slot| slot.committed && slot.boot == boot(index, host.boots));
        if !is_committed || !host.node.cordoned || host.boots > 0 {
            return Err("a reboot without its slot, its cordon or its trigger");
        }
        self.change(index, |host| host.is_going_down = true);
        Ok(Verdict::Done)
    }

    fn patch(&mut self, index: usize, patch: Patch) -> Result<Verdict, &'static str> {
        if patch.cordoned == Some(false) && self.hosts[index].cordoned_by_admin {
            return Err("an administrator's cordon is lifted");
        }
        self.change(index, |Host { node, .. }| {
            node.cordoned = patch.cordoned.unwrap_or(node.cordoned);
            node.annotations.retain(|key, _| !patch.annotations.contains_key(key));
            node.annotations.extend(patch.annotations.into_iter().filter_map(|(key, value)| Some((key, value?))));
        });
        Ok(Verdict::Done)
    }

    /// A write may then land at any time, and a reboot call has had its effect.
    fn lose_reply(&mut self, index: usize) -> Step {
        if self.hosts[index].daemon.task() == Some(Task::Reboot) {
            self.call_reboot(index)?;
        }
        if self.hosts[index].daemon.task().is_some() {
            self.deliver(index, Verdict::Failed(String::new()));
        }
        Ok(())
    }

    fn cordon_by_hand(&mut self, index: usize) {
        if !self.hosts[index].node.cordoned {
            self.change(index, |host| {
                (host.cordoned_by_admin, host.node.cordoned, host.node.cordoned_by_other) = (true, true, true)
            });
        }
    }

    /// Of the daemon, or of the whole host.
    fn restart(&mut self, index: usize, boots: bool) -> Step {
        self.step(index, |host| {
            (host.boots, host.is_going_down) = (host.boots + u32::from(boots), host.is_going_down && !boots);
            host.daemon = start(index, host.boots, Some(&host.daemon), host.now);
        });
        Ok(())
    }

    fn run_out_of_time(&mut self, index: usize) {
        let Some(wake) = self.hosts[index].daemon.wake_at() else { return };
        self.step(index, |host| {
            host.now = wake;
            host.daemon.step(Event::Timer, wake);
        });
    }

    fn command(&mut self, index: usize, command: Command) {
        self.step(index, |host| drop(host.daemon.command(command, host.now)));
    }

    fn deliver(&mut self, index: usize, verdict: Verdict) {
        self.step(index, |host| host.daemon.step(Event::Verdict(verdict), host.now));
    }

    /// It ends the task, whose write may be on its way.
    fn step(&mut self, index: usize, step: impl FnOnce(&mut Host)) {
        self.late.extend(self.hosts[index].write.clone().map(|(write, token, _)| (write, token)));
        self.change(index, |host| {
            host.write = None;
            step(host);
            host.daemon.take_notices();
        });
    }

    fn change(&mut self, index: usize, change: impl FnOnce(&mut Host)) {
        let (host, mut hasher) = (Rc::make_mut(&mut self.hosts[index]), DefaultHasher::new());
        change(host);
        let write = host.write.as_ref().map(|(write, ..)| &write.record);
        format!("{:?}", (&host.daemon, host.boots, write, host.is_going_down, &host.node)).hash(&mut hasher);
        host.fingerprint = hasher.finish();
    }
}

fn boot(index: usize, boots: u32) -> BootId {
    format!("{index}-{boots}").into()
}

fn start(index: usize, boots: u32, before: Option<&Lifecycle>, now: Uptime) -> Lifecycle {
    let rules =
        Rules { mode: Mode::Locked(Group::default()), session_delay: Duration::ZERO, ..Config::default().rules() };
    // Past any token that it has used.
    let used = before.and_then(|it| it.state().run.as_ref().map(|run| &run.token).or(it.state().last_token.as_ref()));
    let entropy = used.map_or(index as u128 * 1000, |token| u128::from_str_radix(token, 16).unwrap());
    Lifecycle::resume(
        before.map(|it| it.state().clone()),
        index.to_string().into(),
        boot(index, boots),
        rules,
        entropy,
        now,
    )
}
