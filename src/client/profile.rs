//! Saved credentials, one file each in the platform's config folder.
//!
//! Only the account that saved a profile can read it, and a crash leaves the old one or the new.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use countersign_core::identity::signature::SigningSecret;
use countersign_core::{Name, Secret};
use serde::{Deserialize, Serialize};

use super::Client;
use super::key::StoredKey;
use crate::files;

/// Where a node listens unless it is told otherwise.
const DEFAULT_URL: &str = "http://127.0.0.1:9077";

/// The profile that a node's first start saves, and that agents' commands use.
pub const AGENT: &str = "agent";

/// The profile that `login` saves, and that people's commands use.
pub const PERSON: &str = "default";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// One URL, or several with commas.
    pub url: String,
    pub api_key: Secret,
    /// The secret of an HMAC credential.
    pub secret: Option<Secret>,
    /// The key of an Ed25519 one.
    pub key: Option<StoredKey>,
}

impl Profile {
    pub fn new(url: impl Into<String>, api_key: Secret) -> Self {
        Self { url: url.into(), api_key, secret: None, key: None }
    }

    /// The credential to use: the profile that was `chosen`, or else the environment's, or else the
    /// profile `usual`. `COUNTERSIGN_URL` alone points that last one at other nodes.
    pub fn find(chosen: Option<&str>, usual: &str) -> Result<Self> {
        if let Some(name) = chosen {
            return Self::expect(name);
        }
        let (url, secret) = (variable("COUNTERSIGN_URL")?, variable("COUNTERSIGN_SECRET")?);
        if let Some(api_key) = variable("COUNTERSIGN_API_KEY")? {
            let profile = Self::new(url.as_deref().unwrap_or(DEFAULT_URL), api_key.into());
            return Ok(Self { secret: secret.map(Secret::from), ..profile });
        }
        ensure!(
            secret.is_none(),
            "COUNTERSIGN_SECRET is set without COUNTERSIGN_API_KEY: set both, or neither"
        );
        let profile = Self::expect(usual)?;
        Ok(Self { url: url.unwrap_or(profile.url), ..profile })
    }

    fn expect(name: &str) -> Result<Self> {
        Self::load(name)?.with_context(|| {
            let remedy = match name {
                AGENT => "start a node in this account with `countersign serve`",
                _ => "run `countersign login LINK` with an invite",
            };
            format!(
                "there is no profile named {name}: {remedy}, or set COUNTERSIGN_URL and COUNTERSIGN_API_KEY"
            )
        })
    }

    /// A client that does not sign.
    pub fn client(&self) -> Result<Client> {
        Ok(Client::new(&self.url, &self.api_key)?)
    }

    pub fn needs_passphrase(&self) -> bool {
        self.key.as_ref().is_some_and(StoredKey::is_locked)
    }

    /// What it signs with, or `None` if that is locked and this is not its passphrase.
    pub fn signer(&self, passphrase: Option<&Secret>) -> Result<Option<SigningSecret>> {
        match (&self.key, &self.secret) {
            (Some(key), _) => Ok(key.open(passphrase)?.map(|key| SigningSecret::Ed25519(key.into()))),
            (None, Some(secret)) => Ok(Some(SigningSecret::Hmac(secret.clone()))),
            (None, None) => bail!(
                "this command signs, and the credential has nothing to sign with: run `countersign login LINK` \
                 with an invite, or set COUNTERSIGN_SECRET beside COUNTERSIGN_API_KEY"
            ),
        }
    }

    /// The folder that holds every profile.
    pub fn folder() -> Result<PathBuf> {
        let config = dirs::config_dir().context("this account has no config folder: set HOME")?;
        Ok(config.join("countersign").join("profiles"))
    }

    pub fn path(name: &str) -> Result<PathBuf> {
        let name: Name = name.parse().context("the profile's name")?;
        Ok(Self::folder()?.join(format!("{name}.toml")))
    }

    pub fn load(name: &str) -> Result<Option<Self>> {
        Self::read(&Self::path(name)?)
    }

    pub fn save(&self, name: &str) -> Result<()> {
        self.write(&Self::path(name)?)
    }

    /// Fails if [`Profile::save`] would, for a caller that is about to spend something.
    pub fn check_can_save() -> Result<()> {
        let folder = Self::folder()?;
        make_private(&folder)
            .and_then(|()| tempfile::tempfile_in(&folder))
            .map(drop)
            .with_context(|| format!("cannot save a profile in {}", folder.display()))
    }

    fn read(path: &Path) -> Result<Option<Self>> {
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read the profile {}", path.display()))?,
        };
        crate::settings_file::read(&text)
            .map(Some)
            .map_err(|error| anyhow!("{}, {error}; correct it, or log in again", path.display()))
    }

    fn write(&self, path: &Path) -> Result<()> {
        let write = || -> Result<()> {
            make_private(path.parent().context("it is in no folder")?)?;
            files::save(path, toml::to_string(self)?.as_bytes())
        };
        write().with_context(|| format!("cannot save the profile {}", path.display()))
    }
}

fn make_private(folder: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// An empty variable counts as unset, and the line end that a secrets file leaves is dropped.
fn variable(name: &str) -> Result<Option<String>> {
    let value = std::env::var_os(name).unwrap_or_default();
    let value = value.to_str().with_context(|| format!("{name} is not UTF-8"))?.trim();
    Ok((!value.is_empty()).then(|| value.to_owned()))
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
        assert_eq!((mode(&path), mode(path.parent().unwrap())), (0o600, 0o700));
    }

    #[test]
    fn an_edited_profile_reads_or_names_its_line_without_its_secret() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("edited.toml");
        fs::write(&path, "\u{feff}url = \"u\"\r\napi_key = \"hidden\"\r\n").unwrap();
        assert_eq!(Profile::read(&path).unwrap().unwrap().url, "u");

        for line in ["api_key = \"hidden", "key = \"hidden\""] {
            fs::write(&path, format!("url = \"u\"\n{line}\n")).unwrap();
            let message = Profile::read(&path).unwrap_err().to_string();
            assert!(message.contains("line 2") && !message.contains("hidden"), "{message}");
        }
    }

    #[test]
    fn a_name_cannot_leave_the_folder() {
        assert!(Profile::path("../agent").is_err());
    }
}
