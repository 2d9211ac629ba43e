//! TLS files and passwords. They are read for each connection, so rotation needs no reload.

use std::fs;
use std::path::Path;
use std::time::Duration;

use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};

use super::Error;
use crate::config;

/// etcd drops clients that ping more often than every five seconds.
const PING_INTERVAL: Duration = Duration::from_secs(10);

pub fn options(settings: &config::Etcd, url: &str) -> Result<ConnectOptions, Error> {
    // Without pings and a required leader, a watch on a hung or cut-off member stays silent.
    let mut options = ConnectOptions::new()
        .with_keep_alive(PING_INTERVAL, settings.timeout)
        .with_keep_alive_while_idle(false)
        .with_require_leader(true);
    if url.starts_with("https://") {
        options = options.with_tls(tls(settings)?);
    }
    if let Some(username) = &settings.username {
        options = options.with_user(username, password(settings)?);
    }
    Ok(options)
}

fn tls(settings: &config::Etcd) -> Result<TlsOptions, Error> {
    let mut tls = match &settings.ca_file {
        Some(file) => TlsOptions::new().ca_certificate(Certificate::from_pem(pem("ca_file", file, "CERTIFICATE")?)),
        None => TlsOptions::new().with_enabled_roots(),
    };
    if let (Some(cert), Some(key)) = (&settings.cert_file, &settings.key_file) {
        let (cert, key) = (pem("cert_file", cert, "CERTIFICATE")?, pem("key_file", key, "PRIVATE KEY")?);
        tls = tls.identity(Identity::from_pem(cert, key));
    }
    Ok(tls)
}

fn password(settings: &config::Etcd) -> Result<String, Error> {
    match &settings.password_file {
        Some(file) => Ok(read("password_file", file)?.trim_end_matches(['\r', '\n']).to_owned()),
        None => Ok(settings.password.iter().map(|secret| secret.expose()).collect()),
    }
}

fn pem(key: &'static str, file: &Path, label: &str) -> Result<String, Error> {
    let text = read(key, file)?;
    if text.contains(&format!("{label}-----")) {
        Ok(text)
    } else {
        Err(Error::Credentials { key, file: file.to_owned(), problem: format!("holds no PEM {label}") })
    }
}

fn read(key: &'static str, file: &Path) -> Result<String, Error> {
    match fs::read_to_string(file) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) => Err(Error::Credentials { key, file: file.to_owned(), problem: error.to_string() }),
    }
}
