//! The route behind the operator's commands, such as `countersign backup`. The master key
//! authorizes it: the request and the response are encrypted under that key.

use std::sync::Arc;
use std::time::Duration;

use countersign_actors::Shard;
use countersign_cluster::{Located, NewSigningKey};
use countersign_core::api::invite_url;
use countersign_core::base::token::TokenKind;
use countersign_core::commands::restore::Recover;
use countersign_core::model::DirectoryEntry;
use countersign_core::queries::identity::all_principals;
use countersign_core::state::table;
use countersign_core::{Error, Id, Name, Result};
use futures_util::future::join_all;
use futures_util::{StreamExt as _, stream};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::operator::{
    CompactionEvent, OperatorRequest, REQUEST_HEADER, RecoveryInvite, SigningKeyAction, SigningKeyOutcome,
    SigningKeyPage, SigningKeyRequest, TenantRestoreStep, TenantSelection, archive, decrypt_rows,
    encrypt_reply,
};
use crate::server::api::{Api, Body, HttpRequest, HttpResponse, relay};

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);
/// How many tenants one request about signing keys covers. They are handled at the same time.
const TENANTS_PER_PAGE: usize = 64;

pub async fn execute(api: Arc<Api>, request: HttpRequest) -> Result<HttpResponse> {
    let node = &api.node.context;
    match OperatorRequest::decrypt(
        node.keyring.current(),
        request.head.header(REQUEST_HEADER)?,
        node.host.now(),
    )? {
        OperatorRequest::BackUp { id, holds_master_key } => back_up(api, id, holds_master_key),
        OperatorRequest::Recover { id, tenant, owner, random } => {
            recover(&api, id, tenant, owner, random).await
        }
        OperatorRequest::Compact => compact(api),
        OperatorRequest::SigningKeys(request) => signing_keys(&api, &request).await,
        OperatorRequest::Activate(only) => Ok(reply(&api, &api.node.activate(only.as_ref()).await?)),
        OperatorRequest::RestoreTenant(step) => restore_tenant(&api, *step, request).await,
    }
}

fn reply(api: &Api, value: &impl Serialize) -> HttpResponse {
    HttpResponse::text(encrypt_reply(api.node.context.keyring.current(), value))
}

async fn restore_tenant(
    api: &Api,
    step: TenantRestoreStep,
    mut request: HttpRequest,
) -> Result<HttpResponse> {
    let node = &api.node;
    match step {
        TenantRestoreStep::Begin { entry, backed_up_at, id_key } => {
            return Ok(reply(api, &node.begin_tenant_restore(entry, backed_up_at, &id_key).await?));
        }
        TenantRestoreStep::Load(entry) => {
            let body = request.read_body(archive::MAX_FRAME_BYTES as usize).await?;
            node.load_tenant_rows(&entry, decrypt_rows(node.context.keyring.current(), &entry, &body)?)
                .await?;
        }
        TenantRestoreStep::Finish(entry) => {
            node.finish_tenant_restore(&entry).await?;
            tracing::warn!(tenant = %entry.name, "the tenant is restored, and silent until `countersign activate`");
        }
        TenantRestoreStep::Abandon(entry) => {
            return Ok(reply(api, &node.abandon_tenant_restore(&entry).await?));
        }
        TenantRestoreStep::ListPrincipals(tenant) => {
            let now = node.context.host.now();
            let list = async |shard: Arc<Shard>| shard.read(tenant, |view| all_principals(view, now)).await;
            return match node.locate(tenant, list).await? {
                Located::Local(principals) => Ok(reply(api, &serde_json::json!(principals).to_string())),
                Located::Remote(shard) => relay::forward(api, shard, request).await,
                Located::NotFound => Err(Error::not_found("the tenant has been deleted")),
            };
        }
    }
    Ok(reply(api, &()))
}

fn back_up(api: Arc<Api>, backup_id: Id, holds_master_key: bool) -> Result<HttpResponse> {
    api.node.check_serving()?;
    let Ok(only_backup) = api.backup_lock.clone().try_lock_owned() else {
        return Err(Error::overloaded("a backup is under way: wait for it"));
    };

    let master_key = api.node.context.keyring.current().clone();
    let (sender, mut receiver) = mpsc::channel(2);
    tokio::spawn(async move {
        api.node.log_backup(backup_id, holds_master_key).await;
        api.node.back_up(sender).await;
        drop(only_backup);
    });

    let parts = stream::poll_fn(move |context| receiver.poll_recv(context)).enumerate();
    let encoded = parts
        .map(move |(number, part)| archive::encode_part(&master_key, backup_id, number as u64, &part).into());
    Ok(HttpResponse::new("application/octet-stream", Body::Stream(encoded.boxed())))
}

fn compact(api: Arc<Api>) -> Result<HttpResponse> {
    api.node.check_serving()?;
    let master_key = api.node.context.keyring.current().clone();

    // The compaction runs to its end even if the operator stops waiting for it.
    let (sender, receiver) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let on_compacted = |node| drop(sender.send(CompactionEvent::Compacted(node)));
        let last_event = match api.node.compact_cluster(on_compacted).await {
            Ok(()) => CompactionEvent::Finished,
            Err(error) => CompactionEvent::Failed(error.to_string()),
        };
        let _ = sender.send(last_event);
    });

    let events = stream::unfold(receiver, async |mut receiver| {
        let event =
            timeout(KEEP_ALIVE_INTERVAL, receiver.recv()).await.unwrap_or(Some(CompactionEvent::Working));
        Some((event?, receiver))
    });
    let lines = events.map(move |event| event.to_line(&master_key).into());
    Ok(HttpResponse::new("text/plain", Body::Stream(lines.boxed())))
}

/// The caller supplies `command_id` and `random`, so that repeating its request yields the same invite.
async fn recover(
    api: &Api,
    command_id: Id,
    tenant: Name,
    owner: Option<Name>,
    random: [u8; 32],
) -> Result<HttpResponse> {
    let node = &api.node.context;
    let id_key = api.node.id_key()?;
    // The code contains the tenant's id, which is known only once the tenant has been looked up.
    let mut code = "".into();
    let command_for = |tenant_id| {
        code = TokenKind::InviteCode.mint(tenant_id, random);
        Recover { owner, invite: id_key.token_id(code.expose()) }
    };
    let principal = api.node.recover(command_id, &tenant, command_for).await?;
    tracing::warn!(%tenant, %principal, "an owner was invited by the master key");

    let invite = RecoveryInvite { principal, url: invite_url(&node.settings.public_url, &tenant, &code) };
    Ok(reply(api, &invite))
}

async fn signing_keys(api: &Api, request: &SigningKeyRequest) -> Result<HttpResponse> {
    let read_entries = api.node.read_directory(|view| match &request.tenants {
        TenantSelection::Only(name) => Ok(vec![view.directory_entry(name)?]),
        TenantSelection::PageAfter(name) => {
            view.rows(table::DIRECTORY).after(name.as_ref()).values().take(TENANTS_PER_PAGE).collect()
        }
    });
    let entries: Vec<DirectoryEntry> = read_entries.await?;

    let next = entries.get(TENANTS_PER_PAGE - 1).map(|entry| entry.name.clone());
    let outcomes = join_all(entries.iter().map(|entry| signing_key_of(api, request, entry))).await;
    Ok(reply(api, &SigningKeyPage { outcomes, next }))
}

async fn signing_key_of(api: &Api, request: &SigningKeyRequest, entry: &DirectoryEntry) -> SigningKeyOutcome {
    let outcome =
        SigningKeyOutcome { tenant: entry.name.clone(), public_key: None, peers: Vec::new(), error: None };
    let failure = |error: Error| Some(error.to_string());

    match request.action {
        SigningKeyAction::ListPeers => match api.node.peers_of(entry).await {
            Ok(peers) => SigningKeyOutcome { peers, ..outcome },
            Err(error) => SigningKeyOutcome { error: failure(error), ..outcome },
        },
        SigningKeyAction::Rotate { leaked } => {
            match api.node.rotate_signing_key(request.command_id(entry.id), entry, leaked).await {
                Ok(NewSigningKey { public_key, peers }) => {
                    tracing::warn!(tenant = %entry.name, %public_key, "a signing key was rotated by the master key");
                    SigningKeyOutcome { public_key: Some(public_key), peers, ..outcome }
                }
                Err(error) => SigningKeyOutcome { error: failure(error), ..outcome },
            }
        }
    }
}
