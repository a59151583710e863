//! Passphrases, read only from the terminal: a pipe, a flag or a variable is within an agent's reach.

use anyhow::{Context as _, Result, bail};
use countersign_core::Secret;
use countersign_core::identity::signature::SigningSecret;

use super::output::note;
use crate::client::Profile;

const TRIES: usize = 3;

/// What `profile` signs with.
pub fn unlock(profile: &Profile) -> Result<SigningSecret> {
    if let Some(signer) = profile.signer(None)? {
        return Ok(signer);
    }
    for _ in 0..TRIES {
        let passphrase = rpassword::prompt_password("Passphrase to sign: ")
            .context("signing takes the key's passphrase, and none can be read: run this in a terminal")?;
        match profile.signer(Some(&passphrase.into()))? {
            Some(signer) => return Ok(signer),
            None => note("That is not the passphrase."),
        }
    }
    bail!("nothing was signed; if the passphrase is lost, log in again with a new invite")
}

/// A new passphrase, typed twice.
pub fn choose() -> Result<Secret> {
    let ask = |prompt| {
        rpassword::prompt_password(prompt).context(
            "no passphrase can be read, so the invite is unused: run this in a terminal, or pass --no-passphrase",
        )
    };
    for _ in 0..TRIES {
        let passphrase = ask("Passphrase for the new key: ")?;
        if passphrase.is_empty() {
            note("An empty passphrase protects nothing. To go without one, pass --no-passphrase.");
        } else if passphrase == ask("The same again: ")? {
            return Ok(passphrase.into());
        } else {
            note("The two differ.");
        }
    }
    bail!("no passphrase was chosen, so the invite is unused")
}
