//! Whom a TLS client trusts, for the registry client and the broker alike.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme};

/// A client's settings, which still lack its own certificate.
pub type Builder = ConfigBuilder<ClientConfig, WantsClientCert>;

/// For servers whose certificate is one of these, or is signed by one.
pub fn trusting(certificates: Vec<CertificateDer<'static>>) -> Result<Builder, rustls::Error> {
    builder(certificates, false)
}

/// For a server that the user has declared insecure.
pub fn trusting_anyone() -> Result<Builder, rustls::Error> {
    builder(Vec::new(), true)
}

fn builder(
    certificates: Vec<CertificateDer<'static>>,
    accepts_anyone: bool,
) -> Result<Builder, rustls::Error> {
    #[allow(
        deprecated,
        reason = "it has no post-quantum key exchange, but AWS-LC is a far larger build"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let mut anchors = RootCertStore::empty();
    anchors.add_parsable_certificates(certificates.iter().cloned());
    let verifier = Verifier {
        anchors,
        certificates,
        algorithms: provider.signature_verification_algorithms,
        accepts_anyone,
    };
    Ok(ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier)))
}

/// rustls's own checks, except that a server may present the very certificate that the user trusts.
///
/// `openssl req -x509` makes such a certificate. It is marked as an authority, for which rustls
/// refuses it, while OpenSSL and Go accept it.
#[derive(Debug)]
struct Verifier {
    anchors: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
    accepts_anyone: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.accepts_anyone {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(presented)?;
        let (anchors, algorithms) = (&self.anchors, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            anchors,
            intermediates,
            now,
            algorithms,
        ) {
            // The period of validity has been checked by then.
            Err(rustls::Error::InvalidCertificate(rustls::CertificateError::Other(other)))
                if matches!(
                    other.0.downcast_ref(),
                    Some(webpki::Error::CaUsedAsEndEntity)
                ) && self.certificates.contains(presented) => {}
            outcome => outcome?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
