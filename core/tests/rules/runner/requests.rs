//! The commands of agents and voters. The default agent is `bot`, and the default voter is `approver1`.
//!
//! An option that a command does not take itself becomes a field of the API call's body.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use countersign_core::api::{CancelBody, ReceiptClaims, parse_ballot, sign_receipt};
use countersign_core::base::signature::SigningSecret;
use countersign_core::commands::approval::{Consume, ReportOutcome, Submit, Submitter};
use countersign_core::commands::vote::CastVote;
use countersign_core::machine::{AuthenticatedOperation, SignedOperation};
use countersign_core::model::{DigestInput, Request, Verdict};
use countersign_core::{Id, Label, Result, TenantId};

use super::commands::UnsignedCall;
use super::output::join;
use super::{Line, Output, ScriptRunner};

impl ScriptRunner {
    pub(super) fn find_request(&self, tenant: TenantId, id: Id) -> Option<Request> {
        self.node.view(tenant).find_request(id).unwrap()
    }

    pub(super) fn updated_verdict(&mut self, tenant: TenantId, id: Id) -> Result<Option<Verdict>> {
        let Some(request) = self.find_request(tenant, id) else { return Ok(None) };
        let policy = self.node.policy(tenant);
        self.node.view(tenant).updated_verdict(&request, &policy)
    }

    /// `submit NAME [as=AGENT_ID] [key=IDEMPOTENCY_KEY] [action=deploy] FIELD=VALUE…`
    pub(super) fn submit(&mut self, line: &mut Line) -> Output {
        let name = line.take_word();
        let caller = self.take_caller(line, "bot")?;
        let agent_id = line.take::<Label>("as");
        let idempotency_key = line.take::<Label>("key");
        let body = line.take_body(&[("action", "deploy".into())])?;

        let submitter = Submitter {
            tenant: &self.node.view(line.tenant).tenant()?.name,
            principal: &caller.principal,
            agent_id: agent_id.as_ref(),
            idempotency_key: idempotency_key.as_ref(),
        };
        let submit = Submit::prepare(body, submitter, &self.node.policy(line.tenant), self.node.random())?;
        self.next_request_name = name;
        self.propose_as(line, &caller, AuthenticatedOperation::Submit(submit.into()))
    }

    /// `approve|approve_simulate|deny REQUEST FIELD=VALUE…`. A vote with an Ed25519 key includes the
    /// request's digest, unless the line has `[no_digest]`.
    pub(super) fn vote(&mut self, line: &mut Line) -> Output {
        let id = self.take_id(line);
        let voter = line.take_or("by", "approver1");
        let uses_ed25519 = matches!(self.credential(line.tenant, &voter).secret, SigningSecret::Ed25519(_));

        let mut defaults = vec![("decision", line.command.clone())];
        if uses_ed25519
            && !line.has_tag("no_digest")
            && let Some(request) = self.find_request(line.tenant, id)
        {
            defaults.push(("digest", request.digest.to_string()));
        }
        let body = line.take_json(&defaults);

        let operation = match parse_ballot(body.as_bytes(), uses_ed25519) {
            Ok(ballot) => SignedOperation::Vote(CastVote { id, ballot, verdict: None }.into()),
            Err(refusal) => SignedOperation::Refuse(refusal),
        };
        self.sign_and_propose(
            line,
            &voter,
            UnsignedCall { method: "POST", target: id.to_string(), body },
            operation,
        )
    }

    /// `consume REQUEST [attempt=a1] FIELD=VALUE…` presents the call that was submitted, except for the
    /// given fields.
    pub(super) fn consume(&mut self, line: &mut Line) -> Output {
        let id = self.take_id(line);
        let caller = self.take_caller(line, "bot")?;
        let mut defaults = vec![("attempt", "a1".into()), ("action", "deploy".into())];
        if let Some(request) = self.find_request(line.tenant, id) {
            defaults.extend([
                ("action", request.action.to_string()),
                ("namespace", request.namespace.to_string()),
                ("arguments", self.node.view(line.tenant).arguments(&request)?.to_string()),
            ]);
            let context = self.node.view(line.tenant).context(&request)?;
            defaults.extend(context.map(|context| ("context", context.to_string())));
        }

        let mut consume = Consume::prepare(id, line.take_body(&defaults)?);
        consume.verdict = self.updated_verdict(line.tenant, id)?;
        let output = self.propose_as(line, &caller, AuthenticatedOperation::Consume(consume.into()))?;
        Ok(if line.has_tag("hold") { output } else { self.verify_receipt(line.tenant, id) })
    }

    /// Verifies a request's receipt as a tool server would, and describes its claims.
    pub(super) fn verify_receipt(&self, tenant: TenantId, id: Id) -> String {
        let request = self.find_request(tenant, id).unwrap();
        let key = self.node.tenant_key(tenant);
        let receipt = sign_receipt(&request, self.node.view(tenant).context(&request).unwrap(), &key)
            .expect("the request was released");

        let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
        let (signed, signature) = receipt.rsplit_once('.').unwrap();
        assert!(key.public().verifies(signed.as_bytes(), &decode(signature).try_into().unwrap()));

        let (_header, payload) = signed.split_once('.').unwrap();
        let claims: ReceiptClaims = serde_json::from_slice(&decode(payload)).unwrap();
        let call = DigestInput {
            action: &claims.action,
            agent_id: &claims.sub,
            arguments: &self.node.view(tenant).arguments(&request).unwrap(),
            context: claims.context.as_ref(),
            namespace: &claims.namespace,
            salt: &claims.salt,
            tenant: &claims.iss,
        };
        assert_eq!(claims.digest, call.digest());
        assert_eq!(claims.jti, id);
        assert_eq!(claims.exp, claims.iat + 300);

        let approvers = join(&claims.approvers, " ");
        format!(
            "receipt: {} as {}, attempt {}, approvers [{approvers}]",
            claims.aud, claims.sub, claims.attempt
        )
    }

    /// `report REQUEST [attempt=a1] [state=succeeded] [detail=TEXT]`
    pub(super) fn report_outcome(&mut self, line: &mut Line) -> Output {
        let id = self.take_id(line);
        let caller = self.take_caller(line, "bot")?;
        let body = line.take_body(&[("attempt", "a1".into()), ("state", "succeeded".into())])?;
        self.propose_as(
            line,
            &caller,
            AuthenticatedOperation::ReportOutcome(ReportOutcome::prepare(id, body)?),
        )
    }

    /// `cancel REQUEST [reason=TEXT]`
    pub(super) fn cancel(&mut self, line: &mut Line) -> Output {
        let id = self.take_id(line);
        let caller = self.take_caller(line, "bot")?;
        let CancelBody { reason } = line.take_body(&[])?;
        self.propose_as(line, &caller, AuthenticatedOperation::Cancel { id, reason })
    }

    /// `end_session SESSION` runs one chunk of ending a session.
    pub(super) fn end_session(&mut self, line: &mut Line) -> Output {
        let session = line.take_word();
        let caller = self.take_caller(line, "bot")?;
        self.propose_as(line, &caller, AuthenticatedOperation::EndSession(session))
    }
}
