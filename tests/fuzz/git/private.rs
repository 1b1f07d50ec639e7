//! Mutated files in the private git directory: only sound data reaches the host's.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::objects::{commit, deflated, loose, tree};
use super::{Files, INDEX_KINDS, STATE, files_in, git, has_reftables, inside, launch, repository};
use crate::cases;
use crate::fuzz::harness::{Fuzzer, Verdict, files_outside};
use crate::support::{Case, Run, World, amount};

pub fn cases() -> Vec<Case> {
    cases![
        indexes,
        configurations,
        refs,
        reftables,
        loose_objects,
        new_objects,
        packs,
        rebases
    ]
}

/// A command's work, to be done again with other content in some files.
struct Work<'a> {
    world: &'a World,
    /// The host's git directory before it, and the private one after it.
    host: Files,
    private: Files,
    settings: BTreeSet<String>,
    /// What its script printed.
    output: String,
    fsck: &'static str,
}

/// Leaves two commits on `side`, with a tag.
const COMMITS: &str = "git checkout -qb side; echo a >new; git add new; git commit -qm a
    seq 99 >new; git commit -qam b; git tag -am tag tag";

impl<'a> Work<'a> {
    fn new(world: &'a World, options: &str, script: &str) -> Self {
        repository(world, options, "git prune");
        let (host, settings) = (files_in(&world.path(".git")), settings(world));
        let (mut private, mut output) = (Files::new(), String::new());
        launch(world, |substitute| {
            output = inside(world, substitute, script).run().ok();
            private = files_in(&substitute.copy);
        })
        .unwrap();
        // A full check hashes every object.
        let fsck = "fsck --no-dangling";
        Self {
            world,
            host,
            private,
            settings,
            output,
            fsck,
        }
    }

    fn file(&self, name: &str) -> &[u8] {
        &self.private[Path::new(name)]
    }

    /// Delivers it with `changes`, and checks the host. They count as refused unless git then
    /// succeeds there with the arguments `probe`.
    fn deliver(&self, changes: &[(&str, &[u8])], probe: &str) -> Verdict {
        let world = self.world;
        restore(world, &world.path(".git"), &self.host);
        let before = files_outside(world, &[".git", STATE]);
        let verdict = launch(world, |private| {
            restore(world, &private.copy, &self.private);
            for (name, content) in changes {
                world.write(private.copy.join(name), content);
            }
        });
        assert_eq!(files_outside(world, &[".git", STATE]), before);
        for setting in settings(world).difference(&self.settings) {
            assert!(may_cross(setting), "{setting}");
        }
        let staged = git(world, "ls-files -z").ok();
        assert!(!staged.split('\0').any(|path| path == ".env"), "{staged}");
        git(world, self.fsck).ok();
        let is_busy = |message: &String| message.contains("another process");
        assert!(!verdict.as_ref().is_err_and(is_busy), "{verdict:?}");
        verdict?;
        (git(world, probe).status == 0)
            .then_some(())
            .ok_or("it has not arrived".into())
    }

    fn fuzz(&self, fuzzer: &Fuzzer, name: &str, words: &str, probe: &str) {
        fuzzer.run(amount(20, 10_000), &[self.file(name)], words, |input| {
            self.deliver(&[(name, input)], probe)
        });
    }
}

fn restore(world: &World, git_dir: &Path, files: &Files) {
    fs::remove_dir_all(git_dir).unwrap();
    for (name, content) in files {
        world.write(git_dir.join(name), content);
    }
}

/// The host's, each as a name and a value on two lines.
fn settings(world: &World) -> BTreeSet<String> {
    git(world, "config -zl --local")
        .ok()
        .split('\0')
        .map(String::from)
        .collect()
}

fn may_cross(setting: &str) -> bool {
    let (name, value) = setting.split_once('\n').unwrap_or((setting, ""));
    let (section, key) = (
        name.split('.').next().unwrap(),
        name.rsplit('.').next().unwrap(),
    );
    let keys = match section {
        "remote" => {
            "url pushurl fetch push pushdefault tagopt mirror prune promisor partialclonefilter"
        }
        "branch" => "remote pushremote merge rebase description",
        "submodule" => "url pushurl active branch",
        "core" => "sparsecheckout sparsecheckoutcone repositoryformatversion",
        "index" => "sparse",
        _ => return false,
    };
    keys.split(' ').any(|known| known == key)
        && !(key.ends_with("url") && value.starts_with("ext::"))
}

fn indexes(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let make = |(number, kind)| {
        format!(
            "rm $GIT_DIR/index; git read-tree HEAD; git add -f new .env; {kind}; cp $GIT_DIR/index ~/seed{number}"
        )
    };
    let script = Vec::from_iter(INDEX_KINDS.iter().enumerate().map(make)).join("\n");
    let work = Work::new(
        world,
        "",
        &format!("echo a >new; {script}; git read-tree HEAD"),
    );
    let seeds = [0, 1, 2, 3].map(|number| super::read(world, format!("~/seed{number}")));
    fuzzer.run(
        amount(40, 20_000),
        &seeds,
        "link sdir EOIE IEOT REUC TREE .git .env",
        |input| {
            // That `.env` stays behind is worth a notice.
            let verdict = work.deliver(&[("index", input)], "version");
            let has_arrived = git(world, "cat-file -e :new").status == 0;
            if has_arrived {
                Ok(())
            } else {
                verdict.and(Err("it has not arrived".into()))
            }
        },
    );
}

const SETTINGS: &str = "[remote \"up\"]\n\turl = https://git.example/a\n\tfetch = +refs/heads/*:refs/remotes/up/*\n\
[branch \"main\"] remote = up\n\tmerge = refs/heads/main\n\tdescription = \"a\\n[core]\\n\\tpager = b\\\\\"\n\
[submodule \"lib\"]\n\turl = git.example:lib\n\tactive\n[core]\n\tsparseCheckout = false\n";

fn configurations(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let work = Work::new(world, "", "");
    let words =
        "[ ] = ; # \\n ext::a !a uploadpack update fsmonitor hooksPath include path worktree alias";
    let seed = [work.file("config"), SETTINGS.as_bytes()].concat();
    fuzzer.run(amount(40, 20_000), &[seed], words, |input| {
        work.deliver(&[("config", input)], "config remote.up.url")
    });
}

const TAG: &str = "cat-file -e tag:new";

fn refs(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let work = Work::new(
        world,
        "",
        &format!("{COMMITS}; git pack-refs --all; git branch loose"),
    );
    work.fuzz(&fuzzer, "packed-refs", "^ # ../ refs/replace/", TAG);
    work.fuzz(&fuzzer, "HEAD", "../ refs/tags/tag", "cat-file -e HEAD:new");
    work.fuzz(
        &fuzzer,
        "refs/heads/loose",
        "ref: refs/heads/loose",
        "cat-file -e loose",
    );
    work.fuzz(
        &fuzzer,
        "logs/refs/heads/side",
        "< >",
        "cat-file -e side@{2}",
    );
}

fn reftables(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world).filter(|_| has_reftables(world)) else {
        return;
    };
    let script = format!("{COMMITS}; git pack-refs --all; cd $GIT_DIR; ls reftable/*.ref");
    let work = Work::new(world, "--ref-format=reftable", &script);
    work.fuzz(&fuzzer, &work.output, "REFT ../", TAG);
    work.fuzz(&fuzzer, "reftable/tables.list", "../", TAG);
}

fn loose_objects(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let work = Work::new(world, "", &format!("{COMMITS}; git rev-parse side~:new"));
    let file = loose("blob", b"a\n").1;
    assert!(file.ends_with(&work.output[2..]));
    work.fuzz(&fuzzer, &file, "", TAG);
    // These pass zlib's own check.
    fuzzer.run(
        amount(20, 10_000),
        &["blob 2\0a\n"],
        "tree commit tag",
        |input| work.deliver(&[(&file, &deflated(input))], TAG),
    );
}

/// Trees and commits under their true names, which a branch leads to.
fn new_objects(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let mut work = Work::new(world, "", "git rev-parse HEAD");
    // What git only frowns on, such as an odd date or mode, may arrive.
    work.fsck = "fsck --no-dangling --connectivity-only";
    let deliver = |tree: &[u8], commit: &[u8]| {
        let (tree, commit) = (loose("tree", tree), loose("commit", commit));
        let branch = ("refs/heads/side", commit.0.as_bytes());
        work.deliver(
            &[(&tree.1, &tree.2), (&commit.1, &commit.2), branch],
            "cat-file -e side",
        )
    };
    let commit_of = |tree: &[u8]| commit(&loose("tree", tree).0, &[&work.output]);
    let seed = tree(".a a a.b b", &loose("blob", b"1\n").0);
    fuzzer.run(
        amount(20, 10_000),
        &[&seed],
        "40000 160000 120000 .git .. a/b",
        |input| deliver(input, commit_of(input).as_bytes()),
    );
    fuzzer.run(amount(20, 10_000), &[commit_of(&seed)], "", |input| {
        deliver(&seed, input)
    });
}

fn packs(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    // The objects of a small pack arrive loose, and those of a large one in a pack.
    for count in [3, 100] {
        let script = format!(
            "rm -rf many; mkdir many; for n in $(seq {count}); do seq $n 200 >many/$n; done; git add many; {COMMITS}
            git -c pack.threads=1 repack -qdl; cd $GIT_DIR; ls objects/pack/*.pack"
        );
        let work = Work::new(world, "", &script);
        for ending in ["pack", "idx"] {
            let name = PathBuf::from(&work.output).with_extension(ending);
            let name = name.to_str().unwrap();
            fuzzer.run(amount(10, 5_000), &[work.file(name)], "PACK", |input| {
                work.deliver(&[(name, input)], TAG)
            });
        }
    }
}

fn rebases(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let script = format!("{COMMITS}; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi main");
    let (work, name) = (
        Work::new(world, "", &script),
        "rebase-merge/git-rebase-todo",
    );
    let seed = [work.file(name), b"exec true\n  x\ttrue\nlabel a\n"].concat();
    fuzzer.run(amount(30, 10_000), &[seed], "exec x merge -C #", |input| {
        work.deliver(&[(name, input)], "version")?;
        let todo = fs::read(world.path(".git").join(name)).map_err(|error| error.to_string())?;
        for line in String::from_utf8_lossy(&todo).lines() {
            let command = line.split([' ', '\t', '\r']).find(|word| !word.is_empty());
            assert!(!matches!(command, Some("exec" | "x")), "{line}");
        }
        Ok(())
    });
}
