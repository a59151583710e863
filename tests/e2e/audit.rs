//! The audit routes, and `countersign audit` on what a real node logged.

use std::fs;
use std::io::{BufRead as _, BufReader, Read as _};
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use reqwest::Method;
use serde_json::{Value, json};
use signed_note::{Note, StandardVerifier, VerifierList};
use tlog_tiles::{Checkpoint, Hash, check_record, check_tree, record_hash};

use crate::harness::{Caller, Node, now, text};

const POLICY: &str = "\u{feff}[[rule]]\r\nname = 'reads'\r\naction = 'fs.read'\r\neffect = 'allow'\r\n";

/// `countersign audit`, with `caller`'s key or else with no credential at all.
fn audit(node: &Node, caller: Option<&Caller>, arguments: &[&str]) -> Command {
    let mut command = node.command();
    if let Some(caller) = caller {
        command.env("COUNTERSIGN_URL", &caller.url).env("COUNTERSIGN_API_KEY", &caller.api_key);
    }
    command.arg("audit").args(arguments);
    command
}

/// The exit status, and all that was printed.
fn run(mut command: Command) -> (i32, String) {
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn fetch(node: &Node, caller: &Caller, arguments: &[&str]) -> String {
    let (status, printed) = run(audit(node, Some(caller), arguments));
    assert_eq!(status, 0, "{printed}");
    printed
}

fn verify(node: &Node, export: impl AsRef<[u8]>, key: &str, more: &[&str]) -> (i32, String) {
    fs::write(node.path("export.jsonl"), export).unwrap();
    run(audit(node, None, &[&["verify", "export.jsonl", "--public-key", key.trim()], more].concat()))
}

/// Releases a call on each kind of authority. Gives the one that was signed with Ed25519.
async fn use_gate(admin: &Caller) -> Value {
    admin.set_policy(POLICY).await;
    let (bot, device) = (admin.principal("bot", &["agent"]).await, admin.device("admin").await);
    let grant = json!({"rule": "default", "principal": "bot", "action": "log.*", "expires_at": format!("{}000", now() + 3600)});
    device.signed(Method::POST, "/grants", &grant.to_string()).await.expect(201);
    let mut request = Value::Null;
    for (action, voter) in
        [("fs.read", None), ("log.trim", None), ("pay", Some(admin)), ("pay", Some(&device))]
    {
        request = bot
            .submit(json!({"action": action, "arguments": {"card": "private"}, "summary": "private"}))
            .await;
        if let Some(voter) = voter {
            voter.approve(&request).await.expect(200);
        }
        bot.consume(&request, "first").await.expect(200);
    }
    bot.consume(&request, "second").await.refused(409, "already_consumed");
    request
}

async fn opened_checkpoint(caller: &Caller) -> Checkpoint {
    let key =
        StandardVerifier::new(&text(&caller.get("/identity").await.expect(200)["verifier_key"])).unwrap();
    let note = Note::from_bytes(caller.get("/audit/checkpoint").await.text.as_bytes()).unwrap();
    note.verify(&VerifierList::new(vec![Box::new(key)])).unwrap();
    Checkpoint::from_bytes(note.text()).unwrap()
}

#[tokio::test]
async fn outside_libraries_accept_the_checkpoints_and_proofs() {
    let node = Node::start().await;
    let admin = node.admin().tenant("ops+eu", json!({})).await;
    let old = opened_checkpoint(&admin).await;
    let request = use_gate(&admin).await;
    let new = opened_checkpoint(&admin).await;
    let proof = async |query: String| -> Vec<Hash> {
        let proof = admin.get(&format!("/audit/proof?{query}&size={}", new.size())).await.expect(200);
        proof["hashes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|hash| Hash::parse_hash(&text(hash)).unwrap())
            .collect()
    };
    let growth = proof(format!("old_size={}", old.size())).await;
    check_tree(&growth, new.size(), *new.hash(), old.size(), *old.hash()).unwrap();

    let page = admin.get(&format!("/audit?request={}", text(&request["id"]))).await.expect(200);
    let mut events = Vec::new();
    for entry in page["entries"].as_array().unwrap() {
        let (index, leaf) =
            (entry["index"].as_u64().unwrap(), BASE64_STANDARD.decode(text(&entry["leaf"])).unwrap());
        check_record(
            &proof(format!("index={index}")).await,
            new.size(),
            *new.hash(),
            index,
            record_hash(&leaf),
        )
        .unwrap();
        events.push(text(&entry["event"]).replace("APPROVAL_", ""));
    }
    assert_eq!(
        events,
        ["REQUEST_CREATED", "DECISION_RECORDED", "QUORUM_MET", "CONSUMED", "REPLAY_ATTEMPTED"]
    );

    let neighbours = node.admin().get(&format!("/audit?request={}", text(&request["id"]))).await.expect(200);
    assert_eq!(neighbours, json!({"entries": [], "next": null}));
    let approver = admin.principal("approver1", &["approver"]).await;
    for path in ["/audit", "/audit/checkpoint", "/audit/proof?index=0", "/audit/summary"] {
        approver.get(path).await.refused(403, "forbidden");
    }
    for path in ["/audit?limit=1001", "/audit?form=1", "/audit/proof?index=-1", "/audit/summary?since=soon"] {
        admin.get(path).await.refused(400, "invalid");
    }
}

#[tokio::test]
async fn an_export_verifies_offline_and_an_altered_one_names_the_entry() {
    let mut node = Node::start().await;
    let admin = node.admin();
    use_gate(&admin).await;
    let (key, export) = (fetch(&node, &admin, &["key"]), fetch(&node, &admin, &["export"]));
    let other_key = fetch(&node, &admin.tenant("acme", json!({})).await, &["key"]);
    let summary = fetch(&node, &admin, &["summary", "--since", "1h"]);
    assert!(
        summary.contains("4, of which 4 have no outcome") && summary.contains("25.0 per 100"),
        "{summary}"
    );
    node.stop().await;

    assert!(!export.contains("private"));
    let (status, report) = verify(&node, &export, &key, &[]);
    assert_eq!(status, 0, "{report}");
    for told in [
        "1 verified; not checkable offline: 1 by HMAC",
        "2 by votes, 1 by grants, 1 by rules",
        "1 of them rest",
    ] {
        assert!(report.contains(told), "{report}");
    }
    assert_eq!(
        verify(&node, format!("\u{feff}{}\r\n", export.replace('\n', "\r\n")), &key, &[]),
        (0, report)
    );

    let lines: Vec<String> = export.lines().map(String::from).collect();
    let vote = lines.iter().position(|line| line.contains("DECISION_RECORDED")).unwrap();
    let fails = |index: usize, how: &str, alter: &dyn Fn(&mut Vec<String>)| {
        let mut lines = lines.clone();
        alter(&mut lines);
        let (status, report) = verify(&node, lines.join("\n"), &key, &[]);
        assert!(status == 1 && report.starts_with(&format!("entry {index}: it was {how}")), "{report}");
    };
    let blame_bot = |line: &str| line.replace(r#""by":"admin""#, r#""by":"bot""#);
    fails(vote - 1, "changed", &|lines| lines[vote] = blame_bot(&lines[vote]));
    fails(vote - 1, "changed", &|lines| {
        let leaf = text(&serde_json::from_str::<Value>(&lines[vote]).unwrap()["leaf"]);
        let forged = blame_bot(&String::from_utf8(BASE64_STANDARD.decode(&leaf).unwrap()).unwrap());
        lines[vote] = blame_bot(&lines[vote]).replace(&leaf, &BASE64_STANDARD.encode(forged));
    });
    fails(vote - 1, "dropped", &|lines| _ = lines.remove(vote));
    fails(vote - 1, "reordered", &|lines| lines.swap(vote, vote + 1));
    fails(lines.len() - 1, "appended", &|lines| lines.push(lines[vote].clone()));

    let wide: Vec<u8> = format!("\u{feff}{export}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let unusable = [
        (verify(&node, &export, &other_key, &[]), "no signature by this public key"),
        (verify(&node, wide, &key, &[]), "UTF-16"),
        (verify(&node, "", &key, &[]), "not a checkpoint"),
        (verify(&node, &lines[0], &key, &["--json"]), r#""ok":false"#),
    ];
    for ((status, report), cause) in unusable {
        assert!(status == 1 && report.contains(cause), "{report}");
    }
}

#[tokio::test]
async fn an_export_of_a_growing_log_holds_what_its_checkpoint_covers() {
    let node = Node::start().await;
    let admin = node.admin();
    // Several pages, the first of which is more than a pipe holds.
    for version in 0..4 {
        admin.set_policy(&format!("# {version} {}", "x".repeat(300_000))).await;
    }
    let mut exporting = audit(&node, Some(&admin), &["export"]).stdout(Stdio::piped()).spawn().unwrap();
    let (mut pipe, mut export) = (BufReader::new(exporting.stdout.take().unwrap()), String::new());
    pipe.read_line(&mut export).unwrap();
    admin.submit(json!({"action": "late"})).await;
    pipe.read_to_string(&mut export).unwrap();
    assert!(exporting.wait().unwrap().success());

    let key = fetch(&node, &admin, &["key"]);
    assert!(!export.contains("REQUEST_CREATED") && verify(&node, &export, &key, &[]).0 == 0);
    fs::write(node.path("earlier.jsonl"), export).unwrap();
    let (status, report) =
        verify(&node, fetch(&node, &admin, &["export"]), &key, &["--checkpoint", "earlier.jsonl"]);
    assert!(status == 0 && report.contains("grew from"), "{report}");
}

#[tokio::test]
async fn an_older_data_folder_is_caught_by_a_checkpoint_kept_elsewhere() {
    let mut node = Node::start().await;
    let admin = node.admin();
    node.stop().await;
    fs::create_dir(node.path("older")).unwrap();
    for file in fs::read_dir(node.path("data")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), node.path("older").join(file.file_name())).unwrap();
    }
    node.resume().await;
    node.admin().submit(json!({"action": "to-be-forgotten"})).await;
    fs::write(node.path("kept.txt"), fetch(&node, &admin, &["checkpoint"]).replace('\n', "\r\n")).unwrap();
    node.stop().await;
    fs::remove_dir_all(node.path("data")).unwrap();
    fs::rename(node.path("older"), node.path("data")).unwrap();
    node.resume().await;

    for cause in ["cut back", "rewritten"] {
        let (key, export) = (fetch(&node, &admin, &["key"]), fetch(&node, &admin, &["export"]));
        assert_eq!(verify(&node, &export, &key, &[]).0, 0);
        let (status, report) = verify(&node, &export, &key, &["--checkpoint", "kept.txt"]);
        assert!(status == 1 && report.contains(cause), "{report}");
        node.admin().submit(json!({"action": "in-its-place"})).await;
    }
}
