//! The engines that run Tasks.

mod caches;
mod container;
mod interface;
mod kubernetes;
mod limits;
mod local;
mod native;
mod scratch;
mod secrets;
mod workspace;

use crate::Engine;

pub(super) use caches::places as cache_places;
pub(super) use interface::{Attempts, TaskEngine};
pub(super) use limits::name_kill_for_memory;
pub use native::image_store;

pub(super) fn named(engine: Engine) -> Box<dyn TaskEngine> {
    match engine {
        Engine::Native => Box::new(native::Native),
        Engine::Container(tool) => Box::new(tool),
        Engine::Kubernetes => Box::new(kubernetes::Kubernetes),
    }
}
