//! Single HTTP requests. The caller sets the deadline.

use std::fmt;
use std::str::FromStr;

use http::{HeaderMap, Method, StatusCode, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_rustls::{ConfigBuilderExt, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::text::root_cause;

const LONGEST_ANSWER: usize = 16 << 20;
const LONGEST_QUOTE: usize = 200;
pub const JSON: (&str, &str) = ("content-type", "application/json");

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug, PartialEq)]
pub struct Url(Uri);

#[derive(Default)]
pub struct Request<'a> {
    pub method: Method,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: String,
    pub tls: Tls,
}

/// In PEM. With no authority, the system's roots count.
#[derive(Default)]
pub struct Tls {
    pub authority: Option<String>,
    pub certificate_and_key: Option<(String, String)>,
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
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
        self.send(Request::default()).await
    }

    pub async fn post(&self, json: &serde_json::Value) -> Result<Answer, String> {
        self.send(Request { method: Method::POST, headers: &[JSON], body: json.to_string(), ..Request::default() })
            .await
    }

    pub async fn send(&self, Request { method, headers, body, tls }: Request<'_>) -> Result<Answer, String> {
        let mut head = http::Request::builder().method(method).uri(&self.0);
        for (name, value) in headers.iter().chain(&[("user-agent", concat!("rebootd/", env!("CARGO_PKG_VERSION")))]) {
            head = head.header(*name, *value);
        }
        let exchange = async {
            let request = head.body(Full::from(body))?;
            // Plain HTTP must work on a host that has no root certificates.
            if self.0.scheme_str() == Some("http") {
                return exchange(HttpConnector::new(), request).await;
            }
            let connector = HttpsConnectorBuilder::new().with_tls_config(tls.config()?);
            exchange(connector.https_only().enable_http1().build(), request).await
        };
        exchange.await.map_err(|error| format!("{}: {}", self.origin(), root_cause(&*error)))
    }
}

impl Tls {
    fn config(&self) -> Result<ClientConfig, Failure> {
        let chain = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        #[expect(deprecated, reason = "ring is the provider of every TLS client here")]
        let builder = ClientConfig::builder();
        let builder = match &self.authority {
            Some(authority) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(chain(authority)?);
                builder.with_root_certificates(roots)
            }
            None => builder.with_native_roots()?,
        };
        Ok(match &self.certificate_and_key {
            Some((own, key)) => {
                builder.with_client_auth_cert(chain(own)?, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?
            }
            None => builder.with_no_client_auth(),
        })
    }
}

async fn exchange(
    connector: impl Connect + Clone + Send + Sync + 'static,
    request: http::Request<Full<bytes::Bytes>>,
) -> Result<Answer, Failure> {
    let (head, body) = Client::builder(TokioExecutor::new()).build(connector).request(request).await?.into_parts();
    let body = match Limited::new(body, LONGEST_ANSWER).collect().await {
        Err(error) if error.is::<LengthLimitError>() => {
            return Err(format!("the answer is longer than {} MiB", LONGEST_ANSWER >> 20).into());
        }
        collected => collected?.to_bytes().into(),
    };
    Ok(Answer { status: head.status, headers: head.headers, body })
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
