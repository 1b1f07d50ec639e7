//! Large inputs, most of them at two sizes, to show how time and memory grow.

use std::process::{Command, Stdio};

use crate::cases;
use crate::measure::{Contender, compare};
use crate::standalone::make_project;
use crate::support::needs::{BWRAP, GIT, Need, find_program};
use crate::support::{Case, Run, World};
use crate::workloads::{AT_ONCE, agent_layout, crowd_the_host, long_profile};

/// Real packages, which `tests/orka/fetch` installs.
const PACKAGES: &str = "/var/cache/orka-tests/agents";

pub const COMMIT: &str =
    "git init -q && git add . && git -c gc.auto=0 -c user.name=a -c user.email=a@b commit -qm one";

pub fn cases() -> Vec<Case> {
    let cases = cases![
        large_tree.user_only(),
        node_project
            .needs(GIT)
            .needs(Need::File(PACKAGES))
            .user_only(),
        scattered_matches.user_only(),
        shadowed_directory.user_only(),
        large_profile.user_only(),
        at_once.needs(BWRAP).user_only(),
        many_mounts.needs(BWRAP).root_only().enclosed(),
    ];
    cases.into_iter().map(|case| case.seconds(600)).collect()
}

/// `orka-run OPTIONS -- true` in `directory`, once `proof` has succeeded there.
pub fn launch(world: &World, directory: &str, options: &[&str], proof: &str) -> [Command; 1] {
    let path = world.path(directory);
    world
        .sandboxed(options, proof)
        .current_dir(&path)
        .run()
        .ok();
    let mut command = world.orka_run(&[options, &["--", "true"]].concat());
    command.current_dir(path);
    [command]
}

fn find(world: &World, directory: &str) -> Contender<'static> {
    let mut find = world.command(find_program("find").unwrap());
    find.args([".", "-name", ".env"])
        .current_dir(world.path(directory));
    assert!(find.run().ok().contains("/.env"));
    find.stdout(Stdio::null());
    Contender::new("`find . -name .env`", [find])
}

pub fn plant_tree(world: &World, directory: &str, files: usize) {
    for index in 0..files {
        let (package, module) = (index / 500, index / 10 % 50);
        let kind = ["js", "ts", "json", "md", "map"][index % 5];
        let name = format!("{directory}/package{package}/module{module}/file{index}.{kind}");
        world.write(name, "");
    }
}

fn large_tree(world: &World) {
    const SHAPES: [&str; 10] = [
        "secret#.txt",
        "*.ext#",
        "/config#/*.yaml",
        "**/cache#/token",
        "id_#*",
        "*cred#*",
        "key#-?.[pk]em",
        "dir#/",
        "a#/**/b",
        "*.#.json",
    ];
    for files in [10_000, 100_000] {
        let tree = format!("tree{files}");
        plant_tree(world, &tree, files);
        world.write(format!("{tree}/package7/module7/.env"), "secret");
        let lists = [
            ("3 patterns", 0),
            ("500 patterns", 497),
            ("5,000 patterns", 4997),
        ];
        let contenders = lists.map(|(label, more)| {
            let line = |index: usize| SHAPES[index % 10].replace('#', &index.to_string()) + "\n";
            let list = String::from_iter((0..more).map(line)) + ".env\n*.pem\nsecrets/\n";
            let settings = format!("~/list{more}");
            world.write(format!("{settings}/orka/orkashadow"), list);
            let run = |words: &[&str]| {
                let mut command = world.orka_run(words);
                command
                    .env("XDG_CONFIG_HOME", world.path(&settings))
                    .current_dir(world.path(&tree));
                command
            };
            assert_eq!(run(&["--", "cat", "package7/module7/.env"]).run().ok(), "");
            Contender::new(label, [run(&["--", "true"])])
        });
        let contenders = contenders.into_iter().chain([find(world, &tree)]);
        compare(
            &format!("Searching {files} files, ten to a directory"),
            contenders.collect(),
        );
    }
}

fn node_project(world: &World) {
    make_project(world);
    world
        .host(&format!(
            "cp -r {PACKAGES} node_modules; printf '.env\\nnode_modules\\n' >.gitignore; {COMMIT}"
        ))
        .ok();
    let size = world.host("find . | wc -l").ok();
    let ours = launch(world, "", &[], "test ! -s .env && git log");
    compare(
        &format!("A repository with node_modules: {size} files and directories"),
        vec![Contender::new("orka-run", ours), find(world, "")],
    );
}

fn with_shadows(
    world: &World,
    pattern: &str,
    sizes: [(&str, usize); 2],
    title: &str,
    name: fn(usize) -> String,
) {
    let contenders = sizes.map(|(label, count)| {
        (0..count).for_each(|index| world.write(format!("{count}/{}", name(index)), "secret"));
        let proof = format!("test $(find . -type f -empty | wc -l) = {count}");
        Contender::new(
            label,
            launch(world, &count.to_string(), &["--shadow", pattern], &proof),
        )
    });
    compare(title, contenders.into());
}

fn scattered_matches(world: &World) {
    let sizes = [("1,000", 1000), ("10,000", 10_000)];
    with_shadows(
        world,
        "*.key",
        sizes,
        "Shadowed files, each in a directory of its own",
        |index| format!("a{}/b{}/{index}.key", index / 100, index % 100),
    );
}

fn shadowed_directory(world: &World) {
    let sizes = [("10,000", 10_000), ("100,000", 100_000)];
    with_shadows(
        world,
        "secrets/",
        sizes,
        "Files in one shadowed directory",
        |index| format!("secrets/a{}/b{}/{index}", index / 1000, index / 20 % 50),
    );
}

fn large_profile(world: &World) {
    let contenders = [("100 rules", 100), ("1,000 rules", 1000)].map(|(label, count)| {
        let file = world.text(&format!("~/{count}.json"));
        world.write(&file, long_profile(count).to_string());
        let proof = "grep 'Seccomp:.2' /proc/self/status";
        Contender::new(
            label,
            launch(world, "", &["--seccomp-profile", &file], proof),
        )
    });
    compare("A seccomp profile", contenders.into());
}

/// `copies` launches through each interface that bwrap can be compared with.
fn beside_bwrap(world: &World, copies: usize) -> Vec<Contender<'static>> {
    let (ours, layout) = (world.programs.join("orka-run"), agent_layout(world));
    let ways = [
        ("orka-run as bwrap", &ours, &layout),
        ("The sandbox", &ours, &vec!["--".to_owned()]),
        ("bwrap", &find_program("bwrap").unwrap(), &layout),
    ];
    let contenders = ways.map(|(label, program, options)| {
        let launch = |_| {
            let mut command = world.command(program);
            command.args(options).arg("true");
            command
        };
        Contender::new(label, (0..copies).map(launch)).at_once()
    });
    contenders.into()
}

fn at_once(world: &World) {
    make_project(world);
    compare(
        &format!("{AT_ONCE} launches at once"),
        beside_bwrap(world, AT_ONCE),
    );
}

fn many_mounts(world: &World) {
    make_project(world);
    crowd_the_host(world, |count| {
        compare(
            &format!("A host with {count} mounts"),
            beside_bwrap(world, 1),
        )
    });
}
