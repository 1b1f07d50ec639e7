//! The `.orka.yaml` that `orka-run init` writes. As it stands, it changes nothing.

use std::path::Path;

/// Each line has the files that show a package manager is in use, and the hosts of its public registry.
const REGISTRIES: &str = "\
package.json: registry.npmjs.org
yarn.lock: registry.yarnpkg.com
pyproject.toml requirements.txt setup.py Pipfile: pypi.org files.pythonhosted.org
Cargo.toml: index.crates.io static.crates.io
go.mod: proxy.golang.org sum.golang.org
pom.xml build.gradle build.gradle.kts: repo.maven.apache.org
build.gradle build.gradle.kts: plugins.gradle.org services.gradle.org
Gemfile: rubygems.org index.rubygems.org";

pub(super) fn text_for(directory: &Path) -> String {
    let mut hosts = String::new();
    for (files, names) in REGISTRIES.lines().filter_map(|line| line.split_once(": ")) {
        if let Some(file) = files.split(' ').find(|file| directory.join(file).exists()) {
            hosts.extend(
                names
                    .split(' ')
                    .map(|name| format!("#  - {name}  # for {file}\n")),
            );
        }
    }
    if hosts.is_empty() {
        hosts += "#  - example.com\n";
    }
    format!(include_str!("settings.yaml"), hosts = hosts)
}
