//! The commands for Web Push. Nothing is sent anywhere: the script prints what devices would get.

use aws_lc_rs::agreement::{ECDH_P256, PrivateKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use countersign_core::commands::notify::{RecordPushes, SubscribePush};
use countersign_core::machine::{AuthenticatedOperation, Maintenance, Operation};
use countersign_core::queries::notify::{PushMessage, find_pushes};
use serde_json::json;

use super::{Line, Output, ScriptRunner};

impl ScriptRunner {
    /// `subscribe CREDENTIAL FIELD=VALUE…`
    pub(super) fn subscribe(&mut self, line: &mut Line) -> Output {
        let name: String = line.take_word();
        let key = PrivateKey::from_private_key(&ECDH_P256, &[7; 32]).unwrap().compute_public_key().unwrap();
        let keys = json!({"p256dh": BASE64_URL_SAFE_NO_PAD.encode(key), "auth": "A".repeat(22)});
        let spec = line
            .take_body(&[("endpoint", format!("https://push.example/{name}")), ("keys", keys.to_string())])?;
        let operation = AuthenticatedOperation::SubscribePush(SubscribePush::prepare(spec, None)?.into());
        self.propose_as(line, &self.authenticate(line.tenant, &name)?, operation)
    }

    /// `unsubscribe CREDENTIAL`
    pub(super) fn unsubscribe(&mut self, line: &mut Line) -> Output {
        let caller = self.authenticate(line.tenant, &line.take_word::<String>())?;
        self.propose_as(line, &caller, AuthenticatedOperation::UnsubscribePush)
    }

    /// `push` prints the messages that are due, and records them as sent.
    pub(super) fn push(&mut self, line: &mut Line) -> Output {
        let view = self.node.view(line.tenant);
        let Some(progress) = view.counters()?.push else { return Ok("no devices".into()) };
        let batch = find_pushes(view, progress.through, self.node.now)?;

        let mut lines = Vec::new();
        for (device, pushes) in batch.pushes {
            for push in pushes {
                if let Some(PushMessage { target, payload, .. }) =
                    PushMessage::new(view, device, push, self.node.now)?
                {
                    lines.push(format!("{} {payload}", target.endpoint.expose()));
                }
            }
        }
        let record = RecordPushes { through: batch.through, ended: batch.ended };
        self.propose(line, Operation::Maintenance(Maintenance::RecordPushes(record)))?;
        Ok(if lines.is_empty() { "nothing to push".into() } else { lines.join("\n") })
    }
}
