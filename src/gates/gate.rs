//! What a gate is, and what it may use.

use std::collections::BTreeSet;
use std::fmt::Display;

use async_trait::async_trait;

use crate::config::Config;
use crate::lock::{self, Etcd};
use crate::policy::gates::{Checkpoint, GateContext, GateScope};
use crate::policy::lock::{ClaimMove, Claims, Resource};
use crate::policy::notes::Notes;
use crate::policy::reason::first_of;
use crate::this_host;

/// A condition for a reboot. Most gates need only the first three methods.
///
/// A gate that its settings turn off is open, and its other methods do nothing.
#[async_trait(?Send)]
pub trait Gate {
    /// As `--skip-gate` and status spell it.
    fn name(&self) -> &str;

    fn scope(&self) -> GateScope;

    /// A gate that cannot be read is closed, so any error is a reason.
    async fn check(&self, input: &GateInput<'_>, checkpoint: Checkpoint) -> GateResult;

    /// Whether `check` takes a claim. It then runs even when it is waived, so that other holders
    /// keep clear.
    fn takes_claims(&self) -> bool {
        false
    }

    /// Whether a holder gains nothing by waiting for it, and should give its slot back at once.
    fn stays_closed_for_long(&self) -> bool {
        false
    }

    /// Returns when the closed gate may have opened, or within a minute. By default the gate is
    /// polled.
    async fn await_change(&self, _input: &GateInput<'_>) -> GateResult {
        Ok(())
    }

    /// Before the drain: notes what the methods below will need. It runs even if the gate is
    /// waived.
    async fn take_notes(&self, _input: &GateInput<'_>, _notes: &mut Notes) -> GateResult {
        Ok(())
    }

    /// Before the cordon: makes a change that the reboot needs. It must be safe to repeat.
    async fn prepare(&self, _config: &Config, _notes: &Notes) -> GateResult {
        Ok(())
    }

    /// After the reboot: the slot is kept until this succeeds. It is called again and again on one
    /// value.
    async fn check_recovery(&self, _config: &Config, _notes: &Notes) -> GateResult {
        Ok(())
    }

    /// Before the release, and after an abort: undoes `prepare`. It must be safe to repeat.
    async fn clean_up(&self, _config: &Config, _notes: &Notes) -> GateResult {
        Ok(())
    }

    /// Undoes a `prepare` that got no answer and has taken effect after `clean_up`. Says what it
    /// undid.
    async fn undo_late_preparation(&self, _config: &Config) -> Result<Option<String>, Closed> {
        Ok(None)
    }
}

/// Why a gate is closed.
#[derive(Debug)]
pub struct Closed(pub String);

impl<E: Display> From<E> for Closed {
    fn from(reason: E) -> Self {
        Self(format!("{reason:#}"))
    }
}

pub type GateResult = Result<(), Closed>;

/// Closed with the first of `reasons`, if there are any.
pub fn closed_by(reasons: impl Iterator<Item = String>) -> GateResult {
    first_of(reasons).map_or(Ok(()), |reason| Err(Closed(reason)))
}

#[derive(Clone, Copy)]
pub struct GateInput<'a> {
    pub config: &'a Config,
    pub etcd: &'a Etcd,
    pub run: &'a GateContext,
}

impl GateInput<'_> {
    /// Comes before a gate reads a shared resource, so that no other holder acts on the same
    /// reading.
    /// Returns every holder's claims, or none on a lock that has no claims.
    pub async fn claim(&self, resources: BTreeSet<Resource>) -> Result<Claims, Closed> {
        let Some((group, token)) = &self.run.slot else {
            return Ok(Claims::default());
        };
        let name = this_host::name(self.config).await;
        match lock::claim(self.etcd, group, name, token, resources).await? {
            (ClaimMove::Taken(resource, host), _) => Err(Closed(format!(
                "waiting for host {host}, which is rebooting and also runs a part of {resource}"
            ))),
            (_, claims) => Ok(claims),
        }
    }
}
