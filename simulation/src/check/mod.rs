//! The promises, as checks on a history. They know nothing of how it was made, so the same ones
//! judge simulated nodes and real processes.

mod linear;
mod log;
mod stream;

use crate::history::History;

/// Every promise that `history` breaks, each as `check: what happened`.
pub fn violations(history: &History) -> Vec<String> {
    let mut found = history.wrongs.clone();
    for (at, tenant) in history.tenants.iter().enumerate() {
        let mut blame = |check: &str, result: Result<(), String>| {
            found.extend(result.err().map(|fault| format!("{check}: tenant {}: {fault}", tenant.name)));
        };
        for story in &tenant.stories {
            blame("linearizable", linear::check(story, &tenant.changes, history.leapt));
        }
        let entries = match log::entries(tenant) {
            Ok(entries) => entries,
            Err(fault) => {
                blame("replicas agree", Err(fault));
                continue;
            }
        };
        blame("authority", log::authority(tenant));
        blame("at most once", log::released_once(tenant, &entries));
        blame("nothing lost", log::holds_what_was_acknowledged(tenant, &entries));
        blame("sealed off", log::holds_only_its_own(tenant, &entries));
        blame("caps", log::within_caps(tenant, &entries));
        if at == 0 {
            blame("mirrors", log::accounts_for_mirrors(&history.mirrored, &entries));
        }
        let feed = stream::feed_of(&entries);
        for heard in &tenant.subscribers {
            blame("stream", stream::check(heard, &feed, tenant.markers));
        }
    }
    found
}
