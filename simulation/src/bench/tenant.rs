//! The API calls that a tenant's agent and approver make under load, with a check of each response.

use anyhow::{Context as _, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use countersign_core::base::PublicKey;
use serde::Deserialize;
use serde_json::Value;

use super::connection::{Connection, Credential, HttpRequest};

/// The signature of one receipt in this many is verified. Verifying all would slow the load generator.
const VERIFY_ONE_IN: u64 = 256;

pub const CORRELATION_ID: &str = "nightly-refunds";

#[derive(Clone)]
pub struct Tenant {
    pub name: String,
    pub agent: Credential,
    /// The tenant's owner.
    pub approver: Credential,
    pub public_key: PublicKey,
    pub call_size: CallSize,
}

pub struct SubmittedRequest {
    pub id: String,
    digest: String,
    /// The random number from which the call's arguments and attempt are derived.
    number: u64,
}

/// The fields of a request that are checked. They borrow from the response, to avoid allocations.
#[derive(Deserialize)]
struct RequestFields<'a> {
    id: &'a str,
    status: &'a str,
    digest: Option<&'a str>,
    receipt: Option<&'a str>,
}

#[derive(Deserialize)]
struct ConsumeResponse<'a> {
    receipt: &'a str,
    request: RequestFields<'a>,
}

#[derive(Clone, Copy)]
pub enum CallSize {
    /// A submit of about 150 bytes.
    Small,
    /// A submit of about 400 bytes, with [`CORRELATION_ID`].
    Typical,
}

impl Tenant {
    /// The JSON fields of a call, without the surrounding braces.
    fn call_fields(&self, number: u64) -> String {
        let amount = number % 10_000;
        let details = match self.call_size {
            CallSize::Small => String::new(),
            CallSize::Typical => {
                let [customer, order, ticket] = [3, 5, 7].map(|factor| number.wrapping_mul(factor));
                format!(
                    r#","currency":"eur","customer":"cus_{customer:016x}","order":"ord_{order:016x}","ticket":"https://help.example.com/t/{ticket:016x}","note":"The card was charged twice for one order, and the bank confirms it""#
                )
            }
        };
        format!(
            r#""action":"stripe.refund","arguments":{{"charge":"ch_{number:016x}","amount":{amount}{details}}},"namespace":"prod/billing""#
        )
    }

    fn body_with_attempt(&self, number: u64) -> String {
        format!(r#"{{{},"attempt":"{number:016x}"}}"#, self.call_fields(number))
    }

    pub async fn cycle(&self, connection: &mut Connection) -> Result<()> {
        let request = self.submit(connection).await?;
        self.approve(connection, &request).await?;
        self.consume(connection, &request).await
    }

    pub async fn submit(&self, connection: &mut Connection) -> Result<SubmittedRequest> {
        let number = rand::random();
        let headers = self.agent.header();
        let correlation = match self.call_size {
            CallSize::Small => String::new(),
            CallSize::Typical => format!(r#","correlation_id":"{CORRELATION_ID}""#),
        };
        let body =
            format!(r#"{{{},"summary":"Refund a double charge"{correlation}}}"#, self.call_fields(number));
        let response: RequestFields =
            connection.fetch_json(HttpRequest::post("/api/v1/approvals", &headers, &body), 201).await?;

        ensure!(response.status == "pending", "a new request is {}", response.status);
        let digest = response.digest.context("no digest")?;
        Ok(SubmittedRequest { id: response.id.into(), digest: digest.into(), number })
    }

    pub async fn approve(&self, connection: &mut Connection, request: &SubmittedRequest) -> Result<()> {
        let path = format!("/api/v1/approvals/{}", request.id);
        let body = format!(r#"{{"decision":"approve","digest":"{}"}}"#, request.digest);
        let headers = self.approver.signed_headers("POST", &request.id, &body);
        let response: RequestFields =
            connection.fetch_json(HttpRequest::post(&path, &headers, &body), 200).await?;

        let is_approved = response.id == request.id && response.status == "approved";
        ensure!(is_approved, "an approved request is {}", response.status);
        Ok(())
    }

    pub async fn consume(&self, connection: &mut Connection, request: &SubmittedRequest) -> Result<()> {
        let path = format!("/api/v1/approvals/{}/consume", request.id);
        let headers = self.agent.header();
        let body = self.body_with_attempt(request.number);
        let response: ConsumeResponse =
            connection.fetch_json(HttpRequest::post(&path, &headers, &body), 200).await?;

        ensure!(response.request.id == request.id, "another request was consumed");
        self.check_release(&response.request, response.receipt, request.number)
    }

    /// Submits a call that the policy allows, and gets its receipt in the same round trip.
    pub async fn submit_allowed(&self, connection: &mut Connection) -> Result<()> {
        let number = rand::random();
        let headers = format!("{}idempotency-key: {number:016x}\r\n", self.agent.header());
        let body = self.body_with_attempt(number);
        let response: RequestFields =
            connection.fetch_json(HttpRequest::post("/api/v1/approvals", &headers, &body), 201).await?;

        self.check_release(&response, response.receipt.context("no receipt")?, number)
    }

    fn check_release(&self, request: &RequestFields<'_>, receipt: &str, number: u64) -> Result<()> {
        let (signed_part, signature) = receipt.rsplit_once('.').context("the receipt is no JWS")?;
        ensure!(request.status == "consumed", "a consumed request is {}", request.status);
        if !number.is_multiple_of(VERIFY_ONE_IN) {
            return Ok(());
        }

        let (_header, claims) = signed_part.split_once('.').context("the receipt is no JWS")?;
        let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims)?)?;
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature)?.as_slice().try_into()?;
        ensure!(
            claims["jti"] == request.id && self.public_key.verifies(signed_part.as_bytes(), &signature),
            "a receipt does not verify"
        );
        Ok(())
    }
}
