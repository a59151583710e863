//! `cluster`

use anyhow::Result;
use countersign_core::cluster::NodeId;
use countersign_core::cluster::wire::{ClusterInfo, NodeInfo, NodeSpec, ShardInfo};

use super::Context;
use super::output::say;
use super::table::{Table, list};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the nodes and the shards
    Status,
    /// Add a node, or change its address
    Add {
        /// The `node` in its config
        id: NodeId,
        /// Its QUIC address
        #[arg(value_name = "HOST:PORT")]
        address: String,
    },
    /// Take a node out of the cluster
    Remove { id: NodeId },
    /// Run three nodes on this machine, in a temporary folder, until Ctrl-C
    Try(super::trial::Trial),
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        const FOLLOW: &str = "follow its shards with `countersign cluster status`";
        match self {
            Self::Try(trial) => trial.run().await,
            Self::Status => context.print(&context.reader()?.cluster().await?, show),
            Self::Add { id, address } => {
                let (client, done) = (context.signer()?, format!("Node {id} is set at {address}: {FOLLOW}."));
                context.print_change(
                    &client,
                    &client.put_node(id, &NodeSpec { address }).await?,
                    &done,
                    |_| Ok(()),
                )
            }
            Self::Remove { id } => {
                let (client, done) = (context.signer()?, format!("Node {id} is leaving: {FOLLOW}."));
                context.print_change(&client, &client.delete_node(id).await?, &done, |()| Ok(()))
            }
        }
    }
}

fn show(cluster: &ClusterInfo) -> Result<()> {
    let node = |NodeInfo { id, address, reachable, error }: &NodeInfo| {
        [id.to_string(), if *reachable { "up" } else { "down" }.into(), list(address), list(error)]
    };
    let shard = |ShardInfo { id, leader, term, members, planned, tenants }: &ShardInfo| {
        [id.to_string(), list(leader), term.to_string(), list(members), list(planned), tenants.to_string()]
    };
    Table::new(["NODE", "STATE", "ADDRESS", "ERROR"], cluster.nodes.iter().map(node)).print("nodes")?;
    say("")?;
    let header = ["SHARD", "LEADER", "TERM", "MEMBERS", "PLANNED", "TENANTS"];
    Table::new(header, cluster.shards.iter().map(shard)).print("shards")
}
