//! Blanks secrets in the WebSocket frames (RFC 6455) that a server sends.
//!
//! The frames are read so that a secret is found across the fragments of a message, and so that
//! nothing is held back at a message's end.

use std::io::{self, Read, Write};

use orka_native::egress::http::malformed;

use crate::blank::{Blanker, Patterns};
use crate::body::{Framing, Relay};

const FINAL: u8 = 0x80;
/// Bits for extensions, of which none has been agreed.
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const CONTINUATION: u8 = 0;

const LONGEST_SHORT_LENGTH: u8 = 125;
const TWO_BYTE_LENGTH: u8 = 126;
const EIGHT_BYTE_LENGTH: u8 = 127;

/// Runs until the server closes the connection.
pub(crate) fn pass_on(
    relay: &mut Relay<impl Read, impl Write>,
    patterns: &Patterns,
) -> io::Result<()> {
    let mut blanker = Blanker::new(patterns);
    // What the next fragment that is sent is marked as. Only a message's first has its type.
    let mut opcode = CONTINUATION;
    while !relay.has_ended()? {
        let (first, length) = read_header(relay)?;
        if first & CONTROL != 0 {
            let mut payload = Vec::new();
            relay.take(length).read_to_end(&mut payload)?;
            write_header(first, length, &mut relay.output)?;
            relay.output.write_all(&patterns.blanked(&payload))?;
            continue;
        }
        opcode |= first & !FINAL;
        if first & FINAL == 0 {
            relay.read_body(Framing::Length(length), |piece, to| {
                blanker.push(piece, false, |blanked| {
                    write_header(std::mem::take(&mut opcode), blanked.len() as u64, to)?;
                    to.write_all(blanked)
                })
            })?;
            continue;
        }
        let whole = length + blanker.held_bytes() as u64;
        write_header(
            FINAL | std::mem::take(&mut opcode),
            whole,
            &mut relay.output,
        )?;
        relay.read_body(Framing::Length(length), |piece, to| {
            blanker.push(piece, false, |blanked| to.write_all(blanked))
        })?;
        blanker.push(&[], true, |blanked| relay.output.write_all(blanked))?;
    }
    Ok(())
}

/// Returns the first byte, and the payload's length.
fn read_header(from: &mut impl Read) -> io::Result<(u8, u64)> {
    let mut start = [0; 2];
    from.read_exact(&mut start)?;
    let mut length = [0; 8];
    match start[1] {
        short @ ..=LONGEST_SHORT_LENGTH => length[7] = short,
        TWO_BYTE_LENGTH if start[0] & CONTROL == 0 => from.read_exact(&mut length[6..])?,
        EIGHT_BYTE_LENGTH if start[0] & CONTROL == 0 => from.read_exact(&mut length)?,
        _ => {
            return Err(malformed(
                "a WebSocket frame is masked, or too long for its type",
            ));
        }
    }
    if start[0] & RESERVED != 0 || length[0] >= 0x80 {
        return Err(malformed("a WebSocket frame has reserved bits set"));
    }
    Ok((start[0], u64::from_be_bytes(length)))
}

fn write_header(first: u8, length: u64, to: &mut dyn Write) -> io::Result<()> {
    let bytes = length.to_be_bytes();
    let (second, rest) = match u16::try_from(length) {
        Ok(short) if short <= LONGEST_SHORT_LENGTH.into() => (bytes[7], &[][..]),
        Ok(_) => (TWO_BYTE_LENGTH, &bytes[6..]),
        Err(_) => (EIGHT_BYTE_LENGTH, &bytes[..]),
    };
    to.write_all(&[&[first, second], rest].concat())
}
