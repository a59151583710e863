//! Making a grant: by a signed call, or by a vote that says `remember`.

use serde::{Deserialize, Serialize};

use super::{Grant, Reach};
use crate::admin::{Needed, Warrant};
use crate::approval::quorum::Tally;
use crate::approval::{Decision, Kind, Mode, Request, Vote};
use crate::audit::{self, AuditEvent, Entry};
use crate::identity::{Principal, Role, principal};
use crate::name::quote;
use crate::policy::pin::{Pin, Scope};
use crate::policy::wire::GrantSpec;
use crate::policy::{Effect, Remember, Verdict, stored};
use crate::state::{Txn, table};
use crate::sweep::{self, Due};
use crate::time::HOUR;
use crate::{Code, Id, Json, Pattern, Result};

/// The most grants that a tenant may have standing. A change of policy reads them all.
const STANDING_LIMIT: u64 = 10_000;
/// The most of them that one principal may have by patterns. Each of its submits reads these.
const PATTERN_GRANT_LIMIT: usize = 200;

/// The longest that a session's grant lasts, in seconds.
const SESSION_LIFE: u64 = 12 * HOUR;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewGrant {
    pub id: Id,
    pub spec: GrantSpec,
}

impl NewGrant {
    /// The quorum that this grant needs: its rule's own.
    pub(crate) fn needed(&self, txn: &Txn<'_>, proposer: &Principal) -> Result<Needed> {
        let spec = &self.spec;
        let namespace = spec.namespace.as_ref().unwrap_or(&Pattern::ANY).to_label();
        proposer.need(Role::Approver)?;
        proposer.need_namespace(&namespace)?;
        let Some(rule) = stored::outline(txn.view())?.rules.remove(&spec.rule) else {
            return Code::Invalid
                .refuse(format!("rule: the policy has no rule {} that asks people", quote(&spec.rule)));
        };
        if !rule.has_amount && spec.max_amount.or(spec.max_total).is_some() {
            return Code::Invalid.refuse(format!(
                "the rule {} has no `amount`, so a cap on amounts would hold nothing back",
                spec.rule
            ));
        }
        let beneficiary = principal::named(txn.view(), &spec.principal)?.serial;
        if beneficiary == proposer.serial {
            return Code::SelfApproval.refuse("no one grants to themselves: ask someone else");
        }
        let verdict = Verdict::asking(txn.tenant().policy_version, rule.terms);
        Ok(Needed { kind: Kind::Grant { beneficiary }, verdict, namespace })
    }

    pub(crate) fn create(&self, txn: &mut Txn<'_>, warrant: &Warrant<'_>) -> Result<Grant> {
        let spec = self.spec.clone();
        if spec.expires_at <= txn.now.max(spec.not_before.unwrap_or_default()) {
            return Code::Invalid
                .refuse(format!("expires_at: use a time after both now ({}) and not_before", txn.now));
        }
        let principal = principal::named(txn.view(), &spec.principal)?.who();
        let held = txn
            .view()
            .rows_under(table::STANDING, &(principal.serial, Id::default()))
            .up_to(PATTERN_GRANT_LIMIT)?;
        if held.len() == PATTERN_GRANT_LIMIT || txn.ledger.standing_grants >= STANDING_LIMIT {
            return Code::Conflict.refuse(format!(
                "a principal may hold {PATTERN_GRANT_LIMIT} grants and a tenant {STANDING_LIMIT}: revoke one first"
            ));
        }
        let grant = Grant {
            id: self.id,
            effect: Effect::Allow,
            rule: spec.rule,
            principal,
            reach: Reach::Patterns {
                action: spec.action.unwrap_or(Pattern::ANY),
                namespace: spec.namespace.unwrap_or(Pattern::ANY),
            },
            mode: warrant.votes.iter().map(|vote| vote.mode).min().unwrap_or(Mode::Simulate),
            max_amount: spec.max_amount,
            max_total: spec.max_total,
            max_calls: spec.max_calls,
            not_before: spec.not_before,
            expires_at: Some(
                warrant.votes.iter().filter_map(|vote| vote.lapses_at).fold(spec.expires_at, Ord::min),
            ),
            used_calls: 0,
            used_total: 0,
            votes: warrant.votes.to_vec(),
            created_at: txn.now,
            ended: None,
        };
        enter(txn, &grant, warrant.entry(AuditEvent::GrantCreated))?;
        Ok(grant)
    }
}

fn enter(txn: &mut Txn<'_>, grant: &Grant, entry: Entry) -> Result<()> {
    txn.put(table::GRANTS, &grant.id, grant);
    txn.put(table::STANDING, &grant.index_key(), &());
    txn.ledger.standing_grants += 1;
    grant.expires_at.inspect(|&at| sweep::schedule(txn, at, Due::Grant, grant.id));
    audit::append(
        txn,
        Entry { grant: Some(grant.id), change: Some(Json::of(&grant.info(txn.now))?), ..entry },
    );
    Ok(())
}

/// Remembers an approval as far as its most cautious voter chose. Says how far that is.
pub(crate) fn remember_approval(txn: &mut Txn<'_>, request: &Request, tally: &Tally) -> Result<Remember> {
    remember(txn, request, tally.remember, |grant| {
        grant.votes.extend(
            request.votes.iter().filter(|vote| vote.counts && vote.decision == Decision::Approve).cloned(),
        );
        (grant.mode, grant.max_amount) = (tally.mode, request.verdict.amount);
        grant.expires_at = grant.expires_at.into_iter().chain(tally.first_lapse).min();
    })
}

/// Remembers a denial on its one vote. Says how far.
pub(crate) fn remember_denial(txn: &mut Txn<'_>, request: &Request, vote: &Vote) -> Result<Remember> {
    let remembered = remember(txn, request, vote.remember.min(request.verdict.terms.remember), |grant| {
        grant.effect = Effect::Deny;
        grant.votes.push(vote.clone());
    })?;
    if remembered != Remember::Once {
        txn.ledger.start_review();
    }
    Ok(remembered)
}

fn remember(
    txn: &mut Txn<'_>,
    request: &Request,
    how_far: Remember,
    fill: impl FnOnce(&mut Grant),
) -> Result<Remember> {
    if how_far == Remember::Once || request.kind != Kind::Call || txn.ledger.standing_grants >= STANDING_LIMIT
    {
        return Ok(Remember::Once);
    }
    let pin = Pin::new(request.verdict.terms.shape.as_ref(), &request.arguments(txn.view())?);
    let session = (how_far == Remember::Session).then(|| request.session.clone());
    let mut grant = Grant {
        id: txn.next_id(),
        effect: Effect::Allow,
        rule: request.verdict.terms.rule.clone(),
        principal: request.requester.clone(),
        expires_at: session.as_ref().map(|_| txn.now.plus(SESSION_LIFE)),
        reach: Reach::Like { request: request.id, scope: Scope::of(request), pin, session },
        mode: Mode::Execute,
        max_amount: None,
        max_total: None,
        max_calls: None,
        not_before: None,
        used_calls: 0,
        used_total: 0,
        votes: Vec::new(),
        created_at: txn.now,
        ended: None,
    };
    fill(&mut grant);
    enter(txn, &grant, Entry::new(AuditEvent::GrantCreated))?;
    Ok(how_far)
}
