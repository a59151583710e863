//! `countersign login`: redeems an invite with a new signing key, and saves a profile.
//!
//! An invite works only once, so every local step that can fail is done before it is redeemed.

use anyhow::{Context as _, Result, ensure};
use countersign::client::profile::USER_PROFILE;
use countersign::client::stored_key::StoredKey;
use countersign::client::{Client, Profile};
use countersign_core::api::RedeemBody;
use countersign_core::{Label, Secret};
use ed25519_dalek::SigningKey;
use url::Url;

use crate::cli::output::print_line;
use crate::cli::{GlobalOptions, passphrase};

#[derive(clap::Args)]
pub struct LoginArgs {
    /// The invite link, whole
    link: String,
    /// Keep the key unencrypted, so that any program in this account can sign
    #[arg(long)]
    no_passphrase: bool,
    /// What to call this device in lists of credentials
    #[arg(long, default_value = "command line")]
    label: Label,
    /// Replace the profile if it exists. Its key is lost
    #[arg(long)]
    force: bool,
}

impl LoginArgs {
    pub async fn run(self, options: &GlobalOptions) -> Result<()> {
        let InviteLink { node_url, code } = InviteLink::parse(&self.link).context(
            "this is not an invite link: give all of it, in quotes, as in 'https://HOST/w/TENANT/console/#invite=CODE'",
        )?;
        let client = Client::anonymous(&node_url)?;

        let name = options.profile.as_deref().unwrap_or(USER_PROFILE);
        let path = Profile::path(name)?;
        ensure!(
            self.force || !path.exists(),
            "the profile {name} exists, so the invite is unused: choose another with --profile NAME, or replace it \
             with --force"
        );
        Profile::check_can_save()?;

        let key = SigningKey::from_bytes(&rand::random());
        let stored_key = if self.no_passphrase {
            StoredKey::unencrypted(&key)
        } else {
            StoredKey::encrypt(&key, &passphrase::prompt_new()?)?
        };

        let body = RedeemBody { code, public_key: (&key).into(), label: Some(self.label) };
        let response = client.redeem_invite(&body).await?;
        let profile = Profile { key: Some(stored_key), ..Profile::new(&node_url, response.api_key.clone()) };
        profile.save(name)?;

        options.print(&response, |me| {
            print_line(format_args!(
                "Logged in as {} of the tenant {} at {node_url}.",
                me.principal, me.tenant
            ))?;
            print_line(format_args!("The profile {name} is in {}.", path.display()))
        })
    }
}

/// The parts of a link of the form `<node URL>[/w/<tenant>]/console/#invite=<code>`.
#[derive(Debug, PartialEq)]
struct InviteLink {
    /// The node's base URL, with any path prefix.
    node_url: String,
    code: Secret,
}

impl InviteLink {
    fn parse(link: &str) -> Option<Self> {
        // A link that was pasted from a message often has brackets or quotes around it.
        let url = Url::parse(link.trim().trim_matches(['<', '>', '"', '\''])).ok()?;
        let mut parameters = url::form_urlencoded::parse(url.fragment()?.as_bytes());
        let (_, code) = parameters.find(|(name, _)| name == "invite")?;

        let segments: Vec<&str> = url.path().trim_end_matches('/').split('/').collect();
        let prefix = match &segments[..] {
            [prefix @ .., "w", _, "console"] | [prefix @ .., "console"] => prefix.join("/"),
            _ => return None,
        };
        Some(Self { node_url: format!("{}{prefix}", url.origin().ascii_serialization()), code: code.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_gives_the_node_url_with_its_prefix() {
        for (link, url) in [
            ("http://127.0.0.1:9077/w/default/console/#invite=csi_1", "http://127.0.0.1:9077"),
            (" <https://example.com/w/gate/w/w/console#invite=csi_1>\r\n", "https://example.com/w/gate"),
            ("https://[::1]/console/#a=b&invite=csi_1", "https://[::1]"),
        ] {
            assert_eq!(
                InviteLink::parse(link),
                Some(InviteLink { node_url: url.into(), code: "csi_1".into() })
            );
        }
    }

    #[test]
    fn a_link_needs_both_the_console_path_and_a_code() {
        for link in ["csi_1", "http://127.0.0.1:9077/w/default/console/", "http://localhost/#invite=csi_1"] {
            assert_eq!(InviteLink::parse(link), None);
        }
    }
}
