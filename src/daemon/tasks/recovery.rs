//! Notes what a reboot will disturb beyond the Node, and waits for that to recover.

use std::time::Duration;

use crate::daemon::job::EventSender;
use crate::daemon::worker::{Failure, Worker};
use crate::gates::{self, Closed, ceph, partition, quorum};
use crate::host::identity;
use crate::host::update_engine::{self, Update};
use crate::kubernetes::NodeApi;
use crate::policy::gates::{Gate, GateContext};
use crate::policy::lifecycle::{Event, NoticeKind, Verdict};
use crate::policy::node::LocalReplicas;
use crate::policy::notes::Notes;
use crate::sys::clock;
use crate::this_host;

/// Twice the time for which a `ceph` command tries to reach a monitor, should it outlive its wrapper.
const LATEST_NOOUT: Duration = Duration::from_mins(10);
const NOOUT_SLOWDOWN: u32 = 5;

impl Worker {
    pub(super) async fn take_notes(&self, gate_context: &GateContext) -> Result<Notes, Failure> {
        let (config, mut notes) = (&self.config, Notes::default());
        if let Some(update) = self.read_update(gate_context).await? {
            notes.outgoing_version = outgoing_version(&update)?;
        }
        notes.checks_partition = partition::applies(config) && !gate_context.waives(Gate::Partition);
        if config.gates.ceph.is_enabled() {
            match ceph::take_notes(config).await {
                Ok((ceph, sets_noout)) => (notes.ceph, notes.sets_noout) = (Some(ceph), sets_noout),
                Err(_) if gate_context.waives(Gate::Ceph) => {}
                Err(Closed(why)) => return Err(why.into()),
            }
        }
        notes.in_quorum =
            config.gates.quorum.clusters(&config.etcd).next().is_some() && !gate_context.waives(Gate::Quorum);
        Ok(notes)
    }

    /// At the last check.
    pub(super) async fn note_version_again(
        &self,
        gate_context: &GateContext,
        events: &EventSender,
    ) -> Result<(), Failure> {
        if let Some(update) = self.read_update(gate_context).await? {
            events.send(Event::OutgoingVersion(outgoing_version(&update)?));
        }
        Ok(())
    }

    /// `None` if no rollback is to be looked for, or no engine says what is staged.
    async fn read_update(&self, gate_context: &GateContext) -> Result<Option<Update>, String> {
        if !self.config.health.halt_on_rollback {
            return Ok(None);
        }
        update_engine::update()
            .await
            .or_else(|error| if gate_context.waives(Gate::Engine) { Ok(None) } else { Err(error) })
    }

    /// Ceph has no conditional write, so a command that got no answer cannot be fenced off. It is undone instead.
    pub(super) async fn clear_late_noout(&self, events: &EventSender) {
        let until = clock::now() + LATEST_NOOUT;
        loop {
            let is_last_look = clock::now() >= until;
            match ceph::clear_noout_if_set(&self.config).await {
                Ok(true) => events.notify(NoticeKind::Repaired, "cleared a noout that Ceph applied late".to_owned()),
                Ok(false) if is_last_look => return events.send(Event::PreparationSettled),
                Ok(false) | Err(_) => {}
            }
            tokio::time::sleep(self.config.gates.interval * NOOUT_SLOWDOWN).await;
        }
    }

    pub(super) async fn rejoin(&self, notes: &Notes, waiting: impl Fn(String)) -> Verdict {
        let mut recovery = ceph::Recovery::default();
        let read = async || {
            if notes.checks_partition {
                partition::read(&self.config).await?;
            }
            if notes.in_quorum {
                quorum::rejoined(&self.config).await?;
            }
            let Some(notes) = &notes.ceph else { return Ok(()) };
            if self.config.gates.ceph.rook_namespace.is_some() && self.is_kept_cordoned().await? {
                return Ok(());
            }
            recovery.read(&self.config, notes).await.map_err(|Closed(why)| Closed(format!("waiting for Ceph: {why}")))
        };
        self.poll(read, waiting).await
    }

    pub(super) async fn await_workloads(&self, shares: &[LocalReplicas], waiting: impl Fn(String)) -> Verdict {
        let read = async || {
            if self.is_kept_cordoned().await? {
                Ok(())
            } else {
                gates::workloads::recovered(&self.config, shares).await
            }
        };
        self.poll(read, waiting).await
    }

    /// By an administrator, as rebootd's own cordon is lifted by now. No pod can come back then.
    async fn is_kept_cordoned(&self) -> Result<bool, Closed> {
        let Some(node) = this_host::node(&self.config).await? else { return Ok(false) };
        Ok(NodeApi::connect(&node).await?.node().await?.cordoned)
    }
}

/// An update to the same version is a reinstall, and no rollback could be told from it.
fn outgoing_version(update: &Update) -> Result<Option<String>, identity::Error> {
    let Update::Staged(incoming) = update else { return Ok(None) };
    Ok(identity::os_version()?.filter(|running| running != incoming))
}
