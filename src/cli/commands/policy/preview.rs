//! Says what a new policy would do to the open requests and the grants, before anyone signs it.

use countersign::client::{self, Client};
use countersign_core::api::{Approval, PolicyPreview, RequestLine};
use countersign_core::model::POLICY_PROPOSAL_ACTION;
use serde::Deserialize;

/// A line for each kind of effect, followed by its examples. This is empty if the policy changes nothing at once.
pub fn describe_effects(preview: &PolicyPreview) -> Vec<String> {
    let mut lines = Vec::new();
    for (verb, kind, affected) in [
        ("approve", "pending requests", &preview.approves),
        ("deny for good", "open requests", &preview.denies),
        ("hold, because a condition fails on them,", "open requests", &preview.holds),
        ("return to pending", "approved requests", &preview.reopens),
        ("cancel", "proposals", &preview.cancels),
    ] {
        if affected.count > 0 {
            lines.push(format!("This policy would {verb} {} of the {kind}:", affected.count));
            lines.extend(affected.examples.iter().map(|request| format!("  {}", describe_request(request))));
        }
        if affected.count > affected.examples.len() as u64 {
            lines.push(format!("  and {} more", affected.count - affected.examples.len() as u64));
        }
    }
    for (rule, count) in &preview.ends_grants {
        lines.push(format!(
            "This policy would end {count} of the grants and remembered approvals, under the rule {rule}."
        ));
    }
    if preview.unjudged > 0 {
        lines.push(format!(
            "There was no time to judge {} of the open requests, which may change too.",
            preview.unjudged
        ));
    }
    lines
}

pub fn describe_failure(error: &client::Error) -> String {
    format!("What this policy would do cannot be shown: {error}")
}

pub fn describe_request(RequestLine { id, action, description, .. }: &RequestLine) -> String {
    format!("{id}  {action}  {}", description.as_deref().unwrap_or_default()).trim_end().to_owned()
}

/// What passing `request` would do, if it proposes a policy.
pub async fn describe_proposed_effects(client: &Client, request: &Approval) -> Vec<String> {
    #[derive(Deserialize)]
    struct Arguments {
        after: String,
    }
    let arguments = request.arguments.as_ref().filter(|_| request.action.as_str() == POLICY_PROPOSAL_ACTION);
    let Some(Ok(Arguments { after })) = arguments.map(|arguments| serde_json::from_str(arguments.as_str()))
    else {
        return Vec::new();
    };

    match client.preview_policy(after).await {
        Ok(preview) => {
            let warnings = preview.warnings.iter().map(|warning| format!("Warning: {warning}."));
            warnings.chain(describe_effects(&preview)).collect()
        }
        Err(error) => vec![describe_failure(&error)],
    }
}
