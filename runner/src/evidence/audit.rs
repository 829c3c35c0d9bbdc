//! What the sandbox observed of the agent: the programs that ran, and the files that were touched.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Audit {
    /// The agent's processes, in the order in which they started. The harness's own processes and
    /// the insides of the runtime's scripts are left out.
    pub processes: Vec<Process>,
    pub files: Vec<FileAccess>,
    /// Why the lists may be incomplete.
    pub gaps: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// The index of the process that started this one. `None` if the harness started it.
    pub parent: Option<usize>,
    /// The program's absolute path, after links.
    pub program: String,
    /// The name by which the program was called, and then its arguments.
    pub argv: Vec<String>,
    pub cwd: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileAccess {
    /// The file's path, relative to the work directory.
    pub path: String,
    /// The file's real path, if `path` leads through a symbolic link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    pub access: Access,
    pub by: Accessor,
    /// Whether the file did not exist when the harness started.
    pub is_new: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Access {
    Read,
    Written,
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Accessor {
    /// The agent's process with this index.
    Process(usize),
    /// The program that the harness runs for its search tool.
    Search,
    /// The harness, either for a tool call or for itself.
    Harness,
}

impl FileAccess {
    pub fn real_path(&self) -> &str {
        self.target.as_ref().unwrap_or(&self.path)
    }
}

impl Audit {
    /// Returns `index`, and then the indices of that process's ancestors.
    pub fn lineage(&self, index: usize) -> impl Iterator<Item = usize> {
        // A stored file could name any parent. Only an earlier one is followed, so this ends.
        let parent = |&index: &usize| self.processes[index].parent.filter(|&parent| parent < index);
        std::iter::successors(Some(index).filter(|&index| index < self.processes.len()), parent)
    }
}
