//! Evidence for auditors: the bundle of one request, exports of a period and as CSV, and the role that reads them.

use serde_json::{Value, json};

use crate::harness::*;

/// A refund that two people approved on their own devices, in a tenant whose key was rotated in between.
struct Released {
    node: Node,
    request: Value,
    first_key: String,
}

impl Released {
    async fn start() -> Self {
        let Fixture { node, admin, bot, .. } = Fixture::start().await;
        let first_key = admin.tenant_public_key().await;
        admin.set_policy(TWO_VOTES_POLICY).await;
        let devices = [admin.enrol_device("admin").await, admin.enrol_device("approver1").await];
        admin.post_signed("/identity/rotate", json!({})).await.expect(200);
        bot.submit(json!({"action": "unrelated"})).await;

        let request = bot
            .submit(json!({"action": "refund", "arguments": {"amount": 500}, "context": {"shop": "eu"}}))
            .await;
        for device in devices {
            device.approve(&request).await.expect(200);
        }
        bot.consume(&request, "first").await.expect(200);
        Self { node, request, first_key }
    }
}

async fn bundle_of(node: &Node, request: &Value) -> String {
    node.run_as(&node.admin(), &format!("audit bundle {}", id_of(request))).await.expect_success()
}

async fn verify(home: &Node, bundle: &str, key: &str) -> Finished {
    home.write("bundle.json", bundle);
    home.run(&format!("audit verify-bundle bundle.json --public-key={key}")).await
}

#[tokio::test]
async fn a_bundle_says_offline_who_approved_what_and_what_it_cannot_show() {
    let Released { mut node, request, first_key } = Released::start().await;
    let bundle = bundle_of(&node, &request).await;
    let current_key = node.admin().tenant_public_key().await;
    node.stop().await;

    assert!(!bundle.contains("unrelated") && bundle.len() < 20_000, "{bundle}");
    let reformatted = saved_on_windows(
        &serde_json::to_string_pretty(&serde_json::from_str::<Value>(&bundle).unwrap()).unwrap(),
    );
    for (bundle, key) in [(&bundle, &first_key), (&reformatted, &current_key)] {
        let words = verify(&node, bundle, key).await.expect_success();
        for expected in [
            "\"amount\":500",
            "admin approved it, with a signature that verifies",
            "approver1 approved it",
            "It was released, on the approvals of admin, approver1, where 2 were required",
            "This bundle cannot show",
        ] {
            assert_contains(&words, expected);
        }
    }
    verify(&node, &bundle, &random_public_key().to_string()).await.expect_exit(1, "does not verify");
}

/// Every way to change one value in `value`, or to leave one out.
fn variations(value: &Value) -> Vec<Value> {
    match value {
        Value::Object(members) => {
            let mut all = vec![merged(value, json!({"added": 1}))];
            for (name, member) in members {
                let mut without = members.clone();
                without.remove(name);
                all.push(without.into());
                all.extend(
                    variations(member).into_iter().map(|changed| merged(value, json!({name: changed}))),
                );
            }
            all
        }
        Value::Array(items) => {
            let mut all = Vec::new();
            for (position, item) in items.iter().enumerate() {
                let replace_with =
                    |new: &[Value]| Value::from([&items[..position], new, &items[position + 1..]].concat());
                all.extend([replace_with(&[]), replace_with(&[item.clone(), item.clone()])]);
                all.extend(variations(item).into_iter().map(|changed| replace_with(&[changed])));
            }
            all
        }
        Value::String(text) => {
            let middle = text.len() / 2;
            let other = if text[middle..].starts_with('1') { "2" } else { "1" };
            vec![json!(format!("{}{other}{}", &text[..middle], &text[middle + 1..])), Value::Null]
        }
        Value::Number(number) => vec![json!(number.as_u64().unwrap() + 1)],
        Value::Bool(flag) => vec![json!(!flag)],
        Value::Null => vec![json!("something")],
    }
}

#[tokio::test]
async fn a_bundle_with_any_part_changed_added_or_left_out_fails() {
    let Released { node, request, first_key } = Released::start().await;
    let bundle: Value = serde_json::from_str(&bundle_of(&node, &request).await).unwrap();
    let verifies = |bundle: &Value| {
        let parsed = serde_json::from_str(&bundle.to_string());
        parsed.is_ok_and(|parsed| {
            countersign_core::verify::verify_bundle(parsed, first_key.parse().unwrap()).is_ok()
        })
    };
    assert!(verifies(&bundle));

    let mut changed = variations(&bundle);
    changed.push(merged(&bundle, json!({"call": null})));
    assert!(changed.len() > 300);
    for changed in changed {
        assert!(!verifies(&changed), "{changed}\nverifies, and so does\n{bundle}");
    }
}

#[tokio::test]
async fn a_bundle_has_the_votes_behind_a_grant_and_outlives_an_erasure() {
    let Fixture { node, admin, bot, approver } = Fixture::start().await;
    admin.set_policy("[default]\nremember = 'forever'").await;
    let key = admin.tenant_public_key().await;
    let first = bot.submit(deploy()).await;
    approver.vote(&first, json!({"decision": "approve", "remember": "forever"})).await.expect(200);
    let covered = bot.submit(deploy()).await;
    bot.consume(&covered, "first").await.expect(200);
    admin.post_signed(&request_path(&covered, "/erase"), json!({})).await.expect(200);

    let words = verify(&node, &bundle_of(&node, &covered).await, &key).await.expect_success();

    for expected in [
        &format!(
            "In the earlier request {}: approver1 approved it, with a signature that cannot be checked",
            id_of(&first)
        ),
        "It was released, under the grant",
        "Only their digest is left",
        "The node has the secret of an HMAC too",
    ] {
        assert_contains(&words, expected);
    }
}

#[tokio::test]
async fn an_export_can_cover_a_period_and_be_csv_whose_cells_stay_text() {
    let node = Node::start().await;
    let admin = node.admin();
    let mut times = Vec::new();
    for action in ["before", "=HYPERLINK(\"x\",1)", "after"] {
        let previous = times.last().cloned();
        let request = wait_for("the clock has moved on", async || {
            let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
            if previous.as_ref().is_some_and(|previous| now <= millis(previous)) {
                return None;
            }
            Some(admin.submit(json!({"action": action})).await)
        });
        times.push(request.await["created_at"].clone());
    }
    let period = format!("--since {} --until {}", string(&times[1]), string(&times[2]));

    let lines = node.run_as(&admin, &format!("audit export {period}")).await.expect_success();
    assert_eq!(serde_json::from_str::<Value>(&lines).unwrap()["action"], "=HYPERLINK(\"x\",1)");

    let table = node.run_as(&admin, &format!("audit export {period} --format csv")).await.expect_success();
    let rows: Vec<std::collections::BTreeMap<String, String>> =
        csv::Reader::from_reader(table.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 1);
    assert_eq!(rows[0]["event"], "APPROVAL_REQUEST_CREATED");
    assert_eq!(rows[0]["action"], "'=HYPERLINK(\"x\",1)");

    let bot = admin.create_principal("bot", "agent").await;
    admin.deny(&bot.submit(deploy()).await, "-1, too risky").await.expect(200);
    node.run_as(&admin, "audit export --format csv").await.expect_output("\"'-1, too risky\"");
}

#[tokio::test]
async fn an_audit_reader_reads_the_log_and_cannot_vote_even_where_a_rule_names_them() {
    let Fixture { node, admin, bot, approver } = Fixture::start().await;
    let reader = admin.create_principal("reader", "audit_reader").await;
    let set = admin.put_policy("[default]\nvoters = ['reader', 'approver1']").await.expect(200);
    assert_contains(&string(&set["warnings"][0]), "no role that can vote");
    let request = bot.submit(deploy()).await;

    node.verified_audit_log(&reader).await;
    reader.get(&format!("/audit/bundle/{}", id_of(&request))).await.expect(200);
    approver.get(&format!("/audit/bundle/{}", id_of(&request))).await.expect_error(403, "forbidden");
    reader.approve(&request).await.expect(403);
    reader.deny(&request, "no").await.expect(403);
    assert_eq!(bot.show(&request).await["status"], "pending");
}

#[tokio::test]
async fn a_bundle_verifies_if_its_grant_was_made_under_an_earlier_policy() {
    const DEPLOYS: &str = "[[rule]]\nname = 'deploys'\naction = 'deploy'\n";
    let Fixture { node, admin, bot, .. } = Fixture::start().await;
    admin.set_policy(DEPLOYS).await;
    let grant = json!({"rule": "deploys", "principal": "bot", "expires_at": seconds_from_now(3600)});
    admin.post_signed("/grants", grant).await.expect(201);
    admin.set_policy(&format!("{DEPLOYS}{DENY_ALL_POLICY}")).await;
    let request = bot.submit(deploy()).await;
    bot.consume(&request, "first").await.expect(200);

    let verified = verify(&node, &bundle_of(&node, &request).await, &admin.tenant_public_key().await).await;
    verified.expect_output("It was released, under the grant");
}
