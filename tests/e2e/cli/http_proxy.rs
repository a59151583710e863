//! An HTTP proxy in front of a node, which can alter or drop the node's replies.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::Node;

/// Starts a proxy, and returns its URL.
///
/// `edit` is given the request line of each API call and the node's whole HTTP response. It returns the
/// response for the client, or `None` to close the connection without one.
pub async fn start_proxy(
    node: &Node,
    edit: impl FnMut(&str, String) -> Option<String> + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let node_address = node.port.address();
    let edit = Arc::new(Mutex::new(edit));

    tokio::spawn(async move {
        loop {
            let (client, _) = listener.accept().await.unwrap();
            tokio::spawn(forward_one(client, node_address.clone(), edit.clone()));
        }
    });
    url
}

/// Starts a proxy that drops the reply to the first try of each write, after the node has applied it.
pub async fn start_lossy_proxy(node: &Node) -> String {
    let mut tried = BTreeSet::new();
    start_proxy(node, move |request_line, response| {
        let is_write = !request_line.starts_with("GET");
        let is_first_try = tried.insert(request_line.to_owned());
        if is_write && is_first_try { None } else { Some(response) }
    })
    .await
}

async fn forward_one(
    mut client: TcpStream,
    node_address: String,
    edit: Arc<Mutex<impl FnMut(&str, String) -> Option<String>>>,
) -> io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    client.read_exact(&mut body).await?;

    // With `connection: close`, the response is everything that the node sends.
    let (request_line, headers) = head.split_once("\r\n").unwrap();
    let mut node = TcpStream::connect(node_address).await?;
    node.write_all(format!("{request_line}\r\nconnection: close\r\n{headers}").as_bytes()).await?;
    node.write_all(&body).await?;
    let mut response = String::new();
    node.read_to_string(&mut response).await?;

    let response = edit.lock()(request_line, response);
    client.write_all(response.unwrap_or_default().as_bytes()).await
}
