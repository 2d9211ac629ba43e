//! Commands on a group. They go straight to etcd, so they need no daemon.

use super::{Error, say};
use crate::config::Config;
use crate::host::identity;
use crate::lock::{Etcd, Semaphore};
use crate::policy::ids::GroupName;
use crate::policy::lock::{Pause, Record, View};

pub struct GroupCommand {
    pub name: GroupName,
    pub semaphore: Semaphore,
}

impl GroupCommand {
    pub fn new(config: Config) -> Self {
        let group = config.group();
        Self { semaphore: Semaphore::new(&Etcd::new(config.etcd), &group), name: group.name }
    }

    pub async fn pause(&self, reason: Option<String>, all: bool) -> Result<(), Error> {
        let user = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
        let by = user.map(|user| format!("{user}@")).unwrap_or_default() + &identity::host_name();
        let pause = Pause { reason, by, since: jiff::Timestamp::now(), ..Pause::default() };
        let view = self.set_pause(Some(pause), all).await?;
        say(&if all { "every group is paused".to_owned() } else { format!("group {} is paused", self.name) });
        for holder in view.record.holders.iter().filter(|holder| holder.committed) {
            say(&format!("{} had already committed, and finishes its reboot", holder.name));
        }
        Ok(())
    }

    pub async fn resume(&self, all: bool) -> Result<(), Error> {
        let view = self.set_pause(None, all).await?;
        let name = &self.name;
        say(&match (&view.record.pause, &view.fleet_pause) {
            (Some(pause), _) => format!("the pause of every group is lifted, but group {name} is itself {pause}"),
            (_, Some(pause)) => format!("every group is still {pause}; `rebootd resume --all` lifts that"),
            _ if all => "the pause of every group is lifted".to_owned(),
            _ => format!("group {name} is resumed"),
        });
        Ok(())
    }

    async fn set_pause(&self, pause: Option<Pause>, all: bool) -> Result<View, Error> {
        if !all {
            return self.update(|record| Ok(Record { pause: pause.clone(), ..record })).await;
        }
        while !self.semaphore.write_fleet_pause(pause.as_ref(), &self.semaphore.read(None).await?).await? {}
        Ok(self.semaphore.read(None).await?)
    }

    pub async fn set_max(&self, max: Option<u32>) -> Result<(), Error> {
        self.update(|record| Ok(Record { max, ..record })).await?;
        say(&match max {
            Some(max) => format!("the limit of group {} is {max}", self.name),
            None => format!("the limit of group {} follows its hosts' lock.max", self.name),
        });
        Ok(())
    }

    /// Changes the record by compare-and-swap, and returns the group as that left it.
    pub async fn update(&self, change: impl Fn(Record) -> Result<Record, Error>) -> Result<View, Error> {
        loop {
            let view = self.semaphore.read(None).await?;
            let write = view.write(change(view.record.clone())?);
            if self.semaphore.write(&write, None).await? {
                return Ok(View { record: write.record, ..view });
            }
        }
    }
}
