//! Calling peers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use countersign_actors::PeerTransport;
use countersign_core::federation::wire::{NOTE_LIMIT, Note, PeerSpec};
use countersign_core::identity::{PublicKey, TenantKey};
use countersign_core::name::shorten;
use countersign_core::notify::is_permitted;
use countersign_core::{Code, Name, Result};
use futures_util::future::BoxFuture;
use ipnet::IpNet;
use quinn::Connection;

use super::{NOTES_LIMIT, STREAM_LIMIT, UNUSED, Words};
use crate::link::{self, Connections, Dial, Keys, Link, down, lost};

/// How long a peer may be silent before its link counts as down.
const SILENCE: Duration = Duration::from_secs(4);
/// The most bytes in a peer's answer.
const ANSWER_LIMIT: usize = 256 << 10;

/// The links of all this node's tenants to their peers, each made when it is first needed.
pub(crate) struct Links {
    link: Option<Arc<Link>>,
    allow_networks: Arc<[IpNet]>,
    connections: Connections<(PublicKey, PublicKey, Name, Vec<String>)>,
}

impl Links {
    pub fn new(link: Option<Arc<Link>>, allow_networks: Vec<IpNet>) -> Self {
        Self { link, allow_networks: allow_networks.into(), connections: Connections::new() }
    }

    async fn connection(&self, key: &Arc<TenantKey>, peer: &PeerSpec) -> Result<Connection> {
        let link = self.link.clone().ok_or_else(|| down("this node has no [quic] listen in its config"))?;
        let connect = || {
            let dial = Dial {
                protocol: link::PEER,
                server_name: Keys::server_name(&peer.tenant),
                key: key.clone(),
                patience: SILENCE,
            };
            let (allowed, peer) = (self.allow_networks.clone(), peer.clone());
            async move {
                let permitted = |address: SocketAddr| match is_permitted(address.ip(), &allowed) {
                    true => Ok(()),
                    false => Err(down(
                        "its address is not public, and this node's allow_networks does not admit it",
                    )),
                };
                let greet = async |connection: Connection, key| match key == peer.public_key {
                    true => exchange(&connection, &[]).await.map(drop),
                    false => {
                        Err(down(format!("it has the key {key}, which is not the one that is pinned here")))
                    }
                };
                let connection = link.connect(&dial, &peer.addresses, permitted, greet).await?;
                tokio::spawn(close_when_unused(connection.clone()));
                Ok(connection)
            }
        };
        self.connections
            .get((key.public(), peer.public_key, peer.tenant.clone(), peer.addresses.clone()), connect)
            .await
    }
}

/// Keep-alives would otherwise hold on for ever to a peer that was deleted or given other addresses.
async fn close_when_unused(connection: Connection) {
    let mut sent = None;
    while tokio::time::timeout(UNUSED, connection.closed()).await.is_err() {
        let by_now = Some(connection.stats().frame_tx.stream);
        if std::mem::replace(&mut sent, by_now) == by_now {
            connection.close(0u32.into(), b"the link is unused");
        }
    }
}

async fn exchange(connection: &Connection, lines: &[u8]) -> Result<Words> {
    let exchanged = async {
        let (mut out, mut back) = connection.open_bi().await.map_err(lost)?;
        out.write_all(lines).await.map_err(down)?;
        drop(out);
        let answer = back.read_to_end(ANSWER_LIMIT).await.map_err(down)?;
        serde_json::from_slice(&answer).map_err(|_| down("its answer cannot be read"))
    };
    let words = tokio::time::timeout(STREAM_LIMIT, exchanged)
        .await
        .unwrap_or_else(|_| Err(down("it does not answer")));
    words
        .map_err(|fault| connection.close_reason().map_or(fault, lost))
        .inspect_err(|why| link::refuse(connection, why))
}

impl PeerTransport for Links {
    fn send<'a>(
        &'a self,
        key: &'a Arc<TenantKey>,
        peer: &'a PeerSpec,
        notes: &'a [Note],
    ) -> BoxFuture<'a, Result<Vec<Result<()>>>> {
        Box::pin(async move {
            let (mut lines, mut count) = (Vec::new(), 0);
            for note in notes.iter().take(NOTES_LIMIT) {
                let line = serde_json::to_vec(note).map_err(down)?;
                match lines.len() + line.len() < NOTE_LIMIT {
                    true => lines.extend(line.into_iter().chain([b'\n'])),
                    false if count == 0 => {
                        return Ok(vec![Code::TooLarge.refuse("the request is too large to be sent")]);
                    }
                    false => break,
                }
                count += 1;
            }
            let words = exchange(&self.connection(key, peer).await?, &lines).await?;
            if words.is_empty() && count > 0 {
                return Err(down("it takes no notes"));
            }
            let word = |word: Option<countersign_core::Refusal>| {
                word.map_or(Ok(()), |it| it.code.refuse(shorten(&it.message, 300)))
            };
            Ok(words.into_iter().take(count).map(word).collect())
        })
    }
}
