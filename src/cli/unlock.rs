//! `rebootd unlock`: frees another host's slot, and says what that host left behind.

use super::group::GroupCommand;
use super::operator::confirms;
use crate::cli::error::Error;
use crate::lock::{FleetLock, kured};
use crate::policy::cordon::{AUTOSCALER_MARKS, CHANGE_RECORD, PHASE};
use crate::policy::fleet::audit::{ActKind, ActTarget};
use crate::policy::lock::{Holder, Record};
use crate::sys::console::print_line;

impl GroupCommand {
    pub async fn unlock(&self, host: &str, force: bool) -> Result<(), Error> {
        if !self.operator.group.backend.is_readable() {
            return self.unlock_on_fleet_lock(host, force).await;
        }
        let record = self.operator.view().await?.record;
        let found = self.find(&record, host);
        if found.is_err() && force && self.holds_no_slot(host).await? {
            let removed = kured::release_leftover(&self.config, &host.into()).await;
            if removed.map_err(|error| Error::Refused(format!("{error:#}")))? {
                print_line(&format!(
                    "{host} held no slot, and is now removed from kured's lock"
                ));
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
        if (holder.committed && !may_be_down) || !self.operator.free(&holder, may_be_down).await? {
            return Err(unconfirmed(&warning));
        }
        print_line(&format!(
            "freed the slot of {} in group {}",
            holder.name, self.operator.group.name
        ));
        let target = ActTarget::hosts([&holder.name].into_iter());
        self.log(
            ActKind::Unlock,
            target,
            may_be_down.then(|| "--force".to_owned()),
        )
        .await?;
        left_behind(&holder).lines().for_each(print_line);
        let in_kured = kured::release_for(&self.config, &holder).await;
        in_kured.map_err(|error| Error::Refused(format!("{error:#}")))
    }

    /// kured's lock spans all groups, so every one must be without that host.
    async fn holds_no_slot(&self, host: &str) -> Result<bool, Error> {
        for operator in self.operator.for_every_group().await? {
            if operator
                .view()
                .await?
                .record
                .holders
                .iter()
                .any(|it| *it.name == *host)
            {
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
        let group = &self.operator.group.name;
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
        let is_named = |holder: &&Holder| {
            [&*holder.name, &*holder.id, &*holder.boot]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(host))
        };
        let describe = |holder: &Holder| format!("{} (boot {})", holder.name, holder.boot);
        let holders = record
            .holders
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join(", ");
        let group = &self.operator.group.name;
        Err(Error::Refused(
            match record
                .holders
                .iter()
                .filter(is_named)
                .collect::<Vec<_>>()
                .as_slice()
            {
                [holder] => return Ok((*holder).clone()),
                [] if holders.is_empty() => {
                    format!("{host} holds no slot in group {group}, and nor does any other host")
                }
                [] => format!("{host} holds no slot in group {group}; its holders are {holders}"),
                _ => format!(
                    "{host} names several slots; give the name or boot ID of one of {holders}"
                ),
            },
        ))
    }
}

fn confirm(warning: &str) -> bool {
    confirms(&format!("{warning}. Free its slot?"))
}

fn unconfirmed(warning: &str) -> Error {
    Error::Refused(format!(
        "{warning}; pass --force to let the next host go all the same"
    ))
}

fn left_behind(holder: &Holder) -> String {
    if holder.is_tokenless() {
        return format!(
            "If it runs rebootd, its Node may be left cordoned, with the annotation \
             {CHANGE_RECORD}."
        );
    }
    if !holder.kubernetes {
        return "It is no Kubernetes node, so it left nothing else behind.".to_owned();
    }
    let node = shell_word(&holder.name);
    let marks = AUTOSCALER_MARKS.join("- ");
    format!(
        "Its Node may be left cordoned, with the annotation {CHANGE_RECORD} and marks that keep \
         autoscalers off it.\nIf the host comes back, rebootd clears them once the Node is Ready. \
         If not, read that annotation:\n  kubectl get node {node} -o \
         jsonpath='{{.metadata.annotations.{CHANGE_RECORD}}}'\nWhere that says \"cordon\":true, \
         the cordon is rebootd's:\n  kubectl uncordon {node}\nIt lists the \"labels\" and \
         \"annotations\" that rebootd set. Give each back what it \"was\", or remove it if that \
         is null:\n  kubectl label node {node} LABEL-\n  kubectl annotate node {node} {marks}-\n\
         Then remove rebootd's own annotations:\n  kubectl annotate node {node} {CHANGE_RECORD}- \
         {PHASE}-"
    )
}

/// Makes a name safe for a shell, as it comes from the lock and people paste the commands that hold
/// it.
fn shell_word(name: &str) -> String {
    name.chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() || "-.".contains(c) {
                c
            } else {
                '_'
            }
        })
        .collect()
}
