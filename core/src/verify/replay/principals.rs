//! The principals and their credentials at one point in the log, and the signatures that they made.

use std::collections::BTreeMap;

use super::required;
use crate::base::PublicKey;
use crate::base::signature::{Signature, check_fresh, signed_bytes, with_nonce};
use crate::model::{Entry, Principal, PrincipalSettings, SignatureEvidence};
use crate::verify::{Checked, Signatures};
use crate::{Id, Label, Name, Serial};

#[derive(Clone)]
pub(super) struct LoggedCredential {
    pub id: Id,
    /// The index of the entry that issued it. The key in a node's config can be issued twice with one id.
    issued_in: u64,
    pub public_key: Option<PublicKey>,
    pub issued_by: Label,
}

struct LoggedPrincipal {
    principal: Principal,
    /// The credentials that have not been revoked.
    credentials: BTreeMap<Id, LoggedCredential>,
}

/// An entry's signature, with the credential that made it.
pub(super) struct CheckedSignature<'e> {
    pub by: &'e Label,
    pub credential: LoggedCredential,
    pub evidence: &'e SignatureEvidence,
    /// False for an HMAC, and for a signature whose body is not in the log.
    pub verified: bool,
}

/// Whether an entry may lack the body that was signed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SignedBody {
    Required,
    /// The body holds a secret, as that of a webhook does.
    MayBeWithheld,
}

#[derive(Default)]
pub(super) struct Principals(BTreeMap<Label, LoggedPrincipal>);

fn unknown(name: &Label) -> String {
    format!("there is no principal {name}")
}

impl Principals {
    pub fn set(&mut self, name: Name, settings: PrincipalSettings) {
        let label = name.to_label();
        let credentials = self.0.remove(&label).map(|previous| previous.credentials).unwrap_or_default();
        // The log does not record serials, and the verifier does not need them.
        let principal = settings.into_principal(Serial::default(), name);
        self.0.insert(label, LoggedPrincipal { principal, credentials });
    }

    /// Adds a principal that may do nothing, unless it is known already.
    pub fn declare(&mut self, name: Name) {
        if !self.0.contains_key(&name.to_label()) {
            self.set(
                name,
                PrincipalSettings { roles: Vec::new(), namespaces: None, acts_as: None, groups: None },
            );
        }
    }

    pub fn delete(&mut self, name: &Name) {
        self.0.remove(&name.to_label());
    }

    pub fn issue_credential(&mut self, entry: &Entry) -> Checked {
        let name = required(&entry.principal, "principal")?;
        let credential = LoggedCredential {
            id: *required(&entry.credential, "credential")?,
            issued_in: entry.index,
            public_key: entry.public_key,
            issued_by: required(&entry.issued_by, "issued_by")?.clone(),
        };
        self.0.get_mut(name).ok_or_else(|| unknown(name))?.credentials.insert(credential.id, credential);
        Ok(())
    }

    pub fn revoke_credential(&mut self, entry: &Entry) -> Checked {
        // The log records a principal's deletion before the revocation of its credentials.
        if let Some(holder) = self.0.get_mut(required(&entry.principal, "principal")?) {
            holder.credentials.remove(required(&entry.credential, "credential")?);
        }
        Ok(())
    }

    pub fn get(&self, name: &Label) -> Checked<&Principal> {
        self.0.get(name).map(|logged| &logged.principal).ok_or_else(|| unknown(name))
    }

    pub fn still_holds(&self, name: &Label, credential: &LoggedCredential) -> bool {
        let current = self.0.get(name).and_then(|holder| holder.credentials.get(&credential.id));
        current.is_some_and(|current| current.issued_in == credential.issued_in)
    }

    /// Checks that the entry's evidence was signed with a credential of the principal that the entry is
    /// `by`, and adds the signature to `counts`.
    pub fn check_signature<'e>(
        &self,
        entry: &'e Entry,
        body: SignedBody,
        counts: &mut Signatures,
    ) -> Checked<CheckedSignature<'e>> {
        let by = required(&entry.by, "by")?;
        let evidence = required(&entry.evidence, "evidence")?;
        let signer = self.0.get(by).ok_or_else(|| unknown(by))?;
        let is_peer = signer.principal.name.is_peer();
        if body == SignedBody::Required && evidence.body.is_none() {
            return Err("it lacks the body that was signed".into());
        }
        // A peer's vote signs no timestamp, since it can wait in a queue for any time.
        if !is_peer && check_fresh(evidence.timestamp, entry.at).is_err() {
            return Err(format!("{by} signed it at another time, so the signature was used again"));
        }
        let credential = signer
            .credentials
            .get(required(&entry.credential, "credential")?)
            .filter(|credential| credential.public_key == evidence.public_key)
            .ok_or_else(|| {
                format!("it is signed with a key that was not issued to {by}, or that had been revoked")
            })?;

        let mut verified = false;
        match (evidence.signature.parse(), credential.public_key, &evidence.body) {
            (Ok(Signature::Hmac(_)), None, _) => counts.hmac += 1,
            (Ok(Signature::Ed25519(_)), Some(_), None) => counts.withheld += 1,
            (Ok(Signature::Ed25519(signature)), Some(key), Some(body)) => {
                let message = if is_peer {
                    body.as_bytes().to_vec()
                } else {
                    let call =
                        signed_bytes(evidence.timestamp, &evidence.method, &evidence.target, body.as_bytes());
                    with_nonce(evidence.nonce.as_deref(), call).map_err(|refusal| refusal.message)?
                };
                if !key.verifies(&message, &signature) {
                    return Err(format!("the signature of {by} does not match"));
                }
                counts.verified += 1;
                verified = true;
            }
            _ => return Err(format!("the signature is not of the kind that this credential of {by} makes")),
        }
        Ok(CheckedSignature { by, credential: credential.clone(), evidence, verified })
    }
}
