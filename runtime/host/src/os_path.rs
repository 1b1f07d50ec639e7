//! Serializing paths as their bytes, with `#[serde(with = "os_path")]`. serde's own way takes only
//! UTF-8.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A path, or a container of paths.
pub trait Paths {
    /// The same shape, with an `OsString` for each path.
    type Bytes: Serialize + DeserializeOwned;
    /// The form that is stored.
    fn to_bytes(&self) -> Self::Bytes;
    /// The reverse of [`Paths::to_bytes`].
    fn from_bytes(bytes: Self::Bytes) -> Self;
}

impl Paths for PathBuf {
    type Bytes = OsString;
    fn to_bytes(&self) -> OsString {
        self.into()
    }
    fn from_bytes(bytes: OsString) -> Self {
        bytes.into()
    }
}

impl Paths for Option<PathBuf> {
    type Bytes = Option<OsString>;
    fn to_bytes(&self) -> Self::Bytes {
        self.as_ref().map(OsString::from)
    }
    fn from_bytes(bytes: Self::Bytes) -> Self {
        bytes.map(PathBuf::from)
    }
}

impl Paths for Vec<PathBuf> {
    type Bytes = Vec<OsString>;
    fn to_bytes(&self) -> Self::Bytes {
        self.iter().map(OsString::from).collect()
    }
    fn from_bytes(bytes: Self::Bytes) -> Self {
        bytes.into_iter().map(PathBuf::from).collect()
    }
}

/// Writes paths as bytes, for `#[serde(with)]`.
pub fn serialize<S: Serializer>(paths: &impl Paths, out: S) -> Result<S::Ok, S::Error> {
    paths.to_bytes().serialize(out)
}

/// Reads what [`serialize`] wrote.
pub fn deserialize<'a, D: Deserializer<'a>, T: Paths>(source: D) -> Result<T, D::Error> {
    T::Bytes::deserialize(source).map(T::from_bytes)
}
