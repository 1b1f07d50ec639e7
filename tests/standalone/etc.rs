//! System programs find their settings in `/etc` and the processors in `/sys`, and no credential shows.

use crate::cases;
use crate::support::needs::{Need, PYTHON};
use crate::support::{Case, Ran, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        programs_read_the_same_as_outside
            .needs(PYTHON)
            .needs(Need::Program("lscpu")),
        no_credential_shows_even_to_root,
        a_change_shows_in_the_next_launch,
        a_share_can_add_to_it,
        it_is_the_same_without_a_cache,
    ]
}

/// Runs `script` as root of a user namespace, in which `/etc` is empty and writable.
fn with_own_etc(world: &World, script: &str) -> Ran {
    let script = format!("set -e; mount -t tmpfs -o mode=755 none /etc; umask 022; {script}");
    world
        .command("unshare")
        .args(["-Urm", "sh", "-c", &script])
        .run()
}

fn programs_read_the_same_as_outside(world: &World) {
    let script = r#"lscpu | grep -v 'MHz\|BIOS'; getconf _NPROCESSORS_CONF; cat /etc/debian_version; cksum /etc/services /etc/ssl/certs/*.crt
        python3 -c 'import mimetypes; mimetypes.init(); print(len(mimetypes.types_map))'"#;
    assert_eq!(world.sandbox(&[], script).ok(), world.host(script).ok());
}

fn no_credential_shows_even_to_root(world: &World) {
    let script = r#"cd /etc; mkdir -p app/closed tool ssl/private
        echo secret >app/own; chmod 600 app/own
        echo secret >app/group; chmod 640 app/group
        echo secret >app/closed/file; chmod 750 app/closed
        echo secret | tee app/.env app/token app/server.key ssl/private/site shadow >/dev/null
        printf -- '-----BEGIN PRIVATE KEY-----\nsecret\n' >app/site.pem
        printf 'colour = blue\ndb_password = secret\nurl = https://me:secret@mirror/\n' >tool/settings
        cd ~/project; grep -rl secret /etc | wc -l
        orka-run -- sh -c 'grep -Rls secret /etc; cat /etc/tool/settings'
        grep -rl secret ~/.cache || true"#;
    assert_eq!(
        with_own_etc(world, script).ok(),
        "10\ncolour = blue\ndb_password = \nurl = https://mirror/"
    );
}

fn a_change_shows_in_the_next_launch(world: &World) {
    let script = "show() { sleep 0.05; orka-run -- true; orka-run -- sh -c 'cat /etc/tool/*/* 2>/dev/null || echo absent'; }
        show; mkdir -p /etc/tool/deep; echo one >/etc/tool/deep/file; show
        echo two >/etc/tool/deep/file; sleep 1; orka-run -- cat /etc/tool/deep/file
        chmod 600 /etc/tool/deep/file; sleep 1; show
        rm -r /etc/tool; echo file >/etc/tool; orka-run -- cat /etc/tool";
    assert_eq!(
        with_own_etc(world, script).ok(),
        "absent\none\ntwo\nabsent\nfile"
    );
}

fn a_share_can_add_to_it(world: &World) {
    let script = "mkdir /etc/app; echo own >/etc/app/token; echo hidden >/etc/app/plain; echo other >/etc/other; echo new >~/new
        orka-run --ro /etc/app/token --ro ~/new:/etc/made/new -- sh -c 'cat /etc/app/token /etc/made/new /etc/other; touch /etc/file 2>&1 | grep -c Read-only'
        orka-run --ro /etc/app:/app --shadow plain -- cat /app/plain /etc/app/plain
        orka-run -- ls /etc/app";
    assert_eq!(
        with_own_etc(world, script).ok(),
        "own\nnew\nother\n1\nplain"
    );
}

fn it_is_the_same_without_a_cache(world: &World) {
    let list = || {
        world.sandboxed(&[], "cd /etc; find . -type f | sort | xargs cksum; find . -type l -printf '%p %l\\n' | sort")
    };
    assert_eq!(
        list().env("XDG_CACHE_HOME", "/proc/absent").run().ok(),
        list().run().ok()
    );
}
