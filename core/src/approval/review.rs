//! Judging open requests again, after the policy or the roster has changed.
//!
//! This only keeps what people see up to date. A vote and a consume judge their request again
//! themselves, so nothing is released on an old verdict while a review is under way.

use serde::{Deserialize, Serialize};

use super::lifecycle::{self, Cause, SWEEPER};
use super::{Authority, Kind, Request, Status, authority, close};
use crate::federation::outgoing;
use crate::identity::Review;
use crate::policy::{Policy, Verdict};
use crate::state::{Txn, View, table};
use crate::{Id, Result};

/// How many requests one step takes, so that other tenants get their turn.
const REVIEW_CHUNK: usize = 128;

impl Request {
    /// Whether it is a mirror that we approved. No consume here will judge that again.
    fn stands_at_home(&self) -> bool {
        self.status == Status::Approved && self.origin().is_some() && self.authority != Some(Authority::Home)
    }

    /// Today's verdict, if the one that it holds is older.
    pub fn new_verdict(&self, view: View<'_>, policy: &Policy) -> Result<Option<Verdict>> {
        if !self.status.is_open() || self.verdict.version == policy.version() {
            return Ok(None);
        }
        Ok(Some(match self.kind {
            Kind::Mirror(_) if self.is_hearsay() => policy.judge_hearsay(),
            Kind::Call | Kind::Mirror(_) => policy.judge(&self.call(view)?),
            Kind::Admin => policy.judge_admin(),
            Kind::Grant { .. } => policy.judge_grant(&self.verdict.terms.rule),
        }))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReviewStep {
    review: Review,
    requests: Vec<(Id, Option<Verdict>)>,
}

impl ReviewStep {
    /// The next step of the review that is under way, if one is.
    pub fn prepare(view: View<'_>, policy: &Policy) -> Result<Option<Self>> {
        let Some(review) = view.ledger()?.review else { return Ok(None) };
        let mut requests = Vec::new();
        for (id, request) in view.rows(table::OPEN).after(review.after.as_ref()).up_to(REVIEW_CHUNK)? {
            let judged = request.status == Status::Pending || request.stands_at_home();
            requests.push((id, if judged { request.new_verdict(view, policy)? } else { None }));
        }
        Ok(Some(Self { review, requests }))
    }

    pub(crate) fn apply(&self, txn: &mut Txn<'_>) -> Result<()> {
        for (id, verdict) in &self.requests {
            // Carrying out a proposal, here or since this step was prepared, starts another review.
            if txn.ledger.review != Some(self.review) {
                return Ok(());
            }
            let Some(mut request) = txn.view().get(table::OPEN, id)? else { continue };
            lifecycle::catch_up(txn, &mut request)?;
            if request.status.is_open() && request.requester.find(txn.view())?.is_none() {
                close::withdraw(txn, &mut request, SWEEPER, Some("its requester was deleted".into()))?;
            } else if request.status == Status::Pending {
                authority::update_verdict(txn, &mut request, verdict.as_ref())?;
                lifecycle::settle(txn, &mut request, Cause::OTHER)?;
                outgoing::tell(txn, &mut request, false)?;
                lifecycle::save(txn, &mut request);
            } else if request.stands_at_home() {
                authority::update_verdict(txn, &mut request, verdict.as_ref())?;
                lifecycle::reconsider(txn, &mut request)?;
                lifecycle::save(txn, &mut request);
            } else if request.status == Status::Approved && !request.votes.is_empty() {
                lifecycle::refresh_votes(txn, &mut request)?;
                lifecycle::save(txn, &mut request);
            }
        }
        if txn.ledger.review == Some(self.review) {
            let last = self.requests.get(REVIEW_CHUNK - 1);
            txn.ledger.review = last.map(|(id, _)| Review { after: Some(*id), ..self.review });
        }
        Ok(())
    }
}
