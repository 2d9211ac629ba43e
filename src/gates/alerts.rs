//! Closed while Prometheus has an active alert that passes the filters in the `alerts` settings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use async_trait::async_trait;
use serde::Deserialize;

use super::gate::{Gate, GateInput, GateResult, closed_by};
use crate::policy::gates::{Checkpoint, GateScope};
use crate::sys::clock::within;
use crate::sys::http::Url;

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct AlertsGate;

#[async_trait(?Send)]
impl Gate for AlertsGate {
    fn name(&self) -> &'static str {
        "alerts"
    }

    fn scope(&self) -> GateScope {
        GateScope::WORKLOADS
    }

    async fn check(&self, input: &GateInput<'_>, _checkpoint: Checkpoint) -> GateResult {
        let settings = &input.config.alerts;
        let Some(url) = &settings.url else {
            return Ok(());
        };
        let counts = |(name, state): &(String, String)| {
            settings
                .include
                .as_ref()
                .is_none_or(|pattern| pattern.0.is_match(name))
                && !settings
                    .exclude
                    .as_ref()
                    .is_some_and(|pattern| pattern.0.is_match(name))
                && (*state == "firing" || !settings.firing_only)
        };
        let alerts = query(url).await?.into_iter().filter(counts);
        let reasons: BTreeSet<_> = alerts
            .map(|(name, state)| format!("{name} is {state}"))
            .collect();
        closed_by(reasons.into_iter())
    }
}

type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    status: String,
    error: Option<String>,
    /// Thanos sets this when some of its stores did not answer.
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics sets this when its answer is incomplete.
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

/// Returns the name and state of each alert. This uses the query API, which Thanos and similar
/// servers also implement.
pub async fn query(url: &Url) -> anyhow::Result<Vec<(String, String)>> {
    let alert = |mut labels: Labels| {
        let alert = labels.remove("alertname").zip(labels.remove("alertstate"));
        alert.with_context(|| format!("{} gives an alert with no name or state", url.origin()))
    };
    series(url, "ALERTS")
        .await?
        .into_iter()
        .map(alert)
        .collect()
}

/// Whether the server scrapes any target. A query to the wrong tenant finds no alerts, and so looks
/// healthy.
pub async fn has_targets(url: &Url) -> anyhow::Result<bool> {
    Ok(!series(url, "count(up)").await?.is_empty())
}

async fn series(url: &Url, expression: &str) -> anyhow::Result<Vec<Labels>> {
    let query = url.join(
        "/api/v1/query",
        &format!("query={expression}&partial_response=false"),
    )?;
    let body = within(TIMEOUT, query.get()).await?.complete_success()?;
    whole_vector(&body).map_err(|why| anyhow!("{} {why:#}", url.origin()))
}

/// Parses a query's response, and rejects a partial one. The caller prefixes any error with the
/// server's address.
fn whole_vector(body: &[u8]) -> anyhow::Result<Vec<Labels>> {
    let response: Response = serde_json::from_slice(body).context("is no Prometheus")?;
    if response.status != "success" {
        bail!("failed: {}", response.error.unwrap_or(response.status));
    }
    if let Some(warning) = response.warnings.iter().flatten().next() {
        bail!("gives an answer that may be partial, with the warning: {warning}");
    }
    if response.is_partial {
        bail!("gives a partial answer");
    }
    match response.data {
        Some(data) if data.result_type == "vector" => {
            Ok(data.result.into_iter().map(|it| it.metric).collect())
        }
        _ => Err(anyhow!("is no Prometheus: its answer holds no vector")),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_whole_and_successful_vector_is_an_answer() {
        let empty = r#""data": {"resultType": "vector", "result": []}"#;
        let read = |fields: &str| super::whole_vector(format!("{{{fields}}}").as_bytes());
        assert_eq!(
            read(&format!(
                r#""status": "success", "warnings": [], "infos": ["x"], {empty}"#
            ))
            .unwrap()
            .len(),
            0
        );
        for (fields, words) in [
            (
                format!(r#""status": "success", "warnings": ["store b is down"], {empty}"#),
                "store b is down",
            ),
            (
                format!(r#""status": "success", "isPartial": true, {empty}"#),
                "partial",
            ),
            (
                format!(r#""status": "error", "error": "timed out", {empty}"#),
                "timed out",
            ),
            (empty.to_owned(), "missing field `status`"),
            (r#""status": "success""#.to_owned(), "no vector"),
            (
                r#""status": "success", "data": {"resultType": "matrix", "result": []}"#.to_owned(),
                "no vector",
            ),
            (
                r#""status": "success", "data": {"resultType": "vector", "result": null}"#
                    .to_owned(),
                "no Prometheus",
            ),
        ] {
            assert!(
                format!("{:#}", read(&fields).unwrap_err()).contains(words),
                "{fields}"
            );
        }
    }
}
