//! Keeps replicas that share a node from all leaving at once, with or without a disruption budget.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ids::PodUid;
use super::node::{Controller, ControllerKind, LocalReplicas, Pod};
use super::time::Uptime;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub enabled: bool,
    /// The longest wait for one replacement.
    pub timeout: Duration,
    /// A fixed wait that is used instead when the credentials may not read the replacements.
    pub pause: Duration,
}

/// Counts of a controller's pods on all nodes. A terminating pod does not count as ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Replicas {
    pub ready: usize,
    pub desired: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// The workload is gone, so no replacement is due.
    Deleted,
    /// The read failed, which counts as no replacement yet.
    Failed,
    Seen(Replicas),
    /// The credentials are not permitted to read the workload.
    Hidden,
}

/// One wait for a replacement.
#[derive(Debug)]
struct Wait {
    /// The number of the workload's pods that were on this node when the wait began.
    left: usize,
    since: Uptime,
    reading: Option<Reading>,
    is_over: bool,
}

#[derive(Debug)]
pub struct Pacer {
    rules: Rules,
    waits: BTreeMap<Controller, Wait>,
}

impl Pacer {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            waits: BTreeMap::new(),
        }
    }

    /// The controllers to take a reading of.
    pub fn awaited(&self) -> Vec<Controller> {
        self.waits
            .iter()
            .filter(|(_, wait)| !wait.is_over)
            .map(|(controller, _)| controller.clone())
            .collect()
    }

    /// Records a reading, unless it began before the wait did: such a reading may still count the
    /// pod that has just left.
    pub fn observe(&mut self, controller: &Controller, reading: Reading, began: Uptime) {
        if let Some(wait) = self
            .waits
            .get_mut(controller)
            .filter(|wait| wait.since <= began)
        {
            wait.reading = Some(reading);
        }
    }

    /// The pods that may not leave yet, each with the reason. `pods` are all that must leave and
    /// are still here.
    pub fn hold(
        &mut self,
        local_replicas: &[LocalReplicas],
        pods: &[&Pod],
        is_leaving: impl Fn(&Pod) -> bool,
        now: Uptime,
    ) -> BTreeMap<PodUid, String> {
        let mut held = BTreeMap::new();
        let is_enabled = self.rules.enabled;
        for workload in local_replicas
            .iter()
            .filter(|workload| is_enabled && workload.pods > 1)
        {
            let own = pods
                .iter()
                .copied()
                .filter(|pod| pod.controller.as_ref() == Some(&workload.controller));
            let (leaving, mut serving): (Vec<_>, Vec<_>) = own.partition(|pod| is_leaving(pod));
            let here = leaving.len() + serving.len();
            // A pod that is not ready serves no traffic, so it may leave at once.
            let others_to_go = serving.iter().any(|pod| !pod.ready);
            serving.retain(|pod| pod.ready);
            // The highest ordinal leaves first, which is the order that a StatefulSet itself uses.
            serving.sort_by_key(|pod| std::cmp::Reverse((pod.name.len(), &pod.name)));

            let free = match workload.controller.kind {
                _ if serving.is_empty() => {
                    self.waits.remove(&workload.controller);
                    continue;
                }
                ControllerKind::StatefulSet if others_to_go || !leaving.is_empty() => 0,
                ControllerKind::StatefulSet if here >= workload.pods => 1,
                ControllerKind::StatefulSet => {
                    usize::from(self.is_replaced(workload, here, 0, now))
                }
                ControllerKind::ReplicaSet if others_to_go || serving.len() > 1 => {
                    serving.len() - 1
                }
                // The last pod on this node still counts as ready, and one replacement must be too.
                ControllerKind::ReplicaSet => {
                    usize::from(self.is_replaced(workload, 1, workload.pods - 2, now))
                }
            };
            let reason = |pod: &Pod| {
                format!(
                    "{} stays until {} has a ready replacement",
                    pod.title(),
                    workload.controller
                )
            };
            held.extend(
                serving
                    .into_iter()
                    .skip(free)
                    .map(|pod| (pod.uid.clone(), reason(pod))),
            );
        }
        held
    }

    fn is_replaced(
        &mut self,
        workload: &LocalReplicas,
        left: usize,
        may_miss: usize,
        now: Uptime,
    ) -> bool {
        let fresh = || Wait {
            left,
            since: now,
            reading: None,
            is_over: false,
        };
        let wait = self
            .waits
            .entry(workload.controller.clone())
            .or_insert_with(fresh);
        if wait.left != left {
            *wait = fresh();
        }
        wait.is_over |= match wait.reading {
            _ if now.since(wait.since) >= self.rules.timeout => true,
            Some(Reading::Seen(Replicas { ready, desired })) => ready + may_miss >= desired,
            Some(Reading::Deleted) => true,
            Some(Reading::Hidden) => now.since(wait.since) >= self.rules.pause,
            Some(Reading::Failed) | None => false,
        };
        wait.is_over
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::values::uptime;

    struct Case(Pacer, LocalReplicas);

    impl Case {
        fn of(kind: ControllerKind) -> Self {
            let rules = Rules {
                enabled: true,
                timeout: Duration::from_mins(5),
                pause: Duration::from_secs(30),
            };
            let controller = Controller {
                kind,
                namespace: "a".to_owned(),
                name: "b".to_owned(),
            };
            Self(
                Pacer::new(rules),
                LocalReplicas {
                    controller,
                    pods: 3,
                    labels: BTreeMap::new(),
                },
            )
        }

        /// Each character is a pod, and a capital is one that is leaving. Returns those held.
        fn held(&mut self, pods: &str, second: u64) -> String {
            let controller = Some(self.1.controller.clone());
            let pod = |name: char| Pod {
                uid: name.to_string().into(),
                name: name.into(),
                ready: true,
                controller: controller.clone(),
                ..Pod::default()
            };
            let pods: Vec<_> = pods.chars().map(pod).collect();
            let is_leaving = |pod: &Pod| pod.name != pod.name.to_lowercase();
            let held = self.0.hold(
                std::slice::from_ref(&self.1),
                &pods.iter().collect::<Vec<_>>(),
                is_leaving,
                uptime(second),
            );
            held.keys().map(ToString::to_string).collect()
        }

        fn sees(&mut self, ready: usize, second: u64) {
            self.0.observe(
                &self.1.controller,
                Reading::Seen(Replicas { ready, desired: 3 }),
                uptime(second),
            );
        }
    }

    #[test]
    fn a_stateful_sets_pods_leave_one_at_a_time() {
        let mut case = Case::of(ControllerKind::StatefulSet);
        assert_eq!(
            [case.held("abc", 0), case.held("abC", 1), case.held("ab", 5)],
            ["ab", "ab", "ab"]
        );
        case.sees(3, 4);
        assert_eq!(case.held("ab", 6), "ab", "that reading is too old");
        case.sees(3, 6);
        assert_eq!(
            [
                case.held("ab", 7),
                case.held("a", 8),
                case.held("a", 307),
                case.held("a", 308)
            ],
            ["a", "a", "a", ""]
        );
    }

    #[test]
    fn a_replica_sets_last_pod_waits_for_one_replacement() {
        let mut case = Case::of(ControllerKind::ReplicaSet);
        assert_eq!([case.held("abc", 0), case.held("aBC", 1)], ["a", "a"]);
        case.sees(1, 2);
        assert_eq!(case.held("a", 3), "a");
        case.sees(2, 4);
        assert_eq!(case.held("a", 5), "");
    }

    #[test]
    fn a_pause_stands_in_for_what_cannot_be_seen() {
        let mut case = Case::of(ControllerKind::StatefulSet);
        case.held("ab", 0);
        case.0
            .observe(&case.1.controller, Reading::Hidden, uptime(0));
        assert_eq!([case.held("ab", 29), case.held("ab", 30)], ["ab", "a"]);
    }

    #[test]
    fn a_workload_is_read_only_while_one_of_its_pods_waits() {
        let mut case = Case::of(ControllerKind::ReplicaSet);
        case.1.pods = 2;
        case.held("a", 0);
        assert_eq!(case.0.awaited(), [case.1.controller.clone()]);
        case.sees(2, 1);
        assert_eq!(case.held("a", 1), "a", "with two here, none may be missing");
        case.held("A", 2);
        assert_eq!(case.0.awaited(), []);
    }
}
