//! Loads the TLS files and passwords for lock servers. They are read for each connection, so
//! rotating them needs no reload.

use std::path::Path;

use crate::config;
use crate::lock::error::Error;
use crate::sys::blocking;
use crate::sys::files::read_text;
use crate::sys::net::{Tls, Trust};

pub struct Credentials {
    pub tls: Tls,
    /// The user and the password.
    pub login: Option<(String, String)>,
}

pub async fn for_etcd(settings: &config::Etcd) -> Result<Credentials, Error> {
    let settings = settings.clone();
    blocking::run(move || {
        Ok(Credentials {
            tls: tls(&settings)?,
            login: login(&settings)?,
        })
    })
    .await
}

pub async fn for_fleet_lock(settings: &config::FleetLock) -> Result<Tls, Error> {
    let file = settings.ca_file.clone();
    let trust = blocking::run(move || trust("fleet_lock.ca_file", file.as_deref())).await?;
    Ok(Tls {
        trust,
        ..Tls::default()
    })
}

fn tls(settings: &config::Etcd) -> Result<Tls, Error> {
    let trust = trust("etcd.ca_file", settings.ca_file.as_deref())?;
    let certificate_and_key = match (&settings.cert_file, &settings.key_file) {
        (Some(own), Some(key)) => Some((
            pem("etcd.cert_file", own, "CERTIFICATE")?,
            pem("etcd.key_file", key, "PRIVATE KEY")?,
        )),
        _ => None,
    };
    Ok(Tls {
        trust,
        certificate_and_key,
        server_name: None,
    })
}

fn trust(key: &'static str, file: Option<&Path>) -> Result<Trust, Error> {
    file.map_or(Ok(Trust::SystemRoots), |file| {
        pem(key, file, "CERTIFICATE").map(Trust::Authority)
    })
}

fn login(settings: &config::Etcd) -> Result<Option<(String, String)>, Error> {
    let Some(user) = &settings.username else {
        return Ok(None);
    };
    let password = match &settings.password_file {
        Some(file) => read("etcd.password_file", file)?
            .trim_end_matches(['\r', '\n'])
            .to_owned(),
        None => settings
            .password
            .iter()
            .map(|secret| secret.expose())
            .collect(),
    };
    Ok(Some((user.clone(), password)))
}

fn pem(key: &'static str, file: &Path, label: &str) -> Result<String, Error> {
    let text = read(key, file)?;
    if text.contains(&format!("{label}-----")) {
        Ok(text)
    } else {
        Err(Error::Credentials {
            key,
            file: file.to_owned(),
            problem: format!("holds no PEM {label}"),
        })
    }
}

fn read(key: &'static str, file: &Path) -> Result<String, Error> {
    read_text(file).map_err(|error| Error::Credentials {
        key,
        file: file.to_owned(),
        problem: error.to_string(),
    })
}
