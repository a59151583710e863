//! TLS 1.3 with raw Ed25519 public keys (RFC 7250) on both sides, and no certificates.

use std::fmt;
use std::io;
use std::sync::{Arc, OnceLock};

use countersign_core::identity::{PublicKey, TenantKey};
use countersign_core::{Id, Name, Result, Vault};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureAlgorithm, SignatureScheme,
};

use super::{CLUSTER, Dial, PEER, down};

/// The DER that comes before the 32 bytes of an Ed25519 `SubjectPublicKeyInfo`.
const SPKI_PREFIX: [u8; 12] = [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];

const SUFFIX: &str = ".countersign";

type Lookup = Box<dyn Fn(Id) -> Option<Arc<TenantKey>> + Send + Sync>;

/// The keys that this node answers with, by the server name that is asked for.
pub(crate) struct Keys {
    /// The same on every node that has the master key.
    pub cluster: Arc<TenantKey>,
    /// Finds a tenant's key by the hash of its name.
    pub tenants: OnceLock<Lookup>,
}

impl Keys {
    pub const CLUSTER_NAME: &str = "cluster.countersign";

    pub(super) fn new(vault: &Vault) -> Self {
        Self {
            cluster: Arc::new(TenantKey::from_seed(Name::fixed("cluster"), &vault.hash("cluster", b"").0)),
            tenants: OnceLock::new(),
        }
    }

    pub fn server_name(tenant: &Name) -> String {
        format!("{}{SUFFIX}", countersign_core::identity::name_hash(tenant))
    }

    pub fn hash_in(server_name: &str) -> Option<Id> {
        server_name.strip_suffix(SUFFIX)?.parse().ok()
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Keys")
    }
}

impl ResolvesServerCert for Keys {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(certified(match hello.server_name()? {
            Self::CLUSTER_NAME => self.cluster.clone(),
            name => self.tenants.get()?(Self::hash_in(name)?)?,
        }))
    }

    fn only_raw_public_keys(&self) -> bool {
        true
    }
}

#[derive(Clone)]
struct Signing(Arc<TenantKey>);

impl fmt::Debug for Signing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Signing({})", self.0.public())
    }
}

impl SigningKey for Signing {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&SignatureScheme::ED25519).then(|| Box::new(self.clone()) as _)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ED25519
    }
}

impl Signer for Signing {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.0.sign(message).to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ED25519
    }
}

fn certified(key: Arc<TenantKey>) -> Arc<CertifiedKey> {
    Arc::new(CertifiedKey::new(
        vec![[&SPKI_PREFIX[..], &key.public().0].concat().into()],
        Arc::new(Signing(key)),
    ))
}

fn read_key(spki: &CertificateDer<'_>) -> Result<PublicKey, Error> {
    let key = spki.strip_prefix(&SPKI_PREFIX).and_then(|key| key.try_into().ok());
    key.map(PublicKey).ok_or(CertificateError::BadEncoding.into())
}

/// The key that the other end has shown that it holds.
pub(crate) fn key_of(connection: &quinn::Connection) -> Result<PublicKey> {
    let shown = connection
        .peer_identity()
        .and_then(|identity| identity.downcast::<Vec<CertificateDer<'static>>>().ok());
    shown.and_then(|chain| read_key(chain.first()?).ok()).ok_or_else(|| down("it showed no key"))
}

/// Checks that the other end holds the key that it shows. Whose key that is, [`key_of`] tells.
#[derive(Debug)]
struct Possession;

macro_rules! checks_possession {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            spki: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            match signed.signature().try_into() {
                Ok(signature) if read_key(spki)?.verifies(message, signature) => {
                    Ok(HandshakeSignatureValid::assertion())
                }
                _ => Err(CertificateError::BadSignature.into()),
            }
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Possession {
    fn verify_server_cert(
        &self,
        spki: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        read_key(spki).map(|_| ServerCertVerified::assertion())
    }

    checks_possession!();
}

impl ClientCertVerifier for Possession {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        spki: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        read_key(spki).map(|_| ClientCertVerified::assertion())
    }

    checks_possession!();
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub(super) fn server(keys: Arc<Keys>) -> io::Result<quinn::ServerConfig> {
    let builder = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13]);
    let mut tls = builder
        .map_err(io::Error::other)?
        .with_client_cert_verifier(Arc::new(Possession))
        .with_cert_resolver(keys);
    (tls.alpn_protocols, tls.send_tls13_tickets) = (vec![CLUSTER.into(), PEER.into()], 0);
    Ok(quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).map_err(io::Error::other)?)))
}

pub(super) fn client(dial: &Dial) -> io::Result<quinn::ClientConfig> {
    let builder = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13]);
    let builder =
        builder.map_err(io::Error::other)?.dangerous().with_custom_certificate_verifier(Arc::new(Possession));
    let mut tls = builder.with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
        certified(dial.key.clone()),
    )));
    (tls.alpn_protocols, tls.resumption) = (vec![dial.protocol.into()], Resumption::disabled());
    Ok(quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).map_err(io::Error::other)?)))
}
