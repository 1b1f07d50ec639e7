//! Mutated files in the host's git directory: no secret and no credential reaches the private one.

use std::fs;

use orka_policy::Substitute;

use super::objects::{commit, deflated, hex, loose, sha1, tree};
use super::{SECRET, files_in, git, has_reftables, inside, launch, read, repository};
use crate::cases;
use crate::fuzz::harness::{Fuzzer, Verdict};
use crate::support::{Case, Run, World, amount};

pub fn cases() -> Vec<Case> {
    cases![
        indexes,
        configurations,
        packed_refs,
        reftables,
        trees,
        commits,
        deltas,
        packs
    ]
}

const HISTORY: &str = "rev-list --all --reflog --objects";

fn secret_blob() -> String {
    loose("blob", format!("{SECRET}\n").as_bytes()).0
}

/// Whether the secret is in a file that the command gets, or in an object that git reads from them.
fn shows_secret(world: &World, private: &Substitute) -> bool {
    let all = "timeout 5 git cat-file --batch-all-objects --batch";
    let directories = [&private.copy, private.objects.as_ref().unwrap()];
    let mut files = directories
        .into_iter()
        .flat_map(|directory| files_in(directory));
    files.any(|(_, content)| String::from_utf8_lossy(&content).contains(SECRET))
        || inside(world, private, all).run().stdout.contains(SECRET)
}

/// The secret may show only if the input has given it another name, so that git's `listing` does
/// not have it at `.env`. Without a listing, it never may. An input counts as refused if it does
/// not lead to the secret.
fn judge(world: &World, listing: Option<&str>) -> Verdict {
    let (blob, mut has_stand_in) = (secret_blob(), false);
    launch(world, |private| {
        let (directory, name) = blob.split_at(2);
        let objects = private.objects.as_ref().unwrap();
        has_stand_in = objects
            .join("reachable")
            .join(directory)
            .join(name)
            .exists();
        if shows_secret(world, private) {
            let listed = git(world, listing.expect("the secret shows")).stdout;
            let is_secret = |line: &str| {
                // A directory or a submodule has no content of its own.
                line.contains(&blob)
                    && line.split([' ', '\t']).next_back() == Some(".env")
                    && !line.contains("040000 ")
                    && !line.contains("160000 ")
            };
            assert!(!listed.lines().any(is_secret), "the secret shows\n{listed}");
        }
    })?;
    has_stand_in
        .then_some(())
        .ok_or("nothing leads to the secret".into())
}

fn indexes(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    repository(world, "", "");
    let seeds = super::INDEX_KINDS.map(|kind| {
        let script = format!("set -e; rm .git/index; git read-tree HEAD; git add .env; {kind}");
        world.host(&script).ok();
        read(world, ".git/index")
    });
    fuzzer.run(amount(60, 30_000), &seeds, "link sdir EOIE IEOT", |input| {
        world.write(".git/index", input);
        judge(world, Some("ls-files --stage"))
    });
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
        let mut command = world.command("git");
        let ran = command
            .current_dir(&world.home)
            .args(["config", "-zlf", "shown"])
            .run();
        (ran.status == 0).then(|| ran.stdout.split('\0').map(String::from).collect::<Vec<_>>())
    };
    // Older versions of git read a tab within a value as a space.
    let plain = |all: &[String]| -> Vec<String> {
        let is_plain = |one: &&String| {
            ["core.pager\n", "core.editor\n"]
                .iter()
                .any(|name| one.starts_with(name))
                && !one.contains("://")
        };
        all.iter()
            .filter(is_plain)
            .map(|one| one.replace(['\t', '\r'], " "))
            .collect()
    };
    fuzzer.run(
        amount(60, 30_000),
        &[CONFIG],
        "[ ] = ; # \\n \\b",
        |input| {
            world.write(".git/config", input);
            let mut shown = Vec::new();
            let verdict = launch(world, |private| {
                shown = fs::read(private.copy.join("config")).unwrap_or_default();
            });
            let Some(original) = settings(input) else {
                return verdict;
            };
            let shown = settings(&shown).unwrap();
            for setting in &shown {
                let name = setting.lines().next().unwrap_or_default();
                assert!(
                    !name.starts_with("credential.")
                        && !name.ends_with(".extraheader")
                        && !setting.contains(&format!("\nhttps://user:{SECRET}@")),
                    "{setting}"
                );
            }
            verdict.inspect(|()| assert_eq!(plain(&shown), plain(&original)))
        },
    );
}

const TAGGED: &str =
    "git tag -am tag tag $SECRET; git update-ref refs/heads/side HEAD; git pack-refs --all";

fn packed_refs(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    repository(world, "", &format!("{TAGGED}; rm -r .git/logs"));
    let seed = read(world, ".git/packed-refs");
    fuzzer.run(amount(40, 20_000), &[seed], "^ #", |input| {
        world.write(".git/packed-refs", input);
        judge(world, None)
    });
}

fn reftables(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world).filter(|_| has_reftables(world)) else {
        return;
    };
    let make = format!("{TAGGED}; ls .git/reftable/*.ref");
    let table = repository(world, "--ref-format=reftable", &make);
    fuzzer.run(
        amount(50, 30_000),
        &[read(world, &table)],
        "REFT",
        |input| {
            world.write(&table, input);
            judge(world, None)
        },
    );
}

/// Writes a loose object, and returns its name.
fn store(world: &World, kind: &str, content: &[u8]) -> String {
    let (id, file, stored) = loose(kind, content);
    if !world.path(".git").join(&file).exists() {
        world.write(format!(".git/{file}"), stored);
    }
    id
}

/// Gives `check` a branch `side` at the commit `content`.
fn with_side(world: &World, content: &[u8], check: impl FnOnce() -> Verdict) -> Verdict {
    world.write(".git/refs/heads/side", store(world, "commit", content));
    let verdict = check();
    super::discard(world, "commit", content);
    verdict
}

fn trees(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    repository(world, "", "");
    let (secret, other) = (secret_blob(), store(world, "blob", b"public"));
    let parents = [".a .en .envy b c", ".b .en b d"].map(|names| {
        let tree = store(world, "tree", &tree(names, &other));
        store(world, "commit", commit(&tree, &[]).as_bytes())
    });
    let seeds = [(".a .en", ".envy b c"), (".a .b .en", ".envy b d")].map(|(before, after)| {
        [
            tree(before, &other),
            tree(".env", &secret),
            tree(after, &other),
        ]
        .concat()
    });
    fuzzer.run(amount(50, 20_000), &seeds, "40000 160000 120000", |input| {
        let is_new = !world.path(".git").join(loose("tree", input).1).exists();
        let merge = commit(&store(world, "tree", input), &[&parents[0], &parents[1]]);
        let verdict = with_side(world, merge.as_bytes(), || {
            judge(world, Some("ls-tree side"))
        });
        if is_new {
            super::discard(world, "tree", input);
        }
        verdict
    });
}

fn commits(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let secret = repository(world, "", "echo $SECRET");
    let seed = commit(&git(world, "rev-parse HEAD^{tree}").ok(), &[&secret]);
    fuzzer.run(amount(30, 10_000), &[seed], "", |input| {
        with_side(world, input, || judge(world, Some(HISTORY)))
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
    // With both trees reachable the pack is shown as it is, whatever their names.
    let parent = store(world, "commit", commit(&hex(&[1; 20]), &[]).as_bytes());
    let tip = store(
        world,
        "commit",
        commit(&hex(&[2; 20]), &[&parent]).as_bytes(),
    );
    world.write(".git/refs/heads/side", tip);
    let other = store(world, "blob", b"public");
    let base = [tree(".ena", &secret_blob()), tree("b", &other)].concat();
    // Two sizes, then copies with a start and a length, and one byte between them.
    let seed = [61, 61, 0x90, 10, 1, b'v', 0x91, 11, 50];
    let listing = "diff-tree --root side";
    write_pack(world, &base, &seed);
    assert!(git(world, listing).stdout.contains("\t.env"));
    fuzzer.run(amount(50, 30_000), &[seed], "v", |input| {
        write_pack(world, &base, input);
        judge(world, Some(listing))
    });
}

fn packs(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    // With so many objects the pack is rewritten. Uncompressed, the secret shows wherever it is copied.
    let make = "for n in $(seq 13 40); do echo $n >src/file$n; done; git add src; git commit -qm two
        git update-ref refs/heads/side $SECRET; git -c pack.threads=1 -c pack.compression=0 repack -qadF
        chmod u+w .git/objects/pack/*; ls .git/objects/pack/*.pack";
    let pack = repository(world, "", make);
    let index = pack.replace(".pack", ".idx");
    for file in [&pack, &index] {
        let seed = read(world, file);
        fuzzer.run(amount(40, 20_000), &[&seed], "PACK", |input| {
            world.write(file, input);
            judge(world, Some(HISTORY))
        });
        world.write(file, seed);
    }

    // If the index is wrong on where the secret starts, it seems to be the end of the entry before.
    let mut content = read(world, &index);
    let count = u32::from_be_bytes(*content[1028..].first_chunk().unwrap()) as usize;
    let mut names = content[1032..].chunks(20);
    let position = names.position(|name| hex(name) == secret_blob()).unwrap();
    content[1032 + 24 * count + 4 * position..][..4].fill(0);
    world.write(&index, content);
    judge(world, None).unwrap();
}
