//! Choices that follow from the seed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use crate::support::for_each_sample;

pub struct Dice(DefaultHasher);

/// Calls `play` `count` times, with the number of the sample. The dice depend on `title` too, so that
/// the short sequences of the quick form differ between cases, and cover more together.
pub fn for_each_seed(title: &str, count: usize, mut play: impl FnMut(usize, &mut Dice)) {
    let seed = std::env::var("ORKA_TEST_SEED").unwrap_or("1".into());
    let mut sample = 0;
    for_each_sample(count, 0..u64::MAX, |number| {
        sample += 1;
        println!("\n{title}, ORKA_TEST_SEED={seed}, sample {sample}");
        let mut hasher = DefaultHasher::new();
        (title, number).hash(&mut hasher);
        play(sample, &mut Dice(hasher));
    });
}

impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0.write_u8(0);
        (self.0.finish() % limit as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in 1..items.len() {
            items.swap(last, self.below(last + 1));
        }
    }

    /// Mostly short, but at times long enough for a delivery to be under way.
    pub fn pause(&mut self) {
        let most = self.pick(&[5, 30, 100, 600]);
        std::thread::sleep(Duration::from_millis(self.below(most) as u64));
    }
}
