//! Certificates for the servers that a case starts.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::World;

/// Makes the authority `~/ca.crt`, and `~/site.crt` with `~/site.key` for these names and 127.0.0.1.
pub fn make_certificates(world: &World, names: &str) {
    let names = Vec::from_iter(names.split(' ').map(|name| format!("DNS:{name}"))).join(",");
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let script = format!(
        "cd && {new} -subj /CN=lab -addext keyUsage=keyCertSign -keyout ca.key -out ca.crt &&
        {new} -subj /CN=site -CA ca.crt -CAkey ca.key -keyout site.key -out site.crt \
            -addext basicConstraints=CA:FALSE -addext subjectAltName={names},IP:127.0.0.1"
    );
    world.host(&script).ok();
}

/// For a server with `~/site.crt`.
pub fn server_config(world: &World) -> Arc<ServerConfig> {
    let certificate = CertificateDer::from_pem_file(world.path("~/site.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(world.path("~/site.key")).unwrap();
    #[allow(deprecated, reason = "it uses ring, as the programs do")]
    let config = ServerConfig::builder().with_no_client_auth();
    Arc::new(config.with_single_cert(vec![certificate], key).unwrap())
}
