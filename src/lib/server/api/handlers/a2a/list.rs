//! `ListTasks`, which is `GET /approvals` in the protocol's terms.

use countersign_actors::CallContext;
use countersign_core::api::{ApprovalList, ListQuery};
use countersign_core::model::Status;
use countersign_core::{Error, Timestamp};
use serde::{Deserialize, Serialize};

use super::json_rpc::{ErrorKind, RpcError};
use super::protocol::{Task, TaskState};
use super::task;

const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 100;

/// A task has no history, and a listed one has no artifact, so the parameters for those are ignored.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListTasksParams {
    pub tenant: Option<String>,
    #[serde(alias = "context_id")]
    context_id: Option<String>,
    status: Option<TaskState>,
    #[serde(alias = "page_size")]
    page_size: Option<usize>,
    #[serde(alias = "page_token")]
    page_token: Option<String>,
    #[serde(alias = "status_timestamp_after")]
    status_timestamp_after: Option<Timestamp>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskList {
    tasks: Vec<Task>,
    /// Empty on the last page.
    next_page_token: String,
    page_size: usize,
    total_size: u64,
}

pub async fn list_tasks(context: &CallContext, params: ListTasksParams) -> Result<TaskList, RpcError> {
    let page_size = params.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
    if !(1..=MAX_PAGE_SIZE).contains(&page_size) {
        return Err(ErrorKind::InvalidParams.error(format!("pageSize: use 1 to {MAX_PAGE_SIZE}")));
    }
    let state = params.status.filter(|state| *state != TaskState::Unspecified);
    let status = Status::ALL.iter().copied().find(|status| Some(task::state_of(*status)) == state);
    if state.is_some() && status.is_none() {
        return Ok(TaskList { tasks: Vec::new(), next_page_token: String::new(), page_size, total_size: 0 });
    }

    let query = ListQuery {
        status,
        session: parse_unless_empty("contextId", params.context_id)?,
        updated_after: params.status_timestamp_after,
        limit: Some(page_size),
        cursor: parse_unless_empty("pageToken", params.page_token)?,
        ..ListQuery::default()
    };
    let list = context.list(query, ApprovalList::clone).await?;
    if !list.integrity.ok {
        return Err(Error::unavailable("the tenant's records failed their integrity check").into());
    }
    Ok(TaskList {
        tasks: list.requests.into_iter().map(|approval| task::from_approval(context, approval)).collect(),
        next_page_token: list.next.map(|cursor| cursor.to_string()).unwrap_or_default(),
        page_size,
        total_size: list.matched,
    })
}

/// The protocol's JSON mapping treats an empty string as an absent one.
fn parse_unless_empty<T: std::str::FromStr>(name: &str, text: Option<String>) -> Result<Option<T>, RpcError> {
    let parsed = text.filter(|text| !text.is_empty()).map(|text| text.parse()).transpose();
    parsed.map_err(|_| ErrorKind::InvalidParams.error(format!("{name}: use a value that this node returned")))
}
