//! What stands behind a request at this moment.
//!
//! The order of authority is a deny rule, a deny grant, an allow rule, an allow grant, and then
//! the people. Submit, decide, review and consume all ask here.

use super::quorum::{self, Tally};
use super::{Authority, Request};
use crate::policy::{Effect, Verdict, grant};
use crate::state::Txn;
use crate::{Code, Json, Label, Result};

pub(crate) const POLICY: Label = Label::fixed("policy");

pub(crate) enum Standing {
    Denied {
        by: Label,
        reason: Option<String>,
    },
    Carried(Authority, Tally),
    /// It needs more votes.
    Short,
}

/// Gives an open request today's verdict. A command that did not bring one, where one is
/// needed, is outdated and is prepared again.
pub(crate) fn update_verdict(txn: &Txn<'_>, request: &mut Request, offered: Option<&Verdict>) -> Result<()> {
    let today = txn.tenant().policy_version;
    if request.status.is_open() && request.verdict.version != today {
        let Some(verdict) = offered.filter(|verdict| verdict.version == today) else {
            return Code::Outdated.refuse("the policy keeps changing: try again");
        };
        request.verdict = verdict.clone();
    }
    Ok(())
}

/// `request` must have today's verdict. Only the grant that it was approved on is considered:
/// grants are matched and charged at submit. `arguments` are read from the store if not given.
pub(crate) fn standing(txn: &Txn<'_>, request: &mut Request, arguments: Option<&Json>) -> Result<Standing> {
    let (view, now) = (txn.view(), txn.now);
    let own = quorum::recount(view, request, now)?;
    let verdict = &request.verdict;
    if verdict.effect == Effect::Deny {
        let reason = verdict.failure.clone().or_else(|| verdict.terms.reason.clone());
        let reason = reason.unwrap_or_else(|| format!("the rule {} denies this call", verdict.terms.rule));
        return Ok(Standing::Denied { by: POLICY, reason: Some(reason) });
    }
    if let Some(denial) = grant::denial_of(txn, request, arguments)? {
        return Ok(Standing::Denied { by: denial.as_decider(), reason: denial.denial_reason() });
    }
    if verdict.effect == Effect::Allow {
        return Ok(Standing::Carried(Authority::Policy, own));
    }
    if let Some(Authority::Grant(id)) = request.authority
        && let Some(tally) = grant::still_carries(txn, id, request)?
    {
        return Ok(Standing::Carried(Authority::Grant(id), tally));
    }
    Ok(if own.met { Standing::Carried(Authority::Votes, own) } else { Standing::Short })
}

impl Authority {
    /// How the audit log names it, and `decided_by` too unless people decided.
    pub fn label(self) -> Label {
        match self {
            Self::Policy => POLICY,
            Self::Grant(id) => Label::composed(format!("grant:{id}")),
            Self::Votes => Label::fixed("votes"),
            Self::Home => Label::fixed("home"),
        }
    }
}
