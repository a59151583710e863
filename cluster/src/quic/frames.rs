//! Sends and receives typed values over a QUIC stream between two nodes of a cluster.
//!
//! A frame is a 4-byte big-endian length, followed by one value in postcard format. postcard does not
//! describe its data, so the receiver must know which type comes next.

use countersign_core::{Error, Result};
use quinn::{ReadError, ReadExactError, RecvStream, SendStream, WriteError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connection_lost;
use crate::error::unavailable;

const LENGTH_BYTES: usize = size_of::<u32>();
/// Large enough for several of the largest commands.
const MAX_FRAME_BYTES: usize = 64 << 20;

/// Both directions of one stream.
pub struct FrameStream {
    pub sender: FrameSender,
    pub receiver: FrameReceiver,
}

pub struct FrameSender(SendStream);
pub struct FrameReceiver(RecvStream);

impl From<(SendStream, RecvStream)> for FrameStream {
    fn from((sender, receiver): (SendStream, RecvStream)) -> Self {
        Self { sender: FrameSender(sender), receiver: FrameReceiver(receiver) }
    }
}

impl FrameStream {
    pub async fn send(&mut self, value: &impl Serialize) -> Result<()> {
        self.sender.send(value).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.receiver.receive().await
    }

    /// Lets the connection's other streams send first, so that a bulk transfer does not delay heartbeats.
    pub(crate) fn lower_priority(&self) {
        let _ = self.sender.0.set_priority(-1);
    }

    /// Sends one last frame, and closes the stream.
    pub(crate) async fn send_last(self, value: impl Serialize) -> Result<()> {
        let Self { mut sender, mut receiver } = self;
        sender.send(&value).await?;
        drop(sender);

        receiver.wait_for_end().await;
        Ok(())
    }

    /// Stops sending, receives one last frame, and closes the stream.
    pub(crate) async fn receive_last<T: DeserializeOwned>(self) -> Result<T> {
        let Self { sender, mut receiver } = self;
        drop(sender);

        let value = receiver.receive().await?;
        receiver.wait_for_end().await;
        Ok(value)
    }
}

impl FrameSender {
    /// Encodes `value` before it returns, so the future is `Send` even if the value is not `Sync`.
    pub fn send(&mut self, value: &impl Serialize) -> impl Future<Output = Result<()>> + Send {
        let frame = encode_frame(value);
        async {
            self.0.write_chunk(frame?.into()).await.map_err(|error| match error {
                WriteError::ConnectionLost(error) => connection_lost(error),
                error => unavailable(error),
            })
        }
    }

    /// Ends the stream, and waits until the other end has received all of it.
    pub async fn finish(mut self) {
        let _ = self.0.finish();
        self.stopped().await;
    }

    /// Waits until the other end stops reading.
    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let stopped = self.0.stopped();
        async {
            let _ = stopped.await;
        }
    }
}

impl FrameReceiver {
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut length = [0; LENGTH_BYTES];
        self.0.read_exact(&mut length).await.map_err(read_error)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(unavailable(format!("it sent a frame of {length} bytes")));
        }

        let mut body = vec![0; length];
        self.0.read_exact(&mut body).await.map_err(read_error)?;
        postcard::from_bytes(&body)
            .map_err(|error| unavailable(format!("it sent a frame that cannot be read: {error}")))
    }

    /// Reads the end of the stream. Dropping a stream before its end makes both nodes send a packet to
    /// reset it.
    async fn wait_for_end(&mut self) {
        let _ = self.0.read(&mut [0]).await;
    }
}

fn encode_frame(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut frame = postcard::to_extend(value, vec![0; LENGTH_BYTES]).map_err(unavailable)?;
    let length = (frame.len() - LENGTH_BYTES) as u32;
    frame[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

fn read_error(error: ReadExactError) -> Error {
    match error {
        ReadExactError::ReadError(ReadError::ConnectionLost(error)) => connection_lost(error),
        error => unavailable(error),
    }
}
