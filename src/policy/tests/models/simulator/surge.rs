//! A Deployment of one replica on each node, with a person and an autoscaler who also set its count.

use policy::baseline::Baseline;
use policy::cordon::CHANGE_RECORD;
use policy::ids::Token;
use policy::lifecycle::Verdict;
use policy::node::{Controller, Pod};
use policy::samples::{deployment, pod, replica_set};
use policy::surge::{Autoscaler, Count, Counts, Deployment, Move, Raise, Scale, Write};
use policy::workloads::Workload;

use super::cluster::Member;
use super::running::{Effect, Running};
use super::trace::trace;
use super::violation::{Promise, Violation};
use super::world::{Bug, World};

pub const LONE: &str = "lone";

pub fn controller() -> Controller {
    Controller {
        name: LONE.to_owned(),
        ..replica_set()
    }
}

pub struct Lone {
    deployment: Deployment,
    pub autoscaler: Option<Autoscaler>,
    /// Its ready replicas on other nodes.
    elsewhere: usize,
    /// The count that a person or the autoscaler last set.
    declared: usize,
    /// A raise has landed too late for its run to know of it. Only a later surge undoes it.
    may_be_left_raised: bool,
    /// The pod came while an administrator had lifted the cordon of a run, which may have counted its
    /// pods by then, and may never see that.
    came_past_the_cordon: bool,
    changes: u64,
}

fn count(value: usize) -> Count {
    Count { value, raise: None }
}

impl Lone {
    pub fn new(has_autoscaler: bool) -> Self {
        let autoscaler = Autoscaler {
            deployment: "ns/lone".into(),
            min: count(1),
            max: count(1),
            ..Autoscaler::default()
        };
        Self {
            deployment: Deployment {
                name: "ns/lone".into(),
                replicas: count(1),
                ..Deployment::default()
            },
            autoscaler: has_autoscaler.then_some(autoscaler),
            elsewhere: 1,
            declared: 1,
            may_be_left_raised: false,
            came_past_the_cordon: false,
            changes: 0,
        }
    }

    fn declare(&mut self, replicas: usize) {
        self.declared = replicas;
        self.deployment.replicas = count(replicas);
        self.changes += 1;
    }

    fn apply(&mut self, write: &Write) {
        let set = |count: &mut Count, value, from: Option<usize>| {
            // As in Kubernetes, a write takes over only the fields that it changes.
            if count.value != value {
                let token = write.record.as_ref().map(|it| it.token.clone());
                let raise = token.zip(from).map(|(token, from)| Raise { token, from });
                *count = Count { value, raise };
            }
        };
        let (from_low, from_high) = match write.record.as_ref().map(|it| it.before) {
            Some(Counts::Deployment(from)) => (Some(from), None),
            Some(Counts::Autoscaler { min, max }) => (Some(min), Some(max)),
            None => (None, None),
        };
        match (write.counts, &mut self.autoscaler) {
            (Counts::Autoscaler { min, max }, Some(autoscaler)) => {
                set(&mut autoscaler.min, min, from_low);
                set(&mut autoscaler.max, max, from_high);
            }
            (Counts::Deployment(value), _) => set(&mut self.deployment.replicas, value, from_low),
            (_, None) => unreachable!("it has no autoscaler"),
        }
        self.changes += 1;
    }
}

impl Member {
    fn lone_here(&self) -> usize {
        let serves = |it: &&Pod| it.name == LONE && it.terminating.is_none();
        self.pods.iter().filter(serves).count()
    }

    pub fn scale(&self) -> Scale {
        let Some(lone) = &self.lone else {
            return Scale::default();
        };
        let version = lone.changes.to_string();
        Scale {
            autoscaler: lone.autoscaler.clone().map(|it| Autoscaler {
                version: version.clone(),
                ..it
            }),
            deployment: Some(Deployment {
                version,
                available: self.lone_here() + lone.elsewhere,
                ..lone.deployment.clone()
            }),
        }
    }

    pub fn lone_workload(&self) -> Option<Workload> {
        let found = self.scale().deployment?;
        let mut workload = deployment(found.available, found.replicas.value);
        workload.resource = policy::lock::Resource::new("Deployment", &found.name);
        workload.deployment = Some(found);
        Some(workload)
    }

    /// One step of the autoscaler, of the Deployment's controller, or of a pod that moves here.
    pub fn run_lone_deployment(&mut self) {
        let here = self.lone_here();
        let Some(lone) = &mut self.lone else { return };
        let wanted = lone.deployment.replicas.value;
        let allowed = (lone.autoscaler.as_ref())
            .map_or(wanted, |it| wanted.clamp(it.min.value, it.max.value));
        if allowed != wanted {
            lone.declare(allowed);
        } else if here + lone.elsewhere > wanted {
            lone.elsewhere -= 1;
        } else if here + lone.elsewhere < wanted && !self.has_no_room {
            lone.elsewhere += 1;
        } else if lone.elsewhere > 0
            && !self.node.cordoned
            && self.pods.iter().all(|it| it.name != LONE)
        {
            lone.elsewhere -= 1;
            lone.changes += 1;
            lone.came_past_the_cordon = self.node.annotations.contains_key(CHANGE_RECORD);
            trace(format_args!(
                "-- a lone replica moves to {}",
                self.node.boot
            ));
            self.pods.push(Pod {
                uid: format!("{LONE}-{}", lone.changes).into(),
                controller: Some(controller()),
                ..pod(LONE)
            });
        }
    }

    pub fn check_lone_eviction(&self) -> Result<(), Violation> {
        let has_successor =
            (self.lone.as_ref()).is_some_and(|it| it.elsewhere > 0 || it.came_past_the_cordon);
        Promise::NoWorse.demands(has_successor, "a lone replica left without a successor")
    }

    /// What is wrong with the counts of a host that is at rest.
    pub fn leftover_surge(&self) -> Option<&'static str> {
        let lone = self.lone.as_ref().filter(|it| !it.may_be_left_raised)?;
        let is_limited = (lone.autoscaler.iter()).all(|it| (it.min.value, it.max.value) == (1, 1));
        (lone.deployment.replicas.value != lone.declared || !is_limited)
            .then_some("a surge is left")
    }
}

impl World {
    /// GitOps sets the count back, or a person adds replicas. A count that is lowered during a drain may
    /// take a successor away at any moment, so only one that a surge has raised is.
    pub fn change_count(&mut self, index: usize) {
        let is_cordoned = self.hosts[index].member.node.cordoned;
        let Some(lone) = self.hosts[index]
            .member
            .lone
            .as_mut()
            .filter(|_| !self.healed)
        else {
            return;
        };
        let replicas = if self.rng.u8(..4) == 0 { 3 } else { 1 };
        if !is_cordoned || replicas >= lone.declared {
            trace(format_args!(
                "-- the lone replica of host{index} is scaled to {replicas}"
            ));
            lone.declare(replicas);
        }
    }

    pub fn land_scale(&mut self, sender: usize, write: &Write) -> Result<bool, Violation> {
        let host = &mut self.hosts[sender];
        let run = host.disk.as_ref().and_then(|it| it.run.as_ref());
        let will_be_undone =
            run.is_some_and(|it| it.has_surges() && it.stage == policy::lifecycle::Stage::Surging);
        let lone = host.member.lone.as_mut().unwrap();
        if write.version != lone.changes.to_string() {
            return Ok(false);
        }
        lone.may_be_left_raised |= write.record.is_some() && !will_be_undone;
        lone.apply(write);
        Promise::Ownership.demands(
            lone.deployment.replicas.value >= lone.declared,
            "someone else's count was undone",
        )?;
        Ok(true)
    }

    /// With `baseline`, the task that raises. Without, the one that restores.
    pub fn run_surge(
        &mut self,
        index: usize,
        token: &Token,
        baseline: Option<&Baseline>,
        running: &mut Running,
    ) -> Option<Verdict> {
        let member = &mut self.hosts[index].member;
        let mut scale = member.scale();
        let write = match baseline {
            None if self.bug == Some(Bug::SkippedUndo) => None,
            None => {
                if let Some(it) = scale
                    .deployment
                    .as_mut()
                    .filter(|_| self.bug == Some(Bug::BlindUndo))
                {
                    it.replicas.raise = (it.replicas.value > 1).then(|| Raise {
                        token: token.clone(),
                        from: 1,
                    });
                }
                scale.next_undo(token)
            }
            Some(_) if let Some(earlier) = scale.raisers().find(|it| *it != token) => {
                scale.next_undo(earlier)
            }
            Some(baseline) => match baseline.surges.first().map(|it| scale.next_move(it, token)) {
                Some(Move::Raise(write)) => Some(write),
                Some(Move::Wait(_)) => return None,
                Some(Move::Ready) | None => None,
            },
        };
        running.next = write.map(|it| (Effect::Scale(it), None));
        running.next.is_none().then_some(Verdict::Done)
    }
}
