//! How a sink checks its destination's certificate.

use std::sync::Arc;

use logmill_types::{Error, Result};
use logmill_wire::transport;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_cert::der::Decode;

/// How much of a certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Check {
    Nothing,
    Authority,
    AuthorityAndName,
}

/// A verifier that accepts any host name. Without `roots`, it also accepts any issuer.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl AnyName {
    /// Verifies a handshake signature. The rustls helpers refuse X.509 v1 certificates, as `openssl x509 -req` makes.
    fn verify_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let certificate = x509_cert::Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
        let key = certificate.tbs_certificate.subject_public_key_info.subject_public_key.raw_bytes();
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|algorithm| algorithm.verify_signature(key, message, signed.signature()).is_ok()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Builds the TLS configuration. It trusts only `authority` (PEM) if that is given, and otherwise the system's CAs.
pub(crate) fn config(authority: Option<&str>, check: Check) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(transport::crypto()).with_safe_default_protocol_versions();
    let (builder, mut roots) = (builder.map_err(|cause| Error::internal(cause.to_string()))?, RootCertStore::empty());
    match authority {
        Some(pem) => {
            if roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten()).0 == 0 {
                return Err(
                    Error::invalid("option `tls_ca` has no certificate").with_help("give the text of a PEM file")
                );
            }
        }
        None if check == Check::Nothing => {}
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    if check == Check::AuthorityAndName {
        return Ok(builder.with_root_certificates(roots).with_no_client_auth());
    }
    let algorithms = transport::crypto().signature_verification_algorithms;
    let verifier = AnyName { roots: (check == Check::Authority).then_some(roots), algorithms };
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}
