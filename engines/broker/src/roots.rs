//! The authorities that the user trusts: for the broker to verify servers with, and for the sandbox.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use orka_host::user_file;
use orka_native::secrets::protocol::{Setup, TrustStores};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::keystore;
use crate::stream::{HTTP_1, provider};

const LARGEST_FILE: u64 = 16 << 20;

/// The bytes that make one line of a PEM file.
const PEM_LINE_BYTES: usize = 48;

pub(crate) struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    java: Vec<Vec<u8>>,
}

impl Roots {
    /// All is read before the command starts, since it may be able to change these files.
    pub(crate) fn read(setup: Setup) -> Self {
        let mut files = setup.authority_files;
        for directory in setup.authority_directories {
            // The system's own directory has nothing that its list lacks, in hundreds of files.
            if !directory.join("ca-certificates.crt").exists() {
                let entries = directory.read_dir().into_iter().flatten().flatten();
                files.extend(entries.map(|entry| entry.path()));
            }
        }
        let of_file =
            |file| Vec::from_iter(CertificateDer::pem_slice_iter(&content(file)).flatten());
        Self {
            certificates: files.iter().map(|file| &**file).flat_map(of_file).collect(),
            java: setup
                .java_stores
                .iter()
                .map(|store| content(store))
                .collect(),
        }
    }

    /// Only certificates are copied, so a key that one of the files holds stays outside.
    pub(crate) fn stores_with(&self, authority: &[u8]) -> TrustStores {
        let mut all = vec![authority];
        let mut seen = HashSet::new();
        let own = self.certificates.iter().map(AsRef::as_ref);
        all.extend(own.filter(|&one| seen.insert(one)));
        let mut pem = String::new();
        for certificate in &all {
            pem += "-----BEGIN CERTIFICATE-----\n";
            for line in certificate.chunks(PEM_LINE_BYTES) {
                BASE64_STANDARD.encode_string(line, &mut pem);
                pem.push('\n');
            }
            pem += "-----END CERTIFICATE-----\n";
        }
        let javas = self
            .java
            .iter()
            .flat_map(|store| keystore::certificates(store));
        all.extend(javas.filter(|&one| seen.insert(one)));
        TrustStores {
            pem,
            java: keystore::write(&all),
        }
    }

    pub(crate) fn client_config(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(self.certificates.iter().cloned());
        let verifier = Verifier {
            anchors,
            certificates: self.certificates.clone(),
            algorithms: provider().signature_verification_algorithms,
        };
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        config.alpn_protocols = vec![HTTP_1[0].into()];
        Ok(Arc::new(config))
    }
}

fn content(file: &Path) -> Vec<u8> {
    let read = user_file::read(file, LARGEST_FILE);
    read.map(|(bytes, _)| bytes).unwrap_or_default()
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
