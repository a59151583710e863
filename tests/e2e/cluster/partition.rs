//! A leader that has been replaced without knowing it does no harm.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::switch::Switch;
use super::traffic::subscribe;
use crate::harness::cluster::{Cluster, Roamer};
use crate::harness::{Answer, text};

/// What the leader knew when it was lost, all of which the others then make untrue.
struct Stale {
    leader: u64,
    bot: Roamer,
    dismissed: Roamer,
    dismissed_path: String,
    approved: Value,
}

impl Stale {
    async fn prepare(cluster: &Cluster, name: &str) -> Self {
        let admin = cluster.admin();
        let (bot, dismissed) = (admin.agent(&format!("{name}-bot")).await, admin.agent(name).await);
        let approved = bot.submit(json!({"action": "deploy"})).await;
        admin.approve(&approved).await;
        let leader = cluster.leader(0).await;
        assert_eq!(cluster.at(&[leader], &bot).show(&approved).await["status"], "approved");
        cluster.at(&[leader], &dismissed).get("/me").await;
        Self { leader, bot, dismissed, dismissed_path: format!("/principals/{name}"), approved }
    }

    fn others(&self, cluster: &Cluster, roamer: &Roamer) -> Roamer {
        cluster.at(&cluster.ids().into_iter().filter(|&id| id != self.leader).collect::<Vec<_>>(), roamer)
    }

    async fn move_on(&self, cluster: &Cluster) {
        self.others(cluster, &self.bot).consume(&self.approved, "majority").await.expect(200);
        self.others(cluster, &cluster.admin()).delete(&self.dismissed_path).await;
    }

    /// A consume, a read and a call with the revoked key, all at once at the old leader.
    async fn probe(&self, cluster: &Cluster) -> [Answer; 3] {
        let [bot, dismissed] = [&self.bot, &self.dismissed].map(|it| it.caller.at(&cluster[self.leader].url));
        let path = format!("/approvals/{}", text(&self.approved["id"]));
        tokio::join!(bot.consume(&self.approved, "deposed"), bot.get(&path), dismissed.get("/me")).into()
    }

    async fn caught_up(&self, cluster: &Cluster) {
        let [bot, dismissed] = [&self.bot, &self.dismissed].map(|it| cluster.at(&[self.leader], it));
        bot.consume(&self.approved, "deposed").await.refused(409, "already_consumed");
        assert_eq!(bot.show(&self.approved).await["status"], "consumed");
        dismissed.call(|at| async move { at.get("/me").await }).await.expect(401);
    }
}

#[tokio::test]
async fn a_paused_or_cut_off_leader_releases_nothing_reads_nothing_stale_and_honours_no_revoked_key() {
    let mut cluster = Cluster::new(3, "");
    let switch = Switch::install(&mut cluster).await;
    cluster.form().await;

    // The calls wait in its socket, and are the first thing that it sees when it wakes.
    let stale = Stale::prepare(&cluster, "paused").await;
    cluster[stale.leader].signal(Signal::STOP);
    stale.move_on(&cluster).await;
    let wake = async {
        stale.others(&cluster, &stale.bot).get("/me").await;
        cluster[stale.leader].signal(Signal::CONT);
    };
    let ([consumed, read, revoked], ()) = tokio::join!(stale.probe(&cluster), wake);
    assert!(matches!(consumed.code(), "already_consumed" | "unavailable"), "{consumed:?}");
    assert!(read.json["status"] == "consumed" || read.code() == "unavailable", "{read:?}");
    assert!(matches!(revoked.status, 401 | 503), "{revoked:?}");
    stale.caught_up(&cluster).await;

    // It wakes with no way to hear that it was deposed.
    let stale = Stale::prepare(&cluster, "cut").await;
    let mut stream = subscribe(&cluster.at(&[stale.leader], &stale.bot), "").await;
    cluster[stale.leader].signal(Signal::STOP);
    switch.cut_off(stale.leader);
    stale.move_on(&cluster).await;
    cluster[stale.leader].signal(Signal::CONT);
    let outsider = cluster[stale.leader].admin();
    let (answers, readiness) = tokio::join!(stale.probe(&cluster), outsider.open("/readyz"));
    answers.into_iter().chain([readiness]).for_each(|answer| drop(answer.refused(503, "unavailable")));
    outsider.open("/healthz").await.expect(200);
    assert_eq!(stream.next().await, None);
    switch.heal();
    stale.caught_up(&cluster).await;

    // It is awake throughout, and is asked while the others are still electing.
    let stale = Stale::prepare(&cluster, "awake").await;
    switch.cut_off(stale.leader);
    let (answers, ()) = tokio::join!(stale.probe(&cluster), stale.move_on(&cluster));
    answers.into_iter().for_each(|answer| drop(answer.refused(503, "unavailable")));
    switch.heal();
    stale.caught_up(&cluster).await;
    cluster.ready(stale.leader).await;
}
