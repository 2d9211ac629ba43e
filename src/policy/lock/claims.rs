//! Claims on shared resources, which span groups. Without them two holders could pass one gate
//! together.
//!
//! A holder claims a whole resource, or a share of it. Holders of shares draw an order. Each then reads
//! the resource, and goes only if that can spare the shares before its own as well.
//!
//! A claim lasts as long as its slot, so it needs no lease and no release, and `unlock` ends it
//! too. A share of replicas stops counting once the node is drained, as the workload's own status
//! shows from then on whether they are missing. A status that is known not to show that is noted beyond
//! the slot, or each host in turn would evict a replica while the controllers are down.

use alloc::collections::{BTreeMap, BTreeSet};
use core::fmt;
use core::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::later::LaterFields;
use crate::ceph::CephShare;
use crate::ids::{GroupName, HostName, Token};
use crate::prelude::*;
use crate::time::between;

/// A host that has stopped waiting does not say so.
const NEXT_HOST_LIFE: Duration = Duration::from_mins(10);

/// Nobody removes the note of an eviction that has since been noticed, or whose workload is deleted.
const UNNOTICED_EVICTION_LIFE: Duration = Duration::from_hours(24);

/// What a host asks for: each resource with its share, or with `None` for the whole.
pub type Claim = BTreeMap<Resource, Option<Share>>;
/// For each workload, a version whose status does not show an eviction.
pub type StaleVersions = BTreeMap<Resource, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    /// The claimants in the order in which they reached the gates. All groups share this one order.
    pub holders: Vec<Claimant>,
    /// Of the hosts that wait for a resource, the one that has needed its reboot longest. This reserves
    /// nothing. It only makes the others give that host a head start.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub next: BTreeMap<Resource, NextHost>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unnoticed_evictions: BTreeMap<Resource, UnnoticedEviction>,
    #[serde(flatten)]
    pub later: LaterFields,
}

/// A workload's status at this version still counts a replica that has been evicted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnnoticedEviction {
    version: String,
    noted: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NextHost {
    pub name: HostName,
    pub needed_since: Timestamp,
    pub noted: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claimant {
    pub name: HostName,
    pub group: GroupName,
    pub token: Token,
    #[serde(rename = "things")]
    pub resources: BTreeSet<Resource>,
    /// For those resources that it does not claim whole. Older daemons take every claim to be whole.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shares: BTreeMap<Resource, Share>,
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub has_drained: bool,
    #[serde(flatten)]
    pub later: LaterFields,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// Among the shares of its resource. [`Claims::decide`] draws it.
    order: u64,
    /// How many replicas the holder takes down at once.
    #[serde(default)]
    pub replicas: usize,
    /// The workload's version before any of them was evicted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ceph: Option<CephShare>,
    #[serde(flatten)]
    later: LaterFields,
}

/// Other holders have as much of a resource as it can spare.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub resource: Resource,
    /// There is at least one.
    pub holders: Vec<Claimant>,
    /// For replicas: how many the workload has. Otherwise it is zero.
    pub replicas: usize,
}

/// A cluster or workload that spans several hosts, and tolerates the loss of only some at a time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Resource(String);

impl Resource {
    /// Daemons of different versions compare these, so the wording of a `kind` must never change.
    pub fn new(kind: &str, name: &str) -> Self {
        Self(format!("{kind} {name}"))
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum ClaimMove {
    Held,
    Taken(Conflict),
    Write(Claims),
}

impl Share {
    pub fn of_replicas(replicas: usize, version: Option<String>) -> Self {
        Self {
            replicas,
            version,
            ..Self::default()
        }
    }

    pub fn of_ceph(ceph: CephShare) -> Self {
        Self {
            ceph: Some(ceph),
            ..Self::default()
        }
    }

    fn after<'a>(&self, others: impl Iterator<Item = &'a Self>) -> Self {
        let mut share = self.clone();
        for other in others {
            share.order = share.order.max(other.order.saturating_add(1));
            if let (Some(own), Some(other)) = (&mut share.ceph, &other.ceph) {
                own.inherit(other);
            }
        }
        share
    }

    fn covers(&self, wanted: &Self) -> bool {
        let daemons = |share: &Self| share.ceph.as_ref().map(|it| it.daemons.clone());
        self.replicas >= wanted.replicas && daemons(self) == daemons(wanted)
    }
}

impl Conflict {
    pub fn new<'a>(resource: &Resource, holders: impl IntoIterator<Item = &'a Claimant>) -> Self {
        Self {
            resource: resource.clone(),
            holders: holders.into_iter().cloned().collect(),
            replicas: 0,
        }
    }

    /// Whether the resource is worth reading again. A drained host's replicas may be replaced at any time.
    pub fn may_have_ended(&self, claims: &Claims) -> bool {
        self.holders.iter().any(|before| {
            let now = claims.holders.iter().find(|it| it.token == before.token);
            now.is_none_or(|it| self.replicas > 0 && it.has_drained)
        })
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.holders.first().map_or("", |it| &*it.name);
        write!(f, "waiting for host {host}")?;
        if self.holders.len() > 1 {
            write!(f, " (and {} more)", self.holders.len() - 1)?;
        }
        let resource = &self.resource;
        write!(f, ", which is rebooting and also runs a part of {resource}")
    }
}

impl Claims {
    /// Makes either all of `claim` or none of it, for the host that `me` names. `self` must contain only
    /// claimants that still hold their slots.
    pub fn decide(&self, me: &Claimant, claim: &Claim) -> ClaimMove {
        let own = self.holders.iter().position(|it| it.token == me.token);
        let mut changed = own.map_or(me, |index| &self.holders[index]).clone();
        for (resource, share) in claim {
            let excludes = |it: &&Claimant| share.is_none() || !it.shares.contains_key(resource);
            let conflict =
                Conflict::new(resource, self.others(&me.token, resource).filter(excludes));
            if !conflict.holders.is_empty() {
                return ClaimMove::Taken(conflict);
            }
            let is_new = changed.resources.insert(resource.clone());
            let held = changed.shares.get(resource);
            match share {
                // A larger share goes after those that have counted on the smaller one.
                Some(share) if is_new || held.is_some_and(|it| !it.covers(share)) => {
                    let shares = self.holders.iter().filter_map(|it| it.shares.get(resource));
                    changed.shares.insert(resource.clone(), share.after(shares));
                }
                Some(_) => {}
                None => drop(changed.shares.remove(resource)),
            }
        }
        let mut claims = self.clone();
        claims.next.retain(|_, it| it.name != me.name);
        match own {
            Some(index) if changed == self.holders[index] => return ClaimMove::Held,
            Some(index) => claims.holders[index] = changed,
            None => claims.holders.push(changed),
        }
        ClaimMove::Write(claims)
    }

    /// The other hosts that have claimed the resource, or a share of it.
    pub fn others<'a>(
        &'a self,
        token: &Token,
        resource: &Resource,
    ) -> impl Iterator<Item = &'a Claimant> {
        (self.holders.iter())
            .filter(move |it| it.token != *token && it.resources.contains(resource))
    }

    /// The shares that come before this host's. With none of its own, that is all of them.
    pub fn shares_before(&self, token: &Token, resource: &Resource) -> Vec<(&Claimant, &Share)> {
        let own = self.holders.iter().find(|it| it.token == *token);
        let own = own.and_then(|it| it.shares.get(resource));
        let shares =
            (self.others(token, resource)).filter_map(|it| Some((it, it.shares.get(resource)?)));
        shares
            .filter(|(_, it)| own.is_none_or(|own| it.order < own.order))
            .collect()
    }

    /// Whether another host that waits for the resource goes before `me`.
    pub fn has_host_before(&self, resource: &Resource, me: &NextHost) -> bool {
        self.next.get(resource).is_some_and(|it| {
            it.name != me.name
                && between(it.noted, me.noted) < NEXT_HOST_LIFE
                && it.needed_since <= me.needed_since
        })
    }

    /// The claims with `me` noted as the resource's next host. `None` if nothing needs to be written.
    pub fn with_next(&self, resource: &Resource, me: &NextHost) -> Option<Self> {
        let age = |it: &NextHost| between(it.noted, me.noted);
        let is_noted = (self.next.get(resource))
            .is_some_and(|it| it.name == me.name && age(it) < NEXT_HOST_LIFE / 2);
        if is_noted || self.has_host_before(resource, me) {
            return None;
        }
        let mut claims = self.clone();
        claims.next.retain(|_, it| age(it) < NEXT_HOST_LIFE);
        claims.next.insert(resource.clone(), me.clone());
        Some(claims)
    }

    pub fn with_drained(mut self, token: &Token) -> Self {
        for own in self.holders.iter_mut().filter(|it| it.token == *token) {
            own.has_drained = !own.shares.is_empty();
        }
        self
    }

    pub fn with_unnoticed_evictions(mut self, versions: &StaleVersions, now: Timestamp) -> Self {
        let all = &mut self.unnoticed_evictions;
        all.retain(|_, it| between(it.noted, now) < UNNOTICED_EVICTION_LIFE);
        for (resource, version) in versions.clone() {
            all.insert(
                resource,
                UnnoticedEviction {
                    version,
                    noted: now,
                },
            );
        }
        self
    }

    pub fn has_unnoticed_eviction(&self, resource: &Resource, version: &str) -> bool {
        (self.unnoticed_evictions.get(resource)).is_some_and(|it| it.version == version)
    }

    pub fn before(&self, token: &Token) -> impl Iterator<Item = &Claimant> {
        self.holders
            .iter()
            .take_while(move |other| other.token != *token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn web() -> Resource {
        Resource::new("Deployment", "web")
    }

    /// Returns the holders that are in the way.
    fn claim(claims: &mut Claims, host: &str, wanted: &[(Resource, Option<usize>)]) -> Vec<String> {
        let me = Claimant {
            name: host.into(),
            token: host.into(),
            ..Claimant::default()
        };
        let share = |count| Share::of_replicas(count, None);
        let claim = wanted
            .iter()
            .map(|(it, count)| (it.clone(), count.map(share)));
        match claims.decide(&me, &claim.collect()) {
            ClaimMove::Held => {}
            ClaimMove::Write(changed) => *claims = changed,
            ClaimMove::Taken(conflict) => {
                return conflict
                    .holders
                    .iter()
                    .map(|it| it.name.to_string())
                    .collect();
            }
        }
        Vec::new()
    }

    fn before(claims: &Claims, host: &str) -> Vec<String> {
        let shares = claims.shares_before(&host.into(), &web());
        shares.iter().map(|(it, _)| it.name.to_string()).collect()
    }

    #[test]
    fn a_claim_is_made_whole_or_not_at_all() {
        let mut claims = Claims::default();
        let ceph = Resource::new("Ceph cluster", "x");
        assert!(claim(&mut claims, "a", &[(web(), None)]).is_empty());
        assert_eq!(
            claim(&mut claims, "b", &[(ceph.clone(), None), (web(), None)]),
            ["a"]
        );
        assert!(claim(&mut claims, "c", &[(ceph, None)]).is_empty());
        assert!(claim(&mut claims, "a", &[(web(), None)]).is_empty());
        assert_eq!(claims.before(&"c".into()).count(), 1);
    }

    #[test]
    fn shares_stand_side_by_side_but_not_beside_a_whole_claim() {
        let mut claims = Claims::default();
        for host in ["a", "b"] {
            assert!(claim(&mut claims, host, &[(web(), Some(1))]).is_empty());
        }
        assert_eq!(claim(&mut claims, "c", &[(web(), None)]), ["a", "b"]);
        let mut whole = Claims::default();
        claim(&mut whole, "old", &[(web(), None)]);
        assert_eq!(claim(&mut whole, "a", &[(web(), Some(1))]), ["old"]);
    }

    #[test]
    fn a_share_keeps_its_order_until_it_grows() {
        let mut claims = Claims::default();
        for host in ["a", "b", "a"] {
            claim(&mut claims, host, &[(web(), Some(1))]);
        }
        assert_eq!(
            [before(&claims, "a"), before(&claims, "b")],
            [vec![], vec!["a"]]
        );
        assert_eq!(before(&claims, "none"), ["a", "b"]);
        claim(&mut claims, "a", &[(web(), Some(2))]);
        assert_eq!(
            [before(&claims, "a"), before(&claims, "b")],
            [vec!["b"], vec![]]
        );
    }

    #[test]
    fn a_conflict_may_end_with_a_slot_or_after_the_drain_of_replicas() {
        let mut claims = Claims::default();
        claim(&mut claims, "a", &[(web(), Some(1))]);
        let of_cluster = Conflict::new(&web(), &claims.holders);
        let of_replicas = Conflict {
            replicas: 3,
            ..of_cluster.clone()
        };
        let ended =
            |claims: &Claims| [&of_cluster, &of_replicas].map(|it| it.may_have_ended(claims));
        assert_eq!(ended(&claims), [false, false]);
        assert_eq!(ended(&claims.with_drained(&"a".into())), [false, true]);
        assert_eq!(ended(&Claims::default()), [true, true]);
    }
}
