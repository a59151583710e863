//! Reads and edits the rows in the state file of a stopped node, beneath the encryption of its pages.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign::server::config::Config;
use countersign::server::data_dir::load_keyring;
use countersign_actors::disk::DataFile;
use countersign_actors::store::{EncryptedPages, Store};
use countersign_actors::{LocalDisk, Storage, SystemHost};
use redb::{Database, ReadableTable as _, TableDefinition};

use super::{Node, contains_bytes};

/// Each value ends with its MAC.
pub type Rows = BTreeMap<Vec<u8>, Vec<u8>>;

/// Applies `edit` to the rows of a stopped node's shard 0, and returns the edited rows.
pub fn edit_rows(node: &Node, edit: impl FnOnce(&mut Rows)) -> Rows {
    let config = Config::load(Some(&node.path("config.toml")), []).unwrap();
    let storage = Storage {
        disk: Arc::new(LocalDisk(config.data_dir.clone())),
        keyring: Arc::new(load_keyring(&config).unwrap()),
        host: Arc::new(SystemHost),
    };
    let pages = EncryptedPages::new(DataFile::open(&storage, &Store::file_name(0)).unwrap());
    let database = Database::builder().create_with_backend(pages).unwrap();
    let transaction = database.begin_write().unwrap();
    let mut table = transaction.open_table(TableDefinition::<&[u8], &[u8]>::new("rows")).unwrap();

    let mut rows = Rows::new();
    for row in table.iter().unwrap() {
        let (key, value) = row.unwrap();
        rows.insert(key.value().to_vec(), value.value().to_vec());
    }
    edit(&mut rows);

    table.retain(|_, _| false).unwrap();
    for (key, value) in &rows {
        table.insert(key.as_slice(), value.as_slice()).unwrap();
    }
    drop(table);
    transaction.commit().unwrap();
    rows
}

pub fn read_rows(node: &Node) -> Rows {
    edit_rows(node, |_| {})
}
/// Whether the value of any row contains `text`.
pub fn rows_contain(node: &Node, text: &str) -> bool {
    read_rows(node).values().any(|value| contains_bytes(value, text.as_bytes()))
}
