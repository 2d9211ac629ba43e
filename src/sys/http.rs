//! Single HTTP requests. The caller sets the deadline.

use std::fmt;
use std::str::FromStr;

use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{ConfigBuilderExt, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::Connect;
use hyper_util::rt::TokioExecutor;

use super::text::root_cause;

const LONGEST_ANSWER: usize = 16 << 20;
const LONGEST_QUOTE: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Url(Uri);

pub struct Answer {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

impl Url {
    /// Safe to log, which a path or query may not be.
    pub fn origin(&self) -> String {
        format!("{}://{}", self.0.scheme_str().unwrap_or_default(), self.0.authority().map_or("", |it| it.as_str()))
    }

    pub fn join(&self, path_and_query: &str) -> Result<Self, String> {
        format!("{}{}{path_and_query}", self.origin(), self.0.path().trim_end_matches('/')).parse()
    }

    pub async fn get(&self) -> Result<Answer, String> {
        self.send(Request::builder().method(Method::GET), Vec::new()).await
    }

    pub async fn post(&self, json: &serde_json::Value) -> Result<Answer, String> {
        let request = Request::builder().method(Method::POST).header(CONTENT_TYPE, "application/json");
        self.send(request, json.to_string().into_bytes()).await
    }

    async fn send(&self, request: http::request::Builder, body: Vec<u8>) -> Result<Answer, String> {
        let request = request.uri(&self.0).header(USER_AGENT, concat!("rebootd/", env!("CARGO_PKG_VERSION")));
        let exchange = async {
            let request = request.body(Full::from(body))?;
            // Plain HTTP must work on a host that has no root certificates.
            if self.0.scheme_str() == Some("http") {
                return exchange(hyper_util::client::legacy::connect::HttpConnector::new(), request).await;
            }
            #[expect(deprecated, reason = "ring is the provider of every TLS client here")]
            let tls = HttpsConnectorBuilder::new()
                .with_tls_config(rustls::ClientConfig::builder().with_native_roots()?.with_no_client_auth());
            exchange(tls.https_only().enable_http1().build(), request).await
        };
        exchange.await.map_err(|error| format!("{}: {}", self.origin(), root_cause(&*error)))
    }
}

async fn exchange(
    connector: impl Connect + Clone + Send + Sync + 'static,
    request: Request<Full<bytes::Bytes>>,
) -> Result<Answer, Box<dyn std::error::Error + Send + Sync>> {
    let (head, body) = Client::builder(TokioExecutor::new()).build(connector).request(request).await?.into_parts();
    Ok(Answer { status: head.status, body: Limited::new(body, LONGEST_ANSWER).collect().await?.to_bytes().into() })
}

impl Answer {
    /// The body of a 2xx answer. Any other, a redirect too, is an error that quotes its first line.
    pub fn success(self) -> Result<Vec<u8>, String> {
        if self.status.is_success() {
            return Ok(self.body);
        }
        let text = String::from_utf8_lossy(&self.body);
        let quote: String = text.trim().lines().take(1).flat_map(str::chars).take(LONGEST_QUOTE).collect();
        Err(format!("the answer is {}{}{quote}", self.status, if quote.is_empty() { "" } else { ": " }))
    }
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let whole = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        // No message repeats the text, which may hold a secret.
        let uri: Uri = whole.parse().map_err(|_| "it is not like \"https://example.com/path\"")?;
        match (uri.scheme_str(), uri.authority()) {
            (_, Some(authority)) if authority.as_str().contains('@') => Err("it must not hold credentials".to_owned()),
            (Some("http" | "https"), Some(authority)) if !authority.host().is_empty() => Ok(Self(uri)),
            _ => Err("it must start with http:// or https://, and name a host".to_owned()),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
