//! Submit: an agent asks to make a call.

use minicbor::{Decode, Encode};

use super::evaluation::{self, Evaluation};
use super::transitions::{self, Cause};
use super::{Consume, erase, quotas, record};
use crate::api::SubmitBody;
use crate::base::encoding::encode_fixed;
use crate::commands::grant;
use crate::model::{
    Authority, Call, CommandOutput, DEFAULT_LABEL, DigestInput, MAX_SIZE_READ_IN_LISTS, Principal,
    PrincipalRef, Request, RequestKind, Role, Status, Tenant, Trail, Verdict, call_fingerprint,
    describe_call,
};
use crate::policy::Policy;
use crate::state::table::IdempotentSubmit;
use crate::state::{Txn, View, table};
use crate::{Digest, Error, Id, Label, Name, RefusalCode, Result, Timestamp};

/// Roughly how many bytes a request's records and audit entries take besides its arguments, context and summary.
pub(super) const RECORD_OVERHEAD: u64 = 2048;

/// Who sends a submit, and the headers that they send with it.
pub struct Submitter<'a> {
    pub tenant: &'a str,
    pub principal: &'a Principal,
    /// The value of `X-Agent-Id`.
    pub agent_id: Option<&'a Label>,
    pub idempotency_key: Option<&'a Label>,
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Submit {
    #[n(0)]
    pub(crate) call: Call,
    #[n(1)]
    pub(crate) summary: Option<String>,
    #[n(2)]
    pub(crate) session: Label,
    #[n(3)]
    pub(crate) correlation_id: Option<Label>,
    #[n(4)]
    pub(crate) ttl: Option<u64>,
    #[cbor(n(5), with = "minicbor::bytes")]
    pub(crate) salt: [u8; 16],
    #[n(6)]
    pub(crate) digest: Digest,
    #[n(7)]
    pub(crate) fingerprint: Digest,
    /// A hash of the principal and its `Idempotency-Key`.
    #[n(8)]
    pub(crate) idempotency: Option<Id>,
    /// If this is set, an approved request is consumed by the same command.
    #[n(9)]
    pub(crate) attempt: Option<Label>,
    #[n(10)]
    pub(crate) verdict: Verdict,
    /// Becomes [`Request::description`].
    #[n(11)]
    pub(crate) description: Option<String>,
}

fn authorize(principal: &Principal, call: &Call) -> Result<()> {
    principal.require_role(Role::Agent)?;
    principal.require_namespace(&call.namespace)?;
    principal.resolve_agent_id(Some(&call.agent_id))?;
    Ok(())
}

impl Submit {
    pub(crate) fn authorize(&self, principal: &Principal) -> Result<()> {
        authorize(principal, &self.call)
    }

    /// Validates, hashes and judges the call.
    pub fn prepare(
        body: SubmitBody,
        submitter: Submitter<'_>,
        policy: &Policy,
        salt: [u8; 16],
    ) -> Result<Self> {
        let Submitter { tenant, principal, agent_id, idempotency_key } = submitter;
        let call = body.to_call(principal.name.to_label(), principal.resolve_agent_id(agent_id)?)?;
        if body.attempt.is_some() && idempotency_key.is_none() {
            return Err(Error::invalid(
                "attempt: send an Idempotency-Key with it, so that a retry cannot run twice",
            ));
        }
        authorize(principal, &call)?;

        let idempotency = idempotency_key
            .map(|key| Digest::of_parts(&[&principal.serial.0.to_be_bytes(), key.as_bytes()]).truncate());
        let verdict = policy.judge(&call);
        Ok(Self {
            summary: body.summary,
            session: body.session.unwrap_or(DEFAULT_LABEL),
            correlation_id: body.correlation_id,
            ttl: body.ttl.map(u64::from),
            idempotency,
            attempt: body.attempt,
            ..Self::new(call, verdict, tenant, salt)
        }
        .described())
    }

    /// Describes a large call now, so that no list has to read its arguments.
    pub(crate) fn described(mut self) -> Self {
        if self.size() > MAX_SIZE_READ_IN_LISTS {
            self.description = describe_call(&self.call.action, &self.call.arguments);
        }
        self
    }

    /// A submit of `call` with no options.
    pub(crate) fn new(call: Call, verdict: Verdict, tenant: &str, salt: [u8; 16]) -> Self {
        let digest_input = DigestInput {
            action: &call.action,
            agent_id: &call.agent_id,
            arguments: &call.arguments,
            context: call.context.as_ref(),
            namespace: &call.namespace,
            salt: &hex::encode(salt),
            tenant,
        };
        Self {
            digest: digest_input.digest(),
            fingerprint: call_fingerprint(
                &call.action,
                &call.arguments,
                &call.namespace,
                call.context.as_ref(),
            ),
            summary: None,
            session: DEFAULT_LABEL,
            correlation_id: None,
            ttl: None,
            salt,
            idempotency: None,
            attempt: None,
            verdict,
            description: None,
            call,
        }
    }

    /// How many bytes the request will count for against the quota `stored_bytes`.
    pub fn size(&self) -> u64 {
        let summary_length = self.summary.as_ref().map_or(0, String::len);
        let context_length = self.call.context.as_ref().map_or(0, |context| context.as_str().len());
        RECORD_OVERHEAD + (self.call.arguments.as_str().len() + context_length + summary_length) as u64
    }

    /// A hash of the fields on which two submits with the same `Idempotency-Key` must agree.
    fn contents_hash(&self) -> Digest {
        let Self { call, summary, session, correlation_id, ttl, fingerprint, .. } = self;
        Digest::of(&encode_fixed(&(
            fingerprint,
            &call.agent_id,
            call.mode,
            summary,
            session,
            correlation_id,
            ttl,
        )))
    }

    fn find_earlier_submit(&self, view: View<'_>) -> Result<Option<IdempotentSubmit>> {
        match &self.idempotency {
            Some(key) => view.get(table::IDEMPOTENCY, key),
            None => Ok(None),
        }
    }

    /// Whether this repeats an earlier submit, and so creates nothing.
    pub fn is_retry(&self, view: View<'_>) -> Result<bool> {
        Ok(self.find_earlier_submit(view)?.is_some())
    }

    /// Refuses a submit of a suspended principal, or one that is over the quota on rate or storage, before it
    /// costs a write to the journal.
    pub fn precheck(&self, view: View<'_>, tenant: &Tenant, principal: &Name, now: Timestamp) -> Result<()> {
        if view.is_suspended(tenant, principal)? && !self.is_retry(view)? {
            return view.require_not_suspended(tenant, principal);
        }
        let quotas = &tenant.settings.quotas;
        let has_limits = quotas.submits_per_second.is_some() || quotas.stored_bytes.is_some();
        if !has_limits || self.is_retry(view)? {
            return Ok(());
        }
        quotas::check_rate_and_storage(&view.counters()?, quotas, self.size(), now)
    }

    /// Checks that the verdict is current, and that the quotas on rate and storage allow the request.
    pub(crate) fn check_acceptable(&self, txn: &Txn<'_>) -> Result<()> {
        if self.verdict.version != txn.tenant().policy_version {
            return Err(evaluation::policy_changed());
        }
        quotas::check_rate_and_storage(&txn.counters, &txn.tenant().settings.quotas, self.size(), txn.now)
    }

    pub(crate) fn apply(&self, txn: &mut Txn<'_>, principal: &Principal) -> Result<CommandOutput> {
        self.authorize(principal)?;
        let earlier = self.find_earlier_submit(txn.view())?;
        // A retry may be owed the receipt that it has already won, which the consume below decides.
        if earlier.is_none() || self.attempt.is_none() {
            txn.view().require_not_suspended(txn.tenant(), &principal.name)?;
        }
        let mut request = match earlier {
            Some(earlier) => self.load_earlier_request(txn, principal, earlier)?,
            None => self.create_request(txn, principal.reference())?,
        };
        let created = earlier.is_none();

        let is_consumable = matches!(request.status, Status::Approved | Status::Consumed);
        let attempt = self.attempt.as_ref().filter(|_| is_consumable);
        if let Some(attempt) = attempt {
            let consume = Consume {
                id: request.id,
                attempt: attempt.clone(),
                fingerprint: self.fingerprint,
                mode: self.call.mode,
                verdict: Some(self.verdict.clone()),
            };
            consume.consume(txn, &mut request)?;
        } else if created {
            record::save(txn, &mut request);
        } else {
            txn.view().require_not_suspended(txn.tenant(), &principal.name)?;
        }
        Ok(CommandOutput::Submitted { id: request.id, created, released: attempt.is_some() })
    }

    fn load_earlier_request(
        &self,
        txn: &mut Txn<'_>,
        principal: &Principal,
        earlier: IdempotentSubmit,
    ) -> Result<Request> {
        let mut request = txn.view().visible_request(principal, earlier.request)?;
        transitions::apply_deadlines(txn, &mut request)?;
        if request.is_erased() {
            return Err(erase::refuse_retry(txn, &request));
        }
        if earlier.contents != self.contents_hash() {
            let message = "this Idempotency-Key was used for another body or agent id: send a new key";
            return Err(request.conflict(RefusalCode::IdempotencyConflict, message));
        }
        Ok(request)
    }

    /// Creates the request, and decides it at once if policy or a grant does. The caller saves it.
    fn create_request(&self, txn: &mut Txn<'_>, requester: PrincipalRef) -> Result<Request> {
        self.check_acceptable(txn)?;
        let mut request = self.to_request(txn, requester, RequestKind::Call);
        let evaluation = self.evaluate_new(txn, &mut request)?;
        if matches!(evaluation, Evaluation::NeedsVotes) {
            quotas::check_pending(txn, request.requester.serial, &request.agent_id)?;
        }

        txn.counters.count_submit(txn.now);
        if let Some(key) = &self.idempotency {
            let submit = IdempotentSubmit { request: request.id, contents: self.contents_hash() };
            txn.put(table::IDEMPOTENCY, key, &submit);
        }
        record::create(txn, &mut request, &self.call);

        match evaluation {
            Evaluation::Denied(denial) => denial.close(txn, &mut request, Cause::OTHER)?,
            Evaluation::Approved(authority, tally) => {
                transitions::approve(txn, &mut request, authority, &tally, Cause::OTHER)?;
            }
            Evaluation::NeedsVotes => transitions::announce(txn, &mut request, Cause::OTHER)?,
        }
        Ok(request)
    }

    /// Evaluates this submit's new request, and charges the grant that approves it, if there is one.
    pub(crate) fn evaluate_new(&self, txn: &mut Txn<'_>, request: &mut Request) -> Result<Evaluation> {
        let arguments = &self.call.arguments;
        let evaluation = evaluation::evaluate(txn, request, Some(arguments))?;
        if matches!(evaluation, Evaluation::NeedsVotes)
            && let Some((grant, tally)) = grant::charge(txn, request, arguments)?
        {
            return Ok(Evaluation::Approved(Authority::Grant(grant), tally));
        }
        Ok(evaluation)
    }

    /// The undecided request for this submit. Nothing is stored yet.
    pub(crate) fn to_request(
        &self,
        txn: &mut Txn<'_>,
        requester: PrincipalRef,
        kind: RequestKind,
    ) -> Request {
        let rule_ttl = self.verdict.terms.ttl;
        let deadline = txn.now.plus_seconds(self.ttl.unwrap_or(rule_ttl).min(rule_ttl));
        Request {
            id: txn.next_id(),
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
            pending_deadline: deadline,
            expires_at: deadline,
            scheduled_at: None,
            resolution: None,
            release: None,
            announced: false,
            asked_peers: Vec::new(),
            logged_replays: 0,
            trail: Trail::default(),
            erased_at: None,
            context_hash: self.call.context.as_ref().map(|context| Digest::of(context.as_str().as_bytes())),
            description: self.description.clone(),
            outdated_peers: None,
            has_lost_quorum: None,
            escalated_at: None,
            reminders: None,
            formerly_asked_peers: None,
            change_identity: None,
        }
    }
}
