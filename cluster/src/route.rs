//! The way to any tenant or shard, from any node.

use std::sync::Arc;

use countersign_actors::{COMMIT_TIMEOUT, Journal as _, Shard};
use countersign_core::identity::{Ledger, Placement, listing_of};
use countersign_core::machine::{Answer, Command, Op};
use countersign_core::state::{Key, Row, View, table};
use countersign_core::{Code, Result, TenantId};
use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Duration, sleep, timeout};

use crate::link::down;
use crate::nodes::Ask;
use crate::replica::Running;
use crate::{FrameStream, Node};

/// How long one node is given to answer before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(250);
/// About how many bytes of rows an excerpt has.
const EXCERPT_BYTES: usize = 256 << 10;

/// Where a tenant was found.
pub enum Located<T> {
    Local(T),
    /// In a shard that this node does not serve: see [`Node::relay`].
    Remote(u32),
    NotFound,
}

/// What one shard has of a tenant, at one moment.
#[derive(Serialize, Deserialize)]
pub(crate) struct Excerpt {
    pub placement: Option<Placement>,
    pub ledger: Option<Ledger>,
    pub rows: Vec<Row>,
}

impl Excerpt {
    pub fn read(view: View<'_>, mut after: Option<Key>) -> Result<Self> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while let Some(key) = after.filter(|_| bytes < EXCERPT_BYTES) {
            let page = view.raw_rows(&key, 8)?;
            after = page.last().map(|(key, _)| key.clone());
            bytes += page.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
            rows.extend(page);
        }
        Ok(Self { placement: view.get(table::PLACEMENT, &())?, ledger: view.get(table::LEDGER, &())?, rows })
    }
}

impl Node {
    /// This node's replica of `shard`, if it is one that should take calls.
    pub(crate) fn voting(&self, shard: u32) -> Result<Arc<Running>> {
        let running = self.replica(shard)?;
        let planned = || {
            self.plan().is_ok_and(|plan| {
                plan.shards.get(shard as usize).is_some_and(|it| it.nodes.contains(&self.nodes.me))
            })
        };
        // One that was removed may never have been told, and then only finds itself cut off.
        if shard == 0
            || self.link.is_none()
            || (running.group.is_voter() && (running.group.is_connected() || planned()))
        {
            return Ok(running);
        }
        Code::Unavailable.refuse(format!("this node has no vote in shard {shard}"))
    }

    /// Finds a tenant, and has `open` look at it if it is here. `open` must refuse as misplaced a
    /// tenant that the shard does not serve.
    pub async fn locate<T, F: Future<Output = Result<T>>>(
        &self,
        tenant: TenantId,
        open: impl Fn(Arc<Shard>) -> F,
    ) -> Result<Located<T>> {
        self.check_serving()?;
        let directory = self.replica(0);
        let heard = match &directory {
            Ok(_) if tenant == TenantId::DEFAULT => Some(0),
            Ok(first) => listing_of(first.shard.peek().view(TenantId::DEFAULT), tenant)
                .ok()
                .flatten()
                .map(|listing| listing.shard),
            Err(_) => None,
        };
        // A fault in the directory must not hide the tenants that are here.
        let serves = |(_, running): &(u32, Arc<Running>)| {
            Placement::serving(running.shard.peek().view(tenant)).is_ok()
        };
        let look = async |shard| match self.voting(shard) {
            Ok(running) => open(running.shard.clone()).await.map(Located::Local),
            Err(fault) if self.nodes.others().is_empty() => Err(fault),
            Err(_) => Ok(Located::Remote(shard)),
        };
        if let Some(shard) = heard.or_else(|| self.running().into_iter().find(serves).map(|(shard, _)| shard))
        {
            match look(shard).await {
                Err(fault) if fault.code == Code::Misplaced => {}
                reached => return reached,
            }
        }
        match directory?.shard.read_unchecked(TenantId::DEFAULT, |view| listing_of(view, tenant)).await? {
            Some(listing) => look(listing.shard).await,
            None => Ok(Located::NotFound),
        }
    }

    /// Reads the directory of tenants as it stands.
    pub async fn read_directory<T>(&self, read: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        self.check_serving()?;
        self.replica(0)?.shard.read_unchecked(TenantId::DEFAULT, read).await
    }

    /// Tries `attempt` on the other nodes, those that should hold `shard` first, until one takes it.
    async fn try_any<T, F: Future<Output = Result<T>>>(
        &self,
        shard: u32,
        attempt: impl Fn(u64) -> F,
    ) -> Result<T> {
        let planned = self.plan()?.shards.get(shard as usize).map(|it| it.nodes.clone()).unwrap_or_default();
        let mut others = self.nodes.others();
        others.sort_by_key(|node| planned.iter().position(|planned| planned == node).unwrap_or(usize::MAX));
        let (mut others, mut asked, mut cause) = (others.into_iter(), FuturesUnordered::new(), None);
        let tried = async {
            loop {
                asked.extend(others.next().map(&attempt));
                tokio::select! {
                    biased;
                    answer = asked.next() => match answer {
                        Some(Err(fault)) => drop(cause.get_or_insert(fault)),
                        answer => return answer,
                    },
                    () = sleep(HEAD_START) => {}
                }
            }
        };
        let answer = timeout(COMMIT_TIMEOUT, tried).await.ok().flatten();
        answer.unwrap_or_else(|| {
            Err(down(format!(
                "no node of shard {shard} can be reached: {}",
                cause.unwrap_or_else(|| down("none answers"))
            )))
        })
    }

    /// Asks any node that serves `shard`. It may be asked of several, so it must be safe to repeat.
    pub(crate) async fn ask_any<T: DeserializeOwned>(&self, shard: u32, ask: impl Fn() -> Ask) -> Result<T> {
        let attempt = async |node| match self.nodes.try_call(node, ask()).await? {
            Err(fault) if matches!(fault.code, Code::Unavailable | Code::Storage) => Err(fault),
            answer => Ok(answer),
        };
        self.try_any(shard, attempt).await?
    }

    /// Opens a pipe to a node that serves `shard`, whose [`Node::relayed`] gives the other end.
    pub async fn open_relay(&self, shard: u32) -> Result<FrameStream> {
        self.open_any(shard, || Ask::Relay { shard }).await
    }

    /// Opens a pipe to the first node that says that it can do what is asked.
    pub(crate) async fn open_any(&self, shard: u32, ask: impl Fn() -> Ask) -> Result<FrameStream> {
        let attempt = async |node| {
            let mut pipe = self.nodes.open(node, ask()).await?;
            pipe.receive::<Result<()>>().await?.map(|()| pipe)
        };
        self.try_any(shard, attempt).await
    }

    /// Waits for another node to relay a call to this one.
    pub async fn accept_relay(&self) -> Option<FrameStream> {
        self.relayed.1.lock().await.recv().await
    }

    /// Commits some of the cluster's own work in any shard.
    pub(crate) async fn execute(&self, shard: u32, tenant: TenantId, epoch: u64, op: Op) -> Answer {
        self.commit(shard, Command { id: self.context.host.new_id(), tenant, epoch, op }).await
    }

    pub(crate) async fn commit(&self, shard: u32, command: Command) -> Answer {
        let command = Arc::new(command);
        match self.voting(shard) {
            Ok(running) => running.shard.commit(command).await,
            Err(_) => self.ask_any(shard, || Ask::Execute { shard, command: command.clone() }).await,
        }
    }

    /// What any shard has of a tenant, with some rows from after `after` if that is given.
    pub(crate) async fn excerpt(&self, shard: u32, tenant: TenantId, after: Option<Key>) -> Result<Excerpt> {
        match self.voting(shard) {
            Ok(running) => running.shard.read(tenant, |view| Excerpt::read(view, after)).await,
            Err(_) => self.ask_any(shard, || Ask::Excerpt { shard, tenant, after: after.clone() }).await,
        }
    }
}
