//! Calls on the system bus.

use std::time::Duration;

use serde::Serialize;
use zbus::{Connection, DBusError, Message};

const TIMEOUT: Duration = Duration::from_secs(25);

/// One interface of one object.
pub struct Remote {
    pub name: &'static str,
    pub path: &'static str,
    pub interface: &'static str,
}

pub async fn connect() -> zbus::Result<Connection> {
    let connecting = zbus::connection::Builder::system().method_timeout(TIMEOUT).build();
    let silent = |_| zbus::Error::Failure("the system bus does not answer".to_owned());
    tokio::time::timeout(TIMEOUT, connecting).await.map_err(silent)?
}

/// `None` on a host that has no system bus.
pub async fn connect_if_present() -> zbus::Result<Option<Connection>> {
    if !std::path::Path::new("/run/dbus/system_bus_socket").exists() {
        return Ok(None);
    }
    connect().await.map(Some)
}

/// `None` where the bus says that there is no such service or object. Any other failure proves nothing.
pub fn unless_absent<T>(answer: zbus::Result<T>) -> zbus::Result<Option<T>> {
    let is_absent = |name: String| {
        ["ServiceUnknown", "NoSuchUnit", "UnitMasked", "UnknownObject"].iter().any(|end| name.ends_with(end))
    };
    match answer {
        Err(error) if error_name(&error).is_some_and(is_absent) => Ok(None),
        answer => answer.map(Some),
    }
}

/// The name of the error that the other side answered with. `None` if it gave no answer.
pub fn error_name(error: &zbus::Error) -> Option<String> {
    match error {
        zbus::Error::MethodError(name, ..) => Some(name.to_string()),
        zbus::Error::FDO(standard) => Some(standard.name().to_string()),
        _ => None,
    }
}

impl Remote {
    pub async fn call<B>(&self, bus: &Connection, method: &str, arguments: &B) -> zbus::Result<Message>
    where
        B: Serialize + zbus::wire::DynamicType,
    {
        bus.call_method(Some(self.name), self.path, Some(self.interface), method, arguments).await
    }
}
