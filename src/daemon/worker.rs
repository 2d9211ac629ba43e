//! What all work shares until the next reload.

use std::rc::Rc;

use super::audience::Board;
use super::job::{Job, Outbox};
use crate::config::Config;
use crate::lock::Etcd;
use crate::policy::ids::{BootId, HostId};

/// Only its message is used: the lifecycle retries every failure alike.
pub type Failure = Box<dyn std::error::Error>;

pub struct Worker {
    pub config: Config,
    pub host: HostId,
    pub boot: BootId,
    pub(super) etcd: Etcd,
    pub(super) board: Rc<Board>,
}

impl Worker {
    pub fn new(config: Config, host: HostId, boot: BootId, board: Rc<Board>) -> Self {
        Self { etcd: Etcd::new(config.etcd.clone()), config, host, boot, board }
    }

    pub fn job(self: &Rc<Self>, work: impl AsyncFnOnce(&Self, &Outbox) + 'static) -> Job {
        let worker = Rc::clone(self);
        Job::start(async move |outbox| work(&worker, &outbox).await)
    }
}
