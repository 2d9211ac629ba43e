//! What a waiter remembers of its place in the queue, so that it need not search for it again.

use crate::policy::ids::Token;
use crate::policy::lock::Revision;

/// What lay ahead of a ticket when its waiter last looked.
#[derive(Clone)]
pub struct Memory {
    pub token: Token,
    pub ticket: Revision,
    pub ahead: Ahead,
}

#[derive(Clone)]
pub enum Ahead {
    /// The key of the nearest ticket in its own domain.
    InDomain(String),
    /// It is the first of its domain, and this is the key of the nearest ticket in another.
    InGroup(String),
    Nobody,
}
