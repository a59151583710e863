//! One machine: what outlives its process, and the process itself, which is a whole node with its API.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use countersign::server::api::{Api, Body, Call, Head};
use countersign_actors::{Environment, Settings};
use countersign_cluster::{Node, NodeOptions, Topology};
use countersign_core::cluster::NodeId;
use countersign_core::{Timestamp, Vault};
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt as _, stream};
use tokio::sync::{Notify, mpsc, oneshot};

use super::disk::Files;
use super::{Life, PARTNER, Trouble, World, address_of, name_of};
use crate::workload::{API_KEY, Front, HMAC_SECRET, Request, Response};

/// How long a process that has ended waits to be started again, in milliseconds.
const RESTART_DELAY: u64 = 300;

type Knock = (Request, oneshot::Sender<Response>);

/// What a machine has sent and synced.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub packets: u64,
    pub bytes: u64,
    pub syncs: u64,
}

#[derive(Default)]
pub struct Machine {
    /// How many milliseconds its wall clock is ahead.
    pub skew: i64,
    pub trouble: Trouble,
    pub slow_disk: bool,
    /// How many actors are yet to panic.
    pub panics: u32,
    pub traffic: Traffic,
    pub(super) files: Files,
    /// The number of the life that has the power.
    pub(super) life: Option<u64>,
    pub(super) runtime: Option<tokio::runtime::Id>,
    boots: u64,
    boots_at: u64,
    halted: bool,
    door: Option<mpsc::UnboundedSender<Knock>>,
    node: Weak<Node>,
    stopping: Arc<Notify>,
}

impl Machine {
    pub(super) fn new(on: bool) -> Self {
        Self { boots_at: if on { 0 } else { u64::MAX }, halted: true, ..Self::default() }
    }

    /// Says whether its tasks are now to be dropped, and whether it is to boot.
    pub(super) fn switch(&mut self, now: u64) -> (bool, bool) {
        let halts = self.life.is_none() && !std::mem::replace(&mut self.halted, true);
        let boots = self.life.is_none() && self.boots_at <= now;
        if boots {
            self.boots += 1;
            (self.life, self.halted) = (Some(self.boots), false);
        }
        (halts, boots)
    }

    /// Ends the process, if it runs. What it has written stays in the cache.
    fn end(&mut self, boots_at: u64) -> Option<()> {
        self.life.take()?;
        (self.boots_at, self.door, self.runtime, self.node) = (boots_at, None, None, Weak::new());
        Some(())
    }

    /// Says whether anything was unsynced, unless the machine was off.
    pub fn cut_power(&mut self, boots_at: u64) -> Option<bool> {
        self.end(boots_at)?;
        self.trouble = Trouble::None;
        Some(self.files.values().filter(|file| file.lock().tear()).count() > 0)
    }

    pub fn stands_by(&self) -> bool {
        self.boots_at == u64::MAX
    }

    /// Has a machine boot that was standing by. Says whether it was.
    pub fn switch_on(&mut self) -> bool {
        let stood_by = self.stands_by();
        self.boots_at = if stood_by { 0 } else { self.boots_at };
        stood_by
    }

    /// Gives a machine that is off an empty disk.
    pub fn replace_disk(&mut self) {
        self.files.clear();
    }

    /// What SIGTERM does.
    pub fn ask_to_stop(&self) {
        self.stopping.notify_waiters();
    }

    pub fn node(&self) -> Option<Arc<Node>> {
        self.node.upgrade()
    }
}

impl Life {
    pub(super) fn exit(&self, cause: &str) {
        if self.machine().and_then(|mut machine| machine.end(self.world.elapsed() + RESTART_DELAY)).is_some()
        {
            self.world.note(format_args!("{}: exits: {cause}", name_of(self.id)));
        }
    }

    fn setup(&self) -> anyhow::Result<NodeOptions> {
        let (layout, seam) = (&self.world.layout, Arc::new(self.clone()));
        let (master_key, topology) = match self.id {
            PARTNER => ([2; 32], Topology::default()),
            _ if layout.nodes == 1 => ([1; 32], Topology { shards: layout.shards, ..Topology::default() }),
            node => {
                let nodes = (1..=layout.nodes.max(node)).map(|id| (id, address_of(id))).collect();
                ([1; 32], Topology { node, nodes, shards: layout.shards, ..Topology::default() })
            }
        };
        let mut settings = Settings::new("https://gate.example".into());
        (settings.stream_capacity, settings.flush_bytes) = (layout.stream_capacity, layout.flush_bytes);
        Ok(NodeOptions {
            environment: Environment { host: seam.clone(), disk: seam.clone(), webhook_sender: seam.clone() },
            network: Some(seam),
            vault: Arc::new(Vault::new(&master_key)?),
            settings,
            topology,
            allow_networks: vec!["192.168.0.0/16".parse()?],
        })
    }

    /// What `countersign serve` does, with a channel in place of the HTTP listener.
    async fn serve(&self) -> anyhow::Result<()> {
        let node = Node::start(self.setup()?).await?;
        let (api, (door, mut knocks)) = (Api::start(node.clone()), mpsc::unbounded_channel());
        let stopping = self.machine().map_or_else(Arc::default, |mut machine| {
            (machine.door, machine.node) = (Some(door), Arc::downgrade(&node));
            machine.stopping.clone()
        });
        let life = self.clone();
        tokio::spawn(async move {
            while let Some(knock) = knocks.recv().await {
                tokio::spawn(life.clone().answer(api.clone(), knock));
            }
        });
        let (api_key, secret) = (API_KEY.into(), HMAC_SECRET.into());
        tokio::select! {
            biased;
            () = stopping.notified() => self.world.count(self.id, "clean stop"),
            Err(fault) = node.bootstrap(Some(&api_key), Some(&secret)) => return Err(fault.into()),
        }
        node.drain().await;
        node.stop().await;
        Ok(())
    }

    async fn answer(self, api: Arc<Api>, (request, mut caller): Knock) -> Option<()> {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let headers =
            request.headers.iter().cloned().chain([("content-length", request.body.len().to_string())]);
        let headers = headers.map(|(name, value)| Some((name.try_into().ok()?, value.try_into().ok()?)));
        let (path, query, headers) = (path.into(), query.into(), headers.collect::<Option<_>>()?);
        let body = stream::iter([Ok(Bytes::from(request.body))]).boxed();
        let reply = tokio::select! {
            biased;
            () = caller.closed() => return None,
            reply = api.answer(Call::new(Head { method: request.method, path, query, headers }, body)) => reply,
        };
        let status = self.is_on().then_some(reply.status.as_u16())?;
        let mut chunks = match reply.body {
            Body::Whole(whole) => {
                return caller.send(Response { status, body: stream::iter([whole]).boxed() }).ok();
            }
            Body::Stream(chunks) => chunks,
        };
        // One chunk is all that the connection buffers, so a reader that stalls is soon felt.
        let (wire, mut far_end) = mpsc::channel(1);
        caller
            .send(Response { status, body: stream::poll_fn(move |it| far_end.poll_recv(it)).boxed() })
            .ok()?;
        loop {
            let room = wire.reserve().await.ok()?;
            tokio::select! {
                biased;
                () = wire.closed() => return None,
                chunk = chunks.next() => room.send(chunk.filter(|_| self.is_on())?),
            }
        }
    }
}

pub(super) async fn boot(world: Arc<World>, id: NodeId) {
    let Some(number) = world.machine(id).life else { return };
    world.machine(id).runtime = Some(tokio::runtime::Handle::current().id());
    world.note(format_args!("{}: boots", name_of(id)));
    let life = Life { world, id, number };
    life.exit(&life.serve().await.map_or_else(|error| error.to_string(), |()| "it was asked to".into()));
}

impl Front for Arc<World> {
    fn send(&self, node: NodeId, request: Request) -> LocalBoxFuture<'_, Option<Response>> {
        let (caller, response) = oneshot::channel();
        if let Some(door) = &self.machine(node).door {
            door.send((request, caller)).ok();
        }
        Box::pin(async { response.await.ok() })
    }

    fn now(&self) -> Timestamp {
        World::now(self)
    }

    fn note(&self, line: std::fmt::Arguments<'_>) {
        World::note(self, line);
    }
}
