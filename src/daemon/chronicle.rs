//! The history file. No reboot waits for it, or fails with it.

use std::collections::VecDeque;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::policy::history::History;
use crate::report::webhook::Bulletin;
use crate::sys::{files, versioned};

const FILE: &str = "/var/lib/rebootd/history.json";
const MOST_UNDELIVERED: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chronicle {
    pub history: History,
    /// Kept here, as the reboot may come before the receiver has answered.
    pub undelivered: VecDeque<Letter>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Letter {
    /// The webhook's ID.
    pub to: String,
    pub bulletin: Bulletin,
}

impl Chronicle {
    pub fn read() -> io::Result<Self> {
        Ok(versioned::read(Path::new(FILE))?.unwrap_or_default())
    }

    pub fn save(&self) -> io::Result<()> {
        let write = || files::replace(Path::new(FILE), &versioned::encode(self)?);
        write().map_err(|error| io::Error::other(format!("cannot write {FILE}: {error}")))
    }

    pub fn post(&mut self, letter: Letter) {
        self.undelivered.push_back(letter);
        self.undelivered.drain(..self.undelivered.len().saturating_sub(MOST_UNDELIVERED));
    }
}
