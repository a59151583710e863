//! Loads the HTTP listener's TLS certificate and private key from PEM files, and again when they change.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, ensure};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::server::config::TlsFiles;

/// A new connection makes the listener read the files again, but no more often than this.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct ReloadingTls {
    files: TlsFiles,
    acceptor: TlsAcceptor,
    /// What the files held when they were last read, whether or not that was usable.
    last_read: Result<Pems, String>,
    checked_at: Instant,
}

#[derive(PartialEq)]
struct Pems {
    cert: String,
    key: String,
}

impl ReloadingTls {
    pub fn load(files: &TlsFiles) -> Result<Self> {
        let pems = read_pems(files)?;
        let acceptor = build_acceptor(files, &pems)?;
        Ok(Self { files: files.clone(), acceptor, last_read: Ok(pems), checked_at: Instant::now() })
    }

    pub fn acceptor(&mut self) -> TlsAcceptor {
        if self.checked_at.elapsed() >= CHECK_INTERVAL {
            self.checked_at = Instant::now();
            if let Err(error) = self.reload_if_changed() {
                // A renewal replaces the two files one after the other, so this may last only a moment.
                tracing::warn!("the earlier TLS certificate is still in use: {error:#}");
            }
        }
        self.acceptor.clone()
    }

    fn reload_if_changed(&mut self) -> Result<()> {
        let current = read_pems(&self.files).map_err(|error| format!("{error:#}"));
        if current == self.last_read {
            return Ok(());
        }
        self.last_read = current;
        let pems = self.last_read.as_ref().map_err(|message| anyhow!("{message}"))?;
        self.acceptor = build_acceptor(&self.files, pems)?;
        tracing::info!("the TLS certificate has been reloaded");
        Ok(())
    }
}

fn read_pems(files: &TlsFiles) -> Result<Pems> {
    Ok(Pems { cert: read_pem("cert", &files.cert)?, key: read_pem("key", &files.key)? })
}

fn build_acceptor(files: &TlsFiles, pems: &Pems) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(pems.cert.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .with_context(|| format!("cert: {} cannot be read as PEM", files.cert.display()))?;
    ensure!(!chain.is_empty(), "cert: {} holds no PEM certificate", files.cert.display());

    let key = PrivateKeyDer::from_pem_slice(pems.key.as_bytes())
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
