//! One tenant in memory, whose methods apply commands to the state machine.
//!
//! Every id and key is derived from a name, so each run writes the same log. A principal has one
//! credential, which has the principal's name.

use std::collections::BTreeMap;

use countersign_core::api::{GrantSpec, PeerMessage, PeerMessageBody, PeerSpec, PrincipalSpec, parse_ballot};
use countersign_core::base::SecretKey;
use countersign_core::base::signature::SigningSecret;
use countersign_core::base::{PublicKey, TenantKey};
use countersign_core::commands::admin::prepare;
use countersign_core::commands::approval::{Consume, ReportOutcome, Submit, Submitter};
use countersign_core::commands::audit_summary::StoreSummaryBlock;
use countersign_core::commands::peer_message::MessageReceiver;
use countersign_core::commands::sweep::Sweep;
use countersign_core::commands::tenant::{Bootstrap, ConfiguredCredential};
use countersign_core::commands::vote::CastVote;
use countersign_core::machine::{AuthenticatedOperation, Command, Maintenance, Operation, SignedOperation};
use countersign_core::model::{
    Caller, Change, CommandOutput, NewCredential, NewGrant, Principal, Request, SignedPayload, Verdict,
    VerificationKey, VerifiedSignature,
};
use countersign_core::policy::Policy;
use countersign_core::state::{MemorySource, View};
use countersign_core::{Digest, Id, IdKey, Result, TenantId, Timestamp, machine};
use ed25519_dalek::SigningKey;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub const TENANT: TenantId = TenantId::DEFAULT;

/// Goes through JSON text, because some of the API's types keep raw JSON.
pub fn from_json<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

pub fn id_of(name: &str) -> Id {
    Digest::of(name.as_bytes()).truncate()
}

pub fn signing_key(name: &str) -> SigningKey {
    SigningKey::from_bytes(&Digest::of(name.as_bytes()).0)
}

pub fn tenant_key(name: &str) -> TenantKey {
    TenantKey::from_seed(name.parse().unwrap(), &SecretKey(Digest::of(name.as_bytes()).0))
}

/// The public key of the tenant under test.
pub fn own_public_key() -> PublicKey {
    tenant_key("default").public()
}

#[derive(Clone, Copy)]
enum KeyKind {
    Ed25519,
    Hmac,
}

pub struct TestTenant {
    pub state: MemorySource,
    pub now: Timestamp,
    pub id_key: IdKey,
    commands_applied: u64,
    secrets: BTreeMap<String, SigningSecret>,
}

impl TestTenant {
    /// A tenant with the owner `admin` and the agent `bot`.
    pub fn new() -> Self {
        let mut tenant = Self {
            state: MemorySource::default(),
            now: "2030-01-01T00:00:00Z".parse().unwrap(),
            id_key: IdKey::new(&[b'k'; 32]),
            commands_applied: 0,
            secrets: BTreeMap::new(),
        };

        let credential = tenant.new_credential("admin", KeyKind::Ed25519);
        let bootstrap = Bootstrap {
            member: 1,
            signing_key: SecretKey(Digest::of(b"default").0),
            configured: Some(ConfiguredCredential { credential, fingerprint: id_of("config") }),
            agent: NewCredential { id: id_of("agent"), key: VerificationKey::None, label: None },
            invite: id_of("invite"),
        };
        tenant.apply(Operation::Bootstrap(Box::new(bootstrap))).unwrap();
        tenant.enrol("bot", "agent");
        tenant
    }

    /// A log of 37 entries has an odd size, and is large enough to have stored subtrees.
    pub fn with_37_entries() -> Self {
        let mut tenant = Self::new();
        for _ in 0..31 {
            tenant.submit("deploy");
        }
        tenant
    }

    pub fn view(&self) -> View<'_> {
        View::new(&self.state, TENANT)
    }

    pub fn principal(&self, name: &str) -> Principal {
        self.caller(name).principal
    }

    pub fn request(&self, id: Id) -> Request {
        self.view().find_request(id).unwrap().unwrap()
    }

    fn caller(&self, name: &str) -> Caller {
        self.view().authenticate(id_of(name), self.now).unwrap()
    }

    fn policy(&self) -> Policy {
        self.view().compile_policy().unwrap()
    }

    fn updated_verdict(&self, id: Id) -> Option<Verdict> {
        self.view().updated_verdict(&self.request(id), &self.policy()).unwrap()
    }

    pub fn advance_clock(&mut self, seconds: u64) {
        self.now = self.now.plus_seconds(seconds);
    }

    pub fn sweep(&mut self) {
        let sweep = Sweep { trusted_now: self.now, may_delete_requests: true, may_prune: true };
        self.apply(Operation::Maintenance(Maintenance::Sweep(sweep))).unwrap();
    }

    /// Stores the statistics of every full block of the log, and returns how many blocks that was.
    pub fn store_summary_blocks(&mut self) -> usize {
        let mut count = 0;
        while let Some(store) = StoreSummaryBlock::prepare(self.view()).unwrap() {
            self.apply(Operation::Maintenance(Maintenance::StoreSummaryBlock(Box::new(store)))).unwrap();
            count += 1;
        }
        count
    }

    pub fn apply(&mut self, operation: Operation) -> Result<CommandOutput> {
        self.commands_applied += 1;
        let id = Id(u128::from(self.commands_applied).to_be_bytes());
        let command = Command::new(id, TENANT, 0, operation);

        let applied = machine::apply(&self.state, self.now, &command).unwrap();
        self.state.write(applied.writes);
        Ok(applied.result?)
    }

    pub fn sign(&self, signer: &str, method: &str, target: &str, body: &str) -> VerifiedSignature {
        let signature = self.secrets[signer].sign(self.now.seconds(), method, target, body.as_bytes());
        let payload = SignedPayload {
            nonce: None,
            timestamp: Some(self.now.seconds().to_string()),
            signature: Some(signature.to_string()),
            method: method.into(),
            target: target.into(),
            body: body.to_owned().into(),
        };
        payload.verify(&self.caller(signer).credential, &self.id_key, self.now).unwrap()
    }
}

/// Administrative changes. A method that returns an id returns that of the proposal, if one is needed.
impl TestTenant {
    pub fn change(&mut self, signature: VerifiedSignature, change: Change) -> Result<Option<Id>> {
        let operation =
            SignedOperation::Change { change: Box::new(change), salt: [3; 16], precondition: None };
        match self.apply(Operation::Signed(Box::new(signature), Box::new(operation)))? {
            CommandOutput::Changed(output) => Ok(output.proposal),
            other => panic!("a change returned {other:?}"),
        }
    }

    fn change_as_admin(
        &mut self,
        method: &str,
        route: &str,
        body: &str,
        change: Change,
    ) -> Result<Option<Id>> {
        self.change(self.sign("admin", method, &format!("/api/v1/{route}"), body), change)
    }

    fn new_credential(&mut self, name: &str, kind: KeyKind) -> NewCredential {
        let (secret, key) = match kind {
            KeyKind::Ed25519 => {
                let pair = signing_key(name);
                let key = VerificationKey::Ed25519(PublicKey::from(&pair));
                (SigningSecret::Ed25519(Box::new(pair)), key)
            }
            KeyKind::Hmac => (SigningSecret::Hmac(name.into()), VerificationKey::hmac(&name.into())),
        };
        self.secrets.insert(name.into(), secret);
        NewCredential { id: id_of(name), key, label: None }
    }

    /// Creates a principal with an Ed25519 key.
    pub fn enrol(&mut self, name: &str, role: &str) {
        self.create_principal(name, role, KeyKind::Ed25519);
    }

    pub fn enrol_with_hmac(&mut self, name: &str, role: &str) {
        self.create_principal(name, role, KeyKind::Hmac);
    }

    fn create_principal(&mut self, name: &str, role: &str, kind: KeyKind) {
        let body = json!({"roles": [role], "acts_as": ["*"]});
        let settings = from_json::<PrincipalSpec>(&body).into();
        let put = Change::PutPrincipal { name: name.parse().unwrap(), settings };
        self.change_as_admin("PUT", &format!("principals/{name}"), &body.to_string(), put).unwrap();

        let credential = self.new_credential(name, kind);
        let issue = Change::IssueCredential { principal: name.parse().unwrap(), credential };
        self.change_as_admin("POST", &format!("principals/{name}/credentials"), "{}", issue).unwrap();
    }

    pub fn delete_principal(&mut self, name: &str) {
        let change = Change::DeletePrincipal { name: name.parse().unwrap() };
        self.change_as_admin("DELETE", &format!("principals/{name}"), "", change).unwrap();
    }

    pub fn revoke_credential(&mut self, name: &str) {
        let id = id_of(name);
        let change = Change::RevokeCredential { principal: name.parse().unwrap(), id, keep: None };
        self.change_as_admin("DELETE", &format!("principals/{name}/credentials/{id}"), "", change).unwrap();
    }

    pub fn set_policy(&mut self, text: &str) -> Option<Id> {
        let change =
            Change::SetPolicy { text: text.into(), summary: Policy::compile(text).unwrap().summary() };
        self.change_as_admin("PUT", "policy", text, change).unwrap()
    }

    pub fn erase(&mut self, id: Id) {
        let change = prepare::erase(self.view(), id, &self.principal("admin")).unwrap();
        self.change_as_admin("POST", &format!("approvals/{id}/erase"), "", change).unwrap();
    }

    pub fn create_grant(&mut self, author: &str, body: &Value) -> Option<Id> {
        let grant = NewGrant { id: id_of(&body.to_string()), terms: from_json::<GrantSpec>(body).into() };
        let signature = self.sign(author, "POST", "/api/v1/grants", &body.to_string());
        self.change(signature, Change::CreateGrant(grant)).unwrap()
    }

    /// Rotates the tenant's key to `tenant_key(name)`.
    pub fn rotate_key(&mut self, name: &str) {
        let change = Change::RotateKey { seed: SecretKey(Digest::of(name.as_bytes()).0), leaked: false };
        self.advance_clock(1);
        self.change_as_admin("POST", "identity/rotate", "{}", change).unwrap();
    }

    /// Adds the tenant `acme` as a peer, under `name`.
    pub fn add_peer(&mut self, name: &str) -> Result<Option<Id>> {
        let body = json!({
            "addresses": ["acme.test:9078"],
            "tenant": "acme",
            "public_key": tenant_key("acme").public(),
            "roles": ["approver", "agent"],
            "namespaces": ["*"],
        });
        let settings = from_json::<PeerSpec>(&body).into();
        let change = Change::PutPeer { name: name.parse().unwrap(), settings };
        self.change_as_admin("PUT", &format!("peers/{name}"), &body.to_string(), change)
    }
}

/// What agents, voters and peers do. The agent is always `bot`.
impl TestTenant {
    fn apply_as_agent(&mut self, operation: AuthenticatedOperation) -> Result<CommandOutput> {
        self.apply(Operation::Authenticated(self.caller("bot").credential.reference(), Box::new(operation)))
    }

    pub fn submit(&mut self, action: &str) -> Id {
        self.submit_as("Worker-1", action)
    }

    /// The arguments and the summary contain `private-`, and the salt is all `ab` in hex.
    pub fn submit_as(&mut self, agent_id: &str, action: &str) -> Id {
        self.submit_under(&self.policy(), agent_id, action)
    }

    /// Like `submit_as`, on a node that judges calls as `policy` does.
    pub fn submit_under(&mut self, policy: &Policy, agent_id: &str, action: &str) -> Id {
        let body = json!({
            "action": action,
            "arguments": {"card": "private-argument"},
            "summary": "private-summary",
        });
        let submitter = Submitter {
            tenant: "default",
            principal: &self.principal("bot"),
            agent_id: Some(&agent_id.parse().unwrap()),
            idempotency_key: None,
        };
        let submit = Submit::prepare(from_json(&body), submitter, policy, [0xab; 16]).unwrap();

        match self.apply_as_agent(AuthenticatedOperation::Submit(Box::new(submit))) {
            Ok(CommandOutput::Submitted { id, .. }) => id,
            other => panic!("a submit returned {other:?}"),
        }
    }

    /// Adds the request's digest to `body`, and signs it.
    pub fn vote(&mut self, voter: &str, id: Id, mut body: Value) {
        body["digest"] = json!(self.request(id).digest);
        let body = body.to_string();
        let signature = self.sign(voter, "POST", &id.to_string(), &body);

        let ballot = parse_ballot(body.as_bytes(), true).unwrap();
        let vote =
            SignedOperation::Vote(Box::new(CastVote { id, ballot, verdict: self.updated_verdict(id) }));
        self.apply(Operation::Signed(Box::new(signature), Box::new(vote))).unwrap();
    }

    pub fn approve(&mut self, voter: &str, id: Id) {
        self.vote(voter, id, json!({"decision": "approve"}));
    }

    pub fn consume(&mut self, id: Id, attempt: &str) -> Result<CommandOutput> {
        let request = self.request(id);
        let body = json!({
            "attempt": attempt,
            "action": request.action,
            "mode": request.effective_mode,
            "arguments": {"card": "private-argument"},
        });
        let mut consume = Consume::prepare(id, from_json(&body));
        consume.verdict = self.updated_verdict(id);
        self.apply_as_agent(AuthenticatedOperation::Consume(Box::new(consume)))
    }

    pub fn report_success(&mut self, id: Id, attempt: &str) {
        let body = json!({"attempt": attempt, "state": "succeeded"});
        let report = ReportOutcome::prepare(id, from_json(&body)).unwrap();
        self.apply_as_agent(AuthenticatedOperation::ReportOutcome(report)).unwrap();
    }

    /// Receives a message from the peer `acme` about the request `id`.
    pub fn receive_from_peer(&mut self, id: Id, body: PeerMessageBody) {
        let view = self.view();
        let peer = view.peer(&"acme".parse().unwrap()).unwrap();
        let receiver = MessageReceiver {
            view,
            peer: &peer,
            sender: &view.authenticate(peer.credential.id, self.now).unwrap(),
            own_key: &tenant_key("default"),
            policy: &self.policy(),
            now: self.now,
        };
        let message = PeerMessage { epoch: 0, number: self.commands_applied, id, body };
        let received = receiver.prepare(message, [5; 16]).unwrap().unwrap();

        let operation = AuthenticatedOperation::PeerMessage(Box::new(received));
        self.apply(Operation::Authenticated(peer.credential, Box::new(operation))).unwrap();
    }
}
