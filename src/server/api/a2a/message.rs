//! A message: the body of a submit in one data part, or that of a consume if it names a task.
//!
//! The protocol's own objects may have fields that are unknown here, and either spelling of a name.
//! The data is read as strictly as the API reads it.

use std::time::Duration;

use std::sync::Arc;

use countersign_actors::CallContext;
use countersign_core::approval::Request;
use countersign_core::approval::wire::SubmitBody;
use countersign_core::{Code, Digest, Label};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::follow::Follower;
use super::rpc::{Failure, Kind, Raw};
use super::task::Task;

#[derive(Deserialize)]
pub struct SendParams {
    pub tenant: Option<String>,
    pub message: Message,
    pub configuration: Option<Configuration>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Configuration {
    #[serde(alias = "return_immediately")]
    return_immediately: Option<bool>,
    #[serde(alias = "task_push_notification_config")]
    task_push_notification_config: Option<IgnoredAny>,
}

impl Configuration {
    /// Whether the reply is to wait for the decision.
    pub fn waits(self) -> Result<bool, Failure> {
        match self.task_push_notification_config {
            Some(_) => Err(Failure::no_push()),
            None => Ok(self.return_immediately != Some(true)),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    #[serde(alias = "message_id")]
    message_id: Label,
    #[serde(alias = "context_id")]
    context_id: Option<String>,
    #[serde(alias = "task_id")]
    task_id: Option<String>,
    parts: Vec<Part>,
}

#[derive(Deserialize)]
struct Part {
    #[serde(default)]
    data: Raw,
}

impl Message {
    /// Does what it asks, as far as that takes no waiting.
    pub async fn deliver(
        self,
        context: Arc<CallContext>,
        agent_id: Option<Label>,
    ) -> Result<(Follower, Task), Failure> {
        // Any other part would be dropped, while its sender took it for something that people saw.
        let part = <[Part; 1]>::try_from(self.parts).ok().filter(|[part]| !part.data.is_absent());
        let Some([Part { data }]) = part else {
            return Err(Kind::ContentType.because(
                r#"send one data part, like {"action": "…", "arguments": {…}}, with any words in its "summary""#,
            ));
        };
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let context_id = given(self.context_id).map(|text| text.parse::<Label>()).transpose();
        let context_id =
            context_id.map_err(|refusal| Kind::Params.because(format!("contextId: {refusal}")))?;

        if let Some(id) = given(self.task_id) {
            let id = id.parse().map_err(|_| Request::unknown())?;
            let session = context.show(id, Duration::ZERO).await?.session;
            if context_id.is_some_and(|context_id| context_id != session) {
                return Err(Kind::Params.because("contextId: the task is in another context; leave this out"));
            }
            let task = Task::released(&context, context.consume(id, data.into_bytes()).await?);
            return Ok((Follower::reading(id, context), task));
        }

        let mut body: SubmitBody = context.parse(data.into_bytes()).await?;
        if context_id.is_some() && body.session.is_some() && context_id != body.session {
            return Err(Kind::Params.because("session: the contextId is the session; give only one of them"));
        }
        // A hash keeps the id apart from the API's own keys, and gives a retry the same new context.
        let key = Digest::of_parts(&[b"a2a", self.message_id.as_bytes()]).short();
        let key = Label::composed(format!("a2a-{key}"));
        body.session = context_id.or(body.session).or(Some(key.clone()));
        let attempt = body.attempt.take();
        let (request, _) =
            context.submit(body, Some(key), agent_id).await.map_err(|refusal| match refusal.code {
                Code::IdempotencyConflict => refusal
                    .code
                    .because("this messageId was used for another call or agent id: send a new one"),
                _ => refusal,
            })?;
        let follower = Follower { id: request.id, context, attempt };
        let task = follower.take(request).await?;
        Ok((follower, task))
    }
}
