//! Version 2 of Alertmanager's API.

use std::time::Duration;

use http::{Method, StatusCode};
use jiff::SignedDuration;
use policy::matchers::{Labels, Matcher, Matchers};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{TIMEOUT, send};
use crate::config::Server;
use crate::sys::clock;
use crate::sys::clock::within;

pub const AUTHOR: &str = "rebootd";
const SILENCES: &str = "/api/v2/silences";

/// The server has declined a change, as when it has as many silences as it allows.
#[derive(Debug, thiserror::Error)]
#[error("Alertmanager refuses: {0}")]
pub struct Refusal(String);

#[derive(Deserialize)]
pub struct Alert {
    pub labels: Labels,
    status: AlertStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AlertStatus {
    silenced_by: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Silence {
    id: String,
    pub created_by: String,
    pub comment: String,
    status: SilenceStatus,
}

#[derive(Deserialize)]
struct SilenceStatus {
    state: String,
}

impl Alert {
    pub fn is_silenced(&self) -> bool {
        !self.status.silenced_by.is_empty()
    }
}

/// Every firing alert, silenced or not.
pub async fn alerts(server: &Server) -> anyhow::Result<Vec<Alert>> {
    list(server, "/api/v2/alerts").await
}

/// The silences that have not expired.
pub async fn silences(server: &Server) -> anyhow::Result<Vec<Silence>> {
    let mut silences: Vec<Silence> = list(server, SILENCES).await?;
    silences.retain(|silence| silence.status.state != "expired");
    Ok(silences)
}

/// Fails if the credentials may not add silences. It offers one that is not valid, so nothing is
/// stored.
pub async fn require_right_to_silence(server: &Server) -> anyhow::Result<()> {
    let url = server.url.join(SILENCES, "")?;
    let answer = within(TIMEOUT, send(server, Method::POST, &url, Some(json!({})))).await?;
    let is_judged = matches!(
        answer.status,
        StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY
    );
    anyhow::ensure!(
        is_judged,
        "{} takes no silences: {}",
        server.url.origin(),
        answer.describe()
    );
    Ok(())
}

pub async fn add_silence(
    server: &Server,
    matchers: &Matchers,
    duration: Duration,
    comment: &str,
) -> anyhow::Result<()> {
    let matcher = |it: &Matcher| json!({"name": it.name, "value": it.value, "isRegex": it.is_regex, "isEqual": it.is_equal});
    // A host that has stopped the rollout keeps its silences, and the alert about that has its labels.
    let spares_own_alerts = Matcher {
        name: "alertname".to_owned(),
        value: "Rebootd.*".to_owned(),
        is_regex: true,
        is_equal: false,
    };
    let now = clock::time();
    let silence = json!({
        "matchers": matchers.0.iter().chain([&spares_own_alerts]).map(matcher).collect::<Value>(),
        // The server moves a start in the past to its own present, so the silence begins at once
        // even if this host's clock is ahead.
        "startsAt": now.checked_sub(SignedDuration::from_hours(24))?,
        "endsAt": now.checked_add(duration)?,
        "createdBy": AUTHOR,
        "comment": comment,
    });
    change(server, Method::POST, SILENCES, Some(silence)).await
}

pub async fn expire(server: &Server, silence: &Silence) -> anyhow::Result<()> {
    let path = format!("/api/v2/silence/{}", silence.id);
    change(server, Method::DELETE, &path, None).await
}

async fn list<T: DeserializeOwned>(server: &Server, path: &str) -> anyhow::Result<Vec<T>> {
    let answer = super::get(server, path, "", TIMEOUT).await?;
    super::decode(server, &answer, "Alertmanager")
}

async fn change(
    server: &Server,
    method: Method,
    path: &str,
    json: Option<Value>,
) -> anyhow::Result<()> {
    let url = server.url.join(path, "")?;
    let answer = within(TIMEOUT, send(server, method, &url, json)).await?;
    if answer.status.is_client_error() {
        return Err(Refusal(answer.describe()).into());
    }
    answer.success().map(drop)
}
