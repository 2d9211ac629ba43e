//! Warns about proxy settings that rebootd cannot parse, and so ignores.

use super::Findings;
use super::certificates::kubeconfigs;
use crate::config::Config;
use crate::sys::net::proxy::{HTTP_VARIABLES, HTTPS_VARIABLES, Proxy};

impl Findings {
    pub(super) async fn proxies(&mut self, config: &Config) {
        let variables = HTTP_VARIABLES.into_iter().chain(HTTPS_VARIABLES);
        let variables =
            variables.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
        let in_kubeconfigs = kubeconfigs(config).await.into_iter();
        let in_kubeconfigs = in_kubeconfigs
            .filter_map(|it| Some((format!("proxy-url in {}", it.file), it.proxy_url?)));
        for (setting, url) in variables.chain(in_kubeconfigs) {
            if !url.is_empty() && Proxy::parse(&url).is_none() {
                // The message omits the value, because it may contain a password.
                let message = format!("{setting} is not the URL of a proxy, and is ignored");
                self.warn(
                    "proxy",
                    message,
                    "write it like http://proxy.example.com:3128, or with https:// or socks5://",
                );
            }
        }
    }
}
