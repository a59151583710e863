//! Simulated runs that follow a fixed script instead of a random workload with random faults.
//!
//! Each script forces one situation in which a particular bug would break a promise. It waits for conditions
//! and holds the nodes in place with faults, so it reaches that situation under any seed. A script asserts
//! nothing about the results. It records a history, which goes through the same checks as a random run.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use clap::ValueEnum;
use countersign_core::api::{ClusterInfo, ShardInfo};
use countersign_core::model::NodeId;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::history::{History, Operation, OperationRecord, OperationResult, Rule};
use crate::seed::RunReport;
use crate::workload::{
    Client, Credential, FeedMarkers, Observations, RequestDriver, RequestSpec, Subscriber, Tenant,
    wait_until_settled,
};
use crate::world::{DiskSpeed, Layout, MoveFault, MoveTrigger, World, host_name};

/// The simulated time that a whole script may take.
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(120);

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// More frames than a connection and a queue of one frame can hold together.
const FRAMES_TO_OVERFLOW: usize = 8;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Script {
    /// A write is sent while the followers cannot fsync, and then every machine loses power
    OutageBeforeSync,
    /// A signed vote is sent again after the node has restarted
    ReplayAfterRestart,
    /// A leader is cut off, and is read from after its successor has accepted a write
    ReadFromOldLeader,
    /// One approver votes with each of two keys, and the agent then tries to consume
    VoteWithTwoKeys,
    /// A subscriber stops reading until its queue has overflowed
    StalledSubscriber,
    /// The overflow of a subscriber's queue drops the frame at which it was to stop
    EndMarkerDropped,
    /// A request is consumed after its tenant has been copied to another shard, and again after the move
    ConsumeDuringMove,
    /// An agent is suspended, and then tries to consume an approved request on every node
    ConsumeAfterSuspension,
}

impl Script {
    /// Every choice that the script leaves open is made with `rand`, which the caller must have seeded.
    pub fn run(self, verbose: bool) -> RunReport {
        let world = World::new(self.layout(), verbose);
        let script_world = world.clone();
        let history = world.run(async move {
            let waiting_for = Cell::new("the script to end");
            let history = timeout(SCRIPT_TIMEOUT, self.record_history(&script_world, &waiting_for)).await;
            history.map_err(|_| anyhow!("settles: still waiting for {}", waiting_for.get()))?
        });
        RunReport::new(&world, history.flatten())
    }

    fn layout(self) -> Layout {
        let single_node = Layout {
            nodes: 1,
            shards: 1,
            has_peer: false,
            stream_capacity: 1024,
            flush_bytes: 1 << 20,
            tick_ms: 4,
        };
        match self {
            Self::ReplayAfterRestart | Self::VoteWithTwoKeys => single_node,
            Self::StalledSubscriber | Self::EndMarkerDropped => Layout { stream_capacity: 1, ..single_node },
            Self::OutageBeforeSync | Self::ReadFromOldLeader | Self::ConsumeAfterSuspension => {
                Layout { nodes: 3, ..single_node }
            }
            // With six nodes, the two shards have no voting member in common.
            Self::ConsumeDuringMove => Layout { nodes: 6, shards: 2, ..single_node },
        }
    }

    async fn record_history(self, world: &Arc<World>, waiting_for: &Cell<&'static str>) -> Result<History> {
        let client = &Client::new(world.clone(), world.layout.nodes);
        wait_until_settled(client, waiting_for).await?;

        waiting_for.set("the script to end");
        let tenant = &mut Tenant::create(client, "t0".into(), json!({})).await?;
        tenant.configure(client).await?;
        let markers = &FeedMarkers::start(client, tenant).await?;

        // The subscriber connects now, and reads nothing until the script has ended.
        let mut subscriber = Subscriber::new(markers);
        subscriber.connect().await;

        let mut run =
            ScriptRun { world, client, tenant, markers, requests: Vec::new(), admin_operations: Vec::new() };
        match self {
            Self::OutageBeforeSync => run.outage_before_sync().await?,
            Self::ReplayAfterRestart => run.replay_after_restart().await?,
            Self::ReadFromOldLeader => run.read_from_old_leader().await?,
            Self::VoteWithTwoKeys => run.vote_with_two_keys().await?,
            Self::StalledSubscriber => run.overflow_subscriber_queue().await?,
            Self::EndMarkerDropped => run.drop_end_marker().await?,
            Self::ConsumeDuringMove => run.consume_during_move().await?,
            Self::ConsumeAfterSuspension => run.consume_after_suspension().await?,
        }
        wait_until_settled(client, waiting_for).await?;

        waiting_for.set("the last calls to be answered, or the subscriber to catch up");
        let mut observations =
            Observations { admin_operations: run.admin_operations, ..Observations::default() };
        for request in run.requests {
            observations.requests.push(request.finish().await);
        }
        if !markers.is_end_marked() {
            markers.submit_end().await?;
        }
        observations.subscribers.push(subscriber.read_to_end(|| false).await?);

        let tenant_history = observations.into_history(client, tenant, markers.ids()).await?;
        Ok(client.finish_history(vec![tenant_history], Vec::new()))
    }
}

struct ScriptRun<'a> {
    world: &'a World,
    client: &'a Client,
    tenant: &'a Tenant,
    markers: &'a FeedMarkers<'a>,
    /// The requests that the script has finished with.
    requests: Vec<RequestDriver<'a>>,
    admin_operations: Vec<OperationRecord>,
}

impl<'a> ScriptRun<'a> {
    /// Only the leader can fsync the cancellation, and the leader's disk is then lost. A correct cluster
    /// therefore never acknowledges the cancellation, and one that does acknowledge it loses it.
    async fn outage_before_sync(&mut self) -> Result<()> {
        let request = self.submit().await?;
        // A follower that was stuck in an earlier write would never get as far as acknowledging this one.
        self.wait_until_disks_are_idle().await;

        let leader = self.leader().await?;
        let followers = self.nodes_except(leader);
        self.world.set_disk_speed(&followers, DiskSpeed::Stalled);
        request.send_to(leader, &request.cancel()).await;

        for node in self.client.nodes() {
            self.world.cut_power(node, "power cut");
        }
        self.world.machine(leader).replace_disk();
        self.world.set_disk_speed(&followers, DiskSpeed::Normal);

        self.requests.push(request);
        Ok(())
    }

    /// The restart empties the nonce cache, so only the stored nonce can reveal the replay.
    async fn replay_after_restart(&mut self) -> Result<()> {
        let request = self.submit().await?;
        let vote = request.approve(&self.tenant.voters[0]);
        request.send(&vote).await;

        self.world.cut_power(1, "power cut");
        while request.send(&vote).await == OperationResult::Unknown {
            sleep(Duration::from_secs(1)).await;
        }

        self.requests.push(request);
        Ok(())
    }

    /// A node that is cut off stops acting as the leader after 3.5 seconds. The read must come before that,
    /// so the steps are repeated if an election happens to be slow.
    async fn read_from_old_leader(&mut self) -> Result<()> {
        const MAX_FAILOVER: Duration = Duration::from_secs(2);

        loop {
            let request = self.submit().await?;
            let leader = self.leader().await?;
            let followers = self.nodes_except(leader);

            for &follower in &followers {
                turmoil::partition(host_name(leader), host_name(follower));
            }
            let cut_off_at = Instant::now();
            let cancelled = request.send_to(followers[0], &request.cancel()).await == OperationResult::Done;
            let was_in_time = cut_off_at.elapsed() < MAX_FAILOVER;
            request.send_to(leader, &request.read()).await;
            for &follower in &followers {
                turmoil::repair(host_name(leader), host_name(follower));
            }

            self.requests.push(request);
            if cancelled && was_in_time {
                return Ok(());
            }
            wait_until_settled(self.client, &Cell::default()).await?;
        }
    }

    /// The request needs two approvals, and gets two from the same person.
    async fn vote_with_two_keys(&mut self) -> Result<()> {
        let request = self.submit().await?;
        for voter in self.tenant.voters.iter().filter(|voter| voter.bit == 1) {
            request.send(&request.approve(voter)).await;
        }
        request.send(&request.consume(0)).await;

        self.requests.push(request);
        Ok(())
    }

    async fn consume_after_suspension(&mut self) -> Result<()> {
        let request = self.submit().await?;
        for voter in &self.tenant.voters[..2] {
            request.send(&request.approve(voter)).await;
        }
        self.admin_operations.push(self.tenant.administer(self.client, Operation::Suspend).await?);
        for node in self.client.nodes() {
            request.send_to(node, &request.consume(0)).await;
        }

        self.requests.push(request);
        Ok(())
    }

    async fn overflow_subscriber_queue(&mut self) -> Result<()> {
        for _ in 0..FRAMES_TO_OVERFLOW {
            let request = self.submit().await?;
            self.requests.push(request);
        }
        Ok(())
    }

    /// The first overflow fills the connection, so that the marker has to wait in the queue. The second
    /// pushes the marker out.
    async fn drop_end_marker(&mut self) -> Result<()> {
        self.overflow_subscriber_queue().await?;
        self.markers.submit_end().await?;
        self.overflow_subscriber_queue().await
    }

    /// Holds a move between its copy and its activation by stalling the target shard's disks. A consume that
    /// the source shard accepts in that time is missing from the copy, so the target releases the call again.
    async fn consume_during_move(&mut self) -> Result<()> {
        let request = self.submit().await?;
        for voter in &self.tenant.voters[..2] {
            request.send(&request.approve(voter)).await;
        }

        let source = self.tenant.shard(self.client).await?;
        let target = 1 - source;
        let shards = self.shards().await?;
        let source_node = shards[source].members[0];
        let target_nodes = &shards[target].members;
        ensure!(
            shards[source].members.iter().all(|node| !target_nodes.contains(node)),
            "the script needs shards with no member in common"
        );

        let fault = MoveFault::StallDisks(target_nodes.clone());
        *self.world.move_trigger.lock() = Some(MoveTrigger { step: "copied", fault });
        ensure!(self.tenant.move_to(self.client, target).await, "the move was refused");
        while self.world.move_trigger.lock().is_some() {
            sleep(POLL_INTERVAL).await;
        }
        request.send_to(source_node, &request.consume(0)).await;

        self.world.set_disk_speed(target_nodes, DiskSpeed::Normal);
        while !self.world.has_happened("tenant moved") {
            sleep(POLL_INTERVAL).await;
        }
        while request.send(&request.consume(1)).await == OperationResult::Unknown {
            sleep(Duration::from_secs(1)).await;
        }

        self.requests.push(request);
        Ok(())
    }

    /// Submits a request that needs two approvals.
    async fn submit(&self) -> Result<RequestDriver<'a>> {
        let spec = RequestSpec::simple(Rule::Deploy, self.requests.len());
        RequestDriver::submit(self.client, self.tenant, spec).await
    }

    async fn shards(&self) -> Result<Vec<ShardInfo>> {
        let cluster: ClusterInfo = self.client.read(&Credential::operator(), "/cluster").await?.parse()?;
        Ok(cluster.shards)
    }

    /// The leader of shard 0.
    async fn leader(&self) -> Result<NodeId> {
        self.shards().await?[0].leader.context("the shard has no leader")
    }

    fn nodes_except(&self, excluded: NodeId) -> Vec<NodeId> {
        self.client.nodes().into_iter().filter(|&node| node != excluded).collect()
    }

    /// Waits until background work, such as flushing and purging the journal, has stopped writing.
    async fn wait_until_disks_are_idle(&self) {
        loop {
            let syncs_before = self.world.total_io().syncs;
            sleep(Duration::from_secs(5)).await;
            if self.world.total_io().syncs == syncs_before {
                return;
            }
        }
    }
}
