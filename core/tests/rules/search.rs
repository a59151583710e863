//! A search of the history finds exactly what a full scan would, and each page does bounded work.

use std::sync::LazyLock;

use countersign_core::api::{ApprovalList, ListQuery};
use countersign_core::model::{Request, Roster, Status};
use countersign_core::queries::approval::RequestReader;
use countersign_core::state::{MemorySource, Meter, View, WORK_PER_ROW, table};
use countersign_core::{Id, TenantId};
use serde_json::{Value, json};

use crate::runner::ScriptRunner;

/// A tenant with 12,000 requests that policy denied, between which a few others are spread. Some of those were
/// closed only after the index had passed them, and some are still open.
static HISTORY: LazyLock<MemorySource> = LazyLock::new(|| {
    let mut runner = ScriptRunner::default();
    runner.run_lines("setup\nadd rare agent\nadd idle agent\npolicy 'rule = [{name = \"d\", action = \"drop\", effect = \"deny\"}]'");
    runner.repeat(12, |n| {
        format!(
            "submit early{n} by=rare correlation_id=c{n} arguments='\"needle{n}\"'\ncancel early{n} by=rare
submit late{n} by=rare\nsubmit old action=drop times=1000\nwait 1s\nupkeep"
        )
    });
    runner.repeat(6, |n| format!("deny late{} by=approver2", 2 * n));
    runner.run_lines("upkeep");
    runner.node.state
});

fn view() -> View<'static> {
    View::new(&*HISTORY, TenantId::DEFAULT)
}

/// One page, and the number of rows that it read.
fn page(reader: &str, query: &ListQuery) -> (ApprovalList, usize) {
    let meter = Meter::new(&*HISTORY);
    let reader = RequestReader {
        view: View::new(&meter, TenantId::DEFAULT),
        tenant: &view().tenant().unwrap(),
        roster: &Roster::default(),
        principal: &view().principal(&reader.parse().unwrap()).unwrap(),
    };
    (reader.list(query).unwrap(), meter.work() / WORK_PER_ROW)
}

fn query(fields: &Value) -> ListQuery {
    serde_json::from_value(fields.clone()).unwrap()
}

fn ids_where(is_wanted: impl Fn(&Request) -> bool) -> Vec<Id> {
    let requests = view().rows(table::OPEN).values().chain(view().rows(table::CLOSED).values());
    let mut ids: Vec<_> = requests.map(Result::unwrap).filter(is_wanted).map(|request| request.id).collect();
    ids.sort();
    ids
}

#[test]
fn following_the_cursor_finds_every_match_once_in_either_order() {
    let of_rare = ids_where(|request| request.agent_id.as_str() == "rare");
    let cases = [
        ("admin", json!({"agent_id": "rare"}), of_rare.clone()),
        ("rare", json!({}), of_rare.clone()),
        ("admin", json!({"voter": "approver2"}), ids_where(|request| !request.votes.is_empty())),
        ("admin", json!({"status": "cancelled"}), ids_where(|request| request.status == Status::Cancelled)),
        ("admin", json!({"text": "NEEDLE"}), ids_where(|request| request.correlation_id.is_some())),
        ("admin", json!({"query": of_rare[0].to_string()[9..]}), vec![of_rare[0]]),
        ("admin", json!({"query": of_rare[5]}), vec![of_rare[5]]),
    ];
    for (reader, fields, mut expected) in cases {
        assert!(!expected.is_empty(), "{fields}");
        for order in ["oldest", "newest"] {
            let mut query = ListQuery { order: order.parse().ok(), limit: Some(5), ..query(&fields) };
            let mut found = Vec::new();
            loop {
                let (list, rows) = page(reader, &query);
                assert!(rows < 25_000, "{fields}: {rows}");
                found.extend(list.requests.iter().map(|request| request.id));
                query.cursor = list.next;
                if list.next.is_none() {
                    break;
                }
            }
            assert_eq!(found, expected, "{fields} {order}");
            expected.reverse();
        }
    }
}

#[test]
fn a_selective_filter_reads_only_the_blocks_that_can_match() {
    let newest = view().rows(table::CLOSED).values().last().unwrap().unwrap();
    let cases = [
        ("admin", json!({"status": "expired"}), 0),
        ("admin", json!({"correlation_id": "c3"}), 1),
        ("admin", json!({"action": "unknown"}), 0),
        ("admin", json!({"query": newest.id}), 1),
        ("admin", json!({"created_after": newest.created_at.plus_seconds(1)}), 0),
        ("idle", json!({}), 0),
    ];
    for (reader, fields, count) in cases {
        let (list, rows) = page(reader, &query(&fields));
        assert_eq!((list.requests.len(), list.next), (count, None), "{fields}");
        assert!(rows < 1500, "{fields}: {rows}");
    }
}

#[test]
fn a_search_that_pauses_says_how_far_it_has_come() {
    let (list, _) = page("admin", &query(&json!({"text": "needle0"})));
    assert!(list.requests.is_empty() && list.truncated && !list.matched_exact);
    assert!(list.searched_to.is_some());
    assert!(view().find_request(list.next.unwrap()).unwrap().is_none(), "the cursor reveals an id");
}
