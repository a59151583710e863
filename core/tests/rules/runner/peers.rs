//! The commands for federation. The peers are tenants of the same node, and the script moves each message.

use countersign_core::api::{ErrorCode, PeerMessage, PeerMessageBody, PeerSpec};
use countersign_core::base::PublicKey;
use countersign_core::commands::peer_message::MessageReceiver;
use countersign_core::machine::{AuthenticatedOperation, Maintenance, Operation};
use countersign_core::model::Change;
use countersign_core::queries::federation::{OutgoingMessage, next_messages};
use countersign_core::{Name, TenantId};
use serde_json::{Map, Value};

use super::admin::signing_key;
use super::{Line, Output, ScriptRunner};

#[derive(Clone)]
pub struct SentMessage {
    from: TenantId,
    to: TenantId,
    message: PeerMessage,
}

fn describe_body(body: &PeerMessageBody) -> String {
    match body {
        PeerMessageBody::Pending(request) if request.content.is_some() => "pending, with content".into(),
        PeerMessageBody::Pending(_) => "pending, without content".into(),
        PeerMessageBody::Status(status) => status.to_string(),
        PeerMessageBody::Vote(signed) => format!("vote {}", signed.vote),
    }
}

impl ScriptRunner {
    /// `peer TENANT ROLE… [key=NAME] FIELD=VALUE…` adds or replaces a peer. `key` pins another key than the
    /// tenant's own. The tag `[only_asked]` sets that field.
    pub(super) fn put_peer(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let name: Name = line.take_word();
        let public_key = match line.take::<String>("key") {
            Some(key) => PublicKey::from(&signing_key(&key)),
            None => self.node.tenant_key(self.tenants[name.as_str()]).public(),
        };

        let defaults = [
            ("roles", line.take_words_as_json()),
            ("addresses", r#"["peer.example:9078"]"#.into()),
            ("namespaces", r#"["*"]"#.into()),
            ("tenant", name.to_string()),
            ("public_key", public_key.to_string()),
        ];
        let spec: PeerSpec = line.take_body(&defaults)?;
        self.sign_change(
            line,
            &signer,
            Change::PutPeer {
                name,
                settings: PeerSpec { only_asked: line.has_tag("only_asked"), ..spec }.into(),
            },
        )
    }

    /// `delete_peer TENANT`
    pub(super) fn delete_peer(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let name = line.take_word();
        self.sign_change(line, &signer, Change::DeletePeer { name })
    }

    /// `send TENANT` delivers the messages that are queued for a peer. With `[unacked]`, they stay queued.
    /// With `[hold]`, the peer checks the last of them and leaves it for `resume` to apply. With
    /// `[old_release]`, the peer refuses them because it does not know `context`.
    pub(super) fn send_messages(&mut self, line: &mut Line) -> Output {
        let peer: Name = line.take_word();
        let from = line.tenant;
        let to = self.tenants[peer.as_str()];
        let view = self.node.view(from);
        let batch = next_messages(view, &view.peer(&peer)?, &self.node.tenant_key(from), self.node.now)?;

        let mut lines = Vec::new();
        for OutgoingMessage { number, message } in batch {
            let refused = message.as_ref().filter(|_| line.has_tag("old_release"));
            let needs_upgrade_for = refused.map(|message| vec![message.id]);
            lines.push(match message {
                Some(_) if needs_upgrade_for.is_some() => "a message is refused".into(),
                Some(message) => self.send(line, SentMessage { from, to, message }),
                None => "a message is dropped".into(),
            });
            if !line.has_tag("unacked") {
                let acknowledge = Maintenance::AcknowledgePeerMessages {
                    peer: peer.clone(),
                    through: number,
                    refusal: None,
                    needs_upgrade_for,
                };
                self.node.run_maintenance(from, acknowledge)?;
            }
        }
        Ok(if lines.is_empty() { "nothing to send".into() } else { lines.join("\n") })
    }

    /// Delivers a message, and keeps it for `resend`. Returns a line that describes it and its result.
    fn send(&mut self, line: &Line, sent: SentMessage) -> String {
        self.sent_messages.push(sent.clone());
        let number = self.sent_messages.len();
        let description =
            format!("message {number}: {} {}", sent.message.id, describe_body(&sent.message.body));
        match self.receive(line, sent) {
            Ok(output) if output.is_empty() => description,
            Ok(output) => format!("{description}: {output}"),
            Err(error) => format!("{description}: refused: {}", ErrorCode::of(&error)),
        }
    }

    /// `resend N [to=TENANT]` delivers the script's message number N again. `forge N PATH=VALUE…` first
    /// changes fields of its JSON.
    pub(super) fn resend_message(&mut self, line: &mut Line) -> Output {
        let mut sent = self.sent_messages[line.take_word::<usize>() - 1].clone();
        if let Some(name) = line.take::<String>("to") {
            sent.to = self.tenants[&name];
        }

        let mut json = serde_json::to_value(&sent.message).unwrap();
        for (path, value) in line.take_body::<Map<String, Value>>(&[])? {
            *json.pointer_mut(&format!("/{path}")).expect(&path) = value;
        }
        sent.message = serde_json::from_value(json).unwrap();
        self.receive(line, sent)
    }

    fn receive(&mut self, line: &Line, SentMessage { from, to, message }: SentMessage) -> Output {
        // The message goes through JSON, as it does between nodes.
        let message = serde_json::from_slice(&serde_json::to_vec(&message).unwrap()).unwrap();
        let policy = self.node.policy(to);
        let salt = self.node.random();
        let now = self.node.now;

        let view = self.node.view(to);
        let peer = view.peer_with_key(self.node.tenant_key(from).public())?;
        let sender = view.authenticate(peer.credential.id, now)?;
        let own_key = self.node.tenant_key(to);
        let receiver =
            MessageReceiver { view, peer: &peer, sender: &sender, own_key: &own_key, policy: &policy, now };
        let Some(received) = receiver.prepare(message, salt)? else { return Ok("already received".into()) };

        let operation = AuthenticatedOperation::PeerMessage(received.into());
        let operation = Operation::Authenticated(sender.credential.reference(), operation.into());
        if line.has_tag("hold") {
            let mut line = line.clone();
            line.tenant = to;
            return self.propose(&line, operation);
        }
        let result = self.node.run(to, operation.clone());

        // Two nodes of a cluster can both receive a message, and each proposes a command of its own.
        let log_before = self.node.view(to).counters()?.audit_log;
        self.node.run(to, operation)?;
        assert_eq!(self.node.view(to).counters()?.audit_log, log_before, "a message took effect twice");

        result.map(|_| String::new())
    }
}
