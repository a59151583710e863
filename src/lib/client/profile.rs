//! Profiles: saved credentials, one TOML file each in the platform's config directory.
//!
//! Only the account that saved a profile can read it, and a profile is replaced atomically.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use countersign_core::base::signature::SigningSecret;
use countersign_core::{Name, Secret};
use serde::{Deserialize, Serialize};

use super::Client;
use super::stored_key::StoredKey;
use crate::{atomic_file, environment, toml_file};

/// The URL of a node that runs with the default config.
const DEFAULT_URL: &str = "http://127.0.0.1:9077";

/// The profile that a node saves on its first start, and that agents' commands use by default.
pub const AGENT_PROFILE: &str = "agent";

/// The profile that `login` saves, and that people's commands use by default.
pub const USER_PROFILE: &str = "default";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// One URL, or several separated by commas.
    pub url: String,
    pub api_key: Secret,
    /// The signing secret, if the credential signs with HMAC.
    pub secret: Option<Secret>,
    /// The signing key, if the credential signs with Ed25519.
    pub key: Option<StoredKey>,
}

impl Profile {
    pub fn new(url: impl Into<String>, api_key: Secret) -> Self {
        Self { url: url.into(), api_key, secret: None, key: None }
    }

    /// Finds the credential for a command. In order of precedence, that is:
    ///
    /// 1. The profile `explicit_name`, from `--profile`.
    /// 2. The credential in `COUNTERSIGN_API_KEY` and `COUNTERSIGN_SECRET`.
    /// 3. The profile `default_name`.
    ///
    /// `COUNTERSIGN_URL` overrides the URL in the last two cases.
    pub fn resolve(explicit_name: Option<&str>, default_name: &str) -> Result<Self> {
        if let Some(name) = explicit_name {
            return Self::load(name);
        }

        let url = environment::read("COUNTERSIGN_URL")?;
        let secret = environment::read("COUNTERSIGN_SECRET")?;
        if let Some(api_key) = environment::read("COUNTERSIGN_API_KEY")? {
            let profile = Self::new(url.as_deref().unwrap_or(DEFAULT_URL), api_key.into());
            return Ok(Self { secret: secret.map(Secret::from), ..profile });
        }
        ensure!(
            secret.is_none(),
            "COUNTERSIGN_SECRET is set without COUNTERSIGN_API_KEY: set both, or neither"
        );

        let profile = Self::load(default_name)?;
        Ok(Self { url: url.unwrap_or(profile.url), ..profile })
    }

    /// The URL that [`Profile::resolve`] would find, for a command that needs no credential of its own.
    pub fn resolve_url(explicit_name: Option<&str>, default_name: &str) -> Result<String> {
        if let Some(name) = explicit_name {
            return Ok(Self::load(name)?.url);
        }
        let saved = || Self::load(default_name).map_or(DEFAULT_URL.into(), |profile| profile.url);
        Ok(environment::read("COUNTERSIGN_URL")?.unwrap_or_else(saved))
    }

    /// Creates a client that authenticates with this profile's API key, and cannot sign.
    pub fn client(&self) -> Result<Client> {
        Ok(Client::new(&self.url, &self.api_key)?)
    }

    pub fn can_sign(&self) -> bool {
        self.key.is_some() || self.secret.is_some()
    }

    pub fn needs_passphrase(&self) -> bool {
        self.key.as_ref().is_some_and(StoredKey::is_encrypted)
    }

    /// Returns the secret to sign with, or `None` if it is encrypted and the passphrase is missing or wrong.
    pub fn signing_secret(&self, passphrase: Option<&Secret>) -> Result<Option<SigningSecret>> {
        if let Some(stored_key) = &self.key {
            let key = stored_key.signing_key(passphrase)?;
            return Ok(key.map(|key| SigningSecret::Ed25519(key.into())));
        }
        if let Some(secret) = &self.secret {
            return Ok(Some(SigningSecret::Hmac(secret.clone())));
        }
        bail!(
            "this command signs, and the credential has nothing to sign with: run `countersign login LINK` \
             with an invite, or set COUNTERSIGN_SECRET beside COUNTERSIGN_API_KEY"
        )
    }

    /// The path of the profile `name`. An absolute path stands for itself. Any other name is validated, so
    /// that its path cannot leave the directory.
    pub fn path(name: &str) -> Result<PathBuf> {
        if Path::new(name).is_absolute() {
            return Ok(name.into());
        }
        let name: Name = name.parse().context("the profile's name")?;
        Ok(profiles_dir()?.join(format!("{name}.toml")))
    }

    pub fn save(&self, name: &str) -> Result<()> {
        self.write(&Self::path(name)?)
    }

    /// Fails if [`Profile::save`] would. Call this before using up something single-use, such as an invite.
    pub fn check_can_save() -> Result<()> {
        let dir = profiles_dir()?;
        let describe_failure = || format!("cannot save a profile in {}", dir.display());
        atomic_file::create_private_dir(&dir).with_context(describe_failure)?;
        tempfile::tempfile_in(&dir).with_context(describe_failure)?;
        Ok(())
    }

    fn load(name: &str) -> Result<Self> {
        let path = Self::path(name)?;
        if let Some(profile) = Self::read(&path)? {
            return Ok(profile);
        }
        let remedy = if path.file_stem().is_some_and(|stem| stem == AGENT_PROFILE) {
            "start a node in this account with `countersign serve`"
        } else {
            "run `countersign login LINK` with an invite"
        };
        bail!("there is no profile named {name}: {remedy}, or set COUNTERSIGN_URL and COUNTERSIGN_API_KEY")
    }

    /// Returns `None` if the file does not exist.
    fn read(path: &Path) -> Result<Option<Self>> {
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.with_context(|| format!("cannot read the profile {}", path.display()))?,
        };
        let profile = toml_file::parse(&text)
            .map_err(|error| anyhow!("{}, {error}; correct it, or log in again", path.display()))?;
        Ok(Some(profile))
    }

    fn write(&self, path: &Path) -> Result<()> {
        let write_file = || -> Result<()> {
            atomic_file::create_private_dir(path.parent().context("it is in no folder")?)?;
            atomic_file::write(path, toml::to_string(self)?.as_bytes())
        };
        write_file().with_context(|| format!("cannot save the profile {}", path.display()))
    }
}

fn profiles_dir() -> Result<PathBuf> {
    let config_dir = dirs::config_dir().context("this account has no config folder: set HOME")?;
    Ok(config_dir.join("countersign").join("profiles"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt as _;

    use super::*;

    #[test]
    fn a_saved_profile_is_private_and_reads_back() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("profiles/agent.toml");
        assert!(Profile::read(&path).unwrap().is_none());

        Profile::new("http://127.0.0.1:1", "first".into()).write(&path).unwrap();
        Profile::new("http://127.0.0.1:1", "second".into()).write(&path).unwrap();

        assert_eq!(Profile::read(&path).unwrap().unwrap().api_key.expose(), "second");
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!(mode(&path), 0o600);
        assert_eq!(mode(path.parent().unwrap()), 0o700);
    }

    #[test]
    fn a_profile_may_have_a_byte_order_mark_and_crlf_line_endings() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("edited.toml");
        fs::write(&path, "\u{feff}url = \"u\"\r\napi_key = \"hidden\"\r\n").unwrap();
        assert_eq!(Profile::read(&path).unwrap().unwrap().url, "u");
    }

    #[test]
    fn a_parse_error_names_the_line_but_not_the_secret() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("edited.toml");
        for line in ["api_key = \"hidden", "key = \"hidden\""] {
            fs::write(&path, format!("url = \"u\"\n{line}\n")).unwrap();
            let message = Profile::read(&path).unwrap_err().to_string();
            assert!(message.contains("line 2") && !message.contains("hidden"), "{message}");
        }
    }

    #[test]
    fn a_name_cannot_leave_the_profiles_directory() {
        assert!(Profile::path("../agent").is_err());
    }
}
