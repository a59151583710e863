//! [`Keyring`]: the master keys that a node has been given, and which of them it trusts.
//!
//! While the master key is being replaced, some nodes have only the old key, and others have both. So a
//! node keeps using the *agreed* key, which is the last one that was current on all nodes at once. As soon
//! as the cluster agrees on the new key, the old one is good only for opening files that are still under it.

use countersign_core::{Digest, MasterKey};
use parking_lot::RwLock;

pub struct Keyring {
    /// The current key, followed by the old ones.
    keys: Vec<MasterKey>,
    /// The fingerprint of the agreed key, once this node has read it from the cluster plan.
    agreed: RwLock<Option<Digest>>,
}

impl Keyring {
    pub fn new(current: MasterKey, old: Vec<MasterKey>) -> Self {
        Self { keys: [vec![current], old].concat(), agreed: RwLock::default() }
    }

    /// The key for new files, backups and the operator's requests.
    pub fn current(&self) -> &MasterKey {
        &self.keys[0]
    }

    /// Every key, starting with the current one. Use these only to open files.
    pub fn all(&self) -> &[MasterKey] {
        &self.keys
    }

    pub fn find(&self, fingerprint: Digest) -> Option<&MasterKey> {
        self.keys.iter().find(|key| key.fingerprint() == fingerprint)
    }

    pub fn set_agreed(&self, fingerprint: Digest) {
        *self.agreed.write() = Some(fingerprint);
    }

    /// The key for something that every other node must be able to read, such as a cookie.
    pub fn shared(&self) -> &MasterKey {
        self.agreed.read().and_then(|agreed| self.find(agreed)).unwrap_or(self.current())
    }

    /// The keys that authenticate a cookie or another node, starting with the current one. A node that has
    /// no plan yet cannot know which key is agreed, and trusts all that it was given.
    pub fn trusted(&self) -> impl Iterator<Item = &MasterKey> {
        let agreed = *self.agreed.read();
        let is_trusted = move |key: &&MasterKey| agreed.is_none_or(|agreed| key.fingerprint() == agreed);
        std::iter::once(self.current()).chain(self.keys[1..].iter().filter(is_trusted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_key_is_trusted_only_until_the_cluster_agrees_on_another() {
        let [new, old] = [b'n', b'o'].map(|byte| MasterKey::parse(&[byte; 32]).unwrap());
        let keyring = Keyring::new(new.clone(), vec![old.clone()]);
        let trusted = || keyring.trusted().map(MasterKey::fingerprint).collect::<Vec<_>>();

        keyring.set_agreed(old.fingerprint());
        assert_eq!(trusted(), [new.fingerprint(), old.fingerprint()]);
        assert_eq!(keyring.shared().fingerprint(), old.fingerprint());

        keyring.set_agreed(new.fingerprint());
        assert_eq!(trusted(), [new.fingerprint()]);
        assert_eq!(keyring.shared().fingerprint(), new.fingerprint());
        assert!(keyring.find(old.fingerprint()).is_some());
    }
}
