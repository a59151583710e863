//! What agents and voters do. Keys that a command does not read itself go into its JSON body.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use countersign_core::api::{CancelBody, ReceiptClaims, parse_ballot, sign_receipt};
use countersign_core::base::signature::SigningSecret;
use countersign_core::commands::approval::{Consume, ReportOutcome, Submit, Submitter};
use countersign_core::commands::vote::CastVote;
use countersign_core::machine::{AuthenticatedOperation, SignedOperation};
use countersign_core::model::{DigestInput, Request, Verdict};
use countersign_core::{Id, Label, Result, TenantId};

use super::{Line, Said, Stage};

impl Stage {
    pub(super) fn find(&self, tenant: TenantId, id: Id) -> Option<Request> {
        self.node.view(tenant).find_request(id).unwrap()
    }

    pub(super) fn new_verdict(&mut self, tenant: TenantId, id: Id) -> Result<Option<Verdict>> {
        let policy = self.node.policy(tenant);
        self.find(tenant, id)
            .map_or(Ok(None), |request| self.node.view(tenant).updated_verdict(&request, &policy))
    }

    /// `submit NAME [by=bot] [as=AGENT_ID] [key=IDEMPOTENCY_KEY] [action=deploy] …`
    pub(super) fn submit(&mut self, line: &mut Line) -> Said {
        let (name, caller) = (line.word::<String>(), self.caller(line.tenant, &line.or("by", "bot"))?);
        let (agent_id, key) = (line.get::<Label>("as"), line.get::<Label>("key"));
        let body = line.body(&[("action", "deploy".into())])?;
        let (tenant, policy) = (self.node.view(line.tenant).tenant()?.name, self.node.policy(line.tenant));
        let submitter = Submitter {
            tenant: &tenant,
            principal: &caller.principal,
            agent_id: agent_id.as_ref(),
            idempotency_key: key.as_ref(),
        };
        let submit = Submit::prepare(body, submitter, &policy, self.node.random())?;
        self.submitting = name;
        self.call(line, &caller, AuthenticatedOperation::Submit(submit.into()))
    }

    /// `approve NAME by=VOTER …`, and the other decisions. An Ed25519 key names the digest unless `[blind]`.
    pub(super) fn decide(&mut self, line: &mut Line) -> Said {
        let (id, by) = (self.id(&line.word::<String>()), line.or("by", "approver1"));
        let has_key = matches!(self.credentials[&(line.tenant, by.clone())].1, SigningSecret::Ed25519(_));
        let mut defaults = vec![("decision", line.name.clone())];
        let shown = self.find(line.tenant, id).filter(|_| has_key && !line.tags.contains("blind"));
        defaults.extend(shown.map(|request| ("digest", request.digest.to_string())));
        let body = line.json(&defaults);
        let signed = match parse_ballot(body.as_bytes(), has_key) {
            Ok(ballot) => SignedOperation::Vote(CastVote { id, ballot, verdict: None }.into()),
            Err(refusal) => SignedOperation::Refuse(refusal),
        };
        self.sign(line, &by, ["POST", &id.to_string(), &body], signed)
    }

    /// `consume NAME [by=bot] [attempt=a1] …` presents the call as it was submitted, unless told otherwise.
    pub(super) fn consume(&mut self, line: &mut Line) -> Said {
        let (id, caller) =
            (self.id(&line.word::<String>()), self.caller(line.tenant, &line.or("by", "bot"))?);
        let mut defaults = vec![("attempt", "a1".into()), ("action", "deploy".into())];
        if let Some(request) = self.find(line.tenant, id) {
            let arguments = self.node.view(line.tenant).arguments(&request)?.to_string();
            let (action, namespace) = (request.action.to_string(), request.namespace.to_string());
            defaults.extend([("action", action), ("namespace", namespace), ("arguments", arguments)]);
        }
        let mut consume = Consume::prepare(id, line.body(&defaults)?);
        consume.verdict = self.new_verdict(line.tenant, id)?;
        let said = self.call(line, &caller, AuthenticatedOperation::Consume(consume.into()))?;
        Ok(if said.is_empty() { self.receipt(line.tenant, id) } else { said })
    }

    /// Checks a request's receipt as a tool server would, and tells what it claims.
    pub(super) fn receipt(&self, tenant: TenantId, id: Id) -> String {
        let (request, key) = (self.find(tenant, id).unwrap(), self.node.key(tenant));
        let token = sign_receipt(&request, &key).expect("it was released");
        let decoded = |part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
        let (signed, signature) = token.rsplit_once('.').unwrap();
        assert!(key.public().verifies(signed.as_bytes(), &decoded(signature).try_into().unwrap()));
        let claims: ReceiptClaims =
            serde_json::from_slice(&decoded(signed.split_once('.').unwrap().1)).unwrap();
        let ReceiptClaims {
            iss,
            sub,
            aud,
            jti,
            action,
            namespace,
            digest,
            salt,
            attempt,
            approvers,
            iat,
            exp,
        } = claims;
        let arguments = self.node.view(tenant).arguments(&request).unwrap();
        assert_eq!(
            digest,
            DigestInput {
                action: &action,
                agent_id: &sub,
                arguments: &arguments,
                namespace: &namespace,
                salt: &salt,
                tenant: &iss
            }
            .digest()
        );
        assert_eq!((jti, exp), (id, iat + 300));
        format!("receipt: {aud} as {sub}, attempt {attempt}, approvers [{}]", super::joined(&approvers))
    }

    /// `report NAME [attempt=a1] [state=succeeded]`, `cancel NAME` and `end_session SESSION`
    pub(super) fn close(&mut self, line: &mut Line) -> Said {
        let (word, caller) = (line.word::<Label>(), self.caller(line.tenant, &line.or("by", "bot"))?);
        let id = self.id(&word);
        let called = match line.name.as_str() {
            "report" => {
                let body = line.body(&[("attempt", "a1".into()), ("state", "succeeded".into())])?;
                AuthenticatedOperation::ReportOutcome(ReportOutcome::prepare(id, body)?)
            }
            "cancel" => AuthenticatedOperation::Cancel { id, reason: line.body::<CancelBody>(&[])?.reason },
            _ => AuthenticatedOperation::EndSession(word),
        };
        self.call(line, &caller, called)
    }
}
