//! Reads a task's commits, and gives a task the user's newer ones.
//!
//! For each push, `pushed/NUMBER-COMMIT` in the task's directory has the project's state at that
//! commit. Once the guest's HEAD has the commit, the task's patch starts from that state. Beside it,
//! `NUMBER-COMMIT.checkout` lists the user's checkout at the time of the push.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bstr::ByteSlice;
use bytes::Bytes;
use dynocap_layer::Layer;
use dynocap_machine::Machine;
use dynocap_workspace::commits::is_object_id;
use dynocap_workspace::export::write_upstream;

use super::{RunningMachine, Sandbox};
use crate::error::{Context, Error, Result, blocking};
use crate::guest::{Agent, Script};
use crate::home::{self, Scratch};
use crate::result::{self, Refs};

const DEADLINE: Duration = Duration::from_secs(600);
const MAX_PACK_BYTES: u64 = 1 << 30;
const MAX_LISTING_BYTES: u64 = 64 << 20;
/// Stores the pack on stdin, and points the ref `$1` at the commit `$2`.
const RECEIVE: &str = r#"git index-pack --stdin > /dev/null && git rev-list --quiet --objects "$2" --not --all &&
    git update-ref --create-reflog "$1" "$2""#;
/// Prints those of its arguments that HEAD has or that are being merged, without their ancestors.
const MERGED: &str = r#"merged=; for commit; do for head in HEAD MERGE_HEAD; do
    ! git merge-base --is-ancestor $commit $head 2> /dev/null || merged="$merged $commit"
done; done; [ -z "$merged" ] || git merge-base --independent $merged"#;
/// Prints something if a rebase is under way, or if a file has a conflict.
const UNSETTLED: &str = r#"[ ! -d .git/rebase-merge ] && [ ! -d .git/rebase-apply ] || echo rebase
[ ! -d .git ] || git ls-files --unmerged 2> /dev/null | head -n 1; true"#;

/// The listing of the user's checkout for the push whose state is in the file `state`.
pub(super) fn checkout_listing(state: &Path) -> PathBuf {
    state.with_extension("checkout")
}

impl Sandbox {
    /// Returns a bundle of the task's own commits, or `None` if it has none. Keep the scratch
    /// directory while the file is open.
    pub async fn commits(self: &Arc<Self>) -> Result<Option<(File, Scratch)>> {
        const ACTION: &str = "pull from";
        self.require_history(ACTION)?;
        let refs = Refs::BranchesAndTags { only_if_settled: self.running_machine().is_some() };
        let budget = self.disk_quota.reservation().budget();
        let (record, scratch) = (self.record(), self.home.scratch()?.with_budget(budget.clone()));
        let (record, directory, budget) = (&record, scratch.path(), &budget);
        let bundle = |running: Arc<RunningMachine>| async move {
            let agent = running.machine.agent();
            result::bundle(record, agent, refs, directory, budget.clone()).await
        };
        let result = match self.with_machine(ACTION, bundle).await? {
            Some(()) => result::PublishedResult(directory.into()),
            None => self.published(ACTION)?,
        };
        let file = result.bundle().map(|path| File::open(&path).at("open", &path)).transpose()?;
        Ok(file.map(|file| (file, scratch)))
    }

    /// Gives the guest a commit as `host/BRANCH`. `PushCommitsRequest` describes the layer.
    pub async fn push(
        self: &Arc<Self>,
        commits: Layer,
        commit: String,
        branch: &str,
    ) -> Result<()> {
        const ACTION: &str = "push to";
        self.require_history(ACTION)?;
        if !is_object_id(&commit) {
            return Err(Error::usage("The commit is not an object id.", "Give all of its digits."));
        }
        let locked = self.lock_lifecycle().await?;
        let running = locked.require_running(ACTION)?;
        let arguments = vec![format!("refs/remotes/host/{branch}"), commit.clone()];
        let (this, scratch) = (self.clone(), self.home.scratch()?);
        let pack = blocking(move || {
            let pack = commits.read_file(b"pack", MAX_PACK_BYTES)?.ok_or_else(|| {
                Error::usage(
                    "The commits are missing, or larger than 1 GiB.",
                    "Clone the project again.",
                )
            })?;
            let (record, draft, pushed) =
                (this.record(), scratch.path().join("state"), this.directory.pushed());
            let imported =
                (&Layer::open(&this.directory.baseline())?, &record.task(ACTION)?.project);
            let budget = this.disk_quota.reservation().budget();
            write_upstream(&commits, imported, &draft, budget.clone())?;
            // The state is stored first, because the guest may merge the commit at once.
            let path = pushed.join(format!("{:06}-{commit}", this.pushes().len()));
            fs::create_dir_all(&pushed).at("create", &pushed)?;
            if let Some(listing) = commits.read_file(b"checkout", MAX_LISTING_BYTES)? {
                let (draft, path) = (scratch.path().join("checkout"), checkout_listing(&path));
                budget
                    .meter(File::create(&draft).at("create", &draft)?)
                    .write_all(&listing)
                    .at("write", &draft)?;
                home::sync(&draft)?;
                fs::rename(draft, &path).at("create", &path)?;
            }
            fs::rename(draft, &path).at("create", &path)?;
            home::sync(&pushed).map(|()| pack)
        });
        let pack = pack.await?.into();
        running.only_downloaded.store(false, std::sync::atomic::Ordering::SeqCst);
        self.run_git(running.agent_for_writing(), RECEIVE, arguments, pack).await.map(drop)
    }

    /// The files with the project's states at the pushed commits that the guest has merged, in the
    /// order of the pushes.
    pub(super) async fn merged_upstreams(&self, machine: &Machine) -> Result<Vec<PathBuf>> {
        let mut pushes = self.pushes();
        if !pushes.is_empty() {
            let commits = pushes.iter().map(|(commit, _)| commit.clone()).collect();
            let merged = self.run_git(machine.agent(), MERGED, commits, Bytes::new()).await?;
            pushes.retain(|(commit, _)| merged.contains_str(commit));
        }
        Ok(pushes.into_iter().map(|(_, path)| path).collect())
    }

    /// Fails while a running task is in the middle of a rebase or has conflicts, because its files
    /// then lack some of its work.
    pub(super) async fn require_settled_repository(&self, action: &'static str) -> Result<()> {
        let Some(running) = self.running_machine().filter(|_| self.record().is_task()) else {
            return Ok(());
        };
        // A machine that is stopping may not answer, and is then read from its disk.
        match self.run_git(running.machine.agent(), UNSETTLED, Vec::new(), Bytes::new()).await {
            Ok(found) if !found.is_empty() => Err(result::unsettled(&self.record(), action)),
            _ => Ok(()),
        }
    }

    /// Each pushed commit with the file of its state, the earliest first.
    fn pushes(&self) -> Vec<(String, PathBuf)> {
        let entries = fs::read_dir(self.directory.pushed()).into_iter().flatten().flatten();
        let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
        paths.retain(|path| path.extension().is_none());
        paths.sort();
        let commit =
            |path: &PathBuf| Some(path.file_name()?.to_str()?.split_once('-')?.1.to_owned());
        paths.into_iter().filter_map(|path| Some((commit(&path)?, path))).collect()
    }

    /// Fails unless the guest's repository continues the history of the user's.
    fn require_history(&self, action: &'static str) -> Result<()> {
        let record = self.record();
        let project = &record.task(action)?.project;
        let has = |head: &String| project.tips.iter().any(|tip| tip.starts_with(head));
        if project.prefix.is_empty() && project.revision.as_ref().is_some_and(has) {
            return Ok(());
        }
        Err(Error::usage(
            format!(
                "Cannot {action} {}: it was not cloned from the root of a repository, with its history.",
                record.label()
            ),
            "`dynocap apply` takes the task's files without commits.",
        ))
    }

    async fn run_git(
        &self,
        agent: Agent,
        text: &str,
        arguments: Vec<String>,
        stdin: Bytes,
    ) -> Result<Vec<u8>> {
        let env = self.record().setup.script_environment();
        let (mut script, mut stdout) =
            (Script { stdin, ..Script::new(text, "/workspace", env, DEADLINE) }, Vec::new());
        script.argv.extend(["-".to_owned()].into_iter().chain(arguments).map(Bytes::from));
        let run = async {
            script.run(agent, &mut stdout).await.map_err(|it| Error::Internal(it.to_string()))
        };
        match self.unless_interrupted(run).await?.map_err(|error| self.guest_error(error))? {
            end if end.code == 0 => Ok(stdout),
            end => Err(Error::usage(
                format!("Git failed in {}: {}", self.record().label(), end.stderr),
                "Check the repository there with `dynocap shell`.",
            )),
        }
    }
}
