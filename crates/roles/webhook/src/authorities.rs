//! The webhook's certificate authorities, and when each certificate is renewed. Takes the time as an
//! argument.
//!
//! A new authority is trusted for a while before it signs, and an old one until it expires. So no
//! replica ever serves a certificate that the API server does not know.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use sublet_runtime::certs::Identity;

const AUTHORITY_LIFETIME: SignedDuration = SignedDuration::from_hours(24 * 365);
const SERVING_LIFETIME: SignedDuration = SignedDuration::from_hours(24 * 30);
const OVERLAP: SignedDuration = SignedDuration::from_hours(1);

/// Oldest first. In the Secret, each is `FROM-UNTIL.crt` and `FROM-UNTIL.key`, in Unix seconds.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Authorities(Vec<(Range<Timestamp>, Identity)>);

/// A certificate of this replica's own.
pub(crate) struct Serving {
    pub(crate) identity: Identity,
    pub(crate) valid: Range<Timestamp>,
    signer: String,
    hosts: BTreeSet<String>,
}

impl Authorities {
    /// Leaves out an entry that cannot sign, so that a damaged Secret is replaced.
    pub(crate) fn from_secret(data: &BTreeMap<String, ByteString>) -> Self {
        let text = |key: &str| String::from_utf8(data.get(key)?.0.clone()).ok();
        let read = |key: &String| {
            let name = key.strip_suffix(".crt")?;
            let (from, until) = name.split_once('-')?;
            let [from, until] = [from, until].map(|time| Timestamp::from_second(time.parse().ok()?).ok());
            let identity = Identity { certificate: text(key)?, key: text(&format!("{name}.key"))? };
            identity.can_sign().then_some((from?..until?, identity))
        };
        Self(data.keys().filter_map(read).collect())
    }

    pub(crate) fn to_secret(&self) -> BTreeMap<String, ByteString> {
        let files = |(valid, identity): &(Range<Timestamp>, Identity)| {
            let name = format!("{}-{}", valid.start.as_second(), valid.end.as_second());
            [("crt", &identity.certificate), ("key", &identity.key)]
                .map(|(ending, pem)| (format!("{name}.{ending}"), ByteString(pem.clone().into_bytes())))
        };
        self.0.iter().flat_map(files).collect()
    }

    /// Without those that have expired, and with a new one once the newest is in its last third.
    pub(crate) fn renewed(&self, now: Timestamp) -> Result<Self> {
        let mut all: Vec<_> = self.0.iter().filter(|(valid, _)| now < valid.end).cloned().collect();
        if all.last().is_none_or(|(valid, _)| is_due(valid, now)) {
            let now = Timestamp::from_second(now.as_second())?;
            let valid = now..now + AUTHORITY_LIFETIME;
            all.push((valid.clone(), Identity::authority(&format!("sublet-webhook-ca-{}", now.as_second()), &valid)?));
        }
        Ok(Self(all))
    }

    pub(crate) fn last_end(&self) -> Option<Timestamp> {
        self.0.iter().map(|(valid, _)| valid.end).max()
    }

    /// The caBundle.
    pub(crate) fn bundle(&self) -> String {
        self.0.iter().map(|(_, identity)| identity.certificate.as_str()).collect()
    }

    /// A new certificate, if the current one will no longer do.
    pub(crate) fn serving(
        &self,
        current: Option<&Serving>,
        hosts: BTreeSet<String>,
        now: Timestamp,
    ) -> Result<Option<Serving>> {
        let settled = self.0.iter().rfind(|(valid, _)| valid.start + OVERLAP <= now);
        let (of_signer, signer) = settled.or(self.0.first()).context("there is no authority")?;
        if current.is_some_and(|c| c.signer == signer.certificate && c.hosts == hosts && !is_due(&c.valid, now)) {
            return Ok(None);
        }
        let valid = now..of_signer.end.min(now + SERVING_LIFETIME);
        let identity = signer.issue("sublet-webhook", None, hosts.iter().cloned().collect(), &valid)?;
        Ok(Some(Serving { identity, valid, signer: signer.certificate.clone(), hosts }))
    }
}

fn is_due(valid: &Range<Timestamp>, now: Timestamp) -> bool {
    valid.end.duration_since(now) * 3 < valid.end.duration_since(valid.start)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rustls::RootCertStore;
    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, UnixTime};

    use super::*;

    /// As the API server would at that time. The verifier takes no notice of an authority's own dates.
    fn verify(serving: &Serving, trusted: &Authorities, now: Timestamp) -> Result<(), rustls::Error> {
        let mut roots = RootCertStore::empty();
        for (_, authority) in trusted.0.iter().filter(|(valid, _)| now < valid.end) {
            roots.add(CertificateDer::from_pem_slice(authority.certificate.as_bytes()).unwrap())?;
        }
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), sublet_runtime::certs::provider().into());
        let certificate = CertificateDer::from_pem_slice(serving.identity.certificate.as_bytes()).unwrap();
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now.as_second().unsigned_abs()));
        verifier
            .build()
            .unwrap()
            .verify_server_cert(&certificate, &[], &"localhost".try_into().unwrap(), &[], now)
            .map(drop)
    }

    #[test]
    fn three_years_pass_without_a_moment_of_distrust() {
        let mut now = Timestamp::from_second(1_800_000_000).unwrap();
        let hosts = BTreeSet::from(["localhost".to_owned()]);
        let mut stored = Authorities::default().renewed(now).unwrap();
        let mut serving = stored.serving(None, hosts.clone(), now).unwrap().unwrap();
        let (first, mut signers) = (stored.serving(None, hosts.clone(), now).unwrap().unwrap(), BTreeSet::new());
        for _ in 0..3 * 365 / 2 {
            now += SignedDuration::from_hours(48);
            let renewed = Authorities::from_secret(&stored.renewed(now).unwrap().to_secret());
            // A replica that has not caught up yet, and an API server that has not.
            verify(&serving, &renewed, now).unwrap();
            serving = renewed.serving(Some(&serving), hosts.clone(), now).unwrap().unwrap_or(serving);
            verify(&serving, &stored, now).unwrap();
            assert!(renewed.0.len() <= 2);
            signers.insert(serving.signer.clone());
            stored = renewed;
        }
        assert_eq!(signers.len(), 5);
        assert!(verify(&first, &stored, now).is_err());
    }

    #[test]
    fn a_damaged_or_expired_secret_gets_a_new_authority() {
        let start = Timestamp::from_second(1_800_000_000).unwrap();
        let old = Authorities::default().renewed(start).unwrap();
        let mut damaged = old.to_secret();
        damaged.values_mut().for_each(|pem| pem.0.truncate(40));
        assert!(Authorities::from_secret(&damaged).0.is_empty());

        let later = start + AUTHORITY_LIFETIME * 2;
        let fresh = old.renewed(later).unwrap();
        verify(&fresh.serving(None, ["localhost".into()].into(), later).unwrap().unwrap(), &fresh, later).unwrap();
    }
}
