//! Checking the server's certificate as much as `sslmode` asks for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::url::{ClusterUrl, SYSTEM_ROOTS, SslMode};

/// The files are read for each connection, so that they can be renewed.
pub(super) fn connector(url: &ClusterUrl) -> Result<MakeRustlsConnect, String> {
    #[expect(deprecated, reason = "the other provider is far larger, and slow to build")]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = Verifier {
        trust: Trust::of(url)?,
        checks_name: url.mode == SslMode::VerifyFull,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = (ClientConfig::builder_with_provider(provider))
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match (&url.client_certificate, &url.client_key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(certificate), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(key).map_err(|it| unreadable(key, it))?;
            let identity = builder.with_client_auth_cert(read_certificates(certificate)?, key);
            identity.map_err(|error| unreadable(certificate, error))?
        }
        _ => return Err("`sslcert` and `sslkey` go together".into()),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

#[derive(Debug)]
struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
}

impl Trust {
    /// As in libpq, root certificates are used under every mode if there are some.
    fn of(url: &ClusterUrl) -> Result<Option<Self>, String> {
        let usual = std::env::home_dir().map(|home| home.join(".postgresql/root.crt"));
        let path: Option<PathBuf> = url.root_certificates.clone();
        let certificates = match path.or(usual.filter(|usual| usual.exists())) {
            _ if url.mode == SslMode::Disable => return Ok(None),
            Some(path) if path == Path::new(SYSTEM_ROOTS) => {
                rustls_native_certs::load_native_certs().certs
            }
            Some(path) => read_certificates(&path)?,
            None if url.mode < SslMode::VerifyCa => return Ok(None),
            None => return Err("to verify it, add `sslrootcert=FILE` or `=system`".into()),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Ok(Some(Self { certificates, roots }))
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let read: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    match read.map_err(|error| unreadable(path, error))? {
        none if none.is_empty() => Err(unreadable(path, "it holds no PEM certificate")),
        certificates => Ok(certificates),
    }
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> String {
    format!("cannot use {}: {cause}", path.display())
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate: the connection is encrypted, but to anybody.
    trust: Option<Trust>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        // A self-signed certificate that is its own root is usual for a database.
        if !trust.certificates.contains(certificate) {
            let (roots, algorithms) = (&trust.roots, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
