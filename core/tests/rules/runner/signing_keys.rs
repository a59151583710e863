//! The commands that rotate a tenant's signing key, and show where each key is known.

use countersign_core::api::KeySet;
use countersign_core::base::{PublicKey, SecretKey};
use countersign_core::commands::tenant::OperatorKeyRotation;
use countersign_core::machine::{Maintenance, Operation};
use countersign_core::model::Change;
use countersign_core::{Result, TenantId};

use super::output::join;
use super::{Line, Output, ScriptRunner};

impl ScriptRunner {
    /// `rotate [leaked=true]`
    pub(super) fn rotate_key(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let leaked = line.take("leaked").unwrap_or(false);
        let seed = SecretKey(self.node.random());
        self.sign_change(line, &signer, Change::RotateKey { seed, leaked })
    }

    /// `operator_rotate [leaked=true]` rotates the key as the holder of the master key.
    pub(super) fn rotate_key_as_operator(&mut self, line: &mut Line) -> Output {
        let leaked = line.take("leaked").unwrap_or(false);
        let rotation = OperatorKeyRotation { seed: SecretKey(self.node.random()), leaked };
        self.propose(line, Operation::RotateKey(rotation))
    }

    /// `publish_key` copies the tenant's key to the directory, and `publish_key done` records in the tenant
    /// that it has been copied.
    pub(super) fn publish_key(&mut self, line: &mut Line) -> Output {
        let tenant = line.tenant;
        let record = self.node.view(tenant).tenant()?;
        let generation = record.key_generation();

        let step = if line.take_words() == ["done"] {
            Maintenance::MarkKeyPublished { generation }
        } else {
            line.tenant = TenantId::DEFAULT;
            Maintenance::UpdateDirectoryKey { tenant, generation, seed: record.signing_key }
        };
        self.propose(line, Operation::Maintenance(step))
    }

    /// `keys` prints the keys in the JWKS and in the directory, and whether the latter is due to be updated.
    pub(super) fn show_keys(&mut self, line: &Line) -> Output {
        let view = self.node.view(line.tenant);
        let record = view.tenant()?;
        let mark = if view.counters()?.unpublished_key.is_some() { ", to be updated" } else { "" };
        let entry = self.node.view(TenantId::DEFAULT).directory_entry(&record.name)?;
        let key_set = serde_json::to_value(KeySet::of(&record, self.node.now)).unwrap();

        let mut listed = Vec::new();
        for jwk in key_set["keys"].as_array().unwrap() {
            let key: Result<PublicKey, _> = jwk["x"].as_str().unwrap().parse();
            listed.push(self.name_of_key(key?));
        }
        let in_directory = self.name_of_key(record.key_from_seed(&entry.signing_key).public());
        Ok(format!("jwks: [{}] directory: {in_directory}{mark}", join(listed, " ")))
    }

    fn name_of_key(&mut self, key: PublicKey) -> String {
        if !self.printed_keys.contains(&key) {
            self.printed_keys.push(key);
        }
        format!("k{}", self.printed_keys.iter().position(|&printed| printed == key).unwrap() + 1)
    }
}
