//! One node of the simulated cluster, as its daemon meets it. The claims are made by the gates' own code.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use policy::baseline::Baseline;
use policy::ceph::{CephShare, Daemon, Daemons};
use policy::drain::{DrainOutcome, Scope};
use policy::footprint::Part;
use policy::gates::{Checkpoint, GateScope, WORKLOADS_GATE};
use policy::lifecycle::{Inspection, Task, Verdict};
use policy::lock::Resource;
use policy::notes::{GateNotes, Notes};
use policy::obstacles::Blockage;
use tokio::time::{Instant, sleep};

use super::cluster::{Cluster, TIME_TO_EVICT, may_stop_together};
use crate::config::Config;
use crate::daemon::context::Context;
use crate::daemon::stand_in::Machine;
use crate::daemon::tasks::evictions;
use crate::gates::window::WindowGate;
use crate::gates::{Closed, Gate, GateInput, GateResult, ceph, workloads};

/// A reading of the gates takes about this long in a real cluster.
const TIME_TO_READ: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    Today,
    /// Those of 483d6d8: a claim takes a whole workload or cluster, and a holder waits for it in its slot.
    WholeClaims,
}

#[derive(Clone)]
pub struct Node {
    pub cluster: Rc<RefCell<Cluster>>,
    pub index: usize,
    pub began: Instant,
    pub rules: Rules,
}

impl Node {
    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn rack(&self) -> Option<usize> {
        self.cluster.borrow().nodes[self.index].rack
    }

    async fn claim_workloads(&self, input: &GateInput<'_>) -> GateResult {
        let read = async || {
            sleep(TIME_TO_READ).await;
            Ok(self.cluster.borrow().read(self.index, self.now()))
        };
        let guarded = workloads::claim_shares(input, read).await?;
        let spent = guarded
            .allowances()
            .into_iter()
            .find(|(it, _)| it.spare == 0);
        spent.map_or(Ok(()), |(it, _)| {
            Err(Closed::ForThisHost(
                format!("{} needs its replica", it.resource),
                Vec::new(),
            ))
        })
    }

    async fn claim_ceph(&self, input: &GateInput<'_>) -> GateResult {
        let own = CephShare {
            daemons: [(Daemon::Osd, [self.index.to_string()].into())].into(),
            ..CephShare::default()
        };
        let can_stop = async |out: &[&CephShare], stopping: &Daemons| {
            sleep(TIME_TO_READ).await;
            let cluster = self.cluster.borrow();
            let nodes = stopping[&Daemon::Osd].iter();
            let nodes = nodes.map(|it| &cluster.nodes[it.parse::<usize>().unwrap()]);
            let is_healthy =
                !out.is_empty() || cluster.nodes.iter().all(|it| it.is_clean(self.now()));
            (is_healthy && may_stop_together(nodes))
                .then_some(())
                .ok_or(Closed::because("not ok to stop"))
        };
        ceph::claim_share(input, &[ceph_cluster()], own, can_stop).await
    }

    async fn claim_whole(&self, input: &GateInput<'_>) -> GateResult {
        let of_apps: Vec<_> = self
            .cluster
            .borrow()
            .apps_on(self.index)
            .map(|it| it.resource())
            .collect();
        let resources = of_apps
            .into_iter()
            .chain(self.rack().map(|_| ceph_cluster()));
        let claimed = input.claim_whole(resources).await;
        claimed.map_err(|closed| Closed::Because(closed.into_reason()))?;
        let cluster = self.cluster.borrow();
        let is_whole = cluster
            .apps_on(self.index)
            .all(|it| it.missing(self.now()) == 0);
        is_whole
            .then_some(())
            .ok_or(Closed::because("a replica is missing"))
    }
}

fn ceph_cluster() -> Resource {
    Resource::new("Ceph cluster", "simulated")
}

#[async_trait(?Send)]
impl Gate for Node {
    fn name(&self) -> &'static str {
        WORKLOADS_GATE
    }

    fn scope(&self) -> GateScope {
        GateScope::WORKLOADS
    }

    async fn check(&self, input: &GateInput<'_>, _checkpoint: Checkpoint) -> GateResult {
        if self.rules == Rules::WholeClaims {
            return self.claim_whole(input).await;
        }
        self.claim_workloads(input).await?;
        match self.rack() {
            Some(_) => self.claim_ceph(input).await,
            None => Ok(()),
        }
    }

    async fn footprint(&self, _config: &Config) -> Result<Vec<Part>, Closed> {
        let cluster = self.cluster.borrow();
        let guarded = cluster.read(self.index, self.now());
        let of_apps = guarded.allowances().into_iter().map(|(allowance, pods)| {
            let can_move = cluster
                .apps
                .iter()
                .any(|it| it.name == pods[0].name && it.can_move);
            Part::of_replicas(&allowance, can_move)
        });
        let of_ceph = self
            .rack()
            .map(|rack| Part::in_failure_domain(ceph_cluster(), rack.to_string()));
        Ok(of_apps.chain(of_ceph).collect())
    }
}

#[async_trait(?Send)]
impl Machine for Node {
    fn gates(&self) -> Vec<Rc<dyn Gate>> {
        vec![Rc::new(WindowGate), Rc::new(self.clone())]
    }

    async fn perform(&self, context: &Context, task: &Task) -> Option<Verdict> {
        let (cluster, index) = (&self.cluster, self.index);
        match task {
            Task::Inspect => {
                let (baseline, changed_by) = (Baseline::default(), None);
                return Some(Verdict::Inspected(Some(
                    Inspection {
                        baseline,
                        changed_by,
                    }
                    .into(),
                )));
            }
            Task::TakeNotes(_) => {
                let of_ceph = self
                    .rack()
                    .map(|_| ("ceph".into(), GateNotes::default().with_recovery()));
                let gates = of_ceph.into_iter().collect();
                return Some(Verdict::Noted(Notes {
                    gates,
                    ..Notes::default()
                }));
            }
            Task::Cordon(..) => cluster.borrow_mut().nodes[index].is_cordoned = true,
            Task::Recount(run, ..) => {
                cluster.borrow_mut().evict(index, false, self.now());
                if let Err(closed) = self
                    .check(&context.gate_input(run), Checkpoint::Admission)
                    .await
                {
                    return Some(Verdict::Blocked(
                        Blockage::new(WORKLOADS_GATE, &[]),
                        closed.into_reason(),
                    ));
                }
            }
            Task::Drain(baseline, ..) => {
                sleep(TIME_TO_EVICT).await;
                cluster.borrow_mut().evict(index, true, self.now());
                let time = cluster.borrow().nodes[index].drain_time;
                sleep(time.saturating_sub(TIME_TO_EVICT)).await;
                evictions::publish(context, true, &[].into()).await.unwrap();
                let baseline = baseline.clone().into();
                return Some(Verdict::Drain(DrainOutcome::Empty {
                    baseline,
                    of: Scope::All,
                }));
            }
            Task::Uncordon(..) => cluster.borrow_mut().uncordon(index, self.now()),
            Task::AwaitReturn(_, settle) => sleep(*settle).await,
            Task::AwaitRecovery { .. } => {
                while !cluster.borrow().nodes[index].is_clean(self.now()) {
                    sleep(context.config.gates.interval).await;
                }
            }
            _ => {}
        }
        None
    }

    async fn reboot(&self) {
        self.cluster
            .borrow_mut()
            .set_down(self.index, true, self.now());
        let time = self.cluster.borrow().nodes[self.index].boot_time;
        sleep(time).await;
        self.cluster
            .borrow_mut()
            .set_down(self.index, false, self.now());
    }
}
