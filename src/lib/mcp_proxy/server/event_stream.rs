//! Reads the body of a server's HTTP response, within the limit on a message's size.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, anyhow, ensure};
use eventsource_stream::{Event, EventStreamError, Eventsource as _};
use futures_util::{Stream, TryStreamExt as _};
use reqwest::Response;

use crate::client::root_cause;
use crate::mcp_proxy::MAX_MESSAGE_BYTES;

fn check_size(size: usize) -> Result<()> {
    ensure!(size <= MAX_MESSAGE_BYTES, "a message is over {} MiB", MAX_MESSAGE_BYTES >> 20);
    Ok(())
}

/// The text of the error itself would have the URL, which may hold a secret.
fn without_url(error: reqwest::Error) -> anyhow::Error {
    anyhow!(root_cause(&error.without_url()))
}

pub async fn read_body(mut response: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(without_url)? {
        body.extend_from_slice(&chunk);
        check_size(body.len())?;
    }
    Ok(body)
}

pub fn read_events(response: Response) -> impl Stream<Item = Result<Event>> + Unpin {
    let event_size = Arc::new(AtomicUsize::new(0));
    let size_to_reset = event_size.clone();

    // The parser reads an unfinished line again with each chunk, so it is given only chunks that end a line.
    let mut held = Vec::new();
    let chunks = response.bytes_stream().map_err(without_url).try_filter_map(move |chunk| {
        let size = event_size.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len();
        held.extend_from_slice(&chunk);
        let ends_a_line = chunk.contains(&b'\n') || chunk.contains(&b'\r');
        ready(check_size(size).map(|()| ends_a_line.then(|| std::mem::take(&mut held))))
    });

    let events = chunks.eventsource().inspect_ok(move |_| size_to_reset.store(0, Ordering::Relaxed));
    Box::pin(events.map_err(|error| match error {
        EventStreamError::Transport(error) => error,
        _ => anyhow!("its event stream cannot be read"),
    }))
}
