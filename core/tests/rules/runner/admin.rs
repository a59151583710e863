//! The commands that change a tenant's principals, credentials, policy and grants. The default signer is
//! `admin`.

use countersign_core::api::{GrantSpec, PrincipalSpec, erase_path};
use countersign_core::base::PublicKey;
use countersign_core::base::signature::SigningSecret;
use countersign_core::commands::admin::prepare;
use countersign_core::commands::identity::Redeem;
use countersign_core::machine::{AuthenticatedOperation, Operation, SignedOperation};
use countersign_core::model::{Change, NewCredential, NewGrant, Signing, VerificationKey};
use countersign_core::policy::Policy;
use countersign_core::{Digest, Id, Name, Result, Secret, TenantId};
use ed25519_dalek::SigningKey;

use super::commands::UnsignedCall;
use super::{ClientCredential, Line, Output, ScriptRunner};

/// The principal of a credential such as `approver1/2`.
fn holder_of(credential: &str) -> Name {
    credential.split('/').next().unwrap().parse().unwrap()
}

pub fn signing_key(name: &str) -> SigningKey {
    SigningKey::from_bytes(&Digest::of(name.as_bytes()).0)
}

fn take_principal_change(line: &mut Line, name: Name) -> Result<Change> {
    let roles = line.take_words_as_json();
    let spec: PrincipalSpec = line.take_body(&[("roles", roles)])?;
    Ok(Change::PutPrincipal { name, settings: spec.into() })
}

fn take_optional_principal(line: &mut Line) -> Option<Name> {
    line.take_words().first().map(|name| Name::parse_principal(name).unwrap())
}

impl ScriptRunner {
    pub(super) fn sign_change(&mut self, line: &mut Line, signer: &str, change: Change) -> Output {
        // The offline verifier compares only these changes with what was signed.
        let call = match &change {
            Change::SetPolicy { text, .. } => {
                UnsignedCall { method: "PUT", target: "/api/v1/policy".into(), body: text.clone() }
            }
            Change::CreateGrant(grant) => {
                let body = serde_json::to_string(&grant.terms).unwrap();
                UnsignedCall { method: "POST", target: "/api/v1/grants".into(), body }
            }
            Change::Erase(erasure) => {
                UnsignedCall { method: "POST", target: erase_path(erasure.request), body: String::new() }
            }
            Change::RotateKey { leaked, .. } => {
                let body = format!(r#"{{"leaked":{leaked}}}"#);
                UnsignedCall { method: "POST", target: "/api/v1/identity/rotate".into(), body }
            }
            _ => UnsignedCall {
                method: "POST",
                target: "/api/v1/other".into(),
                body: self.node.new_id().to_string(),
            },
        };
        let operation =
            SignedOperation::Change { change: change.into(), salt: self.node.random(), precondition: None };
        self.sign_and_propose(line, signer, call, operation)
    }

    /// Creates the secrets of a credential that the script calls `name`. Credentials with the same `seed`
    /// have the same HMAC secret or Ed25519 key.
    pub(super) fn new_credential(
        &mut self,
        tenant: TenantId,
        name: &str,
        id: Id,
        signing: Signing,
        seed: &str,
    ) -> NewCredential {
        let key = match signing {
            Signing::None => VerificationKey::None,
            Signing::Hmac => VerificationKey::hmac(&Secret::from(seed)),
            Signing::Ed25519 => VerificationKey::Ed25519(PublicKey::from(&signing_key(seed))),
        };
        // A credential that cannot sign gets a secret too, so that a script can try to sign with it.
        let secret = match signing {
            Signing::None | Signing::Hmac => SigningSecret::Hmac(Secret::from(seed)),
            Signing::Ed25519 => SigningSecret::Ed25519(signing_key(seed).into()),
        };
        self.credentials.insert((tenant, name.into()), ClientCredential { id, secret });
        NewCredential { id, key, label: None }
    }

    /// `setup` starts the node if necessary, and adds the agent `bot` and `approver1` to `approver3`.
    pub(super) fn setup(&mut self, line: &Line) -> Output {
        if self.tenants.is_empty() {
            self.run_lines("start api_key=admin secret=s1");
        }
        let tenant = self.node.view(line.tenant).tenant()?.name;
        for principal in ["bot agent", "approver1 approver", "approver2 approver", "approver3 approver"] {
            assert_eq!(self.run_lines(&format!("{tenant}: add {principal}")), format!("{tenant}: ok"));
        }
        Ok(String::new())
    }

    /// `add NAME ROLE… [namespaces=JSON] [acts_as=JSON]` creates a principal with an HMAC credential.
    pub(super) fn add_principal(&mut self, line: &mut Line) -> Output {
        let name: Name = line.take_word();
        let change = take_principal_change(line, name.clone())?;
        self.sign_change(line, "admin", change)?;

        let id = self.node.new_id();
        let credential = self.new_credential(line.tenant, &name, id, Signing::Hmac, &name);
        self.sign_change(line, "admin", Change::IssueCredential { principal: name, credential })
    }

    /// `put NAME ROLE… [namespaces=JSON] [acts_as=JSON]` creates or replaces a principal.
    pub(super) fn put_principal(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let name = line.take_word();
        let change = take_principal_change(line, name)?;
        self.sign_change(line, &signer, change)
    }

    /// `delete NAME` deletes a principal.
    pub(super) fn delete_principal(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let name = line.take_word();
        self.sign_change(line, &signer, Change::DeletePrincipal { name })
    }

    /// `issue CREDENTIAL [signing=hmac] [key=CREDENTIAL]`, where `key` reuses another credential's key.
    pub(super) fn issue_credential(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let name: String = line.take_word();
        let signing = line.take("signing").unwrap_or(Signing::Hmac);
        let id = self.node.new_id();
        let credential = self.new_credential(line.tenant, &name, id, signing, &line.take_or("key", &name));
        self.sign_change(line, &signer, Change::IssueCredential { principal: holder_of(&name), credential })
    }

    /// `invite CREDENTIAL [lifetime=DURATION]` creates an invite whose code is the credential's name.
    pub(super) fn invite(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let name: String = line.take_word();
        let change = Change::Invite {
            principal: holder_of(&name),
            id: self.node.id_key.token_id(&name),
            lifetime: line.take_seconds("lifetime"),
        };
        self.sign_change(line, &signer, change)
    }

    /// `redeem CREDENTIAL [code=CODE] [key=CREDENTIAL]` enrols an Ed25519 key.
    pub(super) fn redeem(&mut self, line: &mut Line) -> Output {
        let name: String = line.take_word();
        let invite = self.node.id_key.token_id(&line.take_or("code", &name));
        let id = self.node.new_id();
        let credential =
            self.new_credential(line.tenant, &name, id, Signing::Ed25519, &line.take_or("key", &name));
        self.propose(line, Operation::Redeem(Redeem { invite, credential }.into()))
    }

    /// `revoke CREDENTIAL [keep=CREDENTIAL]`
    pub(super) fn revoke_credential(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let name: String = line.take_word();
        let id = self.credential(line.tenant, &name).id;
        let keep = line.take::<String>("keep").map(|kept| vec![self.credential(line.tenant, &kept).id]);
        self.sign_change(line, &signer, Change::RevokeCredential { principal: holder_of(&name), id, keep })
    }

    /// `withdraw CREDENTIAL` withdraws the invite whose code is the credential's name.
    pub(super) fn withdraw_invite(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let name: String = line.take_word();
        let id = self.node.id_key.token_id(&name);
        self.sign_change(line, &signer, Change::WithdrawInvite { principal: holder_of(&name), id })
    }

    /// `label CREDENTIAL LABEL`
    pub(super) fn label_credential(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let name: String = line.take_word();
        let id = self.credential(line.tenant, &name).id;
        let change = Change::LabelCredential { principal: holder_of(&name), id, label: line.take_word() };
        self.sign_change(line, &signer, change)
    }

    /// `suspend [NAME] [reason=TEXT]`
    pub(super) fn suspend(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let change =
            Change::Suspend { principal: take_optional_principal(line), reason: line.take("reason") };
        self.sign_change(line, &signer, change)
    }

    /// `resume_agent [NAME]`
    pub(super) fn resume_agent(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let change = Change::Resume { principal: take_optional_principal(line) };
        self.sign_change(line, &signer, change)
    }

    /// `sign_out CREDENTIAL`
    pub(super) fn sign_out(&mut self, line: &mut Line) -> Output {
        let caller = self.authenticate(line.tenant, &line.take_word::<String>())?;
        self.propose_as(line, &caller, AuthenticatedOperation::SignOut)
    }

    /// `mark_used CREDENTIAL` records the first use of a credential, as the server does for a read.
    pub(super) fn mark_used(&mut self, line: &mut Line) -> Output {
        let caller = self.authenticate(line.tenant, &line.take_word::<String>())?;
        self.propose_as(line, &caller, AuthenticatedOperation::MarkUsed)
    }

    /// `policy TOML`. With `[without_rows]`, the command is that of a cluster with an older node.
    pub(super) fn set_policy(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let text: String = line.take_word();
        let summary = Policy::compile(&text)?.summary();
        let mut change = Change::SetPolicy { text, summary };
        if !line.has_tag("without_rows") {
            prepare::add_rule_rows(self.node.view(line.tenant), &mut change)?;
        }
        self.sign_change(line, &signer, change)
    }

    /// `grant rule=RULE [principal=bot] [for=1h] [in=DURATION] FIELD=VALUE…`, where `for` and `in` set
    /// `expires_at` and `not_before` relative to now.
    pub(super) fn create_grant(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let from_now = |seconds| self.node.now.plus_seconds(seconds).to_string();
        let mut defaults = vec![
            ("principal", "bot".into()),
            ("expires_at", from_now(line.take_seconds("for").unwrap_or(3600))),
        ];
        if let Some(delay) = line.take_seconds("in") {
            defaults.push(("not_before", from_now(delay)));
        }

        let spec: GrantSpec = line.take_body(&defaults)?;
        let grant = NewGrant { id: self.node.new_id(), terms: spec.into() };
        self.sign_change(line, &signer, Change::CreateGrant(grant))
    }

    /// `erase REQUEST`
    pub(super) fn erase(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let id = self.take_id(line);
        let author = self.authenticate(line.tenant, &signer)?.principal;
        let change = prepare::erase(self.node.view(line.tenant), id, &author)?;
        self.sign_change(line, &signer, change)
    }

    /// `revoke_grant GRANT`
    pub(super) fn revoke_grant(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let id = self.take_id(line);
        self.sign_change(line, &signer, Change::RevokeGrant { id })
    }
}
