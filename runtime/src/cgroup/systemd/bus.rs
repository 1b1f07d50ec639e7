//! A blocking connection to one systemd manager, through a message bus or its own socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::io::Errno;
use rustix::net::SendFlags;

use super::wire::{self, Message, Target, Value};
use crate::cgroup::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(30);

const BUS: Target = Target {
    service: "org.freedesktop.DBus",
    path: "/org/freedesktop/DBus",
    interface: "org.freedesktop.DBus",
};
const MANAGER: Target = Target {
    service: "org.freedesktop.systemd1",
    path: "/org/freedesktop/systemd1",
    interface: "org.freedesktop.systemd1.Manager",
};
const PROPERTIES: Target = Target {
    interface: "org.freedesktop.DBus.Properties",
    ..MANAGER
};

#[derive(Debug)]
pub(super) struct Manager {
    socket: PathBuf,
    stream: BufReader<UnixStream>,
    serial: u32,
}

impl Manager {
    pub fn connect(socket: &Path) -> Result<Self> {
        let stream = UnixStream::connect(socket).map_err(|error| broken(socket, &error))?;
        // The peer has no pid in a namespace below its own, where ours would name strangers.
        if getsockopt(&stream, PeerCredentials).is_ok_and(|peer| peer.pid() == 0) {
            let remedy = "it runs in another PID namespace";
            return Err(Error::refused("use systemd", remedy).at(socket));
        }
        let mut manager = Self {
            socket: socket.to_owned(),
            stream: BufReader::new(stream),
            serial: 0,
        };
        (manager.authenticate()).map_err(|error| broken(socket, &error))?;
        if manager.is_on_bus() {
            manager.send(BUS, "Hello", &[])?;
        }
        Ok(manager)
    }

    fn is_on_bus(&self) -> bool {
        !self.socket.ends_with("systemd/private")
    }

    /// Claims no uid, so the peer takes the one that the kernel tells it. In a user namespace
    /// that is not the one we see.
    fn authenticate(&mut self) -> io::Result<()> {
        self.stream.get_ref().set_read_timeout(Some(TIMEOUT))?;
        self.stream.get_ref().set_write_timeout(Some(TIMEOUT))?;
        self.write(b"\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n")?;
        for expected in ["DATA", "OK "] {
            let mut line = String::new();
            (&mut self.stream).take(512).read_line(&mut line)?;
            if !line.starts_with(expected) {
                return Err(Errno::ACCESS.into());
            }
        }
        Ok(())
    }

    fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let send = || rustix::net::send(self.stream.get_ref(), bytes, SendFlags::NOSIGNAL);
            bytes = &bytes[rustix::io::retry_on_intr(send)?..];
        }
        Ok(())
    }

    fn send(&mut self, target: Target, method: &str, values: &[Value]) -> Result<()> {
        self.serial += 1;
        self.write(&wire::encode_call(self.serial, target, method, values))
            .map_err(|error| broken(&self.socket, &error))
    }

    fn receive(&mut self) -> Result<Message> {
        let mut read = || -> io::Result<Message> {
            let mut bytes = vec![0; wire::PREAMBLE];
            self.stream.read_exact(&mut bytes)?;
            bytes.resize(Message::length(&bytes).ok_or(Errno::PROTO)?, 0);
            self.stream.read_exact(&mut bytes[wire::PREAMBLE..])?;
            Ok(Message::decode(&bytes).ok_or(Errno::PROTO)?)
        };
        read().map_err(|error| broken(&self.socket, &error))
    }

    /// systemd answers a call before it signals anything that the call caused, so what comes
    /// before the answer can be dropped.
    fn request(&mut self, target: Target, method: &str, values: &[Value]) -> Result<Message> {
        self.send(target, method, values)?;
        let reply = loop {
            let message = self.receive()?;
            if message.reply_serial == Some(self.serial) {
                break message;
            }
        };
        if reply.kind != wire::ERROR {
            return Ok(reply);
        }
        let text = reply.texts.first().unwrap_or(&reply.name);
        let mut error = Error::refused(format!("call systemd's {method}"), text);
        error.errno = match reply.name.rsplit('.').next() {
            Some("NoSuchUnit") => Some(Errno::NOENT),
            Some("UnitExists") => Some(Errno::EXIST),
            _ => None,
        };
        Err(error)
    }

    pub fn call(&mut self, method: &str, values: &[Value]) -> Result<()> {
        self.request(MANAGER, method, values).map(drop)
    }

    /// Calls a method that queues a job, and waits for that job.
    pub fn run_job(&mut self, method: &str, values: &[Value]) -> Result<()> {
        if self.is_on_bus() {
            let rule = format!(
                "type='signal',sender='{}',member='JobRemoved'",
                MANAGER.service
            );
            self.send(BUS, "AddMatch", &[Value::Text(rule)])?;
        }
        let reply = self.request(MANAGER, method, values)?;
        loop {
            let signal = self.receive()?;
            if let [job, unit, result] = &signal.texts[..]
                && (signal.kind, signal.name.as_str()) == (wire::SIGNAL, "JobRemoved")
                && (&signal.sender, Some(job)) == (&reply.sender, reply.texts.first())
            {
                if result == "done" {
                    return Ok(());
                }
                let remedy = format!("its job ended as {result:?}: see the journal of {unit}");
                return Err(Error::refused(format!("call systemd's {method}"), remedy));
            }
        }
    }

    /// The cgroup beneath which this manager puts its slices.
    pub fn control_group(&mut self) -> Result<PathBuf> {
        let values = [MANAGER.interface.into(), "ControlGroup".into()];
        let reply = self.request(PROPERTIES, "Get", &values)?;
        Ok(Path::new("/").join(reply.texts.concat()))
    }
}

fn broken(socket: &Path, error: &io::Error) -> Error {
    let errno = match error.kind() {
        ErrorKind::WouldBlock => Errno::TIMEDOUT,
        _ => Errno::from_io_error(error).unwrap_or(Errno::CONNRESET),
    };
    Error::os("talk to systemd", socket, errno).remedy(
        "use the cgroupfs manager, or a machine that runs systemd; rootless, that takes a login \
         session with XDG_RUNTIME_DIR set",
    )
}
