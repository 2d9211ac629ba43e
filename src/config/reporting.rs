//! The settings of metrics and webhooks.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, anyhow};

use super::settings::Secret;
use crate::sys::files::read_text;
use crate::sys::http::Url;

#[derive(Clone, Debug, PartialEq)]
pub struct Reporting {
    pub metrics_address: Option<SocketAddr>,
    pub stuck_after: Duration,
    pub webhooks: Vec<Webhook>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Webhook {
    /// Whoever knows it may post.
    pub url: Option<Secret>,
    pub url_file: Option<PathBuf>,
    pub format: WebhookFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WebhookFormat {
    #[default]
    Json,
    Slack,
}

impl Default for Reporting {
    fn default() -> Self {
        Self { metrics_address: None, stuck_after: Duration::from_hours(1), webhooks: Vec::new() }
    }
}

impl Webhook {
    /// Reads the file anew, so that rotation needs no reload.
    pub fn address(&self) -> anyhow::Result<Url> {
        let Some(file) = &self.url_file else { return parse(self.url.as_ref().map_or("", Secret::expose)) };
        let read = || parse(&read_text(file)?);
        read().with_context(|| file.display().to_string())
    }

    /// Names it in the history file without giving its URL away.
    pub fn id(&self) -> String {
        let file = self.url_file.as_ref().map(|file| file.to_string_lossy()).unwrap_or_default();
        crate::sys::digest::sha256(&format!("{}{file}", self.url.as_ref().map_or("", Secret::expose)))
    }
}

/// No scheme is assumed, as plain HTTP would give the URL away.
fn parse(text: &str) -> anyhow::Result<Url> {
    if text.contains("://") { text.trim().parse() } else { Err(anyhow!("it must start with https:// or http://")) }
}
