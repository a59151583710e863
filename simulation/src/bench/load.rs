//! The load: what one caller does, and a closed loop of many.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use countersign_core::identity::PublicKey;
use futures_util::TryStreamExt as _;
use futures_util::stream::FuturesUnordered;
use serde::Deserialize;

use super::connection::{Connection, Credential};

/// The part of each run that is not counted.
const WARM_UP: Duration = Duration::from_secs(1);
/// Every reply is checked, and one receipt in this many has its signature checked too.
const VERIFIED_ONE_IN: u64 = 256;

/// One tenant's agent and approver.
#[derive(Clone)]
pub struct Party {
    pub name: String,
    pub agent: Credential,
    pub approver: Credential,
    pub public_key: PublicKey,
}

/// A request that has been submitted.
pub struct Asked {
    pub id: String,
    digest: String,
    number: u64,
}

#[derive(Deserialize)]
struct Shown<'a> {
    id: &'a str,
    status: &'a str,
    digest: Option<&'a str>,
    receipt: Option<&'a str>,
}

fn call(number: u64) -> String {
    format!(
        r#""action":"stripe.refund","arguments":{{"charge":"ch_{number:016x}","amount":{}}},"namespace":"prod/billing""#,
        number % 10_000
    )
}

impl Party {
    pub async fn submit(&self, connection: &mut Connection) -> Result<Asked> {
        let number = rand::random();
        let body = format!(r#"{{{},"summary":"Refund a double charge"}}"#, call(number));
        let Shown { id, status, digest, .. } =
            connection.json(("POST", "/api/v1/approvals"), &self.agent.header(), &body, 201).await?;
        ensure!(status == "pending", "a new request is {status}");
        Ok(Asked { id: id.into(), digest: digest.context("no digest")?.into(), number })
    }

    pub async fn approve(&self, connection: &mut Connection, Asked { id, digest, .. }: &Asked) -> Result<()> {
        let body = format!(r#"{{"decision":"approve","digest":"{digest}"}}"#);
        let (path, headers) = (format!("/api/v1/approvals/{id}"), self.approver.sign("POST", id, &body));
        let decided: Shown = connection.json(("POST", &path), &headers, &body, 200).await?;
        ensure!(
            (decided.id, decided.status) == (id, "approved"),
            "an approved request is {}",
            decided.status
        );
        Ok(())
    }

    pub async fn consume(&self, connection: &mut Connection, Asked { id, number, .. }: &Asked) -> Result<()> {
        #[derive(Deserialize)]
        struct Consumed<'a> {
            receipt: &'a str,
            request: Shown<'a>,
        }
        let (path, body) = (
            format!("/api/v1/approvals/{id}/consume"),
            format!(r#"{{{},"attempt":"{number:016x}"}}"#, call(*number)),
        );
        let Consumed { receipt, request } =
            connection.json(("POST", &path), &self.agent.header(), &body, 200).await?;
        ensure!(request.id == id, "another request was consumed");
        self.check_release(&request, receipt, *number)
    }

    /// Submit, decide and consume.
    pub async fn cycle(&self, connection: &mut Connection) -> Result<()> {
        let asked = self.submit(connection).await?;
        self.approve(connection, &asked).await?;
        self.consume(connection, &asked).await
    }

    /// A call that policy allows, with its receipt, in one round trip.
    pub async fn allowed(&self, connection: &mut Connection) -> Result<()> {
        let number = rand::random();
        let headers = format!("{}idempotency-key: {number:016x}\r\n", self.agent.header());
        let body = format!(r#"{{{},"attempt":"{number:016x}"}}"#, call(number));
        let request: Shown = connection.json(("POST", "/api/v1/approvals"), &headers, &body, 201).await?;
        self.check_release(&request, request.receipt.context("no receipt")?, number)
    }

    fn check_release(&self, request: &Shown<'_>, receipt: &str, number: u64) -> Result<()> {
        let (signed, signature) = receipt.rsplit_once('.').context("the receipt is no JWS")?;
        ensure!(request.status == "consumed", "a consumed request is {}", request.status);
        if number.is_multiple_of(VERIFIED_ONE_IN) {
            let claims =
                BASE64_URL_SAFE_NO_PAD.decode(signed.split_once('.').context("the receipt is no JWS")?.1)?;
            let signature = BASE64_URL_SAFE_NO_PAD.decode(signature)?.as_slice().try_into()?;
            let ours = serde_json::from_slice::<serde_json::Value>(&claims)?["jti"] == request.id;
            ensure!(
                ours && self.public_key.verifies(signed.as_bytes(), &signature),
                "a receipt does not verify"
            );
        }
        Ok(())
    }
}

/// Has `connections` callers, spread over `addresses`, repeat `step` for as long as `goes_on`.
pub async fn repeat(
    addresses: &[SocketAddr],
    connections: usize,
    goes_on: impl Fn() -> bool,
    step: impl AsyncFn(&mut Connection) -> Result<()>,
) -> Result<()> {
    let caller = async |address: &SocketAddr| {
        let mut connection = Connection::open(*address).await?;
        while goes_on() {
            step(&mut connection).await?;
        }
        Ok(())
    };
    let callers: FuturesUnordered<_> = addresses.iter().cycle().take(connections).map(caller).collect();
    // The runtime's budget is for one task, and would be spent on a few of these callers.
    tokio::task::unconstrained(callers.try_collect()).await
}

/// How many times a second a closed loop completes `step`.
pub async fn rate(
    addresses: &[SocketAddr],
    connections: usize,
    time: Duration,
    step: impl AsyncFn(&mut Connection) -> Result<()>,
) -> Result<f64> {
    let (start, done) = (Instant::now() + WARM_UP, Cell::new(0u64));
    let counted = async |connection: &mut Connection| {
        step(connection)
            .await
            .map(|()| done.update(|done| done + u64::from((start..start + time).contains(&Instant::now()))))
    };
    repeat(addresses, connections, || Instant::now() < start + time, counted).await?;
    Ok(done.get() as f64 / time.as_secs_f64())
}

/// Hands out start times at a fixed rate, however slow the answers are.
pub struct Pace {
    next: Cell<Instant>,
    gap: Duration,
}

impl Pace {
    pub fn new(per_second: f64) -> Self {
        Self { next: Cell::new(Instant::now()), gap: Duration::from_secs_f64(1.0 / per_second) }
    }

    /// Waits for the next start time, and gives it.
    pub async fn wait(&self) -> Instant {
        let start = self.next.replace(self.next.get() + self.gap);
        tokio::time::sleep_until(start.into()).await;
        start
    }
}
