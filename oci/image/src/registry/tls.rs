//! TLS to a registry: whom to trust, and which certificate to show, as in containers-certs.d(5).
//!
//! ureq's own connector takes no verifier, and so could not accept a self-signed certificate.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, Transport,
    TransportAdapter,
};

use super::locations;
use crate::error::{Context, Error, Result, refuse};

/// The settings for connections to `registry`, and to the servers that it sends us to.
pub fn settings(registry: &str, is_insecure: bool) -> Result<Arc<ClientConfig>> {
    let system = rustls_native_certs::load_native_certs();
    let (mut trusted, mut own) = (system.certs, None);
    for file in files_for(registry) {
        match file.extension().and_then(|extension| extension.to_str()) {
            Some("crt") => trusted.extend(certificates(&file)?),
            Some("cert") if own.is_none() => {
                let key_file = file.with_extension("key");
                let key = PrivateKeyDer::from_pem_file(&key_file).map_err(Error::new);
                own = Some((certificates(&file)?, key.at(key_file)?, file));
            }
            _ => {}
        }
    }
    if trusted.is_empty() && !is_insecure {
        let cause = system.errors.first().map(|error| format!(" ({error})"));
        refuse!(
            "found no root certificate{}; install ca-certificates, or set SSL_CERT_FILE to a PEM file",
            cause.unwrap_or_default()
        );
    }
    let builder = match is_insecure {
        true => orka_tls::trusting_anyone(),
        false => orka_tls::trusting(trusted),
    };
    let builder = builder.map_err(Error::new)?;
    Ok(Arc::new(match own {
        Some((chain, key, file)) => (builder
            .with_client_auth_cert(chain, key)
            .map_err(Error::new))
        .at(file)?,
        None => builder.with_no_client_auth(),
    }))
}

fn files_for(registry: &str) -> Vec<PathBuf> {
    let parents = locations::user_settings()
        .into_iter()
        .chain(["/etc".into()]);
    let directories = parents.flat_map(|parent| {
        ["containers", "docker"].map(|engine| parent.join(engine).join("certs.d").join(registry))
    });
    directories
        .flat_map(|directory| locations::sorted_files(&directory))
        .collect()
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found =
        CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match found.map_err(Error::new).at(file)? {
        none if none.is_empty() => Err(Error::new("it holds no certificate in PEM form")).at(file),
        found => Ok(found),
    }
}

/// Wraps the connections to HTTPS addresses. Without settings, it refuses them.
#[derive(Debug)]
pub struct TlsConnector(pub Option<Arc<ClientConfig>>);

impl<In: Transport> Connector<In> for TlsConnector {
    type Out = Either<In, TlsTransport>;

    fn connect(
        &self,
        details: &ConnectionDetails<'_>,
        chained: Option<In>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        let Some(inner) = chained else {
            return Ok(None);
        };
        if !details.needs_tls() || inner.is_tls() {
            return Ok(Some(Either::A(inner)));
        }
        let settings = self.0.clone().ok_or(ureq::Error::TlsRequired)?;
        let host = super::url::host(details.uri).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(|_| ureq::Error::HostNotFound)?;
        let mut socket = TransportAdapter::new(inner.boxed(), details.current_time.clone());
        socket.set_timeout(details.timeout);
        let mut stream = StreamOwned::new(ClientConnection::new(settings, name)?, socket);
        stream.conn.complete_io(&mut stream.sock)?;
        let config = details.config;
        let buffers = LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size());
        Ok(Some(Either::B(TlsTransport { stream, buffers })))
    }
}

pub struct TlsTransport {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl std::fmt::Debug for TlsTransport {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("TlsTransport")
    }
}

impl Transport for TlsTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        self.stream.write_all(&self.buffers.output()[..amount])?;
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        let count = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(count);
        Ok(count > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}
