//! How a node comes to serve: alone, by founding a cluster, or by being taken into one.
//!
//! A cluster always grows from one node, which is the one that has data or else the one with the
//! lowest number. It waits until all have answered, so that two histories are never begun.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_actors::Journal as _;
use countersign_core::cluster::PlanStep;
use countersign_core::identity::token::Token;
use countersign_core::identity::{Bootstrap, NewCredential, Signer};
use countersign_core::machine::{Op, Reply};
use countersign_core::state::encode;
use countersign_core::{Code, Id, Result, Secret, TenantId};
use futures_util::future::join_all;

use crate::Node;
use crate::link::down;
use crate::nodes::Ask;

const RETRY: Duration = Duration::from_millis(50);

/// What a start made, for a node with no key in its config to show.
pub struct InitialCredentials {
    /// The API key of the principal `agent`, on the first start.
    pub agent_key: Option<Secret>,
    /// An invite for `admin`, until one is redeemed.
    pub invite: Option<Secret>,
}

/// What the other nodes in the config had to say.
struct Roll {
    /// Why each that did not answer did not.
    silent: Vec<countersign_core::Refusal>,
    any_history: bool,
}

impl Node {
    /// Waits until the node can serve, and brings the credential in its config to the tenant
    /// `default`. An `Err` is one that waiting will not mend.
    pub async fn bootstrap(
        &self,
        api_key: Option<&Secret>,
        hmac_secret: Option<&Secret>,
    ) -> Result<InitialCredentials> {
        let (host, vault, tenant) = (&self.context.host, &self.context.vault, TenantId::DEFAULT);
        let (agent_key, invite) =
            (Token::ApiKey.mint(tenant, host.random()), Token::InviteCode.mint(tenant, host.random()));
        let credential = |key: &Secret, secret: Option<&Secret>| {
            let signer = secret.map_or(Signer::None, |secret| Signer::hmac(vault, tenant, secret));
            NewCredential { id: vault.id_of(key.expose()), signer, label: None }
        };
        let mut bootstrap = Bootstrap {
            member: 0,
            signing_key: vault.conceal(tenant, &host.random::<32>()),
            configured: api_key.map(|key| {
                (credential(key, hmac_secret), vault.hash("config", &encode(&(key, hmac_secret))).short())
            }),
            agent: credential(&agent_key, None),
            invite: vault.id_of(invite.expose()),
        };
        let (mut said, began) = (String::new(), tokio::time::Instant::now());
        let reply = loop {
            let started = async {
                self.take_place().await?;
                bootstrap.member = self.replica(0)?.group.member;
                self.execute(0, tenant, 0, Op::Bootstrap(Box::new(bootstrap.clone()))).await
            };
            match started.await {
                Err(fault) if matches!(fault.code, Code::Unavailable | Code::Storage) => {
                    if began.elapsed() > Duration::from_secs(1)
                        && std::mem::replace(&mut said, fault.message.clone()) != fault.message
                    {
                        tracing::warn!("waiting to serve: {fault}");
                    }
                    *self.closed.write() =
                        Some(Code::Unavailable.because(format!("the node is starting: {fault}")));
                    tokio::time::sleep(RETRY).await;
                }
                // The other tenants must not suffer for `default`, which says why to each of its calls.
                Err(fault) if fault.code == Code::IntegrityFailed => break Reply::Done,
                started => break started?,
            }
        };
        *self.closed.write() = None;
        let Reply::Started { agent_issued, invited } = reply else {
            return Ok(InitialCredentials { agent_key: None, invite: None });
        };
        Ok(InitialCredentials {
            agent_key: agent_issued.then_some(agent_key),
            invite: invited.then_some(invite),
        })
    }

    /// Waits until a lone node's shards can be written to. It does not serve.
    pub(crate) async fn stand_alone(&self) -> Result<()> {
        loop {
            match self.take_place().await {
                Err(fault) if fault.code == Code::Unavailable => tokio::time::sleep(RETRY).await,
                placed => return placed,
            }
        }
    }

    /// Takes one step toward serving. `Unavailable` says what it is waiting for.
    async fn take_place(&self) -> Result<()> {
        let (me, lone) = (self.nodes.me, self.topology.nodes.is_empty());
        if self.replicas.read().is_empty() {
            let roll = self.call_roll(false).await?;
            if roll.any_history {
                return Err(down(format!(
                    "the cluster has to take this node in; if it is new, add it as node {me}"
                )));
            }
            roll.silent.into_iter().next().map_or(Ok(()), |silence| Err(down(silence)))?;
            if let Some(founder) = self.topology.nodes.keys().next().filter(|&&founder| founder != me) {
                return Err(down(format!("node {founder} has to found the cluster")));
            }
            self.found().await?;
        }
        let first = self.replica(0)?;
        // A founder may have crashed between making its files and beginning the history in them.
        if self.topology.nodes.keys().next().is_none_or(|&founder| founder == me)
            && !first.group.raft.is_initialized().await.map_err(down)?
            && let Roll { silent, any_history: false } = self.call_roll(false).await?
            && silent.is_empty()
        {
            self.found().await?;
        }
        if lone && first.group.look().members.len() > 1 {
            return Code::Conflict
                .refuse("this data_dir belongs to a node of a cluster: start it with its [cluster] nodes");
        }
        if !first.group.is_alone() {
            // Only to hear whether it is this node that does not belong.
            tokio::select! {
                biased;
                caught_up = first.group.barrier() => self.belongs().and(caught_up)?,
                Err(fault) = self.call_roll(false) => return Err(fault),
            }
        }
        let mut plan = self.confirmed_plan().await?;
        if plan.is_lone() {
            self.call_roll(true)
                .await?
                .silent
                .into_iter()
                .next()
                .map_or(Ok(()), |silence| Err(down(silence)))?;
        }
        let nodes = if lone { BTreeMap::from([(me, String::new())]) } else { self.topology.nodes.clone() };
        if plan.shards.len() < self.topology.shards || ((plan.is_lone() || lone) && plan.nodes != nodes) {
            let configure =
                PlanStep::Configure { nodes, replicas: self.topology.replicas, shards: self.topology.shards };
            self.execute(0, TenantId::DEFAULT, 0, Op::Plan(configure)).await?;
            self.news.notify_waiters();
            plan = self.plan()?;
        }
        if !plan.formed || (lone && plan.shards.iter().skip(1).any(|shard| shard.founders.is_empty())) {
            return Err(down("the nodes are forming the cluster"));
        }
        if !lone && plan.replicas != self.topology.replicas {
            tracing::warn!(
                "[cluster] replicas is ignored: it stays {}, as when the cluster formed",
                plan.replicas
            );
        }
        Ok(())
    }

    /// Begins a history, as shard 0's only member.
    async fn found(&self) -> Result<()> {
        let first = self.join(0, Id(self.context.host.random())).await?;
        first
            .group
            .raft
            .initialize(BTreeMap::from([(first.group.member, self.nodes.me)]))
            .await
            .map_err(down)?;
        first.group.standing.subscribe().wait_for(|now| !now.members.is_empty()).await.map(drop).map_err(down)
    }

    /// Asks the other nodes in the config for their histories. It fails if most have another key or
    /// history, or if any has another history and this node is about to bring its own: `leading`.
    async fn call_roll(&self, leading: bool) -> Result<Roll> {
        let others = self.topology.nodes.keys().filter(|&&node| node != self.nodes.me);
        let answers = join_all(others.map(|&node| self.nodes.call::<Option<Id>>(node, Ask::Hello))).await;
        let any_history = answers.iter().any(|answer| matches!(answer, Ok(Some(_))));
        let mut silent: Vec<_> = answers.into_iter().filter_map(Result::err).collect();
        silent.sort_by_key(|fault| fault.code == Code::Unavailable);
        let strangers = silent.iter().filter(|fault| fault.code != Code::Unavailable).count();
        let clash = silent.iter().find(|fault| leading && fault.code == Code::Conflict);
        match clash.or(silent.first().filter(|_| 2 * strangers > self.topology.nodes.len())) {
            Some(fault) => Code::Conflict.refuse(format!("this node is refused, because of {fault}")),
            None => Ok(Roll { silent, any_history }),
        }
    }
}
