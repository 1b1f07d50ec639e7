//! `orka image run`, with the options of `docker run`.

use std::ffi::OsStr;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use serde_json::{Value, json};
use tar::EntryType::{Directory, Regular};

use super::roots::owned;
use super::{STORE, count};
use crate::cases;
use crate::support::podman::{BUSYBOX, IMAGE, PODMAN, Podman, USER_ID, add_user};
use crate::support::{Case, Ran, Run, World, eventually};
use crate::task::fixture::{busybox, orka, save};

const NAME: &str = "oci:../image";
const NEWUIDMAP: crate::support::needs::Need = crate::support::needs::Need::Program("newuidmap");

pub fn cases() -> Vec<Case> {
    let cases = cases![
        words_after_the_image_go_to_its_entry_point.user_only(),
        variables_and_the_working_directory.user_only(),
        volumes_have_shadows,
        a_volume_cannot_be_moved_away_from_its_shadows,
        a_named_volume_lasts_and_an_unnamed_one_does_not.user_only(),
        a_writable_root_is_thrown_away,
        links_in_a_writable_image_lead_set_up_nowhere,
        a_port_shows_under_another_number.root_only().enclosed(),
        without_subordinate_ids_it_says_what_is_missing
            .root_only()
            .enclosed(),
        owners_hold_with_subordinate_ids
            .root_only()
            .enclosed()
            .needs(NEWUIDMAP),
        a_killed_run_leaves_nothing_to_subordinate_ids
            .root_only()
            .enclosed()
            .needs(NEWUIDMAP),
        podman_takes_the_same_options
            .root_only()
            .enclosed()
            .needs(PODMAN),
    ];
    cases.into_iter().map(|case| case.needs(BUSYBOX)).collect()
}

fn shell(world: &World, options: &str, script: &str) -> Command {
    let mut command = orka(world, &format!("image run {options} {NAME} -- sh -c"));
    command.arg(script);
    command
}

fn run(world: &World, options: &str, script: &str) -> Ran {
    shell(world, options, script).run()
}

/// `command` as the user whom `add_user` has made.
fn as_user(world: &World, command: &Command) -> Command {
    let mut wrapped = world.command("setpriv");
    wrapped.args([format!("--reuid={USER_ID}"), format!("--regid={USER_ID}")]);
    wrapped
        .arg("--clear-groups")
        .arg(command.get_program())
        .args(command.get_args());
    wrapped
        .env("USER", "rootless")
        .env("XDG_RUNTIME_DIR", format!("/run/user/{USER_ID}"));
    wrapped
}

/// An image like a database server's, with a user whose home is closed to all others.
fn save_server(world: &World, config: Value) {
    let mut layer = busybox(world);
    for (path, content) in [
        (
            "etc/passwd",
            "root:x:0:0::/root:/bin/sh\ndb:x:70:70::/data:/bin/sh\n",
        ),
        ("etc/group", "root:x:0:\ndb:x:70:\ntls:x:71:db\n"),
    ] {
        layer = owned(layer, 0, 0).file(path, content);
    }
    layer = owned(layer, 0, 0).entry(Regular, 0o600, "roots", "", b"root's");
    layer = owned(layer, 70, 70).entry(Directory, 0o700, "data", "", b"");
    save(
        world,
        owned(layer, 70, 71).file("data/seed", "seed"),
        config,
    );
}

fn words_after_the_image_go_to_its_entry_point(world: &World) {
    save(
        world,
        busybox(world),
        json!({"Entrypoint": ["echo", "entry"], "Cmd": ["cmd"]}),
    );
    for (words, expected) in [
        ("--rm -it IMAGE", "entry cmd"),
        ("IMAGE -v --help --quiet", "entry -v --help --quiet"),
        ("IMAGE test -- --watch", "entry test -- --watch"),
        ("IMAGE --color -- x", "entry --color -- x"),
        ("IMAGE -- echo own", "own"),
        (
            "IMAGE --env A=1 --net none -- awk END{print(ENVIRON[\"A\"])}",
            "1",
        ),
        ("--entrypoint echo IMAGE", ""),
        ("--entrypoint echo IMAGE one", "one"),
        ("--entrypoint= IMAGE echo two", "two"),
    ] {
        let ran = orka(
            world,
            &format!("image run {}", words.replace("IMAGE", NAME)),
        )
        .run();
        assert_eq!(ran.ok(), expected, "{words}");
    }
    orka(world, &format!("image run {NAME} --net nne -- true"))
        .run()
        .fails(125, &["--net"]);
    orka(world, &format!("image run {NAME} -- absent"))
        .run()
        .fails(127, &["the image lacks"]);
    run(world, "-u nosuch", "true").fails(125, &["no user \"nosuch\""]);
    run(world, "", "apt-get install x; exit 9").fails(9, &["--writable --user 0"]);
}

fn variables_and_the_working_directory(world: &World) {
    save(
        world,
        busybox(world),
        json!({"Env": ["PATH=/bin", "A=image", "E=image"]}),
    );
    world.write(
        "vars",
        "\u{feff}# note\r\nA=\"file\"\r\nB=file\r\n\r\nPASSED\r\n",
    );
    let mut command = shell(
        world,
        "-e B=option -e BYTES -e E --env-file vars -w /new/place",
        "echo $A $B $PASSED $E ${#BYTES} $PWD",
    );
    command
        .env("PASSED", "on")
        .env("BYTES", OsStr::from_bytes(b"\xff"));
    assert_eq!(command.run().ok(), "\"file\" option on image 1 /new/place");
    assert_eq!(run(world, "-w sub", "pwd").ok(), "/work/sub");
    run(world, "-e =value", "true").fails(125, &["--env needs a name"]);
    world.write("vars", "A=1\nexport TOKEN=hunter2");
    let refused = run(world, "--env-file vars", "true");
    refused.fails(125, &["vars:2"]);
    assert!(!refused.stderr.contains("hunter2"));
}

fn volumes_have_shadows(world: &World) {
    save(world, busybox(world).symlink("link", "/work"), json!({}));
    world.write("sub/key.pem", "key");
    let script = "cat /link/src/sub/key.pem /ro/key.pem; echo made >/out/new; ! touch /ro/new";
    let volumes = "-v .:/link/src -v ./sub:/ro:ro,z -v ./out:/out";
    assert_eq!(run(world, volumes, script).ok(), "keykey");
    world.write(".orkashadow", "*.pem");
    for user in ["", "-u 0", "-u 0 --writable", "-u 1234:5678"] {
        std::fs::remove_file(world.path("out/new")).unwrap();
        assert_eq!(
            run(world, &format!("{volumes} {user}"), script).ok(),
            "",
            "{user}"
        );
        assert_eq!(world.read("out/new"), "made\n");
    }
    run(world, "-v ./absent:/a:ro", "true").fails(125, &["absent"]);
    run(world, "-v .:/bin/busybox/x", "true").fails(125, &["a file in the way"]);
}

fn a_volume_cannot_be_moved_away_from_its_shadows(world: &World) {
    save(world, busybox(world), json!({}));
    for (options, above) in [("--writable -u 0", "/above"), ("", "/tmp/above")] {
        let script = format!(
            "mkdir {above}.free && mv {above}.free {above}.moved && exec mv {above} {above}.2"
        );
        run(world, &format!("{options} -v .:{above}/src"), &script).fails(1, &["busy"]);
    }
}

fn a_named_volume_lasts_and_an_unnamed_one_does_not(world: &World) {
    save_server(world, json!({}));
    for (volume, second) in [("kept:/data", "seed++"), ("/data", "seed+")] {
        let add = || {
            run(
                world,
                &format!("-v {volume}"),
                "printf + >>/data/seed; ! touch /x && cat /data/seed",
            )
            .ok()
        };
        assert_eq!([add(), add()], ["seed+", second]);
    }
    run(world, "-v .:/src -v /src/inner", "true").fails(125, &["needs a name"]);
}

fn a_writable_root_is_thrown_away(world: &World) {
    save_server(world, json!({}));
    let script = "test ! -e /new && mkdir /new && rm -r /data /bin/ls && echo more >>/roots && touch /tmp/x ~/x && id -u";
    for (user, id) in [("", "1000"), ("-u 0", "0"), ("-u root:root", "0")] {
        assert_eq!(run(world, &format!("--writable {user}"), script).ok(), id);
        assert_eq!(count(world, "tmp"), 0);
    }
    run(world, "-u 0", "touch /new").fails(1, &["Read-only"]);
    let confined =
        "! mount -o remount,rw /ro && ! umount /ro && ! touch /ro/x && ! mknod /null c 1 3";
    run(world, "--writable -u 0 -v .:/ro:ro", confined).ok();
}

fn links_in_a_writable_image_lead_set_up_nowhere(world: &World) {
    let names = ["etc/hosts", "etc/passwd", "etc/resolv.conf", "tmp"];
    let link = |layer: super::fixture::Layer, name: &&str| layer.symlink(name, "/src/victim");
    save(world, names.iter().fold(busybox(world), link), json!({}));
    world.write("victim", "mine");
    assert_eq!(
        run(world, "--writable -u 5 -v .:/src", "touch /tmp/x && whoami").ok(),
        "worker"
    );
    assert_eq!(
        world.host("cat victim; stat -c ' %a' victim").ok(),
        "mine 644"
    );
}

fn a_port_shows_under_another_number(world: &World) {
    save(world, busybox(world), json!({}));
    let server = shell(
        world,
        "-p 127.0.0.1:8080:80/tcp",
        "nc -ll -p 80 -e echo served",
    )
    .start();
    eventually("the server answers", || {
        let mut answer = String::new();
        let read = TcpStream::connect("127.0.0.1:8080")
            .and_then(|mut server| server.read_to_string(&mut answer));
        read.is_ok() && answer == "served\n"
    });
    TcpListener::bind("127.0.0.1:80").unwrap();
    server.signal(rustix::process::Signal::TERM);
    assert_eq!(server.finish().status, 143);
    run(world, "-p 0.0.0.0:8080:80", "true").fails(125, &["only on the host's 127.0.0.1"]);
    run(world, "-p 53:53/udp", "true").fails(125, &["only TCP"]);
}

fn without_subordinate_ids_it_says_what_is_missing(world: &World) {
    add_user(world);
    world.write("/etc/subuid", "");
    save_server(world, json!({"User": "db", "Volumes": {"/data": {}}}));
    for (options, script, expected) in [
        ("", "touch /data/x && ! cat /roots && whoami", "db"),
        (
            "--writable -u 0",
            "chown 70:71 /roots && stat -c %u /roots",
            "0",
        ),
    ] {
        let ran = as_user(world, &shell(world, options, script)).run();
        assert_eq!(ran.ok(), expected);
        assert!(
            ran.stderr.contains("/etc/subuid has no") && ran.stderr.contains("usermod"),
            "{ran:?}"
        );
    }
}

fn owners_hold_with_subordinate_ids(world: &World) {
    add_user(world);
    save_server(world, json!({"User": "db", "Volumes": {"/data": {}}}));
    let run = |options, script| as_user(world, &shell(world, options, script)).run();
    let owners = "echo $(id -G) $(stat -c %u:%g /roots /data /data/seed)";
    assert_eq!(run("", owners).ok(), "70 71 0:0 70:70 70:71");
    assert_eq!(run("-u 0", owners).ok(), "0 0:0 70:70 70:71");
    run(
        "",
        "test ! -e /data/x && touch /data/x && ! cat /roots && ! touch /x",
    )
    .ok();
    run("--writable", "test ! -e /data/x && ! echo >>/etc/passwd").ok();

    // An entry point that starts as root takes its volume over, and becomes the server's user.
    let start = "chown -R db /v && chmod 700 /v && su db -c 'whoami >>/v/log; cat /v/log'";
    assert_eq!(run("-u 0 -v ./v:/v", start).ok(), "db");
    assert_eq!(run("-u 0 -v ./v:/v", start).ok(), "db\ndb");
    assert_eq!(
        world
            .host(&format!("find v ! -uid {USER_ID} -o ! -gid {USER_ID}"))
            .ok(),
        ""
    );

    as_user(world, &orka(world, "image prune --all")).run().ok();
    assert_eq!(world.host(&format!("find {STORE} -mindepth 2")).ok(), "");
}

fn a_killed_run_leaves_nothing_to_subordinate_ids(world: &World) {
    add_user(world);
    save_server(world, json!({}));
    let start = |script| as_user(world, &shell(world, "--writable -u 0 -v ./v:/v", script));
    let server = "chown db /v && chmod 700 /v && exec su db -c 'touch /v/x /data/x; echo up; exec sleep 600'";
    for (signal, status) in [
        (rustix::process::Signal::TERM, 143),
        (rustix::process::Signal::KILL, -9),
    ] {
        let mut running = start(server).start();
        assert_eq!(running.line(), "up");
        running.signal(signal);
        assert_eq!(running.finish().status, status);
    }
    // What is left of the killed sandbox holds its locks for a moment.
    eventually("the next run tidies up", || {
        let listed = start("ls /v").run();
        listed.stdout == "x\n" && count(world, "tmp") == 0
    });
}

fn podman_takes_the_same_options(world: &World) {
    let _podman = Podman::new(world, true);
    world.write("key.pem", "key");
    let options =
        "--engine podman --net none --shadow *.pem --writable -u 0 -e A=1 -v .:/src --pull never";
    let mut command = orka(world, &format!("image run {options} {IMAGE} sh -c"));
    command
        .arg("touch /new /src/made && chown 5 /new && echo $(id -u) $A $PWD $(cat /src/key.pem)");
    assert_eq!(as_user(world, &command).run().ok(), "0 1 /");
    assert_eq!(world.host("stat -c %u made").ok(), USER_ID.to_string());
}
