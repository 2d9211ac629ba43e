//! Commands on a group. They go straight to the lock, so they need no daemon.

use super::operator::{self, attribution};
use crate::cli::error::Error;
use crate::config::Config;
use crate::lock::Operator;
use crate::policy::fleet::audit::{ActKind, ActTarget};
use crate::policy::lock::{Pause, PauseScope};
use crate::policy::operator::Attribution;
use crate::sys::console::print_line;

pub struct GroupCommand {
    pub config: Config,
    pub operator: Operator,
    by: Attribution,
}

impl GroupCommand {
    pub fn new(config: Config, reason: Option<&str>) -> Result<Self, Error> {
        Ok(Self {
            by: attribution(reason)?,
            operator: Operator::new(&config),
            config,
        })
    }

    pub(super) async fn log(
        &self,
        kind: ActKind,
        target: ActTarget,
        detail: Option<String>,
    ) -> Result<(), Error> {
        let act = operator::act(kind, target, detail, self.by.clone())?;
        operator::log(&self.config, &self.operator.clients, &act).await;
        Ok(())
    }

    fn target(&self, all: bool) -> ActTarget {
        if all {
            ActTarget::All
        } else {
            ActTarget::Group(self.operator.group.name.clone())
        }
    }

    pub async fn pause(&self, all: bool) -> Result<(), Error> {
        let pause = Pause {
            reason: self.by.reason.clone(),
            by: self.by.by.clone(),
            since: self.by.time,
            ..Pause::default()
        };
        self.operator.set_pause(scope(all), Some(&pause)).await?;
        self.log(ActKind::Pause, self.target(all), None).await?;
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
        for holder in holders
            .iter()
            .filter(|holder| holder.committed && holder.maintenance.is_none())
        {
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
        self.log(ActKind::Resume, self.target(all), None).await?;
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
        let limit = max.map_or("default".to_owned(), |max| max.to_string());
        self.log(ActKind::SetMax, self.target(false), Some(limit))
            .await?;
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
