//! The shadow watcher: how long a saved secret stays readable, and what watching costs.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::cases;
use crate::measure::{Contender, compare};
use crate::support::{Case, Run, Running, World};

pub fn cases() -> Vec<Case> {
    let cases = cases![
        window,
        idle_sandboxes,
        short_lived_matches,
        launch_in_a_large_tree
    ];
    cases
        .into_iter()
        .map(|case| case.user_only().seconds(600))
        .collect()
}

const SAVES: usize = 500;

/// A sandbox that waits, after `set_up` has run in a user namespace around it.
fn waiting(world: &World, set_up: &str) -> Running {
    let mut command = world.command("unshare");
    let script = format!(
        "{set_up} && exec orka-run --shadow '*.key' -- sh -c 'echo ready; cat' 2>/dev/null"
    );
    let mut running = command.args(["-Ur", "sh", "-c", &script]).start();
    running.line();
    running
}

/// The id of the child of `parent` that has this name.
fn child_of(world: &World, parent: impl std::fmt::Display, name: &str) -> String {
    let find = format!(
        "for pid in $(cat /proc/{parent}/task/*/children); do grep -lx {name} /proc/$pid/comm; done | tr -dc 0-9"
    );
    crate::support::eventually(name, || !world.host(&find).stdout.is_empty());
    world.host(&find).stdout
}

fn make_directories(world: &World, top: &str, count: usize) {
    (0..count).for_each(|index| {
        std::fs::create_dir_all(world.path(format!("{top}/{}/{index}", index % 100))).unwrap()
    });
}

/// Saves `.env` by rename while `disturb` is called over and over, and prints how long it was readable.
fn time_saves(world: &World, title: &str, set_up: &str, disturb: impl Fn(usize) + Sync) {
    let running = waiting(world, set_up);
    let shell = child_of(world, child_of(world, running.pid(), "sandbox-init"), "sh");
    let seen_inside = format!("/proc/{shell}/root{}", world.text(".env"));
    child_of(world, running.pid(), "sandbox-watch");
    let is_done = AtomicBool::new(false);
    let save = |_| {
        std::thread::sleep(Duration::from_millis(10));
        world.write("draft", "secret");
        let start = Instant::now();
        std::fs::rename(world.path("draft"), world.path(".env")).unwrap();
        while std::fs::metadata(&seen_inside).unwrap().len() > 0 {
            std::thread::sleep(Duration::from_micros(20));
        }
        start.elapsed()
    };
    let mut windows = std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..)
                .take_while(|_| !is_done.load(Ordering::Relaxed))
                .for_each(&disturb)
        });
        let windows = Vec::from_iter((0..SAVES).map(save));
        is_done.store(true, Ordering::Relaxed);
        windows
    });
    running.finish().ok();
    windows.sort_unstable();
    let [median, p99, worst] =
        [SAVES / 2, SAVES * 99 / 100 - 1, SAVES - 1].map(|rank| windows[rank]);
    println!("| {title} | {median:.2?} | {p99:.2?} | {worst:.2?} |");
}

fn window(world: &World) {
    world.write(".env", "secret");
    world.write("other/file", "");
    println!(
        "| From a save to the new shadow | Median | p99 | Worst of {SAVES} |\n|---|--:|--:|--:|"
    );
    let rest = |_| std::thread::sleep(Duration::from_millis(50));
    let burst = |directory: &'static str| {
        move |index: usize| {
            let path = world.path(format!("{directory}/{index}"));
            std::fs::write(&path, "")
                .and_then(|()| std::fs::remove_file(path))
                .unwrap();
        }
    };
    time_saves(world, "Nothing else going on", "true", rest);
    time_saves(
        world,
        "A burst of files in another directory",
        "true",
        burst("other"),
    );
    time_saves(world, "A burst in the same directory", "true", burst("."));
    make_directories(world, "large0", 100_000);
    // A rename would otherwise wait while the filesystem writes those out.
    world.host("sync").ok();
    time_saves(
        world,
        "100,000 directories are renamed every half second",
        "true",
        |round| {
            std::fs::rename(
                world.path(format!("large{}", round % 2)),
                world.path(format!("large{}", 1 - round % 2)),
            )
            .unwrap();
            std::thread::sleep(Duration::from_millis(500));
        },
    );
    time_saves(
        world,
        "That tree, and no inotify watch left",
        "echo 0 >/proc/sys/user/max_inotify_watches",
        rest,
    );
    time_saves(
        world,
        "That tree, and no inotify instance left",
        "echo 0 >/proc/sys/user/max_inotify_instances",
        rest,
    );
    println!();
}

/// The processor time of all the threads of `processes`, which are ids separated by spaces.
fn processor_time(processes: &str) -> Duration {
    let threads = processes
        .split_whitespace()
        .flat_map(|process| std::fs::read_dir(format!("/proc/{process}/task")).unwrap());
    let nanoseconds = threads.map(|thread| {
        let figures = std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
        figures.split(' ').next().unwrap().parse::<u64>().unwrap()
    });
    Duration::from_nanos(nanoseconds.sum())
}

fn idle_sandboxes(world: &World) {
    world.write(".env", "secret");
    make_directories(world, "tree", 2000);
    world.host("git init -q").ok();
    let sandboxes = Vec::from_iter((0..200).map(|_| waiting(world, "true")));
    let mut processes = String::new();
    for launcher in sandboxes.iter().map(Running::pid) {
        let children =
            std::fs::read_to_string(format!("/proc/{launcher}/task/{launcher}/children")).unwrap();
        processes += &format!("{launcher} {children} ");
    }
    std::thread::sleep(Duration::from_secs(20));
    let (before, period) = (processor_time(&processes), Duration::from_secs(60));
    std::thread::sleep(period);
    let share = (processor_time(&processes) - before).as_secs_f64() / period.as_secs_f64();
    let watchers = String::from_iter(
        sandboxes
            .iter()
            .map(|running| child_of(world, running.pid(), "sandbox-watch") + " "),
    );
    let count =
        format!("for pid in {watchers}; do cat /proc/$pid/fdinfo/*; done | grep -c '^inotify wd'");
    println!(
        "200 idle sandboxes on 2,000 directories: {:.1}% of a core, and {} of {} watches\n",
        share * 100.0,
        world.host(&count).ok(),
        world.host("cat /proc/sys/fs/inotify/max_user_watches").ok()
    );
}

fn short_lived_matches(world: &World) {
    let running = waiting(world, "true");
    let watcher = child_of(world, running.pid(), "sandbox-watch");
    println!(
        "| Batch of 4,000 matches that the host makes and removes | Watcher's time | Its memory |\n|---|--:|--:|"
    );
    for batch in 1..=6 {
        let before = processor_time(&watcher);
        (0..4000)
            .for_each(|index| world.write(format!("{batch}/{}/{index}.key", index / 10), "key"));
        std::thread::sleep(Duration::from_secs(3));
        std::fs::remove_dir_all(world.path(batch.to_string())).unwrap();
        let memory = world
            .host(&format!("grep RssAnon /proc/{watcher}/status | tr -dc 0-9"))
            .ok();
        println!(
            "| {batch} | {:.2?} | {memory} kB |",
            processor_time(&watcher) - before
        );
    }
    println!();
}

fn launch_in_a_large_tree(world: &World) {
    let launch = |name: &str, directories: usize| -> [Command; 1] {
        let project = world.at(world.home.clone(), world.home.join(name));
        make_directories(&project, "tree", directories);
        project.write(".env", "secret");
        [project.orka_run(&["--", "true"])]
    };
    let contenders = vec![
        Contender::new("10 directories", launch("small", 5)),
        Contender::new("1,000", launch("medium", 900)),
        Contender::new("20,000", launch("large", 20_000)),
    ];
    compare("`true` with only the built-in patterns", contenders);
}
