//! Sharing work among the processors.

use std::sync::atomic::{AtomicUsize, Ordering};

use orka_host::lookup;

const MOST_THREADS: usize = 8;
/// How many items a thread takes at a time.
const BATCH: usize = 256;
/// A thread can take a millisecond to get a processor, in which fewer than these are done without it.
const FEWEST_FOR_THREADS: usize = 2000;

/// Runs `work` in this thread and in others. One that cannot start leaves its share to the rest.
pub(crate) fn on_each_processor<T: Send>(work: impl Fn() -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, &work).ok();
        let others = Vec::from_iter((1..lookup::processors().min(MOST_THREADS)).filter_map(start));
        let own = work();
        let others = others
            .into_iter()
            .map(|thread| (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        others.chain([own]).collect()
    })
}

/// The indices of the items that fail a test, in any order. Each item should take about one system
/// call. Each thread gets its own test from `make_test`.
pub(crate) fn failing<T: Sync, Test: FnMut(&T) -> bool>(
    items: &[T],
    make_test: impl Fn() -> Test + Sync,
) -> Vec<usize> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut passes = make_test();
        let batches = std::iter::repeat_with(|| next.fetch_add(BATCH, Ordering::Relaxed))
            .take_while(|&start| start < items.len());
        let indices = batches.flat_map(|start| start..items.len().min(start + BATCH));
        Vec::from_iter(indices.filter(|&index| !passes(&items[index])))
    };
    match items.len() >= FEWEST_FOR_THREADS {
        true => on_each_processor(work).concat(),
        false => work(),
    }
}
