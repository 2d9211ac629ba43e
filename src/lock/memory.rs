//! What this host remembers of its lock, so that it can tell when the lock's server has changed or
//! lost data.
//!
//! It is apart from the state file, which an older daemon would rewrite without it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::policy::ids::{GroupName, HostId, Token};
use crate::policy::lock::recovery::Snapshot;
use crate::policy::lock::{Backend, Group};
use crate::sys::{files, versioned};

const FILE: &str = "/var/lib/rebootd/lock.json";
/// No backup that anyone would restore is older than this many reboots.
const MAX_FINISHED: usize = 200;

#[derive(Default)]
pub struct LockMemory {
    content: RefCell<Content>,
    saved: RefCell<Content>,
    /// A file that could not be read is never overwritten.
    may_save: Cell<bool>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Content {
    host: HostId,
    /// At most one for each of etcd's two APIs.
    last_reads: Vec<LastRead>,
    slot: Option<(Token, Server)>,
    /// The slots that this host has freed, which a restore can bring back.
    finished: VecDeque<Token>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LastRead {
    pub source: Source,
    /// The attempt in which it was read.
    pub run: Token,
    pub snapshot: Snapshot,
}

/// Which record a read was of.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    api: Backend,
    prefix: String,
    /// `None` for locksmith's unnamed group.
    group: Option<GroupName>,
    endpoints: Vec<String>,
}

/// The settings that reach a lock's server. A password that is written in the configuration is not
/// copied.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Server {
    endpoints: Vec<String>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    username: Option<String>,
    password_file: Option<PathBuf>,
    fleet_lock_url: Option<String>,
    fleet_lock_ca_file: Option<PathBuf>,
    fleet_lock_id: Option<String>,
}

impl LockMemory {
    /// `last_token` is that of the last attempt, which an older daemon may have made.
    pub fn open(&self, host: &HostId, last_token: Option<&Token>) -> io::Result<()> {
        // What is stored under another machine ID came with a disk image.
        let stored =
            versioned::read::<Content>(Path::new(FILE))?.filter(|stored| stored.host == *host);
        self.content.replace(stored.unwrap_or_else(|| Content {
            host: host.clone(),
            ..Content::default()
        }));
        if let Some(token) = last_token {
            self.note_finished(token);
        }
        self.saved.replace(self.content.borrow().clone());
        self.may_save.set(true);
        Ok(())
    }

    /// A failure stops nothing: the host then goes by what it has in memory.
    pub fn save(&self) {
        let content = self.content.borrow();
        if !self.may_save.get() || *content == *self.saved.borrow() {
            return;
        }
        // A FleetLock URL may hold a secret.
        let private = Some(Permissions::from_mode(0o600));
        let write = || files::replace_as(Path::new(FILE), &versioned::encode(&*content)?, private);
        match write() {
            Ok(()) => drop(self.saved.replace(content.clone())),
            Err(error) => tracing::warn!("cannot write {FILE}: {error}"),
        }
    }

    pub fn last_read(&self, source: &Source) -> Option<LastRead> {
        let is_same_key = |last: &&LastRead| {
            Source {
                endpoints: source.endpoints.clone(),
                ..last.source.clone()
            } == *source
        };
        self.content
            .borrow()
            .last_reads
            .iter()
            .find(is_same_key)
            .cloned()
    }

    pub fn note_read(&self, read: LastRead) {
        let last_reads = &mut self.content.borrow_mut().last_reads;
        last_reads.retain(|last| last.source.api != read.source.api);
        last_reads.push(read);
        last_reads.sort_by_key(|last| last.source.api.has_v3());
    }

    pub fn server_of(&self, token: &Token) -> Option<Server> {
        self.content
            .borrow()
            .slot
            .clone()
            .filter(|(held, _)| held == token)
            .map(|(_, server)| server)
    }

    pub fn note_server(&self, token: &Token, server: Server) {
        self.content.borrow_mut().slot = Some((token.clone(), server));
    }

    pub fn is_finished(&self, token: &Token) -> bool {
        self.content.borrow().finished.contains(token)
    }

    pub fn note_finished(&self, token: &Token) {
        // Each of locksmithctl's slots has the same token.
        if !self.is_finished(token) && !token.is_placeholder() {
            let finished = &mut self.content.borrow_mut().finished;
            finished.push_back(token.clone());
            finished.drain(..finished.len().saturating_sub(MAX_FINISHED));
        }
    }
}

impl LastRead {
    /// Other endpoints are an operator's move to a new lock, and no loss. But a host that has been
    /// waiting for a holder in the attempt `run` must not forget that holder.
    pub fn is_comparable_with(&self, source: &Source, run: &Token, now: &Snapshot) -> bool {
        let misses_a_holder = self
            .snapshot
            .holders
            .iter()
            .any(|holder| now.slot_of(holder).is_none());
        self.source
            .endpoints
            .iter()
            .any(|url| source.endpoints.contains(url))
            || (self.run == *run && misses_a_holder)
    }
}

impl Source {
    /// `api` is one of the two, even for a group on both.
    pub fn new(api: Backend, group: &Group, endpoints: Vec<String>) -> Self {
        let is_unnamed = api == Backend::V2 && group.is_unnamed;
        Self {
            api,
            prefix: group.prefix.clone(),
            group: (!is_unnamed).then(|| group.name.clone()),
            endpoints,
        }
    }
}

impl Server {
    pub fn of(
        Config {
            etcd, fleet_lock, ..
        }: &Config,
    ) -> Self {
        Self {
            endpoints: etcd.urls(),
            ca_file: etcd.ca_file.clone(),
            cert_file: etcd.cert_file.clone(),
            key_file: etcd.key_file.clone(),
            username: etcd.username.clone(),
            password_file: etcd.password_file.clone(),
            fleet_lock_url: fleet_lock.url.as_ref().map(ToString::to_string),
            fleet_lock_ca_file: fleet_lock.ca_file.clone(),
            fleet_lock_id: fleet_lock.id.clone(),
        }
    }

    pub fn has_same_address_as(&self, other: &Self, backend: Backend) -> bool {
        match backend {
            Backend::FleetLock => {
                (&self.fleet_lock_url, &self.fleet_lock_id)
                    == (&other.fleet_lock_url, &other.fleet_lock_id)
            }
            _ => self.endpoints == other.endpoints,
        }
    }

    /// `config`, with this server in the place of its own.
    pub fn applied_to(self, config: &Config) -> Config {
        let mut config = config.clone();
        let Config {
            etcd, fleet_lock, ..
        } = &mut config;
        etcd.endpoints = self
            .endpoints
            .iter()
            .filter_map(|url| url.parse().ok())
            .collect();
        etcd.ca_file = self.ca_file;
        etcd.cert_file = self.cert_file;
        etcd.key_file = self.key_file;
        etcd.username = self.username;
        etcd.password_file = self.password_file;
        fleet_lock.url = self.fleet_lock_url.and_then(|url| url.parse().ok());
        fleet_lock.ca_file = self.fleet_lock_ca_file;
        fleet_lock.id = self.fleet_lock_id;
        config
    }
}
