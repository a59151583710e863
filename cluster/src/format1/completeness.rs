//! Checks that a directory of format 1 has all of its files, before any of them is converted.
//!
//! A migration deletes the old files and cannot be undone, so a file that turned up afterwards would be of
//! no use. A replica with a missing file is refused even in a cluster, which could rebuild it: all the nodes
//! are stopped for this upgrade, so none can tell whether the other replicas are intact.

use std::collections::BTreeSet;
use std::path::Path;

use countersign_core::model::ClusterPlan;
use countersign_core::{Error, MasterKey, Result};

use super::files::OldFile;
use crate::error::wrong_cluster;
use crate::replica::shard_of_file;
use crate::{DIRECTORY_SHARD, Topology};

/// `names` lists the files in `directory`.
pub fn check(directory: &Path, names: &[String], master_key: &MasterKey, topology: &Topology) -> Result<()> {
    let open = |name: &str| {
        let exists = names.iter().any(|existing| existing == name);
        exists.then(|| OldFile::open(directory, name, master_key)).transpose()
    };

    let mut cluster_id = None;
    let mut present = BTreeSet::new();
    let mut required = BTreeSet::new();
    for shard in names.iter().filter_map(|name| shard_of_file(name)).collect::<BTreeSet<_>>() {
        let state_name = format!("shard-{shard}.state");
        let journal_name = format!("shard-{shard}.journal");
        let state = open(&state_name)?;
        let journal = open(&journal_name)?;
        let last_applied = state.as_ref().map_or(Ok(None), OldFile::last_applied)?;
        let header = journal.as_ref().map_or(Ok(None), OldFile::journal_header)?;

        let (Some(journal), Some(header)) = (journal, header) else {
            if last_applied.is_some() {
                return Err(incomplete_replica(&format!("{journal_name} is missing or empty"), topology));
            }
            continue;
        };
        // The journal is purged only up to a flush, so an intact state file has all the purged entries.
        if header.metadata.purged > last_applied {
            let problem = format!("{state_name} is missing, or is older than {journal_name}");
            return Err(incomplete_replica(&problem, topology));
        }
        if *cluster_id.get_or_insert(header.cluster_id) != header.cluster_id {
            return Err(Error::conflict(format!("{journal_name}: {}", wrong_cluster())));
        }

        present.insert(shard);
        if topology.is_single_node() {
            required.insert(DIRECTORY_SHARD);
        }
        if shard == DIRECTORY_SHARD {
            if let Some(plan) = state.as_ref().map_or(Ok(None), OldFile::plan)? {
                required.extend(shards_without_other_replicas(&plan, topology));
            }
            if topology.is_single_node() {
                required.extend(journal.founded_shards(&header)?);
            }
        }
    }

    match required.difference(&present).next() {
        Some(shard) => Err(Error::integrity(format!(
            "shard-{shard}.state and shard-{shard}.journal are missing, and no other node holds that shard: \
             put them back, or restore a backup"
        ))),
        None => Ok(()),
    }
}

/// The shards that have been founded, and that only this node holds.
fn shards_without_other_replicas(plan: &ClusterPlan, topology: &Topology) -> Vec<u32> {
    let is_only_node = topology.is_single_node() || plan.is_single_node();
    (0..)
        .zip(&plan.shards)
        .filter(|(_, shard)| !shard.founders.is_empty() && (is_only_node || shard.nodes == [topology.node]))
        .map(|(number, _)| number)
        .collect()
}

fn incomplete_replica(problem: &str, topology: &Topology) -> Error {
    let alternative = if topology.is_single_node() {
        "restore a backup"
    } else {
        "move this shard's files away to have it rebuilt from its other replicas"
    };
    Error::integrity(format!("{problem}: put it back, or {alternative}"))
}
