//! A socket, with or without TLS, that one thread reads while another writes.
//!
//! rustls has one state for both directions. It is locked only to decrypt or encrypt, never while
//! the socket blocks, so a peer that does not read cannot hold up what it sends.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use orka_host::sync::lock;
use rustls::Connection;
use rustls::crypto::CryptoProvider;

/// The names in ALPN of what the broker speaks, the better one first.
pub(crate) const HTTP_1: [&[u8]; 2] = [b"http/1.1", b"http/1.0"];

pub(crate) const BUFFER_BYTES: usize = 128 * 1024;

pub(crate) fn provider() -> Arc<CryptoProvider> {
    #[allow(
        deprecated,
        reason = "it has no post-quantum key exchange, but AWS-LC is a far larger build"
    )]
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(512 * 1024)
}

pub(crate) struct Stream<'a> {
    socket: &'a TcpStream,
    tls: Option<Mutex<Connection>>,
    /// The peer has closed the socket without ending TLS, so the end of its data may be missing.
    is_cut_short: AtomicBool,
}

impl<'a> Stream<'a> {
    pub(crate) fn plain(socket: &'a TcpStream) -> Self {
        Self {
            socket,
            tls: None,
            is_cut_short: AtomicBool::new(false),
        }
    }

    /// Completes the handshake.
    pub(crate) fn secure(mut socket: &'a TcpStream, mut tls: Connection) -> io::Result<Self> {
        while tls.is_handshaking() {
            tls.complete_io(&mut socket)?;
        }
        tls.set_buffer_limit(None);
        Ok(Self {
            tls: Some(Mutex::new(tls)),
            ..Self::plain(socket)
        })
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.tls.is_none()
    }

    fn tls(&self) -> Option<MutexGuard<'_, Connection>> {
        self.tls.as_ref().map(lock)
    }

    pub(crate) fn reader(&self) -> Reader<'_> {
        let capacity = if self.is_plain() { 0 } else { BUFFER_BYTES };
        Reader {
            stream: self,
            records: BufReader::with_capacity(capacity, self.socket),
        }
    }

    pub(crate) fn writer(&self) -> Writer<'_> {
        Writer {
            stream: self,
            records: Vec::new(),
        }
    }

    /// Ends what is sent, in the way that `source` has ended.
    pub(crate) fn finish_like(&self, source: &Self) {
        if !source.is_cut_short.load(Ordering::Relaxed) {
            if let Some(mut tls) = self.tls() {
                tls.send_close_notify();
            }
            let _ = self.writer().write(&[]);
        }
        self.shut_down(Shutdown::Write);
    }

    /// This also wakes a thread that waits on the socket.
    pub(crate) fn shut_down(&self, how: Shutdown) {
        let _ = self.socket.shutdown(how);
    }
}

pub(crate) struct Reader<'a> {
    stream: &'a Stream<'a>,
    records: BufReader<&'a TcpStream>,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        loop {
            let Some(mut tls) = self.stream.tls() else {
                return self.records.read(buffer);
            };
            loop {
                match tls.reader().read(&mut buffer[filled..]) {
                    // The buffer is full, or the peer has ended TLS.
                    Ok(0) => return Ok(filled),
                    Ok(count) => filled += count,
                    Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                    Err(_) if self.records.buffer().is_empty() => break,
                    Err(_) => {
                        let taken = tls.read_tls(&mut self.records.buffer())?;
                        self.records.consume(taken);
                        tls.process_new_packets().map_err(io::Error::other)?;
                    }
                }
            }
            drop(tls);
            if filled > 0 {
                return Ok(filled);
            }
            if self.records.fill_buf()?.is_empty() {
                self.stream.is_cut_short.store(true, Ordering::Relaxed);
                return Ok(0);
            }
        }
    }
}

pub(crate) struct Writer<'a> {
    stream: &'a Stream<'a>,
    records: Vec<u8>,
}

impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut socket = self.stream.socket;
        let Some(mut tls) = self.stream.tls() else {
            return socket.write(bytes);
        };
        tls.writer().write_all(bytes)?;
        self.records.clear();
        while tls.wants_write() {
            tls.write_tls(&mut self.records)?;
        }
        drop(tls);
        socket.write_all(&self.records).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
