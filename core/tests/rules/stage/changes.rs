//! Signed changes to a tenant: its principals, credentials, policy and grants.

use countersign_core::api::{GrantSpec, PrincipalSpec};
use countersign_core::base::PublicKey;
use countersign_core::base::signature::SigningSecret;
use countersign_core::commands::identity::Redeem;
use countersign_core::machine::{AuthenticatedOperation, Operation, SignedOperation};
use countersign_core::model::{Change, NewCredential, NewGrant, Signing, VerificationKey};
use countersign_core::policy::Policy;
use countersign_core::{Digest, Id, Name, Secret, TenantId};
use ed25519_dalek::SigningKey;

use super::{Line, Said, Stage};

/// The principal of a credential such as `approver1/2`.
fn holder(credential: &str) -> Name {
    credential.split('/').next().unwrap().parse().unwrap()
}

pub(super) fn signing_key(name: &str) -> SigningKey {
    SigningKey::from_bytes(&Digest::of(name.as_bytes()).0)
}

pub(super) fn list(words: &[String]) -> String {
    serde_json::to_string(words).unwrap()
}

impl Stage {
    pub(super) fn change(&mut self, line: &mut Line, by: &str, change: Change) -> Said {
        // The verifier of the log compares these two with what was signed.
        let (method, route, body) = match &change {
            Change::SetPolicy { text, .. } => ("PUT", "/api/v1/policy", text.clone()),
            Change::CreateGrant(new) => {
                ("POST", "/api/v1/grants", serde_json::to_string(&new.terms).unwrap())
            }
            _ => ("POST", "/api/v1/other", self.node.new_id().to_string()),
        };
        let signed = SignedOperation::Change { change: change.into(), salt: self.node.random() };
        self.sign(line, by, [method, route, &body], signed)
    }

    /// A credential that the script knows as `name`. `key` is the text of its secret, or names its Ed25519 key.
    pub(super) fn mint(
        &mut self,
        tenant: TenantId,
        name: &str,
        id: Id,
        signing: Signing,
        key: &str,
    ) -> NewCredential {
        let (secret, pair) = (Secret::from(key), signing_key(key));
        let (signer, secret) = match signing {
            Signing::None => (VerificationKey::None, SigningSecret::Hmac(secret)),
            Signing::Hmac => {
                (VerificationKey::hmac(&self.node.keyring, tenant, &secret), SigningSecret::Hmac(secret))
            }
            Signing::Ed25519 => {
                (VerificationKey::Ed25519(PublicKey::from(&pair)), SigningSecret::Ed25519(pair.into()))
            }
        };
        self.credentials.insert((tenant, name.into()), (id, secret));
        NewCredential { id, key: signer, label: None }
    }

    /// Starts the node if need be, and adds the principals that most scripts use.
    pub(super) fn cast(&mut self, line: &mut Line) -> Said {
        if self.tenants.is_empty() {
            self.play("start api_key=admin secret=s1");
        }
        let tenant = self.node.view(line.tenant).tenant()?.name;
        for name in ["bot agent", "approver1 approver", "approver2 approver", "approver3 approver"] {
            assert_eq!(self.play(&format!("{tenant}: add {name}")), format!("{tenant}: ok"));
        }
        Ok(String::new())
    }

    /// `add NAME ROLE… [namespaces=] [acts_as=]` makes a principal with an HMAC credential.
    pub(super) fn add(&mut self, line: &mut Line) -> Said {
        let (name, roles) = (line.word::<Name>(), list(&line.words()));
        let settings = line.body::<PrincipalSpec>(&[("roles", roles)])?.into();
        self.change(line, "admin", Change::PutPrincipal { name: name.clone(), settings })?;
        let id = self.node.new_id();
        let credential = self.mint(line.tenant, &name, id, Signing::Hmac, &name);
        self.change(line, "admin", Change::IssueCredential { principal: name, credential })
    }

    /// Each of these names the credential that it makes, will make or ends.
    pub(super) fn credential(&mut self, line: &mut Line) -> Said {
        let name: String = line.word();
        let (principal, id) = (holder(&name), self.node.new_id());
        let code = self.node.keyring.token_id(&line.or("code", &name));
        let change = match line.name.as_str() {
            "issue" => {
                let (signing, key) = (line.get("signing").unwrap_or(Signing::Hmac), line.or("key", &name));
                Change::IssueCredential {
                    principal,
                    credential: self.mint(line.tenant, &name, id, signing, &key),
                }
            }
            "invite" => Change::Invite { principal, id: code, lifetime: line.seconds("lifetime") },
            "revoke" => Change::RevokeCredential { principal, id: self.credentials[&(line.tenant, name)].0 },
            "redeem" => {
                let credential = self.mint(line.tenant, &name, id, Signing::Ed25519, &line.or("key", &name));
                return self.propose(line, Operation::Redeem(Redeem { invite: code, credential }.into()));
            }
            other => {
                let called = if other == "sign_out" {
                    AuthenticatedOperation::SignOut
                } else {
                    AuthenticatedOperation::MarkUsed
                };
                return self.call(line, &self.caller(line.tenant, &name)?, called);
            }
        };
        let by = line.or("by", "admin");
        self.change(line, &by, change)
    }

    /// `put NAME ROLE…`, `delete NAME`, `policy TOML`, `grant rule=… [for=1h] [in=…]` and `revoke_grant NAME`
    pub(super) fn alter(&mut self, line: &mut Line) -> Said {
        let by = line.or("by", "admin");
        let change = match line.name.as_str() {
            "put" => {
                let (name, roles) = (line.word(), list(&line.words()));
                Change::PutPrincipal {
                    name,
                    settings: line.body::<PrincipalSpec>(&[("roles", roles)])?.into(),
                }
            }
            "delete" => Change::DeletePrincipal { name: line.word() },
            "policy" => {
                let text: String = line.word();
                Change::SetPolicy { summary: Policy::compile(&text)?.summary(), text }
            }
            "grant" => {
                let after = |seconds| self.node.now.plus_seconds(seconds).to_string();
                let mut defaults = vec![("principal", "bot".into())];
                defaults.push(("expires_at", after(line.seconds("for").unwrap_or(3600))));
                defaults.extend(line.seconds("in").map(|seconds| ("not_before", after(seconds))));
                Change::CreateGrant(NewGrant {
                    terms: line.body::<GrantSpec>(&defaults)?.into(),
                    id: self.node.new_id(),
                })
            }
            _ => Change::RevokeGrant { id: self.id(&line.word::<String>()) },
        };
        self.change(line, &by, change)
    }
}
