//! The task of one tool call: wait for its release, forward it, and report its outcome.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use countersign_core::api::SubmitBody;
use countersign_core::model::OutcomeState;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::Relay;
use crate::client::gate::{Progress, Release};
use crate::client::resume::{self, ResumeScope};
use crate::mcp_proxy::message::{PROGRESS_STEP, RpcId, ToolCall};
use crate::mcp_proxy::server::Outgoing;
use crate::mcp_proxy::tools::{Tool, ToolPage};

/// How often a waiting call sends progress. Some hosts restart their timeout at each notification.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

const LIST_RETRY_DELAY: Duration = Duration::from_secs(1);

/// `outcome` closes if the call is cancelled.
pub async fn run(
    relay: Arc<Relay>,
    call: ToolCall,
    server: mpsc::Sender<Outgoing>,
    mut outcome: oneshot::Receiver<OutcomeState>,
    permit: OwnedSemaphorePermit,
) {
    let task = CallTask { relay: &relay, call, server };
    let approval = tokio::select! {
        biased;
        _cancelled = &mut outcome => return,
        approval = task.wait_for_approval() => approval,
    };
    let approved = match approval {
        Ok(approved) => approved,
        Err(error) => return task.refuse(&error).await,
    };

    let forwarded = task.forward(&approved, &mut outcome).await;
    if let Err(error) = &forwarded
        && outcome.try_recv() == Err(oneshot::error::TryRecvError::Empty)
    {
        task.refuse(error).await;
    }
    // A running call must not keep the server's input open after the host has closed its own.
    drop(task);

    let (state, detail) = match forwarded {
        Ok(()) => (outcome.await.unwrap_or(OutcomeState::Unknown), None),
        Err(error) => (OutcomeState::Failed, Some(format!("not run: {error}"))),
    };
    drop(permit);
    if state != OutcomeState::Unknown
        && let Err(error) = approved.release.report(state, detail.as_deref()).await
    {
        (relay.config.warn)(&format!("countersign: a call's outcome may not be recorded: {error}"));
    }
}

struct CallTask<'a> {
    relay: &'a Relay,
    call: ToolCall,
    server: mpsc::Sender<Outgoing>,
}

struct ApprovedCall {
    release: Release,
    tool: Arc<Tool>,
}

impl CallTask<'_> {
    async fn refuse(&self, error: &anyhow::Error) {
        self.relay.active_calls.lock().remove(&self.call.id);
        self.relay.send_to_host(self.call.not_run_response(&format!("{error:#}"))).await;
    }

    async fn wait_for_approval(&self) -> Result<ApprovedCall> {
        let Relay { config, agent, .. } = self.relay;
        let deadline = Instant::now() + config.approval_timeout;
        let action = format!("{}.{}", config.action_prefix, self.call.tool_name);
        let action = action.parse().context("the tool's name")?;
        let tool = self.find_tool(deadline).await?;
        let body = SubmitBody {
            arguments: self.call.arguments.clone(),
            context: Some(tool.context(config.server.identity())?),
            namespace: config.namespace.clone(),
            session: Some(config.session.as_ref().unwrap_or(&agent.session).clone()),
            ..SubmitBody::new(action)
        };
        // A host that was restarted has a new session, and should still find the request that it left.
        let scope = if config.session.is_some() { ResumeScope::Session } else { ResumeScope::AnySession };

        let (status_sender, status_receiver) = watch::channel(String::new());
        let mut on_progress = |progress: Progress<'_>| {
            // The host may repeat this call much later, and should then be judged by the tool as it is.
            agent.tools.invalidate();
            status_sender.send_replace(describe_progress(progress));
        };
        let release = tokio::select! {
            biased;
            () = self.send_progress_until_host_closes(status_receiver) => {
                bail!("the host left while approval was pending")
            }
            result = resume::wait_for_release(&agent.client, &body, scope, deadline, &mut on_progress) => result?,
        };
        Ok(ApprovedCall { release, tool })
    }

    /// Sends a progress notification whenever `status` changes, and at regular intervals in between.
    async fn send_progress_until_host_closes(&self, mut status: watch::Receiver<String>) {
        // A call that never has to wait gets no notifications, and runs even if the host has closed.
        let _ = status.changed().await;

        let mut host_closed = self.relay.host_closed.subscribe();
        for sequence in 1_u32.. {
            let progress = f64::from(sequence) * PROGRESS_STEP;
            let notification = self.call.progress_notification(progress, &status.borrow_and_update());
            if let Some(notification) = notification {
                if let Some(call) = self.relay.active_calls.lock().get_mut(&self.call.id) {
                    call.last_progress = Some(progress);
                }
                self.relay.send_to_host(notification).await;
            }
            tokio::select! {
                _ = host_closed.wait_for(|closed| *closed) => return,
                _ = status.changed() => {}
                () = sleep(PROGRESS_INTERVAL) => {}
            }
        }
    }

    /// An error means that the server was not sent the call.
    async fn forward(
        &self,
        approved: &ApprovedCall,
        outcome: &mut oneshot::Receiver<OutcomeState>,
    ) -> Result<()> {
        // While people decided, the server had time to change the tool.
        if approved.release.request.votes.as_ref().is_some_and(|votes| !votes.is_empty()) {
            let is_unchanged = self.find_tool_afresh().await?.hash == approved.tool.hash;
            ensure!(
                is_unchanged,
                "the server no longer lists the tool as it was approved: make the call again"
            );
        }
        let headers = approved.tool.argument_headers(self.call.arguments.as_ref());
        let message = Outgoing { bytes: self.call.server_message.clone().into_bytes(), headers };
        let slot = self.server.reserve().await.ok().context("the server had ended")?;

        // The call is queued under the lock. A cancellation therefore either stops it, or follows it.
        let mut active_calls = self.relay.active_calls.lock();
        let is_active = outcome.try_recv() == Err(oneshot::error::TryRecvError::Empty);
        let active_call = active_calls.get_mut(&self.call.id).filter(|_| is_active);
        active_call.context("the call was cancelled")?.forwarded = true;
        slot.send(message);
        Ok(())
    }

    /// This outlasts a brief failure, because the approval has been spent by now.
    async fn find_tool_afresh(&self) -> Result<Arc<Tool>> {
        self.relay.agent.tools.invalidate();
        let deadline = Instant::now() + self.relay.config.approval_timeout;
        loop {
            let result = self.find_tool(deadline).await;
            if result.is_ok() || self.server.is_closed() || Instant::now() + LIST_RETRY_DELAY >= deadline {
                return result;
            }
            sleep(LIST_RETRY_DELAY).await;
        }
    }

    /// A server that is busy with one call may not list its tools until that ends.
    async fn find_tool(&self, deadline: Instant) -> Result<Arc<Tool>> {
        let find = self.relay.agent.tools.find(&self.call.tool_name, |cursor| self.fetch_tool_page(cursor));
        let found =
            timeout_at(deadline, find).await.ok().context("the server did not list its tools in time")?;
        found.context("the server did not list its tools")
    }

    async fn fetch_tool_page(&self, cursor: Option<String>) -> Result<ToolPage> {
        let id = RpcId::random();
        let request = self.call.list_tools_request(&id, cursor);
        let (sender, response) = oneshot::channel();
        self.relay.own_requests.lock().insert(id, sender);
        self.server.send(Outgoing::new(request.into_bytes())).await.ok().context("it has ended")?;
        ToolPage::from_response(&response.await.ok().context("it has ended")?)
    }
}

fn describe_progress(progress: Progress<'_>) -> String {
    match progress {
        Progress::Pending { request, link } => {
            let quorum = &request.quorum;
            format!("Waiting, with {} of {} approvals: {link}", quorum.received, quorum.required)
        }
        Progress::Retrying(error) => format!("Still trying: {error}"),
    }
}
