//! The list of nodes that a client may send requests to, and which of them to try first.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use url::{Host, Url};

use super::error::{Error, Result, root_cause};
use crate::urls;

/// This timeout leaves time to try a few other nodes when the packets to one node are dropped.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// This timeout is shorter than that of common proxies, so that a write is not sent on a connection
/// that the proxy is just closing.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// One node's address and connection pool.
pub(super) struct Endpoint {
    /// The base URL, with any path prefix and without a trailing slash.
    pub url: String,
    pub http: reqwest::Client,
    /// Whether requests cross a network without TLS.
    pub is_unencrypted: bool,
}

impl Endpoint {
    fn parse(text: &str) -> Result<Self> {
        // The error does not quote the text, which may be an invite link or hold a password.
        let url = urls::parse_base_url(text).ok_or_else(|| {
            let form = "http://HOST:PORT or https://HOST, with no user, query or fragment";
            Error::InvalidInput(format!("a node's URL must be {form}"))
        })?;

        let http = http_client_for(&url)?;
        let is_unencrypted = url.scheme() == "http" && !is_loopback(&url);
        Ok(Self { url: urls::without_trailing_slash(&url), http, is_unencrypted })
    }
}

pub(crate) fn http_client_for(url: &Url) -> Result<reqwest::Client> {
    // Following a redirect would send the credentials to wherever the redirect points.
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("countersign/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(POOL_IDLE_TIMEOUT);
    if url.scheme() == "http" {
        // Loading the platform's root certificates would take longer than the request itself.
        builder = builder.tls_certs_only([]);
    }
    if is_loopback(url) {
        builder = builder.no_proxy();
    }

    builder.build().map_err(|error| {
        Error::InvalidInput(format!("cannot set up TLS: {}; check SSL_CERT_FILE", root_cause(&error)))
    })
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

/// A non-empty list of nodes. Indexes wrap around, so the node after the last is the first.
pub(super) struct NodeList {
    endpoints: Vec<Endpoint>,
    /// The node to try first: the one that answered last, or the one after the node that failed last.
    preferred: AtomicUsize,
}

impl NodeList {
    /// Parses one URL, or several separated by commas.
    pub fn parse(urls: &str) -> Result<Self> {
        let urls = urls.trim().trim_end_matches(',');
        let endpoints = urls.split(',').map(Endpoint::parse).collect::<Result<_>>()?;
        Ok(Self { endpoints, preferred: AtomicUsize::new(0) })
    }

    pub fn count(&self) -> usize {
        self.endpoints.len()
    }

    pub fn get(&self, index: usize) -> &Endpoint {
        &self.endpoints[index % self.count()]
    }

    pub fn preferred_index(&self) -> usize {
        self.preferred.load(Ordering::Relaxed)
    }

    pub fn set_preferred(&self, index: usize) {
        self.preferred.store(index % self.count(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_keep_their_prefix_and_lose_their_trailing_slash() {
        let nodes = NodeList::parse("http://127.0.0.1:1/, HTTP://[::1]:2/gate/,\n").unwrap();
        let urls: Vec<_> = nodes.endpoints.iter().map(|endpoint| endpoint.url.as_str()).collect();
        assert_eq!(urls, ["http://127.0.0.1:1", "http://[::1]:2/gate"]);
    }

    #[test]
    fn an_invalid_url_is_rejected_without_being_quoted() {
        let invalid_urls =
            ["", "localhost:1", "ftp://localhost", "http://a:hidden@localhost", "http://localhost/#hidden"];
        for url in invalid_urls {
            let message = NodeList::parse(url).err().unwrap().to_string();
            assert!(message.contains("http://HOST:PORT") && !message.contains("hidden"), "{message}");
        }
    }
}
