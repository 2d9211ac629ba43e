//! Checks the inventory, the rights to requests, and the groups that a rollout waits for.

use super::Findings;
use crate::config::Config;
use crate::fleet::{Fleet, host_key};
use crate::host::identity;
use crate::lock::{Clients, Error};
use crate::this_host;

const ROLES: &str = "give hosts the roles of docs/security.md";

impl Findings {
    pub(super) async fn fleet(&mut self, config: &Config) {
        let Ok(fleet) = Fleet::open(config, &Clients::new(config)) else {
            return;
        };
        let accepts = config.fleet.accept_requests;
        match self.requests(config, &fleet).await {
            Err(error) if accepts => {
                self.fail("requests", format!("cannot be read: {error}"), ROLES);
            }
            _ => {}
        }
        if !config.rollout.is_enabled() {
            return;
        }
        let earlier = async {
            fleet.approvals(&config.group().name).await?;
            fleet.earlier_groups(config).await
        };
        match earlier.await {
            Ok(groups) => self.ok(
                "rollout",
                format!("{} group(s) go before this one", groups.len()),
            ),
            Err(error) => self.fail(
                "rollout",
                error,
                "correct rollout.after, here or in those groups",
            ),
        }
    }

    async fn requests(&mut self, config: &Config, fleet: &Fleet) -> Result<(), Error> {
        // Even a host that obeys no requests is a danger to others that do.
        if !config.fleet.accept_requests && fleet.recent_requests().await?.requests.is_empty() {
            return Ok(());
        }
        let key = host_key(
            &identity::host_id().unwrap_or_default(),
            &this_host::name(config).await,
        );
        fleet.inbox(&key).await?;
        if fleet.may_write_inbox(&key).await? {
            let danger =
                "this host's own credentials can write requests, and so reboot other hosts";
            self.warn("requests", danger, ROLES);
        } else {
            self.ok(
                "requests",
                "this host may read them, and may not write them",
            );
        }
        Ok(())
    }
}
