//! Seeded random inputs: the same on every run, unless `ORKA_TEST_SEED` says otherwise.

use std::ops::Range;

use proptest::collection::vec;
use proptest::sample::select;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// How much of a bounded test to do: `long` under `tests/long`.
pub fn amount(quick: usize, long: usize) -> usize {
    std::env::var_os("ORKA_TEST_LONG").map_or(quick, |_| long)
}

/// `count`, or on a slow machine the lower one that `ORKA_TEST_SAMPLES` gives.
pub fn limited(count: usize) -> usize {
    std::env::var("ORKA_TEST_SAMPLES").map_or(count, |most| count.min(most.parse().unwrap()))
}

/// `count` of the `pieces`, chosen at random and joined.
pub fn text_of(pieces: &'static [&str], count: Range<usize>) -> impl Strategy<Value = String> {
    vec(select(pieces), count).prop_map(|pieces| pieces.concat())
}

/// Calls `check` on `count` values. A failure is not shrunk, so `check` should print its input.
pub fn for_each_sample<S: Strategy>(count: usize, strategy: S, mut check: impl FnMut(S::Value)) {
    let seed = std::env::var("ORKA_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(seed),
        ..Config::default()
    });
    (0..limited(count)).for_each(|_| check(strategy.new_tree(&mut runner).unwrap().current()));
}
