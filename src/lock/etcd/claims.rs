//! Reads and updates the etcd key that holds the claims of all groups. A claim reserves a shared
//! resource, such as a workload or a Ceph cluster, for one slot holder.

use etcd_client::{Compare, CompareOp, Txn, TxnOp};

use super::keys::Keys;
use super::semaphore::Semaphore;
use super::semaphore::decode;
use crate::lock::error::Error;
use crate::policy::lock::{ClaimMove, Claimant, Claims, Group, Record};
use crate::sys::versioned;

impl Semaphore {
    /// Tries to claim the resources of `me`. Returns the final decision, which is never
    /// `ClaimMove::Write`, and the claims of the hosts that still hold slots.
    pub async fn claim(&self, group: &Group, me: &Claimant) -> Result<(ClaimMove, Claims), Error> {
        let key = &*self.keys.claims;
        loop {
            let (_, [entry]) = self.get(vec![TxnOp::get(key, None)]).await?;
            let mut claims: Claims = entry.as_ref().map(decode).transpose()?.unwrap_or_default();
            // Drop the claims of hosts that no longer hold a slot. A token that has left its
            // group's record never returns, so this is correct however late the write applies.
            for claimant in std::mem::take(&mut claims.holders) {
                let record = Keys::of(&Group {
                    name: claimant.group.clone(),
                    ..group.clone()
                })
                .record;
                let (_, [record]) = self.get(vec![TxnOp::get(record, None)]).await?;
                let record: Record = record.as_ref().map(decode).transpose()?.unwrap_or_default();
                if claimant.token == me.token || record.holder(&claimant.token).is_some() {
                    claims.holders.push(claimant);
                }
            }
            let changed = match claims.decide(me) {
                ClaimMove::Write(changed) => changed,
                done => return Ok((done, claims)),
            };
            let unchanged = Compare::mod_revision(
                key,
                CompareOp::Equal,
                entry.map_or(0, |entry| entry.mod_revision()),
            );
            let txn = Txn::new().when([unchanged]).and_then([TxnOp::put(
                key,
                versioned::encode(&changed)?,
                None,
            )]);
            self.send(txn).await?;
        }
    }
}
