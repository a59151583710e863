//! openraft's own tests of a log and a state machine, on ours.

use std::sync::Arc;

use countersign_actors::store::{Store, Writer};
use countersign_actors::{Environment, LocalDisk, NodeContext, Settings, SystemHost, WebhookSender};
use countersign_core::notify::Message;
use countersign_core::{Id, Label, Vault};
use futures_util::future::BoxFuture;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::{Faults, Identity, Log, Machine, Types};
use crate::federation::Links;

struct Fresh;

impl WebhookSender for Fresh {
    fn post(&self, _: Message) -> BoxFuture<'_, Result<(), Label>> {
        unreachable!("no tenant has a webhook")
    }
}

impl StoreBuilder<Types, Log, Machine, (TempDir, Arc<NodeContext>)> for Fresh {
    async fn build(&self) -> Result<((TempDir, Arc<NodeContext>), Log, Machine), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let environment = Environment {
            host: Arc::new(SystemHost),
            disk: Arc::new(LocalDisk(folder.path().into())),
            webhook_sender: Arc::new(Self),
        };
        let (vault, envoy) =
            (Arc::new(Vault::new(&[b'k'; 32]).unwrap()), Arc::new(Links::new(None, Vec::new())));
        let station =
            NodeContext::start(environment, envoy, vault, Settings::new(String::new())).await.unwrap();
        let writer = Writer::start(&station, Store::open(&station, 0).unwrap()).unwrap();
        let identity = Identity { history: Id::default(), member: 0 };
        let log = Log::open(station.clone(), 0, Some(identity), Faults::default()).await.unwrap().unwrap();
        let machine = Machine::new(writer, station.host.clone(), identity.member, Faults::default()).unwrap();
        Ok(((folder, station), log, machine))
    }
}

#[tokio::test]
async fn the_journal_and_the_store_pass_the_storage_suite() {
    Suite::test_all(Fresh).await.unwrap();
}
