//! The *floor*: a server that does only the work that a cycle cannot avoid.
//!
//! It uses warp, parses and renders JSON of the same size as a node, computes the HMACs, hashes four audit
//! leaves, signs a receipt, and appends each write to a group-committed log. It has no policy, no Raft, no state
//! file and no encryption, and it checks nothing.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt as _;
use std::process::Command;
use std::sync::{Arc, mpsc};

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use bytes::Bytes;
use countersign_core::base::merkle::leaf_hash;
use countersign_core::base::root_key::hmac;
use countersign_core::base::signature::SigningSecret;
use countersign_core::base::{SecretKey, TenantKey};
use countersign_core::{Digest, Id, Name};
use hyper::StatusCode;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use warp::Filter as _;
use warp::path::FullPath;

use super::connection::{Connection, Credential};
use super::process::{Process, free_address, temp_dir, wait_for_startup};
use super::tenant::{CallSize, Tenant};

/// The log is written over zeroes, as a node's journal is, and starts again when it reaches this size.
const LOG_BYTES: usize = 32 << 20;
/// About how many more bytes a node's rendering of a request has.
const PADDING_BYTES: usize = 700;

fn signing_key() -> TenantKey {
    TenantKey::from_seed(Name::from_static("floor"), &SecretKey([1; 32]))
}

/// A running floor. Its fields are in the order in which they must be dropped.
pub struct Floor {
    pub process: Process,
    pub address: SocketAddr,
    pub tenant: Tenant,
    _dir: TempDir,
}

impl Floor {
    /// Runs [`serve`] in a child process.
    pub async fn start() -> Result<Self> {
        let dir = temp_dir()?;
        let address = free_address()?;
        let mut command = Command::new(std::env::current_exe()?);
        let process = Process::start(command.arg(format!("--serve-floor={address}")).current_dir(&dir))?;
        wait_for_startup(async || Connection::open(address).await).await?;

        let credential = Credential { api_key: "key".into(), secret: SigningSecret::Hmac("secret".into()) };
        let tenant = Tenant {
            name: "floor".into(),
            agent: credential.clone(),
            approver: credential,
            public_key: signing_key().public(),
            call_size: CallSize::Small,
        };
        Ok(Self { process, address, tenant, _dir: dir })
    }
}

struct Append {
    bytes: Bytes,
    on_synced: oneshot::Sender<()>,
}

struct State {
    log: mpsc::Sender<Append>,
    key: TenantKey,
    padding: String,
}

#[derive(Deserialize)]
struct Body<'a> {
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct Request<'a> {
    id: &'a str,
    status: &'a str,
    digest: Digest,
    arguments: Option<&'a RawValue>,
    padding: &'a str,
}

#[derive(Serialize)]
struct Consumed<'a> {
    receipt: String,
    request: Request<'a>,
}

/// Serves until the process is killed.
pub fn serve(address: SocketAddr) -> Result<()> {
    let file = File::create("log")?;
    file.write_all_at(&vec![0; LOG_BYTES], 0)?;
    file.sync_all()?;
    let (log, appends) = mpsc::channel();
    std::thread::spawn(move || write_log(&file, &appends));

    let state = Arc::new(State { log, key: signing_key(), padding: "x".repeat(PADDING_BYTES) });
    let filter =
        warp::path::full().and(warp::body::bytes()).then(move |path, body| handle(state.clone(), path, body));
    tokio::runtime::Runtime::new()?.block_on(serve_filter(address, filter))
}

/// Serves HTTP until the listener fails.
pub async fn serve_filter<F, R>(address: SocketAddr, filter: F) -> Result<()>
where
    F: warp::Filter<Extract = (R,), Error = warp::Rejection> + Clone + Send + Sync + 'static,
    R: warp::Reply,
{
    let listener = TcpListener::bind(address).await?;
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let service = TowerToHyperService::new(warp::service(filter.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

fn write_log(file: &File, appends: &mpsc::Receiver<Append>) -> Result<()> {
    let mut offset = 0;
    while let Ok(first) = appends.recv() {
        let batch: Vec<_> = std::iter::once(first).chain(appends.try_iter()).collect();
        let bytes = batch.iter().map(|append| &append.bytes[..]).collect::<Vec<_>>().concat();
        file.write_all_at(&bytes, offset as u64)?;
        file.sync_data()?;
        offset = (offset + bytes.len()) % LOG_BYTES;

        for append in batch {
            let _ = append.on_synced.send(());
        }
    }
    Ok(())
}

async fn handle(state: Arc<State>, path: FullPath, body: Bytes) -> impl warp::Reply {
    let (status, reply) = match respond(&state, path.as_str(), body).await {
        Ok(response) => response,
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    };
    warp::reply::with_status(reply, status)
}

async fn respond(state: &State, path: &str, body: Bytes) -> Result<(StatusCode, String)> {
    let Body { arguments } = serde_json::from_slice(&body)?;
    // The keyed hash of the API key, and one audit leaf.
    let digest = Digest(hmac(b"key", &[path.as_bytes()]));
    std::hint::black_box(leaf_hash(&body));

    let (on_synced, synced) = oneshot::channel();
    state.log.send(Append { bytes: body.clone(), on_synced })?;
    synced.await?;

    let request = |id, status, padding| Request { id, status, digest, arguments, padding };
    let Some(rest) = path.strip_prefix("/api/v1/approvals/") else {
        let id = Id(rand::random()).to_string();
        return Ok((StatusCode::CREATED, serde_json::to_string(&request(&id, "pending", &state.padding))?));
    };
    let Some(id) = rest.strip_suffix("/consume") else {
        // A vote also has a signature, and a second leaf.
        std::hint::black_box((hmac(b"secret", &[&body]), leaf_hash(&body)));
        return Ok((StatusCode::OK, serde_json::to_string(&request(rest, "approved", ""))?));
    };

    let claims = format!(r#"{{"jti":"{id}","padding":"{}"}}"#, &state.padding[..PADDING_BYTES / 2]);
    let signed_part = format!("e30.{}", BASE64_URL_SAFE_NO_PAD.encode(claims));
    let signature = BASE64_URL_SAFE_NO_PAD.encode(state.key.sign(signed_part.as_bytes()));
    let consumed = Consumed {
        receipt: format!("{signed_part}.{signature}"),
        request: request(id, "consumed", &state.padding),
    };
    Ok((StatusCode::OK, serde_json::to_string(&consumed)?))
}
