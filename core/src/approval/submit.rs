//! Submit: an agent asks.

use serde::{Deserialize, Serialize};

use super::authority::{self, Standing};
use super::call::{self, DEFAULT};
use super::lifecycle::{self, Cause};
use super::wire::SubmitBody;
use super::{Authority, Call, Consume, Kind, Request, Status, Trail, find_visible};
use crate::identity::{Ledger, Principal, Quotas, Role, Serial, Who};
use crate::machine::Reply;
use crate::policy::{Policy, RESERVED_ACTIONS, Verdict, grant};
use crate::state::{Txn, View, encode, table};
use crate::{Code, Digest, Id, Label, Result, Timestamp};

/// The longest `summary`, `reason` or `detail`, in bytes.
const TEXT_LIMIT: usize = 4096;

/// What a request's records and log entries take beside its own text, roughly, in bytes.
const RECORD_OVERHEAD: u64 = 2048;

pub(crate) fn check_text(field: &str, text: Option<&String>) -> Result<()> {
    match text.map(String::len) {
        Some(length) if length > TEXT_LIMIT => {
            Code::Invalid.refuse(format!("{field}: use at most {TEXT_LIMIT} bytes, not {length}"))
        }
        _ => Ok(()),
    }
}

/// A submit with all its costly work done: read, hashed and judged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submit {
    pub(crate) call: Call,
    pub(crate) summary: Option<String>,
    pub(crate) session: Label,
    pub(crate) correlation_id: Option<Label>,
    pub(crate) ttl: Option<u64>,
    pub(crate) salt: [u8; 16],
    pub(crate) digest: Digest,
    pub(crate) fingerprint: Digest,
    /// A hash of the principal and its `Idempotency-Key`.
    pub(crate) idempotency: Option<Id>,
    pub(crate) attempt: Option<Label>,
    pub(crate) verdict: Verdict,
}

impl SubmitBody {
    /// The call that this body asks for.
    pub fn call(&self, requested_by: Label, agent_id: Label) -> Result<Call> {
        if self
            .action
            .get(..RESERVED_ACTIONS.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(RESERVED_ACTIONS))
        {
            return Code::Invalid.refuse(format!(
                "action: names under {RESERVED_ACTIONS} are the gate's own; choose another"
            ));
        }
        check_text("summary", self.summary.as_ref())?;
        Ok(Call {
            action: self.action.clone(),
            arguments: self.arguments.clone().unwrap_or_default(),
            namespace: self.namespace.clone().unwrap_or(DEFAULT),
            agent_id,
            requested_by,
            mode: self.mode.unwrap_or_default(),
            origin: None,
        })
    }
}

fn check_submitter(principal: &Principal, call: &Call) -> Result<()> {
    principal.need(Role::Agent)?;
    principal.need_namespace(&call.namespace)?;
    principal.acting_as(Some(&call.agent_id)).map(drop)
}

impl Submit {
    pub fn prepare(
        body: SubmitBody,
        idempotency_key: Option<&Label>,
        (principal, agent_id): (&Principal, Option<&Label>),
        (tenant, policy): (&str, &Policy),
        salt: [u8; 16],
    ) -> Result<Self> {
        let call = body.call(principal.name.to_label(), principal.acting_as(agent_id)?)?;
        if body.attempt.is_some() && idempotency_key.is_none() {
            return Code::Invalid
                .refuse("attempt: send an Idempotency-Key with it, so that a retry cannot run twice");
        }
        check_submitter(principal, &call)?;
        let scoped =
            |key: &Label| Digest::of_parts(&[&principal.serial.0.to_be_bytes(), key.as_bytes()]).short();
        let verdict = policy.judge(&call);
        Ok(Self {
            summary: body.summary,
            session: body.session.unwrap_or(DEFAULT),
            correlation_id: body.correlation_id,
            ttl: body.ttl.map(u64::from),
            idempotency: idempotency_key.map(scoped),
            attempt: body.attempt,
            ..Self::of_call(call, verdict, tenant, salt)
        })
    }

    pub(crate) fn of_call(call: Call, verdict: Verdict, tenant: &str, salt: [u8; 16]) -> Self {
        Self {
            digest: call::digest(
                &call.action,
                &call.agent_id,
                &call.arguments,
                &call.namespace,
                &hex::encode(salt),
                tenant,
            ),
            fingerprint: call::fingerprint(&call.action, &call.arguments, &call.namespace),
            summary: None,
            session: DEFAULT,
            correlation_id: None,
            ttl: None,
            salt,
            idempotency: None,
            attempt: None,
            verdict,
            call,
        }
    }

    pub fn size(&self) -> u64 {
        RECORD_OVERHEAD
            + (self.call.arguments.as_str().len() + self.summary.as_ref().map_or(0, String::len)) as u64
    }

    /// What two submits under one key must agree on.
    fn meaning(&self) -> Digest {
        let Self { call, summary, session, correlation_id, ttl, fingerprint, .. } = self;
        Digest::of(&encode(&(fingerprint, &call.agent_id, call.mode, summary, session, correlation_id, ttl)))
    }

    fn earlier(&self, view: View<'_>) -> Result<Option<(Id, Digest)>> {
        self.idempotency.map_or(Ok(None), |key| view.get(table::IDEMPOTENCY, &key))
    }

    /// Refuses what a quota on rate or size would refuse, before it costs a write.
    pub fn check_ahead(&self, view: View<'_>, quotas: &Quotas, now: Timestamp) -> Result<()> {
        if quotas.submits_per_second.or(quotas.stored_bytes).is_none() || self.earlier(view)?.is_some() {
            return Ok(());
        }
        self.check_room(&view.ledger()?, quotas, now)
    }

    fn check_room(&self, ledger: &Ledger, quotas: &Quotas, now: Timestamp) -> Result<()> {
        if let Some(limit) = quotas.submits_per_second.filter(|&limit| ledger.submits_in(now) >= limit) {
            return over_quota("submits_per_second", limit, "slow down");
        }
        if let Some(limit) = quotas.stored_bytes.filter(|&limit| ledger.stored_bytes + self.size() > limit) {
            return over_quota("stored_bytes", limit, "ask the operator for more, or for a shorter retain");
        }
        Ok(())
    }

    pub(crate) fn apply(&self, txn: &mut Txn<'_>, principal: &Principal) -> Result<Reply> {
        check_submitter(principal, &self.call)?;
        let (mut request, created) = match self.earlier(txn.view())? {
            Some((id, meaning)) => {
                let mut request = find_visible(txn.view(), principal, id)?;
                lifecycle::catch_up(txn, &mut request)?;
                if meaning != self.meaning() {
                    let message =
                        "this Idempotency-Key was used for another body or agent id: send a new key";
                    return request.conflict(Code::IdempotencyConflict, message);
                }
                (request, false)
            }
            None => (self.create(txn, principal.who())?, true),
        };
        let consumable = matches!(request.status, Status::Approved | Status::Consumed);
        let attempt = self.attempt.clone().filter(|_| consumable);
        let released = attempt.is_some();
        if let Some(attempt) = attempt {
            let verdict = Some(self.verdict.clone());
            let consume = Consume {
                id: request.id,
                attempt,
                fingerprint: self.fingerprint,
                mode: self.call.mode,
                verdict,
            };
            consume.release(txn, &mut request)?;
        } else if created {
            lifecycle::save(txn, &mut request);
        }
        Ok(Reply::Submitted { id: request.id, created, released })
    }

    /// Checks that its verdict is today's, and that the tenant has room for it.
    pub(crate) fn check_admissible(&self, txn: &Txn<'_>) -> Result<()> {
        if self.verdict.version != txn.tenant().policy_version {
            return Code::Outdated.refuse("the policy keeps changing: try again");
        }
        self.check_room(&txn.ledger, &txn.tenant().settings.quotas, txn.now)
    }

    /// Makes the request, and settles it if policy or a grant does. The caller saves it.
    fn create(&self, txn: &mut Txn<'_>, requester: Who) -> Result<Request> {
        self.check_admissible(txn)?;
        let mut request = self.request(txn, requester, Kind::Call);
        let mut standing = authority::standing(txn, &mut request, Some(&self.call.arguments))?;
        if matches!(standing, Standing::Short) {
            match grant::charge(txn, &request, &self.call.arguments)? {
                Some((id, tally)) => standing = Standing::Carried(Authority::Grant(id), tally),
                None => check_pending_quotas(txn, request.requester.serial, &request.agent_id)?,
            }
        }

        count_submit(txn);
        if let Some(key) = &self.idempotency {
            txn.put(table::IDEMPOTENCY, key, &(request.id, self.meaning()));
        }
        lifecycle::begin(txn, &mut request, &self.call.arguments);
        match standing {
            Standing::Denied { by, reason } => {
                lifecycle::end(txn, &mut request, Status::Denied, by, reason, Cause::OTHER)?
            }
            Standing::Carried(authority, tally) => {
                lifecycle::approve(txn, &mut request, authority, &tally, Cause::OTHER)?
            }
            Standing::Short => lifecycle::announce(txn, &mut request, Cause::OTHER)?,
        }
        Ok(request)
    }

    /// The request, undecided and not yet stored.
    pub(crate) fn request(&self, txn: &mut Txn<'_>, requester: Who, kind: Kind) -> Request {
        let (id, terms) = (txn.next_id(), &self.verdict.terms);
        let deadline = txn.now.plus(self.ttl.map_or(terms.ttl, |ttl| ttl.min(terms.ttl)));
        Request {
            id,
            status: Status::Pending,
            kind,
            action: self.call.action.clone(),
            namespace: self.call.namespace.clone(),
            agent_id: self.call.agent_id.clone(),
            requester,
            session: self.session.clone(),
            correlation_id: self.correlation_id.clone(),
            summary: self.summary.clone(),
            mode: self.call.mode,
            salt: self.salt,
            digest: self.digest,
            fingerprint: self.fingerprint,
            idempotency: self.idempotency,
            size: self.size(),
            policy_version: self.verdict.version,
            verdict: self.verdict.clone(),
            votes: Vec::new(),
            authority: None,
            effective_mode: self.call.mode,
            created_at: txn.now,
            deadline,
            expires_at: deadline,
            due: None,
            decided: None,
            release: None,
            announced: false,
            asked: Vec::new(),
            replays: 0,
            trail: Trail::default(),
        }
    }
}

impl Ledger {
    /// How many requests have been made in the second of `now`.
    pub fn submits_in(&self, now: Timestamp) -> u64 {
        if self.submits.0 == now.seconds() { self.submits.1 } else { 0 }
    }
}

pub(crate) fn count_submit(txn: &mut Txn<'_>) {
    txn.ledger.submits = (txn.now.seconds(), txn.ledger.submits_in(txn.now) + 1);
}

pub(crate) fn check_pending_quotas(txn: &Txn<'_>, requester: Serial, agent_id: &str) -> Result<()> {
    let limit = txn.tenant().settings.quotas.pending;
    if txn.ledger.count(Status::Pending) >= limit {
        return over_quota("pending", limit, "wait until some are decided");
    }
    check_agent_quota(txn, requester, agent_id)
}

pub(crate) fn check_agent_quota(txn: &Txn<'_>, requester: Serial, agent_id: &str) -> Result<()> {
    let limit = txn.tenant().settings.quotas.pending_per_agent;
    if txn.view().get(table::AGENT_PENDING, &lifecycle::agent_key(requester, agent_id))?.unwrap_or(0) >= limit
    {
        return over_quota("pending_per_agent", limit, "wait until some are decided, or cancel some");
    }
    Ok(())
}

fn over_quota(quota: &str, limit: u64, remedy: &str) -> Result<()> {
    Code::QuotaExceeded.refuse(format!("the quota {quota} ({limit}) is used up: {remedy}"))
}
