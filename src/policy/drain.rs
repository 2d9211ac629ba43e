//! Which pods to evict, in what order, and when the node is empty.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::baseline::Baseline;
use super::ids::PodUid;
use super::node::{Node, Owner, Pod};
use super::pacing::{self, Pacer};
use super::reason::Reason;
use super::reason::first_of;
use super::selector::Selector;
use super::time::Uptime;
use super::{longhorn, pod_operators};

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// The minimum time between any two retries, so that many refused pods load the API no more than
/// ten do.
const RETRY_SPACING: Duration = Duration::from_millis(50);
/// How long the drain holds back other ready pods after an eviction is refused. A disruption budget
/// that is exhausted only briefly then disturbs no other pod. The time is short, because a budget
/// may be waiting for those other pods to leave.
const REFUSED_PODS_FIRST_FOR: Duration = Duration::from_secs(10);
const MAX_IN_FLIGHT: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub pod_selector: Selector,
    pub unmanaged: Unmanaged,
    pub stuck: Stuck,
    /// How long past its grace period a terminating pod counts as stuck.
    pub stuck_after: Duration,
    /// Selectors for pods that provide storage, in addition to the well-known ones.
    pub providers: Vec<Selector>,
    pub pacing: pacing::Rules,
}

/// Which pods a drain removes. Storage providers stay until their clients' volumes are released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    #[default]
    Clients,
    All,
}

/// What happens when a drain has run out of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnTimeout {
    Abort,
    Wait,
    Delete,
    Reboot,
}

/// What becomes of a pod that no controller would replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unmanaged {
    Evict,
    Leave,
    Block,
}

/// What becomes of a pod that is stuck terminating.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stuck {
    Wait,
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    DryRun,
    Evict,
    /// Deletes the pod, which bypasses any disruption budget but honors the pod's grace period.
    Delete,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    Done(DrainOutcome),
    /// Send these requests, then decide again on any answer, on any change, or at `wake`.
    Continue {
        send: Vec<(Pod, Removal)>,
        reason: String,
        wake: Option<Uptime>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DrainOutcome {
    Empty {
        /// The baseline, updated with the current state of the Node and its pods.
        baseline: Box<Baseline>,
        /// `Clients` if storage providers are still to go.
        of: Scope,
    },
    /// Pods that must leave are still on the node. Only [`check`] returns this.
    Occupied,
    Uncordoned,
}

/// What the drain has learned about one pod.
#[derive(Debug, Default)]
struct Progress {
    in_flight: bool,
    dry_run_passed: Option<bool>,
    refusal: Option<String>,
    retry_at: Uptime,
    /// When the pod was first known to be leaving.
    leaving_since: Option<Uptime>,
}

#[derive(Debug)]
pub struct Drain {
    rules: Rules,
    baseline: Baseline,
    removal: Removal,
    scope: Scope,
    progress: BTreeMap<PodUid, Progress>,
    last_retry: Uptime,
    /// Until when refused pods have priority. The first refusal sets it.
    refused_first_until: Option<Uptime>,
    /// The driver polls the replica counts that the pacer asks for.
    pub pacer: Pacer,
}

/// Tests whether the node is still cordoned and drained, without evicting anything. The last check
/// before a reboot uses this.
pub fn check(
    rules: &Rules,
    baseline: &Baseline,
    scope: Scope,
    node: &Node,
    pods: &[Pod],
) -> DrainOutcome {
    let is_occupied = |scope| {
        pods.iter()
            .any(|pod| must_leave(rules, baseline, scope, pod))
    };
    if !node.cordoned {
        DrainOutcome::Uncordoned
    } else if is_occupied(scope) {
        DrainOutcome::Occupied
    } else {
        let of = if is_occupied(Scope::All) {
            Scope::Clients
        } else {
            Scope::All
        };
        DrainOutcome::Empty {
            baseline: baseline.refreshed(node, pods).into(),
            of,
        }
    }
}

fn must_leave(rules: &Rules, baseline: &Baseline, scope: Scope, pod: &Pod) -> bool {
    let is_provider = pod.serves_storage
        || rules
            .providers
            .iter()
            .any(|provider| provider.matches(&pod.labels));
    if is_provider && scope == Scope::Clients {
        return false;
    }
    why_it_stays(rules, pod).is_none()
        && !baseline.is_replacement(pod)
        && !baseline.abandoned.contains(&pod.uid)
}

/// Why the drain leaves a pod alone, or `None` if the pod must leave. This applies to pods that
/// were on the node before the drain.
pub fn why_it_stays(rules: &Rules, pod: &Pod) -> Option<&'static str> {
    match pod.owner {
        Owner::Resident(_) => Some("it is a DaemonSet's or a static pod"),
        Owner::Nobody if rules.unmanaged == Unmanaged::Leave => Some("it has no controller"),
        // The kubelet marks an evicted pod finished before it removes it, and no replacement comes
        // until then.
        _ if pod.finished && pod.terminating.is_none() => Some("it has finished"),
        _ => (!rules.pod_selector.matches(&pod.labels))
            .then_some("it does not match drain.pod_selector"),
    }
}

impl Drain {
    pub fn new(rules: Rules, baseline: Baseline, removal: Removal, scope: Scope) -> Self {
        let pacing = pacing::Rules {
            enabled: rules.pacing.enabled && removal != Removal::Delete,
            ..rules.pacing
        };
        Self {
            rules,
            baseline,
            removal,
            scope,
            progress: BTreeMap::new(),
            last_retry: Uptime::default(),
            refused_first_until: None,
            pacer: Pacer::new(pacing),
        }
    }

    /// Takes the API's answer to a request that [`Self::decide`] asked for.
    pub fn answered(
        &mut self,
        pod: &PodUid,
        removal: Removal,
        answer: Result<(), Reason>,
        now: Uptime,
    ) {
        let progress = self.progress.entry(pod.clone()).or_default();
        progress.in_flight = false;
        if removal == Removal::DryRun {
            progress.dry_run_passed = Some(answer.is_ok());
        } else if answer.is_ok() {
            progress.leaving_since.get_or_insert(now);
        } else {
            self.last_retry = (now + RETRY_AFTER).max(self.last_retry + RETRY_SPACING);
            progress.retry_at = self.last_retry;
        }
        if answer.is_err() {
            self.refused_first_until
                .get_or_insert(now + REFUSED_PODS_FIRST_FOR);
        }
        progress.refusal = answer.err().map(|refusal| refusal.0);
    }

    pub fn decide(&mut self, node: &Node, pods: &[Pod], now: Uptime) -> Move {
        let next_stuck = self.abandon_stuck(pods, now);
        match check(&self.rules, &self.baseline, self.scope, node, pods) {
            DrainOutcome::Occupied => {}
            outcome => return Move::Done(outcome),
        }
        let remaining: Vec<_> = pods
            .iter()
            .filter(|pod| must_leave(&self.rules, &self.baseline, self.scope, pod))
            .collect();
        let mut staying = remaining.clone();
        staying.retain(|pod| self.progress[&pod.uid].leaving_since.is_none());

        if let Some(reason) = self.blocked_by_unmanaged(&staying) {
            return Move::Continue {
                send: Vec::new(),
                reason,
                wake: next_stuck,
            };
        }
        let is_leaving = |pod: &Pod| self.progress[&pod.uid].leaving_since.is_some();
        let mut held = self
            .pacer
            .hold(&self.baseline.local_replicas, &remaining, is_leaving, now);
        if self.removal != Removal::Delete {
            let in_order =
                |pod: &&Pod| Some((pod.uid.clone(), longhorn::holds_back(pod, &remaining)?));
            held.extend(staying.iter().filter_map(in_order));
        }
        staying.retain(|pod| !held.contains_key(&pod.uid));
        let refused_first = self.refused_first_until.filter(|until| now < *until);
        let (wave, removal) = self.wave(staying, refused_first.is_some());
        let (send, next_retry) = self.send(&wave, removal, now);
        let wake = next_retry
            .into_iter()
            .chain(next_stuck)
            .chain(refused_first)
            .min();
        Move::Continue {
            send,
            reason: self.reason(remaining, &held),
            wake,
        }
    }

    /// Starts tracking `pods`, and returns when the next one will count as stuck.
    fn abandon_stuck(&mut self, pods: &[Pod], now: Uptime) -> Option<Uptime> {
        let mut deadlines = Vec::new();
        for pod in pods {
            let progress = self.progress.entry(pod.uid.clone()).or_default();
            let Some(grace) = pod.terminating else {
                continue;
            };
            let stuck_at =
                *progress.leaving_since.get_or_insert(now) + grace + self.rules.stuck_after;
            match self.rules.stuck {
                Stuck::Wait => {}
                Stuck::Ignore if now < stuck_at => deadlines.push(stuck_at),
                Stuck::Ignore => drop(self.baseline.abandoned.insert(pod.uid.clone())),
            }
        }
        deadlines.into_iter().min()
    }

    fn blocked_by_unmanaged(&self, pods: &[&Pod]) -> Option<String> {
        let blocks =
            |pod: &&&Pod| self.rules.unmanaged == Unmanaged::Block && pod.owner == Owner::Nobody;
        let describe = |pod: &&Pod| {
            format!(
                "{} has no controller, and drain.unmanaged is \"block\"",
                pod.title()
            )
        };
        first_of(pods.iter().filter(blocks).map(describe))
    }

    /// Picks the next pods to send requests for. Every eviction is tried as a dry run first, and
    /// while `refused_go_first` is set, pods whose dry run was refused go before the other ready
    /// pods.
    fn wave<'a>(&self, mut pods: Vec<&'a Pod>, refused_go_first: bool) -> (Vec<&'a Pod>, Removal) {
        if self.removal == Removal::Delete {
            return (pods, Removal::Delete);
        }
        let passed = |pod: &Pod| self.progress[&pod.uid].dry_run_passed;
        if pods.iter().any(|pod| passed(pod).is_none()) {
            pods.retain(|pod| passed(pod).is_none());
            return (pods, Removal::DryRun);
        }
        if refused_go_first && pods.iter().any(|pod| passed(pod) == Some(false)) {
            // An unready pod serves no traffic, and may be what keeps the disruption budget
            // exhausted.
            pods.retain(|pod| passed(pod) == Some(false) || !pod.ready);
        }
        (pods, Removal::Evict)
    }

    /// Picks the requests that are due, and returns when the next one will be.
    fn send(
        &mut self,
        wave: &[&Pod],
        removal: Removal,
        now: Uptime,
    ) -> (Vec<(Pod, Removal)>, Option<Uptime>) {
        let in_flight = self
            .progress
            .values()
            .filter(|progress| progress.in_flight)
            .count();
        let mut idle: Vec<_> = wave
            .iter()
            .filter(|pod| !self.progress[&pod.uid].in_flight)
            .collect();
        // Longest waiting first, so that many refusals cannot crowd out the other pods.
        idle.sort_by_key(|pod| self.progress[&pod.uid].retry_at);

        let mut send = Vec::new();
        for pod in idle
            .into_iter()
            .take(MAX_IN_FLIGHT.saturating_sub(in_flight))
        {
            let progress = self.progress.entry(pod.uid.clone()).or_default();
            if progress.retry_at > now {
                return (send, Some(progress.retry_at));
            }
            progress.in_flight = true;
            send.push(((*pod).clone(), removal));
        }
        (send, None)
    }

    fn reason(&self, mut pods: Vec<&Pod>, held: &BTreeMap<PodUid, String>) -> String {
        let refusal = |pod: &Pod| {
            let progress = &self.progress[&pod.uid];
            progress
                .refusal
                .as_ref()
                .filter(|_| progress.leaving_since.is_none())
        };
        pods.sort_by_key(|pod| (held.contains_key(&pod.uid), refusal(pod).is_none()));
        let describe = |pod: &Pod| match (held.get(&pod.uid), refusal(pod)) {
            (Some(pacing), _) => pacing.clone(),
            (_, Some(refusal)) => match pod_operators::awaited_action(pod, refusal) {
                Some(action) => format!("waiting for {action} {}: {refusal}", pod.title()),
                None => format!("cannot evict {}: {refusal}", pod.title()),
            },
            _ => format!("waiting for {} to end", pod.title()),
        };
        first_of(pods.into_iter().map(describe)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::node::NodeRef;
    use crate::testing::values::{pod, replica_set, text_map, uptime};

    fn rules() -> Rules {
        Rules {
            pod_selector: Selector::default(),
            unmanaged: Unmanaged::Evict,
            stuck: Stuck::Wait,
            stuck_after: Duration::from_mins(1),
            providers: Vec::new(),
            pacing: pacing::Rules {
                enabled: true,
                timeout: Duration::from_mins(5),
                pause: Duration::from_secs(30),
            },
        }
    }

    fn evicting(rules: Rules) -> Drain {
        Drain::new(rules, Baseline::default(), Removal::Evict, Scope::All)
    }

    fn decide(drain: &mut Drain, pods: &[Pod], now: Uptime) -> Move {
        let node = Node {
            cordoned: true,
            ..Node::default()
        };
        drain.decide(&node, pods, now)
    }

    /// The requests that one decision sends, its reason, and when the next one is due.
    fn step(drain: &mut Drain, pods: &[Pod], now: Uptime) -> (String, String, Option<Uptime>) {
        let Move::Continue { send, reason, wake } = decide(drain, pods, now) else {
            panic!("the drain has ended");
        };
        let requests = send
            .iter()
            .map(|(pod, removal)| format!("{removal:?} {}", pod.name));
        (requests.collect::<Vec<_>>().join(", "), reason, wake)
    }

    fn refuse(drain: &mut Drain, pod: &str, removal: Removal, now: Uptime) {
        drain.answered(&pod.into(), removal, Err(Reason::new("no budget")), now);
    }

    fn pass_dry_runs(drain: &mut Drain, pods: &[&str]) {
        for pod in pods {
            drain.answered(&(*pod).into(), Removal::DryRun, Ok(()), uptime(0));
        }
    }

    #[test]
    fn the_setting_decides_what_becomes_of_a_pod_without_a_controller() {
        let pods = [
            pod("web"),
            Pod {
                owner: Owner::Nobody,
                ..pod("bare")
            },
        ];
        let first_step = |unmanaged, pods: &[Pod]| {
            step(
                &mut evicting(Rules {
                    unmanaged,
                    ..rules()
                }),
                pods,
                uptime(0),
            )
        };
        assert_eq!(
            first_step(Unmanaged::Evict, &pods).0,
            "DryRun web, DryRun bare"
        );
        assert_eq!(first_step(Unmanaged::Leave, &pods).0, "DryRun web");
        assert_eq!(first_step(Unmanaged::Block, &pods[..1]).0, "DryRun web");

        let (requests, reason, _) = first_step(Unmanaged::Block, &pods);
        assert_eq!(requests, "");
        assert!(
            reason.starts_with("pod ns/bare has no controller"),
            "{reason}"
        );
    }

    #[test]
    fn a_finished_pod_stays_unless_it_is_being_deleted() {
        let stays = |terminating| {
            why_it_stays(
                &rules(),
                &Pod {
                    finished: true,
                    terminating,
                    ..pod("job")
                },
            )
            .is_some()
        };
        assert_eq!([None, Some(Duration::ZERO)].map(stays), [true, false]);
    }

    #[test]
    fn a_terminating_pod_is_given_up_only_after_its_grace_period_and_if_the_setting_allows() {
        let pods = [Pod {
            terminating: Some(Duration::from_secs(30)),
            ..pod("a")
        }];
        let mut ignoring = evicting(Rules {
            stuck: Stuck::Ignore,
            ..rules()
        });
        for second in [0, 89] {
            assert_eq!(
                step(&mut ignoring, &pods, uptime(second)).2,
                Some(uptime(90))
            );
        }
        assert!(matches!(
            decide(&mut ignoring, &pods, uptime(90)),
            Move::Done(DrainOutcome::Empty { .. })
        ));

        let mut waiting = evicting(rules());
        for second in [0, 900] {
            assert_eq!(
                step(&mut waiting, &pods, uptime(second)).1,
                "waiting for pod ns/a to end"
            );
        }
    }

    #[test]
    fn ready_pods_wait_for_a_refused_one_for_ten_seconds() {
        let pods = [
            pod("ready"),
            Pod {
                ready: false,
                ..pod("unready")
            },
            pod("guarded"),
        ];
        let mut drain = evicting(rules());
        step(&mut drain, &pods, uptime(0));
        pass_dry_runs(&mut drain, &["ready", "unready"]);
        refuse(&mut drain, "guarded", Removal::DryRun, uptime(0));

        let (requests, reason, wake) = step(&mut drain, &pods, uptime(1));
        assert_eq!(requests, "Evict unready, Evict guarded");
        assert_eq!(
            reason,
            "cannot evict pod ns/guarded: no budget (and 2 more)"
        );
        assert_eq!(wake, Some(uptime(10)));
        assert_eq!(step(&mut drain, &pods, uptime(10)).0, "Evict ready");
    }

    #[test]
    fn a_refused_eviction_is_repeated_half_a_second_later() {
        let pods = [pod("a")];
        let mut drain = evicting(rules());
        pass_dry_runs(&mut drain, &["a"]);
        refuse(&mut drain, "a", Removal::Evict, uptime(1));
        let due = uptime(1) + RETRY_AFTER;
        let (requests, _, wake) = step(&mut drain, &pods, uptime(1));
        assert_eq!((&*requests, wake), ("", Some(due)));
        assert_eq!(step(&mut drain, &pods, due).0, "Evict a");
    }

    #[test]
    fn longhorns_order_holds_for_evictions_and_not_for_a_forced_drain() {
        let pods = ["instance-manager", "share-manager"].map(|name| Pod {
            labels: text_map(&[(longhorn::COMPONENT_LABEL, name)]),
            ..pod(name)
        });
        assert_eq!(
            step(&mut evicting(rules()), &pods, uptime(0)).0,
            "DryRun share-manager"
        );

        let mut forced = Drain::new(rules(), Baseline::default(), Removal::Delete, Scope::All);
        assert_eq!(
            step(&mut forced, &pods, uptime(0)).0,
            "Delete instance-manager, Delete share-manager"
        );
    }

    #[test]
    fn the_last_replica_says_that_it_waits_for_a_replacement() {
        let pods = ["a", "b"].map(|name| Pod {
            controller: Some(replica_set()),
            ..pod(name)
        });
        let baseline = Baseline::take(NodeRef::default(), &Node::default(), &pods);
        let last_step = |removal| {
            let mut drain = Drain::new(rules(), baseline.clone(), removal, Scope::All);
            step(&mut drain, &pods[..1], uptime(0))
        };
        assert_eq!(
            last_step(Removal::Evict).1,
            "pod ns/a stays until ReplicaSet ns/web has a ready replacement"
        );
        assert_eq!(last_step(Removal::Delete).0, "Delete a");
    }
}
