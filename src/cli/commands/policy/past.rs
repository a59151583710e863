//! `countersign policy history` and `replay`, which look at past policies and past calls.

use anyhow::Result;
use countersign_core::Timestamp;
use countersign_core::api::{ChangedVerdict, PolicyHistoryQuery, ReplayQuery};

use super::describe_verdict;
use super::preview::describe_request;
use crate::cli::GlobalOptions;
use crate::cli::output::{print_json, print_line};
use crate::cli::table::{Table, or_dash};

pub async fn history(options: &GlobalOptions) -> Result<()> {
    let client = options.user_client()?;
    let mut query = PolicyHistoryQuery::default();
    let mut versions = Vec::new();
    loop {
        let page = client.list_policy_history(&query).await?;
        options.print(&page, |_| Ok(()))?;
        query.cursor = page.next;
        versions.extend(page.value.versions);
        if query.cursor.is_none() {
            break;
        }
    }
    if options.json {
        return Ok(());
    }

    let rows = versions.into_iter().map(|set| {
        [
            set.version.to_string(),
            set.at.to_string(),
            or_dash(set.by),
            or_dash(set.proposal),
            set.digest.to_string(),
        ]
    });
    Table::new(["VERSION", "SET AT", "BY", "PROPOSAL", "DIGEST"], rows).print("policy has been set")
}

pub async fn replay(options: &GlobalOptions, policy: String, since: Option<Timestamp>) -> Result<()> {
    let client = options.user_client()?;
    let mut query = ReplayQuery { since, cursor: None };
    let mut judged = 0;
    let mut changed = 0;
    let mut erased = 0;
    loop {
        let page = client.replay_policy(policy.clone(), &query).await?;
        if options.json {
            print_json(&page.text)?;
        } else {
            page.changes.iter().try_for_each(print_change)?;
        }
        judged += page.judged;
        changed += page.changes.len();
        erased += page.erased;
        query.cursor = page.next;
        if query.cursor.is_none() {
            break;
        }
    }

    options.print_message(format_args!("{changed} of {judged} calls would have gone otherwise."))?;
    if erased > 0 {
        options.print_message(format_args!("Calls that are erased, and so were not judged: {erased}."))?;
    }
    Ok(())
}

fn print_change(ChangedVerdict { request, before, after }: &ChangedVerdict) -> Result<()> {
    print_line(format_args!("{}  {}", request.created_at, describe_request(request)))?;
    print_line(format_args!("  was:      {}", describe_verdict(before)))?;
    print_line(format_args!("  would be: {}", describe_verdict(after)))
}
