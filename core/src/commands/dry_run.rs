//! `POST /policy/test`: what would happen to a call, found by the code that handles a real submit. The
//! transaction is thrown away.

use super::approval::Submit;
use super::approval::evaluation::Evaluation;
use crate::api::{TestBody, TestReply};
use crate::base::json::parse_body;
use crate::model::{Authority, DEFAULT_LABEL, Effect, Grant, Principal, RequestKind, Role};
use crate::policy::Policy;
use crate::state::{Txn, View, table};
use crate::{Error, Id, Name, Result, Timestamp};

/// Judges the call in a [`TestBody`]. This can compile a policy, so it can be slow. It reveals the rules, so it
/// takes the same role as reading them.
pub fn test_call(
    view: View<'_>,
    body: &[u8],
    reader: &Principal,
    in_force: &Policy,
    now: Timestamp,
) -> Result<TestReply> {
    reader.require_role(Role::Viewer)?;
    let body: TestBody = parse_body(body)?;
    let candidate = body.policy.as_deref().map(Policy::compile).transpose()?;
    let call = body.to_call(reader.name.to_label())?;
    let verdict = candidate.as_ref().unwrap_or(in_force).judge(&call);

    let mut reply = TestReply::from(verdict.clone());
    if !reader.covers_namespace(&call.namespace) {
        return Ok(reply);
    }

    let mut txn = Txn::begin(view, now, Id::default())?;
    let submit = Submit {
        session: body.session.unwrap_or(DEFAULT_LABEL),
        ..Submit::new(call, verdict, &txn.tenant().name, [0; 16])
    };
    match find_deciding_grant(&mut txn, &submit) {
        Ok(grant) => {
            let survives = |grant: &Grant| {
                let fingerprint = |policy: &Policy| policy.summary().fingerprint_of(&grant.rule);
                grant.effect == Effect::Deny
                    || candidate
                        .as_ref()
                        .is_none_or(|candidate| fingerprint(candidate) == fingerprint(in_force))
            };
            reply.grant = grant.filter(survives).map(|grant| grant.snapshot(now).into());
        }
        // A reader who names no principal is asking only about the rules.
        Err(Error::Refused(refusal)) => reply.refusal = body.requested_by.map(|_| refusal.message),
        Err(error) => return Err(error),
    }
    Ok(reply)
}

/// Fails if the submit would be refused. The grant is returned as it was before the submit.
fn find_deciding_grant(txn: &mut Txn<'_>, submit: &Submit) -> Result<Option<Grant>> {
    let principal = txn.view().principal(&Name::parse_principal(&submit.call.requested_by)?)?;
    submit.authorize(&principal)?;
    txn.view().require_not_suspended(txn.tenant(), &principal.name)?;

    let mut request = submit.to_request(txn, principal.reference(), RequestKind::Call);
    let id = match submit.evaluate_new(&mut txn.clone(), &mut request)? {
        Evaluation::Approved(Authority::Grant(id), _) => Some(id),
        Evaluation::Denied(denial) => denial.grant,
        _ => None,
    };
    id.map(|id| txn.view().require(table::GRANTS, &id)).transpose()
}
