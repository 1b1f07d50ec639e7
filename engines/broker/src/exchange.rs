//! The requests and responses of one connection, with a thread for each direction.
//!
//! The command's connection and the server's belong together: when either ends, so does the other.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use orka_native::egress::http;
use orka_policy::network::Target;
use orka_policy::secrets::SecretRule;

use crate::blank::Patterns;
use crate::body::{Framing, Relay};
use crate::request::{Expectation, Request};
use crate::response::{Next, Response};
use crate::stream::{self, Stream};
use crate::websocket;

/// How long a server may go on once the command has finished sending.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(600);

/// What the thread that reads requests tells the one that reads responses.
pub(crate) enum Pending {
    Response(Expectation),
    /// The request was not passed on, for this reason.
    Refusal(String),
}

pub(crate) struct Exchange<'a> {
    pub(crate) target: &'a Target,
    /// Those for the target.
    pub(crate) rules: &'a [SecretRule],
    pub(crate) patterns: &'a Patterns,
    pub(crate) is_plain: bool,
    pub(crate) notify: &'a (dyn Fn(String) + Sync),
}

impl Exchange<'_> {
    pub(crate) fn run(&self, inside: &Stream<'_>, server: &Stream<'_>) -> io::Result<()> {
        let (announce, pending) = mpsc::channel();
        let (tell_upgrade, upgrades) = mpsc::channel();
        join(
            inside,
            server,
            move |relay| self.pass_requests(relay, &announce, &upgrades),
            move |relay| self.pass_responses(relay, &pending, &tell_upgrade),
        )
    }

    pub(crate) fn pass_requests(
        &self,
        relay: &mut Relay<impl Read, impl Write>,
        announce: &Sender<Pending>,
        upgrades: &Receiver<bool>,
    ) -> io::Result<()> {
        while !relay.has_ended()? {
            let head = http::read_request_head(relay).map_err(|error| error.to_string());
            let request =
                match head.and_then(|head| Request::rewrite(&head, self.rules, self.is_plain)) {
                    Ok(request) => request,
                    Err(why) => {
                        let _ = announce.send(Pending::Refusal(why));
                        return Err(io::ErrorKind::InvalidData.into());
                    }
                };
            if let Some(SecretRule { label, scope, .. }) = request.withheld {
                (self.notify)(format!(
                    "a request to {} went with the placeholder of {label}, whose value is only for {scope}",
                    self.target
                ));
            }
            let _ = announce.send(Pending::Response(request.expectation));
            relay.output.write_all(&request.head)?;
            let framing = request.framing;
            let trailer = relay.read_body(framing, |piece, to| framing.write_piece(piece, to))?;
            framing.write_end(&trailer, &mut relay.output)?;
            if request.expectation.is_websocket {
                // Until the server has agreed, what follows is still HTTP, and must be checked.
                relay.output.flush()?;
                if upgrades.recv().map_err(io::Error::other)? {
                    return copy(relay);
                }
            }
        }
        Ok(())
    }

    pub(crate) fn pass_responses(
        &self,
        relay: &mut Relay<impl Read, impl Write>,
        pending: &Receiver<Pending>,
        tell_upgrade: &Sender<bool>,
    ) -> io::Result<()> {
        loop {
            let has_ended = relay.has_ended();
            let expectation = match (pending.try_recv(), has_ended) {
                (Ok(Pending::Refusal(why)), _) => {
                    let text = format!("a request to {} cannot be passed on: {why}", self.target);
                    return self.refuse(400, text, &mut relay.output);
                }
                (Ok(Pending::Response(expectation)), Ok(false)) => expectation,
                // Some servers say 408 before they close an idle connection.
                (_, has_ended) => return has_ended.map(drop),
            };
            let next = self.pass_response(relay, expectation);
            self.tell_of_blanking();
            let next = next?;
            if expectation.is_websocket {
                let _ = tell_upgrade.send(next == Next::WebSocket);
            }
            match next {
                Next::WebSocket => {
                    let outcome = websocket::pass_on(relay, self.patterns);
                    self.tell_of_blanking();
                    return outcome;
                }
                Next::Close => return Ok(()),
                Next::SameRequest | Next::NewRequest => {}
            }
        }
    }

    /// With the informational ones before it.
    fn pass_response(
        &self,
        relay: &mut Relay<impl Read, impl Write>,
        expectation: Expectation,
    ) -> io::Result<Next> {
        loop {
            let head = http::read_head(relay)?;
            let response = match Response::parse(&head, expectation, self.patterns) {
                Ok(response) => response,
                Err(why) => {
                    let text = format!("a response of {} cannot be passed on: {why}", self.target);
                    return self
                        .refuse(502, text, &mut relay.output)
                        .map(|()| Next::Close);
                }
            };
            if response.is_unpacked() && !expectation.takes_gzip {
                let target = self.target;
                (self.notify)(format!(
                    "{target} sent a compressed response unasked; the command got it unpacked"
                ));
            }
            let next = response.next;
            response.pass_on(relay, self.patterns)?;
            if next != Next::SameRequest {
                return Ok(next);
            }
        }
    }

    fn tell_of_blanking(&self) {
        if self.patterns.take_has_matched() {
            let target = self.target;
            (self.notify)(format!(
                "a response of {target} held a secret; the command got stars in its place"
            ));
        }
    }

    /// Tells the user and the command.
    pub(crate) fn refuse(&self, status: u16, text: String, to: &mut impl Write) -> io::Result<()> {
        let response = http::own_response(status, &text);
        (self.notify)(text);
        to.write_all(response.as_bytes())
    }
}

type StreamRelay<'a> = Relay<stream::Reader<'a>, stream::Writer<'a>>;

/// Passes on all that comes, as it is.
pub(crate) fn copy(relay: &mut Relay<impl Read, impl Write>) -> io::Result<()> {
    relay
        .read_body(Framing::UntilClose, |piece, to| to.write_all(piece))
        .map(drop)
}

/// Runs both directions until the inward one has ended, and returns its outcome.
pub(crate) fn join<'a>(
    inside: &'a Stream<'a>,
    server: &'a Stream<'a>,
    outward: impl FnOnce(&mut StreamRelay<'a>) -> io::Result<()> + Send,
    inward: impl FnOnce(&mut StreamRelay<'a>) -> io::Result<()>,
) -> io::Result<()> {
    let (is_running, has_ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        stream::thread().spawn_scoped(scope, move || {
            let mut relay = Relay::new(inside.reader(), server.writer());
            let outcome = outward(&mut relay).and_then(|()| relay.output.flush());
            match outcome {
                Ok(()) => server.finish_like(inside),
                // The server has stopped reading, as it may after an early answer, which still has to be passed on.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {
                    server.shut_down(Shutdown::Write)
                }
                Err(_) => return server.shut_down(Shutdown::Both),
            }
            let _ = has_ended.recv_timeout(HALF_CLOSED_TIMEOUT);
            server.shut_down(Shutdown::Both);
        })?;
        let mut relay = Relay::new(server.reader(), inside.writer());
        let outcome = inward(&mut relay).and_then(|()| relay.output.flush());
        drop(relay);
        if outcome.is_ok() {
            inside.finish_like(server);
        }
        server.shut_down(Shutdown::Both);
        inside.shut_down(Shutdown::Read);
        drop(is_running);
        outcome
    })
}
