//! `rebootd unlock`: frees another host's slot, and undoes what a dead host has left on its Node.

use std::time::Duration;

use policy::cordon::{self, CHANGE_RECORD, ChangeRecord, INVENTORY, Marks, PHASE};
use policy::fleet::audit::{ActKind, ActTarget};
use policy::ids::HostName;
use policy::lock::{Backend, Holder, Record};
use policy::phase::Phase;
use policy::reason::shell_word;
use tokio::time::timeout;

use super::group::GroupCommand;
use super::known_groups::require_known;
use super::operator::confirms;
use crate::cli::error::Error;
use crate::fleet::{Fleet, group_in};
use crate::forecast::GateReader;
use crate::gates::GateSet;
use crate::lock::{FleetLock, GroupClient, kured};
use crate::sys::clock::within;
use crate::sys::console::print_line;
use crate::{kubernetes, this_host};

const GATES_TIMEOUT: Duration = Duration::from_secs(10);

impl GroupCommand {
    /// With `searches_all`, a host that holds no slot in this group is looked for in the others.
    pub async fn unlock(
        mut self,
        host: &str,
        force: bool,
        searches_all: bool,
    ) -> Result<(), Error> {
        if !self.group_client.group.backend.is_readable() {
            return self.unlock_on_fleet_lock(host, force).await;
        }
        if !searches_all {
            require_known(&self.config, &self.group_client).await?;
        } else if let Some(group_client) = self.other_group_of(host).await? {
            self.group_client = group_client;
        }
        let record = self.group_client.view().await?.record;
        let found = self.find(&record, host);
        if found.is_err() && force && self.holds_no_slot(host).await? {
            let removed = kured::release_leftover(&self.config, &host.into()).await;
            if removed.map_err(|error| Error::Refused(format!("{error:#}")))? {
                print_line(&format!(
                    "{host} held no slot, and is now removed from kured's lock"
                ));
                return Ok(());
            }
            if self.clean_up_after_earlier_unlock(&host.into()).await? {
                return Ok(());
            }
        }
        let holder = found?;
        let has = if holder.is_tokenless() {
            "may have"
        } else {
            "has"
        };
        let warning = match &holder.maintenance {
            Some(maintenance) => format!("{} is in {maintenance}", holder.name),
            None => format!(
                "{} {has} committed to its reboot, and may be down or about to be",
                holder.name
            ),
        };
        let may_be_down = force || (holder.committed && confirm(&warning));
        if (holder.committed && !may_be_down)
            || !self.group_client.free(&holder, may_be_down).await?
        {
            return Err(unconfirmed(&warning));
        }
        print_line(&format!(
            "freed the slot of {} in group {}",
            holder.name, self.group_client.group.name
        ));
        let target = ActTarget::hosts([&holder.name].into_iter());
        self.log(
            ActKind::Unlock,
            target,
            may_be_down.then(|| "--force".to_owned()),
        )
        .await?;
        // The slot is free by now, so a server that is down must not hold the command up.
        let cleaned = timeout(GATES_TIMEOUT, self.clean_up_if_dead(&holder)).await;
        if cleaned != Ok(true) {
            print_line(&self.left_behind(&holder));
        }
        let _ = timeout(GATES_TIMEOUT, self.name_gates_closed_by(&holder)).await;
        let _ = timeout(GATES_TIMEOUT, self.undo_surges_of(&holder)).await;
        let in_kured = kured::release_for(&self.config, &holder).await;
        in_kured.map_err(|error| Error::Refused(format!("{error:#}")))
    }

    /// The other group in which the host holds a slot. `None` if it holds one in this group, or none.
    async fn other_group_of(&self, host: &str) -> Result<Option<GroupClient>, Error> {
        let has_it = async |group_client: &GroupClient| {
            let holders = group_client.view().await?.record.holders;
            Ok::<_, Error>(holders.iter().any(|holder| is_named(holder, host)))
        };
        if has_it(&self.group_client).await? {
            return Ok(None);
        }
        let mut found = Vec::new();
        for group_client in self.group_client.for_every_group().await? {
            if has_it(&group_client).await? {
                found.push(group_client);
            }
        }
        if found.len() > 1 {
            let groups: Vec<_> = found.iter().map(|it| &*it.group.name).collect();
            return Err(Error::Refused(format!(
                "{host} holds a slot in each of the groups {}; choose one with --group",
                groups.join(", ")
            )));
        }
        Ok(found.pop())
    }

    /// For a Node whose host holds no slot. Returns whether it had anything of rebootd's.
    async fn clean_up_after_earlier_unlock(&self, name: &HostName) -> Result<bool, Error> {
        let read = this_host::other_node(&self.config, name, None);
        let node = timeout(GATES_TIMEOUT, read)
            .await
            .ok()
            .and_then(|it| it.ok()?);
        let Some(node) = node.filter(|it| ChangeRecord::on(it).is_some()) else {
            return Ok(false);
        };
        let refused = |why: &str| {
            Error::Refused(format!(
                "{name} holds no slot, and its Node is left as it is, as {why}"
            ))
        };
        let listing = node.annotations.get(INVENTORY);
        let group = listing.and_then(|it| group_in(it, &self.group_client.group.prefix));
        let group =
            group.ok_or_else(|| refused("it does not show that its host uses this lock"))?;
        let fleet = Fleet::open(&self.config, &self.group_client.clients)?;
        let hosts = fleet.inventory(Some(&group)).await?.hosts;
        // A host that only waits for a slot, even for a maintenance, has not changed its Node yet.
        let under_way = hosts.iter().filter(|it| it.status.phase > Phase::Queued);
        for host in under_way.filter(|it| it.name == *name) {
            if host.status.maintenance.is_some() {
                return Err(refused(
                    "it is in maintenance; end that, or `rebootd forget` the host",
                ));
            } else if node.ready && !host.is_stopped {
                return Err(refused(
                    "its daemon runs; `rebootd cancel --force` ends its reboot",
                ));
            }
        }
        let target = ActTarget::hosts([name].into_iter());
        let cleaned = within(GATES_TIMEOUT, async { Ok(self.clean_up_node(name).await?) }).await;
        cleaned.map_err(|error| refused(&format!("{error:#}")))?;
        self.log(
            ActKind::Unlock,
            target,
            Some("--force, to clean up its Node".to_owned()),
        )
        .await?;
        Ok(true)
    }

    /// A host that is alive undoes its own changes, once it is healthy. One in maintenance may be off on purpose.
    async fn clean_up_if_dead(&self, holder: &Holder) -> bool {
        let node = this_host::node_of(&self.config, holder).await;
        node.is_some_and(|it| !it.ready)
            && holder.maintenance.is_none()
            && self.clean_up_node(&holder.name).await.unwrap_or(false)
    }

    /// Lifts rebootd's cordon and removes its marks, which keep autoscalers and repair controllers from
    /// replacing the Node. Returns whether it had any.
    async fn clean_up_node(&self, name: &HostName) -> Result<bool, kubernetes::Error> {
        let api = this_host::cluster_api(&self.config)
            .await?
            .for_node(name.clone());
        loop {
            let node = api.node().await?;
            if ChangeRecord::on(&node).is_none() {
                return Ok(false);
            }
            let mut patch = cordon::unmark(&node, &Marks::new());
            patch.annotations.insert(PHASE.to_owned(), None);
            if api.patch(&patch).await? {
                api.set_taint(false).await?;
                print_line(&format!(
                    "removed rebootd's cordon and marks from Node {name}, so autoscalers and repair may replace it"
                ));
                return Ok(true);
            }
        }
    }

    fn left_behind(&self, holder: &Holder) -> String {
        if holder.is_tokenless() {
            return format!(
                "If it runs rebootd, its Node may be left cordoned, with the annotation {CHANGE_RECORD}."
            );
        }
        if !holder.kubernetes {
            return "It is no Kubernetes node, so it left no cordon behind.".to_owned();
        }
        let how = match self.group_client.group.backend {
            Backend::Kubernetes => "an administrator's kubeconfig",
            _ => "an administrator's kubeconfig in gates.kubeconfig",
        };
        format!(
            "The host lifts its cordon once it is healthy. If it is gone for good, run `rebootd unlock {} --force` again with {how}, so that autoscalers and repair may replace its Node.",
            shell_word(&holder.name)
        )
    }

    /// A holder that has failed during its drain may have left Deployments with an extra replica. If these
    /// credentials cannot restore them, the next node that drains does.
    async fn undo_surges_of(&self, holder: &Holder) -> Option<()> {
        if !holder.kubernetes || holder.committed {
            return None;
        }
        let api = this_host::cluster_api(&self.config).await.ok()?;
        for objects in api.raised().await.ok()?.remove(&holder.token)? {
            for write in api.undo_surge(&objects, &holder.token).await.ok()? {
                print_line(&write.to_string());
            }
        }
        Some(())
    }

    /// A free slot is of no use while the Node of the host that had it closes a gate.
    async fn name_gates_closed_by(&self, holder: &Holder) {
        let config = &self.config;
        let node = this_host::node_of(config, holder).await;
        let Some(node) = node.filter(|node| !node.ready || node.cordoned) else {
            return;
        };
        let state = if node.ready { "cordoned" } else { "not ready" };
        print_line(&format!(
            "Its Node is {state}, so it counts as out for the gate `nodes` until it is back, or \
             until `kubectl delete node {}`.",
            shell_word(&holder.name)
        ));
        // A workstation does not know the hosts' gates.
        if config.is_workstation {
            return;
        }
        let reader = GateReader::new(config).await;
        let gates = GateSet::new(config);
        let denials = gates
            .check_each(&reader.input())
            .await
            .into_iter()
            .filter_map(Result::err);
        for denial in denials.filter(|denial| !denial.gate.scope().is_local) {
            print_line(&format!("On this host, {denial}"));
        }
    }

    /// kured's lock spans all groups, so every one must be without that host.
    async fn holds_no_slot(&self, host: &str) -> Result<bool, Error> {
        for group_client in self.group_client.for_every_group().await? {
            let holders = group_client.view().await?.record.holders;
            if holders.iter().any(|it| *it.name == *host) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A FleetLock server cannot list its holders, so `host` must be the host's FleetLock ID.
    async fn unlock_on_fleet_lock(&self, host: &str, force: bool) -> Result<(), Error> {
        let warning = format!("FleetLock cannot say whether {host} holds a slot, or is rebooting");
        if !force && !confirm(&warning) {
            return Err(unconfirmed(&warning));
        }
        let group = &self.group_client.group.name;
        FleetLock {
            settings: &self.config.fleet_lock,
            group,
            id: host.to_owned(),
        }
        .unlock()
        .await?;
        print_line(&format!(
            "the FleetLock ID {host} holds no slot in group {group} now"
        ));
        Ok(())
    }

    fn find(&self, record: &Record, host: &str) -> Result<Holder, Error> {
        let describe = |holder: &Holder| format!("{} (boot {})", holder.name, holder.boot);
        let holders: Vec<_> = record.holders.iter().map(describe).collect();
        let holders = holders.join(", ");
        let group = &self.group_client.group.name;
        let named = record.holders.iter().filter(|it| is_named(it, host));
        Err(Error::Refused(match named.collect::<Vec<_>>()[..] {
            [holder] => return Ok(holder.clone()),
            [] if holders.is_empty() => {
                format!("{host} holds no slot in group {group}, and nor does any other host")
            }
            [] => format!("{host} holds no slot in group {group}; its holders are {holders}"),
            _ => {
                format!("{host} names several slots; give the name or boot ID of one of {holders}")
            }
        }))
    }
}

fn is_named(holder: &Holder, wanted: &str) -> bool {
    let names = [&*holder.name, &*holder.id, &*holder.boot];
    names.iter().any(|name| name.eq_ignore_ascii_case(wanted))
}

fn confirm(warning: &str) -> bool {
    confirms(&format!("{warning}. Free its slot?"))
}

fn unconfirmed(warning: &str) -> Error {
    Error::Refused(format!(
        "{warning}; pass --force to let the next host go all the same"
    ))
}
