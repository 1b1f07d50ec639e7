//! A busybox bundle in the project's directory, and the runtime's verbs on it.

use std::fs::File;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::podman::install_busybox;
use crate::support::{Ran, Run, World, eventually};

pub struct Bundle<'a> {
    pub world: &'a World,
    /// Starts as what `spec` writes, without a terminal, and with a cgroup namespace on any host.
    pub config: Value,
}

impl<'a> Bundle<'a> {
    pub fn new(world: &'a World) -> Self {
        install_busybox(world, "rootfs");
        let spec: &[&str] = if world.is_root() {
            &["spec"]
        } else {
            &["spec", "--rootless"]
        };
        world.orka_run(spec).run().ok();
        let mut config: Value = serde_json::from_str(&world.read("config.json")).unwrap();
        config["process"]["terminal"] = json!(false);
        let mut bundle = Self { world, config };
        bundle.remove("linux.namespaces", "type", "cgroup");
        bundle.push("linux.namespaces", json!({ "type": "cgroup" }));
        bundle
    }

    /// Sets the property at a path such as `process.user.uid`.
    pub fn set(&mut self, path: &str, value: Value) -> &mut Self {
        *self.at(path) = value;
        self
    }

    /// Adds to the list at `path`.
    pub fn push(&mut self, path: &str, value: Value) -> &mut Self {
        let list = self.at(path);
        if list.is_null() {
            *list = json!([]);
        }
        list.as_array_mut().unwrap().push(value);
        self
    }

    /// Takes the entries with this `value` for `key` out of the list at `path`.
    pub fn remove(&mut self, path: &str, key: &str, value: &str) -> &mut Self {
        self.at(path)
            .as_array_mut()
            .unwrap()
            .retain(|entry| entry[key] != value);
        self
    }

    fn at(&mut self, path: &str) -> &mut Value {
        path.split('.')
            .fold(&mut self.config, |parent, name| &mut parent[name])
    }

    pub fn mount(
        &mut self,
        kind: &str,
        source: &str,
        destination: &str,
        options: &str,
    ) -> &mut Self {
        let options: Vec<&str> = options.split_whitespace().collect();
        self.push("mounts", json!({ "type": kind, "source": source, "destination": destination, "options": options }))
    }

    /// Lets the container run `/usr/bin/python3`.
    pub fn with_host_programs(&mut self) -> &mut Self {
        for directory in ["/usr", "/lib", "/lib64"]
            .into_iter()
            .filter(|path| std::fs::exists(path).unwrap())
        {
            self.mount("bind", directory, directory, "rbind ro");
        }
        self
    }

    /// As root, gives the container a user namespace whose ids start at the host's 100000.
    pub fn in_user_namespace(&mut self) -> &mut Self {
        let ids = json!([{ "containerID": 0, "hostID": 100_000, "size": 65536 }]);
        self.world
            .host("chmod a+x . .. ../.. && chown -R 100000:100000 rootfs")
            .ok();
        self.push("linux.namespaces", json!({ "type": "user" }))
            .set("linux.uidMappings", ids.clone())
            .set("linux.gidMappings", ids)
    }

    pub fn grant(&mut self, capability: &str) -> &mut Self {
        for set in ["bounding", "effective", "permitted"] {
            self.push(&format!("process.capabilities.{set}"), json!(capability));
        }
        self
    }

    pub fn script(&mut self, script: &str) -> &mut Self {
        self.set("process.args", json!(["/bin/sh", "-c", script]))
    }

    pub fn save(&self) {
        self.world.write("config.json", self.config.to_string());
    }

    /// The runtime with these words, and the configuration saved.
    pub fn command(&self, words: &str) -> Command {
        self.save();
        let mut command = self.world.orka_run(&["--root", "state"]);
        command.args(words.split(' '));
        command
    }

    pub fn call(&self, words: &str) -> Ran {
        self.command(words).run()
    }

    /// For a verb whose process outlives it. The output of both goes to the file `log`.
    pub fn detach(&self, words: &str) -> Ran {
        let log = File::options()
            .append(true)
            .create(true)
            .open(self.world.path("log"))
            .unwrap();
        let ran = self
            .command(words)
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .run();
        Ran {
            stderr: self.world.read("log"),
            ..ran
        }
    }

    /// Runs `script` as a container, to its end.
    pub fn run(&mut self, script: &str) -> Ran {
        self.script(script).call("run once")
    }

    /// Starts a container that stays, and returns its pid.
    pub fn start(&mut self, id: &str) -> i64 {
        self.set("process.args", json!(["/bin/sleep", "100"]));
        self.detach(&format!("run --detach {id}")).ok();
        self.state(id)["pid"].as_i64().unwrap()
    }

    /// Runs `script` in the container, with the options before its id.
    pub fn exec(&self, options_and_id: &str, script: &str) -> Ran {
        self.command(&format!("exec {options_and_id} /bin/sh -c"))
            .arg(script)
            .run()
    }

    pub fn state(&self, id: &str) -> Value {
        serde_json::from_str(&self.call(&format!("state {id}")).ok()).unwrap()
    }

    pub fn await_status(&self, id: &str, status: &str) {
        eventually(&format!("{id} is {status}"), || {
            self.state(id)["status"] == status
        });
    }

    /// No state, mount, cgroup or process of any container.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        let state = std::fs::read_dir(self.world.path("state"));
        assert_eq!(state.into_iter().flatten().count(), 0);
        assert!(
            !std::fs::read_to_string("/proc/self/mountinfo")
                .unwrap()
                .contains(&self.world.text("rootfs"))
        );
        if self.world.is_root() {
            // The runtime makes its cgroups with the sticky bit.
            let made = "find /sys/fs/cgroup -mindepth 1 -type d -perm -1000";
            assert_eq!(self.world.host(made).ok(), "");
        }
        // Each of its processes has inherited the log.
        let is_ours = |entry: std::fs::DirEntry| {
            std::fs::read_link(entry.path().join("fd/2"))
                .is_ok_and(|file| file == self.world.path("log"))
        };
        eventually("its processes have ended", || {
            !std::fs::read_dir("/proc").unwrap().flatten().any(is_ours)
        });
    }
}

impl Drop for Bundle<'_> {
    fn drop(&mut self) {
        self.world
            .host("for id in $(ls state); do orka-run --root state delete --force $id; done");
    }
}
