//! What a holder does in the lock beside holding its slot: it claims shared resources, such as a
//! workload or a Ceph cluster, and reports its progress. Only rebootd's own lock offers these.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use policy::ids::{GroupName, HostName, Token};
use policy::lock::{
    Claim, ClaimMove, Claimant, Claims, Group, Holder, NextHost, Progress, Record, Resource,
    StaleVersions,
};

use super::clients::{Clients, Stores};
use super::error::Error;
use super::store::Key;
use crate::sys::{store_clock, versioned};

type Records = BTreeMap<GroupName, Record>;

impl Clients {
    /// Tries to make `claim`. Returns the final decision, which is never `ClaimMove::Write`,
    /// and the claims of the hosts that still hold slots. On a lock with no claims it always
    /// succeeds.
    pub async fn claim(
        &self,
        group: &Group,
        name: HostName,
        token: &Token,
        claim: &Claim,
    ) -> Result<(ClaimMove, Claims), Error> {
        let Some(stores) = self.stores(group) else {
            return Ok((ClaimMove::Held, Claims::default()));
        };
        let me = Claimant {
            name,
            group: group.name.clone(),
            token: token.clone(),
            ..Claimant::default()
        };
        loop {
            let before = stores.shared.get(&Key::Claims).await?;
            let mut claims = before.decode()?.unwrap_or_default();
            drop_ended(&stores, &mut claims, Some(token)).await?;
            let changed = match claims.decide(&me, claim) {
                ClaimMove::Write(changed) => changed,
                done => return Ok((done, claims)),
            };
            let value = Some(versioned::encode(&changed)?);
            if (stores.shared.put(&Key::Claims, value, &before).await?).is_some() {
                return Ok((ClaimMove::Held, changed));
            }
        }
    }

    /// The claims of the hosts that hold slots, and the records of their groups.
    pub async fn claims(&self, group: &Group) -> Result<(Claims, Records), Error> {
        let Some(stores) = self.stores(group) else {
            return Ok(Default::default());
        };
        let mut claims = stores.shared.read(&Key::Claims).await?;
        let records = drop_ended(&stores, &mut claims, None).await?;
        Ok((claims, records))
    }

    /// Tells the other hosts of a drain. `drained` is the slot of a holder that has evicted all that it will.
    pub async fn note_evictions(
        &self,
        group: &Group,
        drained: Option<&Token>,
        unnoticed: &StaleVersions,
    ) -> Result<(), Error> {
        let Some(stores) = self.stores(group) else {
            return Ok(());
        };
        let note = |claims: Option<Claims>| {
            // The store may have lost the claims since this host made its own.
            let claims = claims.or_else(|| (!unnoticed.is_empty()).then(Claims::default))?;
            let is_noted = (unnoticed.iter())
                .all(|(workload, version)| claims.has_unnoticed_eviction(workload, version));
            // The note is repeated for as long as a status is stale, and each write wakes the waiting hosts.
            if is_noted && drained.is_none() {
                return Some(claims);
            }
            let claims = claims.with_unnoticed_evictions(unnoticed, store_clock::now());
            Some(drained.into_iter().fold(claims, Claims::with_drained))
        };
        stores.shared.update(&Key::Claims, note).await
    }

    /// Notes this waiting host as the next one for the resource, unless another goes before it.
    pub async fn note_next(
        &self,
        group: &Group,
        resource: &Resource,
        me: &NextHost,
    ) -> Result<(), Error> {
        let Some(stores) = self.stores(group) else {
            return Ok(());
        };
        let note =
            |claims: Option<Claims>| claims.map(|it| it.with_next(resource, me).unwrap_or(it));
        stores.shared.update(&Key::Claims, note).await
    }

    /// Returns the holders in the order in which they took their slots. The list is empty for a
    /// lock that does not record its holders' names.
    pub async fn named_holders(&self, group: &Group) -> Result<Vec<Holder>, Error> {
        match self.stores(group) {
            Some(stores) => Ok(stores.group.record_of(&group.name).await?.holders),
            None => Ok(Vec::new()),
        }
    }

    /// The first waiters, as far as the store lists them.
    pub async fn waiters(&self, group: &Group) -> Result<Vec<HostName>, Error> {
        match self.stores(group) {
            Some(stores) => Ok(stores.group.queue().await?.names),
            None => Ok(Vec::new()),
        }
    }

    /// The last report of each holder.
    pub async fn progress(&self, group: &Group) -> Result<BTreeMap<Token, Progress>, Error> {
        match self.stores(group) {
            Some(stores) => stores.group.progress().await,
            None => Ok(BTreeMap::new()),
        }
    }

    pub async fn publish_progress(
        &self,
        group: &Group,
        token: &Token,
        progress: &Progress,
    ) -> Result<(), Error> {
        match self.stores(group) {
            Some(stores) => stores.group.publish(token, progress).await,
            None => Ok(()),
        }
    }
}

/// Drops the claims of other hosts that no longer hold a slot. A freed token returns to its group's
/// record only if the store loses data, so this stays correct however late the result is written.
async fn drop_ended(
    stores: &Stores,
    claims: &mut Claims,
    own: Option<&Token>,
) -> Result<Records, Error> {
    let is_own = |claimant: &Claimant| own == Some(&claimant.token);
    let mut records = Records::new();
    for other in claims.holders.iter().filter(|it| !is_own(it)) {
        if let Entry::Vacant(entry) = records.entry(other.group.clone()) {
            entry.insert(stores.group.record_of(&other.group).await?);
        }
    }
    let has_slot = |it: &Claimant| records[&it.group].holder(&it.token).is_some();
    claims.holders.retain(|it| is_own(it) || has_slot(it));
    Ok(records)
}
