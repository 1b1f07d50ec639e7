//! Builds an image in the store from its blobs.
//!
//! Worker threads fetch and unpack layers in parallel, and the calling thread applies them to the
//! root in order. If layer 3 arrives before layer 2, for example, it waits in the store until layer
//! 2 has been applied.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{OnceLock, mpsc};
use std::{io, thread};

use crate::error::{Context, Error, Result};
use crate::lock::{DirectoryLock, StagingDirectory};
use crate::progress::unless_cancelled;
use crate::rootfs::RootBuilder;
use crate::source::{Blob, ImageBlobs, Source};
use crate::store::{self, Area, Store};
use crate::threads::join;
use crate::unpack::{Budgets, Unpacker};
use crate::{Digest, Image, Progress, entries, limits, owners};

struct Build<'a> {
    store: &'a Store,
    source: &'a dyn Source,
    progress: &'a dyn Progress,
    layers: Vec<(&'a Blob, &'a Digest)>,
    budgets: Budgets,
    /// The layers of the stored images, which have been synced. The set is read when it is first
    /// needed.
    on_disk: OnceLock<HashSet<Digest>>,
    /// The first error of any thread. The others stop when they see it.
    failure: OnceLock<Error>,
}

impl Store {
    /// Returns the image that `blobs` describes, and builds it unless it is present. `document` is
    /// its configuration, if the caller has read that already.
    pub(crate) fn find_or_build(
        &self,
        source: &dyn Source,
        blobs: &ImageBlobs,
        document: Option<Vec<u8>>,
        progress: &dyn Progress,
    ) -> Result<Image> {
        let image = match self.image(&blobs.id)? {
            Some(image) => image,
            None => self.build(source, blobs, document, progress)?,
        };
        self.add_missing_owners(&image, source, blobs, progress)?;
        Ok(image)
    }

    /// Reads again the layers that an earlier release stored, for their lists of owners.
    fn add_missing_owners(
        &self,
        image: &Image,
        source: &dyn Source,
        blobs: &ImageBlobs,
        progress: &dyn Progress,
    ) -> Result<()> {
        let budgets = Budgets::new();
        for (blob, diff_id) in blobs.layers.iter().zip(&image.layers) {
            let layer = self.path(Area::Layers, diff_id);
            if layer.join(owners::FILE_NAME).exists() || !layer.exists() {
                continue;
            }
            self.prepare()?;
            let staging = self.staging(Area::Layers, diff_id, || ())?;
            let unpacker = Unpacker {
                blob,
                diff_id,
                budgets: &budgets,
                advance: &|_| unless_cancelled(progress),
            };
            unpacker.run(source.open(blob)?, staging.lock().as_fd())?;
            let list = staging.lock().path.join(owners::FILE_NAME);
            std::fs::File::open(&list)?.sync_all()?;
            std::fs::rename(list, layer.join(owners::FILE_NAME)).at(&layer)?;
        }
        Ok(())
    }

    fn build(
        &self,
        source: &dyn Source,
        blobs: &ImageBlobs,
        document: Option<Vec<u8>>,
        progress: &dyn Progress,
    ) -> Result<Image> {
        self.prepare()?;
        let waiting = || progress.note("waiting for another pull of the same image");
        let staging = self.staging(Area::Images, &blobs.id, waiting)?;
        if let Some(image) = self.image(&blobs.id)? {
            return Ok(image);
        }
        let document = document.map_or_else(|| blobs.config.read(source), Ok)?;
        let configuration = blobs.parse_configuration(&document, progress)?;
        self.clear_for_rebuild(Area::Images, &blobs.id)?;

        let build = Build {
            store: self,
            source,
            progress,
            layers: blobs
                .layers
                .iter()
                .zip(&configuration.rootfs.diff_ids)
                .collect(),
            budgets: Budgets::new(),
            on_disk: OnceLock::new(),
            failure: OnceLock::new(),
        };
        let mut root = RootBuilder::new(staging.lock(), store::ROOT)?;
        // These locks keep a prune from removing the layers until the image is published and refers
        // to them.
        let _layers = build.run(&mut root)?;
        let directory = &staging.lock().path;
        let files = [
            (store::CONFIG, document),
            (store::SIZE, root.size.to_string().into_bytes()),
            (store::BOOT, store::SYNCED.to_vec()),
        ];
        for (name, content) in files {
            std::fs::write(directory.join(name), content).at(directory)?;
        }
        // One `syncfs` is far quicker than an `fsync` for each file.
        rustix::fs::syncfs(staging.lock()).at(directory)?;
        let lock = staging.publish(self.path(Area::Images, &blobs.id))?;
        Ok(store::locked_image(blobs.id.clone(), configuration, lock))
    }

    fn staging(&self, area: Area, digest: &Digest, waiting: impl Fn()) -> Result<StagingDirectory> {
        self.staging_named(&format!("{}-{}", area.name(), digest.hex()), waiting)
    }
}

impl Build<'_> {
    fn run(self, root: &mut RootBuilder) -> Result<Vec<DirectoryLock>> {
        let sizes = self
            .layers
            .iter()
            .map(|&(blob, id)| (id.clone(), blob.size));
        self.progress.start(&sizes.collect::<Vec<_>>());
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let workers = cores
            .clamp(limits::FEWEST_WORKERS, limits::MOST_WORKERS)
            .min(self.layers.len());
        let (next, (sender, finished)) = (AtomicUsize::new(0), mpsc::channel());
        let mut locks: Vec<Option<DirectoryLock>> = self.layers.iter().map(|_| None).collect();
        thread::scope(|scope| {
            let start = |_| {
                let (this, next, sender) = (&self, &next, sender.clone());
                let worker =
                    thread::Builder::new().spawn_scoped(scope, move || this.work(next, sender));
                self.unless_failed(worker.context("cannot start a thread"))
            };
            let workers: Vec<_> = (0..workers).filter_map(start).collect();
            drop(sender);
            let mut applied = 0;
            for (index, lock) in finished {
                locks[index] = Some(lock);
                while let Some(Some(layer)) = locks.get(applied)
                    && self.failure.get().is_none()
                {
                    self.unless_failed(root.apply(layer).context(self.label(applied)));
                    applied += 1;
                }
            }
            workers.into_iter().for_each(join);
        });
        match self.failure.into_inner() {
            Some(failure) => Err(failure),
            None => Ok(locks.into_iter().flatten().collect()),
        }
    }

    fn work(&self, next: &AtomicUsize, finished: mpsc::Sender<(usize, DirectoryLock)>) {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            if index >= self.layers.len() || self.failure.get().is_some() {
                return;
            }
            if let Some(lock) = self.unless_failed(self.layer(index).context(self.label(index))) {
                self.progress.finish(index);
                finished
                    .send((index, lock))
                    .expect("the receiver outlives the workers");
            }
        }
    }

    fn layer(&self, index: usize) -> Result<DirectoryLock> {
        let (blob, diff_id) = self.layers[index];
        let path = self.store.path(Area::Layers, diff_id);
        let stored = || {
            DirectoryLock::shared(&path)
                .map(|found| found.filter(|_| self.is_complete(&path, diff_id)))
        };
        if let Some(lock) = stored()? {
            return Ok(lock);
        }
        let staging = self.store.staging(Area::Layers, diff_id, || ())?;
        if let Some(lock) = stored()? {
            return Ok(lock);
        }
        self.store.clear_for_rebuild(Area::Layers, diff_id)?;
        let advance = |bytes| {
            self.progress.advance(index, bytes);
            unless_cancelled(self.progress)?;
            (self.failure.get()).map_or(Ok(()), |_| Err(io::Error::other("another layer failed")))
        };
        let unpacker = Unpacker {
            blob,
            diff_id,
            budgets: &self.budgets,
            advance: &advance,
        };
        unpacker.run(self.source.open(blob)?, staging.lock().as_fd())?;
        std::fs::write(staging.lock().path.join(store::BOOT), store::boot_id())?;
        if self.source.is_anonymous() {
            std::fs::write(staging.lock().path.join(store::PUBLIC), b"")?;
        }
        Ok(staging.publish(path)?)
    }

    /// Whether a stored layer can be used. A layer is synced only with the first image that uses
    /// it, so one from an earlier boot that no image uses may have lost data.
    fn is_complete(&self, path: &Path, diff_id: &Digest) -> bool {
        let on_disk = || {
            let images = self.store.digests(Area::Images).unwrap_or_default();
            self.store.layers_of(&images).unwrap_or_default()
        };
        let is_new =
            std::fs::read(path.join(store::BOOT)).is_ok_and(|boot| boot == store::boot_id());
        (is_new || self.on_disk.get_or_init(on_disk).contains(diff_id))
            && entries::is_complete(path)
    }

    fn label(&self, index: usize) -> String {
        format!("layer {} ({})", index + 1, self.layers[index].1.short())
    }

    fn unless_failed<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.failure.set(error)).ok()
    }
}
