//! What the default sandbox shows, and as whom.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use crate::cases;
use crate::support::needs::{CC, Need};
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        make_builds_and_tests_a_project
            .needs(CC)
            .needs(Need::Program("make")),
        the_caller_is_mirrored,
        the_rest_of_the_host_is_invisible,
        etc_has_settings_and_no_credentials,
        etc_links_are_followed,
        system_directories_are_read_only.needs(Need::File("/etc/hosts")),
        home_and_temporary_space_are_private,
        home_and_its_ancestors_are_not_mounted_unasked,
        unusual_homes_work,
        shares_show_where_and_how_they_are_asked_to,
        a_share_leaves_no_mount_point_on_the_host,
        the_whole_host_can_be_shared,
        names_are_bytes,
        the_working_directory_can_be_chosen,
        devices_work_and_their_nodes_cannot_be_changed,
    ]
}

fn make_builds_and_tests_a_project(world: &World) {
    world.write(
        "main.c",
        "#include <stdio.h>\nint main(void) { puts(\"6 7\"); }\n",
    );
    world.write("Makefile", "test: main\n\t@./main | awk '{ print $$1 * $$2 }' >/dev/stdout\nmain: main.c\n\t@cc -o $@ $<\n");
    assert_eq!(world.orka_run(&["--", "make", "test"]).run().ok(), "42");
    assert!(world.path("main").is_file());
}

fn the_caller_is_mirrored(world: &World) {
    let inside = world
        .sandbox(
            &[],
            "id -u; id -g; echo $HOME; getent passwd $(id -u) | cut -d: -f6; touch made",
        )
        .ok();
    assert_eq!(
        inside,
        world.host("id -u; id -g; echo $HOME; echo $HOME").ok()
    );
    let name = world
        .host("id -un 2>/dev/null >name && cat name || echo $USER")
        .ok();
    assert_eq!(
        world.sandbox(&[], "id -un; echo $USER").ok(),
        format!("{name}\n{name}")
    );
    let (made, project) = (
        world.path("made").metadata().unwrap(),
        world.project.metadata().unwrap(),
    );
    assert_eq!((made.uid(), made.gid()), (project.uid(), project.gid()));
}

fn the_rest_of_the_host_is_invisible(world: &World) {
    world.write("~/.ssh/id", "key");
    world.write("~/other/file", "text");
    let script = "for path in ~/.ssh/id ../other/file /sys/class /var/log /etc/pam.d /proc/self/root/var/log; do
        if [ -e $path ]; then echo $path; fi; done";
    assert_eq!(world.host(script).ok().lines().count(), 6);
    assert_eq!(world.sandbox(&[], script).ok(), "");
}

fn etc_has_settings_and_no_credentials(world: &World) {
    let script = "for name in hosts resolv.conf ld.so.cache localtime alternatives/awk ssl/certs/ca-certificates.crt; do
        cksum /etc/$name 2>/dev/null || echo no $name; done";
    assert_eq!(
        world.sandbox(&["--net", "host"], script).ok(),
        world.host(script).ok()
    );
    let found = world.sandbox(
        &[],
        "ls -d /etc/shadow /etc/gshadow /etc/ssh/*_key /etc/ssl/private /etc/sudoers /etc/environment",
    );
    assert_eq!(found.stdout, "");
    assert!(
        world
            .sandbox(&[], "wc -l </etc/passwd")
            .ok()
            .parse::<u32>()
            .unwrap()
            <= 3
    );
}

/// As with systemd-resolved and NixOS, staged by an outer sandbox.
fn etc_links_are_followed(world: &World) {
    let script = "mount -t tmpfs none /etc && mount -t tmpfs none /run && mkdir -p /run/resolve /run/static &&
        echo nameserver 127.0.0.53 >/run/resolve/stub && echo secret >/run/resolve/other && echo listed >/run/static/hosts &&
        ln -s ../run/resolve/stub /etc/resolv.conf && ln -s /run/static /etc/static && ln -s /etc/static/hosts /etc/hosts &&
        orka-run --net host -- sh -c 'cat /etc/resolv.conf /etc/hosts; ls /run/resolve 2>/dev/null; true'";
    let shown = world
        .command("unshare")
        .args(["-Urm", "sh", "-c", script])
        .run();
    assert_eq!(shown.ok(), "nameserver 127.0.0.53\nlisted");
}

fn system_directories_are_read_only(world: &World) {
    for path in [
        "/usr",
        "/usr/bin",
        "/etc",
        "/etc/passwd",
        "/etc/hosts",
        "/",
        "/dev",
    ] {
        world
            .sandbox(&[], &format!("chmod u+w {path}"))
            .fails(1, &["Read-only file system"]);
    }
}

fn home_and_temporary_space_are_private(world: &World) {
    let places = "~ /tmp /var/tmp /run /dev/shm";
    let name = world.root.file_name().unwrap().to_str().unwrap().to_owned() + ".mark";
    world
        .sandbox(
            &[],
            &format!("for place in {places}; do echo text >$place/{name} || exit; done"),
        )
        .ok();
    let leftovers = format!("for place in {places}; do ls $place/{name} 2>/dev/null; done; true");
    assert_eq!(world.host(&leftovers).ok(), "");
    assert_eq!(world.sandbox(&[], &leftovers).ok(), "");
}

fn home_and_its_ancestors_are_not_mounted_unasked(world: &World) {
    world.write("~/secret", "text");
    for directory in [&world.home, &world.root, std::path::Path::new("/")] {
        let ran = world
            .sandboxed(&[], "pwd; ls -A -I go ~")
            .current_dir(directory)
            .run();
        assert_eq!(ran.ok(), world.text("~"));
        assert_eq!(ran.stderr.lines().count(), 1, "{ran:?}");
        assert!(
            ran.stderr.contains("is not mounted") && ran.stderr.contains("--rw ."),
            "{ran:?}"
        );

        let asked = world
            .sandboxed(&["--ro", "."], "pwd")
            .current_dir(directory)
            .run();
        assert_eq!(asked.ok(), directory.to_str().unwrap());
        // With the root, there may be a line on any damaged repository of the machine's.
        assert!(!asked.stderr.contains("is not mounted"), "{asked:?}");
    }
    assert_eq!(
        world
            .sandboxed(&["--rw", "."], "cat secret")
            .current_dir(&world.home)
            .run()
            .ok(),
        "text"
    );
}

fn unusual_homes_work(world: &World) {
    world.symlink("home", "../../link");
    let through_link = world.root.join("link");
    let script = "touch ~/file && cd ~ && echo $HOME";
    for home in [through_link.to_str().unwrap(), "/nonexistent"] {
        let ran = world
            .sandboxed(&[], script)
            .env("HOME", home)
            .env("XDG_CACHE_HOME", world.path("~/cache"))
            .env("XDG_STATE_HOME", world.path("~/state"))
            .run();
        assert_eq!(ran.ok(), home);
    }
    for home in [
        Some("/"),
        Some("/usr/bin"),
        Some(""),
        Some("relative"),
        None,
    ] {
        let mut command = world.sandboxed(&[], script);
        command
            .env("XDG_CACHE_HOME", world.path("~/cache"))
            .env("XDG_STATE_HOME", world.path("~/state"))
            .env_remove("HOME")
            .envs(home.map(|home| ("HOME", home)));
        assert!(command.run().ok().starts_with('/'), "{home:?}");
    }
}

fn shares_show_where_and_how_they_are_asked_to(world: &World) {
    world.write("~/data/file", "data");
    world.write("~/a:b/file", "colon");
    world.symlink("data", "~/link");
    assert_eq!(
        world.sandbox(&["--ro", "../data"], "cat ~/data/file").ok(),
        "data"
    );
    assert_eq!(
        world.sandbox(&["--ro", "../link"], "cat ~/link/file").ok(),
        "data"
    );
    assert_eq!(
        world
            .sandbox(&["--ro", "../data/file:/in/deep"], "cat /in/deep")
            .ok(),
        "data"
    );
    assert_eq!(
        world
            .sandbox(
                &["--ro", "../a:b", "--ro", "../a:b:/c:d"],
                "cat ../a:b/file /c:d/file"
            )
            .ok(),
        "coloncolon"
    );
    world
        .sandbox(&["--ro", "../data"], "touch ~/data/new")
        .fails(1, &["Read-only"]);
    world
        .sandbox(&["--rw", "../data", "--ro", "../data"], "touch ~/data/new")
        .fails(1, &["Read-only"]);
    world
        .sandbox(&["--ro", "."], "touch new")
        .fails(1, &["Read-only"]);
    world
        .sandbox(
            &["--ro", "../data", "--rw", "../data"],
            "echo new >~/data/new",
        )
        .ok();
    assert_eq!(world.read("~/data/new"), "new\n");

    // The inner one counts, in either order.
    world.write("vendor/file", "");
    world
        .sandbox(
            &["--ro", "vendor", "--rw", "."],
            "touch top && touch vendor/new",
        )
        .fails(1, &["vendor/new", "Read-only"]);

    world
        .sandbox(&["--ro", "missing"], "true")
        .fails(125, &["missing", "No such file"]);
    world
        .sandbox(&["--ro", "../data:relative"], "true")
        .fails(125, &["DEST must start with /"]);
    world
        .sandbox(&["--ro", "../data:/a/../b"], "true")
        .fails(125, &["/a/../b", "'..'"]);
}

fn a_share_leaves_no_mount_point_on_the_host(world: &World) {
    world.write("~/data/file", "data");
    let share = format!("../data:{}", world.text("new/inner"));
    world
        .sandbox(&["--ro", &share], "true")
        .fails(125, &["new/inner", "create it there first"]);
    assert_eq!(world.host("ls -A").ok(), "");
    world.host("mkdir -p new/inner").ok();
    assert_eq!(
        world.sandbox(&["--ro", &share], "cat new/inner/file").ok(),
        "data"
    );
}

fn the_whole_host_can_be_shared(world: &World) {
    let script = "test -e /etc/profile && touch /tmp/file file && echo $$ && touch /var/new";
    let ran = world.sandbox(&["--ro", "/"], script);
    ran.fails(1, &["/var/new", "Read-only"]);
    assert_eq!(ran.stdout, "2\n");
}

fn names_are_bytes(world: &World) {
    let directory = world.path(OsStr::from_bytes(b"caf\xe9 \n,dir"));
    world.write(directory.join(OsStr::from_bytes(b"\xff\n.key")), "secret");
    world.write(directory.join("plain"), "plain");
    let mut command = world.sandboxed(
        &["--shadow", "*.key"],
        "cat -- *; printf %s \"$0\" | od -An -tx1",
    );
    assert_eq!(
        command
            .arg(OsStr::from_bytes(b"\xfe"))
            .current_dir(&directory)
            .run()
            .ok(),
        "plain fe"
    );
}

fn the_working_directory_can_be_chosen(world: &World) {
    world.write("sub/file", "");
    let sub = world.text("sub");
    assert_eq!(
        world
            .sandbox(&["--workdir", "sub"], "pwd; printenv PWD")
            .ok(),
        format!("{sub}\n{sub}")
    );
    assert_eq!(world.sandbox(&["--workdir", "/usr"], "pwd").ok(), "/usr");
    world
        .sandbox(&["--workdir", "/var/log"], "pwd")
        .fails(125, &["/var/log", "--ro"]);
    world
        .host("mkdir gone && cd gone && rmdir ../gone && orka-run -- true")
        .fails(125, &["current directory"]);
}

fn devices_work_and_their_nodes_cannot_be_changed(world: &World) {
    let script = "echo >/dev/null && head -c4 /dev/urandom | wc -c && ! echo 2>/dev/null >/dev/full && script -qec tty /dev/null";
    assert_eq!(world.sandbox(&[], script).ok().trim_end(), "4\n/dev/pts/0");
    world
        .sandbox(&[], "chmod 666 /dev/null")
        .fails(1, &["Read-only"]);
}
