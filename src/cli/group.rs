//! Commands on a group. They go straight to the lock, so they need no daemon.

use crate::cli::error::Error;
use crate::config::Config;
use crate::host::identity;
use crate::lock::Operator;
use crate::policy::lock::{Pause, PauseScope};
use crate::sys::console::print_line;

/// The limit for a pause's reason, which every waiter reads and shows on one line.
const MAX_REASON_LENGTH: usize = 500;

pub struct GroupCommand {
    pub config: Config,
    pub operator: Operator,
}

impl GroupCommand {
    pub fn new(config: Config) -> Self {
        Self {
            operator: Operator::new(&config),
            config,
        }
    }

    pub async fn pause(&self, reason: Option<String>, all: bool) -> Result<(), Error> {
        if reason
            .as_ref()
            .is_some_and(|reason| reason.chars().count() > MAX_REASON_LENGTH)
        {
            return Err(Error::Refused(format!(
                "--reason is longer than {MAX_REASON_LENGTH} characters"
            )));
        }
        let user = ["SUDO_USER", "USER"]
            .into_iter()
            .find_map(|name| std::env::var(name).ok());
        let by = user.map(|user| format!("{user}@")).unwrap_or_default() + &identity::host_name();
        let pause = Pause {
            reason,
            by,
            since: jiff::Timestamp::now(),
            ..Pause::default()
        };
        self.operator.set_pause(scope(all), Some(&pause)).await?;
        print_line(&if all {
            "every group is paused".to_owned()
        } else {
            format!("group {} is paused", self.operator.group.name)
        });
        let mut holders = Vec::new();
        if all {
            for operator in self.operator.for_every_group().await? {
                holders.extend(operator.view().await?.record.holders);
            }
        } else {
            holders = self.operator.view().await?.record.holders;
        }
        for holder in holders.iter().filter(|holder| holder.committed) {
            let has = if holder.is_tokenless() {
                "may have"
            } else {
                "had"
            };
            print_line(&format!(
                "{} {has} already committed, and finishes its reboot",
                holder.name
            ));
        }
        Ok(())
    }

    pub async fn resume(&self, all: bool) -> Result<(), Error> {
        self.operator.set_pause(scope(all), None).await?;
        let view = self.operator.view().await?;
        let name = &self.operator.group.name;
        print_line(&match (&view.record.pause, &view.fleet_pause) {
            (Some(pause), _) => {
                format!("the pause of every group is lifted, but group {name} is itself {pause}")
            }
            (_, Some(pause)) => {
                format!("every group is still {pause}; `rebootd resume --all` lifts that")
            }
            _ if self.operator.limit(&view) == 0 => {
                format!("group {name} is not paused, but its limit is 0")
            }
            _ if all => "the pause of every group is lifted".to_owned(),
            _ => format!(
                "group {name} is resumed, with a limit of {}",
                self.operator.limit(&view)
            ),
        });
        Ok(())
    }

    pub async fn set_max(&self, max: Option<u32>) -> Result<(), Error> {
        self.operator.set_max(max).await?;
        let group = &self.operator.group;
        print_line(
            &match max.or(group.backend.has_v2().then_some(self.config.lock.max)) {
                Some(max) => format!("the limit of group {} is {max}", group.name),
                None => format!(
                    "the limit of group {} follows its hosts' lock.max",
                    group.name
                ),
            },
        );
        Ok(())
    }
}

fn scope(all: bool) -> PauseScope {
    if all {
        PauseScope::Fleet
    } else {
        PauseScope::Group
    }
}
