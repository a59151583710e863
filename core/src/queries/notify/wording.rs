//! What webhooks and pushes say about a request.

use serde::Serialize;

use crate::Result;
use crate::base::text::{escape_invisible, shorten};
use crate::model::{AuditEvent, Principal, Request, Status};
use crate::state::View;

/// With every character taking four bytes, a line of this length still fits in a push message.
const MAX_LINE_CHARS: usize = 400;

pub(super) fn headline(kind: AuditEvent, status: Status) -> String {
    match kind {
        AuditEvent::RequestCreated => "A request needs approval".to_owned(),
        AuditEvent::Reminder => "A request still needs approval".to_owned(),
        AuditEvent::Escalated => "A request was escalated".to_owned(),
        AuditEvent::DecisionRecorded => "A vote was cast on a request".to_owned(),
        _ => format!("A request was {status}"),
    }
}

pub(super) fn status_line(request: &Request, received: u32, required: u32) -> String {
    let terms = &request.verdict.terms;
    format!("{} risk, {}, {received} of {required} approvals", terms.risk_tier, terms.action_class)
}

/// What `"detail": "call"` adds to a message. Control and invisible characters are written as escapes.
#[derive(Serialize)]
pub(super) struct CallDetail {
    pub action: String,
    pub rule: String,
    pub agent_id: String,
    pub amount: Option<u64>,
    pub description: Option<String>,
    /// Some of those who can still approve.
    pub candidates: Vec<String>,
}

impl CallDetail {
    pub fn of(view: View<'_>, request: &Request, voters: &[Principal]) -> Result<Self> {
        Ok(Self {
            action: escape_invisible(&request.action),
            rule: escape_invisible(&request.verdict.terms.rule),
            agent_id: escape_invisible(&request.agent_id),
            amount: request.verdict.amount,
            description: view.description(request)?.as_deref().map(escape_invisible),
            candidates: request.candidates(voters).map(|voter| voter.name.to_string()).collect(),
        })
    }

    /// Who wants to do what.
    pub fn first_line(&self) -> String {
        let description = self.description.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
        shorten(&format!("{} wants {}{description}", self.agent_id, self.action), MAX_LINE_CHARS)
    }
}
