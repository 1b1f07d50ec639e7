//! Java's trust stores. Every JDK reads the old JKS format, whichever one its own store has.

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use rustls::pki_types::CertificateDer;

const MAGIC: u32 = 0xfeed_feed;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE: u32 = 2;

/// The password of every JDK's store. It protects only a checksum.
const PASSWORD: &str = "changeit";
/// The format has this text between the password and the content, in the checksum.
const SALT: &[u8] = b"Mighty Aphrodite";

pub(crate) fn write(certificates: &[&[u8]]) -> Vec<u8> {
    let number = |length: usize| (length as u32).to_be_bytes();
    let text = |text: &str| [&number(text.len())[2..], text.as_bytes()].concat();
    let mut store = [
        MAGIC.to_be_bytes(),
        VERSION.to_be_bytes(),
        number(certificates.len()),
    ]
    .concat();
    for (index, certificate) in certificates.iter().enumerate() {
        let created = 0_u64;
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("authority-{index}")));
        store.extend(created.to_be_bytes());
        store.extend(text("X.509"));
        store.extend(number(certificate.len()));
        store.extend_from_slice(certificate);
    }
    let mut checksum = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    PASSWORD
        .encode_utf16()
        .for_each(|unit| checksum.update(&unit.to_be_bytes()));
    checksum.update(SALT);
    checksum.update(&store);
    store.extend_from_slice(checksum.finish().as_ref());
    store
}

/// The certificates in a JKS store, or in a PKCS #12 store without a password, as newer JDKs have.
///
/// Both hold each certificate as it is, so this looks for those and reads neither format.
pub(crate) fn certificates(mut store: &[u8]) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while !store.is_empty() {
        let certificate = certificate_at(store);
        found.extend(certificate);
        store = &store[certificate.map_or(1, <[u8]>::len)..];
    }
    found
}

fn certificate_at(bytes: &[u8]) -> Option<&[u8]> {
    // A DER sequence with a length of two bytes, which starts with another sequence.
    let &[0x30, 0x82, high, low, 0x30, ..] = bytes else {
        return None;
    };
    let whole = bytes.get(..4 + usize::from(u16::from_be_bytes([high, low])))?;
    let is_certificate = webpki::anchor_from_trusted_cert(&CertificateDer::from(whole)).is_ok();
    is_certificate.then_some(whole)
}
