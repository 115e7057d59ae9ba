//! Parses PEM certificates and keys, and builds TLS settings, for both clients and nodes.

use logmill_types::{Error, ErrorKind, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore};

use super::transport;

/// A certificate with this DNS name identifies a node. Any other certificate identifies a user.
pub const NODE_NAME: &str = "logmill-node";

/// Returns the host of a `HOST:PORT` address, without the brackets of an IPv6 address.
pub fn host(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

pub fn is_host(text: &str) -> bool {
    ServerName::try_from(text).is_ok()
}

/// Whether a node that trusts the CA in `authority` would currently accept this client certificate.
pub fn has_signed(authority: &[u8], certificate: &CertificateDer<'_>) -> Result<bool> {
    let verifier = WebPkiClientVerifier::builder_with_provider(roots(authority)?.into(), transport::crypto()).build();
    let verifier = verifier.map_err(|cause| unusable("the CA's file", cause))?;
    Ok(verifier.verify_client_cert(certificate, &[], UnixTime::now()).is_ok())
}

pub fn unusable(what: &str, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{what} cannot be used: {cause}")).with_help("give PEM files, such as `logmill certs` makes")
}

/// Recognizes a TLS handshake failure, which no retry can fix, and returns an error that explains it. It matches on
/// text, because HTTP/2 and QUIC pass on only the message of the rustls error.
pub fn refusal(failure: &(dyn std::error::Error + 'static)) -> Option<Error> {
    let causes = [
        (
            "invalid peer certificate",
            "the node's certificate is not believed",
            "check --tls-ca, and that the certificate names the host",
        ),
        (
            "received fatal alert",
            "the node refuses the client's certificate",
            "use one that has not ended or been revoked, from a CA in the node's --tls-ca",
        ),
        (
            "received corrupt message",
            "the node does not speak TLS",
            "leave out --tls-ca, or give the node its TLS files",
        ),
    ];
    std::iter::successors(Some(failure), |cause| cause.source()).map(ToString::to_string).find_map(|text| {
        let (at, problem, help) =
            causes.iter().find_map(|(mark, problem, help)| Some((text.find(mark)?, problem, help)))?;
        // HTTP/2 wraps the text in the debug form of its own error.
        let said = text[at..].split(['"', '}']).next().unwrap_or_default().trim_end();
        Some(Error::new(ErrorKind::Unauthenticated, format!("{problem}: {said}")).with_help(*help))
    })
}

pub fn certificates(what: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> =
        CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(|cause| unusable(what, cause))?;
    if all.is_empty() { Err(unusable(what, "it holds no certificate")) } else { Ok(all) }
}

pub fn revocation_lists(pem: &[u8]) -> Result<Vec<CertificateRevocationListDer<'static>>> {
    let what = "the file of revoked certificates";
    let lists: Vec<_> =
        PemObject::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(|cause| unusable(what, cause))?;
    let help =
        "save it as PEM in plain UTF-8 with no byte-order mark. `openssl crl -inform DER` converts a binary list";
    let no_list = || unusable(what, "no line of it is `-----BEGIN X509 CRL-----`").with_help(help);
    if lists.is_empty() { Err(no_list()) } else { Ok(lists) }
}

pub fn roots(pem: &[u8]) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for authority in certificates("the CA's file", pem)? {
        roots.add(authority).map_err(|cause| unusable("the CA's file", cause))?;
    }
    Ok(roots)
}

pub type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

pub fn identity(chain: &[u8], key: &[u8]) -> Result<Identity> {
    // The parser's error is discarded, because it could quote the key.
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| unusable("the key's file", "it holds no unencrypted key"));
    Ok((certificates("the certificate's file", chain)?, key?))
}

pub fn client_config(roots: RootCertStore, identity: Option<Identity>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(transport::crypto())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(|cause| Error::internal(cause.to_string()))?
        .with_root_certificates(roots);
    let Some((chain, key)) = identity else { return Ok(builder.with_no_client_auth()) };
    builder.with_client_auth_cert(chain, key).map_err(|cause| unusable("the certificate and its key", cause))
}
