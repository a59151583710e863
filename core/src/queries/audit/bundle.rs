//! Gathers the evidence for one request.
//!
//! A request knows the indexes of its own entries. Each of those rests on earlier ones: a vote on the entries that
//! issued its key and gave its voter their roles, and a release on the policy and perhaps a grant. The builder keeps
//! a list of such *needs*, and reads the log backwards until each has met the latest entry that satisfies it. It
//! skips the blocks whose statistics show that they have no entry of a needed kind.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{StoredTree, open_log};
use crate::api::{Bundle, BundledCall, Checkpoint, EntryLine};
use crate::base::TenantKey;
use crate::base::signature::Signature;
use crate::model::{AuditEvent, Entry, GrantSnapshot, Principal, Request, block_start};
use crate::state::{View, table};
use crate::{Id, Label, Result};

/// How many blocks one chunk skips. It reads the entries of only one.
const BLOCKS_PER_CHUNK: usize = 64;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Policy,
    Principal(Label),
    Credential(Id),
    Grant(Id),
    /// This many rotations of the tenant's key, so that any of its keys can verify the bundle.
    Rotations(u64),
}

impl Need {
    fn events(&self) -> &'static [AuditEvent] {
        match self {
            Self::Policy => &[AuditEvent::PolicySet],
            Self::Principal(_) => &[AuditEvent::PrincipalSet, AuditEvent::SsoSignIn, AuditEvent::PeerSet],
            Self::Credential(_) => &[AuditEvent::CredentialIssued],
            Self::Grant(_) => &[AuditEvent::GrantCreated],
            Self::Rotations(_) => &[AuditEvent::KeyRotated],
        }
    }

    fn is_met_by(&self, entry: &Entry) -> bool {
        self.events().contains(&entry.event)
            && match self {
                Self::Principal(name) => principal_set_by(entry).is_some_and(|set| set == name.as_str()),
                Self::Credential(id) => entry.credential == Some(*id),
                Self::Grant(id) => entry.grant == Some(*id),
                Self::Policy | Self::Rotations(_) => true,
            }
    }
}

fn principal_set_by(entry: &Entry) -> Option<String> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }
    let Named { name } = serde_json::from_str(entry.change.as_ref()?.as_str()).ok()?;
    Some(if entry.event == AuditEvent::PeerSet { format!("peer:{name}") } else { name })
}

/// Builds a bundle one chunk at a time, so that the tenant's other reads can run in between.
pub struct BundleBuilder {
    bundle: Bundle,
    key: TenantKey,
    /// The size of the checkpoint.
    size: u64,
    included: BTreeSet<u64>,
    /// Each need, with the index of the entry that has it.
    needs: BTreeSet<(u64, Need)>,
    /// The entries from this index on have been searched.
    searched_from: u64,
}

impl BundleBuilder {
    pub fn start(view: View<'_>, reader: &Principal, id: Id) -> Result<Self> {
        let log = open_log(view, reader)?;
        let tenant = view.tenant()?;
        let trail = view.audit_trail(id)?;
        if trail.is_empty() {
            return Err(Request::not_found());
        }

        let mut call = None;
        if let Some(request) = view.find_request(id)?.filter(|request| !request.is_erased()) {
            call = Some(BundledCall {
                arguments: view.arguments(&request)?,
                context: view.context(&request)?,
                salt: request.salt_hex(),
                tenant: tenant.name.clone(),
                action: request.action,
                agent_id: request.agent_id,
                namespace: request.namespace,
            });
        }
        let key = tenant.key();
        let checkpoint = Checkpoint::sign(&log, &key);
        let mut builder = Self {
            bundle: Bundle { request: id, call, entries: Vec::new(), checkpoint, signature: String::new() },
            key,
            size: log.size(),
            included: BTreeSet::new(),
            needs: BTreeSet::new(),
            searched_from: log.size(),
        };

        builder.need_rotations(log.size(), tenant.key_generation());
        for index in trail {
            builder.include(view, &view.audit_entry(index)?)?;
        }
        Ok(builder)
    }

    pub fn is_done(&self) -> bool {
        self.search_end() == 0
    }

    /// The next entry to look at is the one before this index.
    fn search_end(&self) -> u64 {
        self.needs.last().map_or(0, |(latest, _)| self.searched_from.min(*latest))
    }

    /// `view` may be newer each time, since the log only grows.
    pub fn read_chunk(mut self, view: View<'_>) -> Result<Self> {
        let events: BTreeSet<_> = self.needs.iter().flat_map(|(_, need)| need.events()).copied().collect();
        let events = Vec::from_iter(events);
        for _ in 0..BLOCKS_PER_CHUNK {
            let Some(last) = self.search_end().checked_sub(1) else { break };
            self.searched_from = block_start(last);
            if view.find_summary_around(last)?.is_none_or(|summary| summary.count(&events) > 0) {
                for index in (self.searched_from..=last).rev() {
                    if !self.needs.is_empty() {
                        self.consider(view, &view.audit_entry(index)?)?;
                    }
                }
                break;
            }
        }
        Ok(self)
    }

    fn consider(&mut self, view: View<'_>, entry: &Entry) -> Result<()> {
        let is_met = |(later, need): &(u64, Need)| entry.index < *later && need.is_met_by(entry);
        let met: Vec<_> = self.needs.extract_if(.., is_met).collect();
        match met.first() {
            None => return Ok(()),
            Some((_, Need::Rotations(count))) => self.need_rotations(entry.index, count - 1),
            Some(_) => {}
        }
        self.include(view, entry)
    }

    fn need_rotations(&mut self, before: u64, count: u64) {
        if count > 0 {
            self.needs.insert((before, Need::Rotations(count)));
        }
    }

    /// Adds an entry, and notes what it rests on.
    fn include(&mut self, view: View<'_>, entry: &Entry) -> Result<()> {
        self.included.insert(entry.index);
        let mut needs = Vec::new();
        match entry.event {
            AuditEvent::RequestCreated => needs.push(Need::Policy),
            AuditEvent::QuorumMet | AuditEvent::Consumed => {
                needs.push(Need::Policy);
                needs.extend(entry.approvers.iter().flatten().cloned().map(Need::Principal));
                let grant =
                    entry.authority.as_ref().and_then(|label| label.strip_prefix("grant:")?.parse().ok());
                needs.extend(grant.map(Need::Grant));
            }
            AuditEvent::DecisionRecorded | AuditEvent::DecisionWithdrawn | AuditEvent::GrantCreated => {
                needs.extend(entry.by.clone().filter(|_| entry.evidence.is_some()).map(Need::Principal));
                needs.extend(entry.credential.filter(|_| entry.evidence.is_some()).map(Need::Credential));
            }
            _ => {}
        }
        self.needs.extend(needs.into_iter().map(|need| (entry.index, need)));

        // A grant rests on its rule, and on the votes of its proposal or of the request that it was remembered from.
        if entry.event == AuditEvent::GrantCreated {
            self.needs.insert((entry.index, Need::Policy));
            let grant =
                entry.change.as_ref().and_then(|it| serde_json::from_str::<GrantSnapshot>(it.as_str()).ok());
            let source = entry.proposal.or(grant.and_then(|grant| grant.request_id));
            let trail = source.map(|id| view.audit_trail(id)).transpose()?.unwrap_or_default();
            for index in trail.into_iter().filter(|&index| index < entry.index) {
                self.include(view, &view.audit_entry(index)?)?;
            }
        }
        Ok(())
    }

    pub fn finish(self, view: View<'_>) -> Result<Bundle> {
        let Self { mut bundle, key, size, included, .. } = self;
        let mut tree = StoredTree::new(view, size);
        for &index in &included {
            let leaf = view.require(table::AUDIT, &index)?.into_json();
            bundle.entries.push(EntryLine::new(&leaf, Some(&tree.inclusion_proof(index)?))?);
        }
        let signed_text = bundle.signed_text(included.into_iter());
        Ok(Bundle { signature: Signature::Ed25519(key.sign(signed_text.as_bytes())).to_string(), ..bundle })
    }
}
