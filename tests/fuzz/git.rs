//! Git's files, with the real git as the judge: whatever is left to be shown, it finds no secret in.

use std::fs;
use std::io::Write;
use std::path::Path;

use orka_runtime::git::{self, Account, Content, Protection, Tree};
use orka_runtime::shadow::{self, Shadows};
use orka_runtime::trust::Records;

use super::harness::{Fuzzer, Verdict, files_outside};
use crate::cases;
use crate::support::needs::GIT;
use crate::support::{Case, Run, World, amount};

pub fn cases() -> Vec<Case> {
    let cases = cases![
        indexes,
        indexes_after_a_run,
        configurations,
        refs,
        trees_and_commits,
        deltas,
        packs
    ];
    cases.into_iter().map(|case| case.needs(GIT)).collect()
}

const HIDDEN: &str = "is hidden, because the shadowed";
const HISTORY: &str = "rev-list --all --reflog --objects";

/// Runs `script` in a new repository whose `main` is clean, and has a parent of `$SECRET`, which no
/// ref leads to and whose own parent has a `.env`.
fn repository(world: &World, options: &str, script: &str) -> String {
    let start =
        "set -e; rm -rf .git; export GIT_AUTHOR_DATE='@1 +0000' GIT_COMMITTER_DATE='@1 +0000'
        git config --global user.name a; git config --global user.email a@b";
    let commits = "mkdir -p src; for n in $(seq 12); do echo $n >src/file$n; done; echo hunter2 >.env
        git add src; git commit -qm one; git add .env; with=$(git commit-tree -p HEAD -m add $(git write-tree))
        SECRET=$(git commit-tree -p $with -m remove HEAD^{tree}); git read-tree HEAD";
    let init = format!("git init -q -b main --template= {options}");
    world.host(&[start, &init, commits, script].join("\n")).ok()
}

fn protect(world: &World, is_dry_run: bool) -> (Protection, Shadows) {
    let patterns = shadow::Request {
        global_file: &world.path("~/none"),
        command_line: &[".env".into()],
        records: &Records::new(world.path("~/state")),
        is_dry_run: true,
    };
    let mut shadows = Shadows::find(&[&world.project], patterns).unwrap();
    let request = git::Request {
        trees: vec![Tree {
            path: world.project.clone(),
            writable: true,
        }],
        project: &world.project,
        account: Account {
            home: &world.home,
            config_home: &world.home,
            global_file: None,
        },
        records: &world.path("~/records"),
        shows_history: false,
        is_dry_run,
        notify: |_| {},
    };
    (Protection::new(request, &mut shadows).unwrap(), shadows)
}

/// What git prints, even if it then fails.
fn git(world: &World, arguments: &str) -> String {
    let mut command = world.command("timeout");
    command
        .args(["5", "git"])
        .args(arguments.split(' '))
        .run()
        .stdout
}

/// Checks that the data is hidden if `listing`, whose lines end in paths, has the secret. An input
/// counts as refused if it could not be read.
fn judge(world: &World, listing: &str) -> Verdict {
    let (protection, shadows) = protect(world, true);
    if shadows.covering(&world.path(".git")).is_none() {
        let listed = git(world, listing);
        // A directory or a submodule has no content of its own.
        let has_content =
            |line: &&str| !line.starts_with("040000 tree") && !line.starts_with("160000 commit");
        let mut paths = listed
            .lines()
            .filter(has_content)
            .filter_map(|line| Some(line.split_once([' ', '\t'])?.1));
        assert!(
            !paths.any(|path| path == ".env" || path.ends_with("\t.env")),
            "{listed}"
        );
        return Ok(());
    }
    match protection.notices.concat() {
        notice if notice.contains(HIDDEN) => Ok(()),
        notice => Err(notice),
    }
}

fn read(world: &World, name: impl AsRef<Path>) -> Vec<u8> {
    fs::read(world.path(name)).unwrap()
}

/// Indexes of each kind that have been through `adding`.
fn index_seeds(world: &World, adding: &str) -> Vec<Vec<u8>> {
    repository(world, "", "");
    let settings = [
        "git update-index --index-version 2",
        "git update-index --index-version 4",
        "git -c index.threads=3 update-index --index-version 4",
        "git update-index --split-index; git update-index --skip-worktree src/file3; git update-index --force-remove src/file5",
    ];
    let seed = |setting| {
        world
            .host(&format!(
                "set -e; rm .git/index; git read-tree HEAD; {adding}; {setting}"
            ))
            .ok();
        read(world, ".git/index")
    };
    settings.map(seed).into()
}

fn indexes(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let seeds = index_seeds(
        world,
        "git update-index --add --cacheinfo 100644,$(git hash-object .env),.env",
    );
    fuzzer.run(
        amount(400, 200_000),
        &seeds,
        "link sdir EOIE IEOT",
        |input| {
            world.write(".git/index", input);
            judge(world, "ls-files --stage")
        },
    );
}

fn indexes_after_a_run(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let seeds = index_seeds(world, "git add -N .env");
    world.host("git read-tree --no-sparse-checkout HEAD").ok();
    let (protection, shadows) = protect(world, false);
    // The first audit also closes the run's records.
    protection.audit(&shadows);
    let before = files_outside(world, &[".git"]);
    fuzzer.run(
        amount(100, 40_000),
        &seeds,
        "link sdir EOIE IEOT REUC",
        |input| {
            let _ = fs::remove_file(world.path(".git/index.untrusted"));
            world.write(".git/index", input);
            let planted = git(world, "ls-files --stage");
            let notice = protection.audit(&shadows).concat();
            assert_eq!(files_outside(world, &[".git"]), before);
            if !notice.contains("took the mask") {
                return if notice.is_empty() {
                    Ok(())
                } else {
                    Err(notice)
                };
            }
            // All that git could read is still there, but for the mask.
            let repaired = git(world, "ls-files --stage");
            let others = |listed: &str| {
                let others = listed.lines().filter(|line| !line.ends_with("\t.env"));
                others
                    .map(String::from)
                    .collect::<std::collections::BTreeSet<_>>()
            };
            assert!(
                others(&planted).is_subset(&others(&repaired)),
                "{planted}\n{repaired}"
            );
            Ok(())
        },
    );
}

const CONFIG: &str = "[core]\n\trepositoryformatversion = 0\n\tpager = \"a \\\"b\\\" ;c\" # d\n\teditor = one \\\n  two\\t\n\tquotepath\n\
[remote \"a.b\\\\\"]\n\turl = https://user:hunter2@git.example/a\n[http.Sub] extraHeader = hunter2\r\n[credential]\n\thelper = hunter2 ; e\n";

fn configurations(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    repository(world, "", "");
    let settings = |content: &[u8]| {
        world.write("~/shown", content);
        let ran = world
            .command("git")
            .current_dir(&world.home)
            .args(["config", "-zlf", "shown"])
            .run();
        (ran.status == 0).then(|| ran.stdout.split('\0').map(String::from).collect::<Vec<_>>())
    };
    fuzzer.run(
        amount(150, 60_000),
        &[CONFIG],
        "[ ] = ; # \\n \\b",
        |input| {
            world.write(".git/config", input);
            let (protection, shadows) = protect(world, true);
            if shadows.covering(&world.path(".git")).is_some() {
                return Err(protection.notices.concat());
            }
            let mut replacements = protection.replacements.iter();
            let replaced = replacements.find_map(|one| match &one.content {
                Content::File(content) if one.path.ends_with("config") => Some(&content[..]),
                _ => None,
            });
            let Some(original) = settings(input) else {
                return Ok(());
            };
            let shown = settings(replaced.unwrap_or(input)).unwrap();
            for setting in &shown {
                let name = setting.lines().next().unwrap_or_default();
                assert!(
                    !name.starts_with("credential.") && !name.ends_with(".extraheader"),
                    "{setting}"
                );
            }
            // Older versions of git read a tab within a value as a space.
            let plain = |all: Vec<String>| -> Vec<String> {
                let all = all
                    .into_iter()
                    .filter(|one| one.starts_with("core.") && !one.contains("hunter2"));
                all.filter(|one| {
                    ["core.pager\n", "core.editor\n"]
                        .iter()
                        .any(|name| one.starts_with(name))
                        && !one.contains("://")
                })
                .map(|one| one.replace(['\t', '\r'], " "))
                .collect()
            };
            assert_eq!(plain(shown), plain(original));
            Ok(())
        },
    );
}

fn refs(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let make =
        "git tag -am tag tag $SECRET; git update-ref refs/heads/side HEAD; git pack-refs --all";
    repository(world, "", &format!("{make}; rm -r .git/logs"));
    // Nothing in this file is refused, so the other side is that the secret is no longer found.
    fuzzer.run(
        amount(150, 50_000),
        &[read(world, ".git/packed-refs")],
        "^ #",
        |input| {
            world.write(".git/packed-refs", input);
            judge(world, HISTORY)?;
            let is_hidden = !protect(world, true).0.notices.is_empty();
            is_hidden.then_some(()).ok_or("no ref leads to it".into())
        },
    );
    if world
        .host("git init -q --ref-format=reftable ~/probe")
        .status
        == 0
    {
        let table = repository(
            world,
            "--ref-format=reftable",
            &format!("{make}; ls .git/reftable/*.ref"),
        );
        fuzzer.run(
            amount(300, 100_000),
            &[read(world, &table)],
            "REFT",
            |input| {
                world.write(&table, input);
                judge(world, HISTORY)
            },
        );
    }
}

fn deflated(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

fn sha1(content: &[u8]) -> Vec<u8> {
    ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, content)
        .as_ref()
        .into()
}

fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Writes a loose object, and returns its name and its file.
fn store(world: &World, kind: &str, content: &[u8]) -> (String, String) {
    let whole = [format!("{kind} {}\0", content.len()).as_bytes(), content].concat();
    let id = hex(&sha1(&whole));
    let file = format!(".git/objects/{}/{}", &id[..2], &id[2..]);
    world.write(&file, deflated(&whole));
    (id, file)
}

fn commit(tree: &str, parents: &[&str]) -> String {
    let parents: String = parents.iter().map(|id| format!("parent {id}\n")).collect();
    format!("tree {tree}\n{parents}author a <a@b> 1 +0000\ncommitter a <a@b> 1 +0000\n\nmessage\n")
}

fn tree(names: &str) -> Vec<u8> {
    let entry = |name| [format!("100644 {name}\0").as_bytes(), &[b'x'; 20]].concat();
    names.split(' ').flat_map(entry).collect()
}

fn trees_and_commits(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let secret = repository(world, "", "echo $SECRET");
    let parents = [".a .en .envy b c", ".b .en b d"].map(|names| {
        let (tree, _) = store(world, "tree", &tree(names));
        store(world, "commit", commit(&tree, &[]).as_bytes()).0
    });
    let seeds = [tree(".a .en .env .envy b c"), tree(".a .b .en .envy b d")];
    fuzzer.run(
        amount(200, 60_000),
        &seeds,
        "40000 160000 120000",
        |input| {
            let (tree, tree_file) = store(world, "tree", input);
            let (merge, file) = store(
                world,
                "commit",
                commit(&tree, &[&parents[0], &parents[1]]).as_bytes(),
            );
            world.write(".git/refs/heads/side", merge);
            let verdict = judge(world, "ls-tree side");
            [tree_file, file]
                .iter()
                .for_each(|file| fs::remove_file(world.path(file)).unwrap());
            verdict
        },
    );
    let seed = commit(git(world, "rev-parse HEAD^{tree}").trim(), &[&secret]);
    fuzzer.run(amount(100, 30_000), &[seed], "", |input| {
        let (id, file) = store(world, "commit", input);
        world.write(".git/refs/heads/side", id);
        let verdict = judge(world, HISTORY).and_then(|()| {
            let is_hidden = !protect(world, true).0.notices.is_empty();
            is_hidden
                .then_some(())
                .ok_or("it has lost its parent".into())
        });
        fs::remove_file(world.path(file)).unwrap();
        verdict
    });
}

/// A pack of the tree `base`, named with ones, and of `delta` against it, named with twos.
fn write_pack(world: &World, base: &[u8], delta: &[u8]) {
    let header = |kind: u8, size: usize| {
        let groups = [size >> 4, size >> 11, size >> 18].map(|group| group as u8 & 0x7f);
        vec![
            0x80 | kind << 4 | size as u8 & 15,
            0x80 | groups[0],
            0x80 | groups[1],
            groups[2],
        ]
    };
    let mut pack = [
        b"PACK\0\0\0\x02\0\0\0\x02".into(),
        header(2, base.len()),
        deflated(base),
    ]
    .concat();
    let offsets = [12, pack.len() as u32].map(u32::to_be_bytes).concat();
    pack.extend([header(7, delta.len()), vec![1; 20], deflated(delta)].concat());
    let checksum = sha1(&pack);
    let fan_out = (0..256_u32)
        .flat_map(|first| first.min(2).to_be_bytes())
        .collect();
    let index = [
        b"\xfftOc\0\0\0\x02".into(),
        fan_out,
        vec![1; 20],
        vec![2; 20],
        vec![0; 8],
        offsets,
        checksum.clone(),
        vec![0; 20],
    ];
    world.write(".git/objects/pack/pack-1.idx", index.concat());
    world.write(".git/objects/pack/pack-1.pack", [pack, checksum].concat());
}

fn deltas(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    repository(world, "", "");
    let (tip, _) = store(world, "commit", commit(&hex(&[2; 20]), &[]).as_bytes());
    world.write(".git/refs/heads/side", tip);
    let base = tree(".ena b");
    // Two sizes, then copies with a start and a length, and one byte between them.
    let seed = [61, 61, 0x90, 10, 1, b'v', 0x91, 11, 50];
    let listing = "diff-tree --root side";
    write_pack(world, &base, &seed);
    assert!(git(world, listing).contains("\t.env"));
    fuzzer.run(amount(400, 200_000), &[seed], "v", |input| {
        write_pack(world, &base, input);
        judge(world, listing)
    });
}

fn packs(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let make = "git update-ref refs/heads/side $SECRET; git -c pack.threads=1 repack -qad; chmod u+w .git/objects/pack/*; ls .git/objects/pack/*.pack";
    let pack = repository(world, "", make);
    for file in [pack.clone(), pack.replace(".pack", ".idx")] {
        let seed = read(world, &file);
        fuzzer.run(amount(200, 100_000), &[&seed], "PACK", |input| {
            world.write(&file, input);
            judge(world, HISTORY)
        });
        world.write(&file, seed);
    }
}
