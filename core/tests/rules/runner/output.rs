//! How a script prints results, errors, requests and grants.

use countersign_core::api::ErrorCode;
use countersign_core::model::{
    ChangeEffect, ChangeOutput, CommandOutput, GrantSnapshot, Mode, Remember, Request, RequestKind, Status,
};
use countersign_core::state::table;
use countersign_core::{Error, Id, Refusal, Retry, TenantId};

use super::ScriptRunner;
use super::node::{all_requests, all_rows};

pub fn join(items: impl IntoIterator<Item: ToString>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}

pub fn describe_error(error: &Error) -> String {
    match error {
        Error::Refused(Refusal { code, status: Some(status), .. }) => format!("refused: {code} ({status})"),
        Error::Refused(Refusal { code, status: None, .. }) => format!("refused: {code}"),
        Error::Retry(Retry::Outdated(_)) => "retry: outdated".into(),
        Error::Retry(Retry::WrongShard(_)) => "retry: wrong_shard".into(),
        Error::Retry(Retry::Overloaded(_)) => "retry: overloaded".into(),
        Error::Fault(_) => format!("fault: {}", ErrorCode::of(error)),
    }
}

impl ScriptRunner {
    /// This is empty for an output that says no more than the changed requests and grants do.
    pub(super) fn describe_output(&mut self, tenant: TenantId, output: CommandOutput) -> String {
        if let CommandOutput::Submitted { id, .. } = output {
            self.names.assign(id, &self.next_request_name);
        }
        match output {
            CommandOutput::Submitted { id, released: true, .. } => self.verify_receipt(tenant, id),
            CommandOutput::Submitted { id, created: false, .. } => format!("same as {id}"),
            CommandOutput::Voted(vote) => {
                // An accepted vote always prints its request, even if the description has not changed.
                self.last_printed.remove(&vote.id);
                match vote.remember {
                    Remember::Once => String::new(),
                    remember => format!("remembered: {remember}"),
                }
            }
            CommandOutput::Changed(change) => describe_change(*change),
            CommandOutput::MoreToDo => "more".into(),
            CommandOutput::Redeemed { principal } => format!("enrolled for {principal}"),
            _ => String::new(),
        }
    }

    /// Returns a line for each request and grant whose description is not the one that was last printed.
    pub(super) fn describe_changes(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        for (id, description) in self.name_and_describe_all() {
            if self.last_printed.get(&id) != Some(&description) {
                lines.push(format!("{} {description}", self.names.name_of(id)));
                self.last_printed.insert(id, description);
            }
        }
        lines
    }

    fn name_and_describe_all(&mut self) -> Vec<(Id, String)> {
        let mut descriptions = Vec::new();
        for tenant in self.served_tenants() {
            let view = self.node.view(tenant);
            for request in all_requests(view) {
                match request.kind {
                    RequestKind::Call => self.names.assign(request.id, &self.next_request_name),
                    RequestKind::Mirror(_) => self.names.assign_numbered(request.id, 'm'),
                    RequestKind::AdminProposal | RequestKind::GrantProposal { .. } => {
                        self.names.assign_numbered(request.id, 'p');
                    }
                }
                descriptions.push((request.id, describe_request(&request)));
            }
            for (id, grant) in all_rows(view, table::GRANTS) {
                self.names.assign_numbered(id, 'g');
                descriptions.push((id, describe_grant(&grant.snapshot(self.node.now))));
            }
        }
        descriptions
    }
}

fn describe_change(ChangeOutput { effect, proposal, .. }: ChangeOutput) -> String {
    match (effect, proposal) {
        (ChangeEffect::Grant(grant), Some(_)) => format!("proposed a grant, which is {}", grant.status),
        (_, Some(_)) => "proposed".into(),
        (ChangeEffect::Policy { version }, None) => format!("policy {version}"),
        (_, None) => String::new(),
    }
}

fn describe_request(request: &Request) -> String {
    let mut text = request.status.to_string();
    if request.status == Status::Pending {
        text += &format!(" {}/{}", request.approvals_received(), request.verdict.terms.approvals);
    } else if request.status == Status::Consumed {
        // A mirror has no release of its own.
        if let Some(release) = &request.release {
            text += &format!(", outcome {}", release.outcome);
        }
    } else if let Some(resolution) = &request.resolution {
        text += &format!(" by {}", resolution.by);
    }

    if request.effective_mode == Mode::Simulate && request.status.is_open() {
        text += ", simulate";
    }
    if request.is_erased() {
        text += ", erased";
    }
    if let Some(origin) = request.origin() {
        let role = if origin.answerable { "asked" } else { "notified" };
        text += &format!(" ({role}; at home {})", origin.status);
    }
    if request.release.is_none()
        && let Some(reason) = request.resolution.as_ref().and_then(|resolution| resolution.reason.as_ref())
    {
        text += &format!(": {reason}");
    }
    text
}

fn describe_grant(grant: &GrantSnapshot) -> String {
    let mut text = format!("{} {}", grant.effect, grant.status);
    if grant.mode == Mode::Simulate {
        text += " simulate";
    }
    if let Some(max_amount) = grant.max_amount {
        text += &format!(" max_amount={max_amount}");
    }
    if grant.used_calls > 0 {
        text += &format!(" calls={}", grant.used_calls);
    }
    if grant.used_total > 0 {
        text += &format!(" total={}", grant.used_total);
    }
    text
}
