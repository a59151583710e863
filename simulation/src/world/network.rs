//! QUIC over turmoil's UDP. Partitions are turmoil's; delay, loss and duplication are added here.

use std::io::{self, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use countersign_cluster::Network;
use countersign_core::cluster::NodeId;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, Endpoint, EndpointConfig, ServerConfig, UdpPoller};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Life;

const PORT: u16 = 9078;

/// What befalls every packet.
#[derive(Clone, Copy, Default)]
pub struct Weather {
    pub loss: f64,
    pub duplication: f64,
    /// The most milliseconds that one is held up, which also reorders them.
    pub delay: u64,
}

pub fn name_of(id: NodeId) -> String {
    format!("node{id}")
}

pub fn address_of(id: NodeId) -> String {
    format!("{}:{PORT}", name_of(id))
}

type Packet = (Vec<u8>, SocketAddr);

#[derive(Debug)]
struct Socket {
    life: Life,
    outgoing: UnboundedSender<Packet>,
    incoming: Mutex<UnboundedReceiver<Packet>>,
}

/// Owns the turmoil socket, so that the port is free after a crash whatever the node has leaked.
async fn carry(mut outgoing: UnboundedReceiver<Packet>, incoming: UnboundedSender<Packet>) -> io::Result<()> {
    let (socket, mut buffer) =
        (turmoil::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?, [0; 2048]);
    loop {
        tokio::select! {
            biased;
            Some((bytes, to)) = outgoing.recv() => drop(socket.try_send_to(&bytes, to)),
            Ok((length, from)) = socket.recv_from(&mut buffer) => drop(incoming.send((buffer[..length].into(), from))),
        }
    }
}

impl Network for Life {
    fn bind(&self, config: EndpointConfig, server: ServerConfig) -> io::Result<Endpoint> {
        let ((outgoing, to_send), (received, incoming)) = (unbounded_channel(), unbounded_channel());
        tokio::spawn(carry(to_send, received));
        let socket = Arc::new(Socket { life: self.clone(), outgoing, incoming: incoming.into() });
        Endpoint::new_with_abstract_socket(config, Some(server), socket, Arc::new(quinn::TokioRuntime))
    }

    fn resolve(&self, address: &str) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        let known = self.world.machines().find(|&id| address_of(id) == address);
        let found = known.map(|id| vec![SocketAddr::new(turmoil::lookup(name_of(id)), PORT)]);
        Box::pin(std::future::ready(found.ok_or(io::ErrorKind::NotFound.into())))
    }
}

#[derive(Debug)]
struct AlwaysWritable;

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        let Some(mut machine) = self.life.machine() else { return Ok(()) };
        machine.traffic.packets += 1;
        machine.traffic.bytes += transmit.contents.len() as u64;
        let Weather { loss, duplication, delay } = *self.life.world.weather.lock();
        let copies = u8::from(!rand::random_bool(loss)) + u8::from(rand::random_bool(duplication));
        match copies {
            0 => self.life.world.tally("packet lost"),
            2 => self.life.world.tally("packet duplicated"),
            _ if delay > 0 => self.life.world.tally("packet delayed"),
            _ => {}
        }
        for _ in 0..copies {
            let (packet, outgoing) =
                ((transmit.contents.into(), transmit.destination), self.outgoing.clone());
            match rand::random_range(0..=delay) {
                0 => drop(outgoing.send(packet)),
                held => drop(tokio::spawn(async move {
                    tokio::time::sleep(Duration::from_millis(held)).await;
                    outgoing.send(packet)
                })),
            }
        }
        Ok(())
    }

    fn poll_recv(
        &self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let (bytes, addr) =
            ready!(self.incoming.lock().poll_recv(context)).ok_or(io::ErrorKind::BrokenPipe)?;
        buffers[0][..bytes.len()].copy_from_slice(&bytes);
        meta[0] = RecvMeta { addr, len: bytes.len(), stride: bytes.len(), ..RecvMeta::default() };
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok((Ipv4Addr::UNSPECIFIED, PORT).into())
    }

    /// So that quinn looks for the largest packet, as it does on a real socket.
    fn may_fragment(&self) -> bool {
        false
    }
}
