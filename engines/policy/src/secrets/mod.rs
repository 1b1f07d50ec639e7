//! Secrets that stay outside the sandbox, as data: which requests get which value, and how.
//!
//! The native engine hands a job's [`SecretRule`]s to a broker, which stands between the command and
//! the hosts that they name. Every other engine refuses a job that has any.
//!
//! ```
//! use orka_policy::network::Host;
//! use orka_policy::secrets::{Injection, Scope, SecretRule, SecretValue};
//!
//! let rule = SecretRule {
//!     label: "git credentials for origin".into(),
//!     scope: Scope {
//!         paths: vec!["/team/project.git".into()],
//!         ..Scope::https(Host::Name("git.example.com".into()), 443)
//!     },
//!     injection: Injection::Basic { user: "me".into() },
//!     value: SecretValue::new("password")?,
//! };
//! assert!(rule.scope.covers_request("GET", "/team/project.git/info/refs?service=git-upload-pack"));
//! assert!(!rule.scope.covers_request("GET", "/team/project.git/%2e%2e/other.git/info/refs"));
//! # Ok::<(), &'static str>(())
//! ```

mod rule;
mod scope;
mod variable;

pub use rule::{Injection, SecretRule, SecretValue};
pub use scope::Scope;
pub use variable::SecretVariable;
