//! The little of Protocol Buffers' encoding that CRIU's messages need: numbers, strings and nesting.

use std::ffi::OsStr;

const NUMBER: u64 = 0;
const BYTES: u64 = 2;

/// An encoded message. Fields may be added in any order, and a repeated one is simply added again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Message(pub Vec<u8>);

impl Message {
    pub(super) fn number(&mut self, field: u64, value: impl Into<i64>) -> &mut Self {
        self.push(field << 3 | NUMBER);
        self.push(value.into() as u64);
        self
    }

    pub(super) fn text(&mut self, field: u64, value: impl AsRef<OsStr>) -> &mut Self {
        self.bytes(field, value.as_ref().as_encoded_bytes())
    }

    pub(super) fn nested(&mut self, field: u64, value: &Self) -> &mut Self {
        self.bytes(field, &value.0)
    }

    /// Adds a nested message whose first two fields are these strings.
    pub(super) fn pair(
        &mut self,
        field: u64,
        first: impl AsRef<OsStr>,
        second: impl AsRef<OsStr>,
    ) -> &mut Self {
        self.nested(field, Self::default().text(1, first).text(2, second))
    }

    fn bytes(&mut self, field: u64, value: &[u8]) -> &mut Self {
        self.push(field << 3 | BYTES);
        self.push(value.len() as u64);
        self.0.extend(value);
        self
    }

    fn push(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    pub(super) fn get_number(&self, field: u64) -> Option<i64> {
        self.find(field << 3 | NUMBER)
            .map(|(number, _)| number as i64)
    }

    /// A string, or a nested message.
    pub(super) fn get(&self, field: u64) -> Option<Self> {
        self.find(field << 3 | BYTES)
            .map(|(_, bytes)| Self(bytes.to_vec()))
    }

    /// The number after the first `key`, and the bytes whose length it gives, if it is a length.
    fn find(&self, key: u64) -> Option<(u64, &[u8])> {
        let mut rest = &self.0[..];
        loop {
            let (found, number) = (take_number(&mut rest)?, take_number(&mut rest)?);
            let length = match found & 7 {
                NUMBER => 0,
                BYTES => usize::try_from(number).ok()?,
                _ => return None,
            };
            let bytes = rest.split_off(..length)?;
            if found == key {
                return Some((number, bytes));
            }
        }
    }
}

fn take_number(rest: &mut &[u8]) -> Option<u64> {
    let last = rest.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    let digits = rest.split_off(..=last)?.iter().rev();
    Some(digits.fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_encoding_is_the_documented_one() {
        let mut message = Message::default();
        assert_eq!(
            message.number(1, 150).text(2, "ab").0,
            b"\x08\x96\x01\x12\x02ab"
        );
    }

    proptest! {
        #[test]
        fn fields_are_found_again(number: i64, text: String, field in 1..5000u64) {
            let mut message = Message::default();
            message.text(field + 1, &text).number(field, number);
            prop_assert_eq!(message.get_number(field), Some(number));
            prop_assert_eq!(message.get(field + 1), Some(Message(text.into_bytes())));
            prop_assert_eq!(message.get(field), None);
        }

        #[test]
        fn a_field_lies_within_any_input(bytes: Vec<u8>, field in 0..16u64) {
            let length = bytes.len();
            prop_assert!(Message(bytes).get(field).is_none_or(|found| found.0.len() < length));
        }
    }
}
