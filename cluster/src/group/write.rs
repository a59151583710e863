//! Commits commands through the group's leader.

use countersign_actors::EncodedCommand;
use countersign_core::Result;
use countersign_core::model::CommandOutput;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::{Group, LastError};
use crate::raft::EntryBatch;
use crate::rpc::Rpc;

/// The result of committing one entry. Sent by position, so the fields must keep their order.
#[derive(Serialize, Deserialize)]
pub(crate) struct Committed {
    /// How many entries the log has up to and including this one.
    entry_count: u64,
    /// One answer for each command, in order.
    answers: Vec<Result<CommandOutput>>,
}

impl Group {
    /// Has the leader commit the commands, and returns their answers once this replica has applied them.
    pub(super) async fn commit_and_apply(
        &self,
        commands: Vec<EncodedCommand>,
        deadline: Instant,
    ) -> Result<Vec<Result<CommandOutput>>> {
        let last_error = LastError::default();
        let commit = async {
            let run_locally = || self.commit_as_leader(commands.clone());
            let make_rpc = || Rpc::Commit {
                shard: self.shard(),
                commands: commands.iter().map(|encoded| encoded.bytes.clone()).collect(),
            };
            let committed = self.run_on_leader(run_locally, make_rpc, &last_error).await;

            self.wait_until_applied(committed.entry_count).await;
            committed.answers
        };

        timeout_at(deadline, commit).await.map_err(|_| {
            let cause = self.timeout_error(last_error.lock().take());
            cause.clone().with_message(format!("a write may or may not have happened, as {cause}"))
        })
    }

    /// Commits the commands as one entry, with this node's time. Fails if this replica is not the leader.
    pub async fn commit_as_leader(&self, commands: Vec<EncodedCommand>) -> Result<Committed> {
        // This store cannot apply a command of a tenant whose rows are damaged, but an undamaged learner
        // would apply it. Such a command is kept out of the log, so that the two do not diverge.
        let mut checks = Vec::with_capacity(commands.len());
        let mut accepted = Vec::with_capacity(commands.len());
        for encoded in commands {
            let check = self.store.check_applicable(&encoded.command);
            if check.is_ok() {
                accepted.push(encoded);
            }
            checks.push(check);
        }

        // While `_decoded` lives, the writer takes the commands from it and does not decode the entry.
        let (batch, _decoded) = EntryBatch::new(self.host.now(), accepted);
        let result = self.raft.client_write(batch).await;
        let written = result.map_err(|error| self.leader_error(error))?;

        // Merge the errors of the rejected commands with the answers of the others, in the original order.
        let mut applied_answers = written.data.into_iter();
        let mut answers = Vec::with_capacity(checks.len());
        for check in checks {
            match check {
                Ok(()) => answers.extend(applied_answers.next()),
                Err(error) => answers.push(Err(error)),
            }
        }
        Ok(Committed { entry_count: written.log_id.index + 1, answers })
    }
}
