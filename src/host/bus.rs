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
