//! A launch reads only the directories that have changed since the last, and still finds every match.

use proptest::collection::vec;
use proptest::sample::select;

use super::default_shadows::COMMIT;
use crate::cases;
use crate::support::needs::{GIT, Need, STRACE};
use crate::support::{Case, World, amount, for_each_sample};

/// On other filesystems, such as an overlay, no record is kept.
const EXACT_TIMES: Need = Need::Condition("ext4, XFS, Btrfs or tmpfs on /tmp", || {
    let kinds = [0xEF53, 0x5846_5342, 0x9123_683E, 0x0102_1994];
    rustix::fs::statfs("/tmp").is_ok_and(|found| kinds.contains(&(found.f_type as u32)))
});

pub fn cases() -> Vec<Case> {
    cases![
        unchanged_directories_are_not_read
            .needs(STRACE)
            .needs(EXACT_TIMES),
        matches_that_change_no_directory_are_found.needs(GIT),
        a_command_cannot_hide_a_change,
        a_mount_is_a_change.root_only().enclosed(),
        the_record_never_changes_the_result.user_only(),
    ]
}

/// Lets the stamps settle, and has a launch record them.
const RECORD: &str = "sleep 0.03 && orka-run -- true";
/// What the launch's own search finds. In a run, the watcher would make up for a miss.
const SHADOWED: &str =
    "orka-run --dry-run -- true | sed -n \"/^shadowed:/,/^layers:/s|^  $PWD/\\([^:]*\\):.*|\\1|p\"";

/// 1,110 directories, three deep, with names from `0/0/0` to `9/9/9`.
fn plant_tree(world: &World) {
    world.write(".orkashadow", "*.key\nsecrets/\n/1/*/token\n");
    for index in 0..1000 {
        let path = format!("{}/{}/{}/file", index / 100, index / 10 % 10, index % 10);
        world.write(path, "text");
    }
}

fn shadowed_after(world: &World, change: &str) -> String {
    let ran = world.host(&format!("{change} && {SHADOWED}"));
    ran.ok().replace('\n', " ")
}

fn unchanged_directories_are_not_read(world: &World) {
    plant_tree(world);
    let listings = |options: &str| -> usize {
        let trace =
            format!("strace -fo ~/calls -e getdents64 orka-run {options} --dry-run -- true");
        let count = format!("{trace} >/dev/null && grep -c 'getdents64(' ~/calls");
        world.host(&count).ok().parse().unwrap()
    };
    world.host(RECORD).ok();
    assert!(listings("--shadow other") > 2000);
    assert!(listings("") < 60);

    assert_eq!(shadowed_after(world, "touch 9/9/9/a.key"), "9/9/9/a.key");
    assert!(listings("") < 80);
}

fn matches_that_change_no_directory_are_found(world: &World) {
    plant_tree(world);
    world.write("9/9/8/.env", "secret");
    world.write("vault", "");
    world.symlink("../../../vault", "9/9/9/secrets");
    let prepare = format!("git init -q && git add 9/9/8/.env && {COMMIT} && {RECORD}");
    assert_eq!(shadowed_after(world, &prepare), "");
    assert_eq!(
        shadowed_after(world, "git rm -q --cached 9/9/8/.env"),
        "9/9/8/.env"
    );
    assert_eq!(
        shadowed_after(world, "rm vault && mkdir vault"),
        "9/9/8/.env 9/9/9/secrets vault/"
    );
    let more = shadowed_after(world, "echo /9/9/7/file >>.orkashadow");
    assert!(more.starts_with("9/9/7/file "), "{more}");
}

fn a_command_cannot_hide_a_change(world: &World) {
    plant_tree(world);
    world.host(RECORD).ok();
    let forge = "for record in ~/.cache/orka/git-v2/*; do true 2>/dev/null >>$record && echo written; done | uniq
        touch -r 9/9/9 ~/times && touch 9/9/9/a.key && touch -r ~/times 9/9/9";
    assert_eq!(world.sandbox(&["--rw", ".."], forge).ok(), "");
    assert_eq!(shadowed_after(world, "true"), "9/9/9/a.key");
    assert_eq!(world.host(forge).ok(), "written");
}

fn a_mount_is_a_change(world: &World) {
    plant_tree(world);
    world.write("~/other/a.key", "secret");
    let cover = format!("mount --bind 0/0/0 9/9/9 && {RECORD} && umount 9/9/9");
    world.write("9/9/9/b.key", "secret");
    assert_eq!(shadowed_after(world, &cover), "9/9/9/b.key");
    assert_eq!(
        shadowed_after(world, "mount --bind ~/other 8/8/8"),
        "8/8/8/a.key 9/9/9/b.key"
    );
}

fn the_record_never_changes_the_result(world: &World) {
    plant_tree(world);
    let place = || select(&["1", "9", "1/1", "1/9", "9/9", "1/9/9", "9/9/9", "9/9/9/9"][..]);
    let steps = [
        "touch $a/a.key",
        "touch $a/token",
        "touch $a/.env",
        "rm $a/a.key $a/token $a/.env",
        "mkdir -p $a/secrets/x",
        "mkdir -p $a/new/er && touch $a/new/er/b.key",
        "mv -T $a moved && mv -T $b $a; mv -T moved $b",
        "mv -T $a $b/9.old && ln -s $PWD/$b/9.old $a",
        "chmod 0 $a",
        "chmod -R u+rwX .",
        "echo file >$a/.orkashadow",
        "rm $a/.orkashadow",
        "touch */*/*/. && sleep 0.03",
        "orka-run -- true",
    ];
    let step = (select(steps.to_vec()), place(), place());
    for_each_sample(amount(12, 300), vec(step, 1..5), |steps| {
        let line = |(step, a, b): &(&str, &str, &str)| format!("a={a} b={b}; {step}\n");
        let script = String::from_iter(steps.iter().map(line));
        world.host(&format!("{RECORD}\n{script}"));
        assert_eq!(
            shadowed_after(world, "true"),
            shadowed_after(world, "export XDG_CACHE_HOME=~/empty"),
            "{script}"
        );
    });
}
