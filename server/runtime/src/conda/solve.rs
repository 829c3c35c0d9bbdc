//! Chooses the packages of a runtime, for the guest's platform rather than the host's.

use std::time::Duration;

use rattler_conda_types::{
    GenericVirtualPackage, MatchSpec, PackageName, PackageRecord, RepoDataRecord, Subdir,
};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolveError, SolverImpl, SolverTask, resolvo};

use super::channel::Source;
use crate::candidate::Build;
use crate::disk::blocking;
use crate::http::unreachable;
use crate::spec::match_spec;
use crate::{Arch, RuntimeError, catalog};

const GLIBC: &str = "2.34";
const TIMEOUT: Duration = Duration::from_secs(600);

/// mke2fs and the packages that contain its libraries. These packages are solved separately and
/// without their other dependencies, because util-linux would pull in its own choice of Python.
const FORMATTER: [&str; 5] = ["e2fsprogs", "e2fsprogs-libs", "util-linux", "libblkid", "libuuid"];

/// The chosen packages. Each list is in installation order.
pub(super) struct Solution {
    pub system: Vec<RepoDataRecord>,
    pub formatter: Vec<RepoDataRecord>,
}

pub(super) async fn solve(build: &Build<'_>, source: &Source) -> Result<Solution, RuntimeError> {
    let (spec, arch) = (build.spec, build.arch);
    let mut wanted = catalog::collect(&spec.name, |row| row.packages);
    wanted.push(format!("sysroot_{}={GLIBC}", arch.conda()));
    wanted.extend(spec.packages.iter().cloned());
    build.progress_log.log(format_args!("Wanted: {}", wanted.join(" ")));
    let specs = wanted.iter().map(|text| match_spec(text)).collect::<Result<Vec<_>, _>>()?;
    let formatter = FORMATTER.map(match_spec).into_iter().collect::<Result<Vec<_>, _>>()?;

    let gateway = Gateway::builder()
        .with_client(source.client()?)
        .with_cache_dir(build.downloads.directory().join("conda-index"))
        .finish();
    let channel = &source.channel;
    let query = |specs| gateway.query([channel.clone()], [arch.conda(), Subdir::NoArch], specs);
    let offline = |error| unreachable("the index of conda-forge", &error);
    let available = query(specs.clone()).recursive(true).await.map_err(offline)?;
    let for_formatter = query(formatter.clone()).recursive(false).await.map_err(offline)?;
    build.progress_log.log("Read the index");

    let solved = blocking(move || {
        let mut for_formatter: Vec<_> = for_formatter.iter().flatten().cloned().collect();
        for record in &mut for_formatter {
            let name =
                |dependency: &str| dependency.split([' ', '=', '<', '>']).next().map(str::to_owned);
            let depends = &mut record.package_record.depends;
            depends.retain(|d| name(d).is_some_and(|n| FORMATTER.contains(&&*n) || n == "__glibc"));
        }
        Ok::<_, SolveError>(Solution {
            system: choose(available.iter().flatten(), specs, arch)?,
            formatter: choose(&for_formatter, formatter[..1].to_vec(), arch)?,
        })
    });
    solved.await.map_err(|error| RuntimeError::Unsolvable {
        name: spec.name.clone(),
        arch,
        reason: match error {
            SolveError::Unsolvable(reasons) => reasons.join("\n").trim_end().to_owned(),
            SolveError::Cancelled => format!("No solution was found in {TIMEOUT:?}."),
            other => other.to_string(),
        },
        has_packages: !spec.packages.is_empty(),
    })
}

fn choose<'a>(
    available: impl IntoIterator<Item = &'a RepoDataRecord>,
    specs: Vec<MatchSpec>,
    arch: Arch,
) -> Result<Vec<RepoDataRecord>, SolveError> {
    let provided = |name: &str, version: &str, build: &str| GenericVirtualPackage {
        name: PackageName::new_unchecked(name),
        version: version.parse().expect("a constant"),
        build_string: build.parse().expect("a constant"),
    };
    let virtual_packages = vec![
        provided("__unix", "0", "0"),
        provided("__linux", "6.1", "0"),
        provided("__glibc", GLIBC, "0"),
        provided("__archspec", "1", &arch.to_string()),
    ];
    let task = SolverTask::from_iter([available]);
    let task = SolverTask { specs, virtual_packages, timeout: Some(TIMEOUT), ..task };
    Ok(PackageRecord::sort_topologically(resolvo::Solver.solve(task)?.records))
}
