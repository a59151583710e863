//! The framing of the stdio transport, which has one message on each line.

use anyhow::{Result, ensure};
use tokio::io::{AsyncBufRead, AsyncBufReadExt as _, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _};

use super::MAX_MESSAGE_BYTES;

/// Reads the next line, without its newline. Returns `None` at the end of the input.
pub async fn read_line(input: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let length = input.take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line).await?;
    ensure!(length <= MAX_MESSAGE_BYTES, "a message is over {} MiB", MAX_MESSAGE_BYTES >> 20);
    line.pop_if(|last| *last == b'\n');
    Ok((length > 0).then_some(line))
}

pub async fn write_line(output: &mut (impl AsyncWrite + Unpin), mut line: Vec<u8>) -> std::io::Result<()> {
    line.push(b'\n');
    output.write_all(&line).await?;
    output.flush().await
}

/// Replaces the line breaks in a JSON text with spaces, so that no reader can take it for two messages.
pub fn flatten(json: &mut [u8]) {
    for byte in json {
        if matches!(byte, b'\r' | b'\n') {
            *byte = b' ';
        }
    }
}
