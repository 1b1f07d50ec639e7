//! The parsers, on input that a hostile command could have written.

use proptest::collection::vec;
use proptest::prelude::*;

use super::config::{Config, Setting};
use super::record::Record;
use super::refs::Tips;
use super::{index, pack};

/// Mostly small numbers, so that lengths and counts often fit what follows.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    vec(
        prop_oneof![4 => Just(0), 3 => 0..8u8, 1 => any::<u8>()],
        0..300,
    )
}

#[test]
fn tells_dangerous_settings_from_everyday_ones() {
    let is_dangerous = |line: &str| {
        let (name, value) = line.split_once('=').unwrap();
        let (section, key) = name.rsplit_once('.').unwrap();
        let text = format!("[{section}]\n{key}={}", value.replace('+', " "));
        Config::parse(text.as_bytes()).unwrap().settings[0].is_dangerous()
    };
    let programs = "browser.a.cmd core.alternateRefsCommand core.askPass core.editor core.fsmonitor \
        core.gitProxy core.pager core.sshCommand credential.helper diff.a.command diff.a.textconv \
        diff.external diff.guitool diff.tool difftool.a.cmd filter.a.process gc.recentObjectsHook \
        gitcvs.dbDriver gpg.program gpg.ssh.defaultKeyCommand guitool.a.cmd help.browser imap.tunnel \
        instaweb.httpd interactive.diffFilter man.viewer merge.a.driver merge.tool pager.log pull.octopus \
        pull.twohead branch.a.mergeOptions remote.a.receivepack remote.a.uploadpack remote.a.vcs \
        sendemail.smtpServer sendemail.smtpServerOption sequence.editor tar.a.command trailer.a.cmd \
        uploadpack.packObjectsHook protocol.ext.allow trace2.eventTarget bundle.a.uri alias.a";
    let places = "blame.ignoreRevsFile browser.a.path commit.template core.attributesFile core.excludesFile \
        core.hooksPath core.worktree diff.orderFile extensions.refStorage fetch.bundleURI fetch.fsck.skipList \
        format.outputDirectory format.signatureFile format.suffix fsmonitor.socketDir gc.repackFilterTo \
        gpg.ssh.allowedSignersFile help.htmlPath http.cookieFile http.curloptResolve http.proxy \
        http.proxySSLKey http.sslCAInfo http.sslCAPath http.sslCert include.path includeIf.a.path \
        init.templateDir instaweb.modulePath lfs.storage mailmap.file man.a.path remote.a.proxy \
        url.a.insteadOf url.a.pushInsteadOf";
    let lines = (programs.split(' ').map(|name| format!("{name}=a/b")))
        .chain(places.split(' ').map(|name| format!("{name}=true")))
        .chain(
            [
                "alias.a=rebase+-x+b",
                "submodule.a.update=!b",
                "http.sslVerify=false",
            ]
            .map(String::from),
        );
    for line in lines {
        assert!(is_dangerous(&line), "{line}");
    }
    let everyday = "alias.st=status core.fsmonitor=true core.quotePath=false credential.useHttpPath=true \
        diff.algorithm=patience extensions.refStorage=reftable extensions.worktreeConfig=true \
        http.postBuffer=9 pager.log=false remote.a.url=/b submodule.a.update=rebase user.signingKey=A1";
    for line in everyday.split(' ') {
        assert!(!is_dangerous(line), "{line}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn an_index_gives_no_more_entries_than_fit_in_it(version in 2..=4u8, noise in noise()) {
        let content = [&b"DIRC\0\0\0"[..], &[version], &noise].concat();
        let mut entries = 0;
        index::parse(&content, 20, |_| entries += 1);
        prop_assert!(entries * 63 <= noise.len());
    }

    #[test]
    fn a_reftable_gives_no_more_names_than_fit_in_it(length in 28..200u8, noise in noise()) {
        let table = [&b"REFT\x01"[..], &[0; 19], &[b'r', 0, 0, length], &noise, &[0; 68]].concat();
        let mut tips = Tips::new(20);
        tips.add_table(&table);
        prop_assert!(tips.ids.len() * 20 <= noise.len());
    }

    #[test]
    fn a_delta_gives_its_stated_size_or_nothing(size in 0..20u8, steps in vec(prop_oneof![0..4u8, 0x90..0x92u8, any::<u8>()], 0..8)) {
        let result = pack::apply_delta(b"0123456789", &[&[10, size], &steps[..]].concat());
        prop_assert!(result.is_none_or(|result| result.len() == usize::from(size)));
    }

    #[test]
    fn any_value_survives_being_written(subsection in "[^\n\0]{0,8}", value in vec(1..=255u8, 0..20)) {
        let config = Config::from_iter([Setting::new("a", Some(subsection.as_bytes()), "b", &value)]);
        prop_assert_eq!(Config::parse(&config.render()), Some(config));
    }

    #[test]
    fn a_record_that_is_cut_short_is_none(value in noise(), cut in 1..20usize) {
        let mut record = Record::new();
        record.push(b'v', &value);
        let content = record.finish();
        prop_assert_eq!(Record::fields(&content), Some(vec![(b'v', &value[..])]));
        prop_assert_eq!(Record::fields(&content[..content.len() - cut]), None);
    }
}
