//! The config file, the environment, and the credential that they give.

use std::fs;

use serde_json::json;

use super::principals::public_key;
use super::*;
use crate::harness::{API_KEY, Port, SECRET, credential_config};

async fn restart_with(node: &mut Node, config: &str) {
    node.stop().await;
    node.configure(config);
    node.resume().await;
}

#[tokio::test]
async fn a_bad_config_is_refused_with_its_cause_and_without_its_secrets() {
    let mut node = Node::new();
    for (config, words) in [
        ("\n\nlisen = \"x\"", "line 5: unknown field `lisen`"),
        ("[hooks.subscription]\r\nhmac_secert = \"hunter2\"\r\n", "line 4: unknown field `hmac_secert`"),
        ("api_key = \"hunter2", "line 3"),
        ("api_key = hunter2", "line 3: write text in quotes"),
        ("api_key = 20252025", "line 3"),
        ("hooks.subscription = \"hunter2\"", "line 3"),
        ("api_key = \"hunter2 \"", "api_key"),
        ("api_key = \"k\"\nhooks.subscription.hmac_secret = \"\"", "hmac_secret"),
        ("stream_capacity = 0", "expected a whole number from 1 up (at stream_capacity)"),
        ("public_url = \"example.com\"", "public_url"),
        ("allow_networks = [\"10.0.0.1\", \"lan\"]", "line 3: write a network like"),
        ("key_file = \"~/key\"", "~"),
        ("key_file = \"absent.key\"", "absent.key"),
        ("[tls]\ncert = \"c.pem\"", "key"),
        ("[tls]\ncert = \"c.pem\"\nkey = \"k.pem\"", "c.pem"),
        ("[tls]\ncert = \"config.toml\"\nkey = \"config.toml\"", "cert: config.toml"),
    ] {
        node.configure(config);
        assert_says(&node.refusal().await, words);
    }
    assert!(!node.log().contains("hunter2") && !node.log().contains("20252025"), "{}", node.log());
    let utf16: Vec<u8> = "\u{feff}api_key = \"k\"".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (config, words) in [
        (&b"listen = \"0.0.0.0:1\""[..], "behind_proxy"),
        (b"listen = \"[::]:1\"\nbehind_proxy = false", "[tls]"),
        (b"listen = \"9077\"", "127.0.0.1:9077"),
        (&utf16, "UTF-8"),
    ] {
        fs::write(node.path("config.toml"), config).unwrap();
        assert_says(&node.refusal().await, words);
    }
    fs::remove_file(node.path("config.toml")).unwrap();
    assert_says(&node.refusal().await, "config.toml");

    node.configure("");
    let _taken = std::net::TcpListener::bind(node.port.address()).unwrap();
    assert_says(&node.refusal().await, &format!("cannot listen on {}", node.port.address()));
}

#[tokio::test]
async fn a_config_and_a_key_saved_on_windows_read_as_clean_ones() {
    let mut node = Node::new();
    let key = "0123456789abcdef".repeat(4);
    fs::write(node.path("key"), &key).unwrap();
    node.configure(&(credential_config() + "key_file = \"key\" # clé\nlog_format = \"JSON\"\n"));
    node.resume().await;
    let request = node.admin().submit(deploy()).await;
    node.stop().await;
    let config = fs::read_to_string(node.path("config.toml")).unwrap();
    fs::write(node.path("config.toml"), format!("\u{feff}{}", config.replace('\n', "\r\n"))).unwrap();
    fs::write(node.path("key"), format!("\u{feff}{key}\r\n")).unwrap();
    node.resume().await;
    node.admin().show(&request).await;
    node.admin().set_policy(TWO_VOTES).await;
    assert!(!node.path("data/master.key").exists());
    assert!(
        node.log()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).is_ok_and(|it| it["message"].is_string()))
    );
}

#[tokio::test]
async fn the_environment_overrides_the_file() {
    let (mut node, port) = (Node::new(), Port::reserve());
    node.configure(&credential_config());
    node.env = vec![("COUNTERSIGN_SERVE_STREAM_CAPACITY", "many".into())];
    assert_says(&node.refusal().await, "COUNTERSIGN_SERVE_STREAM_CAPACITY");
    node.env = vec![("COUNTERSIGN_SERVE_LISTEN", "0.0.0.0:1".into())];
    assert_says(&node.refusal().await, "behind_proxy");
    node.env = vec![
        ("COUNTERSIGN_SERVE_LISTEN", port.address()),
        ("COUNTERSIGN_SERVE_DATA_DIR", "elsewhere".into()),
        ("COUNTERSIGN_SERVE_API_KEY", "another-key".into()),
        ("COUNTERSIGN_SERVE_HMAC_SECRET", "another-secret\n".into()),
        ("COUNTERSIGN_SERVE_PUBLIC_URL", String::new()),
        ("COUNTERSIGN_SERVE_BEHIND_PROXY", "True".into()),
    ];
    node.resume().await;
    let url = format!("http://{}", port.address());
    node.admin().at(&url).get("/me").await.refused(401, "unauthenticated");
    Caller::new(&url, "another-key").with_secret("another-secret").set_policy(TWO_VOTES).await;
    assert!(node.path("elsewhere/master.key").exists() && !node.path("data").exists());
}

#[tokio::test]
async fn a_changed_secret_or_key_replaces_the_credential_and_voids_its_votes() {
    let Cast { mut node, admin, bot, .. } = Cast::start().await;
    let (kept, voided) = (bot.submit(deploy()).await, bot.submit(deploy()).await);
    for request in [&kept, &voided] {
        admin.approve(request).await.expect(200);
    }
    restart_with(&mut node, &credential_config()).await;
    bot.consume(&kept, "a").await.expect(200);

    restart_with(&mut node, &credential_config().replace(SECRET, "second")).await;
    bot.consume(&voided, "a").await.refused(409, "quorum_lost");
    admin.approve(&voided).await.refused(401, "bad_signature");
    admin.clone().with_secret("second").approve(&voided).await.expect(200);

    let third = credential_config().replace(API_KEY, "third");
    restart_with(&mut node, &third).await;
    admin.get("/me").await.refused(401, "unauthenticated");
    bot.consume(&voided, "a").await.refused(409, "quorum_lost");

    let admin = Caller::new(&node.url, "third").with_secret(SECRET);
    let (owner, me) = (admin.principal("owner2", &["owner"]).await, admin.get("/me").await.expect(200));
    owner.put("/principals/admin", json!({"roles": ["viewer"]})).await.expect(200);
    restart_with(&mut node, &third).await;
    assert_eq!(admin.get("/me").await.expect(200)["roles"], json!(["viewer"]));
    owner.delete(&format!("/principals/admin/credentials/{}", text(&me["credential"]))).await.expect(204);
    restart_with(&mut node, &third.replace(SECRET, "fourth")).await;
    admin.get("/me").await.refused(401, "unauthenticated");
}

#[tokio::test]
async fn with_no_key_each_start_prints_a_new_invite_until_one_is_redeemed() {
    let mut node = Node::new();
    let code = |node: &Node| Some(node.output().split_once("#invite=")?.1.split('\'').next()?.to_owned());
    let stranger = Caller::new(&node.url, "");
    let redeem =
        |code: &str| stranger.post("/invites/redeem", json!({"code": code, "public_key": public_key(1)}));
    node.resume().await;
    let first = code(&node).unwrap();
    restart_with(&mut node, "").await;
    let second = code(&node).unwrap();
    redeem(&first).await.refused(404, "not_found");
    let admin = Caller::new(&node.url, &text(&redeem(&second).await.expect(201)["api_key"]));
    let principals = admin.get("/principals").await.expect(200)["principals"].take();
    assert_eq!(column(&principals, "roles"), [json!(["owner"]), json!(["agent"])]);
    restart_with(&mut node, "").await;
    assert_eq!(code(&node), None);
    assert!(!node.log().contains(&second));
}

#[tokio::test]
async fn a_mistyped_variable_stops_the_start_and_a_late_failure_is_logged_as_json() {
    let node = Node::new();
    let refusal = async |name: &str, value: &str| {
        let mut serve = node.command();
        serve.args(["serve", "--config", "config.toml"]).env(name, value);
        let output = tokio::process::Command::from(serve).kill_on_drop(true).output().await.unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert_says(&refusal("COUNTERSIGN_SERVE_LISTN", "x").await, "COUNTERSIGN_SERVE_LISTN is no setting");
    assert_says(&refusal("COUNTERSIGN_LOG", "debgu").await, "COUNTERSIGN_LOG: write it like");
    node.configure("key_file = 'absent.key'");
    let line: serde_json::Value =
        serde_json::from_str(&refusal("COUNTERSIGN_SERVE_LOG_FORMAT", "json").await).unwrap();
    assert_says(line["message"].as_str().unwrap(), "absent.key");
}
