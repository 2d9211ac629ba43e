//! The pods that a drain must not simply evict: the replicas of a Deployment, a pod with no
//! controller, and a pod whose budget never opens.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use policy::drain::{self, Drain, Unmanaged};
use policy::node::{Controller, Owner, Pod};
use policy::obstacles::{Obstacle, Survey};
use policy::pacing::Reading;
use policy::samples::{deployment, pod, replica_set};
use policy::surge::Surge;
use policy::time::Uptime;
use policy::workloads::Workload;

use super::cluster::Member;
use super::surge::{self, LONE};
use super::violation::{Promise, Violation};
use super::world::Bug;

pub const BARE: &str = "bare";
pub const GUARDED: &str = "guarded";
pub const JOB: &str = "job";

/// The default rules, but that replacements are given up on before the drain's own timeout.
pub fn drain_rules(bug: Option<Bug>) -> drain::Rules {
    static DEFAULTS: LazyLock<drain::Rules> = LazyLock::new(policy::samples::drain_rules);
    let mut rules = DEFAULTS.clone();
    rules.pacing.timeout = Duration::from_secs(30);
    rules.surge = true;
    rules.pacing.enabled = bug != Some(Bug::UnpacedDrain);
    if bug == Some(Bug::EvictsBarePod) {
        rules.unmanaged = Unmanaged::Evict;
    }
    rules
}

impl Member {
    /// Makes [`BARE`], [`GUARDED`] or [`JOB`] arrive, or takes it away.
    pub fn place(&mut self, name: &str, is_wanted: bool) {
        let is_here = self.pods.iter().any(|it| it.name == name);
        if !is_wanted {
            self.pods.retain(|it| it.name != name);
        } else if !is_here && !self.node.cordoned {
            let owner = if name == BARE {
                Owner::Nobody
            } else {
                Owner::Controller
            };
            self.pods.push(Pod {
                owner,
                is_protected_job: name == JOB,
                ..pod(name)
            });
        }
    }

    pub fn allows_eviction(&self, pod: &Pod) -> bool {
        !self.budget_spent && pod.name != GUARDED
    }

    fn workload(&self) -> Workload {
        let serves = |it: &&Pod| it.controller == Some(replica_set()) && it.terminating.is_none();
        let ready = self.pods.iter().filter(serves).count() + self.replicas_elsewhere;
        let mut workload = deployment(ready, ready + self.replicas_missing);
        workload.replicas.active = ready;
        workload.deployment = None;
        workload.replicas.version = self.replica_changes.to_string();
        workload
    }

    /// Gives the drain the readings that it waits for.
    pub fn show_replicas(&self, drain: &mut Drain, now: Uptime) {
        for controller in drain.pacer.awaited().clone().into_keys() {
            let reading = Reading {
                workload: Ok(self.workloads().remove(&controller)),
                began: now,
                ended: now,
            };
            drain.pacer.observe(controller, reading);
        }
    }

    fn workloads(&self) -> BTreeMap<Controller, Workload> {
        let lone = self.lone_workload().map(|it| (surge::controller(), it));
        lone.into_iter()
            .chain([(replica_set(), self.workload())])
            .collect()
    }

    fn survey(&self, rules: &drain::Rules) -> (Survey, Vec<Pod>) {
        let mut pods = self.pods.clone();
        pods.retain(|it| drain::why_it_stays(rules, it).is_none() && it.terminating.is_none());
        pods.retain(|it| !rules.wait_for.awaits(it));
        let refused = pods.iter().filter(|it| !self.allows_eviction(it));
        let survey = Survey {
            refusals: refused.map(|it| (it.uid.clone(), String::new())).collect(),
            workloads: self.workloads(),
            autoscalers: self.scale().autoscaler.into_iter().collect(),
            ..Survey::default()
        };
        (survey, pods)
    }

    pub fn obstacles(&self, rules: &drain::Rules) -> Vec<Obstacle> {
        let (survey, pods) = self.survey(rules);
        survey.obstacles(rules, &pods)
    }

    pub fn surges(&self, rules: &drain::Rules) -> Vec<Surge> {
        let (survey, pods) = self.survey(rules);
        survey.surges(rules, &pods)
    }

    pub fn has_job(&self) -> bool {
        self.pods
            .iter()
            .any(|it| it.name == JOB && it.terminating.is_none())
    }

    pub fn check_eviction(&self, pod: &Pod, may_give_up: bool) -> Result<(), Violation> {
        Promise::NoWorse.demands(pod.name != BARE, "a pod with no controller was evicted")?;
        Promise::NoWorse.demands(
            !may_give_up || self.pods.iter().all(|it| it.name != GUARDED),
            "a pod was evicted for a drain that could not finish",
        )?;
        Promise::NoWorse.demands(!self.has_job(), "a pod was evicted while a job ran")?;
        if pod.name == LONE {
            return self.check_lone_eviction();
        }
        Promise::NoWorse.demands(
            pod.controller.is_none()
                || self.replicas_missing == 0
                || self.workload().replicas.desired == 1,
            "a replica left before the last one was replaced",
        )
    }
}
