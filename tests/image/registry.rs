//! Debian's `docker-registry`, on loopback.

use std::fs::File;
use std::process::Child;

use serde_json::{Value, json};

use super::fixture::{Image, MANIFEST, digest};
use crate::support::needs::Need;
use crate::support::{Run, World, eventually};

pub const REGISTRY: Need = Need::Program("docker-registry");
pub const CURL: Need = Need::Program("curl");

pub struct Registry<'a> {
    world: &'a World,
    process: Child,
    /// `127.0.0.1:PORT`.
    pub address: String,
}

impl<'a> Registry<'a> {
    /// All of a case's registries share their content, so an open one can fill a closed one.
    pub fn start(world: &'a World, mut settings: Value) -> Self {
        settings["version"] = json!("0.1");
        settings["storage"] = json!({"filesystem": {"rootdirectory": world.root.join("registry")}});
        settings["http"]["addr"] = json!("127.0.0.1:0");
        world.write("registry.yaml", settings.to_string());
        let log = tempfile::NamedTempFile::new_in(&world.root)
            .unwrap()
            .keep()
            .unwrap()
            .1;
        let output = File::options().append(true).open(&log).unwrap();
        let mut command = world.command("docker-registry");
        command
            .args(["serve", "registry.yaml"])
            .stdout(output.try_clone().unwrap())
            .stderr(output);
        let (mut process, mut address) = (command.spawn().unwrap(), None);
        eventually("the registry listens", || {
            let log = std::fs::read_to_string(&log).unwrap();
            assert!(process.try_wait().unwrap().is_none(), "{log}");
            let rest = log.split_once("listening on ").map(|(_, rest)| rest);
            address = rest.and_then(|rest| Some(rest.split_once(['"', ','])?.0.to_owned()));
            address.is_some()
        });
        Self {
            world,
            process,
            address: address.unwrap(),
        }
    }

    pub fn name(&self, rest: &str) -> String {
        format!("{}/{rest}", self.address)
    }

    pub fn push(&self, image: &Image, repository: &str, tag: &str) {
        for blob in image
            .layers
            .iter()
            .chain([&image.config.to_string().into_bytes()])
        {
            let uploads = format!("http://{}/v2/{repository}/blobs/uploads/", self.address);
            let location = self.send("POST", &uploads, "application/octet-stream", b"");
            self.send(
                "PUT",
                &format!("{location}&digest={}", digest(blob)),
                "application/octet-stream",
                blob,
            );
        }
        self.put_manifest(repository, tag, MANIFEST, &image.manifest());
    }

    pub fn put_manifest(&self, repository: &str, tag: &str, kind: &str, content: &[u8]) {
        self.send(
            "PUT",
            &format!("http://{}/v2/{repository}/manifests/{tag}", self.address),
            kind,
            content,
        );
    }

    /// Returns the `Location` of the answer.
    fn send(&self, method: &str, url: &str, kind: &str, body: &[u8]) -> String {
        self.world.write("body", body);
        let mut curl = self.world.command("curl");
        curl.args([
            "-sS",
            "--fail-with-body",
            "-X",
            method,
            "--data-binary",
            "@body",
            "-w",
            "%header{location}",
        ]);
        curl.args(["-H", &format!("Content-Type: {kind}"), url])
            .run()
            .ok()
    }
}

impl Drop for Registry<'_> {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
