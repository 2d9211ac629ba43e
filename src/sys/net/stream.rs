//! An open connection, and plain TCP.

use http::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use tower::ServiceExt;

use super::error::Error;
use crate::sys::text::root_cause;

pub trait Io: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin {}

impl<T: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin> Io for T {}

/// A connection, with or without TLS and a proxy.
pub type Stream = Box<dyn Io>;

impl Connection for Stream {
    fn connected(&self) -> Connected {
        (**self).connected()
    }
}

/// `default_port` is for a scheme other than `http` and `https`.
pub(super) async fn connect_directly(
    server: &Uri,
    default_port: Option<u16>,
) -> Result<Stream, Error> {
    let failed = |error: &dyn std::error::Error| Error::Connection(root_cause(error));
    let server = match default_port.filter(|_| server.port().is_none()) {
        Some(port) => format!("tcp://{}:{port}", server.host().unwrap_or_default())
            .parse()
            .map_err(|it| failed(&it))?,
        None => server.clone(),
    };
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    Ok(Box::new(
        connector
            .oneshot(server)
            .await
            .map_err(|error| failed(&error))?,
    ))
}
