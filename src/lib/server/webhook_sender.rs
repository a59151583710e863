//! Posts webhooks over HTTP, with protection against server-side request forgery.
//!
//! A webhook may go only to a public address, or to a network in `allow_networks`. The check is made on
//! the addresses that are connected to, after DNS resolution, so neither an unusual spelling of the host
//! nor a change of its DNS records can bypass it. No proxy is used, and no redirect is followed.

use std::error::Error;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use countersign_actors::WebhookSender;
use countersign_core::Label;
use countersign_core::base::network::is_permitted;
use countersign_core::queries::notify::WebhookMessage;
use futures_util::future::BoxFuture;
use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

/// How long a receiver has to respond.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

/// The error code of a delivery to an address that is not permitted.
const ADDRESS_REFUSED: Label = Label::from_static("address_refused");

pub struct HttpWebhookSender {
    allow_networks: Arc<[IpNet]>,
    /// The client is built on first use, because building it loads the system's root certificates.
    client: OnceLock<reqwest::Result<reqwest::Client>>,
}

impl HttpWebhookSender {
    pub fn new(allow_networks: Vec<IpNet>) -> Self {
        Self { allow_networks: allow_networks.into(), client: OnceLock::new() }
    }

    /// Posts `message`. An error is the code that is recorded for the delivery.
    async fn send(&self, message: WebhookMessage) -> Result<(), Label> {
        let url = Url::parse(message.url.expose()).map_err(|_| ADDRESS_REFUSED)?;
        self.check_literal_address(&url)?;

        let mut request = self.client()?.post(url);
        for (name, value) in &message.headers {
            request = request.header(name, value.expose());
        }
        let response = request.body(message.body).send().await.map_err(|error| error_code(&error))?;

        let status = response.status();
        if !status.is_success() {
            return Err(Label::unchecked(format!("http_{}", status.as_u16())));
        }
        Ok(())
    }

    /// Checks a host that is an IP address, since such a host never reaches the resolver.
    fn check_literal_address(&self, url: &Url) -> Result<(), Label> {
        let address = match url.host() {
            Some(Host::Domain(_)) => return Ok(()),
            Some(Host::Ipv4(address)) => IpAddr::from(address),
            Some(Host::Ipv6(address)) => IpAddr::from(address),
            None => return Err(ADDRESS_REFUSED),
        };
        if is_permitted(address, &self.allow_networks) { Ok(()) } else { Err(ADDRESS_REFUSED) }
    }

    fn client(&self) -> Result<&reqwest::Client, Label> {
        let client = self.client.get_or_init(|| {
            reqwest::Client::builder()
                .user_agent(concat!("countersign/", env!("CARGO_PKG_VERSION")))
                .no_proxy()
                .redirect(reqwest::redirect::Policy::none())
                .dns_resolver(FilteringResolver { allow_networks: self.allow_networks.clone() })
                .timeout(RESPONSE_TIMEOUT)
                .build()
                .inspect_err(|error| tracing::error!("webhooks cannot be sent: {error:?}"))
        });
        client.as_ref().map_err(|_| Label::from_static("no_tls_roots"))
    }
}

impl WebhookSender for HttpWebhookSender {
    fn post(&self, message: WebhookMessage) -> BoxFuture<'_, Result<(), Label>> {
        Box::pin(self.send(message))
    }
}

/// A DNS resolver that returns only permitted addresses.
struct FilteringResolver {
    allow_networks: Arc<[IpNet]>,
}

#[derive(Debug, thiserror::Error)]
#[error("the address is not public")]
struct NoPermittedAddress;

impl Resolve for FilteringResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let allow_networks = self.allow_networks.clone();
        Box::pin(async move {
            let mut addresses = countersign_actors::resolve(format!("{}:0", name.as_str())).await?;
            addresses.retain(|address| is_permitted(address.ip(), &allow_networks));
            if addresses.is_empty() {
                return Err(NoPermittedAddress.into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

fn error_code(error: &reqwest::Error) -> Label {
    let mut causes = std::iter::successors(Some(error as &dyn Error), |&cause| cause.source());
    if causes.any(|cause| cause.is::<NoPermittedAddress>()) {
        ADDRESS_REFUSED
    } else if error.is_timeout() {
        Label::from_static("timeout")
    } else if error.is_connect() {
        Label::from_static("connect_failed")
    } else {
        Label::from_static("no_answer")
    }
}
