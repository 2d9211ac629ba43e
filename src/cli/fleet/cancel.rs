//! `rebootd cancel` for other hosts.

use super::command::FleetCommand;
use super::target::{Recipients, require_all};
use crate::cli::error::Error;
use crate::cli::fleet_args::Cancel;
use crate::cli::operator::{self, attribution};
use crate::policy::fleet::audit::ActKind;
use crate::policy::requests::Action;

impl FleetCommand {
    pub async fn cancel(&self, Cancel { target, force, why }: &Cancel) -> Result<(), Error> {
        let by = attribution(why.reason.as_deref())?;
        let inventory = self.fleet.inventory(None).await?;
        let unlisted = self.unlisted(target, &inventory.hosts).await?;
        let Recipients { hosts, left_out } = target.recipients(&inventory, &unlisted)?;
        let act = operator::act(
            ActKind::Cancel,
            target.for_log(&hosts),
            force.then(|| "--force".to_owned()),
            by,
        )?;
        self.send(&hosts, &act, &Action::Cancel { force: *force })
            .await?;
        let failed = self.report_answers(&hosts, &act.id).await?;
        require_all(
            failed + left_out,
            "may still reboot; `rebootd pause` stops any that has not committed",
        )
    }
}
