//! Checks a history against the gate's promises.
//!
//! The checks do not know how the history was produced, so they apply to simulated nodes and to real
//! processes alike.

mod audit_log;
mod linearizability;
mod model;
mod stream;

use anyhow::Result;

use crate::history::History;

/// Returns every violation in `history`, each in the form `check: what happened`.
pub fn violations(history: &History) -> Vec<String> {
    let mut violations = history.invalid_replies.clone();

    for (index, tenant) in history.tenants.iter().enumerate() {
        let mut report = |check: &str, result: Result<()>| {
            if let Err(error) = result {
                violations.push(format!("{check}: tenant {}: {error}", tenant.name));
            }
        };

        for request in &tenant.requests {
            let result = linearizability::check(request, &tenant.admin_operations, history.first_clock_leap);
            report("linearizable", result);
        }

        // The remaining checks compare against the audit log, so they need one that all nodes agree on.
        let entries = match audit_log::agreed_entries(tenant) {
            Ok(entries) => entries,
            Err(error) => {
                report("replicas agree", Err(error));
                continue;
            }
        };
        report("authority", audit_log::check_authority(tenant));
        report("at most once", audit_log::check_released_at_most_once(tenant, &entries));
        report("nothing lost", audit_log::check_nothing_lost(tenant, &entries));
        report("sealed off", audit_log::check_only_own_requests(tenant, &entries));
        report("caps", audit_log::check_grant_limits(tenant, &entries));

        // Only the first tenant has a peer.
        if index == 0 {
            report("mirrors", audit_log::check_mirrors(&history.mirrored, &entries));
        }

        let feed = stream::expected_feed(&entries);
        for subscriber in &tenant.subscribers {
            report("stream", stream::check(subscriber, &feed, &tenant.markers));
        }
    }
    violations
}
