//! The commands for single sign-on. No provider is involved: the script gives a token's claims.

use countersign_core::api::SsoSpec;
use countersign_core::base::PublicKey;
use countersign_core::base::json::parse_body;
use countersign_core::commands::admin::prepare;
use countersign_core::commands::sign_in::{SignIn, VerifiedToken, nonce_for};
use countersign_core::machine::{Operation, SignedOperation};
use countersign_core::model::{Change, Signing};
use countersign_core::{Digest, queries};
use serde_json::json;

use super::admin::signing_key;
use super::commands::UnsignedCall;
use super::output::join;
use super::{Line, Output, ScriptRunner};

const ISSUER: &str = "https://id.example";
const CLIENT_ID: &str = "gate";

impl ScriptRunner {
    /// `sso mappings=JSON FIELD=VALUE…`
    pub(super) fn put_sso(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let body = line.take_json(&[("issuer", ISSUER.into()), ("client_id", CLIENT_ID.into())]);
        let change = Change::PutSso(parse_body::<SsoSpec>(body.as_bytes())?.into_config()?);
        if change.has_secret_body() {
            return self.sign_change(line, &signer, change);
        }
        let call = UnsignedCall { method: "PUT", target: "/api/v1/sso".into(), body };
        let operation =
            SignedOperation::Change { change: change.into(), salt: self.node.random(), precondition: None };
        self.sign_and_propose(line, &signer, call, operation)
    }

    /// `delete_sso`
    pub(super) fn delete_sso(&mut self, line: &mut Line) -> Output {
        self.sign_change(line, "admin", Change::DeleteSso)
    }

    /// `unlinked` prints the voters who are not linked.
    pub(super) fn show_unlinked(&self, line: &mut Line) -> Output {
        let reader = self.take_caller(line, "admin")?.principal;
        Ok(join(queries::sso::get(self.node.view(line.tenant), &reader, "")?.unlinked_voters, " "))
    }

    /// `link NAME SUBJECT`. The tag `[early]` names the issuer.
    pub(super) fn link(&mut self, line: &mut Line) -> Output {
        let signer = line.take_or("by", "admin");
        let principal = line.take_word();
        let body =
            json!({"subject": line.take_word::<String>(), "issuer": line.has_tag("early").then_some(ISSUER)})
                .to_string();
        let author = self.authenticate(line.tenant, &signer)?.principal;
        let identity = prepare::sso_identity(self.node.view(line.tenant), body.as_bytes(), &author)?;
        self.sign_change(line, &signer, Change::LinkSso { principal, identity })
    }

    /// `unlink NAME`
    pub(super) fn unlink(&mut self, line: &mut Line) -> Output {
        let principal = line.take_word();
        self.sign_change(line, "admin", Change::UnlinkSso { principal })
    }

    /// `sign_in CREDENTIAL CLAIM=VALUE…` enrols a key with a token whose subject is the credential's holder. The
    /// same line in the same second is the same token. `behind=` makes it older, and `[verified]` sets
    /// `email_verified`.
    pub(super) fn sign_in(&mut self, line: &mut Line) -> Output {
        let name: String = line.take_word();
        let tenant = self.node.view(line.tenant).tenant()?.name;
        let issued_at = self.node.now.seconds().saturating_add_signed(line.clock_skew);
        let json = line.take_json(&[
            ("iss", ISSUER.into()),
            ("aud", CLIENT_ID.into()),
            ("sub", name.split('/').next().unwrap().into()),
            ("iat", issued_at.to_string()),
            ("exp", (issued_at + 3600).to_string()),
            ("nonce", nonce_for(&tenant, PublicKey::from(&signing_key(&name)))),
        ]);
        let mut token =
            VerifiedToken { claims: serde_json::from_str(&json).unwrap(), hash: Digest::of(json.as_bytes()) };
        token.claims.insert("email_verified".into(), line.has_tag("verified").into());

        let earlier = self.credentials.get(&(line.tenant, name.clone())).cloned();
        let id = self.node.new_id();
        let credential = self.new_credential(line.tenant, &name, id, Signing::Ed25519, &name);
        let view = self.node.view(line.tenant);
        let prepared =
            view.sso().and_then(|sso| SignIn::prepare(view, &sso, &token, credential, self.node.now));
        let result = prepared.and_then(|sign_in| self.propose(line, Operation::SignIn(sign_in.into())));
        if let (Err(_), Some(earlier)) = (&result, earlier) {
            self.credentials.insert((line.tenant, name), earlier);
        }
        result
    }

    /// `permissions CREDENTIAL` prints what the credential's principal has.
    pub(super) fn show_permissions(&self, line: &mut Line) -> Output {
        let principal = self.authenticate(line.tenant, &line.take_word::<String>())?.principal;
        Ok(format!(
            "{}: [{}] in [{}], groups [{}]",
            principal.name,
            join(principal.roles, " "),
            join(principal.namespaces, " "),
            join(principal.groups.unwrap_or_default(), " ")
        ))
    }
}
