//! Who held which roles and keys at a point in the log, and what they signed.

use std::collections::BTreeMap;

use super::{Checked, Signatures, ensure, need};
use crate::audit::Entry;
use crate::identity::signature::{Signature, check_fresh, signed_bytes};
use crate::identity::wire::PrincipalSpec;
use crate::identity::{Evidence, Principal, PublicKey, Serial};
use crate::{Id, Label, Name};

/// A credential, as it was issued.
#[derive(Clone)]
pub(super) struct Held {
    pub id: Id,
    /// The entry that issued it. The key in a node's config can be issued twice under one id.
    issued_at: u64,
    pub key: Option<PublicKey>,
    pub issued_by: Label,
}

struct Person {
    principal: Principal,
    /// Those that are not revoked.
    credentials: BTreeMap<Id, Held>,
}

#[derive(Default)]
pub(super) struct People(BTreeMap<Label, Person>);

impl People {
    pub fn set(&mut self, name: Name, spec: PrincipalSpec) {
        let PrincipalSpec { roles, namespaces, .. } = spec.filled();
        let (label, namespaces) = (name.to_label(), namespaces.unwrap_or_default());
        let principal = Principal { serial: Serial::default(), name, roles, namespaces, acts_as: Vec::new() };
        let credentials = self.0.remove(&label).map(|person| person.credentials).unwrap_or_default();
        self.0.insert(label, Person { principal, credentials });
    }

    pub fn delete(&mut self, name: &Name) {
        self.0.remove(&name.to_label());
    }

    pub fn issue(&mut self, entry: &Entry) -> Checked {
        let (name, id) = (need(&entry.principal, "principal")?, *need(&entry.credential, "credential")?);
        let issued_by = need(&entry.issued_by, "issued_by")?.clone();
        let person = self.0.get_mut(name).ok_or_else(|| Self::unknown(name))?;
        person.credentials.insert(id, Held { id, issued_at: entry.index, key: entry.public_key, issued_by });
        Ok(())
    }

    pub fn revoke(&mut self, entry: &Entry) -> Checked {
        // A deleted principal's credentials are revoked after it is gone.
        if let Some(person) = self.0.get_mut(need(&entry.principal, "principal")?) {
            person.credentials.remove(need(&entry.credential, "credential")?);
        }
        Ok(())
    }

    fn unknown(name: &Label) -> String {
        format!("there is no principal {name}")
    }

    pub fn principal(&self, name: &Label) -> Checked<&Principal> {
        self.0.get(name).map(|person| &person.principal).ok_or_else(|| Self::unknown(name))
    }

    pub fn still_holds(&self, name: &Label, held: &Held) -> bool {
        let now = self.0.get(name).and_then(|person| person.credentials.get(&held.id));
        now.is_some_and(|now| now.issued_at == held.issued_at)
    }

    /// Checks that an entry's evidence was signed with a credential of the principal that it is `by`.
    /// Its body may be missing only if it is `secret`.
    pub fn signer_of<'e>(
        &self,
        entry: &'e Entry,
        secret: bool,
        count: &mut Signatures,
    ) -> Checked<Signed<'e>> {
        let (by, evidence) = (need(&entry.by, "by")?, need(&entry.evidence, "evidence")?);
        let Person { principal, credentials } = self.0.get(by).ok_or_else(|| Self::unknown(by))?;
        let is_peer = principal.name.is_peer();
        ensure(secret || evidence.body.is_some(), || "it lacks the body that was signed".into())?;
        ensure(is_peer || check_fresh(evidence.timestamp, entry.at).is_ok(), || {
            format!("{by} signed it at another time, so the signature was used again")
        })?;
        let held = credentials.get(need(&entry.credential, "credential")?);
        let held = held.filter(|held| held.key == evidence.public_key).ok_or_else(|| {
            format!("it is signed with a key that was not issued to {by}, or that had been revoked")
        })?;
        let verified = match (evidence.signature.parse(), held.key, &evidence.body) {
            (Ok(Signature::Hmac(_)), None, _) => {
                count.hmac += 1;
                false
            }
            (Ok(Signature::Ed25519(_)), Some(_), None) => {
                count.withheld += 1;
                false
            }
            (Ok(Signature::Ed25519(signature)), Some(key), Some(body)) => {
                let Evidence { timestamp, method, target, .. } = evidence;
                let message = match is_peer {
                    true => body.as_bytes().to_vec(),
                    false => signed_bytes(*timestamp, method, target, body.as_bytes()),
                };
                ensure(key.verifies(&message, &signature), || {
                    format!("the signature of {by} does not match")
                })?;
                count.verified += 1;
                true
            }
            _ => return Err(format!("the signature is not of the kind that this credential of {by} makes")),
        };
        Ok(Signed { by, held: held.clone(), evidence, verified })
    }
}

/// An entry's evidence, with the credential that made it.
pub(super) struct Signed<'e> {
    pub by: &'e Label,
    pub held: Held,
    pub evidence: &'e Evidence,
    /// Whether the signature itself could be checked.
    pub verified: bool,
}
