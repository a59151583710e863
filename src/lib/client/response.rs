//! Successful API responses. Each keeps its original text, which `--json` prints unchanged.

use std::ops::Deref;

use countersign_core::api::Approval;
use reqwest::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::request::Idempotency;
use super::{Error, Result};

/// A successful response, which derefs to its parsed body. `T` is `()` if the body is not parsed.
#[derive(Clone, Debug)]
pub struct ApiResponse<T = ()> {
    pub value: T,
    pub http_status: StatusCode,
    /// The body exactly as it was received.
    pub text: String,
    pub etag: Option<String>,
}

impl ApiResponse {
    pub(super) fn parse_json<T: DeserializeOwned>(self, idempotency: Idempotency) -> Result<ApiResponse<T>> {
        let value = parse_body(&self.text, idempotency)?;
        Ok(ApiResponse { value, http_status: self.http_status, text: self.text, etag: self.etag })
    }
}

impl<T> Deref for ApiResponse<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// The response to a signed administrative change, which is either applied or held for approval.
#[derive(Clone, Debug)]
pub struct ChangeResponse<T = ()> {
    pub response: ApiResponse<T>,
    /// The approval request that the change waits on. If this is set, nothing has changed yet.
    pub proposal: Option<Approval>,
}

impl<T> ChangeResponse<T> {
    pub(super) fn new(response: ApiResponse<T>) -> Result<Self> {
        #[derive(Deserialize)]
        struct AcceptedBody {
            approval: Option<Approval>,
        }

        let proposal = if response.http_status == StatusCode::ACCEPTED {
            parse_body::<AcceptedBody>(&response.text, Idempotency::SingleUse)?.approval
        } else {
            None
        };
        Ok(Self { response, proposal })
    }
}

fn parse_body<T: DeserializeOwned>(text: &str, idempotency: Idempotency) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| {
        let error = Error::InvalidResponse(format!("{cause}; check the URL, and the node's version"));
        match idempotency {
            // The write may have taken effect, and a retry could not find out.
            Idempotency::SingleUse => Error::Indeterminate(error.to_string()),
            Idempotency::ReadOnly | Idempotency::Idempotent => error,
        }
    })
}
