//! The commands for webhooks. Nothing is sent anywhere: the script says how each attempt went.

use countersign_core::api::DeliveryInfo;
use countersign_core::commands::notify::{
    DeliveryAttempt, ReceiverAnswer, prepare_rotation, prepare_webhook,
};
use countersign_core::machine::{AuthenticatedOperation, Maintenance, Operation};
use countersign_core::model::{Change, Delivery, DeliveryId, Principal};
use countersign_core::queries::notify::{MessageContext, WebhookMessage, list_deliveries};
use countersign_core::state::table;
use countersign_core::{Name, Result, TenantId};

use super::{Line, Output, ScriptRunner};

const PUBLIC_URL: &str = "https://gate.example";

impl ScriptRunner {
    /// `webhook NAME FIELD=VALUE…` creates or replaces a webhook.
    pub(super) fn put_webhook(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let name = line.take_word();
        let spec = line.take_body(&[("url", "https://hooks.example/token-in-url".into())])?;
        let signing_key = self.node.random();
        let config = prepare_webhook(spec, &self.node.id_key, line.tenant, &signing_key)?;
        self.sign_change(line, &signer, Change::PutWebhook { name, config })
    }

    /// `delete_webhook NAME`
    pub(super) fn delete_webhook(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let name = line.take_word();
        self.sign_change(line, &signer, Change::DeleteWebhook { name })
    }

    /// `rotate_secret WEBHOOK [overlap=SECONDS]`
    pub(super) fn rotate_webhook_secret(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let change = prepare_rotation(line.take_word(), line.take_body(&[])?, &self.node.random())?;
        self.sign_change(line, &signer, change)
    }

    /// `due WEBHOOK` prints whether it is time to attempt the first queued delivery.
    pub(super) fn show_whether_due(&self, line: &mut Line) -> Output {
        let webhook: Name = line.take_word();
        let destination =
            self.node.view(line.tenant).require(table::WEBHOOKS, &webhook)?.config.settings.destination;
        let (_, delivery) = self.first_queued_delivery(line.tenant, &webhook)?.unwrap();
        Ok(delivery.is_due(destination, self.node.now).to_string())
    }

    /// The deliveries that match the line's filters, newest first.
    fn find_deliveries(&self, line: &mut Line, reader: &Principal) -> Result<Vec<DeliveryInfo>> {
        let request =
            line.take::<String>("request").map(|name| ("request", self.names.id_of(&name).to_string()));
        let query = line.take_body(request.as_slice())?;
        Ok(list_deliveries(self.node.view(line.tenant), &self.node.id_key, reader, &query, false)?.deliveries)
    }

    /// `deliveries FILTER=VALUE…` prints deliveries, oldest first.
    pub(super) fn list_deliveries(&self, line: &mut Line) -> Output {
        let caller = self.take_caller(line, "admin")?;
        let mut lines = Vec::new();
        for delivery in self.find_deliveries(line, &caller.principal)?.into_iter().rev() {
            let mut text = format!("{} {} {}", delivery.request_id, delivery.event, delivery.state);
            for field in [delivery.channel, delivery.error].into_iter().flatten() {
                text += &format!(" {field}");
            }
            lines.push(text);
        }
        Ok(lines.join("\n"))
    }

    /// `retry FILTER=VALUE…` queues the newest matching delivery again.
    pub(super) fn retry_delivery(&mut self, line: &mut Line) -> Output {
        let caller = self.take_caller(line, "admin")?;
        let newest = self.find_deliveries(line, &caller.principal)?.remove(0);
        let id = DeliveryId::from_opaque(&self.node.id_key, line.tenant, &newest.id)?;
        self.propose_as(line, &caller, AuthenticatedOperation::RetryDelivery(id))
    }

    fn first_queued_delivery(
        &self,
        tenant: TenantId,
        webhook: &Name,
    ) -> Result<Option<(DeliveryId, Delivery)>> {
        let view = self.node.view(tenant);
        let channel = view.require(table::WEBHOOKS, webhook)?.serial;
        Ok(view.queued_deliveries(channel, 1)?.pop())
    }

    /// `message WEBHOOK` prints the body of the first queued delivery.
    pub(super) fn show_webhook_message(&self, line: &mut Line) -> Output {
        let webhook: Name = line.take_word();
        let Some((id, _)) = self.first_queued_delivery(line.tenant, &webhook)? else {
            return Ok("idle".into());
        };
        let view = self.node.view(line.tenant);
        let voters = &view.roster()?.0;
        let context =
            MessageContext { id_key: &self.node.id_key, public_url: PUBLIC_URL, now: self.node.now, voters };
        let message =
            WebhookMessage::for_delivery(view, id, &view.require(table::WEBHOOKS, &webhook)?, context)?;

        // The digest depends on a random salt, so it would change whenever an earlier line is edited.
        let (event, _) = view.delivery_event(id)?;
        let digest = self.find_request(line.tenant, event.request).unwrap().digest;
        Ok(message.body.replace(&digest.to_string(), "<digest>"))
    }

    /// `attempt WEBHOOK [error=CODE] [status=N] [retry_after=DURATION]` records an attempt at the first queued delivery.
    pub(super) fn attempt_delivery(&mut self, line: &mut Line) -> Output {
        let webhook: Name = line.take_word();
        let Some((id, before)) = self.first_queued_delivery(line.tenant, &webhook)? else {
            return Ok("idle".into());
        };
        let destination =
            self.node.view(line.tenant).require(table::WEBHOOKS, &webhook)?.config.settings.destination;
        let retry_after = line.take_seconds("retry_after");
        let answer = line.take("status").map(|status| ReceiverAnswer { destination, status, retry_after });
        let attempt =
            DeliveryAttempt { id, earlier_attempts: before.attempts, error: line.take("error"), answer };
        self.propose(line, Operation::Maintenance(Maintenance::RecordDeliveryAttempt(attempt)))?;

        let view = self.node.view(line.tenant);
        let (event, kind) = view.delivery_event(id)?;
        let after = view.require(table::DELIVERIES, &id)?;
        let mut text = format!("{} {kind} {} after {}", event.request, after.state, after.attempts);
        if after.state == before.state {
            text += &format!(", again in {}s", after.backoff());
        }
        Ok(text)
    }
}
