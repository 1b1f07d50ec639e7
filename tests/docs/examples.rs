//! Runs the examples, as a user who has installed the programs on a machine with no network.

use serde_json::{Value, json};

use super::as_starter;
use super::pages::{self, Block};
use crate::cases;
use crate::image::fixture::Image;
use crate::image::registry::{CURL, REGISTRY, Registry};
use crate::install::jobs::hand_over;
use crate::install::machine::{Machine, SOURCE, on_machine};
use crate::support::needs::{GIT, Need, PODMAN_PROFILE};
use crate::support::{Case, Ran, Run, World};
use crate::task::fixture::busybox;

pub fn cases() -> Vec<Case> {
    let running = cases![
        they_do_what_the_pages_say
            .needs(GIT)
            .needs(CURL)
            .needs(REGISTRY)
            .needs(Need::Program("containerd"))
            .needs(Need::File(PODMAN_PROFILE))
            .seconds(300)
    ];
    let parsing = cases![
        those_that_cannot_run_still_parse,
        a_wrong_option_does_not_parse
    ];
    let running = running.into_iter().map(on_machine);
    running.chain(parsing.into_iter().map(as_starter)).collect()
}

/// What the examples have our programs start. Each succeeds, and does nothing.
const STAND_INS: [&str; 6] = ["cargo", "claude", "codex", "make", "npm", "pi"];
const STAND_IN: &str = "#!/bin/sh\n";

const NEW_PROJECT: &str = "cd && rm -rf project .config/orka .cache/orka .local/state/orka &&
    mkdir -p library project/shim .config/orka && cp -r packaging project/shim && cd project && git init -q &&
    git config user.name Tester && git config user.email tester@example.com && echo TOKEN=hunter2 >.env";

fn they_do_what_the_pages_say(world: &World) {
    let machine = Machine::new(world);
    for name in STAND_INS {
        world.write_program(&format!("/usr/local/bin/{name}"), STAND_IN);
    }
    let script = format!(
        "mkdir -p ~/.cargo/bin && cp -r {SOURCE}/shim/packaging ~ &&
        for name in orka orka-run; do ln -s $(command -v $name) ~/.cargo/bin && ln -s $(command -v $name) /usr/local/bin; done"
    );
    world.host(&script).ok();
    let import = "podman import -q --change ENV=PATH=/bin --change CMD=sh image.tar docker.io/library/busybox";
    machine.run(import).ok();

    let registry = Registry::start(world, json!({}));
    let layer = busybox(world).entry(
        tar::EntryType::Regular,
        0o755,
        "bin/go",
        "",
        STAND_IN.as_bytes(),
    );
    registry.push(
        &Image::of_archives([layer.tar()], <[u8]>::to_vec),
        "golang",
        "1.26",
    );
    hand_over(world, "~/project ~/.cargo");
    let localise = |text: &str| {
        text.replace("golang:1.26", &registry.name("golang:1.26"))
            .replace("/home/me/app", &world.text(""))
            .replace("/home/me", &world.text("~"))
    };

    let mut faults = String::new();
    for page in pages::all() {
        machine.run(NEW_PROJECT).ok();
        for block in page.blocks().iter().filter(|block| block.is_run()) {
            if let Err(fault) = run(&machine, block, &localise) {
                faults += &format!("{}: {fault}\n", block.place);
            }
        }
    }
    assert!(
        faults.is_empty(),
        "{faults}\ntests/docs/mod.rs says how to mark an example"
    );
}

fn run(
    machine: &Machine<'_>,
    block: &Block,
    localise: &dyn Fn(&str) -> String,
) -> Result<(), String> {
    // The input ends an example that starts a shell.
    let run = |script: &str| machine.run(&format!("exec 2>&1 <<<exit\n{}", localise(script)));
    let succeed = |script: &str| match run(script) {
        Ran { status: 0, .. } => Ok(()),
        Ran { status, stdout, .. } => Err(format!("status {status} from\n{script}\n{stdout}")),
    };
    block.note("before").map_or(Ok(()), succeed)?;
    if let Some(path) = block.note("file") {
        succeed(&format!("cat >{path} <<'END'\n{}END", block.text))?;
    }
    let commands = block.commands().into_iter().filter(|(_, is_run)| *is_run);
    let script: String = commands.map(|(line, _)| line + "\n").collect();
    match block.shown_output().map(|shown| localise(&shown)) {
        None => succeed(&script)?,
        Some(shown) => {
            let printed = run(&format!("set +e\n{script}")).stdout;
            if printed != shown {
                return Err(format!("it shows\n{shown}but prints\n{printed}"));
            }
        }
    }
    match (block.note("check"), block.language.as_str()) {
        (None, "json" | "yaml") => Err("nothing loads it".into()),
        (check, _) => check.map_or(Ok(()), succeed),
    }
}

fn those_that_cannot_run_still_parse(world: &World) {
    let blocks: Vec<Block> = pages::all().iter().flat_map(pages::Page::blocks).collect();
    assert!(blocks.len() > 20);
    for block in blocks {
        let fault = match block.language.as_str() {
            "json" => serde_json::from_str::<Value>(&block.text)
                .err()
                .map(|error| error.to_string()),
            "yaml" => serde_saphyr::from_str::<Value>(&block.text)
                .err()
                .map(|error| error.to_string()),
            _ => block
                .commands()
                .iter()
                .find_map(|(line, _)| fault_in(world, line)),
        };
        assert_eq!(fault, None, "{}", block.place);
    }
}

fn a_wrong_option_does_not_parse(world: &World) {
    assert_eq!(
        fault_in(world, "A=1 orka-run --net none -- ls --wrong # --wrong"),
        None
    );
    for line in [
        "orka-run --wrong -- true",
        "true && sudo /usr/bin/orka-run doctor --wrong | cat",
        "A=1 orka --engine wrong",
    ] {
        assert!(fault_in(world, line).unwrap().contains("wrong"), "{line}");
    }
}

/// Has our programs read their options in `line`, and stop at a `--help` after them.
fn fault_in(world: &World, line: &str) -> Option<String> {
    let line = line.split(" # ").next().unwrap();
    line.split(['|', '&', ';']).find_map(|command| {
        let mut words = command
            .split_whitespace()
            .skip_while(|word| *word == "sudo" || word.contains('='));
        let program = words.next()?.rsplit('/').next()?;
        let options: Vec<&str> = words
            .take_while(|word| *word != "--" && !word.starts_with(['>', '<']))
            .collect();
        // After an image's name, `--help` would go to the image, which would be pulled and run.
        let (first, last) = match options.starts_with(&["image", "run"]) {
            true => ("--dry-run", ""),
            false => ("", "--help"),
        };
        let ran = ["orka", "orka-run"].contains(&program).then(|| {
            world
                .shell(&format!("{program} {first} {} {last}", options.join(" ")))
                .run()
        })?;
        (ran.status != 0).then_some(ran.stderr)
    })
}
