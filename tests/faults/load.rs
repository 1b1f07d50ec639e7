//! Many launches at once, each with a result of its own.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use super::leftovers::Inventory;
use super::subject::{Subject, Twist, for_each_interface};
use crate::cases;
use crate::support::{Case, Run, World, amount};

pub fn cases() -> Vec<Case> {
    let others = cases![the_kernel_gets_everything_back.user_only()];
    [for_each_interface!(every_result_is_right), others].concat()
}

fn every_result_is_right(subject: &Subject<'_>) {
    let (world, launches) = (subject.world, amount(32, 10_000));
    let unwatched = AtomicUsize::new(0);
    let launch = |number: usize| {
        let status = number % 100;
        let script = format!(
            "for file in {}; do [ -s $file ] && echo $file; done
            for file in {}; do true 2>/dev/null >>$file && echo $file; done
            echo out {number}; echo error {number} >&2; exit {status}",
            subject.secrets, subject.frozen
        );
        let ran = subject.launch(&script, Twist::none()).result();
        assert_eq!(
            (ran.status as usize, &ran.stdout),
            (status, &format!("out {number}\n")),
            "{ran:#?}"
        );
        // All of the user's programs share the limit on inotify instances.
        unwatched.fetch_add(
            ran.stderr.matches("cannot watch every directory").count(),
            Relaxed,
        );
        let expected = ["cannot watch every directory", "orka: probe"];
        let rest = ran
            .stderr
            .lines()
            .filter(|line| !expected.iter().any(|words| line.contains(words)));
        assert_eq!(rest.collect::<Vec<_>>(), [format!("error {number}")]);
    };
    launch(0);
    let (inventory, bytes_before) = (Inventory::take(world), bytes_in_home(world));
    let (next, started) = (AtomicUsize::new(1), Instant::now());
    std::thread::scope(|scope| {
        for _ in 0..amount(16, 64) {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            scope.spawn(move || {
                numbers
                    .take_while(|&number| number <= launches)
                    .for_each(launch)
            });
        }
    });
    inventory.await_processes();
    assert_eq!(
        inventory.added_since(world),
        [""; 0].map(std::path::PathBuf::from)
    );
    let growth = bytes_in_home(world).saturating_sub(bytes_before);
    println!(
        "{launches} launches in {:.0?}; {unwatched:?} without inotify; the home grew by {growth} bytes",
        started.elapsed()
    );
    // The next launch that is alone cuts the journals down.
    launch(0);
    // Each launch that ran beside the others keeps the empty directories of a home and a `/tmp`.
    assert!(bytes_in_home(world) < bytes_before + 600_000 + amount(16, 64) * 60_000);
}

fn bytes_in_home(world: &World) -> usize {
    world.host("du -sb ~ | cut -f1").ok().parse().unwrap()
}

/// The launcher leaves mounts and watches to a kernel thread, and until that is done they count
/// against the user's limits. With each limit at one, more can be made only if none is left.
fn the_kernel_gets_everything_back(world: &World) {
    world.write(".orkashadow", ".env\n");
    let script = format!(
        "seq {} | xargs -P {} -I % orka-run --net none -- sleep 0.01 || exit
        cd /proc/sys/user; for limit in max_*_namespaces max_inotify_instances; do echo 1 >$limit; done
        until unshare -UmnpiuCf true; do sleep 0.1; done
        echo 100 | tee max_*_namespaces; cd -
        until said=$(orka-run -- sleep 0.05 2>&1) && [ -z \"$said\" ]; do sleep 0.1; done",
        amount(32, 10_000),
        amount(16, 64)
    );
    world
        .command("unshare")
        .args(["-Ur", "sh", "-c", &script])
        .run()
        .ok();
}
