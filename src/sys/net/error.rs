//! Why a connection could not be made.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This host's own certificates or key cannot be used.
    #[error("{0}")]
    Credentials(String),
    #[error("{0}")]
    Connection(String),
    /// The handshake failed, or the server's certificate is not accepted.
    #[error("{0}")]
    Tls(String),
    #[error("OpenSSL failed: {0}")]
    OpenSsl(#[from] openssl::error::ErrorStack),
}

/// Whether TLS is to blame anywhere in the chain of causes.
pub fn is_tls_failure(error: &(dyn std::error::Error + 'static)) -> bool {
    let is_own = error
        .downcast_ref::<Error>()
        .is_some_and(|error| !matches!(error, Error::Connection(_)));
    // The `source` of an I/O error skips the error that it wraps.
    let wrapped = error
        .downcast_ref::<std::io::Error>()
        .and_then(std::io::Error::get_ref);
    is_own
        || error.is::<openssl::ssl::Error>()
        || wrapped.is_some_and(|wrapped| is_tls_failure(wrapped))
        || error.source().is_some_and(is_tls_failure)
}
