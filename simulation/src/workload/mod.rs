//! The clients of a run: agents, voters, administrators and subscribers of several tenants, and a peer.
//!
//! The workload reaches the nodes only through the API, and has four phases:
//!
//! 1. It creates the tenants.
//! 2. It submits requests and acts on them, while the caller injects faults.
//! 3. After the last fault, it waits for the cluster to settle.
//! 4. It reads the final state of each request and each tenant, which completes the [`History`].

mod api;
mod client;
mod collect;
mod request;
mod settle;
mod subscriber;
mod tenant;

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::future::{join_all, try_join_all};
use serde_json::json;
use tokio::sync::{Barrier, Notify, Semaphore};
use tokio::time::{sleep, timeout};

pub use self::api::{
    ApiRequest, ApiResponse, Credential, OPERATOR_API_KEY, OPERATOR_HMAC_SECRET, StreamingResponse, Transport,
};
pub use self::client::Client;
pub(crate) use self::collect::Observations;
pub(crate) use self::request::{RequestDriver, RequestSpec};
pub(crate) use self::settle::wait_until_settled;
pub(crate) use self::subscriber::{FeedMarkers, StreamEvent, Subscriber, marker_action, subscribe};
pub use self::tenant::{Peer, Tenant};
use crate::history::{History, Operation, OperationRecord, Rule, TenantHistory};
use crate::random::{pick, sleep_ms};

pub struct Workload {
    pub tenants: usize,
    pub requests_per_tenant: usize,
    /// Requests are submitted at random times within this window.
    pub window_ms: u64,
    /// The peer of the first tenant.
    pub peer: Option<Peer>,
    /// Whether every node knows groups and escalation from the start.
    pub has_groups: bool,
    /// The time allowed for creating the tenants, and again for everything after the last fault.
    pub settle_timeout: Duration,
}

impl Workload {
    /// Runs the workload concurrently with `inject_faults`, which must repair every fault before it returns.
    pub async fn run(
        &self,
        client: &Client,
        inject_faults: impl AsyncFnOnce(&[Tenant]) -> Result<()>,
    ) -> Result<History> {
        let tenants = timeout(self.settle_timeout, self.create_tenants(client))
            .await
            .map_err(|_| anyhow!("settles: the tenants could not be set up"))??;
        let run = Run {
            workload: self,
            client,
            tenants: &tenants,
            faults_active: Cell::new(true),
            settled: Barrier::new(tenants.len() + 1),
        };

        let faults_ended = Notify::new();
        let waiting_for = Cell::new("the faults to end");
        let inject_and_settle = async {
            inject_faults(&tenants).await?;
            run.faults_active.set(false);
            faults_ended.notify_one();

            wait_until_settled(client, &waiting_for).await?;
            waiting_for.set("the last calls to be answered, the peer to vote, or a subscriber to catch up");
            run.settled.wait().await;
            anyhow::Ok(())
        };
        let record_history = async {
            let drive_tenants = try_join_all((0..tenants.len()).map(|index| run.drive_tenant(index)));
            let ((), tenants) = tokio::try_join!(inject_and_settle, drive_tenants)?;
            let mirrored = match &self.peer {
                Some(peer) => collect::mirrored_requests(client, peer).await?,
                None => Vec::new(),
            };
            Ok(client.finish_history(tenants, mirrored))
        };
        let deadline = async {
            faults_ended.notified().await;
            sleep(self.settle_timeout).await;
        };

        tokio::select! {
            biased;
            history = record_history => history,
            () = deadline => {
                bail!("settles: {:?} after the last fault, still waiting for {}", self.settle_timeout, waiting_for.get())
            }
        }
    }

    async fn create_tenants(&self, client: &Client) -> Result<Vec<Tenant>> {
        let creations = (0..self.tenants).map(async |number| {
            let mut tenant = Tenant::create(client, format!("t{number}"), json!({})).await?;
            tenant.has_groups = self.has_groups;
            tenant.configure(client).await?;
            anyhow::Ok(tenant)
        });
        let tenants = try_join_all(creations).await?;

        if let Some(peer) = &self.peer {
            tenants[0].federate(client, peer).await?;
        }
        Ok(tenants)
    }
}

/// The state that the tenants share during one run of a [`Workload`].
struct Run<'a> {
    workload: &'a Workload,
    client: &'a Client,
    tenants: &'a [Tenant],
    faults_active: Cell<bool>,
    /// Opens when the cluster has settled and every tenant has finished acting on its requests.
    settled: Barrier,
}

impl Run<'_> {
    /// Runs all the clients of one tenant, and returns the tenant's history.
    async fn drive_tenant(&self, index: usize) -> Result<TenantHistory> {
        let client = self.client;
        let tenant = &self.tenants[index];
        let markers = FeedMarkers::start(client, tenant).await?;

        let rules = self.choose_rules(index);
        let admin_operations = choose_admin_operations();
        let act = async {
            let submitted = Semaphore::new(0);
            let (drivers, admin_operations, checkpoints) = tokio::try_join!(
                self.drive_requests(index, &rules, &submitted),
                self.administer(tenant, admin_operations, &submitted),
                async { Ok(self.sample_checkpoints(tenant).await) },
            )?;

            self.settled.wait().await;
            let requests = join_all(drivers.into_iter().map(RequestDriver::finish)).await;
            markers.submit_end().await?;
            anyhow::Ok(Observations { requests, admin_operations, checkpoints, subscribers: Vec::new() })
        };

        // One subscriber always reads promptly. The other often stalls while faults are active.
        let follow = try_join_all([false, true].map(|may_stall| {
            Subscriber::new(&markers).read_to_end(move || may_stall && self.faults_active.get())
        }));

        let (observations, subscribers) = tokio::try_join!(act, follow)?;
        Observations { subscribers, ..observations }.into_history(client, tenant, markers.ids()).await
    }

    /// The rules that a tenant's requests are drawn from. A rule that is listed more often is more likely.
    fn choose_rules(&self, tenant_index: usize) -> Vec<Rule> {
        let mut rules = vec![Rule::Deploy; 3];
        rules.extend([Rule::Refund; 3]);
        rules.push(pick(&[Rule::Lookup, Rule::Lookup, Rule::Wipe]));
        if self.workload.has_groups {
            rules.extend([Rule::Page; 3]);
        }
        if tenant_index == 0 && self.workload.peer.is_some() {
            rules.extend([Rule::Wire; 4]);
        }
        rules
    }

    /// Adds a permit to `submitted` for each request whose submit has been answered.
    async fn drive_requests(
        &self,
        tenant_index: usize,
        rules: &[Rule],
        submitted: &Semaphore,
    ) -> Result<Vec<RequestDriver<'_>>> {
        let tenant = &self.tenants[tenant_index];
        let other_tenant = &self.tenants[(tenant_index + 1) % self.tenants.len()];

        let requests = (0..self.workload.requests_per_tenant).map(async |number| {
            sleep_ms(0..self.workload.window_ms).await;
            let spec = RequestSpec::random(pick(rules), number);
            let driver = RequestDriver::submit(self.client, tenant, spec).await?;
            submitted.add_permits(1);
            driver.act_randomly(&other_tenant.owner).await;
            Ok(driver)
        });
        try_join_all(requests).await
    }

    /// Performs each operation late enough in the run that some requests are already open. A suspension
    /// waits for the last submit, and so races with the consumes.
    async fn administer(
        &self,
        tenant: &Tenant,
        operations: Vec<Operation>,
        submitted: &Semaphore,
    ) -> Result<Vec<OperationRecord>> {
        let window_ms = self.workload.window_ms;
        let records = operations.into_iter().map(async |operation| {
            sleep_ms(window_ms / 3..window_ms).await;
            if operation == Operation::Suspend {
                submitted.acquire_many(self.workload.requests_per_tenant as u32).await?.forget();
            }
            tenant.administer(self.client, operation).await
        });
        try_join_all(records).await
    }

    /// Asks for a signed checkpoint at three random times, and returns those that it got.
    async fn sample_checkpoints(&self, tenant: &Tenant) -> Vec<String> {
        let samples = (0..3).map(async |_| {
            sleep_ms(0..self.workload.window_ms).await;
            self.client.send(tenant.owner.get("/audit/checkpoint")).await
        });
        let responses = join_all(samples).await;
        responses
            .into_iter()
            .filter(|response| response.status == 200)
            .map(|response| response.text)
            .collect()
    }
}

fn choose_admin_operations() -> Vec<Operation> {
    let candidates = [Operation::Demote(pick(&[1, 2, 4])), Operation::RaiseQuorum, Operation::Suspend];
    candidates.into_iter().filter(|_| rand::random_bool(0.4)).collect()
}
