//! A peer that sends whatever a test wants. It follows the manual's description of the protocol, and does
//! not use the product's implementation.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use countersign_core::Digest;
use ed25519_dalek::{Signer as _, SigningKey};
use quinn::crypto::rustls::QuicClientConfig;
use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::{default_provider, sign::any_eddsa_type};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{DigitallySignedStruct, Error, SignatureScheme};
use serde_json::{Value, json};

use crate::harness::{Node, TIMEOUT, id_of, string};

pub const PEER_PROTOCOL: &str = "countersign-peer/1";

/// The name of the tenant that every fake peer claims to be.
pub const PEER_TENANT: &str = "elsewhere";

/// The result of a message that the node did not refuse. A refused one has the error's code.
pub const ACCEPTED: &str = "accepted";

/// The DER bytes that precede an Ed25519 seed in PKCS #8.
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// One line of the protocol. `number` is its position in the sender's sequence.
pub fn message(number: u64, request_id: &Value, content: Value) -> String {
    format!("{}\n", json!({"epoch": 0, "number": number, "id": request_id, "says": content}))
}

/// The id of a request whose home is the fake peer.
pub fn peer_request_id(number: u64) -> Value {
    format!("00000000-0000-7000-8000-{number:012}").into()
}

/// The content of a message that announces a pending request.
pub fn pending_request(action: &str, namespace: &str, arguments: Value) -> Value {
    let call = json!({
        "action": action, "agent_id": "bot", "arguments": arguments, "namespace": namespace,
        "salt": "salt", "tenant": PEER_TENANT,
    });
    json!({"pending": {
        "action": action, "namespace": namespace, "agent_id": "bot", "mode": "execute", "ttl": 600,
        "digest": Digest::of(call.to_string().as_bytes()),
        "content": {"arguments": arguments.to_string(), "salt": "salt"},
    }})
}

pub struct FakePeer {
    key: SigningKey,
}

impl FakePeer {
    pub fn new() -> Self {
        Self { key: SigningKey::from_bytes(&rand::random()) }
    }

    pub fn public_key(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.key.verifying_key())
    }

    /// The content of a message that votes on `request`, whose home has the public key `home_key`.
    pub fn vote(&self, home_key: &str, request: &Value, stance: &str) -> Value {
        let own_key = self.public_key();
        let id = id_of(request);
        let digest = string(&request["digest"]);
        let signed = format!("countersign peer vote v1\n{own_key}\n{home_key}\n{id}\n{digest}\n{stance}\n");
        let signature = BASE64_URL_SAFE_NO_PAD.encode(self.key.sign(signed.as_bytes()).to_bytes());
        json!({"vote": {"stance": stance, "digest": digest, "signature": format!("ed25519={signature}")}})
    }

    /// Connects to the node's tenant `default`.
    pub async fn connect(&self, node: &Node) -> PeerConnection {
        self.connect_as(self, PEER_PROTOCOL, node).await
    }

    /// Presents the public key of `claimed`, but signs the handshake with this peer's own key.
    pub async fn connect_as(&self, claimed: &Self, protocol: &str, node: &Node) -> PeerConnection {
        let presented_key = claimed.tls_key().public_key().unwrap().to_vec();
        let identity = CertifiedKey::new(vec![presented_key.into()], self.tls_key());
        let mut tls = rustls::ClientConfig::builder_with_provider(default_provider().into())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AcceptAnyServer))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(identity.into())));
        tls.alpn_protocols = vec![protocol.into()];

        let mut transport = quinn::TransportConfig::default();
        transport.keep_alive_interval(Some(Duration::from_secs(1)));
        let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
        config.transport_config(transport.into());

        let server_name = format!("{}.countersign", Digest::of(b"default").truncate());
        let endpoint = quinn::Endpoint::client("127.0.0.1:0".parse().unwrap()).unwrap();
        let connecting =
            endpoint.connect_with(config, node.port.address().parse().unwrap(), &server_name).unwrap();
        PeerConnection { handshake: connecting.await.map_err(|error| error.to_string()) }
    }

    fn tls_key(&self) -> Arc<dyn rustls::sign::SigningKey> {
        any_eddsa_type(&[PKCS8_PREFIX, self.key.as_bytes()].concat().into()).unwrap()
    }
}

/// A node may refuse a peer during the handshake or just after it. [`PeerConnection::send`] reports both alike.
pub struct PeerConnection {
    handshake: Result<quinn::Connection, String>,
}

impl PeerConnection {
    /// Sends messages on one QUIC stream. Returns the result of each, or the reason why the connection closed.
    pub async fn send(&self, messages: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
        let connection = self.handshake.clone()?;
        let outcome = async {
            match exchange(&connection, messages.as_ref()).await {
                Some(results) => Ok(results),
                None => Err(connection.closed().await.to_string()),
            }
        };
        tokio::time::timeout(TIMEOUT, outcome)
            .await
            .expect("the node neither replied nor closed the connection")
    }

    pub async fn send_one(&self, message: &str) -> String {
        self.send(message).await.unwrap().remove(0)
    }
}

async fn exchange(connection: &quinn::Connection, messages: &[u8]) -> Option<Vec<String>> {
    let (mut sender, mut receiver) = connection.open_bi().await.ok()?;
    sender.write_all(messages).await.ok()?;
    sender.finish().ok()?;

    let reply = receiver.read_to_end(1 << 20).await.ok()?;
    let results: Vec<Value> = serde_json::from_slice(&reply).ok()?;
    Some(results.iter().map(|result| result["code"].as_str().unwrap_or(ACCEPTED).into()).collect())
}

/// The test started the node itself, so there is no need to authenticate it.
#[derive(Debug)]
struct AcceptAnyServer;

impl ServerCertVerifier for AcceptAnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        unreachable!("QUIC requires TLS 1.3")
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
