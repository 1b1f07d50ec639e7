//! `mounts`, devices, and the root.

use serde_json::json;

use super::bundle::Bundle;
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        options_become_flags,
        recursive_options_reach_the_mounts_below.root_only(),
        a_bind_with_a_flag_loses_the_others_unless_they_are_locked.root_only(),
        a_tmpfs_takes_over_what_it_covers,
        an_overlay_may_have_many_layers.root_only(),
        owners_are_mapped.root_only(),
        there_may_be_more_sources_than_descriptors.root_only(),
        mounts_propagate_as_asked.root_only(),
        paths_are_masked_and_made_read_only,
        devices_are_made,
        the_root_can_be_entered_without_a_pivot,
    ]
}

/// A script that prints the flags of the mount at `path`.
fn flags_of(path: &str) -> String {
    format!("awk '$5 == \"{path}\" {{ flags = $6 }} END {{ print flags }}' /proc/self/mountinfo;")
}

fn options_become_flags(world: &World) {
    let mut bundle = Bundle::new(world);
    world.write("host/file", "text");
    bundle.mount(
        "tmpfs",
        "named",
        "/a",
        "nosuid nodev dev noexec noatime nosymfollow size=1m,mode=711 ro",
    );
    bundle.mount("tmpfs", "tmpfs", "/a/b", "sync dirsync lazytime nodiratime");
    bundle.mount("none", "host/file", "relative/file", "bind ro noexec");
    bundle
        .mount("tmpfs", "tmpfs", "/c", "ro rw")
        .mount("", "", "/c", "remount nodev");
    let script = ["/a", "/a/b", "/c"].map(flags_of).concat()
        + "stat -c %a /a; grep -c 'named .*size=1024k' /proc/self/mountinfo; \
        grep -c sync,dirsync,lazytime /proc/self/mountinfo; cat /relative/file; echo >/relative/file";
    let ran = bundle.run(&script);
    assert_eq!(
        ran.stdout,
        "ro,nosuid,noexec,noatime,nosymfollow\nrw,nodiratime,relatime\nrw,nodev,relatime\n711\n1\n1\ntext"
    );
    ran.fails(1, &["Read-only file system"]);
    bundle
        .mount("tmpfs", "tmpfs", "/d", "sized=1")
        .run("true")
        .fails(1, &["/d", "sized"]);
}

fn recursive_options_reach_the_mounts_below(world: &World) {
    let mut bundle = Bundle::new(world);
    world.host("mkdir -p host/below locked && mount -t tmpfs -o noexec tmpfs host/below && mount -t tmpfs -o ro tmpfs locked").ok();
    bundle
        .mount("bind", "host", "/flat", "bind")
        .mount("bind", "host", "/top", "rbind ro");
    bundle
        .mount("bind", "host", "/all", "rbind rro rnosuid rexec rnoatime")
        .mount("bind", "locked", "/locked", "rbind rw");
    let script = ["/flat/below", "/top/below", "/all/below", "/locked"]
        .map(flags_of)
        .concat();
    assert_eq!(
        bundle.run(&script).ok(),
        "\nrw,noexec,relatime\nro,nosuid,noatime\nro,relatime"
    );
}

fn a_bind_with_a_flag_loses_the_others_unless_they_are_locked(world: &World) {
    let mut bundle = Bundle::new(world);
    world.host("mkdir host && mount -t tmpfs tmpfs host && mount -o remount,bind,ro,noexec,noatime,nosymfollow host").ok();
    let mut script = String::new();
    for option in ["rprivate", "nosuid", "ro", "rw"] {
        let dest = format!("/{option}");
        bundle.mount("bind", "host", &dest, &format!("bind {option}"));
        script += &flags_of(&dest);
    }
    assert_eq!(
        bundle.run(&script).ok(),
        "ro,noexec,noatime,nosymfollow\nrw,nosuid,noatime\nro,noatime\nro,noatime"
    );
    assert_eq!(
        bundle.in_user_namespace().run(&script).ok(),
        "ro,noexec,noatime,nosymfollow\nro,nosuid,noexec,noatime\nro,noexec,noatime\nro,noexec,noatime"
    );
}

fn a_tmpfs_takes_over_what_it_covers(world: &World) {
    let mut bundle = Bundle::new(world);
    world.write("secret", "host");
    world.write("rootfs/data/inner/file", "image\n");
    world.symlink(world.path("secret"), "rootfs/data/link");
    world.host("cd rootfs && chmod 750 data && chmod 4711 data/inner/file && mkfifo data/pipe && mkdir -m 700 plain && touch plain/file").ok();
    bundle
        .mount("tmpfs", "tmpfs", "/data", "tmpcopyup")
        .mount("tmpfs", "tmpfs", "/plain", "")
        .mount("tmpfs", "tmpfs", "/new", "tmpcopyup");
    let script = "cat /data/inner/file; stat -c '%a %F' /data /data/inner/file /data/link /data/pipe /plain /new; ls /plain; echo >/data/inner/file";
    let expected = "image\n750 directory\n4711 regular file\n777 symbolic link\n644 fifo\n700 directory\n1777 directory";
    assert_eq!(bundle.run(script).ok(), expected);
    assert_eq!(world.read("rootfs/data/inner/file"), "image\n");
}

fn an_overlay_may_have_many_layers(world: &World) {
    let mut bundle = Bundle::new(world);
    let layer = |index| {
        world.write(format!("layer{index}/{index}"), "");
        world.text(&format!("layer{index}"))
    };
    let layers: Vec<String> = (0..30).map(layer).collect();
    bundle.mount(
        "overlay",
        "overlay",
        "/merged",
        &format!("lowerdir={} nodev", layers.join(":")),
    );
    assert_eq!(
        bundle
            .run(&(flags_of("/merged") + "ls /merged | wc -l"))
            .ok(),
        "rw,nodev,relatime\n30"
    );
}

fn owners_are_mapped(world: &World) {
    let mut bundle = Bundle::new(world);
    world
        .host("mkdir host && touch host/file && chown 5:6 host/file")
        .ok();
    let ranges = |host: u32| json!([{ "containerID": 0, "hostID": host, "size": 1000 }]);
    bundle.push("mounts", json!({
        "source": "host", "destination": "/own", "options": ["rbind", "ridmap"], "uidMappings": ranges(100), "gidMappings": ranges(200),
    }));
    assert_eq!(bundle.run("stat -c %u:%g /own/file").ok(), "105:206");

    bundle
        .remove("mounts", "destination", "/own")
        .push("linux.namespaces", json!({ "type": "user" }));
    bundle
        .set("linux.uidMappings", ranges(70000))
        .set("linux.gidMappings", ranges(70000));
    bundle
        .mount("bind", "host", "/own", "bind idmap")
        .mount("bind", "host", "/tmp", "bind");
    assert_eq!(
        bundle.run("stat -c %u:%g /own/file /tmp/file").ok(),
        "5:6\n65534:65534"
    );

    // A namespace that is joined has its ids already.
    let path = format!("/proc/{}/ns/user", bundle.start("first"));
    bundle
        .remove("linux.namespaces", "type", "user")
        .push("linux.namespaces", json!({ "type": "user", "path": path }))
        .set("linux.uidMappings", json!([]))
        .set("linux.gidMappings", json!([]));
    assert_eq!(bundle.run("stat -c %u:%g /own/file").ok(), "5:6");
}

fn there_may_be_more_sources_than_descriptors(world: &World) {
    let mut bundle = Bundle::new(world);
    let ids = json!([{ "containerID": 0, "hostID": 0, "size": 100 }]);
    bundle
        .push("linux.namespaces", json!({ "type": "user" }))
        .set("linux.uidMappings", ids.clone())
        .set("linux.gidMappings", ids)
        .set("process.rlimits", json!([]));
    for number in 0..600 {
        bundle.mount("bind", "rootfs/etc", &format!("/dev/m/{number}"), "bind");
    }
    bundle
        .script("ls /dev/m/*/passwd | wc -l; ulimit -n")
        .save();
    let output = world.host("ulimit -Sn 500; orka-run --root state run one");
    assert_eq!(output.ok(), "600\n500");
}

fn mounts_propagate_as_asked(world: &World) {
    let mut bundle = Bundle::new(world);
    world.host("mount --make-rshared / && mkdir host && mount -t tmpfs tmpfs host && mkdir host/in host/out").ok();
    bundle.grant("CAP_SYS_ADMIN");
    let mounts = || std::fs::read_to_string("/proc/self/mountinfo").unwrap();
    for (root, volume, goes_in, comes_out) in [
        ("", "rprivate", 0, 0),
        ("", "rslave", 1, 0),
        ("", "rshared", 1, 0),
        ("shared", "rshared", 1, 1),
    ] {
        let before = mounts();
        bundle.set("linux.rootfsPropagation", json!(root)).remove(
            "mounts",
            "destination",
            "/volume",
        );
        bundle
            .mount("bind", "host", "/volume", &format!("rbind {volume}"))
            .start("one");
        assert_eq!(mounts(), before);
        world.host("mount -t tmpfs inward host/in").ok();
        let seen = bundle
            .exec(
                "one",
                "mount -t tmpfs outward /volume/out; grep -c inward /proc/self/mountinfo; true",
            )
            .ok();
        assert_eq!(
            (seen, mounts().matches("outward").count()),
            (goes_in.to_string(), comes_out),
            "{root} {volume}"
        );
        bundle.call("delete --force one").ok();
        world.host("umount host/in host/out");
    }
    for (root, tag) in [
        ("shared", "shared:"),
        ("slave", "master:"),
        ("private", "-"),
        ("unbindable", "unbindable"),
    ] {
        let tags = bundle
            .set("linux.rootfsPropagation", json!(root))
            .run("head -1 /proc/self/mountinfo | cut -d' ' -f7")
            .ok();
        assert!(tags.starts_with(tag), "{root}: {tags}");
    }
}

fn paths_are_masked_and_made_read_only(world: &World) {
    let mut bundle = Bundle::new(world);
    for file in ["file", "directory/file", "fixed/file", "target"] {
        world.write(format!("rootfs/{file}"), "x");
    }
    world.symlink("/target", "rootfs/link");
    world.symlink("fixed", "rootfs/alias");
    bundle.set("root.readonly", json!(false));
    let script = "cat /file /target; ls /directory; for file in /fixed/file /directory/new /free; do touch $file 2>/dev/null && echo $file; done";
    assert_eq!(
        bundle.run(script).ok(),
        "xxfile\n/fixed/file\n/directory/new\n/free"
    );
    bundle.set(
        "linux.maskedPaths",
        json!(["/file", "/directory", "/link", "/missing", "/file/below"]),
    );
    bundle.set("linux.readonlyPaths", json!(["/alias", "/missing"]));
    assert_eq!(bundle.run(script).ok(), "/free");
}

fn devices_are_made(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.mount("", "", "/dev", "remount bind noexec");
    let listing = "fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero";
    assert_eq!(
        bundle
            .run("echo $(ls /dev); head -c 3 /dev/zero | wc -c")
            .ok(),
        format!("{listing}\n3")
    );
    bundle.push("linux.devices", json!({ "path": "/dev/more/zeros", "type": "c", "major": 1, "minor": 5, "fileMode": 0o640, "uid": 0, "gid": 0 }));
    bundle.push(
        "linux.devices",
        json!({ "path": "/dev/pipe", "type": "p", "fileMode": 0o600 }),
    );
    let mode = if world.is_root() { 640 } else { 666 };
    assert_eq!(
        bundle
            .run("stat -c '%a %t:%T' /dev/more/zeros /dev/pipe")
            .ok(),
        format!("{mode} 1:5\n600 0:0")
    );

    // Without a tmpfs, the second launch finds what the first has left.
    bundle.remove("mounts", "destination", "/dev");
    for _ in 0..2 {
        assert_eq!(bundle.run("stat -c %t:%T /dev/null").ok(), "1:3");
    }
    bundle.push(
        "linux.devices",
        json!({ "path": "/etc/passwd", "type": "c", "major": 1, "minor": 3 }),
    );
    bundle
        .run("true")
        .fails(1, &["/etc/passwd", "not that device"]);

    world.write("host/file", "");
    bundle
        .set("linux.devices", json!([]))
        .set("mounts", json!([]))
        .mount("bind", "host", "/dev", "bind")
        .mount("", "", "/dev", "remount noexec");
    assert_eq!(bundle.run("ls /dev").ok(), "file");
}

fn the_root_can_be_entered_without_a_pivot(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .set("process.args", json!(["sleep", "100"]))
        .detach("run --detach --no-pivot one")
        .ok();
    assert_eq!(
        bundle
            .exec("one", "echo $(ls /..) / $(ls /proc/1/root)")
            .ok(),
        "bin dev etc proc sys tmp / bin dev etc proc sys tmp"
    );
    assert_eq!(bundle.command("exec one ls /usr").run().status, 1);
}
