//! A client for the FleetLock protocol, which has two calls and no way to look.

use std::time::Duration;

use http::{Method, StatusCode};
use ring::hmac;
use serde::Deserialize;
use serde_json::json;

use super::{Error, credentials};
use crate::config;
use crate::policy::ids::{GroupName, HostId};
use crate::sys::clock::within;
use crate::sys::http::{JSON, Request, Tls, Url};

/// Some servers drain the node within the call.
const TIMEOUT: Duration = Duration::from_mins(2);
/// Zincati's, as servers find a host's Node by deriving its ID in the same way.
const APPLICATION_ID: u128 = 0xde35106b_6ec2_4688_b63a_fddaa156679b;

pub struct FleetLock<'a> {
    pub settings: &'a config::FleetLock,
    pub group: &'a GroupName,
    pub id: String,
}

pub enum Grant {
    Held,
    /// Another host has the slot. The server's words.
    Taken(String),
}

#[derive(Deserialize)]
struct Fault {
    kind: String,
    value: String,
}

impl<'a> FleetLock<'a> {
    pub fn of(settings: &'a config::FleetLock, group: &'a GroupName, host: &HostId) -> Self {
        Self { settings, group, id: settings.id.clone().unwrap_or_else(|| derived_id(host)) }
    }

    /// A holder may ask again.
    pub async fn lock(&self) -> Result<Grant, Error> {
        self.call("/v1/pre-reboot", |status, fault| status == StatusCode::LOCKED || fault.is_some_and(Fault::is_full))
            .await
    }

    /// A server with one slot answers 423 while another host has it, which shows that this one does not.
    pub async fn unlock(&self) -> Result<(), Error> {
        self.call("/v1/steady-state", |status, _| status == StatusCode::LOCKED).await.map(drop)
    }

    /// Whether anything answers there. It asks for no slot.
    pub async fn probe(&self) -> Result<(), Error> {
        let (url, tls) = self.server()?;
        url.send(Request { tls, ..Request::default() }).await.map(drop).map_err(Error::FleetLock)
    }

    fn server(&self) -> Result<(&Url, Tls), Error> {
        let url = self.settings.url.as_ref().ok_or(Error::FleetLock("fleet_lock.url is not set".to_owned()))?;
        let authority =
            self.settings.ca_file.as_deref().map(|file| credentials::certificates("fleet_lock.ca_file", file));
        Ok((url, Tls { authority: authority.transpose()?, certificate_and_key: None }))
    }

    async fn call(&self, path: &str, is_taken: impl Fn(StatusCode, Option<&Fault>) -> bool) -> Result<Grant, Error> {
        let (url, tls) = self.server()?;
        let request = Request {
            method: Method::POST,
            headers: &[JSON, ("fleet-lock-protocol", "true")],
            body: json!({"client_params": {"id": self.id, "group": self.group}}).to_string(),
            tls,
        };
        let answer = within(TIMEOUT, async { url.join(path)?.send(request).await }).await.map_err(Error::FleetLock)?;
        let (status, fault) = (answer.status, serde_json::from_slice::<Fault>(&answer.body).ok());
        let Err(quote) = answer.success() else { return Ok(Grant::Held) };
        let why = fault.as_ref().map_or(quote, |Fault { kind, value }| format!("{kind}: {value}"));
        if is_taken(status, fault.as_ref()) { Ok(Grant::Taken(why)) } else { Err(Error::FleetLock(why)) }
    }
}

impl Fault {
    /// airlock says this, with a 500, when it is full and when it loses a race.
    fn is_full(&self) -> bool {
        self.kind == "failed_lock"
    }
}

/// systemd's application-specific ID, which does not give the machine ID away.
fn derived_id(host: &HostId) -> String {
    let Ok(machine) = u128::from_str_radix(host, 16) else { return host.to_string() };
    let digest = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &machine.to_be_bytes()), &APPLICATION_ID.to_be_bytes());
    let mut uuid = digest.as_ref()[..16].to_vec();
    (uuid[6], uuid[8]) = (uuid[6] & 0x0f | 0x40, uuid[8] & 0x3f | 0x80);
    crate::sys::digest::hex(&uuid)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_id_is_the_one_that_zincati_derives() {
        assert_eq!(super::derived_id(&"1c09ca98649c4c7abc779cd04c96812e".into()), "978a225b3d7b40e9acd7ce9b62f68444");
    }
}
