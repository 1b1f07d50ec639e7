//! Interleaved timing of whole processes, and their peak memory.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};

/// Tells a copy of this program to run a command and print its peak memory.
const GAUGE_FLAG: &str = "--gauge-memory";

const WARM_UP_ROUNDS: usize = 2;
const FEWEST_ROUNDS: usize = 9;
/// Callers do other work between launches, in which the kernel tidies up and the processors go idle.
const REST: Duration = Duration::from_millis(4);
pub const USUAL_TIME: Duration = Duration::from_secs(10);
/// For the headline figures: long enough that one busy spell of the machine does not decide them.
pub const LONG_TIME: Duration = Duration::from_secs(60);

/// One way to do the work.
pub struct Contender<'a> {
    label: &'a str,
    /// Together they are one sample.
    commands: Vec<Command>,
    /// Whether they run at once, or one after another.
    at_once: bool,
    /// Called before each sample, outside the timing.
    prepare: Box<dyn FnMut() + 'a>,
    samples: Vec<Duration>,
}

impl<'a> Contender<'a> {
    pub fn new(label: &'a str, commands: impl IntoIterator<Item = Command>) -> Self {
        Self {
            label,
            commands: commands.into_iter().collect(),
            at_once: false,
            prepare: Box::new(|| ()),
            samples: Vec::new(),
        }
    }

    pub fn preparing(self, prepare: impl FnMut() + 'a) -> Self {
        Self {
            prepare: Box::new(prepare),
            ..self
        }
    }

    pub fn at_once(self) -> Self {
        Self {
            at_once: true,
            ..self
        }
    }

    fn sample(&mut self) -> Duration {
        (self.prepare)();
        std::thread::sleep(REST);
        let start = Instant::now();
        let together = if self.at_once { self.commands.len() } else { 1 };
        for commands in self.commands.chunks_mut(together) {
            let children: Vec<_> = commands
                .iter_mut()
                .map(|command| command.spawn().unwrap())
                .collect();
            for (mut child, command) in children.into_iter().zip(commands) {
                let status = child.wait().unwrap();
                assert!(status.success(), "{command:?}: {status}");
            }
        }
        start.elapsed()
    }

    /// In MB, of the largest single process. A child's figure starts from its parent's, so a
    /// fresh, small copy of this program does the starting.
    fn peak_memory(&mut self) -> f64 {
        (self.prepare)();
        let report = tempfile::NamedTempFile::new().unwrap();
        let peak_of = |command: &Command| {
            let mut gauge = Command::new(std::env::current_exe().unwrap());
            gauge
                .arg(GAUGE_FLAG)
                .arg(report.path())
                .arg(command.get_program())
                .args(command.get_args());
            gauge.env_clear().envs(
                command
                    .get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            );
            gauge
                .current_dir(command.get_current_dir().unwrap())
                .stdout(Stdio::null());
            assert!(gauge.status().unwrap().success());
            std::fs::read_to_string(&report)
                .unwrap()
                .parse::<f64>()
                .unwrap()
                * 1024.0
                / 1e6
        };
        self.commands.iter().map(peak_of).fold(0.0, f64::max)
    }

    fn percentile(&self, percent: usize) -> f64 {
        self.samples[(self.samples.len() - 1) * percent / 100].as_secs_f64() * 1e3
    }
}

pub fn serve_as_memory_gauge() {
    let mut words = std::env::args_os().skip(1);
    if words.next().is_some_and(|flag| flag == GAUGE_FLAG) {
        let report = words.next().unwrap();
        assert!(
            Command::new(words.next().unwrap())
                .args(words)
                .status()
                .unwrap()
                .success()
        );
        std::fs::write(
            report,
            getrusage(UsageWho::RUSAGE_CHILDREN)
                .unwrap()
                .max_rss()
                .to_string(),
        )
        .unwrap();
        std::process::exit(0);
    }
}

/// Prints a table in which each ratio is that row's median over the first row's.
pub fn compare(title: &str, contenders: Vec<Contender<'_>>) {
    compare_for(USUAL_TIME, title, contenders);
}

pub fn compare_for(time: Duration, title: &str, mut contenders: Vec<Contender<'_>>) {
    let start = Instant::now();
    // A fixed order would have each contender always pay for the same neighbour's clean-up.
    let mut order: Vec<usize> = (0..contenders.len()).collect();
    let mut random: u64 = 1;
    for round in 0.. {
        if round >= WARM_UP_ROUNDS + FEWEST_ROUNDS && start.elapsed() > time {
            break;
        }
        for position in 1..order.len() {
            random = random
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            order.swap(position, (random >> 33) as usize % (position + 1));
        }
        for &index in &order {
            let sample = contenders[index].sample();
            contenders[index]
                .samples
                .extend((round >= WARM_UP_ROUNDS).then_some(sample));
        }
    }
    contenders
        .iter_mut()
        .for_each(|contender| contender.samples.sort_unstable());

    println!("\n\n{title} ({} rounds)\n", contenders[0].samples.len());
    println!("| Program | Median, ms | p95, ms | Peak memory, MB | Ratio |\n|---|--:|--:|--:|--:|");
    let ours = contenders[0].percentile(50);
    for contender in &mut contenders {
        let (median, p95, memory) = (
            contender.percentile(50),
            contender.percentile(95),
            contender.peak_memory(),
        );
        println!(
            "| {} | {median:.2} | {p95:.2} | {memory:.1} | {:.2} |",
            contender.label,
            median / ours
        );
    }
    println!();
}
