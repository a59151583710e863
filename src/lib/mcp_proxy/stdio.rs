//! Serves one host on standard input and output.

use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use futures_util::FutureExt as _;
use futures_util::future::LocalBoxFuture;
use rustix::process::Signal;
use tokio::io::BufReader;
use tokio::sync::mpsc;

use super::lines::{read_line, write_line};
use super::message::parse_host_message;
use super::relay::{Agent, FromHost, relay};
use super::{ProxyConfig, QUEUE_CAPACITY};
use crate::client::Client;

/// Relays until the server has ended, and returns its exit status. `signals` are passed on to the server.
#[inline(never)]
pub fn serve_stdio(
    config: ProxyConfig,
    client: Client,
    signals: mpsc::UnboundedReceiver<Signal>,
) -> LocalBoxFuture<'static, Result<ExitStatus>> {
    Box::pin(async move {
        let (channels, connection) = config.server.connect(signals)?;
        let (host_input, from_host) = mpsc::channel(QUEUE_CAPACITY);
        let (to_host, host_output) = mpsc::channel(QUEUE_CAPACITY);
        tokio::spawn(relay(Arc::new(config), Agent::new(client), from_host, to_host, channels));

        // Even if the server has failed, the host gets what the server said before that.
        let session = async { tokio::try_join!(connection.map(Ok), write_to_host(host_output)) };
        tokio::select! {
            Err(error) = read_host(host_input) => Err(error.context("the host's input")),
            result = session => result?.0,
        }
    })
}

async fn read_host(relay: mpsc::Sender<FromHost>) -> Result<()> {
    let mut input = BufReader::new(tokio::io::stdin());
    while let Some(mut bytes) = read_line(&mut input).await? {
        if !bytes.trim_ascii().is_empty() {
            let kind = parse_host_message(&mut bytes);
            let _ = relay.send(FromHost::Message { kind, bytes }).await;
        }
    }
    Ok(())
}

async fn write_to_host(mut messages: mpsc::Receiver<Vec<u8>>) -> Result<()> {
    let mut stdout = tokio::io::stdout();
    while let Some(message) = messages.recv().await {
        write_line(&mut stdout, message).await.context("the host stopped reading")?;
    }
    Ok(())
}
