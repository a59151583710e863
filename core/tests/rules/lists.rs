//! What an inbox costs: rows read, however long the tenant's history.

use std::cell::Cell;

use bytes::Bytes;
use countersign_core::api::ListQuery;
use countersign_core::model::{Roster, Status};
use countersign_core::queries::approval::RequestReader;
use countersign_core::state::{Direction, KeyRange, MemorySource, Row, Source, View, table};
use countersign_core::{Result, TenantId};

use crate::stage::Stage;

struct Metered<'a>(&'a MemorySource, Cell<usize>);

impl Source for Metered<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.1.update(|read| read + 1);
        self.0.get(key)
    }

    fn scan(&self, range: &KeyRange, order: Direction, limit: usize) -> Result<Vec<Row>> {
        self.0.scan(range, order, limit).inspect(|rows| self.1.update(|read| read + 1 + rows.len()))
    }
}

/// The rows that the first page of `reader`'s inbox reads, and what it shows.
fn inbox(stage: &Stage, reader: &str) -> (usize, u64, Vec<u64>) {
    let metered = Metered(&stage.node.state, Cell::new(0));
    let (plain, view) = (stage.node.view(TenantId::DEFAULT), View::new(&metered, TenantId::DEFAULT));
    let reader = &plain.require(table::PRINCIPALS, &reader.parse().unwrap()).unwrap();
    let showing = RequestReader {
        view,
        tenant: &plain.tenant().unwrap(),
        roster: &Roster::default(),
        principal: reader,
    };
    let query = ListQuery { status: Some(Status::Pending), limit: Some(1), ..ListQuery::default() };
    let list = showing.list(&query).unwrap();
    (metered.1.get(), list.matched, list.counts.into_values().collect())
}

#[test]
fn the_first_page_of_an_inbox_costs_the_same_after_a_long_history() {
    let mut stage = Stage::default();
    let history = |times| {
        format!(
            "submit old by=busy action=read times={times}
submit old by=busy action=drop times={times}
submit old by=busy action=drop namespace=prod/eu times={times}"
        )
    };
    stage.play(
        r#"cast
add busy agent
add prod viewer namespaces='["prod/*"]'
policy 'rule = [{name = "r", action = "read", effect = "allow"}, {name = "d", action = "drop", effect = "deny"}]'
submit mine namespace=prod/eu times=2
submit mine namespace=dev action=drop"#,
    );
    stage.play(&history(1));
    let before = ["bot", "prod", "admin"].map(|reader| inbox(&stage, reader).0);
    stage.play(&history(100));
    assert_eq!(inbox(&stage, "bot"), (before[0], 2, vec![2, 0, 1, 0, 0, 0]));
    assert_eq!(inbox(&stage, "prod"), (before[1], 2, vec![2, 0, 101, 0, 0, 0]));
    assert_eq!(inbox(&stage, "admin"), (before[2], 2, vec![2, 101, 203, 0, 0, 0]));
}
