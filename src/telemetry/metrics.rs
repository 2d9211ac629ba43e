//! Prometheus' text format, and the server that offers it.

use std::convert::Infallible;
use std::fmt::Write;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::{StreamExt, stream};
use http::{Response, StatusCode, header};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

/// These two bound what a client that says nothing can cost.
const MAX_CLIENTS: usize = 16;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn gauge(&mut self, name: &str, help: &str, value: impl Into<Option<f64>>) {
        self.family(name, help, "", value.into().map(|value| ("", value)));
    }

    /// One sample for each value of `label`. A name that ends in `_total` is a counter.
    pub fn family(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl AsRef<str>, f64)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        // Writing to a string cannot fail.
        let _ = writeln!(self.0, "# HELP rebootd_{name} {help}\n# TYPE rebootd_{name} {kind}");
        for (text, value) in samples {
            let text = text.as_ref().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let labels = if label.is_empty() { String::new() } else { format!("{{{label}=\"{text}\"}}") };
            let _ = writeln!(self.0, "rebootd_{name}{labels} {value}");
        }
    }
}

/// Ends only if it cannot listen.
pub async fn serve(address: SocketAddr, page: impl Fn() -> Page) -> io::Result<()> {
    let listener = TcpListener::bind(address).await?;
    let answer = |request: http::Request<_>| {
        let is_found = request.uri().path() == "/metrics";
        let mut response = Response::new(Full::<bytes::Bytes>::from(if is_found { page().0 } else { String::new() }));
        *response.status_mut() = if is_found { StatusCode::OK } else { StatusCode::NOT_FOUND };
        let format = header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        response.headers_mut().insert(header::CONTENT_TYPE, format);
        std::future::ready(Ok::<_, Infallible>(response))
    };
    let clients = stream::poll_fn(|context| listener.poll_accept(context).map(Some));
    let served = clients.for_each_concurrent(MAX_CLIENTS, async |accepted| {
        let Ok((client, _)) = accepted else { return tokio::time::sleep(CLIENT_TIMEOUT).await };
        let exchange =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(client), service_fn(answer));
        let _ = tokio::time::timeout(CLIENT_TIMEOUT, exchange).await;
    });
    served.await;
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_label_stays_text() {
        let mut page = super::Page::default();
        page.family("a", "A.", "holder", [("x\"} 1\nb\\", 2.5)]);
        assert_eq!(page.0.lines().skip(2).collect::<Vec<_>>(), [r#"rebootd_a{holder="x\"} 1\nb\\"} 2.5"#]);
    }
}
