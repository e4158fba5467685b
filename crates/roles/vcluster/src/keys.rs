//! The two keys that make a virtual cluster the same one after a restart. They are on its volume, and nowhere else.

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use sublet_runtime::certs::{Identity, signing_key};

use crate::private_file;

const FILE: &str = "../data/keys.json";
const FORMAT: u32 = 1;
const NAME: &str = "sublet-virtual-cluster";
/// It is signed again at half of this.
const AUTHORITY_LIFE: SignedDuration = SignedDuration::from_hours(10 * 365 * 24);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Keys {
    format: u32,
    authority_key: String,
    authority_certificate: String,
    pub(crate) authority_expires: Timestamp,
    /// These sign and check the tokens of service accounts.
    pub(crate) token_key: String,
    pub(crate) token_public_key: String,
    /// The API server's addresses. Only the syncer can learn them, and they are needed before it runs.
    pub(crate) hosts: Vec<String>,
}

impl Keys {
    /// Makes or renews them if need be.
    pub(crate) fn open(hosts: Option<&[String]>, now: Timestamp) -> Result<Self> {
        let stored: Option<Self> = match fs::read(FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => Some(
                serde_json::from_slice(&read?)
                    .context("keys.json on the volume is damaged; remove it to get new keys")?,
            ),
        };
        let mut keys = stored.clone().map_or_else(|| Self::new(now), |keys| keys.renewed(now))?;
        if let Some(hosts) = hosts {
            keys.hosts = hosts.into();
        }
        if stored.as_ref() != Some(&keys) {
            private_file::write(FILE, &serde_json::to_string(&keys)?)?;
        }
        Ok(keys)
    }

    fn new(now: Timestamp) -> Result<Self> {
        let ((token_key, token_public_key), (authority_key, _)) = (signing_key()?, signing_key()?);
        let (authority_certificate, hosts) = Default::default();
        Self {
            format: FORMAT,
            authority_key,
            authority_certificate,
            authority_expires: now,
            token_key,
            token_public_key,
            hosts,
        }
        .renewed(now)
    }

    fn renewed(mut self, now: Timestamp) -> Result<Self> {
        ensure!(self.format == FORMAT, "keys.json has format {}; use the Sublet that wrote it", self.format);
        if self.authority_expires.duration_since(now) < AUTHORITY_LIFE / 2 {
            self.authority_expires = now + AUTHORITY_LIFE;
            self.authority_certificate =
                Identity::authority_with(&self.authority_key, NAME, &(now..self.authority_expires))?.certificate;
        }
        Ok(self)
    }

    pub(crate) fn authority(&self) -> Identity {
        Identity { certificate: self.authority_certificate.clone(), key: self.authority_key.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later release has to read this.
    const FORMAT_1: &str = r#"{"format":1,"authorityKey":"a","authorityCertificate":"b","authorityExpires":"2036-01-01T00:00:00Z","tokenKey":"c","tokenPublicKey":"d","hosts":["10.0.0.1"]}"#;

    #[test]
    fn released_keys_read_back_whole() {
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Keys>(FORMAT_1).unwrap()).unwrap(), FORMAT_1);
    }

    #[test]
    fn the_authority_is_signed_again_at_half_its_life_with_the_same_keys() {
        let (start, year) = (Timestamp::from_second(1_800_000_000).unwrap(), SignedDuration::from_hours(365 * 24));
        let first = Keys::new(start).unwrap();
        assert!(first.clone().renewed(start + year * 4).unwrap() == first);
        let second = first.clone().renewed(start + year * 6).unwrap();
        assert_eq!(second.authority_expires, start + year * 16);
        assert_ne!(second.authority_certificate, first.authority_certificate);
        assert!((&second.authority_key, &second.token_key) == (&first.authority_key, &first.token_key));
    }
}
