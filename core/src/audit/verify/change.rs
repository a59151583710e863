//! Replaying what authority comes from: the policy, principals, peers, credentials and grants.
//!
//! A change to the policy, a principal or a peer must rest on an owner's signature, or on a proposal
//! where `[admin]` asks for one. A policy or grant must also be the one that its author signed.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::history::History;
use super::open::{Ask, Open};
use super::quorum::{Approval, Claim};
use super::{Checked, ensure, need};
use crate::approval::{Ballot, Mode};
use crate::audit::{AuditEvent, Entry};
use crate::federation::wire::PeerSpec;
use crate::identity::wire::PrincipalSpec;
use crate::identity::{Evidence, Role};
use crate::name::quote;
use crate::policy::wire::{GrantInfo, GrantSpec};
use crate::policy::{Effect, Policy, RESERVED_ACTIONS, Remember};
use crate::{Id, Label, Name, Pattern, Timestamp, json};

/// The action of a proposal that needs a rule's quorum, where the others need `[admin]`'s.
pub(super) const GRANT_ACTION: &str = "countersign.grant.create";

/// The node makes a tenant's first principals, `admin` and perhaps `agent`, in its first entries.
const FOUNDING_ENTRIES: u64 = 3;

/// A proposal that has its quorum. Its change is the next entry.
pub(super) struct Carried {
    pub id: Id,
    pub request: Open,
    /// The proposer's signed call, if that counted as a vote.
    pub call: Option<Evidence>,
}

/// An allow grant that has not ended.
pub(super) struct Standing {
    info: GrantInfo,
    approvals: Vec<Approval>,
    calls: u64,
}

impl Standing {
    pub fn charge(&mut self) -> Checked {
        self.calls += 1;
        let GrantInfo { id, max_calls, .. } = self.info;
        ensure(max_calls.is_none_or(|cap| self.calls <= cap), || format!("the grant {id} had no calls left"))
    }

    /// Its approvals, if it covers `ask` at this time.
    pub fn covering(&self, ask: &Ask, rule: &Label, at: Timestamp) -> Checked<&[Approval]> {
        let info = &self.info;
        let matches = |pattern: &Label, text: &Label| match info.remember {
            Some(_) => pattern == text,
            None => pattern.parse::<Pattern>().is_ok_and(|pattern| pattern.matches(text)),
        };
        let covers = (&info.principal, &info.rule) == (&ask.by, rule)
            && matches(&info.action, &ask.action)
            && matches(&info.namespace, &ask.namespace)
            && info.agent_id.as_ref().is_none_or(|agent| *agent == ask.agent_id.to_lowercase())
            && info.not_before.is_none_or(|start| start <= at)
            && info.expires_at.is_none_or(|end| at < end);
        ensure(covers, || format!("the grant {} does not cover this request at this time", info.id))?;
        Ok(&self.approvals)
    }
}

#[derive(Deserialize)]
struct Changed<T> {
    name: Name,
    after: T,
}

fn change_in<T: DeserializeOwned>(entry: &Entry) -> Checked<T> {
    serde_json::from_str(need(&entry.change, "change")?.as_str())
        .map_err(|error| format!("its change cannot be read: {}", quote(&error.to_string())))
}

/// What a change rests on.
struct Warrant {
    approvals: Vec<Approval>,
    /// Its author's call. The log lacks that of a proposer who could not vote.
    call: Option<Evidence>,
}

impl Warrant {
    /// Checks that its author called `route`, with a body that `asks` for what was done.
    fn is_for(&self, method: &str, route: &str, asks: impl FnOnce(&str) -> bool) -> Checked {
        let as_done = |call: &Evidence| {
            (call.method.as_str(), call.target.as_str()) == (method, route)
                && call.body.as_deref().is_some_and(asks)
        };
        ensure(self.call.as_ref().is_none_or(as_done), || "its change is not the one that was signed".into())
    }
}

impl History {
    /// The change takes effect even if its warrant is faulty, so that one fault is named once.
    pub fn change(&mut self, entry: &Entry, carried: Option<Carried>) -> Checked {
        use AuditEvent::*;
        match entry.event {
            PolicySet => {
                let warrant = self.admin_warrant(entry, carried, "policy.set");
                let Changed::<String> { after: text, .. } = change_in(entry)?;
                self.policy = Policy::recall(&text)
                    .map_err(|refusal| format!("its policy cannot be read: {}", quote(&refusal.message)))?;
                warrant?.is_for("PUT", "/api/v1/policy", |body| body == text)
            }
            PrincipalSet => {
                let founding = entry.index < FOUNDING_ENTRIES && entry.by.is_none();
                let warrant = (!founding).then(|| self.admin_warrant(entry, carried, "principal.set"));
                let Changed { name, after } = change_in(entry)?;
                self.people.set(name, after);
                warrant.transpose().map(drop)
            }
            PeerSet => {
                let warrant = self.admin_warrant(entry, carried, "peer.set");
                let Changed { name, after: PeerSpec { roles, namespaces, .. } } = change_in(entry)?;
                self.people.set(
                    name.as_peer(),
                    PrincipalSpec { roles, namespaces: Some(namespaces), acts_as: None },
                );
                warrant.map(drop)
            }
            PrincipalDeleted | PeerDeleted => {
                let signature = self.any_signature(entry);
                let Changed { name, after: () } = change_in(entry)?;
                self.people.delete(&if entry.event == PeerDeleted { name.as_peer() } else { name });
                signature
            }
            CredentialIssued => self.people.issue(entry),
            CredentialRevoked => self.people.revoke(entry),
            GrantCreated => self.grant(entry, carried),
            GrantRevoked | GrantEnded => {
                self.grants.remove(need(&entry.grant, "grant")?);
                self.any_signature(entry)
            }
            _ => self.any_signature(entry),
        }
    }

    fn any_signature(&mut self, entry: &Entry) -> Checked {
        if entry.evidence.is_some() {
            self.people.signer_of(entry, entry.event == AuditEvent::WebhookSet, &mut self.changes)?;
        }
        Ok(())
    }

    fn warrant(&mut self, entry: &Entry, carried: Option<Carried>, action: &str) -> Checked<Warrant> {
        let Some(id) = entry.proposal else {
            let signed = self.people.signer_of(entry, false, &mut self.changes)?;
            let approvals = vec![Approval::new(&signed, &Ballot::PLAIN_APPROVAL, entry.at)];
            return Ok(Warrant { approvals, call: Some(signed.evidence.clone()) });
        };
        let carried =
            carried.filter(|carried| carried.id == id && carried.request.ask.action.as_str() == action);
        let Carried { request, call, .. } = carried
            .ok_or_else(|| format!("the proposal {id} was not just carried, or was of something else"))?;
        Ok(Warrant { approvals: request.approvals().to_vec(), call })
    }

    fn admin_warrant(&mut self, entry: &Entry, carried: Option<Carried>, what: &str) -> Checked<Warrant> {
        let warrant = self.warrant(entry, carried, &format!("{RESERVED_ACTIONS}{what}"))?;
        let by = need(&entry.by, "by")?;
        ensure(self.people.principal(by)?.has(Role::Owner), || format!("{by} was not an owner"))?;
        if entry.proposal.is_none() {
            let alone = Claim {
                terms: &self.policy.judge_admin().terms,
                approvers: std::slice::from_ref(by),
                requester: None,
                namespace: &Pattern::ANY,
                mode: Mode::Execute,
                at: entry.at,
            };
            alone.check(&warrant.approvals, &self.people)?;
        }
        Ok(warrant)
    }

    /// Keeps a grant with the approvals that made it. They are counted each time that it is used.
    fn grant(&mut self, entry: &Entry, carried: Option<Carried>) -> Checked {
        let info: GrantInfo = change_in(entry)?;
        if info.effect != Effect::Allow {
            return Ok(());
        }
        let mut approvals = match (info.remember, info.request_id) {
            (Some(how_far), Some(id)) => {
                let request = self.open.find(id)?;
                let Ask { by, agent_id, action, namespace, .. } = &*request.ask;
                let like = (&info.principal, info.agent_id.clone(), &info.action, &info.namespace);
                ensure(like == (by, Some(agent_id.to_lowercase()), action, namespace), || {
                    "it remembers a call other than the one that was approved".into()
                })?;
                let chose = |approval: &&Approval| approval.remember >= how_far.max(Remember::Session);
                request.approvals().iter().filter(chose).cloned().collect()
            }
            _ => {
                let warrant = self.warrant(entry, carried, GRANT_ACTION)?;
                let asks = |body: &str| json::read_body(body.as_bytes()).is_ok_and(|spec| is_of(&info, spec));
                warrant.is_for("POST", "/api/v1/grants", asks)?;
                warrant.approvals
            }
        };
        approvals.retain(|approval| info.approvers.contains(&approval.by));
        self.grants.insert(info.id, Standing { info, approvals, calls: 0 });
        Ok(())
    }
}

/// Whether a grant is what `spec` asked for. A vote's `valid_for` may have made it end sooner.
fn is_of(info: &GrantInfo, spec: GrantSpec) -> bool {
    let text = |pattern: Option<Pattern>| pattern.unwrap_or(Pattern::ANY).to_label();
    (&info.rule, &info.principal) == (&spec.rule, &spec.principal.to_label())
        && (&info.action, &info.namespace) == (&text(spec.action), &text(spec.namespace))
        && (info.max_amount, info.max_total, info.max_calls)
            == (spec.max_amount, spec.max_total, spec.max_calls)
        && info.not_before == spec.not_before
        && info.expires_at.is_some_and(|end| end <= spec.expires_at)
}
