//! How a sink checks its destination's certificate.

use std::sync::Arc;

use logmill_proto::wire::{AnyCertificate, transport};
use logmill_proto::{Error, Result};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

/// With `authority`, which is PEM, only that is trusted. Without, the system's authorities are if it `verifies`.
pub(crate) fn config(authority: Option<&str>, verifies: bool) -> Result<ClientConfig> {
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
        None if verifies => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        None => {
            let any = Arc::new(AnyCertificate(transport::crypto()));
            return Ok(builder.dangerous().with_custom_certificate_verifier(any).with_no_client_auth());
        }
    }
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
