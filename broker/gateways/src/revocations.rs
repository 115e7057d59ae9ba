//! Rejects certificates that a CA has revoked.
//!
//! The TLS library reads only the first revocation list with an issuer's name. That is not enough while one CA replaces
//! another of the same name, or when a file has two lists from one CA.

use std::collections::HashSet;
use std::sync::Arc;

use logmill_types::{Error, Result};
use logmill_wire::{tls, transport};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::crl::CertificateList;
use x509_cert::der::{Decode, Encode};

/// The issuer and serial number of each revoked certificate.
#[derive(Debug, Default)]
pub(crate) struct Revoked(HashSet<(String, Vec<u8>)>);

fn is_signed_by(list: &CertificateList, authority: &CertificateDer<'_>) -> bool {
    let (Ok(authority), Ok(signed)) = (Certificate::from_der(authority), list.tbs_cert_list.to_der()) else {
        return false;
    };
    let key = authority.tbs_certificate.subject_public_key_info.subject_public_key;
    let mut algorithms = transport::crypto().signature_verification_algorithms.all.iter();
    algorithms.any(|it| it.verify_signature(key.raw_bytes(), &signed, list.signature.raw_bytes()).is_ok())
}

impl Revoked {
    /// Parses PEM revocation lists. Each must be signed by one of the `authorities`, which are also PEM.
    pub fn read(lists: &[u8], authorities: &[u8]) -> Result<Self> {
        let (authorities, mut revoked) = (tls::certificates("the CA's file", authorities)?, HashSet::new());
        for der in tls::revocation_lists(lists)? {
            let list = CertificateList::from_der(&der).map_err(|_| {
                Error::invalid("a list of revoked certificates is damaged, or is not of version 2")
                    .with_help("OpenSSL writes version 2 if its CA has a `crlnumber` setting")
            })?;
            if !authorities.iter().any(|authority| is_signed_by(&list, authority)) {
                return Err(Error::invalid("a list of revoked certificates is not signed by a CA in --tls-ca")
                    .with_help("use this cluster's own list, or add the list's CA to that file"));
            }
            let issuer = list.tbs_cert_list.issuer.to_string();
            let entries = list.tbs_cert_list.revoked_certificates.into_iter().flatten();
            revoked.extend(entries.map(|entry| (issuer.clone(), entry.serial_number.as_bytes().to_vec())));
        }
        Ok(Self(revoked))
    }

    pub fn check<'a>(&self, chain: impl IntoIterator<Item = &'a CertificateDer<'a>>) -> Result<(), rustls::Error> {
        for der in chain.into_iter().filter(|_| !self.0.is_empty()) {
            let parsed = Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?.tbs_certificate;
            if self.0.contains(&(parsed.issuer.to_string(), parsed.serial_number.as_bytes().to_vec())) {
                return Err(CertificateError::Revoked.into());
            }
        }
        Ok(())
    }
}

/// A verifier that also refuses revoked certificates.
#[derive(Debug)]
pub(crate) struct UnlessRevoked<V: ?Sized>(pub Arc<V>, pub Arc<Revoked>);

/// Delegates the methods that client and server verifiers share, and that revocation does not affect.
macro_rules! verify_signatures_as_before {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            self.0.verify_tls12_signature(message, certificate, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            self.0.verify_tls13_signature(message, certificate, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.0.supported_verify_schemes()
        }
    };
}

impl ClientCertVerifier for UnlessRevoked<dyn ClientCertVerifier> {
    verify_signatures_as_before!();

    fn client_auth_mandatory(&self) -> bool {
        self.0.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let verified = self.0.verify_client_cert(own, issuers, now)?;
        self.1.check([own].into_iter().chain(issuers)).map(|()| verified)
    }
}

impl<V: ServerCertVerifier> ServerCertVerifier for UnlessRevoked<V> {
    verify_signatures_as_before!();

    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verified = self.0.verify_server_cert(own, issuers, name, ocsp_response, now)?;
        self.1.check([own].into_iter().chain(issuers)).map(|()| verified)
    }
}
