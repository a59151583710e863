//! Webhooks, with the script in the part of the outbox. Nothing is sent anywhere.

use countersign_core::Name;
use countersign_core::commands::notify::{DeliveryAttempt, prepare_webhook};
use countersign_core::machine::{AuthenticatedOperation, Maintenance, Operation};
use countersign_core::model::{Change, DeliveryId};
use countersign_core::queries::notify::{WebhookMessage, list_deliveries};
use countersign_core::state::table;

use super::{Line, Said, Stage};

impl Stage {
    /// `webhook NAME …` and `delete_webhook NAME`
    pub(super) fn webhook(&mut self, line: &mut Line) -> Said {
        let (name, by, key) = (line.word(), line.or("by", "admin"), self.node.random());
        if line.name == "delete_webhook" {
            return self.change(line, &by, Change::DeleteWebhook { name });
        }
        let spec = line.body(&[("url", "https://hooks.example/token-in-url".into())])?;
        let webhook = prepare_webhook(spec, &self.node.keyring, line.tenant, &key)?;
        self.change(line, &by, Change::PutWebhook { name, config: webhook })
    }

    /// `deliveries FILTER=…`, oldest first, and `retry FILTER=…` for the newest of those.
    /// `attempt NAME [error=CODE]` and `message NAME` take the head of a webhook's queue.
    pub(super) fn delivery(&mut self, line: &mut Line) -> Said {
        let (view, keyring) = (self.node.view(line.tenant), &self.node.keyring);
        if line.name == "deliveries" || line.name == "retry" {
            let caller = self.caller(line.tenant, &line.or("by", "admin"))?;
            let request = line.get::<String>("request").map(|name| ("request", self.id(&name).to_string()));
            let query = line.body(request.as_slice())?;
            let found = list_deliveries(view, keyring, &caller.principal, &query, false)?.deliveries;
            if line.name == "retry" {
                let id = DeliveryId::from_opaque(keyring, line.tenant, &found[0].id)?;
                return self.call(line, &caller, AuthenticatedOperation::RetryDelivery(id));
            }
            let lines = found.iter().rev().map(|it| {
                let parts = it.channel.iter().chain(&it.error).map(|part| format!(" {part}"));
                format!("{} {} {}{}", it.request_id, it.event, it.state, parts.collect::<String>())
            });
            return Ok(lines.collect::<Vec<_>>().join("\n"));
        }
        let name: Name = line.word();
        let channel = view.require(table::WEBHOOKS, &name)?.serial;
        let Some((id, delivery)) = view.queued_deliveries(channel, 1)?.pop() else {
            return Ok("idle".into());
        };
        let (event, kind) = view.delivery_event(id)?;
        if line.name == "message" {
            let body = WebhookMessage::for_delivery(
                view,
                keyring,
                id,
                &name,
                "https://gate.example",
                self.node.now,
            )?
            .body;
            return Ok(
                body.replace(&self.find(line.tenant, event.request).unwrap().digest.to_string(), "<digest>")
            );
        }
        let attempted = DeliveryAttempt { id, earlier_attempts: delivery.attempts, error: line.get("error") };
        self.propose(line, Operation::Maintenance(Maintenance::RecordDeliveryAttempt(attempted)))?;
        let after = self.node.view(line.tenant).require(table::DELIVERIES, &id)?;
        let wait = if after.state == delivery.state {
            format!(", again in {}s", after.backoff())
        } else {
            String::new()
        };
        Ok(format!("{} {kind} {} after {}{wait}", event.request, after.state, after.attempts))
    }
}
