//! Agents, voters, administrators, subscribers and a peer, over several tenants.
//!
//! The workload sets its tenants up, acts while faults are on, and then waits for everything to
//! settle. It sees the nodes only through the API.

mod client;
mod story;
mod subscriber;
mod tenant;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, anyhow};
use countersign_core::audit::Checkpoint;
use countersign_core::audit::wire::AuditList;
use countersign_core::cluster::wire::ClusterInfo;
use countersign_core::identity::wire::TenantList;
use countersign_core::policy::wire::GrantList;
use countersign_core::{Id, approval::wire::ApprovalList};
use futures_util::future::{join_all, try_join_all};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

pub use self::client::{API_KEY, Answer, Client, Front, HMAC_SECRET, Key, Request, Response};
use self::story::Telling;
pub use self::subscriber::{MARKER, subscribe};
pub use self::tenant::{Partner, Tenant};
use crate::history::{Act, History, Rule, TenantHistory};

pub fn pick<T: Clone>(from: &[T]) -> T {
    from[rand::random_range(..from.len())].clone()
}

/// Waits for some number of milliseconds in this range.
pub async fn pause(millis: Range<u64>) {
    sleep(Duration::from_millis(rand::random_range(millis))).await;
}

pub struct Workload {
    pub tenants: usize,
    /// For each tenant.
    pub stories: usize,
    /// For how many milliseconds stories begin.
    pub span: u64,
    /// The first tenant's peer.
    pub partner: Option<Partner>,
    /// How long setting up may take, and how long settling may once the faults have stopped.
    pub patience: Duration,
}

impl Workload {
    /// Runs `faults` beside the workload, which must leave everything mended when it ends.
    pub async fn run(
        &self,
        client: &Client,
        faults: impl AsyncFnOnce(&[Tenant]) -> Result<()>,
    ) -> Result<History> {
        let set_up = timeout(self.patience, self.set_up(client)).await;
        let tenants = set_up.map_err(|_| anyhow!("settles: the tenants could not be set up"))??;
        let (stormy, stage) = (Cell::new(true), RefCell::new("the faults to end"));
        let (calm, settled) = (tokio::sync::Notify::new(), tokio::sync::Barrier::new(tenants.len() + 1));
        let storm = async {
            faults(&tenants).await?;
            stormy.set(false);
            calm.notify_one();
            self.settle(client, &stage).await?;
            stage.replace("the last calls to be answered, the peer to vote, or a subscriber to catch up");
            settled.wait().await;
            anyhow::Ok(())
        };
        let lives = (0..tenants.len()).map(|at| self.live(client, &tenants, at, &stormy, &settled));
        let finished = async {
            let ((), tenants) = tokio::try_join!(storm, try_join_all(lives))?;
            let mirrored = self.mirrored(client).await?;
            let (leapt, wrongs, calls) = (client.leapt.get(), client.wrongs.take(), client.calls.get());
            Ok(History { tenants, leapt, mirrored, wrongs, calls })
        };
        tokio::select! {
            biased;
            history = finished => history,
            () = async { calm.notified().await; sleep(self.patience).await } => {
                Err(anyhow!("settles: {:?} after the last fault, still waiting for {}", self.patience, stage.borrow()))
            }
        }
    }

    async fn set_up(&self, client: &Client) -> Result<Vec<Tenant>> {
        let tenant = async |number| {
            Tenant::create(client, format!("t{number}"), json!({})).await?.furnish(client).await
        };
        let tenants = try_join_all((0..self.tenants).map(tenant)).await?;
        if let Some(partner) = &self.partner {
            tenants[0].federate(client, partner).await?;
        }
        Ok(tenants)
    }

    /// All that is done in the tenant `at`, and then all that can be learnt of it.
    async fn live(
        &self,
        client: &Client,
        tenants: &[Tenant],
        at: usize,
        stormy: &Cell<bool>,
        settled: &tokio::sync::Barrier,
    ) -> Result<TenantHistory> {
        let (tenant, stranger) = (&tenants[at], &tenants[(at + 1) % tenants.len()].owner);
        let (owner, start, never) =
            (&tenant.owner, subscriber::start(client, tenant).await?, Cell::new(false));
        let mut rules =
            vec![Rule::Deploy, Rule::Deploy, Rule::Deploy, Rule::Refund, Rule::Refund, Rule::Refund];
        rules.extend([pick(&[Rule::Lookup, Rule::Lookup, Rule::Wipe])]);
        rules.extend(self.partner.iter().filter(|_| at == 0).flat_map(|_| [Rule::Wire; 4]));

        let stories = (0..self.stories).map(async |number| {
            pause(0..self.span).await;
            let telling = Telling::begin(client, tenant, pick(&rules), number).await?;
            telling.unfold(stranger).await;
            anyhow::Ok(telling)
        });
        let restrictions =
            [Act::Demote(pick(&[1, 2, 4])), Act::Tighten].into_iter().filter(|_| rand::random_bool(0.4));
        let restrictions = restrictions.map(async |act| {
            pause(self.span / 3..self.span).await;
            tenant.restrict(client, act).await
        });
        let witnesses = (0..3).map(async |_| {
            pause(0..self.span).await;
            Some(client.call(owner.get("/audit/checkpoint")).await)
                .filter(|it| it.status == 200)
                .map(|it| it.text)
        });
        let acted = async {
            let witnessed = async { Ok(join_all(witnesses).await) };
            let (tellings, changes, notes) =
                tokio::try_join!(try_join_all(stories), try_join_all(restrictions), witnessed)?;
            settled.wait().await;
            let stories = join_all(tellings.into_iter().map(Telling::end)).await;
            anyhow::Ok((stories, changes, notes, subscriber::mark(client, tenant, true).await?))
        };
        let heard =
            join_all([&never, stormy].map(|stalls| subscriber::follow(client, tenant, &start, stalls)));
        let ((stories, changes, notes, last), subscribers) =
            tokio::try_join!(acted, async { Ok(heard.await) })?;

        let (mut checkpoints, nodes): (Vec<_>, _) =
            (notes.into_iter().flatten().collect(), client.nodes.borrow().clone());
        for node in nodes {
            let signed = async || {
                Some(client.call_at(node, owner.get("/audit/checkpoint")).await).filter(|it| it.status == 200)
            };
            checkpoints.push(until(async || Ok(signed().await)).await?.text);
        }
        let size = Checkpoint::claimed(checkpoints.last().map_or("", |note| note))?.size;
        let (mut log, mut from) = (Vec::new(), Some(0));
        while let Some(index) = from {
            let page = client.read(owner, &format!("/audit?from={index}&limit=1000&size={size}")).await?;
            let AuditList { entries, next } = serde_json::from_str(&page.text)?;
            log.extend(entries);
            from = next;
        }
        let GrantList { grants, .. } = serde_json::from_str(&client.read(owner, "/grants").await?.text)?;
        let key = serde_json::from_value(client.read(owner, "/identity").await?.json["public_key"].clone())?;
        let (name, markers, caps) = (tenant.name.clone(), (start.request, last), tenant.caps);
        Ok(TenantHistory {
            name,
            key,
            stories,
            changes,
            markers,
            subscribers,
            checkpoints,
            log,
            grants,
            caps,
        })
    }

    /// Waits until the cluster is as its plan says, and every node is ready.
    async fn settle(&self, client: &Client, stage: &RefCell<&str>) -> Result<()> {
        let operator = Key::operator(None);
        stage.replace("each shard to have a leader and its planned members");
        until(async || {
            let cluster: ClusterInfo = serde_json::from_str(&client.read(&operator, "/cluster").await?.text)?;
            Ok(cluster
                .shards
                .iter()
                .all(|shard| shard.leader.is_some() && shard.members == shard.planned)
                .then_some(()))
        })
        .await?;
        stage.replace("every move to end");
        until(async || {
            let list: TenantList = serde_json::from_str(&client.read(&operator, "/tenants").await?.text)?;
            Ok(list.tenants.iter().all(|tenant| tenant.moving_to.is_none()).then_some(()))
        })
        .await?;
        stage.replace("every node to be ready");
        let (ready, nodes) =
            (Request { path: "/readyz".into(), ..operator.get("") }, client.nodes.borrow().clone());
        for node in nodes {
            until(async || Ok((client.call_at(node, ready.clone()).await.status == 200).then_some(())))
                .await?;
        }
        Ok(())
    }

    /// The home ids of the partner's mirrors, once it has nothing left to send.
    async fn mirrored(&self, client: &Client) -> Result<Vec<Id>> {
        let Some(partner) = &self.partner else { return Ok(Vec::new()) };
        let owner = Key::operator(Some(partner.node));
        let drained = |peers: Value| (peers["peers"][0]["backlog"] == 0).then_some(());
        until(async || Ok(drained(client.read(&owner, "/peers").await?.json))).await?;
        let list: ApprovalList =
            serde_json::from_str(&client.read(&owner, "/approvals?limit=200").await?.text)?;
        Ok(list.requests.into_iter().filter_map(|mirror| Some(mirror.origin?.id)).collect())
    }
}

async fn until<T>(look: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
    loop {
        if let Some(found) = look().await? {
            return Ok(found);
        }
        pause(200..400).await;
    }
}
