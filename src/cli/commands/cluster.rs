//! `countersign cluster`: shows the cluster's nodes and shards, and adds and removes nodes.

use anyhow::Result;
use countersign_core::api::{ClusterInfo, NodeInfo, NodeSpec, ShardInfo};
use countersign_core::model::NodeId;

use super::local_cluster::LocalClusterArgs;
use crate::cli::GlobalOptions;
use crate::cli::output::print_line;
use crate::cli::table::{Table, comma_list, or_dash};

const STATUS_HINT: &str = "follow its shards with `countersign cluster status`";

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
    Try(LocalClusterArgs),
}

impl Command {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        match self {
            Self::Status => {
                let response = options.user_client()?.get_cluster().await?;
                options.print(&response, print_cluster)
            }
            Self::Add { id, address } => {
                let client = options.signing_client()?;
                let spec = NodeSpec { address };
                let change = client.put_node(id, &spec).await?;
                let message = format!("Node {id} is set at {}: {STATUS_HINT}.", spec.address);
                options.print_change(&client, &change, &message)
            }
            Self::Remove { id } => {
                let client = options.signing_client()?;
                let change = client.delete_node(id).await?;
                options.print_change(&client, &change, &format!("Node {id} is leaving: {STATUS_HINT}."))
            }
            Self::Try(args) => args.run().await,
        }
    }
}

fn print_cluster(cluster: &ClusterInfo) -> Result<()> {
    let node_header = ["NODE", "STATE", "ADDRESS", "ERROR"];
    Table::new(node_header, cluster.nodes.iter().map(node_row)).print("nodes")?;
    print_line("")?;

    let shard_header = ["SHARD", "LEADER", "TERM", "MEMBERS", "PLANNED", "TENANTS"];
    Table::new(shard_header, cluster.shards.iter().map(shard_row)).print("shards")
}

fn node_row(node: &NodeInfo) -> [String; 4] {
    let state = if node.reachable { "up" } else { "down" };
    [node.id.to_string(), state.to_owned(), or_dash(node.address.as_ref()), or_dash(node.error.as_ref())]
}

fn shard_row(shard: &ShardInfo) -> [String; 6] {
    [
        shard.id.to_string(),
        or_dash(shard.leader),
        shard.term.to_string(),
        comma_list(&shard.members),
        comma_list(&shard.planned),
        shard.tenants.to_string(),
    ]
}
