//! Requests, with redirects and retries.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use orka_host::user_file::read_to_limit;
use orka_host::{Printable, describe};
use serde::de::DeserializeOwned;
use ureq::http::{self, Response, StatusCode};
use ureq::{Agent, Body};

use super::routes::Route;
use super::url::Url;
use super::warnings::Warnings;
use super::{tls, transport};
use crate::Progress;
use crate::error::{Error, Result};

const MOST_REDIRECTS: usize = 10;
const RETRIES: u32 = 4;
/// The pause before a retry doubles each time.
const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// The largest body that is read for a token or an error.
const SMALL_BODY_BYTES: u64 = 1 << 20;

pub struct Client<'a> {
    /// One agent for each combination of HTTPS and loopback, made at its first use.
    agents: Mutex<[[Option<Agent>; 2]; 2]>,
    /// Its name, under which its certificates are kept.
    registry: String,
    registry_is_loopback: bool,
    /// Whether the user allows it plain HTTP and any certificate.
    is_insecure: bool,
    /// Before the first answer, a failed connection is not retried: the host is more likely
    /// mistyped than down.
    has_been_answered: AtomicBool,
    warnings: Mutex<Warnings>,
    progress: &'a dyn Progress,
}

pub struct Request<'a> {
    pub url: &'a Url,
    pub headers: &'a [(&'static str, String)],
    /// Sent only to the origin of `url`, and not to another that it redirects to.
    pub authorization: Option<&'a str>,
    /// Makes it a POST, which follows no redirect.
    pub form: Option<&'a str>,
}

pub struct Reply {
    pub response: Response<Body>,
    origin: String,
    /// Whether a redirect has led away from the origin that was asked.
    pub is_from_elsewhere: bool,
}

/// Why an exchange failed.
enum ExchangeError {
    Transient(Error),
    Certificate(Error),
    Permanent(Error),
}

impl Reply {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    pub fn summary(&self) -> String {
        format!("{} answers {}", self.origin, self.status())
    }

    pub fn json<T: DeserializeOwned>(self) -> Option<T> {
        let body = self.response.into_body().into_reader();
        serde_json::from_slice(&read_to_limit(body, 0, SMALL_BODY_BYTES).ok()?).ok()
    }
}

impl<'a> Client<'a> {
    /// Returns a client and the address of the registry's API. That can be plain HTTP only on
    /// loopback, or for an insecure route.
    pub fn connect(
        route: &Route,
        authority: &str,
        progress: &'a dyn Progress,
    ) -> Result<(Self, Url)> {
        let secure = Url::parse(&format!("https://{authority}/v2/"))?;
        let client = Self {
            agents: Mutex::default(),
            registry: route.remote.registry.clone(),
            is_insecure: route.is_insecure,
            registry_is_loopback: secure.is_loopback(),
            has_been_answered: AtomicBool::new(false),
            warnings: Mutex::default(),
            progress,
        };
        if !client.registry_is_loopback && !client.is_insecure {
            return Ok((client, secure));
        }
        let plain = Url::parse(&format!("http://{authority}/v2/"))?;
        let probe = |url| {
            let request = Request {
                url,
                headers: &[],
                authorization: None,
                form: None,
            };
            client.exchange(&request, url, None)
        };
        // A TLS server answers plain HTTP with this status, or with no HTTP at all.
        let answers_tls = || matches!(probe(&secure), Ok(_) | Err(ExchangeError::Certificate(_)));
        let speaks_tls = match client.registry_is_loopback.then(|| probe(&plain)) {
            Some(Ok(response)) => response.status() == StatusCode::BAD_REQUEST,
            _ => answers_tls(),
        };
        Ok((client, if speaks_tls { secure } else { plain }))
    }

    /// Sends a request, and retries after a transient failure. The reply can have any status.
    pub fn send(&self, request: &Request<'_>) -> Result<Reply> {
        let mut retry = 0;
        loop {
            match self.follow(request) {
                Ok(reply) => {
                    let is_transient =
                        matches!(reply.status().as_u16(), 408 | 429 | 500 | 502..=504);
                    let asked = reply
                        .header("retry-after")
                        .and_then(|text| text.parse().ok());
                    let asked = Duration::from_secs(asked.unwrap_or(0));
                    if !is_transient || !self.pause(retry, asked, &reply.summary()) {
                        return Ok(reply);
                    }
                }
                Err(ExchangeError::Transient(error))
                    if self.pause(retry, Duration::ZERO, &error.to_string()) => {}
                Err(
                    ExchangeError::Transient(error)
                    | ExchangeError::Certificate(error)
                    | ExchangeError::Permanent(error),
                ) => {
                    return Err(error);
                }
            }
            retry += 1;
        }
    }

    /// Waits for `at_least` or longer and returns true, or returns false if there is to be no
    /// retry.
    pub fn pause(&self, retry: u32, at_least: Duration, cause: &str) -> bool {
        if retry >= RETRIES || at_least > LONGEST_DELAY {
            return false;
        }
        let delay = at_least.max(FIRST_DELAY * (1 << retry));
        self.progress
            .note(&format!("{cause}; trying again in {delay:?}"));
        std::thread::sleep(delay);
        true
    }

    fn follow(&self, request: &Request<'_>) -> Result<Reply, ExchangeError> {
        let (mut url, mut is_from_elsewhere) = (request.url.clone(), false);
        for _ in 0..=MOST_REDIRECTS {
            is_from_elsewhere |= url.origin() != request.url.origin();
            let authorization = request.authorization.filter(|_| !is_from_elsewhere);
            let response = self.exchange(request, &url, authorization)?;
            let reply = Reply {
                response,
                origin: url.origin(),
                is_from_elsewhere,
            };
            self.pass_on_warnings(&reply);
            let is_redirect = matches!(reply.status().as_u16(), 301..=303 | 307 | 308);
            match reply
                .header("location")
                .filter(|_| is_redirect && request.form.is_none())
            {
                Some(location) => url = url.join(location).map_err(ExchangeError::Permanent)?,
                None => return Ok(reply),
            }
        }
        let words = format!(
            "{} redirects more than {MOST_REDIRECTS} times",
            request.url.origin()
        );
        Err(ExchangeError::Permanent(Error::new(words)))
    }

    fn pass_on_warnings(&self, reply: &Reply) {
        let mut warnings = self.warnings.lock().expect("a panic ends the pull");
        for text in warnings.add(reply.response.headers()) {
            self.progress
                .note(&format!("{} warns: {}", reply.origin, Printable(text)));
        }
    }

    fn exchange(
        &self,
        request: &Request<'_>,
        url: &Url,
        authorization: Option<&str>,
    ) -> Result<Response<Body>, ExchangeError> {
        let agent = self.agent(url).map_err(ExchangeError::Permanent)?;
        let mut message = http::Request::builder().uri(url.uri());
        let headers = request
            .headers
            .iter()
            .map(|(name, value)| (*name, value.as_str()));
        for (name, value) in headers.chain(authorization.map(|value| ("authorization", value))) {
            message = message.header(name, value);
        }
        let run = || match request.form {
            Some(form) => {
                let message = message.header("content-type", "application/x-www-form-urlencoded");
                agent.run(message.method("POST").body(form)?)
            }
            None => agent.run(message.body(())?),
        };
        let response = run().map_err(|error| self.fault(url, &agent, error))?;
        self.has_been_answered.store(true, Ordering::Relaxed);
        Ok(response)
    }

    fn agent(&self, url: &Url) -> Result<Agent> {
        url.check(self.registry_is_loopback, self.is_insecure)?;
        let mut agents = self.agents.lock().expect("a panic ends the pull");
        let (is_secure, is_loopback) = (url.is_secure(), url.is_loopback());
        match &mut agents[usize::from(is_secure)][usize::from(is_loopback)] {
            Some(agent) => Ok(agent.clone()),
            empty => {
                let settings = is_secure.then(|| tls::settings(&self.registry, self.is_insecure));
                Ok(empty
                    .insert(transport::agent(settings.transpose()?, is_loopback)?)
                    .clone())
            }
        }
    }

    fn fault(&self, url: &Url, agent: &Agent, error: ureq::Error) -> ExchangeError {
        let proxy = agent
            .config()
            .proxy()
            .filter(|proxy| !proxy.is_no_proxy(url.uri()));
        let route =
            proxy.map(|proxy| format!(" through the proxy {}:{}", proxy.host(), proxy.port()));
        let worded = |cause: &str| {
            Error::new(format_args!(
                "cannot reach {}{}: {cause}",
                url.origin(),
                route.as_deref().unwrap_or("")
            ))
        };
        let unless_first = |error| match self.has_been_answered.load(Ordering::Relaxed) {
            true => ExchangeError::Transient(error),
            false => ExchangeError::Permanent(error),
        };
        let tls = match &error {
            ureq::Error::Rustls(tls) => Some(tls),
            ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
            _ => None,
        };
        match (tls, &error) {
            (Some(tls @ rustls::Error::InvalidCertificate(_)), _) => {
                ExchangeError::Certificate(worded(&format!(
                    "{tls}; to trust it, put the certificate or its authority's in ~/.config/containers/certs.d/{}/ca.crt, or name it in SSL_CERT_FILE",
                    self.registry
                )))
            }
            (Some(tls), _) => ExchangeError::Permanent(worded(&format!(
                "TLS failed ({tls}), and plain HTTP is only for loopback, or with insecure = true in registries.conf"
            ))),
            (_, ureq::Error::HostNotFound) => unless_first(worded("the host name is not known")),
            (_, ureq::Error::Io(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                unless_first(worded(&describe(error)))
            }
            (_, ureq::Error::Io(error)) => ExchangeError::Transient(worded(&describe(error))),
            (_, ureq::Error::Timeout(_)) => {
                ExchangeError::Transient(worded("it does not answer in time"))
            }
            // ureq's message would quote the address, whose query may be a secret.
            (_, ureq::Error::BadUri(_)) => {
                ExchangeError::Permanent(worded("the address is not valid"))
            }
            (_, other) => unless_first(worded(&other.to_string())),
        }
    }
}
