//! Where the value can be found while the command runs, and what is left afterwards.

use rustix::process::Signal;

use super::*;
use crate::cases;
use crate::support::eventually;

pub fn cases() -> Vec<Case> {
    cases![
        the_command_finds_the_value_nowhere,
        the_broker_is_closed_and_ends_with_the_launcher.user_only(),
        a_launch_without_secrets_has_no_broker.user_only(),
    ]
}

/// Prints the kinds of place that have the value. Its argument is the value backwards.
const SEARCH: &str = r#"
import glob, os, sys
def has(data): return sys.argv[1].encode() in data[::-1]
def read(path, start=0, size=1 << 24):
    try: return os.pread(os.open(path, os.O_RDONLY | os.O_NONBLOCK), size, start)
    except (OSError, OverflowError): return b''
found = set()
for process in glob.glob('/proc/[0-9]*'):
    found |= {name for name in ('environ', 'cmdline') if has(read(f'{process}/{name}'))}
    for line in read(f'{process}/maps').decode().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split('-'))
        if ' rw' in line and has(read(f'{process}/mem', start, end - start)): found.add('memory')
for top in '/run', os.environ['HOME'], '/dev/shm', '/etc/ssl':
    for directory, _, names in os.walk(top):
        found |= {name for name in names if has(read(f'{directory}/{name}'))}
print(*sorted(found))
"#;

fn the_command_finds_the_value_nowhere(world: &World) {
    let _site = serve_site(world);
    world.write("search.py", SEARCH);
    let backwards = String::from_iter(VALUE.chars().rev());
    let script = format!("get https://site.test/page; python3 search.py {backwards}");
    assert_eq!(in_clear(world, &script).ok(), "hello\nenviron memory");
    for more in ["", "--allow-nested", "--env TOKEN"] {
        let ran = sandboxed(world, &format!("{SECRET} {more}"), &script).run();
        assert_eq!(ran.ok(), "hello");
    }
}

/// The ids of the launcher's children that are brokers.
fn brokers(world: &World, launcher: &Running) -> String {
    world
        .host(&format!(
            "pgrep -x -P {} orka-broker || true",
            launcher.pid()
        ))
        .ok()
}

fn the_broker_is_closed_and_ends_with_the_launcher(world: &World) {
    let _site = serve_site(world);
    for is_killed in [false, true] {
        let mut launcher = sandboxed(world, SECRET, "get https://site.test/page; read _").start();
        assert_eq!(launcher.line(), "hello");
        let broker = format!("/proc/{}", brokers(world, &launcher));
        assert_eq!(world.read(&format!("{broker}/cmdline")), "orka\0__broker\0");
        world
            .host(&format!("cat /proc/{}/maps", launcher.pid()))
            .ok();
        world
            .host(&format!("cat {broker}/maps"))
            .fails(1, &["Permission denied"]);
        if is_killed {
            launcher.signal(Signal::KILL);
        }
        launcher.finish();
        eventually("the broker has ended", || {
            std::fs::read(format!("{broker}/cmdline"))
                .unwrap_or_default()
                .is_empty()
        });
    }
}

fn a_launch_without_secrets_has_no_broker(world: &World) {
    let mut launcher = world
        .sandboxed(&[], "ls /run/orka/trust || echo none; read _")
        .start();
    assert_eq!(launcher.line(), "none");
    assert_eq!(brokers(world, &launcher), "");
    launcher.finish();
}
