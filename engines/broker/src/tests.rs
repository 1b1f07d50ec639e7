//! Property tests of the parsers: whatever comes, and however it is cut, no secret goes astray.

use std::io::{self, Read, Write};
use std::sync::mpsc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use memchr::memmem;
use orka_policy::secrets::{Injection, Scope, SecretRule, SecretValue};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::blank::{Blanker, Patterns};
use crate::body::{Framing, Relay};
use crate::exchange::{Exchange, Pending};
use crate::keystore;
use crate::request::Expectation;

const VALUE: &str = "hunter2-0123456789";

/// Gives at most `step` bytes at a time.
struct Trickle<'a> {
    rest: &'a [u8],
    step: usize,
}

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(self.step);
        self.rest.read(&mut buffer[..most])
    }
}

fn rule(injection: Injection) -> SecretRule {
    SecretRule {
        label: "TOKEN".into(),
        scope: Scope::parse("site.test/own").unwrap(),
        injection,
        value: SecretValue::new(VALUE).unwrap(),
    }
}

/// What `pass` makes of `input`, up to its first error.
fn through(
    input: &[u8],
    step: usize,
    rules: &[SecretRule],
    pass: impl FnOnce(&Exchange<'_>, &mut Relay<Trickle<'_>, &mut Vec<u8>>) -> io::Result<()>,
) -> Vec<u8> {
    let exchange = Exchange {
        target: &rules[0].scope.target(),
        rules,
        patterns: &Patterns::of([VALUE.as_bytes()]),
        is_plain: false,
        notify: &drop,
    };
    let mut output = Vec::new();
    let _ = pass(
        &exchange,
        &mut Relay::new(Trickle { rest: input, step }, &mut output),
    );
    output
}

fn to_server(input: &[u8], step: usize, rules: &[SecretRule]) -> String {
    let (announce, _pending) = mpsc::channel();
    let (refuse_upgrade, upgrades) = mpsc::channel();
    (0..8).for_each(|_| refuse_upgrade.send(false).unwrap());
    drop(refuse_upgrade);
    let output = through(input, step, rules, |exchange, relay| {
        exchange.pass_requests(relay, &announce, &upgrades)
    });
    let ascii = output
        .into_iter()
        .map(|byte| if byte.is_ascii() { byte } else { b'?' });
    ascii.map(char::from).collect()
}

fn to_command(input: &[u8], step: usize) -> Vec<u8> {
    let (announce, pending) = mpsc::channel();
    let expectation = Expectation {
        is_head: false,
        is_websocket: true,
        takes_chunks: true,
        takes_gzip: true,
    };
    (0..4).for_each(|_| announce.send(Pending::Response(expectation)).unwrap());
    let rules = [rule(Injection::Placeholder("HOLDER".into()))];
    through(input, step, &rules, |exchange, relay| {
        exchange.pass_responses(relay, &pending, &mpsc::channel().0)
    })
}

/// One of `seeds`, with a few of `words` or random bytes put in, or put in the place of some bytes.
fn mutated(seeds: Vec<Vec<u8>>, words: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let word = select(Vec::from_iter(words.split('|').map(Vec::from)));
    let change = (
        any::<usize>(),
        0..4_usize,
        prop_oneof![word, vec(any::<u8>(), 0..3)],
    );
    (select(seeds), vec(change, 0..4)).prop_map(|(mut text, changes)| {
        for (place, removed, added) in changes {
            let start = place % (text.len() + 1);
            text.splice(start..text.len().min(start + removed), added);
        }
        text
    })
}

fn requests() -> impl Strategy<Value = Vec<u8>> {
    let own = "POST /own/a HTTP/1.1\r\nHost: site.test\r\nKey: HOLDER\r\n";
    let other = "GET /other HTTP/1.1\r\nHost: other.test\r\nKey: HOLDER\r\n\r\n";
    let seeds = [
        format!("{own}Content-Length: 6\r\n\r\nHOLDER{other}"),
        format!(
            "{own}Transfer-Encoding: chunked\r\n\r\n6;a\r\nHOLDER\r\n0\r\nKey: HOLDER\r\n\r\n{other}"
        ),
        format!("{own}Upgrade: websocket\r\n\r\n{other}{own}\r\n"),
    ];
    let words = "\r\n|\n|\r| |:|/..|%2e|HOLDER|@other.test|\r\nHost: other.test|\r\nContent-Length: 2|https://other.test";
    mutated(seeds.map(Vec::from).into(), words)
}

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn responses() -> impl Strategy<Value = Vec<u8>> {
    let (start, end) = VALUE.split_at(9);
    let seeds = vec![
        format!("HTTP/1.1 100 {VALUE}\r\n\r\nHTTP/1.1 200 OK\r\nKey: {VALUE}\r\nContent-Length: 18\r\n\r\n{VALUE}").into(),
        format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\n{start}\r\n9\r\n{end}\r\n0\r\nKey: {VALUE}\r\n\r\n").into(),
        [b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n", &gzip(VALUE.as_bytes())[..]].concat(),
        [b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n\r\n\x01\x09", start.as_bytes(), b"\x89\x12", VALUE.as_bytes(), b"\x80\x09", end.as_bytes()].concat(),
    ];
    mutated(
        seeds,
        "\r\n|\n| |:|0|ffffffffffffffff|\x7e|\x7f|\r\nContent-Length: 2|\r\nContent-Encoding: deflate",
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// The server's own reading of what it gets is done here by httparse alone.
    #[test]
    fn the_value_is_only_in_headers_for_its_own_host_and_path(input in requests(), step in 1..200_usize) {
        let output = to_server(&input, step, &[rule(Injection::Placeholder("HOLDER".into()))]);
        let (mut rest, mut in_headers) = (Relay::new(output.as_bytes(), io::sink()), 0);
        while let Ok(head) = orka_native::egress::http::read_head(&mut rest) {
            let mut headers = [httparse::EMPTY_HEADER; 32];
            let mut request = httparse::Request::new(&mut headers);
            prop_assert!(request.parse(&head).is_ok_and(|status| status.is_complete()), "{output}");
            let values = |name| crate::body::items(request.headers, name);
            let count = memmem::find_iter(&head, VALUE).count();
            if count > 0 {
                let (path, host) = (request.path.unwrap(), values("host").concat());
                prop_assert!(path.starts_with("/own") && !path.contains("/../") && !path.contains(VALUE), "{output}");
                prop_assert!(host.trim_end_matches('.') == "site.test", "{output}");
            }
            in_headers += count;
            let length = values("content-length").first().map_or(0, |length| length.parse().unwrap());
            let framing = if values("transfer-encoding").is_empty() { Framing::Length(length) } else { Framing::Chunked };
            let _ = rest.read_body(framing, |_, _| Ok(()));
        }
        prop_assert_eq!(in_headers, output.matches(VALUE).count(), "{}", output);
    }

    #[test]
    fn no_response_shows_the_value(input in responses(), step in 1..200_usize) {
        let output = to_command(&input, step);
        prop_assert!(memmem::find(&output, VALUE.as_bytes()).is_none(), "{}", output.escape_ascii());
    }

    #[test]
    fn blanking_does_not_depend_on_where_the_text_is_cut(values in vec("[ab]{2,9}", 1..3), pieces in vec("[ab\n]{0,7}", 0..9)) {
        let patterns = Patterns::of(values.iter().map(String::as_bytes));
        let (mut blanker, mut output) = (Blanker::new(&patterns), Vec::new());
        for piece in &pieces {
            blanker.push(piece.as_bytes(), false, |blanked| output.write_all(blanked)).unwrap();
            prop_assert!(!piece.ends_with('\n') || blanker.held_bytes() == 0);
        }
        blanker.push(&[], true, |blanked| output.write_all(blanked)).unwrap();
        prop_assert_eq!(output, patterns.blanked(pieces.concat().as_bytes()));
    }

    #[test]
    fn base64_is_blanked_at_any_offset(before in ".{0,5}", after in ".{0,5}") {
        let encoded = BASE64_STANDARD.encode(format!("{before}{VALUE}{after}"));
        let blanked = Patterns::of([VALUE.as_bytes()]).blanked(encoded.as_bytes());
        prop_assert!(blanked.iter().filter(|&&byte| byte == b'*').count() >= VALUE.len() * 8 / 6 - 1);
    }

    #[test]
    fn a_damaged_java_store_gives_only_whole_certificates(store in mutated(vec![java_store().1], "\x30|\x7f")) {
        let length = java_store().0.len();
        prop_assert!(keystore::certificates(&store).iter().all(|found| found.len().abs_diff(length) < 16));
    }
}

fn java_store() -> (Vec<u8>, Vec<u8>) {
    static CERTIFICATE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
        let hosts = [Scope::parse("site.test").unwrap().host];
        crate::authority::Identity::new(&hosts)
            .unwrap()
            .authority
            .to_vec()
    });
    (
        CERTIFICATE.clone(),
        keystore::write(&[&CERTIFICATE, &CERTIFICATE]),
    )
}

#[test]
fn a_java_store_reads_back() {
    let (certificate, store) = java_store();
    assert_eq!(keystore::certificates(&store), [&certificate; 2]);
}

#[test]
fn what_is_held_back_does_not_tell_a_good_guess_from_a_bad_one() {
    let patterns = Patterns::of([VALUE.as_bytes()]);
    let held = ["hunter2-0", "hunter2-x"].map(|guess| {
        let mut blanker = Blanker::new(&patterns);
        blanker.push(guess.as_bytes(), false, |_| Ok(())).unwrap();
        blanker.held_bytes()
    });
    assert_eq!(held, [9, 9]);
}

#[test]
fn a_rule_sets_its_header_in_place_of_the_commands() {
    let header = Injection::Header {
        name: "Authorization".into(),
        prefix: "Bearer ".into(),
    };
    let rules = [rule(Injection::Basic { user: "me".into() }), rule(header)];
    let request = b"GET /own HTTP/1.1\r\nHost: site.test\r\nauthorization: mine\r\n\r\n";
    let login = BASE64_STANDARD.encode(format!("me:{VALUE}"));
    for (rules, value) in [
        (&rules[..], format!("Basic {login}")),
        (&rules[1..], format!("Bearer {VALUE}")),
    ] {
        let expected = format!(
            "GET /own HTTP/1.1\r\nHost: site.test\r\nAuthorization: {value}\r\nAccept-Encoding: identity\r\n\r\n"
        );
        assert_eq!(to_server(request, 100, rules), expected);
    }
}

#[test]
fn a_large_compressed_body_arrives_whole() {
    let text = b"0123456789".repeat(100_000);
    let head = b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n";
    let output = to_command(&[head, &gzip(&text)[..]].concat(), usize::MAX);
    assert!(output == [b"HTTP/1.0 200 OK\r\nConnection: close\r\n\r\n", &text[..]].concat());
}
