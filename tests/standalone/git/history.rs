//! History is redacted: git works, ids stay, and each version of a shadowed file reads as empty.

use std::collections::BTreeSet;
use std::path::Path;

use super::{
    SECRET, Shell, fresh_repository, host, inside, repository, settle, under_a_plain_mask,
};
use crate::cases;
use crate::support::needs::Need;
use crate::support::needs::{BWRAP, STRACE};
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    cases![
        a_committed_secret_reads_as_empty.needs(BWRAP),
        secrets_are_found_wherever_git_keeps_them.user_only(),
        nor_does_one_show_that_the_host_adds_during_a_run.user_only(),
        every_storage_format_is_read.user_only(),
        the_redaction_follows_the_repository_and_the_patterns,
        a_visible_file_with_the_same_content_keeps_it.user_only(),
        a_secret_cannot_be_given_a_visible_name.user_only(),
        the_files_of_a_rebase_show_no_secret.user_only(),
        an_lfs_secret_is_not_shown
            .needs(Need::Program("git-lfs"))
            .user_only(),
        what_cannot_be_checked_is_hidden.user_only(),
        a_huge_file_is_refused.user_only(),
        nested_and_shared_repositories_count,
        an_alias_of_a_secret_counts,
        random_histories_agree_with_git.user_only(),
        many_packs_need_few_descriptors.user_only(),
        a_long_search_shows_its_progress.needs(STRACE).user_only(),
        a_warm_launch_reads_no_git_data_and_a_new_commit_little
            .needs(STRACE)
            .user_only(),
    ]
}

const COMMIT_AND_REMOVE: &str =
    "git add .env; git commit -qm add; git rm -q --cached .env; git commit -qm remove";

/// Prints how often the secret is among all objects, and in the files of the git directory.
const SEARCH: &str = "{ git cat-file --batch-all-objects --batch; grep -rah hunter2 .git/; } 2>/dev/null | grep -ac hunter2 || true";

/// Checks that the host's git has the secret, and that git inside works without it. Asks twice, so
/// that the second answer comes from what was kept.
#[track_caller]
fn assert_redacted(world: &World, options: &[&str], what: &str) {
    assert_ne!(world.host(SEARCH).ok(), "0", "{what}");
    let ids = "git rev-list --all --reflog; git ls-files -s";
    for _ in 0..2 {
        let seen = inside(
            world,
            options,
            &format!("git log --all --reflog -p >/dev/null; {ids}; {SEARCH}"),
        );
        assert_eq!(seen, format!("{}\n0", host(world, ids)), "{what}");
        settle();
    }
}

fn a_committed_secret_reads_as_empty(world: &World) {
    repository(world, "");
    host(
        world,
        "git add .env; git commit -qm add; echo more >>.env; git commit -qam change",
    );
    assert_eq!(
        under_a_plain_mask(world, "git show HEAD~:.env").ok(),
        SECRET
    );
    assert_redacted(world, &[], "");
    let by_path_and_id = "git show HEAD:.env HEAD~:.env; git cat-file -p $(git rev-parse HEAD:.env); git archive HEAD .env | tar xO; git status -s";
    assert_eq!(inside(world, &[], by_path_and_id), "");
    inside(
        world,
        &[],
        "echo two >src/file; git stash -q; git stash pop; git blame src/file; git commit -qam two; git reset --hard; git gc -q",
    );
    assert_eq!(
        host(
            world,
            "git fsck --no-dangling; git show HEAD:.env; git ls-files -v .env"
        ),
        format!("{SECRET}more\nH .env")
    );
    assert_eq!(
        inside(
            world,
            &["--git-history"],
            "git show HEAD~2:.env; git repack -qad"
        ),
        SECRET
    );
    assert_redacted(world, &[], "after a run that has seen it");
}

const TREE: &str = "git add .env; tree=$(git write-tree); git rm -q --cached .env";

/// Ways for the secret to get into the repository.
fn hiding_places() -> Vec<String> {
    let places = [
        "git add .env",
        &format!("{COMMIT_AND_REMOVE}; rm .env"),
        "git add -f .env; git reset -q",
        "git stash -qa; git stash pop -q",
        "git stash -qu; echo two >src/file; git stash -q",
        "git checkout -qb side; git add .env; git commit -qm add; git checkout -q main; rm -r .git/logs",
        "git add .env; git commit -qm add; git reset -q HEAD~; rm .git/ORIG_HEAD",
        &format!("{TREE}; git update-ref refs/snapshots/one $tree"),
        &format!("{TREE}; git tag -am tag tag $(git commit-tree -m add $tree); git pack-refs --all"),
        // The same content as an innocent file, and the same tree as an innocent directory.
        "mv .env plain; git add plain; git commit -qm add; git gc -q; orka-run -- true; git mv plain key.pem; git commit -qm move; git rm -q key.pem",
        "mkdir a; mv .env a/b; git add a; git commit -qm add; orka-run -- true; git mv a secrets; git commit -qm move",
        // Only the merge itself adds it.
        "git checkout -qb side; git commit -q --allow-empty -m side; git checkout -q main
         git merge -q --no-ff --no-commit side 2>&1; git add .env; git commit -qm merge; git rm -q --cached .env",
        "git worktree add -q --detach $(mktemp -d ~/XXXXXX); cp .env $(git worktree list | tail -1 | cut -d' ' -f1); git -C $(git worktree list | tail -1 | cut -d' ' -f1) add .env",
    ];
    places.map(String::from).into()
}

fn secrets_are_found_wherever_git_keeps_them(world: &World) {
    for (number, script) in hiding_places().iter().enumerate() {
        fresh_repository(world, "");
        if number % 2 == 0 {
            inside(world, &[], "true");
        }
        host(world, script);
        assert_redacted(world, &[], script);
        host(world, "git repack -qad --keep-unreachable");
        assert_redacted(world, &[], script);
    }
}

fn nor_does_one_show_that_the_host_adds_during_a_run(world: &World) {
    for script in hiding_places() {
        fresh_repository(world, "");
        let mut shell = Shell::start(world, &[]);
        host(world, &format!("{script}; git branch done"));
        shell.awaits("git branch --list done", "  done");
        shell.awaits(SEARCH, "0");
        shell.end();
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
        // A visible file that git stores as a delta against the secret, or the secret against it.
        host(
            world,
            "mkdir many; for n in $(seq 40); do echo $n >many/$n; done; seq 500 >many/like; seq 501 >>.env
             for n in 1 2 3; do echo more >>many/$n; git add many; git commit -qm $n; done",
        );
        host(world, &format!("git add .env; {store}"));
        assert_redacted(world, &[], store);
        // Now only a reflog leads to it.
        host(
            world,
            &format!(
                "git commit -qm add; git reset -q HEAD~; git update-ref -d ORIG_HEAD; {store}"
            ),
        );
        assert_redacted(world, &[], store);
        let script = "git show HEAD:many/like | tail -1; for index in .git/host-objects/reachable/pack/*.idx; do test ! -e $index || git verify-pack $index; done";
        assert_eq!(inside(world, &[], script), "500", "{store}");
    }
}

fn the_redaction_follows_the_repository_and_the_patterns(world: &World) {
    repository(world, "");
    assert_eq!(inside(world, &[], "git show HEAD:src/file"), "one");
    assert_eq!(
        inside(world, &["--shadow", "src/"], "git show HEAD:src/file"),
        ""
    );
    assert_eq!(inside(world, &[], "git show HEAD:src/file"), "one");

    // Deepening a shallow clone moves no ref.
    host(
        world,
        &format!(
            "{COMMIT_AND_REMOVE}; mv .git ../origin.git; git clone -q --depth 1 file://$HOME/origin.git ../copy; mv ../copy/.git ."
        ),
    );
    assert_eq!(inside(world, &[], "git log --format=%s"), "remove");
    host(world, "git fetch -q --unshallow");
    assert_redacted(world, &[], "deepened");

    let records = "find ~/.local/state/orka/private-v2 -type f \\( -name 'inventory-*' -o -name summary -o -name 'shown-*' -o -path '*/bases/*' \\)";
    host(
        world,
        &format!("for record in $({records}); do truncate -s 30 $record; done"),
    );
    assert_redacted(world, &[], "damaged records");

    // What the user purges from history goes from our copies too.
    host(
        world,
        "echo mistake >notes; git add notes; git commit -qm notes",
    );
    let count = "git cat-file --batch-all-objects --batch | grep -ac mistake || true";
    assert_eq!(inside(world, &[], count), "1");
    host(
        world,
        "git reset -q --hard HEAD~; rm .git/ORIG_HEAD; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    assert_eq!(inside(world, &[], count), "0");
}

fn a_visible_file_with_the_same_content_keeps_it(world: &World) {
    repository(world, "");
    host(
        world,
        "echo KEY= >.env.example; cp .env.example old.pem; git add .env.example old.pem; git commit -qm both",
    );
    assert_eq!(
        inside(
            world,
            &[],
            "echo more >>.env.example; git restore .env.example; cat .env.example"
        ),
        "KEY="
    );

    // Where it cannot be told from a secret, a checkout fails and writes no empty file.
    host(
        world,
        "git mv .env.example .env.sample; echo NEW= >.env.sample; git commit -qam new",
    );
    let ran = world.sandbox(&["--shadow", "other"], "git checkout HEAD~ -- .env.example");
    ran.fails(128, &[".env.example has shadowed content"]);
    assert!(!world.path(".env.example").exists());
}

fn a_secret_cannot_be_given_a_visible_name(world: &World) {
    let stage = "git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:.env),plain";
    let commit = format!(
        "{stage}; id=$(git commit-tree -p HEAD -m plain $(git write-tree)); git update-index --force-remove plain"
    );
    for attempts in [
        vec![stage.to_owned()],
        vec![format!("{commit}; git update-ref HEAD $id")],
        vec![
            format!("{commit}; echo $id >id; git update-ref ORIG_HEAD $id; git branch new $id"),
            "git update-ref HEAD $(cat id)".to_owned(),
        ],
    ] {
        for sandboxed in [false, true] {
            fresh_repository(world, "");
            host(world, "git add .env; git commit -qm add");
            for attempt in &attempts {
                let ran = if sandboxed {
                    world.sandbox(&[], attempt)
                } else {
                    world.host(attempt)
                };
                assert_eq!(
                    ran.stderr.contains("plain"),
                    sandboxed,
                    "{attempt}: {ran:#?}"
                );
            }
            host(
                world,
                "git checkout -q .; test -e plain || git reset -q --hard",
            );
            assert_eq!(world.path("plain").exists(), !sandboxed, "{attempts:?}");
        }
    }
}

fn the_files_of_a_rebase_show_no_secret(world: &World) {
    for backend in ["--merge", "--apply"] {
        fresh_repository(world, "");
        host(
            world,
            "git config rerere.enabled true; mv .env ../saved; echo base >.env; git add .env; git commit -qm base; git switch -qc side
             cp ../saved .env; git commit -qam side; git switch -q main; echo main >.env; git commit -qam main; git switch -q side",
        );
        world
            .host(&format!("git rebase {backend} main"))
            .fails(1, &[]);
        assert_ne!(
            host(world, "grep -rl hunter2 .git/rebase-* .git/rr-cache"),
            ""
        );
        assert_eq!(
            inside(
                world,
                &[],
                &format!("git status | grep -c 'rebase in progress'; {SEARCH}")
            ),
            "1\n0"
        );
    }
}

fn an_lfs_secret_is_not_shown(world: &World) {
    repository(world, "");
    host(
        world,
        "git lfs install; git lfs track '*.bin' '*.pem' .env; echo public >a.bin; cp .env key.pem; git add .gitattributes a.bin key.pem
         git commit -qm lfs; echo more >>.env; git add -f .env; git reset -q",
    );
    let search = "grep -Rl hunter2 .git/ 2>/dev/null | wc -l";
    assert_eq!(host(world, search), "2");
    let script = format!(
        "rm a.bin; git restore a.bin; cat a.bin; echo edited >a.bin; git commit -qam edit; {search}"
    );
    assert_eq!(inside(world, &[], &script), "public\n0");
    assert_eq!(
        host(
            world,
            "git lfs fsck --objects >/dev/null; git show HEAD:a.bin | cut -c-7 | head -1; rm a.bin; git restore a.bin; cat a.bin"
        ),
        "version\nedited"
    );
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
        "rm -rf ../refs; mv .git/refs ../refs; ln -s ../../refs .git/refs",
        "orka-run -- sh -c 'echo ~ >alternates'; mv alternates .git/objects/info; rm -r ~/.local/state/orka/private-v2",
        "echo $HOME >.git/commondir",
        "echo '[' >>.git/config",
        bomb,
    ] {
        fresh_repository(world, "");
        host(world, damage);
        let ran = world.sandbox(&[], "find .git -type f");
        ran.fails(0, &[".git is hidden"]);
        assert_eq!(ran.stdout, "", "{damage}");
    }
}

fn a_huge_file_is_refused(world: &World) {
    for (file, size) in [("index", "3G"), ("packed-refs", "3G"), ("index", "1000M")] {
        fresh_repository(world, "");
        let ran = world.host(&format!(
            "truncate -s {size} .git/{file}; ulimit -v 900000; orka-run -- true"
        ));
        ran.fails(125, &[&format!(".git/{file}")]);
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
    let script = "for place in vendor/library ../beside; do git -C $place show HEAD~:.env; git -C $place log -1 --format=%s; done";
    assert_eq!(
        inside(world, &["--ro", "../beside", "--shadow", ".env"], script),
        "remove\nremove"
    );

    // The git directory is shared, and its work tree is not.
    host(world, COMMIT_AND_REMOVE);
    let below = world.at(world.home.clone(), world.path("src"));
    assert_eq!(
        inside(
            &below,
            &["--ro", "../.git"],
            "cd ..; git show HEAD~:.env; git log -1 --format=%s"
        ),
        "remove"
    );

    // A clone that borrows its objects.
    host(world, "git clone -q --shared . ../borrower");
    let borrower = world.at(world.home.clone(), world.path("~/borrower"));
    assert_redacted(&borrower, &[], "borrowed");
}

fn an_alias_of_a_secret_counts(world: &World) {
    repository(world, "");
    assert_eq!(inside(world, &[], "git show HEAD:src/file"), "one");
    world.symlink("src/file", "key.pem");
    assert_eq!(inside(world, &[], "git show HEAD:src/file"), "");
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
                "D {}\nM 644 inline {}\ndata 2\n{}\n",
                NAMES[below(8)],
                NAMES[below(8)],
                10 + below(6)
            );
        }
        world.write("~/stream", stream);
        let entries = host(world, "rm -rf .git; git init -q; git fast-import --quiet <~/stream
                                 for commit in $(git rev-list --all); do git ls-tree -r $commit; done");
        let entries: Vec<(&str, &str)> = entries
            .lines()
            .map(|line| (&line[12..52], &line[53..]))
            .collect();
        let ids: BTreeSet<&str> = entries.iter().map(|(id, _)| *id).collect();
        for name in NAMES {
            let is_secret = |id: &str| {
                entries
                    .iter()
                    .any(|(other, path)| *other == id && Path::new(path).starts_with(name))
            };
            let expected: Vec<&str> = ids
                .iter()
                .map(|id| if is_secret(id) { "0" } else { "2" })
                .collect();
            let script = format!(
                "for id in {}; do git cat-file -s $id; done",
                Vec::from_iter(ids.iter().copied()).join(" ")
            );
            let sizes = inside(world, &["--shadow", &format!("/{name}")], &script);
            assert_eq!(
                sizes,
                expected.join("\n"),
                "{name}: {}",
                world.read("~/stream")
            );
            expected
                .iter()
                .for_each(|size| verdicts[usize::from(*size == "0")] += 1);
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
    repository(world, "");
    import(world, 100, ".env", "checkpoint\n\n");
    let script = "ls .git/objects/pack/*.idx | wc -l; ulimit -n 100; orka-run -- git show long~99:.env long~98:file";
    assert_eq!(host(world, script), "100\n1");
}

fn a_long_search_shows_its_progress(world: &World) {
    repository(world, "");
    import(world, 300, "plain", "");
    let slowed =
        "strace -o /dev/null -e trace=pread64 -e inject=pread64:delay_enter=2500 orka-run -- true";
    world
        .host(slowed)
        .fails(0, &["reading the history of", "commits so far"]);
    assert_eq!(
        world
            .host(&format!("{slowed} && orka-run --shadow new -- true"))
            .stderr,
        ""
    );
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
            line.split('"').nth(1).is_some_and(|path| {
                path.contains("project/.git/objects/")
                    && path.rsplit('/').next().unwrap().len() == 38
            })
        };
        let objects: BTreeSet<&str> = trace
            .lines()
            .filter(is_object)
            .filter_map(|line| line.split('"').nth(1))
            .collect();
        (
            objects.len(),
            trace.contains(".git/index") || trace.contains(".git/refs"),
        )
    };
    assert!(opened().0 > 60);
    opened();
    assert_eq!(opened(), (0, false));
    host(world, "echo new >src/file; git commit -qam new");
    assert_eq!(opened(), (7, true));
}
