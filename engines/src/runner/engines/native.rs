//! Tasks on the native engine, with images from our own store.

use std::path::{Path, PathBuf};

use orka_host::Printable;
use orka_image::{self as image, Access, Account, Anonymous, Image, Reference, Remote, Store};
use orka_policy::network::{self, Host, parse_authority};
use orka_policy::{Caller, ImageRoot, Job, Network, SecretFiles};
use orka_runtime::sandbox::User;

use super::local::{self, LocalAttempts, LocalEngine, Parts};
use super::{Attempts, TaskEngine};
use crate::runner::request::Request;
use crate::task::{HOME, ID, SECRETS};
use crate::{Error, Format, Target, external_runtime, image_root};

pub(super) struct Native;

/// The image, which a dry run does not pull, and its access layer, which a dry run does not build.
struct StoredImage(Option<Image>, Option<PathBuf>);

pub fn image_store(caller: &Caller) -> image::Result<Store> {
    Store::open(caller.data_directory().join("images"))
}

impl TaskEngine for Native {
    fn admit(&self, request: Request<'_>) -> Result<(), Error> {
        local::admit(request)?;
        Reference::parse(&request.task.image)?;
        oci_runtime(request).map(drop)
    }

    fn describe(&self, request: Request<'_>, format: Format) -> Result<String, Error> {
        let image = image_store(request.caller)?.find(&Reference::parse(&request.task.image)?)?;
        LocalAttempts {
            request,
            engine: StoredImage(image, None),
        }
        .describe(format)
    }

    fn prepare<'a>(&self, request: Request<'a>) -> Result<Box<dyn Attempts + 'a>, Error> {
        let (image, user) = (get_image(request)?, User { uid: ID, gid: ID });
        let access = Access::Alone { user, open: &[] };
        let layer = image_store(request.caller)?.access_layer(&image, &access, request.progress)?;
        Ok(Box::new(LocalAttempts {
            request,
            engine: StoredImage(Some(image), layer),
        }))
    }

    fn confines_agents(&self) -> bool {
        true
    }
}

impl LocalEngine for StoredImage {
    const NEEDS_SECRET_DIRECTORY: bool = false;

    /// The sandbox's user namespace shows the caller's files as the Task's user's.
    fn let_user_write(&self, _: Request<'_>, _: &Path, _: bool) -> Result<(), Error> {
        Ok(())
    }

    fn complete(
        &self,
        request: Request<'_>,
        job: &mut Job,
        parts: Parts<'_>,
    ) -> Result<Target, Error> {
        let (task, image) = (request.task, self.0.as_ref());
        let config = image_root::config_of(image);
        job.command = parts
            .process
            .words(&config.entrypoint, &config.cmd)
            .into_iter()
            .map(Into::into)
            .collect();
        if job.command.is_empty() {
            return Err(Error::Refused(format!(
                "{} has neither ENTRYPOINT nor CMD; give the Task a command",
                Printable(&task.image)
            )));
        }
        let secrets = request.secret.map(|secret| SecretFiles {
            directory: SECRETS.into(),
            files: secret.files.clone().into_iter().collect(),
        });
        let user = format!("{ID}:{ID}");
        let account = match image {
            Some(image) => image.account(&user, HOME)?,
            None => Account::without_image(&user, HOME)?,
        };
        job.root = Some(ImageRoot {
            access_layer: self.1.clone(),
            scratch: parts.scratch,
            secrets,
            ..image_root::configure(job, &task.image, image, account)
        });
        Ok(Target::Native {
            oci_runtime: oci_runtime(request)?,
        })
    }
}

fn oci_runtime(request: Request<'_>) -> Result<Option<PathBuf>, Error> {
    local::runtime_of(request.task)
        .map(|name| external_runtime::find(&name, request.caller))
        .transpose()
}

/// Pulls it if need be. An agent gets what is public, and what the user has offered it.
fn get_image(request: Request<'_>) -> Result<Image, Error> {
    let Request {
        caller,
        settings,
        task,
        progress,
        ..
    } = request;
    let store = image_store(caller)?;
    if !settings.for_agent || settings.offered_images.contains(&task.image) {
        return Ok(store.get(&Reference::parse(&task.image)?, progress)?);
    }
    let remote = Remote::parse(&task.image)?;
    let (store, name) = (Anonymous(store), Printable(&task.image));
    let offer = format!("if it needs a login, ask the user to add --task-image {name}");
    match reason_not_to_pull(&settings.policy.network, &remote) {
        None => (store.get(&remote, progress))
            .map_err(|error| Error::Refused(format!("{error}; {offer}"))),
        Some(reason) => store.find(&remote)?.ok_or_else(|| {
            Error::Refused(format!(
                "{name} is not among the store's public images, and {reason}; ask the user to run `orka image pull {name}`; {offer}"
            ))
        }),
    }
}

/// The pull is made on the host, so an agent must not aim it at what its own network leaves out.
fn reason_not_to_pull(network: &Network, remote: &Remote) -> Option<String> {
    let internet = network.allowed().filter(|_| network.reaches_internet());
    let (Some(allowed), Ok((host, port))) = (internet, parse_authority(&remote.registry)) else {
        return (*network != Network::Host).then(|| "the network policy allows no pull".into());
    };
    let target = network::Target {
        host,
        port: port.unwrap_or(443),
    };
    let addresses = match &target.host {
        Host::Name(name) => orka_runtime::sys::resolve(name, target.port).unwrap_or_default(),
        Host::Address(_) => Vec::new(),
    };
    orka_native::egress::refusal_by_default(&target, &allowed.host_ports, &addresses)
        .map(|refusal| format!("the network policy has {refusal}"))
}
