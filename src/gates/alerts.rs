//! Closed while Prometheus has an alert that counts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;

use super::{Verdict, closed_by};
use crate::config::Alerts;
use crate::sys::clock::within;
use crate::sys::http::Url;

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

/// The name and state of each alert.
pub async fn query(url: &Url) -> Result<Vec<(String, String)>, String> {
    let body = within(TIMEOUT, url.join(QUERY)?.get()).await?.success()?;
    let response: Response =
        serde_json::from_slice(&body).map_err(|error| format!("{} is no Prometheus: {error}", url.origin()))?;
    let samples = response.data.result.into_iter();
    Ok(samples.filter_map(|mut it| it.metric.remove("alertname").zip(it.metric.remove("alertstate"))).collect())
}

pub(super) async fn read(settings: &Alerts) -> Verdict {
    let Some(url) = &settings.url else { return Ok(()) };
    let alerts = query(url).await?.into_iter();
    let counts = |(name, state): &(String, String)| {
        settings.include.as_ref().is_none_or(|pattern| pattern.0.is_match(name))
            && !settings.exclude.as_ref().is_some_and(|pattern| pattern.0.is_match(name))
            && (*state == "firing" || !settings.firing_only)
    };
    closed_by(
        alerts.filter(counts).map(|(name, state)| format!("{name} is {state}")).collect::<BTreeSet<_>>().into_iter(),
    )
}
