//! rebootd's own semaphore on etcd v3. `docs/architecture.md` describes its keys.

mod claims;
pub mod connection;
pub mod keys;
mod members;
mod progress;
mod queue;
mod queue_memory;
pub mod semaphore;
mod watch;

use std::collections::BTreeSet;

pub use self::connection::Etcd;
pub use self::members::Membership;
pub use self::semaphore::Semaphore;
use super::error::Error;
use super::store::GroupStore;
use crate::policy::ids::{HostName, Token};
use crate::policy::lock::{
    ClaimMove, Claimant, Claims, Group, Holder, Progress, Resource, Revision, View, Wake, Write,
};

impl GroupStore for Semaphore {
    async fn read(&self, waiter: Option<&Holder>) -> Result<View, Error> {
        self.read(waiter).await
    }

    async fn read_past(&self, revision: Revision) -> Result<Option<View>, Error> {
        self.read_past(revision).await
    }

    async fn swap(
        &self,
        write: &Write,
        writer: Option<&Holder>,
    ) -> Result<Option<Revision>, Error> {
        self.write_at(write, writer).await
    }

    async fn join_queue(&self, me: &Holder) -> Result<(), Error> {
        self.join_queue(me).await
    }

    async fn watch(&self, me: &Holder, view: &View, wake: &Wake) -> Result<(), Error> {
        self.wait(me, view, wake).await
    }
}

/// Claims shared resources for a holder. On a lock that does not support claims, this always
/// succeeds.
pub async fn claim(
    etcd: &Etcd,
    group: &Group,
    name: HostName,
    token: &Token,
    resources: BTreeSet<Resource>,
) -> Result<(ClaimMove, Claims), Error> {
    if !group.backend.names_its_holders() {
        return Ok((ClaimMove::Held, Claims::default()));
    }
    let me = Claimant {
        name,
        group: group.name.clone(),
        token: token.clone(),
        resources,
        ..Claimant::default()
    };
    Semaphore::new(etcd, group).claim(group, &me).await
}

/// Returns the holders in the order in which they took their slots. The list is empty for a lock
/// that does not record its holders' names.
pub async fn named_holders(etcd: &Etcd, group: &Group) -> Result<Vec<Holder>, Error> {
    if !group.backend.names_its_holders() {
        return Ok(Vec::new());
    }
    Ok(Semaphore::new(etcd, group).read(None).await?.record.holders)
}

pub async fn publish_progress(
    etcd: &Etcd,
    group: &Group,
    token: &Token,
    progress: &Progress,
) -> Result<(), Error> {
    Semaphore::new(etcd, group).publish(token, progress).await
}
