//! The run's certificate authority, and the one certificate that it signs.
//!
//! Its key is dropped after that, and its name constraints hold it to the secrets' hosts.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use orka_host::user_file;
use orka_policy::network::Host;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints, SanType,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use crate::stream::{HTTP_1, provider};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Browsers take no certificate that lasts much longer.
const VALID_DAYS: u32 = 365;

pub(crate) struct Identity {
    pub(crate) authority: CertificateDer<'static>,
    pub(crate) config: Arc<ServerConfig>,
}

impl Identity {
    pub(crate) fn new(hosts: &[Host]) -> Result<Self, Box<dyn Error>> {
        let hosts = with_other_spellings(hosts);
        // Clients find an issuer by its name, and a sandbox within a sandbox trusts two.
        let mut authority = parameters(&format!("orka authority {:x}", user_file::unique()))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        authority.name_constraints = Some(constraints(&hosts));
        let authority_key = KeyPair::generate()?;
        let certificate = authority.self_signed(&authority_key)?;

        let mut server = parameters("orka broker")?;
        for host in hosts {
            server.subject_alt_names.push(match host {
                Host::Name(name) => SanType::DnsName(name.try_into()?),
                Host::Address(address) => SanType::IpAddress(address),
            });
        }
        // Python's strict checks, the default from 3.13 on, want the identifiers of both keys.
        server.is_ca = IsCa::ExplicitNoCa;
        server.use_authority_key_identifier_extension = true;
        server.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let signed = server.signed_by(&key, &Issuer::new(authority, authority_key))?;

        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![signed.into()], key.into())?;
        config.alpn_protocols = HTTP_1.map(Vec::from).into();
        Ok(Self {
            authority: certificate.into(),
            config: Arc::new(config),
        })
    }
}

/// Each host once. A server on loopback has all the names of that.
fn with_other_spellings(hosts: &[Host]) -> Vec<Host> {
    let loopback = [
        Host::Name("localhost".into()),
        Host::Address(Ipv4Addr::LOCALHOST.into()),
        Host::Address(Ipv6Addr::LOCALHOST.into()),
    ];
    let others = loopback
        .iter()
        .filter(|_| hosts.iter().any(Host::is_localhost));
    let mut all = Vec::new();
    for host in hosts.iter().chain(others) {
        if !all.contains(host) {
            all.push(host.clone());
        }
    }
    all
}

fn parameters(name: &str) -> Result<CertificateParams, Box<dyn Error>> {
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed()?;
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.not_before = now - DAY;
    parameters.not_after = now + DAY * VALID_DAYS;
    Ok(parameters)
}

/// A kind of name that the constraints do not mention would be allowed without limit.
fn constraints(hosts: &[Host]) -> NameConstraints {
    let subnet =
        |address, bits| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, bits));
    let mut permitted_subtrees = Vec::from_iter(hosts.iter().map(|host| match host {
        Host::Name(name) => GeneralSubtree::DnsName(name.clone()),
        Host::Address(address) => subnet(*address, if address.is_ipv4() { 32 } else { 128 }),
    }));
    let mut excluded_subtrees = Vec::new();
    if hosts.iter().all(|host| matches!(host, Host::Name(_))) {
        let all: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        excluded_subtrees.extend(all.map(|address| subnet(address, 0)));
    } else if hosts.iter().all(|host| matches!(host, Host::Address(_))) {
        permitted_subtrees.push(GeneralSubtree::DnsName("invalid".into()));
    }
    NameConstraints {
        permitted_subtrees,
        excluded_subtrees,
    }
}
