//! Runs openraft's storage conformance suite against this crate's log and state machine.

use std::sync::Arc;

use countersign_actors::store::{Store, Writer};
use countersign_actors::{Environment, HttpClient, Keyring, LocalDisk, NodeContext, Settings, SystemHost};
use countersign_actors::{OutboundRequest, OutboundResponse};
use countersign_core::{Id, IdKey, Label, MasterKey};
use futures_util::future::BoxFuture;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::{FirstFault, Log, ReplicaIdentity, StateMachine, TypeConfig};
use crate::federation::QuicPeerTransport;

struct NoWebhooks;

impl HttpClient for NoWebhooks {
    fn send(&self, _: OutboundRequest) -> BoxFuture<'_, Result<OutboundResponse, Label>> {
        unreachable!("no tenant has a webhook")
    }
}

/// What has to stay alive while one test of the suite runs.
struct Guard {
    _directory: TempDir,
    _context: Arc<NodeContext>,
}

/// Builds an empty log and state machine in a temporary directory.
struct EmptyStorage;

impl StoreBuilder<TypeConfig, Log, StateMachine, Guard> for EmptyStorage {
    async fn build(&self) -> Result<(Guard, Log, StateMachine), StorageError<TypeConfig>> {
        let directory = TempDir::new().unwrap();
        let environment = Environment {
            host: Arc::new(SystemHost),
            disk: Arc::new(LocalDisk(directory.path().into())),
            http_client: Arc::new(NoWebhooks),
        };
        let keyring = Arc::new(Keyring::new(MasterKey::parse(&[b'k'; 32]).unwrap(), Vec::new()));
        let peer_transport = Arc::new(QuicPeerTransport::new(None, Vec::new()));
        let settings = Settings::new(String::new());
        let context = NodeContext::start(environment, peer_transport, keyring, settings).await.unwrap();

        let writer = Writer::start(
            &context,
            Store::open(&context.storage, 0).unwrap(),
            Arc::new(countersign_actors::Executor::current()),
        );
        let identity = ReplicaIdentity { cluster_id: Id::default(), member: 0, id_key: IdKey::new(b"") };
        let log = Log::open(context.storage.clone(), 0, Some(identity), FirstFault::default()).await;
        let state_machine = StateMachine::new(writer, context.clone(), 0, FirstFault::default());

        let guard = Guard { _directory: directory, _context: context };
        Ok((guard, log.unwrap().unwrap(), state_machine.unwrap()))
    }
}

#[tokio::test]
async fn the_journal_and_the_store_pass_the_storage_suite() {
    Suite::test_all(EmptyStorage).await.unwrap();
}
