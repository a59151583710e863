//! A go-between in front of a node, which can lose or alter its replies.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::Node;

/// Gives the relay's URL. `edit` gets each call's first line and the node's whole reply, and gives
/// what the client is to get.
pub async fn relay(node: &Node, edit: impl FnMut(&str, String) -> String + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (address, edit) = (node.port.address(), Arc::new(Mutex::new(edit)));
    tokio::spawn(async move {
        loop {
            let (mut client, address, edit) =
                (listener.accept().await.unwrap().0, address.clone(), edit.clone());
            tokio::spawn(async move {
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") {
                    head.push(client.read_u8().await?.into());
                }
                let length =
                    head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let mut body = vec![0; length.unwrap_or(0)];
                client.read_exact(&mut body).await?;

                let (mut node, mut reply) = (TcpStream::connect(address).await?, String::new());
                let closing = head.replacen("\r\n", "\r\nconnection: close\r\n", 1);
                node.write_all(&[closing.as_bytes(), &body].concat()).await?;
                node.read_to_string(&mut reply).await?;
                let reply = edit.lock()(head.lines().next().unwrap(), reply);
                client.write_all(reply.as_bytes()).await
            });
        }
    });
    url
}

/// A relay that loses the reply to the first try of each write, after the node has acted on it.
pub async fn lossy(node: &Node) -> String {
    let mut seen = std::collections::BTreeSet::new();
    relay(
        node,
        move |call, reply| {
            if !call.starts_with("GET") && seen.insert(call.to_owned()) { String::new() } else { reply }
        },
    )
    .await
}
