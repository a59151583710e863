//! A restored copy of a tenant that runs beside the tenant itself, as in a drill.

use super::*;

/// Restores a backup of `production` into a scratch folder, and serves it beside `production`.
async fn start_copy(production: &Node) -> Node {
    production.run_with_config("backup backup").await.expect_success();
    let mut copy = Node::new();
    copy.configure(&format!("{}{ALLOW_LOOPBACK}quic.listen = \"{}\"\n", admin_config(), copy.port.address()));
    copy.write("backup", production.read("backup"));
    copy.run_with_config("restore backup").await.expect_success();
    copy.spawn_and_wait().await;
    copy
}

#[tokio::test]
async fn a_drill_tells_the_partner_nothing() {
    let TwoNodes { parties, vendor_node, customer_node: _customer_node } = TwoNodes::start().await;
    let open = parties.bot.submit(migration()).await;
    let mirror = wait_for_mirror(&parties.customer, &open).await;

    let copy = start_copy(&vendor_node).await;
    let status = peer_status(&copy.admin()).await;
    assert_fields(&status, json!({"connected": false, "backlog": 1}));
    assert_contains(&string(&status["last_error"]), "countersign activate");

    wait_for_mirror(&parties.customer, &parties.bot.submit(migration()).await).await;
    assert_eq!(parties.customer.show(&mirror).await["status"], "pending");
    assert_eq!(peer_status(&copy.admin()).await["backlog"], 1);
}

#[tokio::test]
async fn after_a_copy_was_activated_both_sides_say_why_and_setting_the_peer_again_mends_the_link() {
    let TwoNodes { parties, vendor_node, customer_node } = TwoNodes::start().await;
    let Parties { vendor, bot, customer, .. } = &parties;
    let mirror = wait_for_mirror(customer, &bot.submit(migration()).await).await;
    let mut copy = start_copy(&vendor_node).await;
    copy.run_with_config("activate").await.expect_success();
    wait_for_field(customer, &mirror, "/status", "cancelled").await;
    copy.kill();

    let held_up = bot.submit(migration()).await;
    for side in [vendor, customer] {
        wait_until("the side says why", async || {
            let status = peer_status(side).await;
            status["connected"] == false && string(&status["last_error"]).contains("set the peer again")
        })
        .await;
        assert!(
            side.metrics()
                .await
                .text
                .lines()
                .any(|line| line.starts_with("countersign_peer_up") && line.ends_with(" 0"))
        );
    }

    vendor.put("/peers/customer", Side::of(&customer_node).peer_spec("approver").await).await.expect(200);

    wait_for_mirror(customer, &held_up).await;
    for side in [vendor, customer] {
        assert_fields(&wait_for_empty_backlog(side).await, json!({"connected": true, "last_error": null}));
    }
}
