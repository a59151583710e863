//! The number of rows that a list reads must not grow with the tenant's history.

use countersign_core::TenantId;
use countersign_core::api::{ApprovalList, ListQuery};
use countersign_core::model::{Roster, Status};
use countersign_core::queries::approval::RequestReader;
use countersign_core::state::{Meter, View, WORK_PER_ROW};

use crate::runner::ScriptRunner;

const SETUP: &str = r#"setup
add busy agent
add prod viewer namespaces='["prod/*"]'
policy 'rule = [{name = "r", action = "read", effect = "allow"}, {name = "d", action = "drop", effect = "deny"}]'
submit mine namespace=prod/eu times=2
submit mine namespace=dev action=drop"#;

struct MeasuredList {
    list: ApprovalList,
    reads: usize,
}

fn first_pending_page(runner: &ScriptRunner, reader: &str) -> MeasuredList {
    let source = Meter::new(&runner.node.state);
    let uncounted = runner.node.view(TenantId::DEFAULT);
    let reader = RequestReader {
        view: View::new(&source, TenantId::DEFAULT),
        tenant: &uncounted.tenant().unwrap(),
        roster: &Roster::default(),
        principal: &uncounted.principal(&reader.parse().unwrap()).unwrap(),
    };

    let query = ListQuery { status: Some(Status::Pending), limit: Some(1), ..ListQuery::default() };
    let list = reader.list(&query).unwrap();
    MeasuredList { list, reads: source.work() / WORK_PER_ROW }
}

/// Has another agent submit three kinds of call that policy decides at once.
fn add_history(runner: &mut ScriptRunner, times: u32) {
    for call in ["action=read", "action=drop", "action=drop namespace=prod/eu"] {
        runner.run_lines(&format!("submit old by=busy {call} times={times}"));
    }
}

#[test]
fn the_first_page_of_pending_requests_costs_the_same_after_a_long_history() {
    // The counts are of pending, approved, denied, expired, cancelled and consumed requests.
    let readers =
        [("bot", [2, 0, 1, 0, 0, 0]), ("prod", [2, 0, 101, 0, 0, 0]), ("admin", [2, 101, 203, 0, 0, 0])];

    let mut runner = ScriptRunner::default();
    runner.run_lines(SETUP);
    add_history(&mut runner, 1);
    let reads_before = readers.map(|(reader, _)| first_pending_page(&runner, reader).reads);

    add_history(&mut runner, 100);
    for ((reader, counts), reads_before) in readers.into_iter().zip(reads_before) {
        let MeasuredList { list, reads } = first_pending_page(&runner, reader);
        assert!(reads <= reads_before + 1, "{reader}: {reads} rows after {reads_before}");
        assert_eq!(list.matched, 2, "{reader}");
        assert_eq!(Vec::from_iter(list.counts.into_values()), counts, "{reader}");
    }
}
