//! A stopped node's store is edited by someone who lacks the master key.

use std::collections::BTreeMap;

use countersign_actors::store::Store;
use countersign_core::approval::{Request, Status};
use countersign_core::identity::token::Token;
use countersign_core::state::{decode, encode, table};
use countersign_core::{Id, Json, TenantId};
use redb::{Database, ReadableTable as _, TableDefinition};
use serde_json::{Value, json};

use crate::harness::{Caller, Node, Port, text};

const SEAL_SIZE: usize = 16;

type Rows = BTreeMap<Vec<u8>, Vec<u8>>;

/// Lets `edit` change the rows of a stopped node. Gives them as it left them.
fn edit_store(node: &Node, edit: impl FnOnce(&mut Rows)) -> Rows {
    let database = Database::open(node.path("data").join(Store::file_name(0))).unwrap();
    let writing = database.begin_write().unwrap();
    let mut table = writing.open_table(TableDefinition::<&[u8], &[u8]>::new("countersign.rows")).unwrap();
    let rows = table.iter().unwrap().map(Result::unwrap);
    let mut rows: Rows = rows.map(|(key, value)| (key.value().to_vec(), value.value().to_vec())).collect();
    edit(&mut rows);
    table.retain(|_, _| false).unwrap();
    for (key, value) in &rows {
        table.insert(key.as_slice(), value.as_slice()).unwrap();
    }
    drop(table);
    writing.commit().unwrap();
    rows
}

/// A tenant with a request in each state that matters.
struct Victim {
    id: TenantId,
    admin: Caller,
    bot: Caller,
    pending: Value,
    approved: Value,
    /// These two are approved at the first stop, and closed at the second.
    consumed: Value,
    denied: Value,
}

fn id(request: &Value) -> Id {
    text(&request["id"]).parse().unwrap()
}

impl Victim {
    async fn new(node: &Node, name: &str) -> Self {
        let admin = node.admin().tenant(name, json!({})).await;
        let bot = admin.principal("bot", &["agent"]).await;
        let submit = async |action| bot.submit(json!({"action": action, "arguments": {"amount": 1}})).await;
        let (pending, approved) = (submit("pending").await, submit("approved").await);
        let (consumed, denied) = (submit("consumed").await, submit("denied").await);
        for request in [&approved, &consumed, &denied] {
            admin.approve(request).await.expect(200);
        }
        Self { id: Token::ApiKey.tenant(&admin.api_key), admin, bot, pending, approved, consumed, denied }
    }

    async fn close_two(&self) {
        self.bot.consume(&self.consumed, "first").await.expect(200);
        self.admin.decide(&self.denied, json!({"decision": "deny", "remember": "forever"})).await.expect(200);
    }

    fn open(&self, request: &Value) -> Vec<u8> {
        table::OPEN.key(self.id, &id(request)).to_vec()
    }

    fn read(&self, rows: &Rows, request: &Value) -> Request {
        let row = &rows[&self.open(request)];
        decode(&row[..row.len() - SEAL_SIZE]).unwrap()
    }

    /// Puts a closed request back as it was, seal and all.
    fn reopen(&self, rows: &mut Rows, earlier: &Rows, request: &Value) {
        rows.remove(table::CLOSED.key(self.id, &id(request)).as_slice()).unwrap();
        rows.insert(self.open(request), earlier[&self.open(request)].clone());
    }

    async fn is_closed(&self, edit: &str) {
        let refused = |answer: crate::harness::Answer| {
            assert_eq!((answer.status, answer.code()), (503, "integrity_failed"), "{edit}: {}", answer.text);
        };
        for request in [&self.approved, &self.consumed, &self.denied, &self.pending] {
            refused(self.bot.consume(request, "again").await);
        }
        refused(self.admin.approve(&self.pending).await);
        refused(self.bot.post("/approvals", json!({"action": "denied", "arguments": {"amount": 1}})).await);
        for filter in ["", "?status=pending", "?status=consumed", "?query=ffff", "?agent_id=nobody&limit=1"] {
            let list = self.admin.get(&format!("/approvals{filter}")).await.expect(200);
            assert_eq!(
                (&list["requests"], &list["integrity"]["ok"]),
                (&json!([]), &json!(false)),
                "{edit}{filter}"
            );
            assert!(text(&list["integrity"]["reasons"][0]).contains("behind the node's back"));
        }
    }
}

/// Gives a row another value under its old seal.
fn overwrite(rows: &mut Rows, key: &[u8], value: &impl serde::Serialize) {
    let row = rows.get_mut(key).unwrap();
    row.splice(..row.len() - SEAL_SIZE, encode(value));
}

fn remove_under(rows: &mut Rows, prefix: &[u8]) {
    assert!(rows.keys().any(|key| key.starts_with(prefix)));
    rows.retain(|key, _| !key.starts_with(prefix));
}

/// Takes the victim, the rows to edit, and the rows as they were at the first stop.
type Edit = fn(&Victim, &mut Rows, &Rows);

const EDITS: [(&str, Edit); 10] = [
    ("flip-a-status", |victim, rows, _| {
        let mut request = victim.read(rows, &victim.pending);
        request.status = Status::Approved;
        overwrite(rows, &victim.open(&victim.pending), &request);
    }),
    ("add-a-vote", |victim, rows, _| {
        let mut request = victim.read(rows, &victim.pending);
        request.votes = victim.read(rows, &victim.approved).votes;
        overwrite(rows, &victim.open(&victim.pending), &request);
    }),
    ("change-arguments", |victim, rows, _| {
        let larger = Json::of(&json!({"amount": 9})).unwrap();
        overwrite(rows, &table::ARGUMENTS.key(victim.id, &id(&victim.approved)), &larger);
    }),
    ("copy-an-approval", |victim, rows, _| {
        rows.insert(victim.open(&victim.pending), rows[&victim.open(&victim.approved)].clone());
    }),
    ("delete-a-denial", |victim, rows, earlier| victim.reopen(rows, earlier, &victim.denied)),
    ("delete-a-remembered-denial", |victim, rows, _| {
        remove_under(rows, &table::GRANTS.prefix(victim.id, &()));
        remove_under(rows, &table::STANDING.prefix(victim.id, &()));
    }),
    ("undo-a-consume", |victim, rows, earlier| victim.reopen(rows, earlier, &victim.consumed)),
    ("roll-back-every-row", |victim, rows, earlier| {
        remove_under(rows, &victim.id.0);
        rows.extend(earlier.clone().into_iter().filter(|(key, _)| key.starts_with(&victim.id.0)));
    }),
    ("delete-a-log-entry", |victim, rows, _| remove_under(rows, &table::AUDIT.key(victim.id, &5))),
    ("swap-log-entries", |victim, rows, _| {
        let [first, second] = [5, 6].map(|index| table::AUDIT.key(victim.id, &index).to_vec());
        let was_second = rows.insert(second, rows[&first].clone()).unwrap();
        rows.insert(first, was_second);
    }),
];

#[tokio::test]
async fn each_edit_closes_its_own_tenant_and_no_other() {
    let mut node = Node::start().await;
    let mut victims = Vec::new();
    for name in EDITS.iter().map(|(name, _)| *name).chain(["untouched"]) {
        victims.push(Victim::new(&node, name).await);
    }
    node.stop().await;
    let earlier = edit_store(&node, |_| {});
    node.resume().await;
    for victim in &victims {
        victim.close_two().await;
    }
    node.stop().await;
    edit_store(&node, |rows| {
        EDITS.iter().zip(&victims).for_each(|((_, edit), victim)| edit(victim, rows, &earlier))
    });

    let untouched = victims.pop().unwrap();
    // A restart must not clear the failure.
    for attempt in [&untouched.approved, &untouched.pending] {
        node.resume().await;
        for ((name, _), victim) in EDITS.iter().zip(&victims) {
            victim.is_closed(name).await;
            // The log can still be read for the investigation, as far as it is whole.
            let whole = !name.contains("log-entr");
            assert_eq!(victim.admin.get("/audit").await.status, if whole { 200 } else { 503 }, "{name}");
        }
        if attempt == &untouched.pending {
            untouched.admin.approve(attempt).await.expect(200);
        }
        untouched.bot.consume(attempt, "first").await.expect(200);
        assert_eq!(untouched.admin.get("/approvals").await.expect(200)["integrity"]["ok"], true);
        node.stop().await;
    }
    assert!(node.log().contains("integrity failure"));
}

#[tokio::test]
async fn a_delivery_whose_channel_was_edited_is_blocked() {
    let (mut node, port) = (Node::start_with("allow_networks = ['127.0.0.1/32']\n").await, Port::reserve());
    let admin = node.admin().tenant("acme", json!({})).await;
    admin.put("/webhooks/ops", json!({"url": format!("http://{}/", port.address())})).await.expect(201);
    admin.submit(json!({"action": "deploy"})).await;
    node.stop().await;
    let key = table::WEBHOOKS.key(Token::ApiKey.tenant(&admin.api_key), &"ops".parse().unwrap());
    edit_store(&node, |rows| rows.get_mut(key.as_slice()).unwrap()[3] ^= 1);
    let listener = std::net::TcpListener::bind(port.address()).unwrap();
    node.resume().await;

    let blocked = admin.get("/deliveries?state=blocked").await.expect(200);
    assert_eq!(blocked["deliveries"][0]["event"], "APPROVAL_REQUEST_CREATED", "{blocked}");
    let retry = format!("/deliveries/{}/retry", text(&blocked["deliveries"][0]["id"]));
    admin.post(&retry, json!({})).await.refused(503, "integrity_failed");
    admin.post("/webhooks/ops/test", json!({})).await.refused(503, "integrity_failed");
    node.stop().await;
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[tokio::test]
async fn a_damaged_tenant_is_never_copied_and_its_deletion_leaves_the_store_sound() {
    let mut node = Node::start_with("cluster.shards = 2").await;
    let owner = node.admin().tenant("acme", json!({"shard": 0})).await;
    let request = owner.submit(json!({"action": "refund"})).await;
    let back_up = |node: &Node| {
        let output = node.command().args(["backup", "backup", "--config", "config.toml"]).output().unwrap();
        (output, std::fs::read(node.path("backup")).unwrap())
    };
    let (_, good) = back_up(&node);
    node.stop().await;
    let key = table::OPEN.key(Token::ApiKey.tenant(&owner.api_key), &id(&request));
    edit_store(&node, |rows| rows.get_mut(key.as_slice()).unwrap()[0] ^= 1);
    node.resume().await;

    let (backup, kept) = back_up(&node);
    assert!(kept == good, "the last good backup was replaced");
    assert!(String::from_utf8_lossy(&backup.stdout).contains("backup.partial-"), "{backup:?}");
    let listed = node.admin().get("/tenants/acme").await.expect(200);
    assert_eq!(listed["id"], Token::ApiKey.tenant(&owner.api_key).to_string());
    assert!(listed["error"].as_str().unwrap().contains("behind the node's back"), "{listed}");
    assert!(
        !backup.status.success() && String::from_utf8_lossy(&backup.stderr).contains("not in it: acme"),
        "{backup:?}"
    );
    node.admin().put("/tenants/acme", json!({"shard": 1})).await.expect(202);
    node.admin().delete("/tenants/acme").await.expect(204);
    node.stop().await;
    let rows = edit_store(&node, |_| {});
    assert_eq!(rows.keys().filter(|row| row[..8] == key[..8]).count(), 1, "only its placement is left");

    node.resume().await;
    owner.get("/me").await.refused(401, "unauthenticated");
    let metrics = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
        .get(format!("{}/metrics", node.url));
    let metrics = crate::harness::Answer::of(metrics.bearer_auth(&node.admin().api_key)).await.text;
    assert!(
        metrics
            .lines()
            .filter(|line| line.starts_with("countersign_tenant_integrity_failed"))
            .all(|line| line.ends_with(" 0"))
    );
    node.stop().await;
    assert_eq!(node.log().matches("integrity failure").count(), 1);
}
