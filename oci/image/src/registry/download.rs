//! Downloads a response's body, and resumes it if the connection breaks.

use std::io::{self, Read};
use std::time::Duration;

use orka_host::describe;
use ureq::BodyReader;
use ureq::http::StatusCode;

use super::Registry;
use crate::error::{Result, refuse};

pub struct Download<'a, 'b> {
    registry: &'a Registry<'b>,
    path: String,
    /// The first reply's `Content-Type`, or empty.
    pub content_type: String,
    body: BodyReader<'static>,
    offset: u64,
    /// The bytes to skip at the start of `body`, if the server ignored our range and started again.
    repeated: u64,
    /// The number of retries since the last new byte arrived.
    retries: u32,
}

impl<'a, 'b> Download<'a, 'b> {
    pub fn start(registry: &'a Registry<'b>, path: &str) -> Result<Self> {
        let reply = registry.get(path, 0)?;
        Ok(Self {
            registry,
            path: path.to_owned(),
            content_type: reply.header("content-type").unwrap_or_default().to_owned(),
            body: reply.response.into_body().into_reader(),
            offset: 0,
            repeated: 0,
            retries: 0,
        })
    }

    fn resume(&mut self, cause: &io::Error) -> Result<()> {
        let cause = format!("the download broke off: {}", describe(cause));
        if !self
            .registry
            .client
            .pause(self.retries, Duration::ZERO, &cause)
        {
            refuse!("{cause}");
        }
        self.retries += 1;
        let reply = self.registry.get(&self.path, self.offset)?;
        let is_partial = reply.status() == StatusCode::PARTIAL_CONTENT;
        self.repeated = if is_partial { 0 } else { self.offset };
        self.body = reply.response.into_body().into_reader();
        Ok(())
    }

    fn read_new(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        io::copy(&mut self.body.by_ref().take(self.repeated), &mut io::sink())?;
        self.repeated = 0;
        self.body.read(buffer)
    }
}

impl Read for Download<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.read_new(buffer) {
                Ok(count) => {
                    (self.offset, self.retries) = (self.offset + count as u64, 0);
                    return Ok(count);
                }
                Err(cause) => self.resume(&cause).map_err(io::Error::other)?,
            }
        }
    }
}
