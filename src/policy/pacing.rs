//! Evicts the replicas of a workload that has no disruption budget a few at a time.
//!
//! A *batch* is as many replicas as the workload can spare. The next batch waits until the workload
//! has as many ready replicas as before. Waiting for fewer would not be safe: a status that shows
//! some replicas missing may not yet show all that were evicted.

use alloc::collections::{BTreeMap, BTreeSet};
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::ids::{PodUid, Token};
use super::lock::{Resource, StaleVersions};
use super::node::{Controller, LocalReplicas, Pod};
use super::reason::Reason;
use super::selector::Selector;
use super::time::Uptime;
use super::workloads::{Cluster, Replicas, Workload};
use crate::prelude::*;

/// No eviction is based on an older reading.
const MAX_READING_AGE: Duration = Duration::from_secs(1);
/// An earlier reading may show a change of the workload that has nothing to do with the eviction.
const CONTROLLER_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub enabled: bool,
    /// The longest wait for the replacements of one batch.
    pub timeout: Duration,
    /// The pods whose workloads are protected even if they have only one replica on this node.
    pub guarded: Option<Selector>,
}

impl Rules {
    pub fn apply_to(&self, pod: &Pod, local_replicas: &[LocalReplicas], cluster: &Cluster) -> bool {
        let is_guarded = (self.guarded.as_ref()).is_some_and(|it| it.matches(&pod.labels));
        let shares_the_node = local_replicas
            .iter()
            .any(|it| it.pods > 1 && pod.controller.as_ref() == Some(&it.controller));
        self.enabled && (is_guarded || shares_the_node) && cluster.needs_protection(pod)
    }
}

#[derive(Debug)]
pub struct Reading {
    /// `None` if the workload is deleted, so that no replacement is due.
    pub workload: Result<Option<Workload>, Reason>,
    pub began: Uptime,
    pub ended: Uptime,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    controller: Controller,
    pods: BTreeSet<PodUid>,
    before: Replicas,
    #[serde(skip)]
    sent: Uptime,
}

/// By workload, as a Deployment has two ReplicaSets while it is being updated.
pub type Batches = BTreeMap<Resource, Batch>;

/// What must outlast a restart of the drain.
#[derive(Serialize, Deserialize)]
pub struct StoredBatches {
    pub run: Token,
    pub batches: Batches,
}

impl Batch {
    fn is_replaced(&self, now: &Replicas, read_at: Uptime) -> bool {
        now.version != self.before.version
            && read_at >= self.sent + CONTROLLER_DELAY
            && now.ready >= self.before.ready.min(now.desired)
            && now.active >= self.before.active.min(now.desired)
    }
}

/// Evictions that their workloads' statuses may not show, as when the controllers are down.
#[derive(Debug, Default)]
pub struct Unnoticed {
    pub versions: StaleVersions,
    /// The controllers to take a reading of, each with the time of the eviction.
    pub controllers: BTreeMap<Controller, Uptime>,
    /// One of them has taken longer than a controller should.
    pub is_overdue: bool,
}

/// The pods that may not leave yet, each with the reason.
pub type Held = BTreeMap<PodUid, String>;

#[derive(Debug, Default)]
pub struct Pacer {
    readings: BTreeMap<Controller, Reading>,
    batches: Batches,
    /// The controllers that have pods held, and since when.
    waits: BTreeMap<Controller, Uptime>,
    /// The pods that have been given a successor. Someone may take that away again, so they go only
    /// while another replica is ready.
    surged: BTreeSet<PodUid>,
}

impl Pacer {
    pub fn with_surged(surged: BTreeSet<PodUid>) -> Self {
        Self {
            surged,
            ..Self::default()
        }
    }

    /// Goes on from the batches of a drain that was interrupted. Their evictions may or may not have been sent.
    pub fn resume(&mut self, batches: Batches, now: Uptime) {
        self.batches = batches;
        for batch in self.batches.values_mut() {
            batch.sent = now;
        }
    }

    pub fn batches(&self) -> &Batches {
        &self.batches
    }

    pub fn is_surged(&self, pod: &Pod) -> bool {
        pod.ready && self.surged.contains(&pod.uid)
    }

    /// The controllers to take a reading of, each with the start of its wait.
    pub fn awaited(&self) -> &BTreeMap<Controller, Uptime> {
        &self.waits
    }

    pub fn observe(&mut self, controller: Controller, reading: Reading) {
        self.readings.insert(controller, reading);
    }

    /// Decides which of the ready pods in `due` must wait. `leaving` are the pods on the node that
    /// are on their way out, and `staying` all the others that must leave.
    pub fn hold(&mut self, due: &[&Pod], staying: &[&Pod], leaving: &[&Pod], now: Uptime) -> Held {
        let mut held = Held::new();
        let mut by_workload = BTreeMap::<Resource, (Workload, Uptime, Vec<&Pod>)>::new();
        for pod in due {
            let fresh = (self.reading_of(pod)).filter(|it| now.since(it.ended) <= MAX_READING_AGE);
            let why = match fresh.map(|it| (&it.workload, it.began)) {
                Some((Ok(Some(workload)), began)) => {
                    let first = || (workload.clone(), began, Vec::new());
                    let entry = by_workload.entry(workload.resource.clone());
                    entry.or_insert_with(first).2.push(pod);
                    continue;
                }
                Some((Ok(None), _)) => continue,
                Some((Err(error), _)) => format!("as its replicas cannot be counted: {error}"),
                None => match self.workload_of(pod) {
                    Some(workload) => Self::shortage(workload),
                    None => "until its replicas are counted".to_owned(),
                },
            };
            held.insert(pod.uid.clone(), format!("{} stays {why}", pod.title()));
        }
        for (workload, read_at, mut pods) in by_workload.into_values() {
            let mut free = self.free_places(&workload, read_at, staying, leaving);
            if pods.iter().any(|pod| self.is_surged(pod)) {
                free = free.min(workload.replicas.ready.saturating_sub(1));
            }
            let batch = self.batches.get(&workload.resource);
            // Evictions that are repeated come first. Then the highest ordinal leaves first, which
            // is the order that a StatefulSet itself uses.
            pods.sort_by_key(|pod| {
                let is_repeated = batch.is_some_and(|it| it.pods.contains(&pod.uid));
                core::cmp::Reverse((is_repeated, pod.name.len(), &pod.name))
            });
            let why = Self::shortage(&workload);
            let reason = |pod: &Pod| (pod.uid.clone(), format!("{} stays {why}", pod.title()));
            held.extend(pods.into_iter().skip(free).map(reason));
        }
        let waiting = due.iter().filter(|pod| held.contains_key(&pod.uid));
        self.waits = (waiting.filter_map(|pod| pod.controller.as_ref()))
            .map(|it| (it.clone(), self.waits.get(it).copied().unwrap_or(now)))
            .collect();
        held
    }

    /// Records that the eviction of a pod that [`Self::hold`] let go is being sent.
    pub fn note_eviction(&mut self, pod: &Pod, now: Uptime) {
        let Some(Workload {
            resource, replicas, ..
        }) = self.workload_of(pod).cloned()
        else {
            return;
        };
        let Some(controller) = pod.controller.clone() else {
            return;
        };
        let mut pods = (self.batches.remove(&resource)).map_or_else(BTreeSet::new, |it| it.pods);
        let is_progress = pods.insert(pod.uid.clone());
        let batch = Batch {
            controller,
            pods,
            before: replicas,
            sent: now,
        };
        for (controller, since) in self.waits.iter_mut().filter(|_| is_progress) {
            let workload =
                (self.readings.get(controller)).and_then(|it| it.workload.as_ref().ok()?.as_ref());
            if workload.is_some_and(|it| it.resource == resource) {
                *since = now;
            }
        }
        self.batches.insert(resource, batch);
    }

    /// The evictions that have taken effect among `pods`, and that no reading has shown since.
    pub fn unnoticed(&self, pods: &[Pod], now: Uptime) -> Unnoticed {
        let is_staying = |uid: &PodUid| {
            pods.iter()
                .any(|it| it.uid == *uid && it.terminating.is_none())
        };
        let mut unnoticed = Unnoticed::default();
        for (resource, batch) in &self.batches {
            let is_shown = match self.readings.get(&batch.controller).map(|it| &it.workload) {
                Some(Ok(Some(workload))) => workload.replicas.version != batch.before.version,
                Some(Ok(None)) => true,
                Some(Err(_)) | None => false,
            };
            if !is_shown && batch.before.desired > 1 && !batch.pods.iter().all(is_staying) {
                unnoticed
                    .versions
                    .insert(resource.clone(), batch.before.version.clone());
                unnoticed
                    .controllers
                    .insert(batch.controller.clone(), batch.sent);
                unnoticed.is_overdue |= now >= batch.sent + CONTROLLER_DELAY;
            }
        }
        unnoticed
    }

    fn free_places(
        &mut self,
        workload: &Workload,
        read_at: Uptime,
        staying: &[&Pod],
        leaving: &[&Pod],
    ) -> usize {
        let is_staying = |uid: &PodUid| staying.iter().any(|pod| pod.uid == *uid);
        let Some(batch) = self.batches.get_mut(&workload.resource) else {
            // These were deleted before this drain began, and the status may still count them.
            let is_counted = |pod: &&&Pod| {
                pod.ready
                    && (self.workload_of(pod)).is_some_and(|it| it.resource == workload.resource)
            };
            let uncertain = leaving.iter().filter(is_counted).count();
            return workload.replicas.spare().saturating_sub(uncertain);
        };
        if !batch.pods.iter().all(is_staying) && !batch.is_replaced(&workload.replicas, read_at) {
            return 0;
        }
        batch.pods.retain(is_staying);
        workload.replicas.spare()
    }

    fn reading_of(&self, pod: &Pod) -> Option<&Reading> {
        self.readings.get(pod.controller.as_ref()?)
    }

    fn workload_of(&self, pod: &Pod) -> Option<&Workload> {
        self.reading_of(pod)?.workload.as_ref().ok()?.as_ref()
    }

    fn shortage(workload: &Workload) -> String {
        format!("until {} has a ready replacement", workload.resource)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{deployment, replica, replica_set, uptime};

    /// Each character is a pod of one ReplicaSet, and a capital is one that is leaving. Evicts those
    /// that may go, and returns them.
    fn evict(pacer: &mut Pacer, pods: &str, second: u64) -> String {
        let named = |name: char| replica(&name.to_lowercase().to_string());
        let of = |is_wanted: fn(&char) -> bool| pods.chars().filter(is_wanted).map(named);
        let staying: Vec<_> = of(char::is_ascii_lowercase).collect();
        let leaving: Vec<_> = of(char::is_ascii_uppercase).collect();
        let [mut staying, leaving] = [&staying, &leaving].map(|it| it.iter().collect::<Vec<_>>());
        let held = pacer.hold(&staying, &staying, &leaving, uptime(second));
        staying.retain(|pod| !held.contains_key(&pod.uid));
        for pod in &staying {
            pacer.note_eviction(pod, uptime(second));
        }
        staying.iter().map(|pod| &*pod.name).collect()
    }

    fn read(pacer: &mut Pacer, workload: Result<Option<Workload>, Reason>, second: u64) {
        let reading = Reading {
            workload,
            began: uptime(second),
            ended: uptime(second),
        };
        pacer.observe(replica_set(), reading);
    }

    /// A workload of four replicas that may lack two.
    fn see(pacer: &mut Pacer, [ready, active, version]: [usize; 3], second: u64) {
        let mut workload = deployment(ready, 4);
        workload.replicas.active = active;
        workload.replicas.max_unavailable = 2;
        workload.replicas.version = version.to_string();
        read(pacer, Ok(Some(workload)), second);
    }

    #[test]
    fn no_replica_leaves_without_a_fresh_count() {
        let pacer = &mut Pacer::default();
        assert_eq!(evict(pacer, "a", 0), "");
        assert_eq!(pacer.awaited()[&replica_set()], uptime(0));
        see(pacer, [4, 4, 1], 0);
        assert_eq!(evict(pacer, "a", 2), "", "that reading is too old");
        read(pacer, Err(Reason::new("forbidden")), 3);
        assert_eq!(evict(pacer, "a", 3), "");
        read(pacer, Ok(None), 4);
        assert_eq!(evict(pacer, "a", 4), "a", "the workload is deleted");
        assert!(pacer.awaited().is_empty());
    }

    #[test]
    fn an_eviction_is_unnoticed_from_when_its_pod_leaves_until_the_status_changes() {
        let pacer = &mut Pacer::default();
        see(pacer, [4, 4, 1], 0);
        assert_eq!(evict(pacer, "a", 0), "a");
        let while_refused = pacer.unnoticed(&[replica("a")], uptime(5));
        assert!(while_refused.versions.is_empty());
        see(pacer, [4, 4, 1], 5);
        let unnoticed = pacer.unnoticed(&[], uptime(5));
        assert_eq!(unnoticed.versions.values().collect::<Vec<_>>(), ["1"]);
        assert!(unnoticed.is_overdue);
        see(pacer, [3, 3, 2], 6);
        assert!(pacer.unnoticed(&[], uptime(6)).versions.is_empty());
    }

    #[test]
    fn the_next_batch_waits_until_the_status_shows_the_whole_of_the_last_replaced() {
        let pacer = &mut Pacer::default();
        see(pacer, [4, 4, 1], 0);
        assert_eq!(evict(pacer, "abcd", 0), "cd");
        for (status, second, why) in [
            ([4, 4, 2], 0, "it was read too soon"),
            ([4, 4, 1], 5, "the controller has not run"),
            ([4, 2, 2], 6, "terminating pods count as ready"),
            ([3, 4, 3], 7, "it may show only one of the two evictions"),
        ] {
            see(pacer, status, second);
            assert_eq!(evict(pacer, "abC", second), "", "{why}");
        }
        see(pacer, [4, 4, 4], 8);
        assert_eq!(evict(pacer, "abC", 8), "ab");
    }

    #[test]
    fn a_refused_eviction_is_repeated_only_while_the_workload_can_spare_the_pod() {
        let pacer = &mut Pacer::default();
        see(pacer, [3, 4, 1], 0);
        assert_eq!([evict(pacer, "ab", 0), evict(pacer, "abc", 1)], ["b", "b"]);
        see(pacer, [2, 4, 2], 2);
        assert_eq!(evict(pacer, "abc", 2), "");
    }

    #[test]
    fn after_a_restart_a_terminating_pod_does_not_count_as_ready() {
        let pacer = &mut Pacer::default();
        see(pacer, [4, 4, 1], 0);
        assert_eq!(evict(pacer, "abCD", 0), "");
    }

    #[test]
    fn a_resumed_drain_does_not_believe_a_status_from_before_its_last_eviction() {
        let interrupted = &mut Pacer::default();
        see(interrupted, [3, 4, 1], 0);
        assert_eq!(evict(interrupted, "ab", 0), "b");
        for (pods, evicted, unnoticed) in [("a", "", 1), ("ab", "b", 0)] {
            let pacer = &mut Pacer::default();
            pacer.resume(interrupted.batches().clone(), uptime(9));
            let here: Vec<_> = pods.chars().map(|it| replica(&it.to_string())).collect();
            assert_eq!(pacer.unnoticed(&here, uptime(9)).versions.len(), unnoticed);
            see(pacer, [3, 4, 1], 20);
            assert_eq!(evict(pacer, pods, 20), evicted);
        }
    }

    #[test]
    fn the_time_for_replacements_starts_anew_with_each_batch() {
        let pacer = &mut Pacer::default();
        evict(pacer, "abcde", 0);
        see(pacer, [4, 4, 1], 3);
        evict(pacer, "abcde", 3);
        evict(pacer, "abc", 9);
        assert_eq!(pacer.awaited()[&replica_set()], uptime(3));
    }
}
