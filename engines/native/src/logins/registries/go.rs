//! Go's module proxies.

use super::found::{Found, assignments};
use crate::logins::error::Error;
use crate::logins::http_url::HttpUrl;

pub(super) fn add(found: &mut Found<'_>) -> Result<(), Error> {
    let file = found.read(&found.place("GOENV", found.caller.config_home().join("go/env")))?;
    let in_file = assignments(&file)
        .into_iter()
        .rfind(|(key, _)| *key == "GOPROXY");
    let proxies = found
        .variable("GOPROXY")
        .or(in_file.map(|(_, value)| value));
    for proxy in proxies.unwrap_or_default().split([',', '|']) {
        // Go takes a proxy without a scheme for one over https.
        let with_scheme =
            || HttpUrl::parse(&format!("https://{proxy}")).filter(|_| proxy.contains('.'));
        if let Some(url) = HttpUrl::parse(proxy).or_else(with_scheme)
            && let Some(login) = found.login_in_url_or_netrc(&url)?
        {
            found.allow_reading("Go", &url, login);
        }
    }
    Ok(())
}
