//! `login`. Whatever can fail on this machine is tried before the invite is spent.

use anyhow::{Context as _, Result, ensure};
use countersign_core::identity::wire::RedeemBody;
use countersign_core::{Label, Secret};
use ed25519_dalek::SigningKey;
use url::Url;

use super::output::say;
use super::{Context, passphrase};
use crate::client::key::StoredKey;
use crate::client::{Client, Profile, profile};

#[derive(clap::Args)]
pub struct Login {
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

impl Login {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (url, code) = read_link(&self.link).context(
            "this is not an invite link: give all of it, in quotes, as in 'https://HOST/w/TENANT/console/#invite=CODE'",
        )?;
        let client = Client::anonymous(&url)?;
        let name = context.profile.as_deref().unwrap_or(profile::PERSON);
        let path = Profile::path(name)?;
        ensure!(
            self.force || !path.exists(),
            "the profile {name} exists, so the invite is unused: choose another with --profile NAME, or replace it \
             with --force"
        );
        Profile::check_can_save()?;

        let key = SigningKey::from_bytes(&rand::random());
        let stored = match self.no_passphrase {
            true => StoredKey::plain(&key),
            false => StoredKey::locked(&key, &passphrase::choose()?)?,
        };
        let reply =
            client.redeem(&RedeemBody { code, public_key: (&key).into(), label: Some(self.label) }).await?;
        Profile { key: Some(stored), ..Profile::new(&url, reply.api_key.clone()) }.save(name)?;
        context.print(&reply, |me| {
            say(format_args!("Logged in as {} of the tenant {} at {url}.", me.principal, me.tenant))?;
            say(format_args!("The profile {name} is in {}.", path.display()))
        })
    }
}

/// The node's URL, with any prefix, and the invite's code.
fn read_link(link: &str) -> Option<(String, Secret)> {
    let url = Url::parse(link.trim().trim_matches(['<', '>', '"', '\''])).ok()?;
    let (_, code) =
        url::form_urlencoded::parse(url.fragment()?.as_bytes()).find(|(name, _)| name == "invite")?;
    let segments: Vec<&str> = url.path().trim_end_matches('/').split('/').collect();
    let ([prefix @ .., "w", _, "console"] | [prefix @ .., "console"]) = &segments[..] else { return None };
    Some((format!("{}{}", url.origin().ascii_serialization(), prefix.join("/")), code.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_gives_the_node_with_its_prefix() {
        for (link, url) in [
            ("http://127.0.0.1:9077/w/default/console/#invite=csi_1", "http://127.0.0.1:9077"),
            (" <https://example.com/w/gate/w/w/console#invite=csi_1>\r\n", "https://example.com/w/gate"),
            ("https://[::1]/console/#a=b&invite=csi_1", "https://[::1]"),
        ] {
            assert_eq!(read_link(link), Some((url.into(), "csi_1".into())));
        }
        for link in ["csi_1", "http://127.0.0.1:9077/w/default/console/", "http://localhost/#invite=csi_1"] {
            assert_eq!(read_link(link), None);
        }
    }
}
