//! Checking the server's certificate as much as `sslmode` asks for.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::certificate_v1::CertificateV1;
use super::url::{ClusterUrl, SYSTEM_ROOTS, SslMode};

/// The TLS settings of one connection. The files are read each time, so that they can be renewed.
pub(super) struct Tls {
    config: ClientConfig,
    verifier: Arc<Verifier>,
}

impl Tls {
    pub fn new(url: &ClusterUrl, mode: SslMode) -> Result<Self, String> {
        #[expect(deprecated, reason = "the other provider is far larger, and slow to build")]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Arc::new(Verifier {
            trust: Trust::of(url, mode)?,
            checks_name: mode == SslMode::VerifyFull,
            was_called: AtomicBool::new(false),
            algorithms: provider.signature_verification_algorithms,
        });
        let versions =
            if url.needs_tls_1_3 { &[&rustls::version::TLS13] } else { rustls::DEFAULT_VERSIONS };
        let builder = (ClientConfig::builder_with_provider(provider))
            .with_protocol_versions(versions)
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone());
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
        config.enable_sni = url.sends_host_name;
        Ok(Self { config, verifier })
    }

    pub fn connector(&self) -> MakeRustlsConnect {
        MakeRustlsConnect::new(self.config.clone())
    }

    /// Whether the server has shown a certificate.
    pub fn was_offered(&self) -> bool {
        self.verifier.was_called.load(Ordering::Relaxed)
    }
}

#[derive(Debug)]
struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
}

impl Trust {
    /// As in libpq, root certificates are used under every mode if there are some.
    fn of(url: &ClusterUrl, mode: SslMode) -> Result<Option<Self>, String> {
        let usual = std::env::home_dir().map(|home| home.join(".postgresql/root.crt"));
        let path: Option<PathBuf> = url.root_certificates.clone();
        let certificates = match path.or(usual.filter(|usual| usual.exists())) {
            _ if mode == SslMode::Disable => return Ok(None),
            Some(path) if path == Path::new(SYSTEM_ROOTS) => {
                rustls_native_certs::load_native_certs().certs
            }
            Some(path) => read_certificates(&path)?,
            None if mode < SslMode::VerifyCa => return Ok(None),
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
    was_called: AtomicBool,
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
        self.was_called.store(true, Ordering::Relaxed);
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        // A self-signed certificate that is its own root is usual for a database.
        let is_own_root = trust.certificates.contains(certificate);
        if let Some(old) = CertificateV1::parse(certificate) {
            if !is_own_root {
                old.verify_issuer(&trust.roots.roots, now, &self.algorithms)?;
            }
            // It has no `subjectAltName`.
            let unnamed = || Err(CertificateError::NotValidForName.into());
            return if self.checks_name { unnamed() } else { Ok(ServerCertVerified::assertion()) };
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        if !is_own_root {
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
        match CertificateV1::parse(certificate) {
            Some(old) => old.verify_tls12_signature(message, signature, &self.algorithms),
            None => {
                crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
            }
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match CertificateV1::parse(certificate) {
            Some(old) => crypto::verify_tls13_signature_with_raw_key(
                message,
                &old.public_key()?,
                signature,
                &self.algorithms,
            ),
            None => {
                crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
            }
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
