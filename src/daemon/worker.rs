//! What all work shares until the next reload.

use std::cell::RefCell;
use std::rc::Rc;

use super::audience::Board;
use super::job::{Job, Outbox};
use super::lock_memory::LockMemory;
use crate::cluster::{self, discovery};
use crate::config::Config;
use crate::lock::Etcd;
use crate::policy::ids::{BootId, HostId, Token};
use crate::policy::node::NodeRef;
use crate::sys::blocking;
use crate::this_host;

/// Only its message is used: the lifecycle retries every failure alike.
pub type Failure = Box<dyn std::error::Error>;

pub struct Worker {
    pub config: Config,
    pub host: HostId,
    pub boot: BootId,
    pub(super) etcd: Etcd,
    pub(super) board: Rc<Board>,
    pub(super) lock_memory: Rc<LockMemory>,
    /// The attempt for which the cordon has passed its dry run.
    pub(super) cordon_tried: RefCell<Token>,
}

impl Worker {
    pub fn new(config: Config, host: HostId, boot: BootId) -> Self {
        let (etcd, board) = (Etcd::new(config.etcd.clone()), Board::new().into());
        Self { config, host, boot, etcd, board, lock_memory: Rc::default(), cordon_tried: RefCell::default() }
    }

    pub fn reloaded(&self, config: Config) -> Self {
        let (board, lock_memory) = (self.board.clone(), self.lock_memory.clone());
        Self { board, lock_memory, ..Self::new(config, self.host.clone(), self.boot.clone()) }
    }

    /// This host's Node, which the daemon remembers from now on.
    pub async fn find_node(&self) -> Result<Option<NodeRef>, cluster::Error> {
        let node = this_host::node(&self.config).await?;
        self.board.node_name.replace(node.as_ref().map(|node| node.name.clone()));
        if node.is_some() || !self.config.kubernetes.enabled {
            let node = node.clone();
            // A full disk must not stop a host from freeing its slot.
            if let Err(error) = blocking::run(move || discovery::remember(node.as_ref())).await {
                tracing::warn!("{error}");
            }
        }
        Ok(node)
    }

    pub fn job(self: &Rc<Self>, work: impl AsyncFnOnce(&Self, &Outbox) + 'static) -> Job {
        let worker = Rc::clone(self);
        Job::start(async move |outbox| work(&worker, &outbox).await)
    }
}
