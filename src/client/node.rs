//! The nodes that a client may call, and which of them answered last.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use url::{Host, Url};

use super::error::{Error, Result, root_cause};

/// Leaves time to try a few other nodes when one's packets vanish.
const CONNECT_LIMIT: Duration = Duration::from_secs(3);

/// Shorter than common proxies keep an idle connection, so that no write is sent into one as it closes.
const IDLE_LIMIT: Duration = Duration::from_secs(4);

pub(super) struct Node {
    /// With any path prefix, and no final slash.
    pub url: String,
    pub http: reqwest::Client,
}

impl Node {
    fn parse(text: &str) -> Result<Self> {
        let plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().or(url.query()).or(url.fragment()).is_none()
        };
        // Not quoted in the message, since it may be an invite link or hold a password.
        let url = Url::parse(text).ok().filter(plain).ok_or_else(|| {
            let form = "http://HOST:PORT or https://HOST, with no user, query or fragment";
            Error::Unusable(format!("a node's URL must be {form}"))
        })?;

        // A redirect would carry the API key to wherever it pointed.
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("countersign/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_LIMIT)
            .pool_idle_timeout(IDLE_LIMIT);
        if url.scheme() == "http" {
            // Loading the platform's roots would take longer than the call.
            http = http.tls_certs_only([]);
        }
        if is_loopback(&url) {
            http = http.no_proxy();
        }
        let http = http.build().map_err(|error| {
            Error::Unusable(format!("cannot set up TLS: {}; check SSL_CERT_FILE", root_cause(&error)))
        })?;
        Ok(Self { url: url.as_str().trim_end_matches('/').to_owned(), http })
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

/// Never empty.
pub(super) struct Nodes {
    all: Vec<Node>,
    preferred: AtomicUsize,
}

impl Nodes {
    pub fn parse(urls: &str) -> Result<Self> {
        let all = urls.trim().trim_end_matches(',').split(',').map(Node::parse).collect::<Result<_>>()?;
        Ok(Self { all, preferred: AtomicUsize::new(0) })
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn preferred(&self) -> (usize, &Node) {
        self.at(self.preferred.load(Relaxed))
    }

    /// Goes round: the node after the last is the first.
    pub fn at(&self, place: usize) -> (usize, &Node) {
        let place = place % self.all.len();
        (place, &self.all[place])
    }

    pub fn prefer(&self, place: usize) {
        self.preferred.store(place, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_keep_their_prefix_and_lose_their_final_slash() {
        let nodes = Nodes::parse("http://127.0.0.1:1/, HTTP://[::1]:2/gate/,\n").unwrap();
        let urls: Vec<_> = nodes.all.iter().map(|node| node.url.as_str()).collect();
        assert_eq!(urls, ["http://127.0.0.1:1", "http://[::1]:2/gate"]);
    }

    #[test]
    fn what_is_not_a_plain_url_is_refused_without_being_quoted() {
        for text in
            ["", "localhost:1", "ftp://localhost", "http://a:hidden@localhost", "http://localhost/#hidden"]
        {
            let message = Nodes::parse(text).err().unwrap().to_string();
            assert!(message.contains("http://HOST:PORT") && !message.contains("hidden"), "{message}");
        }
    }
}
