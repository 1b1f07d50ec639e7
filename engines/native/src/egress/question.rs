//! Reads a DNS query from the sandbox, and writes the launcher's own answer to it.

use std::net::IpAddr;

use orka_policy::network::{Host, parse_authority};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

/// What every client takes over UDP. It has room for eight addresses at least.
const LONGEST_OWN_ANSWER: usize = 512;

/// The host's resolver does not tell the real one.
const TIME_TO_LIVE: u32 = 30;

pub(super) struct Question<'a> {
    packet: Packet<'a>,
    /// `None` if it is not a host's name.
    pub(super) name: Option<String>,
    /// `None` if it does not ask for an address.
    pub(super) wants_ipv6: Option<bool>,
}

impl<'a> Question<'a> {
    pub(super) fn parse(query: &'a [u8]) -> Option<Self> {
        let packet = Packet::parse(query).ok()?;
        let is_query =
            !packet.has_flags(PacketFlag::RESPONSE) && packet.opcode() == OPCODE::StandardQuery;
        let ([question], true) = (&packet.questions[..], is_query) else {
            return None;
        };
        let labels: Vec<&[u8]> = question.qname.as_bytes().collect();
        let text = String::from_utf8(labels.join(&b'.')).ok();
        let text = text.filter(|_| !labels.iter().any(|label| label.contains(&b'.')));
        Some(Self {
            name: match text.as_deref().map(parse_authority) {
                Some(Ok((Host::Name(name), None))) => Some(name),
                _ => None,
            },
            wants_ipv6: match question.qtype {
                QTYPE::TYPE(TYPE::A) => Some(false),
                QTYPE::TYPE(TYPE::AAAA) => Some(true),
                _ => None,
            },
            packet,
        })
    }

    /// An answer with those of the addresses that are of the family asked for, or with an error.
    pub(super) fn reply(self, outcome: Result<Vec<IpAddr>, RCODE>) -> Option<Vec<u8>> {
        let mut reply = Packet::new_reply(self.packet.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions = self.packet.questions;
        *reply.rcode_mut() = *outcome.as_ref().err().unwrap_or(&RCODE::NoError);
        for address in outcome.unwrap_or_default() {
            let data = match (address, self.wants_ipv6) {
                (IpAddr::V4(address), Some(false)) => RData::A(address.into()),
                (IpAddr::V6(address), Some(true)) => RData::AAAA(address.into()),
                _ => continue,
            };
            let name = reply.questions.first()?.qname.clone();
            reply
                .answers
                .push(ResourceRecord::new(name, CLASS::IN, TIME_TO_LIVE, data));
        }
        loop {
            let bytes = reply.build_bytes_vec_compressed().ok()?;
            if bytes.len() <= LONGEST_OWN_ANSWER || reply.answers.pop().is_none() {
                return Some(bytes);
            }
        }
    }
}
