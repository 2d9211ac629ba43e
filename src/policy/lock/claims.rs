//! Named claims on shared things, which span groups. Without them two holders could pass one gate together.
//!
//! A claim lasts as long as its slot, so it needs no lease and no release, and `unlock` ends it too.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::record::LaterFields;
use crate::policy::ids::{GroupName, HostName, Token};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    /// In the order that they came to the gates, which is one order for all groups.
    pub holders: Vec<Claimant>,
    #[serde(flatten)]
    pub later: LaterFields,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claimant {
    pub name: HostName,
    pub group: GroupName,
    pub token: Token,
    #[serde(rename = "things")]
    pub resources: BTreeSet<String>,
    #[serde(flatten)]
    pub later: LaterFields,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ClaimMove {
    Held,
    /// The thing, and the host that has it.
    Taken(String, HostName),
    Write(Claims),
}

impl Claims {
    /// Only claimants that still hold their slots may be in `self`. All of `me.things` are taken, or none.
    pub fn decide(&self, me: &Claimant) -> ClaimMove {
        let mut others = self.holders.iter().filter(|other| other.token != me.token);
        let contested = others.find_map(|other| Some((other.resources.intersection(&me.resources).next()?, other)));
        if let Some((resource, other)) = contested {
            return ClaimMove::Taken(resource.clone(), other.name.clone());
        }
        let mut claims = self.clone();
        match claims.holders.iter_mut().find(|own| own.token == me.token) {
            Some(own) if own.resources.is_superset(&me.resources) => return ClaimMove::Held,
            Some(own) => own.resources.extend(me.resources.iter().cloned()),
            None => claims.holders.push(me.clone()),
        }
        ClaimMove::Write(claims)
    }

    pub fn before(&self, token: &Token) -> impl Iterator<Item = &Claimant> {
        self.holders.iter().take_while(move |other| other.token != *token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claimant(name: &str, resources: &[&str]) -> Claimant {
        let resources = resources.iter().map(|resource| (*resource).to_owned()).collect();
        Claimant { name: name.into(), token: name.into(), resources, ..Claimant::default() }
    }

    #[test]
    fn a_thing_has_one_claimant_and_claimants_keep_their_order() {
        let mut claims = Claims::default();
        for me in [claimant("a", &["ceph"]), claimant("b", &[]), claimant("a", &["etcd"])] {
            let ClaimMove::Write(changed) = claims.decide(&me) else { panic!("{me:?}") };
            claims = changed;
        }
        assert_eq!(claims.decide(&claimant("a", &["ceph", "etcd"])), ClaimMove::Held);
        assert_eq!(claims.decide(&claimant("b", &["db", "etcd"])), ClaimMove::Taken("etcd".to_owned(), "a".into()));
        assert_eq!([claims.before(&"a".into()).count(), claims.before(&"b".into()).count()], [0, 1]);
    }
}
