//! A small certificate authority, for the webhook, virtual control planes and the sandbox.

use std::ops::Range;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::{CryptoProvider, ring};
use time::OffsetDateTime;

/// A verifier's clock may run behind ours.
const BACKDATE: SignedDuration = SignedDuration::from_hours(1);

/// A certificate and its private key, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Identity {
    pub fn authority(name: &str, valid: &Range<Timestamp>) -> Result<Self> {
        Self::authority_with(&new_key()?.serialize_pem(), name, valid)
    }

    /// With the key and the name of an earlier one, whatever either has signed is trusted under both.
    pub fn authority_with(key: &str, name: &str, valid: &Range<Timestamp>) -> Result<Self> {
        let mut params = params(name, Vec::new(), valid)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::from_pem(key)?;
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    pub fn can_sign(&self) -> bool {
        self.issuer().is_ok()
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        Ok(Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?)
    }

    /// Signs a certificate for both ends of a connection. Kubernetes reads `name` as the user and
    /// `group` as its group.
    pub fn issue(&self, name: &str, group: Option<&str>, hosts: Vec<String>, valid: &Range<Timestamp>) -> Result<Self> {
        let mut params = params(name, hosts, valid)?;
        if let Some(group) = group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = new_key()?;
        Ok(Self { certificate: params.signed_by(&key, &self.issuer()?)?.pem(), key: key.serialize_pem() })
    }
}

/// A key pair without a certificate, in PEM: the private key, then the public one.
pub fn signing_key() -> Result<(String, String)> {
    let key = new_key()?;
    Ok((key.serialize_pem(), key.public_key_pem()))
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but kube's client uses it too")]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// Not the library's default of P-384, which costs Go programs many times as much for each handshake and token.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn params(name: &str, hosts: Vec<String>, valid: &Range<Timestamp>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = OffsetDateTime::from_unix_timestamp((valid.start - BACKDATE).as_second())?;
    params.not_after = OffsetDateTime::from_unix_timestamp(valid.end.as_second())?;
    Ok(params)
}
