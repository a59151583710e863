//! Runs QUIC over turmoil's UDP. Turmoil provides partitions, and this adds delay, loss and duplication.

use std::io::{self, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use countersign_cluster::Network;
use countersign_core::model::NodeId;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, Endpoint, EndpointConfig, ServerConfig, UdpPoller};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Process;

const PORT: u16 = 9078;

/// The faults that currently apply to every packet between nodes.
#[derive(Clone, Copy, Default)]
pub struct NetworkFaults {
    pub loss_rate: f64,
    pub duplication_rate: f64,
    /// Each packet is delayed by a random time up to this, which also reorders packets.
    pub max_delay_ms: u64,
}

/// The name of a machine in turmoil and in the transcript.
pub fn host_name(id: NodeId) -> String {
    format!("node{id}")
}

pub fn quic_address(id: NodeId) -> String {
    format!("{}:{PORT}", host_name(id))
}

impl Network for Process {
    fn bind(&self, config: EndpointConfig, server: ServerConfig) -> io::Result<Endpoint> {
        let (outgoing_sender, outgoing_receiver) = unbounded_channel();
        let (incoming_sender, incoming_receiver) = unbounded_channel();
        tokio::spawn(relay_packets(outgoing_receiver, incoming_sender));

        let socket = Socket {
            process: self.clone(),
            outgoing: outgoing_sender,
            incoming: Mutex::new(incoming_receiver),
        };
        Endpoint::new_with_abstract_socket(
            config,
            Some(server),
            Arc::new(socket),
            Arc::new(quinn::TokioRuntime),
        )
    }

    fn resolve(&self, address: &str) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        let resolved = match self.world.machine_ids().find(|&id| quic_address(id) == address) {
            Some(id) => Ok(vec![SocketAddr::new(turmoil::lookup(host_name(id)), PORT)]),
            None => Err(io::ErrorKind::NotFound.into()),
        };
        Box::pin(std::future::ready(resolved))
    }
}

struct Packet {
    bytes: Vec<u8>,
    /// The destination of an outgoing packet, or the source of an incoming one.
    remote: SocketAddr,
}

/// Moves packets between a [`Socket`] and turmoil.
///
/// This task owns the turmoil socket, so a crash frees the port even if the node has leaked its endpoint.
async fn relay_packets(
    mut outgoing: UnboundedReceiver<Packet>,
    incoming: UnboundedSender<Packet>,
) -> io::Result<()> {
    let socket = turmoil::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?;
    let mut buffer = [0; 2048];
    loop {
        tokio::select! {
            biased;
            Some(packet) = outgoing.recv() => {
                let _ = socket.try_send_to(&packet.bytes, packet.remote);
            }
            Ok((length, remote)) = socket.recv_from(&mut buffer) => {
                let _ = incoming.send(Packet { bytes: buffer[..length].into(), remote });
            }
        }
    }
}

/// The UDP socket that quinn sees.
#[derive(Debug)]
struct Socket {
    process: Process,
    outgoing: UnboundedSender<Packet>,
    incoming: Mutex<UnboundedReceiver<Packet>>,
}

impl Socket {
    fn send_after(&self, delay: Duration, packet: Packet) {
        if delay.is_zero() {
            let _ = self.outgoing.send(packet);
            return;
        }

        let outgoing = self.outgoing.clone();
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            let _ = outgoing.send(packet);
        });
    }
}

impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        let Some(mut machine) = self.process.machine() else { return Ok(()) };
        machine.io.packets += 1;
        machine.io.bytes += transmit.contents.len() as u64;

        let world = &self.process.world;
        let faults = *world.network_faults.lock();
        let is_lost = rand::random_bool(faults.loss_rate);
        let is_duplicated = rand::random_bool(faults.duplication_rate);
        let copies = u8::from(!is_lost) + u8::from(is_duplicated);
        match copies {
            0 => world.count("packet lost"),
            2 => world.count("packet duplicated"),
            _ if faults.max_delay_ms > 0 => world.count("packet delayed"),
            _ => {}
        }

        for _ in 0..copies {
            let delay = Duration::from_millis(rand::random_range(0..=faults.max_delay_ms));
            self.send_after(delay, Packet { bytes: transmit.contents.into(), remote: transmit.destination });
        }
        Ok(())
    }

    fn poll_recv(
        &self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let packet = ready!(self.incoming.lock().poll_recv(context)).ok_or(io::ErrorKind::BrokenPipe)?;
        let len = packet.bytes.len();
        buffers[0][..len].copy_from_slice(&packet.bytes);
        meta[0] = RecvMeta { addr: packet.remote, len, stride: len, ..RecvMeta::default() };
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok((Ipv4Addr::UNSPECIFIED, PORT).into())
    }

    /// Returning `false` makes quinn run MTU discovery, as it does on a real socket.
    fn may_fragment(&self) -> bool {
        false
    }
}

#[derive(Debug)]
struct AlwaysWritable;

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
