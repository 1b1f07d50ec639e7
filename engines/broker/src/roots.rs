//! The authorities that the user trusts: for the broker to verify servers with, and for the sandbox.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use orka_host::user_file;
use orka_native::secrets::protocol::{Setup, TrustStores};
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::keystore;
use crate::stream::HTTP_1;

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
        let mut config = orka_tls::trusting(self.certificates.clone())?.with_no_client_auth();
        config.alpn_protocols = vec![HTTP_1[0].into()];
        Ok(Arc::new(config))
    }
}

fn content(file: &Path) -> Vec<u8> {
    let read = user_file::read(file, LARGEST_FILE);
    read.map(|(bytes, _)| bytes).unwrap_or_default()
}
