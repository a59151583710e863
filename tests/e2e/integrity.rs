//! Someone edits the state file of a stopped node, and cannot make valid MACs.
//!
//! These tests edit beneath the encryption of the pages, which gives them more control than anyone without
//! the master key would have.
//!
//! Each row ends with a MAC, and a multiset hash covers all the rows of each tenant. The node must therefore
//! notice any changed, moved, deleted or restored row, and stop serving that tenant alone.

use std::io::ErrorKind;
use std::net::TcpListener;

use countersign_core::base::encoding::{Encodable, decode, encode};
use countersign_core::base::token::TokenKind;
use countersign_core::model::{Request, Status};
use countersign_core::state::table;
use countersign_core::{Id, Json, TenantId};
use serde_json::{Value, json};

use crate::harness::*;

const MAC_SIZE: usize = 16;

/// Replaces a row's value, and keeps its old MAC.
fn overwrite(rows: &mut Rows, key: &[u8], value: &impl Encodable) {
    let row = rows.get_mut(key).unwrap();
    row.splice(..row.len() - MAC_SIZE, encode(value));
}

fn remove_with_prefix(rows: &mut Rows, prefix: &[u8]) {
    assert!(rows.keys().any(|key| key.starts_with(prefix)));
    rows.retain(|key, _| !key.starts_with(prefix));
}

fn tenant_id(client: &ApiClient) -> TenantId {
    TokenKind::ApiKey.tenant_of(&client.api_key)
}

fn request_id(request: &Value) -> Id {
    id_of(request).parse().unwrap()
}

/// A tenant with a request in each relevant state.
struct TestTenant {
    id: TenantId,
    admin: ApiClient,
    bot: ApiClient,
    pending: Value,
    approved: Value,
    /// This request is only approved until [`TestTenant::consume_and_deny`] is called.
    consumed: Value,
    /// This request is also approved until then.
    denied: Value,
}

impl TestTenant {
    async fn create(node: &Node, name: &str) -> Self {
        let admin = node.admin().create_tenant(name, json!({})).await;
        let bot = admin.create_principal("bot", "agent").await;
        let submit = async |action| bot.submit(json!({"action": action, "arguments": {"amount": 1}})).await;

        let pending = submit("pending").await;
        let approved = submit("approved").await;
        let consumed = submit("consumed").await;
        let denied = submit("denied").await;
        for request in [&approved, &consumed, &denied] {
            admin.approve(request).await.expect(200);
        }
        Self { id: tenant_id(&admin), admin, bot, pending, approved, consumed, denied }
    }

    async fn consume_and_deny(&self) {
        self.bot.consume(&self.consumed, "first").await.expect(200);
        self.admin.vote(&self.denied, json!({"decision": "deny", "remember": "forever"})).await.expect(200);
    }

    /// The key of a request's row in the table of open requests.
    fn open_key(&self, request: &Value) -> Vec<u8> {
        table::OPEN.key(self.id, &request_id(request)).to_vec()
    }

    fn decode_open(&self, rows: &Rows, request: &Value) -> Request {
        let row = &rows[&self.open_key(request)];
        decode(&row[..row.len() - MAC_SIZE]).unwrap()
    }

    /// Replaces a closed request with its earlier open row, whose MAC is valid.
    fn reopen(&self, rows: &mut Rows, earlier: &Rows, request: &Value) {
        rows.remove(table::CLOSED.key(self.id, &request_id(request)).as_slice()).unwrap();
        rows.insert(self.open_key(request), earlier[&self.open_key(request)].clone());
    }

    async fn assert_fails_closed(&self, edit_name: &str) {
        let mut replies = Vec::new();
        for request in [&self.approved, &self.consumed, &self.denied, &self.pending] {
            replies.push(self.bot.consume(request, "again").await);
        }
        replies.push(self.admin.approve(&self.pending).await);
        replies
            .push(self.bot.post("/approvals", json!({"action": "denied", "arguments": {"amount": 1}})).await);
        for reply in replies {
            assert_eq!(
                (reply.status, reply.code()),
                (503, "integrity_failed"),
                "{edit_name}: {}",
                reply.text
            );
        }

        for query in ["", "?status=pending", "?status=consumed", "?query=ffff", "?agent_id=nobody&limit=1"] {
            let list = self.admin.get(&format!("/approvals{query}")).await.expect(200);
            assert_eq!(list["requests"], json!([]), "{edit_name}{query}");
            assert_eq!(list["integrity"]["ok"], false, "{edit_name}{query}");
            assert_contains(&string(&list["integrity"]["reasons"][0]), "behind the node's back");
        }
    }
}

struct Edit {
    name: &'static str,
    damages_audit_log: bool,
    /// `earlier` has the rows from before [`TestTenant::consume_and_deny`].
    apply: fn(tenant: &TestTenant, rows: &mut Rows, earlier: &Rows),
}

const EDITS: [Edit; 10] = [
    Edit {
        name: "flip-a-status",
        damages_audit_log: false,
        apply: |tenant, rows, _| {
            let mut request = tenant.decode_open(rows, &tenant.pending);
            request.status = Status::Approved;
            overwrite(rows, &tenant.open_key(&tenant.pending), &request);
        },
    },
    Edit {
        name: "add-a-vote",
        damages_audit_log: false,
        apply: |tenant, rows, _| {
            let mut request = tenant.decode_open(rows, &tenant.pending);
            request.votes = tenant.decode_open(rows, &tenant.approved).votes;
            overwrite(rows, &tenant.open_key(&tenant.pending), &request);
        },
    },
    Edit {
        name: "change-arguments",
        damages_audit_log: false,
        apply: |tenant, rows, _| {
            let key = table::ARGUMENTS.key(tenant.id, &request_id(&tenant.approved));
            overwrite(rows, &key, &Json::of(&json!({"amount": 9})).unwrap());
        },
    },
    Edit {
        name: "copy-an-approval",
        damages_audit_log: false,
        apply: |tenant, rows, _| {
            let approved_row = rows[&tenant.open_key(&tenant.approved)].clone();
            rows.insert(tenant.open_key(&tenant.pending), approved_row);
        },
    },
    Edit {
        name: "delete-a-denial",
        damages_audit_log: false,
        apply: |tenant, rows, earlier| tenant.reopen(rows, earlier, &tenant.denied),
    },
    Edit {
        name: "delete-a-remembered-denial",
        damages_audit_log: false,
        apply: |tenant, rows, _| {
            remove_with_prefix(rows, &table::GRANTS.prefix(tenant.id, &()));
            remove_with_prefix(rows, &table::LIVE_GRANTS.prefix(tenant.id, &()));
        },
    },
    Edit {
        name: "undo-a-consume",
        damages_audit_log: false,
        apply: |tenant, rows, earlier| tenant.reopen(rows, earlier, &tenant.consumed),
    },
    Edit {
        name: "roll-back-every-row",
        damages_audit_log: false,
        apply: |tenant, rows, earlier| {
            remove_with_prefix(rows, &tenant.id.0);
            rows.extend(earlier.clone().into_iter().filter(|(key, _)| key.starts_with(&tenant.id.0)));
        },
    },
    Edit {
        name: "delete-a-log-entry",
        damages_audit_log: true,
        apply: |tenant, rows, _| remove_with_prefix(rows, &table::AUDIT.key(tenant.id, &5)),
    },
    Edit {
        name: "swap-log-entries",
        damages_audit_log: true,
        apply: |tenant, rows, _| {
            let first_key = table::AUDIT.key(tenant.id, &5).to_vec();
            let second_key = table::AUDIT.key(tenant.id, &6).to_vec();
            let second_row = rows.insert(second_key, rows[&first_key].clone()).unwrap();
            rows.insert(first_key, second_row);
        },
    },
];

#[tokio::test]
async fn each_edit_stops_its_own_tenant_and_no_other() {
    let mut node = Node::start().await;
    let mut edited = Vec::new();
    for edit in &EDITS {
        edited.push(TestTenant::create(&node, edit.name).await);
    }
    let untouched = TestTenant::create(&node, "untouched").await;
    node.stop().await;
    let earlier = read_rows(&node);

    node.spawn_and_wait().await;
    for tenant in edited.iter().chain([&untouched]) {
        tenant.consume_and_deny().await;
    }
    node.stop().await;
    edit_rows(&node, |rows| {
        for (edit, tenant) in EDITS.iter().zip(&edited) {
            (edit.apply)(tenant, rows, &earlier);
        }
    });

    let assert_only_edited_tenants_fail = async || {
        for (edit, tenant) in EDITS.iter().zip(&edited) {
            tenant.assert_fails_closed(edit.name).await;
            // An intact audit log stays readable, for the investigation.
            let expected = if edit.damages_audit_log { 503 } else { 200 };
            assert_eq!(tenant.admin.get("/audit").await.status, expected, "{}", edit.name);
        }
        assert_eq!(untouched.admin.get("/approvals").await.expect(200)["integrity"]["ok"], true);
    };
    node.spawn_and_wait().await;
    assert_only_edited_tenants_fail().await;
    untouched.bot.consume(&untouched.approved, "first").await.expect(200);

    // A restart does not clear the failures.
    node.restart().await;
    assert_only_edited_tenants_fail().await;
    untouched.admin.approve(&untouched.pending).await.expect(200);
    untouched.bot.consume(&untouched.pending, "first").await.expect(200);

    node.stop().await;
    assert_contains(&node.log(), "integrity failure");
}

#[tokio::test]
async fn nothing_is_sent_to_a_webhook_whose_row_was_edited() {
    let mut node = Node::start_with(ALLOW_LOOPBACK).await;
    let port = Port::reserve();
    let admin = node.admin().create_tenant("acme", json!({})).await;
    admin.put("/webhooks/ops", json!({"url": format!("{}/", port.url())})).await.expect(201);
    admin.submit(deploy()).await;
    node.stop().await;

    let key = table::WEBHOOKS.key(tenant_id(&admin), &"ops".parse().unwrap());
    edit_rows(&node, |rows| rows.get_mut(key.as_slice()).unwrap()[3] ^= 1);
    let listener = TcpListener::bind(port.address()).unwrap();
    node.spawn_and_wait().await;

    let blocked = &admin.get("/deliveries?state=blocked").await.expect(200)["deliveries"][0];
    assert_eq!(blocked["event"], "APPROVAL_REQUEST_CREATED", "{blocked}");
    let retry_path = format!("/deliveries/{}/retry", id_of(blocked));
    admin.post(&retry_path, json!({})).await.expect_error(503, "integrity_failed");
    admin.post("/webhooks/ops/test", json!({})).await.expect_error(503, "integrity_failed");

    node.stop().await;
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

/// Restarts a node with one bit flipped in the row of an open request.
async fn restart_with_damaged_request(node: &mut Node, owner: &ApiClient, request: &Value) {
    node.stop().await;
    let key = table::OPEN.key(tenant_id(owner), &request_id(request));
    edit_rows(node, |rows| rows.get_mut(key.as_slice()).unwrap()[0] ^= 1);
    node.spawn_and_wait().await;
}

#[tokio::test]
async fn a_backup_that_omits_a_damaged_tenant_fails_and_keeps_the_earlier_backup() {
    let mut node = Node::start_with("cluster.shards = 2").await;
    let owner = node.admin().create_tenant("acme", json!({"shard": 0})).await;
    let request = owner.submit(deploy()).await;
    node.run_with_config("backup backup").await.expect_success();
    let earlier_backup = node.read("backup");
    restart_with_damaged_request(&mut node, &owner, &request).await;

    let finished = node.run_with_config("backup backup").await;

    assert_contains(&finished.stdout, "backup.partial-");
    assert_contains(&finished.expect_failure(), "not in it: acme");
    assert!(node.read("backup") == earlier_backup, "the last complete backup was replaced");
}

#[tokio::test]
async fn deleting_a_damaged_tenant_leaves_an_intact_store_even_during_a_move() {
    let mut node = Node::start_with("cluster.shards = 2").await;
    let admin = node.admin();
    let owner = admin.create_tenant("acme", json!({"shard": 0})).await;
    let request = owner.submit(deploy()).await;
    restart_with_damaged_request(&mut node, &owner, &request).await;

    let tenant = admin.get("/tenants/acme").await.expect(200);
    assert_eq!(tenant["id"], tenant_id(&owner).to_string());
    assert_contains(&string(&tenant["error"]), "behind the node's back");

    admin.put("/tenants/acme", json!({"shard": 1})).await.expect(202);
    admin.delete("/tenants/acme").await.expect(204);
    node.stop().await;
    let remaining_rows = read_rows(&node).into_keys().filter(|key| key.starts_with(&tenant_id(&owner).0));
    assert_eq!(remaining_rows.count(), 1, "only the row that marks the tenant as gone should be left");

    node.spawn_and_wait().await;
    owner.get("/me").await.expect_error(401, "unauthenticated");
    let metrics = admin.metrics().await.text;
    let failures: Vec<_> =
        metrics.lines().filter(|line| line.starts_with("countersign_tenant_integrity_failed")).collect();
    assert_eq!(failures, [r#"countersign_tenant_integrity_failed{tenant="default"} 0"#]);
    node.stop().await;
    assert_eq!(node.log().matches("integrity failure").count(), 1);
}
