//! What the tests and the benchmarks share.

mod case;
pub mod certificates;
pub mod needs;
pub mod podman;
mod process;
mod runner;
mod sampling;
mod terminal;
mod world;

pub use case::Case;
pub use process::{FORWARDED, Ran, Run, Running, ends_in_time, eventually, number};
pub use runner::{Mode, run};
pub use sampling::{amount, for_each_sample, limited, text_of};
pub use terminal::Terminal;
pub use world::World;

/// The cases for these functions of the calling module, each with optional modifiers:
/// `cases![one, two.needs(BWRAP).root_only()]`.
#[macro_export]
macro_rules! cases {
    ($($function:ident $(.$modifier:ident($($argument:expr),*))*),* $(,)?) => {
        vec![$(
            $crate::support::Case::new(module_path!(), stringify!($function), $function)
                $(.$modifier($($argument),*))*
        ),*]
    };
}
