//! Builds a runtime from an OCI image, flattening its layers.

pub(crate) mod apply;
mod pull;

use dynocap_layer::{Layer, Meta};

pub(crate) use self::pull::RunConfig;
pub use self::pull::registry_of;
use crate::accounts::Accounts;
use crate::candidate::{Build, Built};
use crate::disk::blocking;
use crate::system::{self, PACKAGES};
use crate::tree::{Tree, USER};
use crate::{Input, RuntimeError};

/// An image's files as one layer, with the owners and accounts that the image has.
#[derive(Clone)]
pub(crate) struct Image {
    pub layer: Layer,
    pub config: RunConfig,
    /// The manifest first, and then the layers.
    pub inputs: Vec<Input>,
}

pub(crate) async fn flatten(build: &Build<'_>, image: &str) -> Result<Image, RuntimeError> {
    let pull::Pulled { config, manifest, layers } = pull::pull(build, image).await?;
    let total = layers.iter().map(|(wanted, _)| wanted.size).sum();
    let meter = build.progress_log.step(format_args!("Writing the image of {image}"), total);
    let (mut tree, mut inputs) = (build.new_tree()?, vec![manifest]);
    blocking(move || {
        for (index, (wanted, path)) in layers.into_iter().enumerate() {
            let applied = apply::apply(&path, index > 0, &mut tree);
            applied.map_err(|error| error.into_runtime_error(&wanted.name))?;
            meter.advance(wanted.size);
            inputs.push(Input { name: wanted.name, digest: wanted.digest });
        }
        Ok(Image { layer: tree.finish()?, config, inputs })
    })
    .await
}

/// Makes a runtime of an image, which errors call `name`. This function blocks.
pub(crate) fn complete(
    name: &str,
    image: Image,
    keeps_owners: bool,
) -> Result<Built, RuntimeError> {
    let Image { layer, config, inputs } = image;
    let unusable = |reason: String| RuntimeError::Image { image: name.to_owned(), reason };
    let accounts = Accounts::of(&layer)?;
    let owner = config.user.filter(|user| !user.is_empty()).map(|user| {
        accounts.ids(&user).ok_or_else(|| unusable(format!("its user {user} does not exist")))
    });
    let mut tree = Tree::reopen(layer.path())?;
    if !tree.exists("bin/sh") {
        return Err(unusable("it has no /bin/sh".into()));
    }
    system::make_bootable(&mut tree)?;
    let account = accounts.write(&mut tree, owner.transpose()?)?;
    // Language images install global packages in /usr/local, so the guest's user must own that
    // tree.
    if !keeps_owners {
        tree.writer.change_meta(&tree.resolve(b"usr/local"), |old| Meta {
            uid: USER,
            gid: USER,
            ..old
        });
    }
    let layer = system::add_settings(&tree.finish()?, &account.home, "etc/gitconfig")?;

    // `HOME` and `USER` come from the account, so that they also suit a command that runs as root.
    let mut env = config.env.unwrap_or_default();
    env.retain(|entry| !entry.starts_with("HOME=") && !entry.starts_with("USER="));
    let path = env.iter().rev().find_map(|entry| entry.strip_prefix("PATH="));
    env.push(format!("PATH={}:{PACKAGES}/bin", path.unwrap_or(system::PATH)));
    let working_directory = config.working_dir.filter(|path| path.starts_with('/'));
    Ok(Built { layer, env, inputs, warnings: Vec::new(), account, working_directory })
}
