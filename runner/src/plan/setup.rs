//! Turns a scenario's fixtures, skill and commands into setup steps, and archives the files.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use dynocap_client::archive::{self, Member};

use super::old_skill::{OldSkillError, OldSkills};
use super::{ArchiveId, Archives, Arm, Baseline, SetupStep};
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

pub type ArmSetup = (Option<Arm>, Vec<SetupStep>);

pub struct SetupPlanner<'a> {
    archives: &'a Archives,
    /// The canonical paths of the run's dyno files.
    dynos: HashSet<PathBuf>,
    files: &'a [Loaded],
    cwd: &'a Path,
    /// The copy steps that are already archived, by label and variant.
    copies: HashMap<(String, String), SetupStep>,
    old_skills: OldSkills,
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
            old_skills: OldSkills::default(),
            omitted: OmittedFiles::default(),
        }
    }

    /// Returns each arm of the scenario with its setup. A scenario that has no baseline has one
    /// entry, with no arm.
    pub fn arms(
        &mut self,
        scenario: &Scenario,
        baseline: Option<&Baseline>,
    ) -> Result<Vec<ArmSetup>, OldSkillError> {
        let own = self.steps(scenario, None)?;
        let has_skill = scenario.setup.iter().any(|command| Staging::of(command).is_some());
        let arm = match baseline.filter(|_| has_skill) {
            Some(Baseline::Revision(_)) => Arm::OldSkill,
            // Nothing can trigger a skill that is not there.
            Some(Baseline::NoSkill) if scenario.spec.stops_at_skill.is_none() => Arm::WithoutSkill,
            _ => return Ok(vec![(None, own)]),
        };
        Ok(vec![(Some(Arm::WithSkill), own), (Some(arm), self.steps(scenario, baseline)?)])
    }

    fn steps(
        &mut self,
        scenario: &Scenario,
        baseline: Option<&Baseline>,
    ) -> Result<Vec<SetupStep>, OldSkillError> {
        let mut steps = Vec::new();
        for directory in &scenario.fixtures {
            let label = format!("fixtures:{}", directory.display());
            steps.push(self.copy(label, "", |this| {
                this.archives.add(&archive::walk(directory, "".as_ref(), &|_| true)?)
            }));
        }
        if scenario.inputs.as_ref().map_or(true, |members| !members.is_empty()) {
            steps.push(self.copy("input files".into(), &scenario.id, |this| {
                this.archives.add(scenario.inputs.as_ref().map_err(|why| io::Error::other(&**why))?)
            }));
        }
        for command in &scenario.setup {
            let (staging, version) = match (Staging::of(command), baseline) {
                (_, Some(Baseline::NoSkill)) if Staging::is_part(command) => continue,
                (Some(staging), Some(Baseline::Revision(revision))) => (
                    staging.with_skill(self.old_skills.check_out(staging.skill(), revision)?),
                    "old",
                ),
                (Some(staging), _) => (staging, ""),
                (None, _) => {
                    steps.push(SetupStep::Run(command.clone()));
                    continue;
                }
            };
            steps.push(self.copy(command.clone(), version, |this| this.stage(&staging, command)));
        }
        Ok(steps)
    }

    /// `variant` tells apart the steps that have the same label and other files.
    fn copy(
        &mut self,
        label: String,
        variant: &str,
        make: impl FnOnce(&mut Self) -> io::Result<ArchiveId>,
    ) -> SetupStep {
        let key = (label.clone(), variant.to_owned());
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
