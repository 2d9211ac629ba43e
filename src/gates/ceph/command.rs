//! Asks Ceph through its own command.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Warnings;
use crate::config;
use crate::gates::{Closed, Verdict};
use crate::host::identity;
use crate::sys::process;

pub struct Ceph<'a> {
    command: &'a [String],
    /// This host, as Ceph names it.
    pub host: String,
}

#[derive(Deserialize)]
pub struct OsdMap {
    pub epoch: u64,
    pub osds: Vec<Osd>,
    #[serde(default)]
    pub crush_node_flags: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
pub struct Osd {
    pub osd: u32,
    pub up: u8,
    pub up_from: u64,
}

#[derive(Deserialize)]
struct Status {
    fsid: String,
    health: Health,
    pgmap: PlacementGroups,
}

#[derive(Deserialize)]
struct Health {
    checks: BTreeMap<String, Check>,
}

#[derive(Deserialize)]
struct Check {
    summary: Summary,
    #[serde(default)]
    muted: bool,
}

#[derive(Deserialize)]
struct Summary {
    message: String,
}

#[derive(Deserialize)]
struct PlacementGroups {
    num_pgs: u64,
    #[serde(default)]
    pgs_by_state: Vec<InState>,
}

#[derive(Deserialize)]
struct InState {
    state_name: String,
    count: u64,
}

#[derive(Deserialize)]
struct Tree {
    nodes: Vec<Bucket>,
}

#[derive(Deserialize)]
struct Bucket {
    name: String,
    #[serde(default)]
    children: Vec<i64>,
}

impl<'a> Ceph<'a> {
    pub fn of(settings: &'a config::Ceph) -> Option<Self> {
        let host = settings.host.clone().unwrap_or_else(|| short(&identity::host_name()));
        (!settings.command.0.is_empty()).then_some(Self { command: &settings.command.0, host })
    }

    pub async fn id(&self) -> Result<String, Closed> {
        Ok(self.json::<Status>(&["status"]).await?.fsid)
    }

    pub async fn warnings(&self) -> Result<Warnings, Closed> {
        let checks = self.json::<Status>(&["status"]).await?.health.checks.into_iter();
        Ok(checks.filter(|(_, check)| !check.muted).map(|(code, check)| (code, check.summary.message)).collect())
    }

    /// How many placement groups are not clean, and how many there are.
    pub async fn unclean(&self) -> Result<(u64, u64), Closed> {
        let PlacementGroups { num_pgs, pgs_by_state } = self.json::<Status>(&["status"]).await?.pgmap;
        let clean: u64 =
            pgs_by_state.iter().filter(|it| it.state_name.starts_with("active+clean")).map(|it| it.count).sum();
        Ok((num_pgs.saturating_sub(clean), num_pgs))
    }

    pub async fn osd_map(&self) -> Result<OsdMap, Closed> {
        self.json(&["osd", "dump"]).await
    }

    pub async fn own_osds(&self) -> Result<Vec<u32>, Closed> {
        let own = self.json::<Tree>(&["osd", "tree"]).await?.nodes.into_iter().filter(|it| it.name == self.host);
        Ok(own.flat_map(|bucket| bucket.children).filter_map(|id| id.try_into().ok()).collect())
    }

    pub async fn ok_to_stop(&self) -> Verdict {
        let all: BTreeMap<String, BTreeMap<String, Vec<serde_json::Value>>> = self.json(&["node", "ls"]).await?;
        let names = [short(&self.host), short(&identity::host_name())];
        let named = |kind: &str| {
            let own = all.get(kind).into_iter().flatten().filter(|(host, _)| names.contains(&short(host)));
            let text = |name: &serde_json::Value| name.as_str().map_or_else(|| name.to_string(), str::to_owned);
            own.flat_map(|(_, names)| names).map(text).collect::<Vec<_>>()
        };
        let osds: Vec<_> = self.own_osds().await?.iter().map(u32::to_string).collect();
        if osds.is_empty() && !named("osd").is_empty() {
            return Err(Closed(format!(
                "this host has OSDs, but the CRUSH map has none under {}; set ceph.host",
                self.host
            )));
        }
        let daemons: [(_, Vec<String>); 3] = [("osd", osds), ("mon", named("mon")), ("mds", named("mds"))];
        for (kind, names) in daemons.iter().filter(|(_, names)| !names.is_empty()) {
            let words: Vec<_> = [*kind, "ok-to-stop"].into_iter().chain(names.iter().map(String::as_str)).collect();
            self.run(&words).await?;
        }
        Ok(())
    }

    pub async fn set_noout(&self, wanted: bool) -> Verdict {
        self.run(&["osd", if wanted { "set-group" } else { "unset-group" }, "noout", &self.host]).await.map(drop)
    }

    async fn json<T: DeserializeOwned>(&self, words: &[&str]) -> Result<T, Closed> {
        let output = self.run(&[words, &["--format=json"]].concat()).await?;
        Ok(serde_json::from_slice(&output)
            .map_err(|error| format!("`ceph {}` is unreadable: {error}", words.join(" ")))?)
    }

    async fn run(&self, words: &[&str]) -> Result<Vec<u8>, Closed> {
        let all: Vec<_> = self.command.iter().map(String::as_str).chain(words.iter().copied()).collect();
        let output = process::output(&all).await;
        Ok(output.map_err(|why| format!("`ceph {}`: {why}", words.join(" ")))?)
    }
}

fn short(host: &str) -> String {
    host.split('.').next().unwrap_or_default().to_owned()
}
