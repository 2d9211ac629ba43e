//! The hosts, the servers and the wire between them.

use std::time::Duration;

use jiff::Timestamp;
use policy::drain::OnTimeout;
use policy::lifecycle::{Input, Lifecycle, Mode, Rules};
use policy::load_balancers::{self, Exclusion};
use policy::lock::{Backend, Group, Limit};

use super::canary::Canary;
use super::conditions::{ALL_HOOKS, Conditions};
use super::host::{Host, Power};
use super::record::Recorder;
use super::running::Effect;
use super::store::{Store, StoreKind};
use super::surge::Lone;
use super::violation::Violation;
use super::widening::Widening;

/// A fault planted between the policy and the world, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    EarlyRelease,
    SkippedCompare,
    ForeignUncordon,
    SkippedLastCheck,
    UnfencedRelease,
    IgnoredGate,
    /// A commit in the Kubernetes API does not read the pause of all groups again.
    SkippedReread,
    /// A last check that cannot reach the API passes.
    ErrorPassesCheck,
    IgnoredClaim,
    /// A locked update is left locked, and the boot is not compared with it.
    SkippedUnlock,
    SkippedRelock,
    /// Hosts take pauses and postponements to end earlier than they do.
    FastClock,
    /// The time of a stall starts anew with each attempt.
    TimerRestarts,
    UnpacedDrain,
    EvictsBarePod,
    /// A drain that cannot finish goes on to evict the other pods.
    NeverGivesUp,
    /// The drain does not look whether a successor is still there.
    UnguardedSurge,
    /// The end of a surge lowers a count whoever has set it.
    BlindUndo,
    SkippedUndo,
    IgnoredControlPlane,
    /// A daemon does not start with bad files.
    NoLastGoodSettings,
    /// An update that is staged during the drain does not have to pass the canary.
    UncheckedNewUpdate,
    /// A holder says that it has drained as soon as it has its share.
    DrainedTooEarly,
    /// A holder frees its slot without saying that it has failed.
    HiddenFailure,
    /// The history is given the kernel of the host's first boot.
    StaleKernel,
    /// A host that waits to try again counts as wanting no reboot.
    RetryEndsAlarm,
}

impl Bug {
    pub fn needs_later_features(self) -> bool {
        use Bug::*;
        matches!(
            self,
            IgnoredClaim
                | SkippedUnlock
                | SkippedRelock
                | FastClock
                | TimerRestarts
                | UnpacedDrain
                | EvictsBarePod
                | NeverGivesUp
                | UnguardedSurge
                | BlindUndo
                | SkippedUndo
                | IgnoredControlPlane
                | NoLastGoodSettings
                | UncheckedNewUpdate
                | DrainedTooEarly
                | HiddenFailure
                | StaleKernel
                | RetryEndsAlarm
        )
    }
}

/// What a run has beside what its seed chooses.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub store: StoreKind,
    /// Requests, maintenance, claims, replicas, a control plane, bad settings, updates in stages, and
    /// stops that end by themselves.
    /// They stand apart so that the seeds that once failed keep their runs.
    pub has_later_features: bool,
}

pub struct World {
    pub has_later_features: bool,
    /// The limit is a percentage, and the hosts claim shares in place of whole resources.
    pub widens: bool,
    pub widening: Widening,
    pub rng: fastrand::Rng,
    pub bug: Option<Bug>,
    pub hosts: Vec<Host>,
    pub store: Store,
    pub canary: Canary,
    pub api_down: bool,
    /// The wall clock, as the time since 1970. It can jump.
    pub clock: Duration,
    elapsed: Duration,
    pub spacing: Duration,
    /// Requests whose senders have given up on them. Each may land at any time.
    pub late: Vec<(usize, Effect)>,
    /// One step in this many brings a fault.
    pub calm: u32,
    pub healed: bool,
}

impl World {
    pub fn new(seed: u64, variant: Variant, bug: Option<Bug>) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let is_counter = variant.store == StoreKind::Locksmith;
        let in_racks = rng.u8(..3) == 0 && !is_counter;
        let max = rng.u32(1..=2);
        let has_later_features = variant.has_later_features;
        let widens = has_later_features && seed % 8 >= 4;
        let count = rng.usize(2..=5) + if widens { 2 } else { 0 };
        let hosts = (0..count).map(|index| {
            let rules = Rules {
                mode: Mode::Locked(Group {
                    backend: if is_counter {
                        Backend::V2
                    } else {
                        Backend::default()
                    },
                    ..Group::default()
                }),
                drain_timeout: Duration::from_secs(90),
                on_timeout: [OnTimeout::Abort, OnTimeout::Wait, OnTimeout::Delete][rng.usize(..3)],
                settle: Duration::from_secs(rng.u64(..5)),
                backoff: Duration::from_secs(10),
                loop_window: Duration::ZERO,
                gate_timeout: Duration::from_secs(20),
                session_delay: Duration::from_secs(rng.u64(..2) * 5),
                hooks: ALL_HOOKS.into_iter().filter(|_| rng.bool()).collect(),
                load_balancers: load_balancers::Rules {
                    exclusion: if has_later_features {
                        Exclusion::WhereTargeted
                    } else {
                        Exclusion::Never
                    },
                    delay: Duration::from_secs(2),
                    delay_of_own_labels: Duration::from_secs(rng.u64(..2)),
                },
                jobs_timeout: has_later_features.then_some(Duration::from_secs(20)),
                surge: has_later_features,
                workloads_timeout: rng.bool().then_some(Duration::from_secs(5)),
                ..policy::samples::rules()
            };
            let domain = in_racks.then(|| format!("rack-{}", rng.u8(..2)).into());
            let conditions = Conditions::new(rng.u8(..3) == 0, rng.bool());
            // The counter has one limit for all.
            let max = max + if is_counter { 0 } else { rng.u32(..2) };
            let mut host = Host::new(format!("host{index}"), domain, max, rules);
            host.sentinel = Some(0);
            host.percent = "75%".parse::<Limit>().unwrap().percent().filter(|_| widens);
            // Hosts need their reboots in another order than they join the queue.
            host.waits_since = policy::samples::timestamp(if has_later_features {
                -i64::try_from(index).unwrap()
            } else {
                0
            });
            host.conditions = conditions;
            host.recorder = has_later_features.then(|| Recorder::new(&host.boot, bug));
            host.member.has_replicas = has_later_features;
            host.member.lone = has_later_features.then(|| Lone::new(rng.bool()));
            host
        });
        Self {
            hosts: hosts.collect(),
            widens,
            widening: Widening::default(),
            spacing: Duration::from_secs(rng.u64(..2)),
            calm: [5, 15, 50][rng.usize(..3)],
            rng,
            bug,
            store: Store::new(variant.store),
            canary: Canary::default(),
            has_later_features: variant.has_later_features,
            api_down: false,
            clock: Duration::ZERO,
            elapsed: Duration::ZERO,
            late: Vec::new(),
            healed: false,
        }
    }

    pub fn step(&mut self) -> Result<(), Violation> {
        let span = Duration::from_millis(self.rng.u64(..400));
        self.pass(span);
        let index = self.rng.usize(..self.hosts.len());
        match self.rng.u8(..20) {
            0..10 => self.run_task(index)?,
            10..14 => self.run_machine(index),
            14 | 15 => self.watch_slot(index),
            16 => self.hosts[index].member.schedule(),
            17 => self.expire_leases(),
            18 => self.hosts[index].scan(),
            _ if self.late.is_empty() => {}
            _ => {
                let (sender, effect) = self.late.swap_remove(self.rng.usize(..self.late.len()));
                self.land(sender, effect)?;
            }
        }
        if self.has_later_features {
            // Before the operator, who can end a maintenance at once.
            self.check_maintenance()?;
            match self.rng.u8(..32) {
                0..4 => self.run_operator(index)?,
                4 => self.change_stops(index),
                5 => self.change_update(index),
                6..10 => self.run_upkeep(index),
                10..13 => self.run_canary(index),
                13 => self.change_obstacles(index),
                14..18 => self.hosts[index].member.run_lone_deployment(),
                18 if self.rng.u8(..4) == 0 => self.change_count(index),
                _ => {}
            }
            self.check_unlocked_update(index)?;
            self.check_new_entries()?;
        }
        self.check_every_wait_has_a_reason()
    }

    pub fn pass(&mut self, span: Duration) {
        self.clock += span;
        self.elapsed += span;
        let time = self.time();
        let hosts_time = self.hosts_time();
        for host in &mut self.hosts {
            if let Some(recorder) = &mut host.recorder {
                recorder.now = after_epoch(self.elapsed);
            }
            host.postponed_until.take_if(|until| *until <= time);
            let expiry = host.daemon.as_ref().and_then(Lifecycle::next_expiry);
            if expiry.is_some_and(|end| end <= hosts_time) {
                host.deliver(Input::WallClock(hosts_time));
            }
            host.uptime = host.uptime + span;
            if host.wake_at.is_some_and(|at| at <= host.uptime) {
                host.deliver(Input::Timer);
            }
        }
    }

    pub fn time(&self) -> Timestamp {
        after_epoch(self.clock)
    }

    /// The time as the daemons read it.
    pub fn hosts_time(&self) -> Timestamp {
        match self.bug {
            Some(Bug::FastClock) => after_epoch(self.clock + Duration::from_secs(20)),
            _ => self.time(),
        }
    }

    fn run_machine(&mut self, index: usize) {
        let can_start_daemon = self.can_start_daemon(index);
        let host = &mut self.hosts[index];
        match host.power {
            Power::Dead => {}
            Power::Down => host.power_on(),
            Power::GoingDown if self.rng.u8(..3) == 0 => {
                host.updater.finalize(host.conditions.rolls_back);
                host.power_off();
            }
            _ if host.daemon.is_none() && can_start_daemon => host.start_daemon(self.rng.u128(..)),
            _ if host.kubelet_broken || self.api_down => {}
            _ => host.member.run_kubelet(&host.boot),
        }
    }

    fn expire_leases(&mut self) {
        let runs = self
            .hosts
            .iter()
            .filter_map(|host| host.daemon.as_ref()?.state().run.as_ref());
        let live: Vec<_> = runs.map(|run| &run.token).collect();
        self.store.expire(&live, self.hosts_time());
    }

    pub fn is_store_down(&self) -> bool {
        self.store.down || (self.api_down && self.store.kind == StoreKind::Kubernetes)
    }

    /// Whether the effect applied, or `None` if no answer came.
    pub fn send(&mut self, sender: usize, effect: Effect) -> Result<Option<bool>, Violation> {
        match self.rng.u8(..12) {
            0 if !self.healed => drop(self.land(sender, effect)?),
            1 if !self.healed => {
                self.late.push((sender, effect));
                // The worst moment for it: the undo now races the request.
                if self.rng.u8(..3) == 0 {
                    self.hosts[sender].sentinel = None;
                }
            }
            _ => return self.land(sender, effect).map(Some),
        }
        Ok(None)
    }

    pub fn land(&mut self, sender: usize, effect: Effect) -> Result<bool, Violation> {
        let member = &self.hosts[sender].member;
        match effect {
            Effect::Join(waiter) => self.store.join(*waiter),
            Effect::WriteQueue(queue, unchanged) if self.store.accepts(unchanged) => {
                self.store.write_queue(queue);
            }
            Effect::Write(write, token)
                if self.store.accepts(write.unchanged) || self.bug == Some(Bug::SkippedCompare) =>
            {
                self.check_write(&write.record, &token)?;
                self.note_release(&write.record, &token);
                if let Some(recorder) = &mut self.hosts[sender].recorder
                    && write.record.holder(&token).is_some()
                {
                    recorder.note_slot(&token);
                }
                super::trace::trace(format_args!(
                    "host{sender} writes {:?}",
                    write
                        .record
                        .holders
                        .iter()
                        .map(|it| &*it.boot)
                        .collect::<Vec<_>>()
                ));
                self.store.apply(*write, &token);
            }
            Effect::Patch(patch) if patch.version == member.node.version => {
                self.check_patch(sender, &patch)?;
                super::trace::trace(format_args!("host{sender} patches {patch:?}"));
                self.hosts[sender].member.patch(patch);
            }
            Effect::Scale(write) => return self.land_scale(sender, &write),
            Effect::Write(..) | Effect::WriteQueue(..) | Effect::Patch(_) => return Ok(false),
        }
        Ok(true)
    }
}

/// jiff's own addition is not optimized in a test build, where it takes a quarter of the run's time.
fn after_epoch(span: Duration) -> Timestamp {
    Timestamp::constant(
        span.as_secs().cast_signed(),
        span.subsec_nanos().cast_signed(),
    )
}
