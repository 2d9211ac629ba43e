//! The names of a group's keys. `docs/architecture.md` describes their values.

use crate::policy::ids::{Domain, Token};
use crate::policy::lock::Group;

pub struct Keys {
    pub fleet_pause: String,
    pub claims: String,
    pub record: String,
    pub cooldowns: String,
    pub queue: String,
}

impl Keys {
    pub fn of(group: &Group) -> Self {
        let folder = format!("{}groups/{}", group.prefix, escape(&group.name));
        Self {
            fleet_pause: format!("{}pause", group.prefix),
            claims: format!("{}claims", group.prefix),
            record: format!("{folder}/record"),
            cooldowns: format!("{folder}/cooldown/"),
            queue: format!("{folder}/queue/"),
        }
    }

    /// The prefix of one domain's tickets.
    pub fn lane(&self, domain: Option<&Domain>) -> String {
        format!("{}{}/", self.queue, domain.map(|domain| escape(domain)).unwrap_or_default())
    }

    pub fn ticket(&self, domain: Option<&Domain>, token: &Token) -> String {
        format!("{}{token}", self.lane(domain))
    }
}

/// Keeps a name to one segment of a key.
fn escape(name: &str) -> String {
    name.replace('%', "%25").replace('/', "%2F")
}
