//! TLS files and passwords. They are read for each connection, so rotation needs no reload.

use std::path::Path;
use std::time::Duration;

use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};

use super::Error;
use crate::config;
use crate::sys::files::read_text;
use crate::sys::http::Tls;

/// etcd drops clients that ping more often than every five seconds.
const PING_INTERVAL: Duration = Duration::from_secs(10);

pub fn grpc_options(settings: &config::Etcd, url: &str) -> Result<ConnectOptions, Error> {
    // Without pings and a required leader, a watch on a hung or cut-off member stays silent.
    let mut options = ConnectOptions::new()
        .with_keep_alive(PING_INTERVAL, settings.timeout)
        .with_keep_alive_while_idle(false)
        .with_require_leader(true);
    if url.starts_with("https://") {
        let Tls { authority, certificate_and_key } = tls(settings)?;
        let mut tls = match authority {
            Some(authority) => TlsOptions::new().ca_certificate(Certificate::from_pem(authority)),
            None => TlsOptions::new().with_enabled_roots(),
        };
        if let Some((certificate, key)) = certificate_and_key {
            tls = tls.identity(Identity::from_pem(certificate, key));
        }
        options = options.with_tls(tls);
    }
    if let Some((user, password)) = login(settings)? {
        options = options.with_user(user, password);
    }
    Ok(options)
}

pub fn tls(settings: &config::Etcd) -> Result<Tls, Error> {
    let authority = settings.ca_file.as_deref().map(|file| certificates("etcd.ca_file", file)).transpose()?;
    let certificate_and_key = match (&settings.cert_file, &settings.key_file) {
        (Some(own), Some(key)) => {
            Some((certificates("etcd.cert_file", own)?, pem("etcd.key_file", key, "PRIVATE KEY")?))
        }
        _ => None,
    };
    Ok(Tls { authority, certificate_and_key })
}

/// The user and the password.
pub fn login(settings: &config::Etcd) -> Result<Option<(&str, String)>, Error> {
    let Some(user) = &settings.username else { return Ok(None) };
    let password = match &settings.password_file {
        Some(file) => read("etcd.password_file", file)?.trim_end_matches(['\r', '\n']).to_owned(),
        None => settings.password.iter().map(|secret| secret.expose()).collect(),
    };
    Ok(Some((user, password)))
}

pub fn certificates(key: &'static str, file: &Path) -> Result<String, Error> {
    pem(key, file, "CERTIFICATE")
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
    read_text(file).map_err(|error| Error::Credentials { key, file: file.to_owned(), problem: error.to_string() })
}
