//! One tenant in memory, driven through the state machine, and what an auditor makes of its log.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_core::api::{
    AuditQuery, Checkpoint, GrantSpec, PeerMessage, PeerMessageBody, PrincipalSpec, parse_ballot,
};
use countersign_core::base::encoding::encode;
use countersign_core::base::merkle::{Frontier, Subtree, leaf_hash};
use countersign_core::base::signature::SigningSecret;
use countersign_core::base::{PublicKey, TenantKey};
use countersign_core::commands::approval::{Consume, ReportOutcome, Submit, Submitter};
use countersign_core::commands::peer_message::MessageReceiver;
use countersign_core::commands::tenant::{Bootstrap, ConfiguredCredential};
use countersign_core::commands::vote::CastVote;
use countersign_core::machine::{AuthenticatedOperation, Command, Operation, SignedOperation};
use countersign_core::model::{
    Caller, Change, ChangeOutput, CommandOutput, NewCredential, NewGrant, Principal, Request, SignedPayload,
    VerificationKey, VerifiedSignature,
};
use countersign_core::policy::Policy;
use countersign_core::queries::audit;
use countersign_core::state::{MemorySource, View, table};
use countersign_core::verify::{Report, Verifier, extract_note};
use countersign_core::{Digest, Id, Keyring, Name, Result, TenantId, Timestamp, machine};
use ed25519_dalek::SigningKey;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub const TENANT: TenantId = TenantId::DEFAULT;

pub fn read<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

pub fn id_of(name: &str) -> Id {
    Digest::of(name.as_bytes()).truncate()
}

pub fn key_of(name: &str) -> SigningKey {
    SigningKey::from_bytes(&Digest::of(name.as_bytes()).0)
}

pub fn tenant_key(name: &str) -> TenantKey {
    TenantKey::from_seed(name.parse().unwrap(), &Digest::of(name.as_bytes()).0)
}

/// Puts `leaves` in the place of a tenant's log, as one who holds the master key could.
pub fn write_log(state: &mut MemorySource, leaves: impl IntoIterator<Item = Vec<u8>>) -> Frontier {
    let mut tree = Frontier::default();
    for leaf in leaves {
        let index = tree.size();
        for Subtree { height, root } in tree.push(leaf_hash(&leaf)).into_iter().filter(|it| it.height >= 4) {
            state.0.insert(table::SUBTREES.key(TENANT, &(height, index >> height)), encode(&root).into());
        }
        state.0.insert(table::AUDIT.key(TENANT, &index), encode(&leaf).into());
    }
    tree
}

pub struct Gate {
    pub state: MemorySource,
    pub now: Timestamp,
    pub keyring: Keyring,
    commands: u64,
    secrets: BTreeMap<String, SigningSecret>,
}

impl Gate {
    /// A tenant with the owner `admin` and the agent `bot`.
    pub fn new() -> Self {
        let keyring = Keyring::new(&[b'k'; 32]).unwrap();
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        let mut gate =
            Self { state: MemorySource::default(), now, keyring, commands: 0, secrets: BTreeMap::new() };
        let admin = gate.credential("admin", true);
        let bootstrap = Bootstrap {
            member: 1,
            signing_key: gate.keyring.encrypt(TENANT, &Digest::of(b"default").0),
            configured: Some(ConfiguredCredential { credential: admin, fingerprint: id_of("config") }),
            agent: NewCredential { id: id_of("agent"), key: VerificationKey::None, label: None },
            invite: id_of("invite"),
        };
        gate.apply(Operation::Bootstrap(Box::new(bootstrap))).unwrap();
        gate.enrol("bot", "agent", true);
        gate
    }

    pub fn view(&self) -> View<'_> {
        View::new(&self.state, TENANT)
    }

    pub fn apply(&mut self, operation: Operation) -> Result<CommandOutput> {
        self.commands += 1;
        let command =
            Command { id: Id(u128::from(self.commands).to_be_bytes()), tenant: TENANT, epoch: 0, operation };
        let step = machine::apply(&self.state, self.now, &command).unwrap();
        self.state.write(step.writes);
        Ok(step.result?)
    }

    fn credential(&mut self, name: &str, ed25519: bool) -> NewCredential {
        let (secret, signer) = match ed25519 {
            true => (
                SigningSecret::Ed25519(Box::new(key_of(name))),
                VerificationKey::Ed25519((&key_of(name)).into()),
            ),
            false => {
                (SigningSecret::Hmac(name.into()), VerificationKey::hmac(&self.keyring, TENANT, &name.into()))
            }
        };
        self.secrets.insert(name.into(), secret);
        NewCredential { id: id_of(name), key: signer, label: None }
    }

    pub fn caller(&self, name: &str) -> Caller {
        self.view().authenticate(id_of(name), self.now).unwrap()
    }

    pub fn principal(&self, name: &str) -> Principal {
        self.caller(name).principal
    }

    pub fn sign(&self, by: &str, method: &str, target: &str, body: &str) -> VerifiedSignature {
        let signature = self.secrets[by].sign(self.now.seconds(), method, target, body.as_bytes());
        let call = SignedPayload {
            timestamp: Some(self.now.seconds().to_string()),
            signature: Some(signature.to_string()),
            method: method.into(),
            target: target.into(),
            body: body.to_owned().into(),
        };
        call.verify(&self.caller(by).credential, &self.keyring, TENANT, self.now).unwrap()
    }

    pub fn change(&mut self, call: VerifiedSignature, change: Change) -> ChangeOutput {
        match self.apply(Operation::Signed(
            Box::new(call),
            Box::new(SignedOperation::Change { change: Box::new(change), salt: [3; 16] }),
        )) {
            Ok(CommandOutput::Changed(changed)) => *changed,
            other => panic!("{other:?}"),
        }
    }

    /// A change by `admin`. Gives its proposal, if it needs one.
    pub fn administer(&mut self, method: &str, route: &str, body: &str, change: Change) -> Option<Id> {
        self.change(self.sign("admin", method, &format!("/api/v1/{route}"), body), change).proposal
    }

    pub fn set_role(&mut self, name: &str, role: &str) {
        let body = json!({"roles": [role], "acts_as": ["*"]});
        let change = Change::PutPrincipal {
            name: name.parse().unwrap(),
            settings: read::<PrincipalSpec>(&body).into(),
        };
        self.administer("PUT", &format!("principals/{name}"), &body.to_string(), change);
    }

    pub fn enrol(&mut self, name: &str, role: &str, ed25519: bool) {
        self.set_role(name, role);
        let credential = self.credential(name, ed25519);
        let change = Change::IssueCredential { principal: name.parse().unwrap(), credential };
        self.administer("POST", &format!("principals/{name}/credentials"), "{}", change);
    }

    pub fn revoke(&mut self, name: &str) {
        let change = Change::RevokeCredential { principal: name.parse().unwrap(), id: id_of(name) };
        self.administer("DELETE", &format!("principals/{name}/credentials/{}", id_of(name)), "", change);
    }

    pub fn set_policy(&mut self, text: &str) -> Option<Id> {
        let summary = Policy::compile(text).unwrap().summary();
        self.administer("PUT", "policy", text, Change::SetPolicy { text: text.into(), summary })
    }

    pub fn grant(&mut self, by: &str, body: &Value) -> Option<Id> {
        let change = Change::CreateGrant(NewGrant {
            id: id_of(&body.to_string()),
            terms: read::<GrantSpec>(body).into(),
        });
        self.change(self.sign(by, "POST", "/api/v1/grants", &body.to_string()), change).proposal
    }

    fn call(&mut self, called: AuthenticatedOperation) -> Result<CommandOutput> {
        self.apply(Operation::Authenticated(self.caller("bot").credential.reference(), Box::new(called)))
    }

    pub fn submit(&mut self, action: &str) -> Id {
        self.submit_as("Worker-1", action)
    }

    pub fn submit_as(&mut self, agent_id: &str, action: &str) -> Id {
        let body = json!({"action": action, "arguments": {"card": "private-argument"}, "summary": "private-summary"});
        let (bot, policy) = (self.principal("bot"), self.view().compile_policy().unwrap());
        let agent_id = agent_id.parse().unwrap();
        let submitter = Submitter {
            tenant: "default",
            principal: &bot,
            agent_id: Some(&agent_id),
            idempotency_key: None,
        };
        let submit = Submit::prepare(read(&body), submitter, &policy, [0xab; 16]).unwrap();
        match self.call(AuthenticatedOperation::Submit(Box::new(submit))) {
            Ok(CommandOutput::Submitted { id, .. }) => id,
            other => panic!("{other:?}"),
        }
    }

    pub fn request(&self, id: Id) -> Request {
        self.view().find_request(id).unwrap().unwrap()
    }

    pub fn vote(&mut self, by: &str, id: Id, mut body: Value) {
        body["digest"] = json!(self.request(id).digest);
        let ballot = parse_ballot(body.to_string().as_bytes(), true).unwrap();
        let verdict =
            self.view().updated_verdict(&self.request(id), &self.view().compile_policy().unwrap()).unwrap();
        let call = self.sign(by, "POST", &id.to_string(), &body.to_string());
        let decide = SignedOperation::Vote(Box::new(CastVote { id, ballot, verdict }));
        self.apply(Operation::Signed(Box::new(call), Box::new(decide))).unwrap();
    }

    pub fn approve(&mut self, by: &str, id: Id) {
        self.vote(by, id, json!({"decision": "approve"}));
    }

    pub fn consume(&mut self, id: Id, attempt: &str) -> Result<CommandOutput> {
        let request = self.request(id);
        let body = json!({"attempt": attempt, "action": request.action, "mode": request.effective_mode,
            "arguments": {"card": "private-argument"}});
        let mut consume = Consume::prepare(id, read(&body));
        consume.verdict =
            self.view().updated_verdict(&request, &self.view().compile_policy().unwrap()).unwrap();
        self.call(AuthenticatedOperation::Consume(Box::new(consume)))
    }

    pub fn report(&mut self, id: Id, attempt: &str) {
        let report =
            ReportOutcome::prepare(id, read(&json!({"attempt": attempt, "state": "succeeded"}))).unwrap();
        self.call(AuthenticatedOperation::ReportOutcome(report)).unwrap();
    }

    /// Takes a note from the peer `acme`.
    pub fn hear(&mut self, id: Id, says: PeerMessageBody) {
        let peer = self.view().peer(&Name::from_static("acme")).unwrap();
        let caller = self.view().authenticate(peer.credential.id, self.now).unwrap();
        let (key, policy) = (tenant_key("default"), self.view().compile_policy().unwrap());
        let note = PeerMessage { epoch: 0, number: self.commands, id, body: says };
        let note = MessageReceiver {
            view: self.view(),
            peer: &peer,
            sender: &caller,
            own_key: &key,
            policy: &policy,
            now: self.now,
        }
        .prepare(note, [5; 16]);
        let called = AuthenticatedOperation::PeerMessage(Box::new(note.unwrap().unwrap()));
        self.apply(Operation::Authenticated(peer.credential, Box::new(called))).unwrap();
    }

    pub fn checkpoint(&self) -> String {
        audit::checkpoint(self.view(), &self.principal("admin"), &tenant_key("default")).unwrap()
    }

    /// The lines of an export, fetched in small pages.
    pub fn export(&self) -> Vec<String> {
        let note = self.checkpoint();
        let size = Some(Checkpoint::parse_unverified(&note).unwrap().size);
        let (mut lines, mut from) = (vec![json!({"checkpoint": note}).to_string()], Some(0));
        while from.is_some() {
            let query = AuditQuery { from, size, limit: Some(7), request: None };
            let page = audit::list(self.view(), &self.principal("admin"), &query).unwrap();
            lines.extend(page.entries.iter().map(|entry| entry.as_str().to_owned()));
            from = page.next;
        }
        lines
    }

    pub fn entries(&self) -> Vec<Value> {
        self.export()[1..].iter().map(|line| leaf_in(line)).collect()
    }

    /// Has the node log `entries` in the place of what happened, under a sound tree.
    pub fn rewrite(&mut self, entries: Vec<Value>) {
        let leaves = entries.into_iter().enumerate().map(|(index, mut entry)| {
            entry["index"] = json!(index);
            entry.to_string().into_bytes()
        });
        let mut counters = self.view().counters().unwrap();
        counters.audit_log = write_log(&mut self.state, leaves);
        self.state.0.insert(table::COUNTERS.key(TENANT, &()), encode(&counters).into());
    }
}

pub fn leaf_in(line: &str) -> Value {
    let line: Value = serde_json::from_str(line).unwrap();
    serde_json::from_slice(&BASE64_STANDARD.decode(line["leaf"].as_str().unwrap()).unwrap()).unwrap()
}

pub fn public_key() -> PublicKey {
    tenant_key("default").public()
}

pub fn verify(lines: &[String], earlier: Option<&str>) -> Report {
    let open =
        |text: &str| Checkpoint::verify(&extract_note(text.as_bytes()).unwrap(), public_key()).unwrap();
    let mut verifier = Verifier::new(open(&lines[0]), earlier.map(open), public_key());
    lines[1..].iter().all(|line| verifier.read_line(line.as_bytes()));
    verifier.finish()
}
