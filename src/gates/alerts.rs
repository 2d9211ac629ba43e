//! Closed while Prometheus has an alert that counts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;

use super::{Verdict, closed_by};
use crate::config::Alerts;
use crate::sys::clock::within;

/// A query, which Thanos and the like answer too.
const QUERY: &str = "/api/v1/query?query=ALERTS";
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct Response {
    data: Vector,
}

#[derive(Deserialize)]
struct Vector {
    result: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    metric: BTreeMap<String, String>,
}

pub async fn read(settings: &Alerts) -> Verdict {
    let Some(url) = &settings.url else { return Ok(()) };
    let body = within(TIMEOUT, url.join(QUERY)?.get()).await?.success()?;
    let response: Response =
        serde_json::from_slice(&body).map_err(|error| format!("{} is no Prometheus: {error}", url.origin()))?;
    let alerts =
        response.data.result.iter().filter_map(|it| it.metric.get("alertname").zip(it.metric.get("alertstate")));
    let counts = |(name, state): &(&String, &String)| {
        settings.include.as_ref().is_none_or(|pattern| pattern.0.is_match(name))
            && !settings.exclude.as_ref().is_some_and(|pattern| pattern.0.is_match(name))
            && (*state == "firing" || !settings.firing_only)
    };
    closed_by(
        alerts.filter(counts).map(|(name, state)| format!("{name} is {state}")).collect::<BTreeSet<_>>().into_iter(),
    )
}
