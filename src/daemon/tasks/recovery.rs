//! Notes what a reboot will disturb beyond the Node, and waits for that to recover.

use crate::cluster::NodeApi;
use crate::daemon::worker::{Failure, Worker};
use crate::gates::{self, Closed, ceph, quorum};
use crate::host::{identity, update_engine};
use crate::policy::gates::{Gate, Pass};
use crate::policy::lifecycle::{Notes, Verdict};
use crate::policy::node::Share;
use crate::this_host;

impl Worker {
    pub(super) async fn take_notes(&self, pass: &Pass) -> Result<Notes, Failure> {
        let (config, mut notes) = (&self.config, Notes::default());
        if config.health.halt_on_rollback
            && let Some(incoming) = update_engine::staged_version()
                .await
                .map_err(|error| format!("cannot ask update_engine for the new version: {error}"))?
        {
            // An update to the same version is a reinstall, and no rollback could be told from it.
            notes.outgoing_version = identity::os_version()?.filter(|running| *running != incoming);
        }
        if config.gates.ceph.is_enabled() {
            match ceph::take_notes(config).await {
                Ok((ceph, sets_noout)) => (notes.ceph, notes.sets_noout) = (Some(ceph), sets_noout),
                Err(_) if pass.waives(Gate::Ceph) => {}
                Err(Closed(why)) => return Err(why.into()),
            }
        }
        notes.in_quorum = config.gates.quorum.clusters(&config.etcd).next().is_some() && !pass.waives(Gate::Quorum);
        Ok(notes)
    }

    pub(super) async fn rejoin(&self, notes: &Notes, waiting: impl Fn(String)) -> Verdict {
        let mut recovery = ceph::Recovery::default();
        let read = async || {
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

    pub(super) async fn await_workloads(&self, shares: &[Share], waiting: impl Fn(String)) -> Verdict {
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
