//! How a starting node founds a cluster, or finds its place in an existing one.
//!
//! A cluster always grows from a single node, so a lone node, a new cluster and a lone node that is being
//! expanded all take the same steps:
//!
//! 1. The *founder* chooses a random cluster id, and starts the directory shard with itself as the only
//!    member. The founder is the node that already has data or, if none does, the configured node with the
//!    lowest number.
//! 2. The founder writes the nodes, shards and replicas from its config into the plan.
//! 3. The `reconcile` module carries out that plan like any other. It adds the other nodes to the directory
//!    shard, starts the other shards, and marks the plan as formed.
//! 4. Each node serves once it has read a formed plan.
//!
//! A node without data never adds itself to a cluster. It waits until a leader adds it.
//!
//! # Invariants
//!
//! Two clusters that were founded separately can never be merged, because each may have released the same
//! call. These rules keep one set of nodes from becoming two clusters:
//!
//! - A node founds a cluster only after *every* other configured node has responded that it has no data. A
//!   node that is silent might hold the existing cluster.
//! - Every RPC carries the cluster id, and nodes with different ids reject each other's RPCs.
//! - A node that finds itself to be the odd one out exits, and leaves its data as it is.
//!
//! Every step is safe to repeat, and is chosen from what is on disk, so a crash during formation only delays
//! it.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_actors::Journal as _;
use countersign_core::commands::cluster::PlanUpdate;
use countersign_core::machine::Operation;
use countersign_core::model::ClusterPlan;
use countersign_core::{Error, Id, IdKey, RefusalCode, Result};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::error::unavailable;
use crate::group::Group;
use crate::rpc::Rpc;
use crate::{DIRECTORY_SHARD, Node};

/// How long to wait between calls of [`Node::try_form_cluster`].
pub(crate) const RETRY_DELAY: Duration = Duration::from_millis(50);

/// How the other configured nodes responded to [`Rpc::Hello`].
struct Survey {
    /// Whether any of them already has a cluster id.
    any_has_data: bool,
    /// The errors of the nodes that have another master key or cluster id.
    rejections: Vec<Error>,
    /// The errors of the nodes that could not be reached.
    unreachable: Vec<Error>,
}

impl Survey {
    fn check_all_responded(&self) -> Result<()> {
        match self.rejections.first().or(self.unreachable.first()) {
            Some(error) => Err(unavailable(error)),
            None => Ok(()),
        }
    }

    /// Fails permanently if most of the configured nodes reject this one. If only a minority does, they are
    /// the ones that are misconfigured.
    fn check_not_outnumbered(&self, configured_nodes: usize) -> Result<()> {
        if 2 * self.rejections.len() > configured_nodes {
            return Err(rejected(&self.rejections[0]));
        }
        Ok(())
    }

    /// Fails permanently if any node has another cluster id.
    fn check_no_other_cluster(&self) -> Result<()> {
        match self.rejections.iter().find(|error| error.is(RefusalCode::Conflict)) {
            Some(error) => Err(rejected(error)),
            None => Ok(()),
        }
    }
}

fn rejected(cause: &Error) -> Error {
    Error::conflict(format!("this node is refused, because of {cause}"))
}

impl Node {
    /// Waits until the cluster has formed, without starting to serve.
    pub(crate) async fn form_cluster(&self) -> Result<()> {
        loop {
            match self.try_form_cluster().await {
                Err(error) if error.is_unavailable() => sleep(RETRY_DELAY).await,
                result => return result,
            }
        }
    }

    /// Takes every step of formation that is possible now, and succeeds if the cluster has formed. An
    /// `Unavailable` error says what the node is waiting for.
    pub(crate) async fn try_form_cluster(&self) -> Result<()> {
        let has_data = !self.replicas.read().is_empty();
        if !has_data {
            self.check_may_found().await?;
            self.found_cluster().await?;
        }

        let directory = self.directory_replica()?;
        self.resume_founding(&directory.group).await?;
        self.catch_up(&directory.group).await?;

        let plan = self.apply_config_to_plan().await?;
        self.check_formed(&plan)?;

        // A lone node has nobody to wait for, so a new release or key takes effect before it serves.
        if plan.is_single_node() {
            self.agree(&plan).await?;
        }
        self.follow_agreement(&self.local_plan()?);

        if !self.topology.is_single_node() && plan.replicas != self.topology.replicas {
            tracing::warn!(
                "[cluster] replicas is ignored: it stays {}, as when the cluster formed",
                plan.replicas
            );
        }
        Ok(())
    }

    async fn check_may_found(&self) -> Result<()> {
        let survey = self.checked_survey().await?;
        if survey.any_has_data {
            return Err(unavailable(format!(
                "the cluster has to take this node in; if it is new, add it as node {}",
                self.id()
            )));
        }
        survey.check_all_responded()?;

        let founder = self.topology.founder();
        if founder != self.id() {
            return Err(unavailable(format!("node {founder} has to found the cluster")));
        }
        Ok(())
    }

    /// Starts the directory shard under a new cluster id, with this node as its only member.
    async fn found_cluster(&self) -> Result<()> {
        let cluster_id = Id(self.context.host.random());
        // A restore has already adopted the id key of its backup.
        self.context.adopt_id_key(IdKey::new(&self.context.host.random::<32>()));
        let directory = self.ensure_replica(DIRECTORY_SHARD, cluster_id).await?;
        let group = &directory.group;

        let members = BTreeMap::from([(group.member, self.id())]);
        group.raft.initialize(members).await.map_err(unavailable)?;

        // The steps that follow read the published status, so wait for it to show the new member.
        group.status.subscribe().wait_for(|status| !status.members.is_empty()).await.map_err(unavailable)?;
        Ok(())
    }

    /// Finishes founding if the founder crashed after creating its files but before initializing Raft.
    async fn resume_founding(&self, directory: &Group) -> Result<()> {
        let is_founder = self.topology.founder() == self.id();
        if !is_founder || directory.raft.is_initialized().await.map_err(unavailable)? {
            return Ok(());
        }

        // The files also look like this if an existing cluster has just begun to add this node.
        let survey = self.checked_survey().await?;
        if !survey.any_has_data && survey.check_all_responded().is_ok() {
            self.found_cluster().await?;
        }
        Ok(())
    }

    /// Waits until this node's replica of the directory shard is up to date.
    async fn catch_up(&self, directory: &Group) -> Result<()> {
        if self.topology.is_single_node() && directory.current_status().members.len() > 1 {
            return Err(Error::conflict(
                "this data_dir belongs to a node of a cluster: start it with its [cluster] nodes",
            ));
        }
        if directory.is_only_member() {
            return Ok(());
        }

        // A node that the others reject would never catch up. The survey detects that case.
        tokio::select! {
            biased;
            caught_up = directory.barrier() => {
                self.check_not_removed()?;
                caught_up
            }
            Err(error) = self.checked_survey() => Err(error),
        }
    }

    /// Updates the plan if the config asks for a change that a config is allowed to make. Returns the plan.
    async fn apply_config_to_plan(&self) -> Result<ClusterPlan> {
        let topology = &self.topology;
        let plan = self.confirmed_plan().await?;

        // This node is about to copy its data to the others, so none of them may have data of its own.
        if plan.is_single_node() {
            let survey = self.survey().await;
            survey.check_no_other_cluster()?;
            survey.check_not_outnumbered(topology.nodes.len())?;
            survey.check_all_responded()?;
        }

        // In a plan, a lone node is listed with an empty address.
        let nodes = if topology.is_single_node() {
            BTreeMap::from([(self.id(), String::new())])
        } else {
            topology.nodes.clone()
        };
        let adds_shards = plan.shards.len() < topology.shards;
        let changes_nodes = (plan.is_single_node() || topology.is_single_node()) && plan.nodes != nodes;
        if !adds_shards && !changes_nodes {
            return Ok(plan);
        }

        let step = PlanUpdate::Configure { nodes, replicas: topology.replicas, shards: topology.shards };
        self.execute_in_directory(Operation::UpdatePlan(step)).await?;
        self.reconcile_now.notify_waiters();
        self.local_plan()
    }

    fn check_formed(&self, plan: &ClusterPlan) -> Result<()> {
        // A lone node's plan counts as formed from the start, so its other shards are checked separately.
        let has_unfounded_shard = plan.shards.iter().skip(1).any(|shard| shard.founders.is_empty());
        if !plan.formed || (self.topology.is_single_node() && has_unfounded_shard) {
            return Err(unavailable("the nodes are forming the cluster"));
        }
        Ok(())
    }

    /// Surveys the other nodes, and fails permanently if most of them reject this one.
    async fn checked_survey(&self) -> Result<Survey> {
        let survey = self.survey().await;
        survey.check_not_outnumbered(self.topology.nodes.len())?;
        Ok(survey)
    }

    async fn survey(&self) -> Survey {
        let mut hellos = Vec::new();
        for &node in self.topology.nodes.keys() {
            if node != self.id() {
                hellos.push(self.rpc.send::<Option<Id>>(node, Rpc::Hello));
            }
        }

        let mut survey = Survey { any_has_data: false, rejections: Vec::new(), unreachable: Vec::new() };
        for response in join_all(hellos).await {
            match response {
                Ok(cluster_id) => survey.any_has_data |= cluster_id.is_some(),
                Err(error) if error.is_unavailable() => survey.unreachable.push(error),
                Err(error) => survey.rejections.push(error),
            }
        }
        survey
    }
}
