//! Builds a runtime from conda-forge's packages, installed under /usr.

mod channel;
mod layout;
mod package;
mod python;
mod relocate;
mod solve;

use dynocap_layer::{Digest, Layer};
use futures::{StreamExt, TryStreamExt};
use rattler_conda_types::RepoDataRecord;

use self::channel::Source;
use self::package::{Package, Prefix};
use self::python::Python;
use crate::candidate::{Build, Built};
use crate::disk::blocking;
use crate::download::ExpectedFile;
use crate::progress::Meter;
use crate::tree::Tree;
use crate::{Arch, Input, RuntimeError, catalog, system};

const PARALLEL_DOWNLOADS: usize = 8;

pub(crate) async fn build(build: &Build<'_>, mut tree: Tree) -> Result<Built, RuntimeError> {
    let (name, arch) = (&build.spec.name, build.arch);
    build.progress_log.step(format_args!("Choosing packages for {name}"), 0);
    let source = Source::new(build.sources.channel_alias.as_deref())?;
    let solution = solve::solve(build, &source).await?;
    let python =
        solution.system.iter().find_map(|record| Python::from_record(&record.package_record));

    let system = solution.system.into_iter().map(|record| (record, Prefix::System));
    let formatter = solution.formatter.into_iter().map(|record| (record, Prefix::Formatter));
    let records: Vec<_> = system.chain(formatter).collect();
    let total = records.iter().filter_map(|(record, _)| record.package_record.size).sum();
    let meter =
        build.progress_log.step(format_args!("Downloading {} packages", records.len()), total);
    let fetches: Vec<_> = records
        .into_iter()
        .map(|(record, prefix)| fetch(build, &source, record, prefix, &meter))
        .collect();
    let packages: Vec<Package> =
        futures::stream::iter(fetches).buffered(PARALLEL_DOWNLOADS).try_collect().await?;

    let inputs = packages.iter().map(|package| package.input.clone()).collect();
    let meter = build.progress_log.step(format_args!("Writing the image of {name}"), total);
    let progress_log = build.progress_log.clone();
    let mut env = vec![format!("PATH=/home/dev/.local/bin:{}", system::PATH)];
    env.extend(catalog::collect(name, |row| row.env));
    blocking(move || {
        let mut warnings = Vec::new();
        layout::begin(&mut tree)?;
        for package in &packages {
            let name = &package.input.name;
            progress_log.log(format_args!("{name} {}", package.input.digest));
            let extras = package.install(&mut tree, python.as_ref());
            let extras = extras.map_err(|error| error.into_runtime_error(name))?;
            env.extend(extras.env);
            if extras.has_install_script {
                warnings.push(format!("{name} has an install script, which was not run."));
            }
            meter.advance(package.size);
        }
        Ok(Built { layer: finish(tree, arch)?, env, inputs, warnings })
    })
    .await
}

fn finish(mut tree: Tree, arch: Arch) -> Result<Layer, RuntimeError> {
    layout::complete(&mut tree, arch)?;
    Ok(tree.finish()?)
}

async fn fetch(
    build: &Build<'_>,
    source: &Source,
    record: RepoDataRecord,
    prefix: Prefix,
    meter: &Meter,
) -> Result<Package, RuntimeError> {
    let name = record.identifier.to_string();
    let Some(sha256) = record.package_record.sha256 else {
        let reason = "the channel gives no SHA-256 to check it by".into();
        return Err(RuntimeError::Download { what: name, reason });
    };
    let size = record.package_record.size.unwrap_or(0);
    let wanted = ExpectedFile { name, digest: Digest(sha256.into()), size };
    let path = build.downloads.get(&wanted, &source.with_login(record.url), meter).await?;
    let is_noarch_python = record.package_record.noarch.is_python();
    let input = Input { name: wanted.name, digest: wanted.digest };
    Ok(Package { input, path, size, prefix, is_noarch_python })
}
