//! The same command lines through both programs.

use super::{assert_same, dump};
use crate::cases;
use crate::support::needs::{BWRAP, PYTHON};
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    let cases = cases![
        filesystem_options,
        filesystem_errors,
        overlays,
        usage_errors,
        processes_and_environments,
        namespaces_and_ids,
        capabilities,
        descriptors,
        seccomp_filters.needs(PYTHON),
        locks.needs(PYTHON),
        joining_namespaces,
        maps_written_by_the_caller,
        nested_in_itself,
    ];
    cases.into_iter().map(|case| case.needs(BWRAP)).collect()
}

/// Each line must succeed, and alike on both sides.
#[track_caller]
fn assert_each_succeeds(world: &World, lines: &str) {
    lines
        .lines()
        .for_each(|line| drop(assert_same(world, line.trim()).ok()));
}

/// Each line's options must be refused, and alike on both sides.
#[track_caller]
fn assert_each_is_refused(world: &World, lines: &str) {
    for options in lines.lines() {
        assert_same(world, &format!("bwrap {}", options.trim())).fails(1, &["bwrap: "]);
    }
}

fn filesystem_options(world: &World) {
    for options in [
        "--bind dir /t --ro-bind file /t/sub/new --dev-bind /dev/null /t/null",
        "--ro-bind-try gone /t/a --bind-try gone /t/b --dev-bind-try gone /t/c --bind-try dir /t/d",
        "--dev /t",
        "--dev /t --remount-ro /t --unshare-ipc --mqueue /t/shm",
        "--perms 0700 --dir /t/a/b --perms 0750 --dir /t/c/d --perms 1777 --dir /t/e --dir /t/a --chmod 2711 /t/c",
        "--tmpfs /t/a --perms 0700 --size 0x100000 --tmpfs /t/b/c --size 8192 --perms 01777 --tmpfs /t/d",
        "--file 3 /t/a/file --perms 0400 --file 4 /t/b/file --bind-data 5 /t/c/file --perms 0644 --ro-bind-data 6 /t/d/file",
        "--perms 000 --ro-bind-data 3 /t/closed --perms 000 --tmpfs /t/shut --remount-ro /t/shut",
        "--symlink target /t/link --symlink target /t/link --dir /t/real --symlink /t/real /t/via --dir /t/via/made",
        "--bind-fd 7 /t/dir --ro-bind-fd 3 /t/file",
        "--bind dir t/relative --dir /t/x/../y/ --dir //t//z/.",
        "--bind dir /t --file 3 /t/file --dir /t/made --symlink file /t/link",
        "--dir /gone --tmpfs / $BARE --proc /proc --dir /t --remount-ro /",
    ] {
        for pid_namespace in ["", "--unshare-pid"] {
            let redirections = "3<file 4<file 5<file 6<file 7<dir";
            assert_same(
                world,
                &format!(
                    "bwrap $BARE {pid_namespace} --proc /proc {options} {} {redirections}",
                    dump("/t")
                ),
            )
            .ok();
        }
    }
    assert_same(
        world,
        &format!("bwrap $HOST --tmpfs /tmp --dev /dev {}", dump("/tmp /dev")),
    )
    .ok();
    assert_same(
        world,
        &format!("bwrap --dev-bind / / --tmpfs /tmp {}", dump("/tmp")),
    )
    .ok();
    assert_same(
        world,
        "bwrap $BARE --size 65536 --tmpfs /t stat -fc '%b %S' /t",
    )
    .ok();
    assert_same(
        world,
        "script -qec \"bwrap $BARE --proc /proc --dev /dev tty\" /dev/null",
    )
    .ok();
}

fn filesystem_errors(world: &World) {
    assert_each_is_refused(
        world,
        "--bind gone /t true
        --bind-try file/below /t true
        --bind-fd 9 /t true
        --dir /t --bind file /t true
        --bind file /t --bind dir /t true
        --bind file /t --dir /t true
        --bind file /t --dir /t/below true
        --bind file /t --tmpfs /t true
        --ro-bind dir /t --dir /t/new true
        --ro-bind dir /t --dir /t/new/below true
        --ro-bind dir /t --bind file /t/new true
        --ro-bind dir /t --file 0 /t/file true
        --ro-bind dir /t --symlink a /t/new true
        --ro-bind dir /t --chmod 700 /t true
        --dir /t --file 0 /t true
        --dir /t --symlink a /t true
        --symlink a /t --symlink b /t true
        --chmod 700 /gone true
        --remount-ro /gone true
        --dir /t --remount-ro /t true
        --file 9 /t true
        --ro-bind-data 9 /t true
        $HOST --chdir /gone true
        $HOST --lock-file /gone true
        $HOST no-such-program
        $HOST --unshare-pid no-such-program
        $HOST ./file
        $HOST ''
        true",
    );
}

fn overlays(world: &World) {
    let layers = "--overlay-src lower --overlay-src dir";
    let write = "sh -c 'cat /t/*i* /t/only; echo new >/t/file; rm /t/only; cat /t/file; stat -c %a /t; ls /t'";
    for kind in [
        "--tmp-overlay /t",
        "--ro-overlay /t",
        "--overlay upper work /t",
    ] {
        assert!(
            assert_same(
                world,
                &format!("bwrap $BARE --unshare-user {layers} {kind} {write}")
            )
            .stdout
            .starts_with("one\nonly\n")
        );
        assert_same(
            world,
            &format!(
                "bwrap $BARE --unshare-user --proc /proc {layers} {kind} {}",
                dump("/t")
            ),
        )
        .ok();
    }
    assert_same(
        world,
        "mv lower 'a,b:c\\d' && bwrap $BARE --overlay-src a,* --tmp-overlay /t cat /t/file",
    )
    .ok();
    let overlapping =
        "bwrap --overlay-src dir --overlay-src dir/sub --ro-overlay /t true 2>&1 | sed s/.*://";
    assert!(
        assert_same(world, overlapping)
            .ok()
            .contains("may not overlap")
    );
    assert_each_is_refused(
        world,
        "--overlay-src gone --tmp-overlay /t true
        --overlay-src dir --ro-overlay /t true
        --tmp-overlay /t true
        --overlay upper work /t true
        --overlay-src dir --dir /t true
        --overlay-src dir true",
    );
}

fn usage_errors(world: &World) {
    let help = world.host("bwrap --help").ok();
    let options: Vec<Vec<&str>> = help
        .lines()
        .filter(|line| line.starts_with("    --"))
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert!(options.len() > 60, "{help}");
    let our_help = world.host("orka-run --unshare-all --help").ok();
    for words in &options {
        assert!(
            our_help.contains(&format!("    {} ", words[0])),
            "{}",
            words[0]
        );
        // An operand's name is in capitals.
        if words[1].len() > 1 && words[1].chars().all(|letter| letter.is_ascii_uppercase()) {
            assert_each_is_refused(world, words[0]);
        }
    }
    assert_each_is_refused(
        world,
        "--no-such-option true
        -x true
        --level-prefix --chdir a --chdir b --nope
        --bind=a b true
        --args x true
        --args 9 true
        --sync-fd -1 true
        --seccomp 0a true
        --uid '' true
        --gid 1x true
        --argv0 a --argv0 b true
        --perms 8 --dir /t true
        --perms 10000 --dir /t true
        --perms 1 --perms 1 --dir /t true
        --perms 1 --symlink a b true
        --chmod '' /t true
        --size 0 --tmpfs /t true
        --size +1 --tmpfs /t true
        --size 1k --tmpfs /t true
        --size 9223372036854775808 --tmpfs /t true
        --size 1 --size 1 --tmpfs /t true
        --size 1 --dir /t true
        --cap-add NOTHING true
        --cap-drop sys_admin true
        --setenv a=b c true
        --unsetenv '' true
        --hostname a true
        --as-pid-1 true
        --unshare-pid --as-pid-1 --lock-file /t true
        --disable-userns true
        --userns-block-fd 0 true
        --unshare-user --userns-block-fd 0 true
        --unshare-user --userns 0 true
        --unshare-all --userns 0 true
        --unshare-user --disable-userns --info-fd 1 --userns-block-fd 0 true
        --userns 0 true
        --exec-label a true
        --file-label a true
        --seccomp 0 --add-seccomp-fd 0 true
        --add-seccomp-fd 0 --seccomp 0 true",
    );
    assert_same(world, "bwrap --version").ok();
    assert_same(
        world,
        "bwrap 2>&1 | head -1; bwrap --unshare-all -- 2>/dev/null",
    )
    .fails(1, &[]);
    assert_same(world, "bwrap $HOST --uid 7 id -u");
}

fn processes_and_environments(world: &World) {
    assert_each_succeeds(
        world,
        r#"bwrap $HOST --setenv PATH /usr/bin --setenv A 1 --setenv B 2 --setenv A 3 --unsetenv LANG --unsetenv B --setenv B 4 env
        bwrap $HOST --setenv A 1 --clearenv --setenv B '' env
        bwrap $HOST --argv0 other -- sh -c 'echo $0'
        bwrap $HOST --chdir /usr --chdir /etc pwd
        bwrap $HOST --chdir usr printenv PWD
        cd /bin && bwrap $HOST printenv PWD
        bwrap $BARE printenv PWD
        bwrap $BARE --dir $HOME sh -c 'pwd; printenv PWD'
        umask 027; bwrap $BARE --dir /t sh -c 'umask; stat -c %a / /t'
        bwrap $HOST sh -c 'exit 42'; echo $?
        bwrap $HOST --unshare-pid sh -c 'kill -KILL $$'; echo $?
        bwrap $HOST --unshare-pid sh -c 'echo $$ $PPID'
        bwrap $HOST --unshare-pid --as-pid-1 sh -c 'echo $$'
        bwrap $HOST --new-session sh -c 'test $(cut -d" " -f6 /proc/self/stat) = $$'
        env --ignore-signal=PIPE,HUP --block-signal=USR1 bwrap $HOST --unshare-pid grep -E '^(Sig[BI]|NoNew|Seccomp)' /proc/self/status
        echo 'echo script $1' >run && chmod +x run && bwrap $HOST ./run word
        bwrap $HOST --not-a-security-boundary true
        printf '%s\0' --setenv A 'x y' --chdir /usr ignored >list && bwrap $HOST --args 3 sh -c 'echo $A; pwd' 3<list
        printf -- '--args\0003' | bwrap --args 0 true; echo $?
        mkfifo go && { bwrap --dev-bind / / --unshare-pid sh -c '{ read line <go; echo later; } & echo first'; echo >go; } | cat"#,
    );
}

fn namespaces_and_ids(world: &World) {
    let which_differ = r#"sh -c 'for kind in cgroup ipc mnt net pid user uts; do
        grep -qF $(readlink /proc/self/ns/$kind) outside || echo $kind; done'"#;
    for options in [
        "",
        "--unshare-all",
        "--unshare-all --share-net",
        "--share-net --unshare-all",
        "--unshare-user",
        "--unshare-user-try",
        "--unshare-ipc",
        "--unshare-pid",
        "--unshare-net",
        "--unshare-uts",
        "--unshare-cgroup",
        "--unshare-cgroup-try",
    ] {
        assert_same(
            world,
            &format!("readlink /proc/self/ns/* >outside; bwrap $HOST {options} {which_differ}"),
        )
        .ok();
    }
    let hidden_limit = "unshare -Urm sh -c 'mount -t tmpfs none /proc/sys/user &&
        { readlink /proc/self/ns/user; bwrap --bind / / --unshare-user-try readlink /proc/self/ns/user; } | uniq | wc -l'";
    assert_eq!(assert_same(world, hidden_limit).ok(), "2");
    assert_each_succeeds(
        world,
        "bwrap $HOST --unshare-user --uid 12 --gid 34 sh -c 'id -u; id -g; cat /proc/self/uid_map /proc/self/setgroups; stat -c %u .'
        bwrap $HOST --unshare-user --uid 0 --gid 0 --dev /dev sh -c 'id -u; stat -c %u:%g /dev'
        bwrap $HOST --unshare-uts --hostname box hostname
        bwrap $HOST --unshare-net sh -c 'grep -c 127.0.0.1 /proc/net/fib_trie; cat /proc/net/if_inet6; true'
        bwrap --bind / / --unshare-user unshare -U true
        bwrap --bind / / --unshare-user --disable-userns unshare -U true; echo $?
        bwrap --bind / / --unshare-user --disable-userns bwrap $HOST --unshare-user true; echo $?
        bwrap $HOST --unshare-user --disable-userns --assert-userns-disabled true
        bwrap $HOST --assert-userns-disabled true; echo $?",
    );
}

fn capabilities(world: &World) {
    for changes in [
        "",
        "--cap-drop ALL",
        "--cap-drop ALL --cap-add cap_chown --cap-add CAP_BPF",
        "--cap-drop CAP_KILL",
        "--cap-drop all --cap-add 12",
    ] {
        for namespaces in [
            "",
            "--unshare-user",
            "--unshare-user --uid 0",
            "--unshare-user --uid 5 --dev /dev --unshare-pid",
        ] {
            assert_same(
                world,
                &format!("bwrap $HOST {namespaces} {changes} grep ^Cap /proc/self/status"),
            )
            .ok();
        }
    }
    assert_each_succeeds(
        world,
        "bwrap $HOST --unshare-user --cap-add ALL grep ^Cap /proc/self/status
        bwrap $HOST --unshare-all --proc /proc --cap-add CAP_KILL sh -c 'until grep CapPrm:.0*$ /proc/1/status; do :; done'
        bwrap $BARE --unshare-user --uid 5 --dev /dev --tmpfs /t --cap-add ALL perl -e '$t = q(/t); print syscall(166, $t, 0)'",
    );
}

fn descriptors(world: &World) {
    assert_each_succeeds(
        world,
        r#"bwrap $HOST sh -c 'cat <&5' 5<file
        bwrap $HOST --file 3 /dev/null true 3<file; echo $?
        bwrap $BARE --unshare-pid --proc /proc --file 3 /t --bind-fd 4 /u --info-fd 5 --json-status-fd 6 --sync-fd 7 --block-fd 8 ls /proc/2/fd 3<file 4<dir 5>a 6>b 7>c 8<file 9<file
        bwrap $HOST --unshare-pid --as-pid-1 --sync-fd 7 sh -c 'echo kept >&7' 7>&1
        bwrap $HOST --unshare-all --info-fd 3 true 3>&1 | tr -d 0-9
        bwrap $HOST --unshare-net --json-status-fd 3 sh -c 'exit 42' 3>&1 | sed -E 's/[0-9]{3,}|pid": [0-9]+//g'
        bwrap $HOST --json-status-fd 3 no-such-program 3>&1 | tr -d 0-9
        bwrap $HOST --info-fd 3 sh -c 'grep -c "pid\": $$," info; grep -c $(readlink /proc/self/ns/mnt | tr -dc 0-9) info' 3>info
        { sleep 0.1; echo early >mark; echo; } | bwrap $HOST --block-fd 0 cat mark
        mkfifo go && bwrap --bind / / --sync-fd 3 sh -c 'sleep 0.1; echo done >mark' 3>&1 >/dev/null | { cat; cat mark; }
        mkfifo go && bwrap --bind / / --unshare-pid sh -c 'exec 3>&-; read line <go' 3>&1 >/dev/null | { cat; echo >go; }"#,
    );
}

fn seccomp_filters(world: &World) {
    // Loads the call's number, answers one call with an errno, and allows the rest.
    let filter = |name: &str, call: i64, errno: i32| {
        let program = format!(
            "(0x20,0,0,0), (0x15,0,1,{call}), (6,0,0,{}), (6,0,0,0x7fff0000)",
            0x5_0000 + errno
        );
        let write = format!(
            "import struct; open('../{name}', 'wb').write(b''.join(struct.pack('HBBI', *i) for i in [{program}]))"
        );
        world.host(&format!("python3 -c \"{write}\"")).ok();
    };
    filter("uname", libc::SYS_uname, libc::EDQUOT);
    filter("again", libc::SYS_uname, libc::ENOSPC);
    filter("wait", libc::SYS_rt_sigtimedwait, libc::EPERM);
    filter("seccomp", libc::SYS_seccomp, libc::EPERM);
    filter("clone", libc::SYS_clone, libc::EPERM);
    assert_each_succeeds(
        world,
        "bwrap $HOST --seccomp 3 uname 3<../uname; echo $?
        bwrap $HOST --unshare-pid --add-seccomp-fd 3 --add-seccomp-fd 4 uname 3<../uname 4<../again; echo $?
        bwrap $HOST --unshare-pid --proc /proc --seccomp 3 sh -c 'until grep Seccomp:.2 /proc/1/status; do :; done' 3<../uname
        bwrap $HOST --unshare-pid --seccomp 3 sh -c 'exit 3' 3<../wait; echo $?
        bwrap $HOST --add-seccomp-fd 3 --add-seccomp-fd 4 uname 3<../seccomp 4<../again; echo $?
        bwrap $HOST --unshare-pid --seccomp 3 echo ran 3<../clone
        bwrap $HOST --seccomp 3 true 3<file; echo $?
        head -c8 /dev/zero | bwrap $HOST --seccomp 0 true; echo $?
        bwrap $HOST --seccomp 0 true </dev/null; echo $?",
    );
}

fn locks(world: &World) {
    let attempt = "python3 -c 'import fcntl; fcntl.lockf(open(\"file\", \"a\"), fcntl.LOCK_EX | fcntl.LOCK_NB)' 2>/dev/null; echo $?";
    let held = format!(
        "mkfifo go; bwrap --bind / / --lock-file $PWD/file sh -c 'sleep 0.1; echo; read line <go' | {{ read line; {attempt}; echo >go; cat; {attempt}; }}"
    );
    assert_eq!(assert_same(world, &held).ok(), "1\n0");
}

fn joining_namespaces(world: &World) {
    let with_first_sandbox = |script: &str| {
        format!(
            r#"mkfifo go; bwrap --bind / / --unshare-user --unshare-pid --info-fd 3 sh -c 'echo; read line <go' 3>info | {{
                read line; pid=$(sed -n 's/.*child-pid": \([0-9]*\).*/\1/p' info); readlink /proc/$pid/ns/pid /proc/$pid/ns/user >theirs
                {{ {script}; }} 4</proc/$pid/ns/user 5</proc/$pid/ns/pid; echo >go; }}"#
        )
    };
    let shared = "sh -c 'for kind in pid user; do grep -cF $(readlink /proc/self/ns/$kind) theirs; done; true'";
    for (options, expected) in [
        ("", "0\n1"),
        ("--pidns 5", "1\n1"),
        ("--pidns 5 --unshare-pid --proc /proc", "0\n1"),
    ] {
        assert_eq!(
            assert_same(
                world,
                &with_first_sandbox(&format!("bwrap $HOST --userns 4 {options} {shared}"))
            )
            .ok(),
            expected
        );
    }
    assert_eq!(
        assert_same(
            world,
            &with_first_sandbox(
                "bwrap $HOST --userns 4 --pidns 5 --unshare-pid sh -c 'exit $$'; echo $?"
            )
        )
        .ok(),
        "2"
    );

    // As Flatpak does: mount in the outer of two user namespaces, and run in the inner.
    let two_levels = r#"mkfifo go; unshare -Ur sh -c 'unshare -Ur sh -c "echo \$PPID \$\$; read line <go"; true' | {
        read outer inner; readlink /proc/$inner/ns/user >theirs
        bwrap $HOST --userns 4 --userns2 5 readlink /proc/self/ns/user 4</proc/$outer/ns/user 5</proc/$inner/ns/user | cmp - theirs && echo joined
        echo >go; }"#;
    assert_eq!(assert_same(world, two_levels).ok(), "joined");
}

fn maps_written_by_the_caller(world: &World) {
    let script = r#"mkfifo info go; bwrap $HOST --unshare-user --info-fd 3 --userns-block-fd 4 id -u 3>info 4<>go &
        pid=$(sed -n 's/.*child-pid": \([0-9]*\).*/\1/p' info)
        echo deny >/proc/$pid/setgroups; echo 77 $(id -u) 1 >/proc/$pid/uid_map; echo 77 $(id -g) 1 >/proc/$pid/gid_map
        echo >go; wait"#;
    assert_eq!(assert_same(world, script).ok(), "77");
}

fn nested_in_itself(world: &World) {
    let level = "bwrap --bind / / --unshare-all --dev /dev --bind /proc /proc";
    assert_same(
        world,
        &format!(
            "{level} {level} bwrap $BARE --unshare-all --proc /proc --dev /t {}",
            dump("/t")
        ),
    )
    .ok();
    assert_same(
        world,
        "bwrap $HOST --unshare-all --proc /proc bwrap $HOST --unshare-user touch file",
    )
    .fails(1, &["Read-only"]);
}
