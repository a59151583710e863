//! A peer written from the manual's account of the protocol, which sends whatever a test likes.

use std::sync::Arc;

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

use crate::harness::{DEADLINE, Node, text};

/// The DER that comes before an Ed25519 seed in PKCS #8.
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// The node is the test's own, so there is nothing to check.
#[derive(Debug)]
struct Trusting;

impl ServerCertVerifier for Trusting {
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
        unreachable!("QUIC takes TLS 1.3")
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

pub struct Stranger(SigningKey);

impl Stranger {
    pub const TENANT: &str = "elsewhere";

    pub fn new() -> Self {
        Self(SigningKey::from_bytes(&rand::random()))
    }

    pub fn public_key(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.0.verifying_key())
    }

    fn tls_key(&self) -> Arc<dyn rustls::sign::SigningKey> {
        any_eddsa_type(&[PKCS8_PREFIX, self.0.as_bytes()].concat().into()).unwrap()
    }

    /// Calls the tenant `default`.
    pub async fn call(&self, node: &Node) -> Line {
        self.call_as(self, "countersign-peer/1", node).await
    }

    /// Shows the public key of `claimed`, and signs the handshake with its own.
    pub async fn call_as(&self, claimed: &Self, protocol: &str, node: &Node) -> Line {
        let shown = claimed.tls_key().public_key().unwrap().to_vec();
        let key = CertifiedKey::new(vec![shown.into()], self.tls_key());
        let mut tls = rustls::ClientConfig::builder_with_provider(default_provider().into())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Trusting))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(key.into())));
        tls.alpn_protocols = vec![protocol.into()];
        let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
        let mut transport = quinn::TransportConfig::default();
        transport.keep_alive_interval(Some(std::time::Duration::from_secs(1)));
        config.transport_config(transport.into());
        let name = format!("{}.countersign", Digest::of(b"default").short());
        let endpoint = quinn::Endpoint::client("127.0.0.1:0".parse().unwrap()).unwrap();
        let connecting = endpoint.connect_with(config, node.port.address().parse().unwrap(), &name).unwrap();
        Line(connecting.await.map_err(|error| error.to_string()))
    }

    /// What a note says to vote on `request`, whose tenant has the key `home`.
    pub fn vote(&self, home: &str, request: &Value, stance: &str) -> Value {
        let (id, digest) = (text(&request["id"]), text(&request["digest"]));
        let signed =
            format!("countersign peer vote v1\n{}\n{home}\n{id}\n{digest}\n{stance}\n", self.public_key());
        let signature = BASE64_URL_SAFE_NO_PAD.encode(self.0.sign(signed.as_bytes()).to_bytes());
        json!({"vote": {"stance": stance, "digest": digest, "signature": format!("ed25519={signature}")}})
    }

    /// What a note says to ask for a vote.
    pub fn ask(action: &str, namespace: &str, arguments: Value) -> Value {
        let call = json!({
            "action": action, "agent_id": "bot", "arguments": arguments, "namespace": namespace,
            "salt": "salt", "tenant": Self::TENANT,
        });
        json!({"pending": {
            "action": action, "namespace": namespace, "agent_id": "bot", "mode": "execute", "ttl": 600,
            "digest": Digest::of(call.to_string().as_bytes()),
            "content": {"arguments": arguments.to_string(), "salt": "salt"},
        }})
    }
}

pub struct Line(Result<quinn::Connection, String>);

impl Line {
    /// Sends one stream. Gives `taken` or a code for each note, or why the connection ended.
    pub async fn send(&self, bytes: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
        let connection = self.0.clone()?;
        let exchange = async {
            let (mut out, mut back) = connection.open_bi().await.ok()?;
            out.write_all(bytes.as_ref()).await.ok()?;
            out.finish().ok()?;
            serde_json::from_slice::<Vec<Value>>(&back.read_to_end(1 << 20).await.ok()?).ok()
        };
        let answered = async {
            match exchange.await {
                Some(words) => {
                    Ok(words.iter().map(|word| word["code"].as_str().unwrap_or("taken").into()).collect())
                }
                None => Err(connection.closed().await.to_string()),
            }
        };
        tokio::time::timeout(DEADLINE, answered).await.expect("the node neither answered nor hung up")
    }

    /// Sends one note, and gives the word on it.
    pub async fn tell(&self, note: &str) -> String {
        self.send(note).await.unwrap().remove(0)
    }
}

pub fn note(number: u64, id: &Value, says: Value) -> String {
    format!("{}\n", json!({"epoch": 0, "number": number, "id": id, "says": says}))
}

/// The id of the stranger's own request of this number.
pub fn own(number: u64) -> Value {
    format!("00000000-0000-7000-8000-{number:012}").into()
}
