//! The parsers and the address check, as pure functions. Nothing here makes a connection.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use orka_policy::network::{Host, Rule, Target, parse_authority};
use proptest::prelude::*;

use super::Upstream;
use super::address::{is_acceptable, is_metadata};
use super::http::{self, Body, Request, Response};
use super::names::NAME_SERVER;
use super::packet::{self, Packet, Rejection};
use super::question::Question;

fn target(text: &str) -> Target {
    let (host, port) = parse_authority(text).unwrap();
    Target {
        host,
        port: port.unwrap(),
    }
}

fn rule(text: &str) -> Rule {
    text.parse().unwrap()
}

fn request(head: &str) -> Result<Request, String> {
    Request::parse(format!("{}\r\n\r\n", head.replace('\n', "\r\n")).as_bytes())
}

fn upstream(variables: &[(&str, &'static str)]) -> Result<Upstream, super::Error> {
    Upstream::from_variables(|name| {
        let found = variables.iter().find(|(other, _)| *other == name);
        found.map(|(_, value)| OsStr::new(*value))
    })
}

#[test]
fn rules_allow_what_they_say() {
    for (text, allowed, refused) in [
        (
            "Example.COM.",
            "example.com:80 EXAMPLE.com.:443",
            "example.com:22 a.example.com:80 example.com.a:80 aexample.com:80",
        ),
        (
            "example.com:8080",
            "example.com:8080",
            "example.com:80 example.com:443",
        ),
        (
            "*.example.com",
            "a.example.com:443 a.b.Example.com.:80",
            "example.com:443 aexample.com:443 a.example.com:81",
        ),
        (
            "10.0.0.1:81",
            "10.0.0.1:81 [::ffff:10.0.0.1]:81 [::FFFF:a00:1]:81",
            "10.0.0.2:81 [::10.0.0.1]:81",
        ),
        ("fd00::1", "[fd00:0::0001]:443", "[fd00::1]:1 [fd00::2]:443"),
        (
            "[::1]:81",
            "[0:0:0:0:0:0:0:1]:81",
            "127.0.0.1:81 localhost:81",
        ),
    ] {
        for (list, expected) in [(allowed, true), (refused, false)] {
            for one in list.split(' ') {
                assert_eq!(
                    rule(text).allows(&target(one)),
                    expected,
                    "{text} for {one}"
                );
            }
        }
    }
}

#[test]
fn unclear_rules_are_refused() {
    let texts = "* *. *.*.a a.* .a a..b a.. a: a:0 a:+1 a:65536 a:b:1 http://a a/b a,b u@a é.fr \
        127.1 2130706433 0x7f000001 0X7F.0.0.1 0177.0.0.1 1.2.3.4.5 1.2.3.256 a.0x *.1.2.3.4 10.0.0.0/8 \
        0.0.0.0 :: [::ffff:0.0.0.0] 224.0.0.1 ff02::1 [fe80::1%eth0] [::1 [1.2.3.4] a%2eb a\\b a\0b";
    for text in texts
        .split(' ')
        .chain(["", &"a".repeat(64), &"a.".repeat(128)])
    {
        assert!(text.parse::<Rule>().is_err(), "{text:?}");
    }
}

#[test]
fn names_may_lead_to_public_addresses_only() {
    let special = "0.0.0.0 0.1.2.3 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.255.0.9 \
        168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.168.1.1 198.19.255.255 \
        224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:0:10.0.0.1 \
        64:ff9b::10.0.0.1 64:ff9b:1::8.8.8.8 2001::1 2001:db8::1 2002:7f00:1:: fc00::1 fd00:ec2::254 \
        fe80::1 fec0::1 ff02::1";
    let public = "1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 \
        198.20.0.0 223.255.255.255 ::ffff:1.1.1.1 64:ff9b::1.1.1.1 2001:200::1 2606:4700::1";
    for (list, expected) in [(special, false), (public, true)] {
        for text in list.split(' ') {
            assert_eq!(
                is_acceptable(text.parse().unwrap(), 443, &[], false),
                expected,
                "{text}"
            );
        }
    }
}

#[test]
fn own_and_private_addresses_need_a_rule_of_their_own() {
    let is_own = |address: &str| !address.contains("10.0.0.");
    let accepts = |address: &str, text| {
        is_acceptable(address.parse().unwrap(), 81, &[rule(text)], is_own(address))
    };
    for address in [
        "1.1.1.1",
        "::ffff:1.1.1.1",
        "64:ff9b::1.1.1.1",
        "2606:4700::1",
    ] {
        assert!(!accepts(address, "example.com:81"), "{address}");
    }
    assert!(accepts("1.1.1.1", "1.1.1.1"));
    assert!(accepts("::ffff:10.0.0.1", "10.0.0.1:81"));
    assert!(!accepts("10.0.0.1", "10.0.0.1:82"));
    assert!(!accepts("10.0.0.2", "10.0.0.1"));
}

#[test]
fn metadata_addresses_are_known_in_every_form() {
    let metadata = "169.254.169.254 169.254.0.1 168.63.129.16 100.100.100.200 192.0.0.192 fe80::1 febf::1 \
        fd00:ec2::254 fd20:ce::254 ::ffff:169.254.169.254 ::169.254.169.254 ::ffff:0:169.254.169.254 \
        64:ff9b::169.254.169.254 64:ff9b:1::169.254.169.254 2002:a9fe:a9fe::1 2001::5601:5601";
    let others =
        "169.253.0.1 10.0.0.1 100.100.100.100 192.168.0.1 fd00::1 2606:4700::1 64:ff9b::1.1.1.1";
    for (list, expected) in [(metadata, true), (others, false)] {
        for text in list.split(' ') {
            assert_eq!(is_metadata(text.parse().unwrap()), expected, "{text}");
        }
    }
}

#[test]
fn the_sandboxs_resolver_asks_the_launcher() {
    let (_, text) = crate::network::RESOLVER_FILES[0];
    assert!(text.starts_with(&format!("nameserver {NAME_SERVER}\n")));
}

/// A question for the IPv4 addresses of `Ab.test`, with an EDNS record.
const QUESTION: &[u8] =
    b"\x12\x34\x01\0\0\x01\0\0\0\0\0\x01\x02Ab\x04test\0\0\x01\0\x01\0\0\x29\x04\xd0\0\0\0\0\0\0";

#[test]
fn an_answer_fits_a_small_datagram() {
    let question = Question::parse(QUESTION).unwrap();
    assert_eq!(question.name.as_deref(), Some("ab.test"));
    let addresses = (0..100).map(|last| Ipv4Addr::new(192, 0, 2, last).into());
    let reply = question.reply(Ok(addresses.collect())).unwrap();
    assert_eq!(
        (reply.len(), &reply[..2], reply[7]),
        (505, &QUESTION[..2], 30)
    );
}

#[test]
fn a_request_is_rewritten_for_its_target() {
    let parsed = request(
        "POST HTTP://A.test.:81?q#f HTTP/1.1\nhost: b.test\nHost: c.test\nProxy-Authorization: x\n\
         Connection: keep-alive, X-hop,content-length\nx-Hop: 1\nContent-Length: 007\nAccept: */*",
    );
    let Request {
        target: found,
        plain,
    } = parsed.unwrap();
    assert_eq!(found, target("a.test:81"));
    assert_eq!(
        String::from_utf8(plain.unwrap().head(None)).unwrap(),
        "POST /?q HTTP/1.1\r\nHost: a.test:81\r\nConnection: close\r\nContent-Length: 7\r\nAccept: */*\r\n\r\n"
    );
    let chunked = request("PUT http://a/ HTTP/1.1\nTransfer-Encoding: Chunked");
    assert_eq!(chunked.unwrap().plain.unwrap().body, Body::Chunked);
}

#[test]
fn an_empty_line_may_come_before_a_request() {
    let head = http::read_request_head(&mut &b"\r\nCONNECT a:1 HTTP/1.1\r\n\r\n"[..]);
    assert_eq!(
        Request::parse(&head.unwrap()).unwrap().target,
        target("a:1")
    );
}

#[test]
fn a_response_keeps_one_framing() {
    let sent = "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding : chunked\r\nConnection: transfer-encoding, a\r\nA: b\r\n\r\n";
    assert_eq!(
        Response::read(&mut sent.as_bytes()).unwrap().head,
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
    );
}

#[test]
fn ambiguous_requests_are_refused() {
    assert!(request("PUT http://a/ HTTP/1.0\nTransfer-Encoding: chunked").is_err());
    let starts = [
        "GET /",
        "GET https://a/",
        "GET http://a@b/",
        "GET http://a\\b/",
        "GET http:///",
        "CONNECT a",
        "CONNECT a:1/",
        "CONNECT 127.1:80",
    ];
    for start in starts {
        assert!(request(&format!("{start} HTTP/1.1")).is_err(), "{start}");
    }
    for headers in [
        "Content-Length: 1\nContent-Length: 1",
        "Content-Length: 1\nTransfer-Encoding: chunked",
        "Content-Length: +1",
        "Content-Length:",
        "Content-Length: 99999999999999999999",
        "Transfer-Encoding: gzip, chunked",
        "Host : b",
        "A: b\n Host: c",
        "A: b\rHost: c",
    ] {
        assert!(
            request(&format!("PUT http://a/ HTTP/1.1\n{headers}")).is_err(),
            "{headers}"
        );
    }
}

#[test]
fn a_head_is_bounded() {
    let endless = &mut std::io::BufReader::new(std::io::repeat(b'a'));
    assert_eq!(
        http::read_head(endless).unwrap_err().to_string(),
        "its header is too long"
    );
    assert!(http::read_head(&mut "a\n".repeat(40_000).as_bytes()).is_err());
}

#[test]
fn the_callers_proxy_is_chosen_as_curl_would() {
    let chosen = upstream(&[
        ("https_proxy", "http://me:p%40ss@tunnels:1/"),
        ("HTTPS_PROXY", "socks5://unused"),
        ("ALL_PROXY", "rest:2"),
        ("NO_PROXY", ".corp.test, b.test:443,10.0.0.0/8,::1"),
    ])
    .unwrap();
    let proxy = |text, is_tunnel| chosen.proxy_for(&target(text), is_tunnel);
    let tunnels = proxy("a.test:443", true).unwrap();
    assert_eq!(tunnels.target, target("tunnels:1"));
    assert_eq!(
        tunnels.authorization,
        "Proxy-Authorization: Basic bWU6cEBzcw==\r\n"
    );
    assert!(!format!("{chosen:?}").contains("bWU6"));
    for through in ["b.test:80", "acorp.test:80", "11.0.0.1:80"] {
        assert_eq!(proxy(through, false).unwrap().target, target("rest:2"));
    }
    for direct in [
        "corp.test:443",
        "a.corp.test:1",
        "b.test:443",
        "10.9.8.7:443",
        "[::1]:1",
    ] {
        assert!(proxy(direct, true).is_none(), "{direct}");
    }
}

/// Text that is often nearly a host.
const HOSTLIKE: &str =
    r"(\*\.|\[)?(::|ffff:|0x|[0-9]{1,3}|[a-fA-FxX_-]{1,3}|[.:%@/ é]|\.){1,8}\]?(:[0-9]{1,5})?";

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_damaged_question_gives_a_host_name_or_none(
        damage in prop::collection::vec((0..QUESTION.len(), any::<u8>()), 0..5),
        tail in prop::collection::vec(any::<u8>(), 0..40),
        length in 0..QUESTION.len() + 80,
    ) {
        let mut query = [QUESTION, &tail].concat();
        damage.into_iter().for_each(|(place, byte)| query[place] = byte);
        query.truncate(length);
        if let Some(question) = Question::parse(&query) {
            if let Some(name) = question.name.clone() {
                prop_assert_eq!(parse_authority(&name), Ok((Host::Name(name.clone()), None)));
            }
            let reply = question.reply(Ok(vec![Ipv4Addr::LOCALHOST.into()]));
            prop_assert!(reply.is_none_or(|reply| reply[..2] == query[..2] && Question::parse(&reply).is_none()));
        }
    }

    #[test]
    fn a_reset_answers_the_packet_that_was_read(mut bytes in prop::collection::vec(any::<u8>(), 10..90)) {
        bytes[9] = packet::TCP;
        if let Some(sent) = Packet::parse_v4(&bytes) {
            let reset = Packet::parse_v4(&sent.rejection(Rejection::ConnectionRefused)).unwrap();
            prop_assert_eq!((reset.from, reset.to, reset.flags), (sent.to, sent.from, packet::RST | packet::ACK));
        }
    }

    #[test]
    fn a_rule_reads_back_as_itself(text in HOSTLIKE) {
        if let Ok(parsed) = text.parse::<Rule>() {
            prop_assert_eq!(rule(&parsed.to_string()), parsed);
        }
    }

    #[test]
    fn no_spelling_of_an_address_is_a_name(text in r"((0[xX][0-9a-fA-F]{1,8}|0[0-7]{1,4}|[0-9]{1,10})\.){0,3}(0[xX][0-9a-fA-F]{1,8}|[0-9]{1,10})\.?") {
        prop_assert!(!matches!(parse_authority(&text), Ok((Host::Name(_), _))));
    }

    #[test]
    fn a_wildcard_matches_whole_labels(name in "[ab]{1,2}(\\.[ab]{1,2}){0,3}", domain in "[ab]{1,2}(\\.[ab]{1,2})?") {
        let (labels, ending): (Vec<_>, Vec<_>) = (name.split('.').collect(), domain.split('.').collect());
        let expected = labels.len() > ending.len() && labels.ends_with(&ending);
        prop_assert_eq!(rule(&format!("*.{domain}")).allows(&target(&format!("{name}:443"))), expected);
    }

    #[test]
    fn an_embedded_address_is_judged_as_itself(bits: u32) {
        let address = Ipv4Addr::from_bits(bits);
        let accepts = |address: IpAddr| is_acceptable(address, 443, &[], false);
        let translated: Ipv6Addr = format!("64:ff9b::{address}").parse().unwrap();
        prop_assert_eq!(accepts(address.to_ipv6_mapped().into()), accepts(address.into()));
        prop_assert_eq!(accepts(translated.into()), accepts(address.into()));
        let is_special = address.is_private() || address.is_loopback() || address.is_link_local() || address.is_multicast();
        prop_assert!(!(is_special && accepts(address.into())));
    }

    #[test]
    fn the_next_hop_reads_the_request_that_was_checked(
        host in prop_oneof![HOSTLIKE, "[a-c]{1,3}(:8[01])?"],
        path in "[/?#@:a%]{0,6}",
        headers in r"((Host|hOST|Content-Length|Transfer-Encoding|Connection|X): ?(chunked|[0-9]{1,2}|b|\r| )\r?\n){0,3}",
    ) {
        let head = format!("PUT http://{host}{path} HTTP/1.1\r\n{headers}\r\n");
        if let Ok(checked) = Request::parse(head.as_bytes()) {
            let sent = checked.plain.as_ref().unwrap().head(Some(""));
            prop_assert_eq!(&http::read_head(&mut &sent[..]).unwrap(), &sent);
            prop_assert_eq!(String::from_utf8_lossy(&sent).to_lowercase().matches("\nhost:").count(), 1);
            prop_assert_eq!(Request::parse(&sent), Ok(checked));
        }
    }

    #[test]
    fn damaged_heads_give_printable_errors(place in 0..48usize, bytes in prop::collection::vec(any::<u8>(), 0..4)) {
        let damaged = |head: &[u8]| [&head[..place], &bytes, &head[place..]].concat();
        if let Err(why) = Request::parse(&damaged(b"GET http://example.test:80/a HTTP/1.1\r\nA: bcdefg\r\n\r\n")) {
            prop_assert!(!why.contains(char::is_control), "{:?}", why);
        }
        if let Ok(response) = Response::read(&mut &damaged(b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nA: bcdefg\r\n\r\n")[..]) {
            prop_assert!(response.head.ends_with(b"Connection: close\r\n\r\n"));
        }
    }
}
