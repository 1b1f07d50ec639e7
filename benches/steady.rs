//! What the default sandbox costs a command that is already running.

use std::time::Duration;

use crate::cases;
use crate::measure::{Contender, compare_for};
use crate::standalone::make_project;
use crate::support::needs::{CC, GIT, Need, PYTHON};
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    let cases = cases![
        compile.needs(CC).needs(Need::Program("make")),
        test_run.needs(PYTHON),
        copy_small_files,
        npm_ci.needs(Need::Program("npm"))
    ];
    let cases = cases.into_iter();
    cases
        .map(|case| case.needs(GIT).user_only().seconds(600))
        .collect()
}

/// Times `script` in a repository with a shadow, so that the watch is running.
fn inside_and_outside(world: &World, title: &str, script: &str) {
    make_project(world);
    world.host("git init -q").ok();
    let contenders = vec![
        Contender::new("outside", [world.shell(script)]),
        Contender::new("in the sandbox", [world.sandboxed(&[], script)]),
    ];
    // One sample differs from the next by more than the sandbox costs.
    compare_for(Duration::from_secs(60), title, contenders);
}

fn compile(world: &World) {
    let headers = ["stdio", "stdlib", "string", "pthread", "sys/socket", "math"];
    let includes = String::from_iter(headers.map(|name| format!("#include <{name}.h>\n")));
    for file in 0..60 {
        let function = |number| {
            format!(
                "double f{file}_{number}(char **words, int count) {{ double sum = 0; \
                 while (count--) sum += strlen(words[count]) * sqrt(count + {number}); return sum; }}\n"
            )
        };
        world.write(
            format!("src/{file}.c"),
            includes.clone() + &String::from_iter((0..10).map(function)),
        );
    }
    world.write(
        "Makefile",
        "CFLAGS = -O2 -fPIC\nall.so: $(patsubst %.c,%.o,$(wildcard src/*.c))\n\tcc -shared -o $@ $^\n",
    );
    inside_and_outside(
        world,
        "`make -j2` of 60 C files",
        "make -sj2 && rm all.so src/*.o",
    );
}

fn test_run(world: &World) {
    const TESTS: &str = "\
import json, pathlib, subprocess, sys, tempfile, unittest

class Files(unittest.TestCase):
    def test_a_child_reads_what_was_written(self):
        with tempfile.TemporaryDirectory(dir='.') as directory:
            for number in range(20):
                pathlib.Path(directory, f'{number}.json').write_text(json.dumps([number]))
            tool = [sys.executable, '-m', 'json.tool', '--compact', f'{directory}/7.json']
            self.assertEqual(subprocess.check_output(tool), b'[7]\\n')
";
    (0..60).for_each(|file| world.write(format!("tests/test_{file}.py"), TESTS));
    let script = "python3 -m unittest discover -s tests 2>&1 | grep -q '^OK$'";
    inside_and_outside(
        world,
        "60 Python tests that each write 20 files and start a program",
        script,
    );
}

/// The worst case for the filter that holds each call which creates a file.
fn copy_small_files(world: &World) {
    (0..10_000).for_each(|file| {
        world.write(
            format!("tree/{}/{file}.js", file % 1000),
            "text\n".repeat(400),
        )
    });
    world.write(".gitignore", "tree\ncopy\n");
    inside_and_outside(
        world,
        "`cp -r` and `rm -r` of 10,000 files of 2 kB",
        "cp -r tree copy && rm -r copy",
    );
}

fn npm_ci(world: &World) {
    for package in 0..100 {
        let manifest = format!(r#"{{"name": "p{package}", "version": "1.0.0"}}"#);
        world.write(format!("~/{package}/package/package.json"), manifest);
        (0..50).for_each(|file| {
            world.write(
                format!("~/{package}/package/lib/{}/{file}.js", file % 5),
                "text\n".repeat(400),
            )
        });
    }
    world.write("package.json", "{}");
    let pack =
        "mkdir packs && for n in $(seq 0 99); do tar -C ~/$n -czf packs/$n.tgz package; done";
    world
        .host(&format!(
            "{pack} && npm install --offline --no-audit ./packs/*.tgz"
        ))
        .ok();
    inside_and_outside(
        world,
        "`npm ci` of 100 packages with 5,000 files",
        "npm ci --offline --no-audit --silent",
    );
}
