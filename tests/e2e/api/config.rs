//! The config file, the environment variables that override it, and the credential that they define.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

async fn restart_with(node: &mut Node, config: &str) {
    node.configure(config);
    node.restart().await;
}

#[tokio::test]
async fn a_bad_setting_is_reported_without_revealing_its_value() {
    let mut node = Node::new();

    // Each config follows the two lines that `configure` adds.
    for (config, cause) in [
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
        assert_contains(&node.expect_start_failure().await, cause);
    }

    let log = node.log();
    assert!(!log.contains("hunter2") && !log.contains("20252025"), "{log}");
}

#[tokio::test]
async fn an_unsafe_or_malformed_listen_address_stops_the_start() {
    let mut node = Node::new();
    for (config, cause) in [
        ("listen = \"0.0.0.0:1\"", "behind_proxy"),
        ("listen = \"[::]:1\"\nbehind_proxy = false", "[tls]"),
        ("listen = \"9077\"", "127.0.0.1:9077"),
    ] {
        node.write("config.toml", config);
        assert_contains(&node.expect_start_failure().await, cause);
    }
}

#[tokio::test]
async fn an_unreadable_config_file_stops_the_start() {
    let mut node = Node::new();

    node.write("config.toml", utf16("api_key = \"k\""));
    assert_contains(&node.expect_start_failure().await, "UTF-8");

    fs::remove_file(node.path("config.toml")).unwrap();
    assert_contains(&node.expect_start_failure().await, "config.toml");
}

#[tokio::test]
async fn a_port_that_is_in_use_stops_the_start() {
    let mut node = Node::new();
    let _listener = std::net::TcpListener::bind(node.port.address()).unwrap();

    let error = node.expect_start_failure().await;
    assert_contains(&error, &format!("cannot listen on {}", node.port.address()));
}

#[tokio::test]
async fn a_config_and_a_master_key_still_work_after_being_saved_on_windows() {
    let mut node = Node::new();
    let key = "0123456789abcdef".repeat(4);
    node.write("key", &key);
    node.configure(&(admin_config() + "key_file = \"key\" # clé\nlog_format = \"JSON\"\n"));
    node.spawn_and_wait().await;
    let request = node.admin().submit(deploy()).await;
    node.stop().await;

    let config = fs::read_to_string(node.path("config.toml")).unwrap();
    node.write("config.toml", saved_on_windows(&config));
    node.write("key", saved_on_windows(&format!("{key}\n")));
    node.spawn_and_wait().await;

    node.admin().show(&request).await;
    node.admin().set_policy(TWO_VOTES_POLICY).await;
    assert!(!node.path("data/master.key").exists());
    let log = node.log();
    assert!(!log.is_empty());
    for line in log.lines() {
        let entry: Value = serde_json::from_str(line).expect(line);
        assert!(entry["message"].is_string(), "{line}");
    }
}

#[tokio::test]
async fn the_environment_overrides_the_config_file() {
    let mut node = Node::new();
    let port = Port::reserve();
    node.configure(&admin_config());
    node.env = vec![
        ("COUNTERSIGN_SERVE_LISTEN", port.address()),
        ("COUNTERSIGN_SERVE_DATA_DIR", "elsewhere".into()),
        ("COUNTERSIGN_SERVE_API_KEY", "another-key".into()),
        ("COUNTERSIGN_SERVE_HMAC_SECRET", "another-secret\n".into()),
        ("COUNTERSIGN_SERVE_PUBLIC_URL", String::new()),
        ("COUNTERSIGN_SERVE_BEHIND_PROXY", "True".into()),
    ];
    node.spawn_and_wait().await;

    node.admin().with_url(&port.url()).get("/me").await.expect_error(401, "unauthenticated");
    let admin = ApiClient::new(&port.url(), "another-key").with_secret("another-secret");
    admin.set_policy(TWO_VOTES_POLICY).await;
    assert!(node.path("elsewhere/master.key").exists());
    assert!(!node.path("data").exists());
}

#[tokio::test]
async fn a_bad_environment_variable_stops_the_start() {
    let mut node = Node::new();
    node.configure(&admin_config());

    for (name, value, cause) in [
        ("COUNTERSIGN_SERVE_STREAM_CAPACITY", "many", "COUNTERSIGN_SERVE_STREAM_CAPACITY"),
        ("COUNTERSIGN_SERVE_LISTEN", "0.0.0.0:1", "behind_proxy"),
        ("COUNTERSIGN_SERVE_LISTN", "x", "COUNTERSIGN_SERVE_LISTN is no setting"),
        ("COUNTERSIGN_LOG", "debgu", "COUNTERSIGN_LOG: write it like"),
    ] {
        node.env = vec![(name, value.into())];
        assert_contains(&node.expect_start_failure().await, cause);
    }
}

#[tokio::test]
async fn a_start_failure_is_logged_in_the_configured_format() {
    let mut node = Node::new();
    node.configure("key_file = 'absent.key'");
    node.env = vec![("COUNTERSIGN_SERVE_LOG_FORMAT", "json".into())];

    node.expect_start_failure().await;
    let entry: Value = serde_json::from_str(&node.log()).unwrap();
    assert_contains(&string(&entry["message"]), "absent.key");
}

#[tokio::test]
async fn the_configured_credentials_votes_count_until_its_secret_or_key_changes() {
    let Fixture { mut node, admin, bot, .. } = Fixture::start().await;
    let first = bot.submit(deploy()).await;
    let second = bot.submit(deploy()).await;
    admin.approve(&first).await.expect(200);
    admin.approve(&second).await.expect(200);

    restart_with(&mut node, &admin_config()).await;
    bot.consume(&first, "a").await.expect(200);

    restart_with(&mut node, &admin_config().replace(SECRET, "new-secret")).await;
    bot.consume(&second, "a").await.expect_error(409, "quorum_lost");
    admin.approve(&second).await.expect_error(401, "bad_signature");
    admin.with_secret("new-secret").approve(&second).await.expect(200);

    restart_with(&mut node, &admin_config().replace(API_KEY, "new-key")).await;
    admin.get("/me").await.expect_error(401, "unauthenticated");
    bot.consume(&second, "a").await.expect_error(409, "quorum_lost");
    ApiClient::new(&node.url, "new-key").with_secret(SECRET).create_principal("owner2", "owner").await;
}

#[tokio::test]
async fn a_restart_does_not_undo_the_demotion_or_revocation_of_the_configured_credential() {
    let mut node = Node::start().await;
    let admin = node.admin();
    let other_owner = admin.create_principal("owner2", "owner").await;
    let credential_path = admin.credential_path().await;

    other_owner.put("/principals/admin", json!({"roles": ["viewer"]})).await.expect(200);
    node.restart().await;
    assert_eq!(admin.get("/me").await.expect(200)["roles"], json!(["viewer"]));

    other_owner.delete(&credential_path).await.expect(204);
    restart_with(&mut node, &admin_config().replace(SECRET, "new-secret")).await;
    admin.get("/me").await.expect_error(401, "unauthenticated");
}

#[tokio::test]
async fn with_no_api_key_each_start_prints_a_new_invite_until_one_is_redeemed() {
    let mut node = Node::start_without_credential().await;
    let anonymous = ApiClient::new(&node.url, "");
    let first_code = invite_code(&node.stdout());
    node.restart().await;
    let second_code = invite_code(&node.stdout());

    anonymous.redeem(&first_code, random_public_key()).await.expect_error(404, "not_found");
    let redeemed = anonymous.redeem(&second_code, random_public_key()).await.expect(201);
    let admin = ApiClient::new(&node.url, &string(&redeemed["api_key"]));
    let list = admin.get("/principals").await.expect(200);
    assert_eq!(column(&list["principals"], "roles"), [json!(["owner"]), json!(["agent"])]);

    node.restart().await;
    assert!(!node.stdout().contains("#invite="));
    assert!(!node.log().contains(&string(&second_code)));
}
