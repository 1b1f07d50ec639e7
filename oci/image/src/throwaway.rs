//! Room on the store's disk for what one command writes to its image.

use std::path::Path;

use crate::error::Result;
use crate::lock::StagingDirectory;
use crate::store::Store;

/// An empty directory, which is removed with this value, whoever has come to own the files in it.
/// If the process is killed, the next such directory, pull or prune removes it.
#[derive(Debug)]
pub struct ThrowawayDirectory(StagingDirectory);

impl ThrowawayDirectory {
    pub fn path(&self) -> &Path {
        &self.0.lock().path
    }
}

impl Store {
    pub fn throwaway_directory(&self) -> Result<ThrowawayDirectory> {
        self.prepare()?;
        let name = format!("run-{:016x}", orka_host::user_file::unique());
        self.staging_named(&name, || ()).map(ThrowawayDirectory)
    }
}
