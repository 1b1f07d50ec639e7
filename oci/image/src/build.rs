//! Bringing an image into the store. Layers are fetched side by side, and each is applied to the
//! root as soon as those below it have been.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{OnceLock, mpsc};
use std::thread::{self, ScopedJoinHandle};

use crate::assemble::Assembly;
use crate::documents::{Configuration, this_machine};
use crate::error::{Context, Error, Result, refuse};
use crate::lease::{Draft, Lease};
use crate::limits::{self, Budget};
use crate::source::{Blob, Recipe, Source};
use crate::store::{self, Area, Store};
use crate::unpack::{Budgets, Unpacking};
use crate::{Digest, Image, Progress, entries};

/// Layers in flight. A few hide the network's latency even on one core; each takes memory.
const FEWEST_WORKERS: usize = 4;
pub const MOST_WORKERS: usize = 6;

struct Build<'a> {
    store: &'a Store,
    source: &'a dyn Source,
    progress: &'a dyn Progress,
    layers: Vec<(&'a Blob, &'a Digest)>,
    budgets: Budgets,
    /// The layers of the store's images, once that is needed.
    on_disk: OnceLock<HashSet<Digest>>,
    /// The first one, which stops the rest.
    failure: OnceLock<Error>,
}

impl Store {
    /// The image that `recipe` describes, built unless it is present.
    pub(crate) fn obtain(
        &self,
        source: &dyn Source,
        recipe: &Recipe,
        progress: &dyn Progress,
    ) -> Result<Image> {
        if let Some(image) = self.image(&recipe.id)? {
            return Ok(image);
        }
        self.prepare()?;
        let waiting = || progress.note("waiting for another pull of the same image");
        let draft = self.draft(Area::Images, &recipe.id, waiting)?;
        if let Some(image) = self.image(&recipe.id)? {
            return Ok(image);
        }
        let document = recipe.config.read(source)?;
        let configuration = checked(recipe, &document, progress)?;
        self.clear_for_rebuild(Area::Images, &recipe.id)?;

        let build = Build {
            store: self,
            source,
            progress,
            layers: recipe
                .layers
                .iter()
                .zip(&configuration.rootfs.diff_ids)
                .collect(),
            budgets: Budgets::new(),
            on_disk: OnceLock::new(),
            failure: OnceLock::new(),
        };
        let mut root = Assembly::new(draft.lease(), store::ROOT)?;
        // Held until the image, which is what keeps them afterwards, has its name.
        let _layers = build.run(&mut root)?;
        let directory = &draft.lease().path;
        let files = [
            (store::CONFIG, document),
            (store::SIZE, root.size.to_string().into_bytes()),
            (store::BOOT, store::EVERY_BOOT.to_vec()),
        ];
        for (name, content) in files {
            std::fs::write(directory.join(name), content).at(directory)?;
        }
        // One call for all files, which is far quicker than one for each.
        rustix::fs::syncfs(draft.lease()).at(directory)?;
        let lease = draft.publish(self.path(Area::Images, &recipe.id))?;
        Ok(store::leased(
            recipe.id.clone(),
            configuration.config,
            lease,
        ))
    }

    fn draft(&self, area: Area, digest: &Digest, waiting: impl Fn()) -> Result<Draft> {
        let path = self
            .area(Area::Drafts)
            .join(format!("{}-{}", area.name(), digest.hex()));
        Draft::begin(&path, waiting).at(&path)
    }
}

/// The configuration in `document`, if the image is one that we can use.
pub fn checked(recipe: &Recipe, document: &[u8], progress: &dyn Progress) -> Result<Configuration> {
    let configuration: Configuration =
        serde_json::from_slice(document).context("its configuration is not valid")?;
    if !["layers", ""].contains(&configuration.rootfs.kind.as_str()) {
        refuse!(
            "its root filesystem is of type {:.80?}, not \"layers\"",
            configuration.rootfs.kind
        );
    }
    let (platform, count) = (&configuration.platform, configuration.rootfs.diff_ids.len());
    if !["linux", ""].contains(&platform.os.as_str()) {
        refuse!("it is an image for {}, not Linux", platform.os);
    }
    if ![this_machine().0, ""].contains(&platform.architecture.as_str()) {
        progress.note(&format!(
            "the image is for {:?} and this machine is {:?}; it may need an emulator",
            platform.architecture,
            this_machine().0
        ));
    }
    if count != recipe.layers.len() {
        refuse!(
            "its manifest lists {} layers and its configuration {count}",
            recipe.layers.len()
        );
    }
    if count > limits::LAYERS {
        refuse!(
            "its {count} layers are over the limit of {}",
            limits::LAYERS
        );
    }
    let budget = Budget::bytes();
    for layer in &recipe.layers {
        budget.spend(layer.size)?;
    }
    Ok(configuration)
}

impl Build<'_> {
    fn run(self, root: &mut Assembly) -> Result<Vec<Lease>> {
        let sizes = self
            .layers
            .iter()
            .map(|&(blob, id)| (id.clone(), blob.size));
        self.progress.start(&sizes.collect::<Vec<_>>());
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let workers = cores
            .clamp(FEWEST_WORKERS, MOST_WORKERS)
            .min(self.layers.len());
        let (next, (sender, finished)) = (AtomicUsize::new(0), mpsc::channel());
        let mut leases: Vec<Option<Lease>> = self.layers.iter().map(|_| None).collect();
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
            for (index, lease) in finished {
                leases[index] = Some(lease);
                while let Some(Some(layer)) = leases.get(applied)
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
            None => Ok(leases.into_iter().flatten().collect()),
        }
    }

    fn work(&self, next: &AtomicUsize, finished: mpsc::Sender<(usize, Lease)>) {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            if index >= self.layers.len() || self.failure.get().is_some() {
                return;
            }
            if let Some(lease) = self.unless_failed(self.layer(index).context(self.label(index))) {
                self.progress.finish(index);
                finished
                    .send((index, lease))
                    .expect("the receiver outlives the workers");
            }
        }
    }

    fn layer(&self, index: usize) -> Result<Lease> {
        let (blob, diff_id) = self.layers[index];
        let path = self.store.path(Area::Layers, diff_id);
        let stored =
            || Lease::shared(&path).map(|found| found.filter(|_| self.is_whole(&path, diff_id)));
        if let Some(lease) = stored()? {
            return Ok(lease);
        }
        let draft = self.store.draft(Area::Layers, diff_id, || ())?;
        if let Some(lease) = stored()? {
            return Ok(lease);
        }
        self.store.clear_for_rebuild(Area::Layers, diff_id)?;
        let advance = |bytes| {
            self.progress.advance(index, bytes);
            unless_cancelled(self.progress)?;
            (self.failure.get()).map_or(Ok(()), |_| Err(io::Error::other("another layer failed")))
        };
        let unpacking = Unpacking {
            blob,
            diff_id,
            budgets: &self.budgets,
            advance: &advance,
        };
        unpacking.run(self.source.open(blob)?, draft.lease().as_fd())?;
        std::fs::write(draft.lease().path.join(store::BOOT), store::boot_id())?;
        if self.source.is_open() {
            std::fs::write(draft.lease().path.join(store::PUBLIC), b"")?;
        }
        Ok(draft.publish(path)?)
    }

    /// A layer reaches the disk with its first image. Until then a restart may cost it any part.
    fn is_whole(&self, path: &Path, diff_id: &Digest) -> bool {
        let on_disk = || {
            let images = self.store.digests(Area::Images).unwrap_or_default();
            self.store.layers_of(&images).unwrap_or_default()
        };
        let is_new =
            std::fs::read(path.join(store::BOOT)).is_ok_and(|boot| boot == store::boot_id());
        (is_new || self.on_disk.get_or_init(on_disk).contains(diff_id)) && entries::is_whole(path)
    }

    fn label(&self, index: usize) -> String {
        format!("layer {} ({})", index + 1, self.layers[index].1.short())
    }

    fn unless_failed<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.failure.set(error)).ok()
    }
}

pub fn unless_cancelled(progress: &dyn Progress) -> io::Result<()> {
    if progress.is_cancelled() {
        return Err(io::Error::other("the pull was cancelled"));
    }
    Ok(())
}

/// Waits for the thread itself to end, which leaving its scope does not.
pub fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
