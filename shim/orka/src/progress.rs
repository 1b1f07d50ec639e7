//! A pull's progress on standard error: a bar for each layer in flight, on a terminal only.

use std::sync::OnceLock;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use orka_cli_common::message;
use orka_image::{Digest, Progress};

const TEMPLATE: &str = "{prefix:12} [{wide_bar}] {decimal_bytes:>9} / {decimal_total_bytes:9}";

/// The progress bars of one pull. They need no thread, and leave nothing on the screen when
/// dropped.
#[derive(Debug)]
pub struct Bars {
    quiet: bool,
    /// Made when a pull starts, so that an image which is present costs nothing.
    shown: OnceLock<Shown>,
}

#[derive(Debug)]
struct Shown {
    screen: MultiProgress,
    total: ProgressBar,
    layers: Vec<ProgressBar>,
}

impl Bars {
    pub fn new(quiet: bool) -> Self {
        Self {
            quiet,
            shown: OnceLock::new(),
        }
    }
}

impl Progress for Bars {
    fn start(&self, layers: &[(Digest, u64)]) {
        if self.quiet {
            return;
        }
        let style = ProgressStyle::with_template(TEMPLATE)
            .expect("the template is valid")
            .progress_chars("=> ");
        let bar = |name: &str, size| {
            ProgressBar::with_draw_target(Some(size), ProgressDrawTarget::hidden())
                .with_style(style.clone())
                .with_prefix(name.to_owned())
        };
        let screen = MultiProgress::new();
        let total = screen.add(bar("total", layers.iter().map(|(_, size)| size).sum()));
        total.tick();
        let layers = layers
            .iter()
            .map(|(digest, size)| bar(digest.short(), *size))
            .collect();
        self.shown.get_or_init(|| Shown {
            screen,
            total,
            layers,
        });
    }

    fn advance(&self, layer: usize, bytes: u64) {
        if let Some(Shown {
            screen,
            total,
            layers,
        }) = self.shown.get().filter(|_| bytes > 0)
        {
            if layers[layer].position() == 0 {
                screen.insert_from_back(1, layers[layer].clone());
            }
            layers[layer].inc(bytes);
            total.inc(bytes);
        }
    }

    fn finish(&self, layer: usize) {
        if let Some(Shown { total, layers, .. }) = self.shown.get() {
            let bar = &layers[layer];
            total.inc(bar.length().unwrap_or(0).saturating_sub(bar.position()));
            bar.finish_and_clear();
        }
    }

    fn note(&self, text: &str) {
        match self.shown.get() {
            Some(shown) => shown.screen.suspend(|| message::say(text)),
            None if self.quiet => {}
            None => message::say(text),
        }
    }
}
