//! A shadowed path in the index or in history hides the repository's git data.

use super::{SECRET, fresh_repository, host, inside, repository, settle, under_a_plain_mask};
use crate::cases;
use crate::support::needs::{BWRAP, STRACE};
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        a_committed_secret_hides_the_git_data.needs(BWRAP),
        secrets_are_found_wherever_git_keeps_them.user_only(),
        every_storage_format_is_read.user_only(),
        the_answer_follows_the_repository_and_the_patterns,
        tampering_does_not_make_a_later_run_hide_less.user_only(),
        old_records_go_unless_they_protect,
        what_cannot_be_checked_is_hidden.user_only(),
        nested_and_shared_repositories_count,
        an_alias_of_a_secret_counts,
        random_histories_agree_with_git.user_only(),
        many_packs_need_few_descriptors.user_only(),
        a_long_search_says_so_once.needs(STRACE).user_only(),
        a_warm_launch_reads_no_git_data_and_a_new_commit_little
            .needs(STRACE)
            .user_only(),
    ]
}

const COMMIT_AND_REMOVE: &str =
    "git add .env; git commit -qm add; git rm -q --cached .env; git commit -qm remove";

/// Whether the project's git data is hidden, with one line that says so. Asks twice, so that the
/// second answer comes from the cache.
#[track_caller]
fn is_hidden(world: &World, options: &[&str]) -> bool {
    settle();
    let [first, second] = [(); 2].map(|()| world.sandbox(options, "ls -A .git | wc -l"));
    assert_eq!(first, second);
    let hidden = first.ok() == "0";
    assert_eq!(
        first.stderr.lines().count(),
        usize::from(hidden),
        "{first:#?}"
    );
    hidden
}

fn a_committed_secret_hides_the_git_data(world: &World) {
    repository(world, "");
    assert!(!is_hidden(world, &[]));
    host(world, "git add .env; git commit -qm add");
    assert_eq!(under_a_plain_mask(world, "git show HEAD:.env").ok(), SECRET);

    let ran = world.sandbox(&[], "git show HEAD:.env; git diff");
    assert!(!ran.stdout.contains(SECRET));
    ran.fails(129, &["the shadowed .env is in its index", "--git-history"]);
    assert!(is_hidden(world, &[]));
    assert_eq!(
        inside(world, &["--git-history"], "git show HEAD:.env"),
        SECRET
    );
}

fn secrets_are_found_wherever_git_keeps_them(world: &World) {
    let tree = "git add .env; tree=$(git write-tree); git rm -q --cached .env";
    for script in [
        "git add .env",
        &format!("{COMMIT_AND_REMOVE}; rm .env"),
        "git stash -qu",
        "git stash -qu; echo two >src/file; git stash -q",
        "git checkout -qb side; git add .env; git commit -qm add; git checkout -q main; rm -r .git/logs",
        "git add .env; git commit -qm add; git reset -q HEAD~; rm .git/ORIG_HEAD",
        &format!("{tree}; git update-ref refs/snapshots/one $tree"),
        &format!("{tree}; git tag -am tag tag $(git commit-tree -m add $tree); git pack-refs --all"),
        // The same content as an innocent file, and the same tree as an innocent directory.
        "mv .env plain; git add plain; git commit -qm add; git mv plain key.pem; git commit -qm move; git rm -q key.pem",
        "git mv src secrets; git commit -qm move; git mv secrets src; git commit -qm back",
        // Only the merge itself adds it.
        "git checkout -qb side; git commit -q --allow-empty -m side; git checkout -q main
         git merge -q --no-ff --no-commit side; git add .env; git commit -qm merge; git rm -q --cached .env",
        "git worktree add -q ../other; cp .env ../other; git -C ../other add .env",
    ] {
        fresh_repository(world, "");
        assert!(!is_hidden(world, &[]), "{script}");
        host(world, script);
        assert!(is_hidden(world, &[]), "{script}");
    }
}

fn every_storage_format_is_read(world: &World) {
    let has_reftable = world
        .host("git init -q --ref-format=reftable ../probe")
        .status
        == 0;
    let formats = [
        ("", "git gc -q --aggressive"),
        ("", "git -c repack.useDeltaBaseOffset=false repack -qadf"),
        (
            "",
            "git pack-objects -q --all --reflog --index-version=2,64 .git/objects/pack/pack </dev/null; git prune-packed",
        ),
        ("--object-format=sha256", "git gc -q"),
        ("", "git update-index --index-version 4"),
        ("", "git update-index --split-index"),
        ("", "git -c index.threads=4 update-index --index-version 4"),
        ("", "git sparse-checkout set --sparse-index src"),
        ("--ref-format=reftable", "true"),
        ("--ref-format=reftable --object-format=sha256", "git gc -q"),
    ];
    for (options, store) in formats
        .into_iter()
        .filter(|(options, _)| has_reftable || !options.contains("reftable"))
    {
        fresh_repository(world, options);
        host(
            world,
            "mkdir many; for n in $(seq 40); do echo $n >many/$n; done
                     for n in 1 2 3; do echo more >>many/$n; git add many; git commit -qm $n; done",
        );
        host(world, store);
        assert!(!is_hidden(world, &[]), "{options} {store}");
        host(world, &format!("git add .env; {store}"));
        assert!(is_hidden(world, &[]), "{options} {store}");
        // Now only a reflog leads to it.
        host(
            world,
            &format!(
                "git commit -qm add; git reset -q HEAD~; git update-ref -d ORIG_HEAD; {store}"
            ),
        );
        let ran = world.sandbox(&[], "true");
        ran.fails(0, &["the shadowed .env is in its history"]);
    }
}

fn the_answer_follows_the_repository_and_the_patterns(world: &World) {
    repository(world, "");
    assert!(!is_hidden(world, &[]));
    assert!(is_hidden(world, &["--shadow", "src/"]));
    assert!(!is_hidden(world, &[]));
    host(world, "git add .env");
    assert!(is_hidden(world, &[]));
    host(
        world,
        "git commit -qm add; git reset -q HEAD~; rm .git/ORIG_HEAD",
    );
    assert!(is_hidden(world, &[]));
    host(world, "git reflog expire --expire=now --all");
    assert!(!is_hidden(world, &[]));

    // A shallow clone is fine until it is deepened, which moves no ref.
    host(
        world,
        &format!(
            "{COMMIT_AND_REMOVE}; mv .git ../origin.git; git clone -q --depth 1 file://$HOME/origin.git ../copy; mv ../copy/.git ."
        ),
    );
    assert!(!is_hidden(world, &[]));
    host(world, "git fetch -q --unshallow");
    assert!(is_hidden(world, &[]));

    host(
        world,
        "for record in ~/.cache/orka/git-v1/*; do head -c 40 $record >cut; mv cut $record; done",
    );
    assert!(is_hidden(world, &[]));
}

fn tampering_does_not_make_a_later_run_hide_less(world: &World) {
    let forget = "git reflog expire --expire=now --all; rm -f .git/ORIG_HEAD";
    for tampering in [
        "git reset -q --soft HEAD~2",
        "git replace --graft HEAD",
        "git rev-parse HEAD >.git/shallow",
        "git update-ref -d refs/heads/main; rm .git/index",
        "rm .git/objects/$(git rev-parse HEAD~ | sed 's,..,&/,')",
    ] {
        fresh_repository(world, "");
        host(world, COMMIT_AND_REMOVE);
        let blob = host(world, "git hash-object .env");
        world
            .sandbox(&["--git-history"], &format!("{tampering}; {forget}"))
            .ok();
        assert!(
            !world
                .host("git log --format= --name-only")
                .stdout
                .contains(".env"),
            "{tampering}"
        );
        assert_eq!(host(world, &format!("git cat-file blob {blob}")), SECRET);
        assert!(is_hidden(world, &[]), "{tampering}");
    }
    fresh_repository(world, "");
    host(world, COMMIT_AND_REMOVE);
    inside(
        world,
        &["--git-history"],
        &format!("git reset -q --soft HEAD~2; {forget}"),
    );
    world.sandbox(&[], "true").fails(0, &["git gc --prune=now"]);
    host(world, "git gc -q --prune=now");
    assert!(!is_hidden(world, &[]));
}

fn old_records_go_unless_they_protect(world: &World) {
    repository(world, "");
    assert!(!is_hidden(world, &[]));
    host(world, COMMIT_AND_REMOVE);
    let forget =
        "git reset -q --soft HEAD~2; git reflog expire --expire=now --all; rm .git/ORIG_HEAD";
    inside(world, &["--git-history"], forget);
    let left_at = |days: u32| {
        let script = format!(
            "cd ~/.cache/orka/git-v1; echo open >killed.journal; touch -d '{days} days ago' *
             (git init -q ~/{days}; cd ~/{days}; orka-run -- true)
             find . -type f -mtime +1 | sed 's/.*[.]//' | sort -u | xargs"
        );
        host(world, &script)
    };
    assert_eq!(left_at(89), "answer clean commondir found journal");
    assert_eq!(left_at(91), "found journal");
    assert_eq!(
        host(world, "cd ~/.cache/orka/git-v1; find *.journal -mtime +1"),
        "killed.journal"
    );
    assert!(is_hidden(world, &[]));
}

fn what_cannot_be_checked_is_hidden(world: &World) {
    let head = ".git/objects/$(git rev-parse HEAD | sed 's,..,&/,')";
    let bomb = "tree=$(git rev-parse HEAD:src); for level in $(seq 600); do \
                tree=$(printf '040000 tree %s\\t%s\\n' $tree a $tree b | git mktree); done; git update-ref refs/bomb $tree";
    for damage in [
        "echo junk >.git/index",
        "rm .git/index; mkfifo .git/index",
        &format!("object={head}; rm -f $object; echo junk >$object"),
        "git gc -q; chmod u+w .git/objects/pack/*; truncate -s 30 .git/objects/pack/*.pack",
        "mv .git/refs ../refs; ln -s ../../refs .git/refs",
        "echo $HOME >.git/objects/info/alternates",
        "echo $HOME >.git/commondir",
        "echo '[' >>.git/config",
        bomb,
    ] {
        fresh_repository(world, "");
        host(world, damage);
        let ran = world.sandbox(&[], "ls -A .git");
        ran.fails(0, &["cannot be checked"]);
        assert_eq!(ran.stdout, "", "{damage}");
    }
}

fn nested_and_shared_repositories_count(world: &World) {
    repository(world, "");
    for place in ["vendor/library", "../beside"] {
        host(
            world,
            &format!(
                "git init -q {place}; cp .env {place}; cd {place}; {COMMIT_AND_REMOVE}; rm .env"
            ),
        );
    }
    let script = "git status --porcelain; git log --format=%s; find vendor/library/.git ../beside/.git -mindepth 1";
    let ran = world.sandbox(&["--ro", "../beside", "--shadow", ".env"], script);
    assert_eq!(ran.ok(), "one");
    ran.fails(0, &["vendor/library is hidden", "beside is hidden"]);

    // The git directory is shared, and its work tree is not.
    host(world, COMMIT_AND_REMOVE);
    let mut from_below = world.sandboxed(&["--ro", "../.git"], "ls -A ../.git");
    assert_eq!(from_below.current_dir(world.path("src")).run().ok(), "");
}

fn an_alias_of_a_secret_counts(world: &World) {
    repository(world, "");
    assert!(!is_hidden(world, &[]));
    world.symlink("src/file", "key.pem");
    assert!(is_hidden(world, &[]));
}

/// Branches, merges and names that sort awkwardly, checked against `git ls-tree` of every commit.
fn random_histories_agree_with_git(world: &World) {
    const NAMES: [&str; 8] = ["a", "a/b", "a.b", "a/b/c", "a0", "a-/b", "b/a", "b/a/a.b"];
    let mut state = 0x2545_f491_4f6c_dd1d_u64;
    let mut below = |limit: usize| {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    let mut verdicts = [0; 2];
    for _ in 0..8 {
        let mut stream = String::new();
        for mark in 1..=6 {
            stream += &format!(
                "commit refs/heads/b{mark}\nmark :{mark}\ncommitter a <a@b> 0 +0000\ndata 0\n"
            );
            for word in ["from", "merge"]
                .into_iter()
                .take(if mark > 1 { 1 + below(2) } else { 0 })
            {
                stream += &format!("{word} :{}\n", 1 + below(mark - 1));
            }
            stream += &format!(
                "D {}\nM 644 inline {}\ndata 1\n{}\n",
                NAMES[below(8)],
                NAMES[below(8)],
                below(2)
            );
        }
        world.write("~/stream", stream);
        let paths = host(world, "rm -rf .git; git init -q; git fast-import --quiet <~/stream
                                 for commit in $(git rev-list --all); do git ls-tree -rt --name-only $commit; done");
        for name in NAMES {
            let expected = paths.lines().any(|path| path == name);
            let ran = world.sandbox(&["--shadow", &format!("/{name}")], "true");
            assert_eq!(
                ran.stderr.contains("is in its history"),
                expected,
                "{name}: {}",
                world.read("~/stream")
            );
            verdicts[usize::from(expected)] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > 10), "{verdicts:?}");
}

/// Makes `count` commits on a branch, with `after_each` in the stream for `git fast-import`.
fn import(world: &World, count: usize, first_file: &str, after_each: &str) {
    let commit = |number| {
        let name = if number == 0 { first_file } else { "file" };
        format!(
            "commit refs/heads/long\ncommitter a <a@b> {number} +0000\ndata 0\ndeleteall\nM 644 inline {name}\ndata <<.\n{number}\n.\n\n{after_each}"
        )
    };
    world.write("~/stream", (0..count).map(commit).collect::<String>());
    host(
        world,
        "git -c fastimport.unpackLimit=0 -c core.fsync=none fast-import --quiet <~/stream; rm -r .git/logs",
    );
}

fn many_packs_need_few_descriptors(world: &World) {
    for (first_file, expected) in [("plain", ""), (".env", "is in its history")] {
        fresh_repository(world, "");
        import(world, 100, first_file, "checkpoint\n\n");
        let ran = world.host("ls .git/objects/pack/*.idx | wc -l; ulimit -n 100; orka-run -- true");
        assert_eq!(ran.ok(), "100");
        assert!(
            ran.stderr.contains(expected) && ran.stderr.is_empty() == expected.is_empty(),
            "{ran:#?}"
        );
    }
}

fn a_long_search_says_so_once(world: &World) {
    repository(world, "");
    import(world, 300, "plain", "");
    let slowed =
        "strace -o /dev/null -e trace=pread64 -e inject=pread64:delay_enter=2500 orka-run -- true";
    let ran = world.host(slowed);
    ran.fails(0, &["searching the history of"]);
    assert_eq!(ran.stderr.lines().count(), 1);
    assert_eq!(world.host(slowed).stderr, "");
}

fn a_warm_launch_reads_no_git_data_and_a_new_commit_little(world: &World) {
    repository(world, "");
    host(
        world,
        "for n in $(seq 20); do echo $n >src/file; git commit -qam $n; done",
    );
    let opened = || {
        settle();
        let trace = host(
            world,
            "strace -o ~/trace -e trace=openat,openat2,open orka-run -- true; cat ~/trace",
        );
        let is_object = |line: &&str| {
            line.contains("/objects/") && !line.contains("/info/") && !line.contains("/pack")
        };
        (
            trace.lines().filter(is_object).count(),
            trace.contains(".git/index"),
        )
    };
    assert!(opened().0 > 60);
    assert_eq!(opened(), (0, false));
    host(world, "echo new >src/file; git commit -qam new");
    assert_eq!(opened(), (6, true));
}
