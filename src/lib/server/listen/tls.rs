//! Loads the HTTP listener's TLS certificate and private key from PEM files.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::server::config::TlsFiles;

pub fn load_acceptor(files: &TlsFiles) -> Result<TlsAcceptor> {
    let cert_pem = read_pem("cert", &files.cert)?;
    let chain = CertificateDer::pem_slice_iter(cert_pem.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .with_context(|| format!("cert: {} cannot be read as PEM", files.cert.display()))?;
    ensure!(!chain.is_empty(), "cert: {} holds no PEM certificate", files.cert.display());

    let key_pem = read_pem("key", &files.key)?;
    let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes())
        .with_context(|| format!("key: {} cannot be read as a PEM private key", files.key.display()))?;

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("cert and key must be a certificate chain and its own key")?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}

/// Reads the file that `setting` names, without the byte order mark that some editors add.
fn read_pem(setting: &str, path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("{setting}: {} cannot be read as PEM", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
