use proptest::prelude::*;

use super::*;

/// Each has its credential at `%`, and is valid in its format without it.
const FORMS: [&str; 20] = [
    "<a command=\"gs &quot;-sPDFPassword=%&quot; -q\"/>\n",
    "//mirror/:_authToken=%\n",
    "_password=%\r\nregistry=https://mirror\r\n",
    "npmAuthIdent: \"%\"\n",
    "[registries.own]\ntoken = \"%\"\nindex = \"sparse+https://mirror/\"\n",
    "token = \"\"\"%\"\"\"\n",
    "url = \"https://mirror/simple?token=%\"\n",
    "<server><password>%</password></server>",
    "<servers>%</servers>",
    "{\"auths\": {\"mirror\": {\"auth\": \"%\"}}}",
    "machine mirror login me password %\n",
    "requirepass %\n",
    "credentials { password '%' }\n",
    "export PGPASSWORD=%\n",
    "AWS_SECRET_ACCESS_KEY=%\n",
    "systemProp.https.proxyPassword=%\n",
    "//server/share /mnt cifs username=me,password=%\n",
    "Environment=\"API_KEY=%\"\n",
    "  client-key-data: %\n",
    "'db_pass' => '%',\n",
];

fn cleaned(text: &str) -> String {
    String::from_utf8(without_credentials(text.as_bytes()).unwrap()).unwrap()
}

#[test]
fn logins_leave_addresses() {
    for (before, after) in [
        (
            "index-url = https://me:p@ss@mirror/simple\n",
            "index-url = https://mirror/simple\n",
        ),
        (
            "https://token@one,https://a:b@two|direct",
            "https://one,https://two|direct",
        ),
        (
            "https://mirror/t/ab-0123456789abcdef0123/channel",
            "https://mirror/t//channel",
        ),
        (
            "password: |\n  one\n  two\nuser: me\n",
            "password: \nuser: me\n",
        ),
        (
            "SECRET_KEY_BASE=0123456789abcdef0123\n",
            "SECRET_KEY_BASE=\n",
        ),
        ("run ghp_0123456789abcdefghij0123 now", "run  now"),
    ] {
        assert_eq!(cleaned(before), after);
    }
}

#[test]
fn other_settings_stay() {
    for text in [
        "always-auth=true\nignore-scripts=true\nmin-release-age=7\n",
        "url = ssh://git@mirror/repository\n",
        "kpasswd\t\t464/tcp\nauth\t\t113/tcp\t\tauthentication tap ident\n",
        "    PasswordAuthentication no\n",
        "jdk.http.ntlm.transparentAuth=disabled\n",
        "private_key = $dir/private/cakey.pem\n",
        "<a command=\"gs &quot;-sPDFPassword=%a&quot; -q\"/>\n",
        "<mime magic=\"-----BEGIN PGP PRIVATE KEY BLOCK-----\"/>\n",
        "credential-provider = \"cargo:token\"\n",
        "token=$(cat file |\n  head -1)\nif [ $token == x ]; then :; fi\n",
        "<!-- set <password> here -->\n<a><password></password></a>",
        "keystore.type=pkcs12\nkey = /etc/ssl/0123456789abcdef0123\n",
        "-----BEGIN CERTIFICATE-----\neyJ0123456789abcdefghij0123\nabcToken=x\n-----END CERTIFICATE-----\n",
    ] {
        assert_eq!(cleaned(text), text);
    }
}

#[test]
fn keys_and_bare_tokens_are_left_out_whole() {
    for text in [
        "certificate\n-----BEGIN EC PRIVATE KEY-----\nabc\n",
        "K10abcdef0123456789abcdef\n",
        "key = \"-----BEGIN PRIVATE KEY-----\" +\n\"abc\" +\n\"-----END PRIVATE KEY-----\"\n",
    ] {
        assert_eq!(without_credentials(text.as_bytes()), None);
    }
}

#[test]
fn code_counts_only_with_a_value_that_looks_real() {
    assert!(!has_literal_credential(
        b"password = getpass()\ntoken = args.token\ncurl https://$user:$pass@host"
    ));
    assert!(has_literal_credential(b"TOKEN=0123456789abcdef0123\n"));
    assert!(has_literal_credential(
        b"psql postgres://me:hunter2@host/db\n"
    ));
}

proptest! {
    #[test]
    fn a_credential_is_cut_out_of_each_form(form in prop::sample::select(&FORMS[..]), secret in "[a-zA-Z][a-zA-Z0-9+/=!#]{7,40}") {
        prop_assert_eq!(cleaned(&form.replace('%', &secret)), form.replace('%', ""));
    }

    #[test]
    fn any_text_only_gets_shorter(pieces in prop::collection::vec(prop::sample::select(&["token", "password", "<", ">", "</", "=", ":", "\"", "'", "\"\"\"", " ", "\n", "://", "@", "x", "|", "\\", "-----BEGIN", "servers"][..]), 0..30)) {
        let text = pieces.concat();
        prop_assert!(cleaned(&text).len() <= text.len());
    }
}
