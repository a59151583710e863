//! Replays the entries of a bundle, which are only an excerpt of the log.
//!
//! The entries about requests and grants get every check. The policy, the principals and their keys are taken as the
//! log states them, because what authorized those is not in the excerpt.

use super::changes::{LoggedChange, parse_change};
use super::{Replay, required};
use crate::Name;
use crate::model::{AuditEvent, Entry, LoggedSignIn, PeerSettings};
use crate::verify::Checked;

impl Replay {
    pub fn apply_from_excerpt(&mut self, entry: &Entry) -> Checked {
        match entry.event {
            AuditEvent::RequestCreated
            | AuditEvent::DecisionRecorded
            | AuditEvent::DecisionWithdrawn
            | AuditEvent::Escalated
            | AuditEvent::QuorumMet
            | AuditEvent::Consumed
            | AuditEvent::Denied
            | AuditEvent::Cancelled
            | AuditEvent::Expired
            | AuditEvent::GrantCreated => self.apply(entry)?,
            AuditEvent::PolicySet => drop(self.adopt_policy(entry)?),
            AuditEvent::PrincipalSet => {
                let LoggedChange { name, after } = parse_change(entry)?;
                self.principals.set(name, after);
            }
            AuditEvent::SsoSignIn => {
                let LoggedSignIn { name, after, .. } = parse_change(entry)?;
                self.principals.set(name, after);
            }
            AuditEvent::PeerSet => {
                let LoggedChange::<PeerSettings> { name, after } = parse_change(entry)?;
                self.principals.set(name.as_peer(), after.principal_settings());
            }
            AuditEvent::CredentialIssued => {
                // The excerpt has the holder's roles at the time of the vote, which may have been set later.
                let holder = Name::parse_principal(required(&entry.principal, "principal")?);
                self.principals.declare(holder.map_err(|refusal| refusal.message)?);
                self.principals.issue_credential(entry)?;
            }
            AuditEvent::KeyRotated => self.tenant_keys.rotate(entry, &parse_change(entry)?)?,
            _ => {}
        }
        Ok(())
    }
}
