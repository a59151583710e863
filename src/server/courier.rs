//! Posts webhooks, to public addresses only.
//!
//! The guard is on the addresses that are connected to, after any name is resolved, so no spelling
//! or change of DNS gets round it. No proxy is used and no redirect is followed.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use countersign_actors::WebhookSender;
use countersign_core::Label;
use countersign_core::notify::{Message, is_permitted};
use futures_util::future::BoxFuture;
use ipnet::IpNet;
use reqwest::dns::{Name, Resolve, Resolving};
use url::{Host, Url};

/// How long a receiver has to answer.
const TIMEOUT: Duration = Duration::from_secs(10);

const ADDRESS_REFUSED: Label = Label::fixed("address_refused");

#[derive(Debug, thiserror::Error)]
#[error("the address is not public")]
struct NotPublic;

#[derive(Clone)]
struct Guard(Arc<[IpNet]>);

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let allowed = self.0.clone();
        Box::pin(async move {
            let found = countersign_actors::resolve(format!("{}:0", name.as_str())).await?.into_iter();
            let permitted: Vec<_> = found.filter(|address| is_permitted(address.ip(), &allowed)).collect();
            if permitted.is_empty() {
                Err(NotPublic.into())
            } else {
                Ok(Box::new(permitted.into_iter()) as _)
            }
        })
    }
}

pub struct Webhooks {
    guard: Guard,
    /// Made on first use, since it loads the system's TLS roots.
    client: OnceLock<reqwest::Result<reqwest::Client>>,
}

impl Webhooks {
    pub fn new(allow_networks: Vec<IpNet>) -> Self {
        Self { guard: Guard(allow_networks.into()), client: OnceLock::new() }
    }

    fn client(&self) -> Result<&reqwest::Client, Label> {
        let build = || {
            let builder =
                reqwest::Client::builder().user_agent(concat!("countersign/", env!("CARGO_PKG_VERSION")));
            let builder = builder
                .no_proxy()
                .redirect(reqwest::redirect::Policy::none())
                .dns_resolver(self.guard.clone());
            builder
                .timeout(TIMEOUT)
                .build()
                .inspect_err(|error| tracing::error!("webhooks cannot be sent: {error:?}"))
        };
        self.client.get_or_init(build).as_ref().map_err(|_| Label::fixed("no_tls_roots"))
    }
}

fn code_of(error: &reqwest::Error) -> Label {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    match error {
        _ if causes.any(|cause| cause.is::<NotPublic>()) => ADDRESS_REFUSED,
        _ if error.is_timeout() => Label::fixed("timeout"),
        _ if error.is_connect() => Label::fixed("connect_failed"),
        _ => Label::fixed("no_answer"),
    }
}

impl WebhookSender for Webhooks {
    fn post(&self, Message { url, headers, body }: Message) -> BoxFuture<'_, Result<(), Label>> {
        Box::pin(async move {
            let url = Url::parse(url.expose()).map_err(|_| ADDRESS_REFUSED)?;
            // A literal address never reaches the resolver.
            let literal = match url.host().ok_or(ADDRESS_REFUSED)? {
                Host::Ipv4(address) => Some(IpAddr::from(address)),
                Host::Ipv6(address) => Some(address.into()),
                Host::Domain(_) => None,
            };
            if literal.is_some_and(|address| !is_permitted(address, &self.guard.0)) {
                return Err(ADDRESS_REFUSED);
            }
            let request = headers.iter().fold(self.client()?.post(url), |request, (name, value)| {
                request.header(name, value.expose())
            });
            let status = request.body(body).send().await.map_err(|error| code_of(&error))?.status();
            if status.is_success() {
                Ok(())
            } else {
                Err(Label::composed(format!("http_{}", status.as_u16())))
            }
        })
    }
}
