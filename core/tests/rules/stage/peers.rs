//! Federation between tenants of the one node, with the script in the part of the link.

use countersign_core::api::{ErrorCode, PeerMessage, PeerMessageBody, PeerSpec};
use countersign_core::base::PublicKey;
use countersign_core::commands::peer_message::MessageReceiver;
use countersign_core::machine::{AuthenticatedOperation, Maintenance, Operation};
use countersign_core::model::Change;
use countersign_core::queries::federation::{OutgoingMessage, next_messages};
use countersign_core::{Name, TenantId};
use serde_json::Value;

use super::changes::{list, signing_key};
use super::{Line, Said, Stage};

impl Stage {
    /// `peer TENANT ROLE… [key=NAME] [namespaces=] [tenant=]` and `delete_peer TENANT`
    pub(super) fn peer(&mut self, line: &mut Line) -> Said {
        let (name, by) = (line.word::<Name>(), line.or("by", "admin"));
        if line.name == "delete_peer" {
            return self.change(line, &by, Change::DeletePeer { name });
        }
        let key = match line.get::<String>("key") {
            Some(key) => PublicKey::from(&signing_key(&key)),
            None => self.node.key(self.tenants[name.as_str()]).public(),
        };
        let defaults = [
            ("roles", list(&line.words())),
            ("addresses", r#"["peer.example:9078"]"#.into()),
            ("namespaces", r#"["*"]"#.into()),
            ("tenant", name.to_string()),
            ("public_key", key.to_string()),
        ];
        let settings = line.body::<PeerSpec>(&defaults)?.into();
        self.change(line, &by, Change::PutPeer { name, settings })
    }

    /// - `send TENANT` hands over all that is queued for it. With `[unacked]`, the queue keeps it.
    /// - `resend N [to=TENANT]` delivers the Nth note of the script once more.
    /// - `forge N FIELD/PATH=VALUE…` does so with those fields changed.
    pub(super) fn exchange(&mut self, line: &mut Line) -> Said {
        if line.name != "send" {
            let (from, to, note) = self.notes[line.word::<usize>() - 1].clone();
            let to = line.get::<String>("to").map_or(to, |name| self.tenants[&name]);
            let mut note = serde_json::to_value(note).unwrap();
            for (path, value) in line.body::<serde_json::Map<String, Value>>(&[])? {
                *note.pointer_mut(&format!("/{path}")).expect(&path) = value;
            }
            return self.receive(from, to, serde_json::from_value(note).unwrap());
        }
        let name: Name = line.word();
        let (from, to) = (line.tenant, self.tenants[name.as_str()]);
        let (view, mut lines) = (self.node.view(from), Vec::new());
        for OutgoingMessage { number: through, message: note } in
            next_messages(view, &view.peer(&name)?, &self.node.key(from), self.node.now)?
        {
            lines.push(note.map_or("a note is dropped".into(), |note| {
                self.notes.push((from, to, note.clone()));
                let says = match &note.body {
                    PeerMessageBody::Pending(it) if it.content.is_some() => "pending, whole".into(),
                    PeerMessageBody::Pending(_) => "pending, without content".into(),
                    PeerMessageBody::Status(status) => status.to_string(),
                    PeerMessageBody::Vote(signed) => format!("vote {}", signed.vote),
                };
                let told = format!("note {}: {} {says}", self.notes.len(), note.id);
                match self.receive(from, to, note) {
                    Ok(said) if said.is_empty() => told,
                    Ok(said) => format!("{told}: {said}"),
                    Err(refusal) => format!("{told}: refused: {}", ErrorCode::of(&refusal)),
                }
            }));
            if !line.tags.contains("unacked") {
                self.node.run(
                    from,
                    Operation::Maintenance(Maintenance::AcknowledgePeerMessages {
                        peer: name.clone(),
                        through,
                        refusal: None,
                    }),
                )?;
            }
        }
        Ok(if lines.is_empty() { "nothing to send".into() } else { lines.join("\n") })
    }

    fn receive(&mut self, from: TenantId, to: TenantId, note: PeerMessage) -> Said {
        let note = serde_json::from_slice(&serde_json::to_vec(&note).unwrap()).unwrap();
        let (policy, salt, now) = (self.node.policy(to), self.node.random(), self.node.now);
        let (view, key) = (self.node.view(to), self.node.key(to));
        let peer = view.peer_with_key(self.node.key(from).public())?;
        let caller = view.authenticate(peer.credential.id, now)?;
        let receiver =
            MessageReceiver { view, peer: &peer, sender: &caller, own_key: &key, policy: &policy, now };
        let Some(received) = receiver.prepare(note, salt)? else {
            return Ok("heard before".into());
        };
        // Two nodes of a cluster may both take a note, each under a command of its own.
        let operation = Operation::Authenticated(
            caller.credential.reference(),
            AuthenticatedOperation::PeerMessage(received.into()).into(),
        );
        let answer = self.node.run(to, operation.clone());
        let log = self.node.view(to).counters()?.audit_log;
        self.node.run(to, operation)?;
        assert_eq!(self.node.view(to).counters()?.audit_log, log, "a note had a second effect");
        answer.map(|_| String::new())
    }
}
