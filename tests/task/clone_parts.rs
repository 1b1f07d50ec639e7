//! The submodules and LFS files of a clone.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use super::fixture::*;
use crate::cases;
use crate::support::needs::{GIT, GIT_LFS};
use crate::support::{Case, World, eventually};

pub fn cases() -> Vec<Case> {
    let all = cases![
        a_clone_has_its_nested_submodules_and_lfs_files.needs(GIT_LFS),
        a_repository_cannot_send_git_lfs_to_the_host.needs(GIT_LFS),
        only_the_repositorys_siblings_get_the_users_login,
    ];
    all.into_iter()
        .map(|case| case.user_only().needs(GIT))
        .collect()
}

/// Shell functions: `new NAME` enters a new repository with a file of that name, `link URL PATH
/// SOURCE` adds a submodule at the commit of the repository SOURCE, and `save` commits.
const FUNCTIONS: &str = r#"set -e
new() { git init -q -b main ~/forge/$1; cd ~/forge/$1; echo ${1##*/} >file; echo 'file filter=trap' >.gitattributes; }
link() {
  git config -f .gitmodules "submodule.$2.path" "$2"; git config -f .gitmodules "submodule.$2.url" $1
  mkdir "$2"; git update-index --add --cacheinfo "160000,$(git -C ~/forge/$3 rev-parse HEAD),$2"
}
save() { git add -A; git -c user.name=T -c user.email=t@example.com commit -qm save; git update-server-info; }
"#;

fn a_clone_has_its_nested_submodules_and_lfs_files(world: &World) {
    let script = r#"large() { git lfs install --local; git lfs track '*.bin'; echo large >a.bin; }
        new inner; large; save; new lib; link ../inner inner inner; save; new app; large; link ../lib 'my lib' lib; save
        git config --global filter.trap.smudge "echo filter >>$HOME/ran; cat"
        git -c protocol.file.allow=always clone -q --recurse-submodules ~/forge/app ~/plain; wc -l <~/ran; rm ~/ran"#;
    assert!(
        world
            .host(&format!("{FUNCTIONS}{script}"))
            .ok()
            .ends_with('3')
    );
    let spec = json!({ "workspace": { "gitRepo": world.text("~/forge/app") } });
    let go = |options: &str| {
        let script = "echo $(cat my*/file my*/inner/file 2>/dev/null; cut -c1-7 a.bin my*/inner/a.bin 2>/dev/null | grep -v ^[os])";
        run(world, options, script, spec.clone())
    };
    // As with git itself, a repository may not pick others from this machine.
    go("").fails(125, &["submodules", "--trust-repo", "--no-submodules"]);
    assert_eq!(go("--trust-repo").ok(), "lib inner large large");
    assert_eq!(go("--no-submodules").ok(), "large");
    world
        .host("git config --global protocol.file.allow always")
        .ok();
    assert_eq!(go("").ok(), "lib inner large large");
    assert_eq!(go("--no-lfs").ok(), "lib inner version version");
    assert!(!world.path("~/ran").exists());
}

/// The port of an LFS server for which every object is the line `large`.
fn lfs_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let answer = move |mut stream: &TcpStream| {
        let mut input = BufReader::new(stream);
        let head = input
            .by_ref()
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty());
        let length = head
            .filter_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok())
            .last();
        let body = length.map_or("large\n".into(), |length| {
            let mut batch: Value = serde_json::from_reader(input.take(length)).unwrap();
            batch["objects"][0]["actions"] =
                json!({ "download": { "href": format!("http://{address}/object") } });
            batch.to_string()
        });
        let head =
            "HTTP/1.1 200 OK\r\nContent-Type: application/vnd.git-lfs+json\r\nConnection: close";
        write!(
            stream,
            "{head}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
    };
    std::thread::spawn(move || {
        listener
            .incoming()
            .for_each(|stream| answer(&stream.unwrap()))
    });
    address.port()
}

fn a_repository_cannot_send_git_lfs_to_the_host(world: &World) {
    let port = lfs_server();
    let script = format!(
        "new app; git lfs install --local; git lfs track '*.bin'; echo large >a.bin
        git config -f .lfsconfig lfs.url http://127.0.0.1:{port}; save; rm -r .git/lfs"
    );
    world.host(&format!("{FUNCTIONS}{script}")).ok();
    let spec = json!({ "workspace": { "gitRepo": world.text("~/forge/app") } });
    let go = |options: &str| run(world, options, "cat a.bin", spec.clone());
    assert_eq!(go("--trust-repo").ok(), "large");
    go("").fails(125, &["LFS", "--allow-port"]);
    assert_eq!(go(&format!("--allow-port {port}")).ok(), "large");
}

fn only_the_repositorys_siblings_get_the_users_login(world: &World) {
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let forge = format!("http://127.0.0.1:{port}");
    let script = format!(
        "for name in team/lib open/tool me/private; do new $name; save; done
        new team/app; link ../lib.git lib team/lib; link {forge}/open/tool/.git tool open/tool; save
        new team/greedy; link {forge}/me/private/.git lib me/private; save
        new team/sly; link {forge}/team/../me/private/.git lib me/private; save
        for name in app greedy sly lib; do git clone -q --bare ~/forge/team/$name ~/forge/team/$name.git; git -C ~/forge/team/$name.git update-server-info; done
        printf '/team:me:pw\\n/me:me:pw\\n' >~/httpd.conf
        git config --global credential.helper '!echo username=me; echo password=pw; :'"
    );
    world.host(&format!("{FUNCTIONS}{script}")).ok();
    let mut web = world.command("busybox");
    web.args(["httpd", "-f", "-p", &format!("127.0.0.1:{port}"), "-h"]);
    web.arg(world.path("~/forge"))
        .arg("-c")
        .arg(world.path("~/httpd.conf"));
    let mut web = web.spawn().unwrap();
    eventually("the web server listens", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });

    let go = |options: &str, name: &str| {
        let spec = json!({ "workspace": { "gitRepo": format!("{forge}/team/{name}.git") } });
        run(world, options, "echo $(cat */file)", spec)
    };
    let reach_forge = format!("--net none --allow-port {port}");
    assert_eq!(go(&reach_forge, "app").ok(), "lib tool");
    // The forge is on the host's loopback, where a repository may not send git.
    go("", "app").fails(125, &["submodules", "open/tool"]);
    for name in ["greedy", "sly"] {
        assert_eq!(go("--trust-repo", name).ok(), "private");
        go(&reach_forge, name).fails(125, &["--trust-repo"]);
    }
    web.kill().unwrap();
    web.wait().unwrap();
}
