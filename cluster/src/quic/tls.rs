//! Configures rustls for mutual TLS 1.3 with raw Ed25519 public keys (RFC 7250) in place of certificates.
//!
//! rustls passes a raw key around in its certificate types, so a `CertificateDer` here holds only a
//! `SubjectPublicKeyInfo` (SPKI).

use std::sync::Arc;
use std::{fmt, io};

use countersign_core::Result;
use countersign_core::base::{PublicKey, TenantKey};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureAlgorithm, SignatureScheme,
};

use super::{CLUSTER_PROTOCOL, ConnectOptions, FORMAT_1_CLUSTER_PROTOCOL, PEER_PROTOCOL, ServerKeys};
use crate::error::unavailable;

/// The DER bytes that precede the 32 bytes of the key in an Ed25519 SPKI.
const SPKI_PREFIX: [u8; 12] = [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];

pub(super) fn server_config(keys: Arc<ServerKeys>) -> io::Result<quinn::ServerConfig> {
    let mut tls = rustls::ServerConfig::builder_with_provider(crypto_provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .with_client_cert_verifier(Arc::new(AnyKeyVerifier))
        .with_cert_resolver(keys);
    tls.alpn_protocols =
        vec![CLUSTER_PROTOCOL.into(), PEER_PROTOCOL.into(), FORMAT_1_CLUSTER_PROTOCOL.into()];
    // Sessions are never resumed, so every connection proves its key afresh.
    tls.send_tls13_tickets = 0;

    let quic = QuicServerConfig::try_from(tls).map_err(io::Error::other)?;
    Ok(quinn::ServerConfig::with_crypto(Arc::new(quic)))
}

pub(super) fn client_config(options: &ConnectOptions) -> io::Result<quinn::ClientConfig> {
    let own_key = AlwaysResolvesClientRawPublicKeys::new(certified_key(options.key.clone()));
    let mut tls = rustls::ClientConfig::builder_with_provider(crypto_provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyKeyVerifier))
        .with_client_cert_resolver(Arc::new(own_key));
    tls.alpn_protocols = vec![options.protocol.into()];
    tls.resumption = Resumption::disabled();

    let quic = QuicClientConfig::try_from(tls).map_err(io::Error::other)?;
    Ok(quinn::ClientConfig::new(Arc::new(quic)))
}

/// Returns the public key whose private half the other end proved to hold during the handshake.
pub(crate) fn remote_key(connection: &quinn::Connection) -> Result<PublicKey> {
    let find_key = || {
        let chain = connection.peer_identity()?.downcast::<Vec<CertificateDer<'static>>>().ok()?;
        parse_spki(chain.first()?).ok()
    };
    find_key().ok_or_else(|| unavailable("it showed no key"))
}

fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn certified_key(key: Arc<TenantKey>) -> Arc<CertifiedKey> {
    let spki = [&SPKI_PREFIX[..], &key.public().0].concat();
    Arc::new(CertifiedKey::new(vec![spki.into()], Arc::new(HandshakeSigner(key))))
}

fn parse_spki(spki: &CertificateDer<'_>) -> Result<PublicKey, Error> {
    let key = spki.strip_prefix(&SPKI_PREFIX).and_then(|key| key.try_into().ok());
    key.map(PublicKey).ok_or(CertificateError::BadEncoding.into())
}

impl ResolvesServerCert for ServerKeys {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.for_server_name(hello.server_name()?).map(certified_key)
    }

    fn only_raw_public_keys(&self) -> bool {
        true
    }
}

/// Lets rustls sign a handshake with a [`TenantKey`].
#[derive(Clone)]
struct HandshakeSigner(Arc<TenantKey>);

impl fmt::Debug for HandshakeSigner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Signing({})", self.0.public())
    }
}

impl SigningKey for HandshakeSigner {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        if offered.contains(&SignatureScheme::ED25519) { Some(Box::new(self.clone())) } else { None }
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ED25519
    }
}

impl Signer for HandshakeSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.0.sign(message).to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ED25519
    }
}

/// Accepts any Ed25519 key with which the other end signed the handshake. The owner of the connection
/// decides afterwards, from [`remote_key`], whether to trust that key.
#[derive(Debug)]
struct AnyKeyVerifier;

/// The methods that rustls's two verifier traits have in common.
macro_rules! shared_verifier_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            _message: &[u8],
            _spki: &CertificateDer<'_>,
            _signed: &DigitallySignedStruct,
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
                Ok(signature) if parse_spki(spki)?.verifies(message, signature) => {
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

impl ServerCertVerifier for AnyKeyVerifier {
    fn verify_server_cert(
        &self,
        spki: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        parse_spki(spki)?;
        Ok(ServerCertVerified::assertion())
    }

    shared_verifier_methods!();
}

impl ClientCertVerifier for AnyKeyVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        spki: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        parse_spki(spki)?;
        Ok(ClientCertVerified::assertion())
    }

    shared_verifier_methods!();
}
