//! Closed while Prometheus has an alert that counts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;

use super::{Verdict, closed_by};
use crate::config::Alerts;
use crate::sys::clock::within;
use crate::sys::http::Url;

const TIMEOUT: Duration = Duration::from_secs(30);

type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    status: String,
    error: Option<String>,
    /// How Thanos says that some of its stores did not answer.
    warnings: Option<Vec<String>>,
    /// How VictoriaMetrics says the same.
    #[serde(default)]
    is_partial: bool,
    data: Option<Data>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    result_type: String,
    result: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    metric: Labels,
}

/// The name and state of each alert. It is a query, which Thanos and the like answer too.
pub async fn query(url: &Url) -> Result<Vec<(String, String)>, String> {
    let alert = |mut labels: Labels| {
        let alert = labels.remove("alertname").zip(labels.remove("alertstate"));
        alert.ok_or_else(|| format!("{} gives an alert with no name or state", url.origin()))
    };
    series(url, "ALERTS").await?.into_iter().map(alert).collect()
}

/// Whether the server scrapes anything. A wrong tenant has no alerts, and so looks healthy.
pub async fn has_targets(url: &Url) -> Result<bool, String> {
    Ok(!series(url, "count(up)").await?.is_empty())
}

async fn series(url: &Url, expression: &str) -> Result<Vec<Labels>, String> {
    let query = url.join("/api/v1/query", &format!("query={expression}&partial_response=false"))?;
    let body = within(TIMEOUT, query.get()).await?.complete_success()?;
    whole_vector(&body).map_err(|why| format!("{} {why}", url.origin()))
}

/// The error continues a sentence that starts with the server.
fn whole_vector(body: &[u8]) -> Result<Vec<Labels>, String> {
    let response: Response = serde_json::from_slice(body).map_err(|error| format!("is no Prometheus: {error}"))?;
    if response.status != "success" {
        return Err(format!("failed: {}", response.error.unwrap_or(response.status)));
    }
    if let Some(warning) = response.warnings.iter().flatten().next() {
        return Err(format!("gives an answer that may be partial, with the warning: {warning}"));
    }
    if response.is_partial {
        return Err("gives a partial answer".to_owned());
    }
    match response.data {
        Some(data) if data.result_type == "vector" => Ok(data.result.into_iter().map(|it| it.metric).collect()),
        _ => Err("is no Prometheus: its answer holds no vector".to_owned()),
    }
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

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_whole_and_successful_vector_is_an_answer() {
        let empty = r#""data": {"resultType": "vector", "result": []}"#;
        let read = |fields: &str| super::whole_vector(format!("{{{fields}}}").as_bytes());
        assert_eq!(read(&format!(r#""status": "success", "warnings": [], "infos": ["x"], {empty}"#)), Ok(Vec::new()));
        for (fields, words) in [
            (format!(r#""status": "success", "warnings": ["store b is down"], {empty}"#), "store b is down"),
            (format!(r#""status": "success", "isPartial": true, {empty}"#), "partial"),
            (format!(r#""status": "error", "error": "timed out", {empty}"#), "timed out"),
            (empty.to_owned(), "missing field `status`"),
            (r#""status": "success""#.to_owned(), "no vector"),
            (r#""status": "success", "data": {"resultType": "matrix", "result": []}"#.to_owned(), "no vector"),
            (r#""status": "success", "data": {"resultType": "vector", "result": null}"#.to_owned(), "no Prometheus"),
        ] {
            assert!(read(&fields).unwrap_err().contains(words), "{fields}");
        }
    }
}
