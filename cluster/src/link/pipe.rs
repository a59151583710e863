//! A stream of frames between two nodes of a cluster: each a length, and a value in the store's encoding.

use countersign_core::{Refusal, Result};
use quinn::{ReadError, ReadExactError, RecvStream, SendStream, WriteError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{down, lost};

/// The most bytes in a frame: several of the largest commands.
const FRAME_LIMIT: usize = 64 << 20;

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

    /// Lets every other stream of the connection go first.
    pub(crate) fn defer(&self) {
        self.sender.0.set_priority(-1).ok();
    }

    /// Sends nothing more, and receives one last frame. Reading to the end spares both sides a reset.
    pub(crate) async fn conclude<T: DeserializeOwned>(self) -> Result<T> {
        let Self { sender, mut receiver } = self;
        drop(sender);
        let last = receiver.receive().await?;
        receiver.end().await;
        Ok(last)
    }
}

impl FrameSender {
    pub fn send(&mut self, value: &impl Serialize) -> impl Future<Output = Result<()>> + Send {
        let frame = postcard::to_extend(value, vec![0; 4]);
        async {
            let mut frame = frame.map_err(down)?;
            let length = (frame.len() - 4) as u32;
            frame[..4].copy_from_slice(&length.to_be_bytes());
            self.0.write_chunk(frame.into()).await.map_err(|error| match error {
                WriteError::ConnectionLost(error) => lost(error),
                error => down(error),
            })
        }
    }

    /// Sends nothing more, and waits until the other end has it all.
    pub async fn finish(mut self) {
        self.0.finish().ok();
        self.stopped().await;
    }

    /// Waits until the other end will read no more.
    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let stopped = self.0.stopped();
        async { drop(stopped.await) }
    }
}

impl FrameReceiver {
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length).await.map_err(cut_short)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > FRAME_LIMIT {
            return Err(down(format!("it sent a frame of {length} bytes")));
        }
        let mut frame = vec![0; length];
        self.0.read_exact(&mut frame).await.map_err(cut_short)?;
        postcard::from_bytes(&frame)
            .map_err(|error| down(format!("it sent a frame that cannot be read: {error}")))
    }

    pub(crate) async fn end(&mut self) {
        self.0.read(&mut [0]).await.ok();
    }
}

fn cut_short(error: ReadExactError) -> Refusal {
    match error {
        ReadExactError::ReadError(ReadError::ConnectionLost(error)) => lost(error),
        error => down(error),
    }
}
