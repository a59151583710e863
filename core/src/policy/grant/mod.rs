//! Grants: a class of calls approved ahead, or denied ahead.
//!
//! An allow grant keeps the votes that made it, and covers a call only if they would carry that
//! call today. A denial holds whatever becomes of its vote.

mod cover;
mod end;
mod make;

use serde::{Deserialize, Serialize};

pub(crate) use cover::{charge, denial_of, still_carries};
pub(crate) use end::{end_all_of, end_restored, end_session, end_under, end_vetoed, expire, revoke};
pub use make::NewGrant;
pub(crate) use make::{remember_approval, remember_denial};

use super::pin::{Pin, Scope};
use super::wire::{GrantInfo, GrantList};
use super::{Effect, Remember};
use crate::approval::{Authority, Mode, Vote};
use crate::identity::{Principal, Role, Serial, Who};
use crate::page::{self, PageQuery};
use crate::state::{Order, View, table};
use crate::{Code, Id, Label, Pattern, Result, Timestamp, words};

words! {
    pub enum GrantStatus {
        Active = "active",
        /// Its window has not opened.
        Scheduled = "scheduled",
        /// A cap is reached. What it has approved can still be consumed.
        Exhausted = "exhausted",
        Expired = "expired",
        Revoked = "revoked",
        /// Its session, principal or rule is no more, or the approval that it remembers was vetoed.
        Ended = "ended",
        /// Proposed, and waiting for its quorum.
        Pending = "pending",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub id: Id,
    pub effect: Effect,
    pub rule: Label,
    pub principal: Who,
    pub reach: Reach,
    pub mode: Mode,
    pub max_amount: Option<u64>,
    pub max_total: Option<u64>,
    pub max_calls: Option<u64>,
    pub not_before: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    pub used_calls: u64,
    pub used_total: u64,
    pub votes: Vec<Vote>,
    pub created_at: Timestamp,
    /// How it ended, once it has.
    pub ended: Option<GrantStatus>,
}

/// The calls of its principal that a grant is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reach {
    Patterns {
        action: Pattern,
        namespace: Pattern,
    },
    /// Those like the one that a vote remembered: in its session only, if that is set.
    Like {
        request: Id,
        scope: Scope,
        pin: Pin,
        session: Option<Label>,
    },
}

impl Grant {
    fn index_key(&self) -> (Serial, Id, Id, Id, Id) {
        let (scope, (shape, values)) = match &self.reach {
            Reach::Patterns { .. } => Default::default(),
            Reach::Like { scope, pin, .. } => (scope.key(), pin.key()),
        };
        (self.principal.serial, scope, shape, values, self.id)
    }

    fn status(&self, now: Timestamp) -> GrantStatus {
        let reached = |cap: Option<u64>, used| cap.is_some_and(|cap| used >= cap);
        match self.ended {
            Some(status) => status,
            None if self.expires_at.is_some_and(|end| end <= now) => GrantStatus::Expired,
            None if self.not_before.is_some_and(|start| now < start) => GrantStatus::Scheduled,
            None if reached(self.max_calls, self.used_calls) || reached(self.max_total, self.used_total) => {
                GrantStatus::Exhausted
            }
            None => GrantStatus::Active,
        }
    }

    fn is_in_force(&self, now: Timestamp) -> bool {
        matches!(self.status(now), GrantStatus::Active | GrantStatus::Exhausted)
    }

    pub(crate) fn as_decider(&self) -> Label {
        Authority::Grant(self.id).label()
    }

    pub(crate) fn denial_reason(&self) -> Option<String> {
        let vote = self.votes.first()?;
        Some(
            vote.reason.clone().unwrap_or_else(|| {
                format!("{} denied this call before, and asked to remember it", vote.by.name)
            }),
        )
    }

    /// The text of its namespace, or of its pattern over them.
    fn namespace(&self) -> Label {
        match &self.reach {
            Reach::Patterns { namespace, .. } => namespace.to_label(),
            Reach::Like { scope, .. } => scope.namespace.clone(),
        }
    }

    pub fn info(&self, now: Timestamp) -> GrantInfo {
        let (action, like) = match &self.reach {
            Reach::Patterns { action, .. } => (action.to_label(), None),
            Reach::Like { request, scope, pin, session } => {
                (scope.action.clone(), Some((request, scope, pin, session)))
            }
        };
        GrantInfo {
            id: self.id,
            status: self.status(now),
            effect: self.effect,
            rule: self.rule.clone(),
            principal: self.principal.name.to_label(),
            action,
            namespace: self.namespace(),
            mode: self.mode,
            max_amount: self.max_amount,
            max_total: self.max_total,
            max_calls: self.max_calls,
            not_before: self.not_before,
            expires_at: self.expires_at,
            used_calls: self.used_calls,
            used_total: self.used_total,
            approvers: self.votes.iter().map(|vote| vote.by.name.to_label()).collect(),
            created_at: self.created_at,
            request_id: like.map(|(request, ..)| *request),
            agent_id: like.map(|(_, scope, ..)| scope.agent_id.to_string()),
            shape: like.and_then(|(_, _, pin, _)| pin.shape.clone()),
            session: like.and_then(|(.., session)| session.clone()),
            remember: like
                .map(|(.., session)| if session.is_some() { Remember::Session } else { Remember::Forever }),
        }
    }
}

pub fn find_visible(view: View<'_>, reader: &Principal, id: Id) -> Result<Grant> {
    reader.need(Role::Viewer)?;
    let found = view.get(table::GRANTS, &id)?.filter(|grant| reader.covers(&grant.namespace()));
    found.ok_or_else(|| Code::NotFound.because("there is no such grant: check its id"))
}

/// `GET /grants`, newest first.
pub fn list(view: View<'_>, reader: &Principal, query: &PageQuery<Id>, now: Timestamp) -> Result<GrantList> {
    reader.need(Role::Viewer)?;
    let rows = view.rows(table::GRANTS).in_order(Order::Newest).after(query.cursor.as_ref());
    let rows = rows
        .map(|row| Ok(row?.1.info(now)))
        .filter(|row: &Result<GrantInfo>| row.as_ref().map_or(true, |grant| reader.covers(&grant.namespace)));
    let (grants, next) = page::take(rows, page::USUAL.allow(query.limit)?, |grant| grant.id)?;
    Ok(GrantList { grants, next })
}
