//! Runs a kubeconfig's credential plugin. The `kube` crate would run it on the event loop, with no
//! timeout.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::config::ExecConfig;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Error;
use super::kubeconfig::Kubeconfig;
use crate::sys::clock::within;
use crate::sys::net::Trust;
use crate::sys::process;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct ExecCredential {
    status: Credential,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<Timestamp>,
}

pub async fn run(plugin: &ExecConfig, kubeconfig: &Kubeconfig) -> Result<Credential, Error> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let failed =
        |why: &str| kubeconfig.unusable(&format!("its exec plugin {program} failed: {why}"));
    let words: Vec<_> = plugin
        .command
        .iter()
        .chain(plugin.args.iter().flatten())
        .cloned()
        .collect();
    let entries = plugin.env.iter().flatten();
    let mut variables: Vec<_> = entries
        .filter_map(|entry| Some((entry.get("name")?.as_str(), entry.get("value")?.clone())))
        .collect();
    variables.push((
        "KUBERNETES_EXEC_INFO",
        request(plugin, kubeconfig).to_string(),
    ));

    let output = within(TIMEOUT, async {
        process::run(&words, &variables, &|_| {})
            .await?
            .secret_output()
    })
    .await;
    let output = output.map_err(|why| failed(&format!("{why:#}")))?;
    // Parse as YAML, a superset of JSON, as client-go does. The parser's error is dropped because
    // it would quote the token.
    let answer = serde_saphyr::from_slice::<ExecCredential>(&output)
        .ok()
        .map(|answer| answer.status);
    let is_usable = |it: &Credential| it.token.is_some() || it.client_certificate_data.is_some();
    answer
        .filter(is_usable)
        .ok_or_else(|| failed("it printed no ExecCredential with a token or a certificate"))
}

fn request(plugin: &ExecConfig, kubeconfig: &Kubeconfig) -> Value {
    let mut spec = json!({"interactive": false});
    if plugin.provide_cluster_info {
        spec["cluster"] = json!({
            "server": kubeconfig.server.to_string().trim_end_matches('/'),
            "tls-server-name": kubeconfig.tls.server_name,
            "proxy-url": kubeconfig.proxy_url,
            "insecure-skip-tls-verify": kubeconfig.tls.trust == Trust::Anyone,
            "config": kubeconfig.plugin_settings,
        });
        if let Trust::Authority(pem) = &kubeconfig.tls.trust {
            spec["cluster"]["certificate-authority-data"] = BASE64_STANDARD.encode(pem).into();
        }
    }
    json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
}
