//! Servers with an X.509 version 1 certificate, which `rustls` cannot read.
//!
//! Before OpenSSL 3.2, `openssl x509 -req` made these unless it was given extensions.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{
    CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, TrustAnchor, UnixTime,
};
use rustls::{CertificateError, DigitallySignedStruct, Error};
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::{Certificate, Version};

pub(super) struct CertificateV1(Certificate);

impl CertificateV1 {
    /// `None` for any other version.
    pub fn parse(der: &CertificateDer<'_>) -> Option<Self> {
        Certificate::from_der(der)
            .ok()
            .filter(|it| it.tbs_certificate.version == Version::V1)
            .map(Self)
    }

    /// Checks that it is in date, and that one of `roots` has itself signed it.
    pub fn verify_issuer(
        &self,
        roots: &[TrustAnchor<'_>],
        now: UnixTime,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), Error> {
        let Certificate { tbs_certificate: content, signature_algorithm, signature } = &self.0;
        if now.as_secs() < content.validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > content.validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        let (issuer, method) =
            (without_header(&content.issuer)?, without_header(signature_algorithm)?);
        let signed = content.to_der().or(Err(CertificateError::BadEncoding))?;
        let candidates = || algorithms.all.iter().filter(|it| *it.signature_alg_id() == *method);
        // A root that is limited to certain names is passed over, since no name is checked here.
        let mut issuers =
            roots.iter().filter(|root| *root.subject == *issuer && root.name_constraints.is_none());
        let is_signed = issuers.any(|root| {
            verifies(&webpki::spki_for_anchor(root), candidates(), &signed, signature.raw_bytes())
        });
        if is_signed { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }

    /// Checks that the server has the certificate's key, by its signature in a TLS 1.2 handshake.
    pub fn verify_tls12_signature(
        &self,
        message: &[u8],
        signature: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        let of_scheme = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let candidates = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        match verifies(&self.public_key()?, candidates, message, signature.signature()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    pub fn public_key(&self) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
        let key = self.0.tbs_certificate.subject_public_key_info.to_der();
        Ok(key.or(Err(CertificateError::BadEncoding))?.into())
    }
}

fn verifies<'a>(
    key: &SubjectPublicKeyInfoDer<'_>,
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    webpki::RawPublicKeyEntity::try_from(key)
        .is_ok_and(|key| algorithms.any(|it| key.verify_signature(*it, message, signature).is_ok()))
}

/// The DER of a value without its tag and length, which is how `rustls` holds names and algorithms.
fn without_header(value: &impl EncodeValue) -> Result<Vec<u8>, CertificateError> {
    let mut bytes = Vec::new();
    value.encode_value(&mut bytes).or(Err(CertificateError::BadEncoding))?;
    Ok(bytes)
}
