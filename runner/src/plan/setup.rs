//! Turns a scenario's fixtures, skill and commands into setup steps, and archives the files.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use dynocap_client::archive::{self, Member};

use super::{ArchiveId, Archives, SetupStep};
use crate::dyno::{Loaded, Scenario, SkillFiles, Staging, Tests};

/// The files that were omitted when a run's skills were staged.
#[derive(Default)]
pub struct OmittedFiles {
    /// The files that look like secrets.
    pub secrets: BTreeSet<PathBuf>,
    /// The members that release 0.2.0 would have put in an archive, for each archive where they
    /// differ.
    former_members: HashMap<ArchiveId, Vec<Member>>,
}

impl OmittedFiles {
    /// Makes the archive that release 0.2.0 used instead of `id`. That archive is used only to
    /// check the release's recordings and evidence files, and is never given to a job.
    pub fn former_archive(&self, id: &ArchiveId, archives: &Archives) -> Option<ArchiveId> {
        archives.add(self.former_members.get(id)?).ok()
    }
}

pub struct SetupPlanner<'a> {
    archives: &'a Archives,
    /// The canonical paths of the run's dyno files.
    dynos: HashSet<PathBuf>,
    files: &'a [Loaded],
    cwd: &'a Path,
    /// The copy steps that are already archived, by label.
    copies: HashMap<String, SetupStep>,
    pub omitted: OmittedFiles,
}

impl<'a> SetupPlanner<'a> {
    pub fn new(archives: &'a Archives, files: &'a [Loaded], cwd: &'a Path) -> Self {
        let dynos = files.iter().filter_map(|file| file.path.canonicalize().ok()).collect();
        Self {
            archives,
            dynos,
            files,
            cwd,
            copies: HashMap::new(),
            omitted: OmittedFiles::default(),
        }
    }

    pub fn steps(&mut self, scenario: &Scenario) -> Vec<SetupStep> {
        let mut steps = Vec::new();
        for directory in &scenario.fixtures {
            steps.push(self.copy(format!("fixtures:{}", directory.display()), |this| {
                this.archives.add(&archive::walk(directory, "".as_ref(), &|_| true)?)
            }));
        }
        for command in scenario.setup.iter().cloned() {
            steps.push(match Staging::of(&command) {
                Some(staging) => self.copy(command.clone(), |this| this.stage(&staging, &command)),
                None => SetupStep::Run(command),
            });
        }
        steps
    }

    fn copy(
        &mut self,
        label: String,
        make: impl FnOnce(&mut Self) -> io::Result<ArchiveId>,
    ) -> SetupStep {
        let key = label.clone();
        if let Some(step) = self.copies.get(&key) {
            return step.clone();
        }
        let step = match make(self) {
            Ok(archive) => SetupStep::Copy { label, archive },
            Err(error) => SetupStep::Unreadable { label, reason: error.to_string() },
        };
        self.copies.entry(key).or_insert(step).clone()
    }

    fn stage(&mut self, staging: &Staging, command: &String) -> io::Result<ArchiveId> {
        let lists = self.files.iter().flat_map(|file| &file.dyno).map(|dyno| &dyno.scenarios);
        let staging_it = lists.filter(|list| list.iter().any(|it| it.setup.contains(command)));
        let named: BTreeSet<_> = staging_it.flatten().flat_map(|it| &it.fixtures).collect();
        let fixtures = Vec::from_iter(named.into_iter().filter_map(|it| it.canonicalize().ok()));
        let SkillFiles { staged, secrets, formerly_staged } =
            staging.files(&Tests { dynos: &self.dynos, fixtures: &fixtures, cwd: self.cwd })?;
        let id = self.archives.add(&staged)?;
        self.omitted.secrets.extend(secrets);
        if formerly_staged != staged {
            self.omitted.former_members.insert(id.clone(), formerly_staged);
        }
        Ok(id)
    }
}
