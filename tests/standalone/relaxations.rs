//! `--discard-writes`, `--device` and `--allow-nested`.

use super::shadows::{plant, visible};
use crate::cases;
use crate::support::needs::{BWRAP, Need, PYTHON};
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        discard_writes_names_a_mount_as_the_obstacle,
        discarded_writes_never_reach_the_host,
        shadows_hold_over_discarded_writes,
        a_device_can_be_added,
        a_nested_sandbox_runs.needs(BWRAP).user_only(),
        chromium_runs_with_its_own_sandbox
            .needs(Need::Program("chromium"))
            .user_only(),
        a_nested_namespace_cannot_lift_a_shadow.needs(PYTHON),
        nesting_is_refused_over_writable_shadows,
    ]
}

fn discarded_writes_never_reach_the_host(world: &World) {
    plant(world, "kept removed dir/file ~/out/file");
    world.host("chmod 750 .").ok();
    let before = world.host("ls -lAR --full-time").ok();
    let script = "echo changed >kept && rm removed && mkdir new && mv dir/file new && cat kept && ls && stat -c %a . && touch ~/out/real";
    assert_eq!(
        world
            .sandbox(&["--discard-writes", "--rw", "../out"], script)
            .ok(),
        "changed\ndir\nkept\nnew\n750"
    );
    assert_eq!(world.host("ls -lAR --full-time").ok(), before);
    assert!(world.path("~/out/real").exists());
    assert_eq!(
        world
            .sandbox(
                &["--discard-writes"],
                "perl -e 'rename q(dir), q(other); print $!'"
            )
            .ok(),
        "Invalid cross-device link"
    );
}

fn shadows_hold_over_discarded_writes(world: &World) {
    plant(world, ".env config/key secrets/a plain");
    world.write(".orkashadow", ".env\n/config/key\nsecrets/\n");
    assert_eq!(
        visible(
            world,
            &["--discard-writes"],
            ".env config/key secrets/a plain"
        ),
        "plain"
    );
    assert_eq!(
        world
            .sandbox(
                &["--discard-writes"],
                "mv config other 2>/dev/null; cat */key"
            )
            .ok(),
        ""
    );
}

fn a_device_can_be_added(world: &World) {
    // A device that anybody may open, on any machine, and that the sandbox does not have.
    let stage = "mount --rbind /dev ../../dev && mount -t tmpfs none /dev && mkdir /dev/gpu &&
        for name in null zero full random urandom tty; do touch /dev/$name && mount --bind ../../dev/$name /dev/$name; done &&
        touch /dev/gpu/card && mount --bind /dev/zero /dev/gpu/card && ln -s gpu/card /dev/link &&";
    world.host("mkdir ../../dev").ok();
    let run = |options: &str, path: &str| {
        let script = format!(
            "{stage} orka-run {options} -- sh -c 'echo >{path} && head -c3 {path} | wc -c'"
        );
        world
            .command("unshare")
            .args(["-Urm", "sh", "-c", &script])
            .run()
    };
    run("", "/dev/gpu/card").fails(2, &["/dev/gpu/card"]);
    for (device, path) in [
        ("/dev/gpu/card", "/dev/gpu/card"),
        ("/dev/gpu", "/dev/gpu/card"),
        ("/dev/link", "/dev/link"),
    ] {
        assert_eq!(run(&format!("--device {device}"), path).ok(), "3");
    }
    world
        .sandbox(&["--device", "/etc"], "true")
        .fails(125, &["--device /etc", "--ro"]);
    world
        .sandbox(&["--device", "/dev/no-such-gpu"], "true")
        .fails(125, &["/dev/no-such-gpu", "No such file"]);
}

fn a_nested_sandbox_runs(world: &World) {
    let nested = "bwrap --ro-bind / / --unshare-all --proc /proc --dev /dev sh -c 'echo $$'";
    world.sandbox(&[], nested).fails(1, &["No permissions"]);
    assert_eq!(world.sandbox(&["--allow-nested"], nested).ok(), "2");
    let ours = format!("{}/orka-run", world.programs.display());
    assert_eq!(
        world
            .sandbox(&["--allow-nested", "--ro", &ours], "orka-run -- echo inner")
            .ok(),
        "inner"
    );
    assert!(
        world
            .sandbox(&["--allow-nested", "--dry-run"], "true")
            .ok()
            .contains("filesystem rules off")
    );
}

fn chromium_runs_with_its_own_sandbox(world: &World) {
    let page = "chromium --headless --allow-chrome-scheme-url --dump-dom chrome://sandbox";
    let plain = world.sandbox(&["--net", "none"], page);
    assert!(plain.stderr.contains("No usable sandbox"), "{plain:#?}");
    let nested = world
        .sandbox(&["--net", "none", "--allow-nested"], page)
        .ok();
    assert!(nested.contains("You are adequately sandboxed"), "{nested}");
}

/// Enters new user and mount namespaces, with every capability.
const NESTED: &str = "import ctypes, os
libc = ctypes.CDLL(None)
assert libc.unshare(0x10020000) == 0
";

fn a_nested_namespace_cannot_lift_a_shadow(world: &World) {
    plant(world, "config/.env");
    let attempts = "print(libc.umount2(b'config/.env', 2), libc.mount(b'config', b'/tmp', None, 0x1000, None), libc.umount2(b'/', 2))
print(repr(open('config/.env').read()))
os.chroot('/usr')
for _ in range(20): os.chdir('..')
print('usr' in os.listdir())";
    world.write("attack.py", format!("{NESTED}{attempts}"));
    for mode in [&["--ro", "."][..], &["--discard-writes"]] {
        let ran = world.sandbox(
            &[&["--allow-nested", "--shadow", ".env"], mode].concat(),
            "python3 attack.py",
        );
        assert_eq!(ran.ok(), "-1 -1 -1\n''\nTrue");
    }
}

fn nesting_is_refused_over_writable_shadows(world: &World) {
    plant(world, ".env");
    world
        .sandbox(&["--allow-nested", "--shadow", ".env"], "true")
        .fails(125, &["--allow-nested", "/.env", "--discard-writes"]);
    world
        .sandbox(&["--allow-nested", "--shadow", "!.env"], "true")
        .ok();
    world.write(".orkashadow", "absent\n");
    world
        .sandbox(&["--allow-nested", "--shadow", "!.env"], "true")
        .fails(125, &[".orkashadow"]);
}

fn discard_writes_names_a_mount_as_the_obstacle(world: &World) {
    let script = "mkdir m && mount -t tmpfs none m && orka-run --discard-writes -- true";
    world
        .host(&format!("unshare -Urm sh -c '{script}'"))
        .fails(125, &["something mounted inside it"]);
}
