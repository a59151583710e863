//! Prompts for the passphrase of a signing key.
//!
//! A passphrase is read only from the terminal, because an agent could supply or read a pipe, a flag or
//! an environment variable.

use anyhow::{Context as _, Result, bail};
use countersign::client::Profile;
use countersign_core::Secret;
use countersign_core::base::signature::SigningSecret;

use super::output::eprint_line;

const MAX_ATTEMPTS: usize = 3;

/// Returns the profile's signing secret, after prompting for its passphrase if it is encrypted.
pub fn unlock(profile: &Profile) -> Result<SigningSecret> {
    if let Some(secret) = profile.signing_secret(None)? {
        return Ok(secret);
    }

    for _ in 0..MAX_ATTEMPTS {
        let passphrase = rpassword::prompt_password("Passphrase to sign: ")
            .context("signing takes the key's passphrase, and none can be read: run this in a terminal")?;
        match profile.signing_secret(Some(&passphrase.into()))? {
            Some(secret) => return Ok(secret),
            None => eprint_line("That is not the passphrase."),
        }
    }
    bail!("nothing was signed; if the passphrase is lost, log in again with a new invite")
}

/// Prompts for a new passphrase, which must be typed twice.
pub fn prompt_new() -> Result<Secret> {
    let prompt = |text| {
        rpassword::prompt_password(text).context(
            "no passphrase can be read, so the invite is unused: run this in a terminal, or pass --no-passphrase",
        )
    };

    for _ in 0..MAX_ATTEMPTS {
        let passphrase = prompt("Passphrase for the new key: ")?;
        if passphrase.is_empty() {
            eprint_line("An empty passphrase protects nothing. To go without one, pass --no-passphrase.");
        } else if passphrase == prompt("The same again: ")? {
            return Ok(passphrase.into());
        } else {
            eprint_line("The two differ.");
        }
    }
    bail!("no passphrase was chosen, so the invite is unused")
}
