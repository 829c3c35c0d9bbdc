//! Places the files and commands of `noarch: python` packages, which suit any version of Python.

use rattler_conda_types::PackageRecord;
use rattler_conda_types::package::EntryPoint;

/// The runtime's Python interpreter. Its paths are relative to the installation prefix.
pub(super) struct Python {
    program: String,
    site_packages: String,
}

impl Python {
    /// Returns `None` unless `record` is the `python` package.
    pub fn from_record(record: &PackageRecord) -> Option<Self> {
        let is_python = record.name.as_normalized() == "python";
        let (major, minor) = record.version.as_major_minor().filter(|_| is_python)?;
        // A free-threaded build names its own directory.
        let site_packages = record.python_site_packages_path.clone();
        Some(Self {
            program: format!("bin/python{major}.{minor}"),
            site_packages: site_packages
                .unwrap_or_else(|| format!("lib/python{major}.{minor}/site-packages")),
        })
    }

    /// The path below the prefix at which the archive's member `name` is installed.
    pub fn destination(&self, name: &[u8]) -> Vec<u8> {
        let moves = [("site-packages/", &self.site_packages[..]), ("python-scripts/", "bin")];
        let moved = moves.iter().find_map(|(from, to)| {
            Some([to.as_bytes(), b"/", name.strip_prefix(from.as_bytes())?].concat())
        });
        moved.unwrap_or_else(|| name.to_vec())
    }

    /// The script that runs a package's command.
    pub fn script(&self, prefix: &str, entry_point: &EntryPoint) -> String {
        let EntryPoint { module, function, .. } = entry_point;
        // The function may be an attribute of an imported name, such as `Application.run`.
        let imported = function.split_once('.').map_or(&function[..], |(name, _)| name);
        format!(
            "#!{prefix}/{}\nimport sys\n\nfrom {module} import {imported}\n\n\
             if __name__ == \"__main__\":\n    sys.exit({function}())\n",
            self.program
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(name: &str) -> PackageRecord {
        let version: rattler_conda_types::Version = "3.14.2".parse().unwrap();
        PackageRecord::new(name.parse().unwrap(), version, "0".parse().unwrap())
    }

    #[test]
    fn files_go_where_this_python_looks() {
        assert!(Python::from_record(&record("pip")).is_none());
        let python = Python::from_record(&record("python")).unwrap();
        assert_eq!(python.destination(b"site-packages/a.py"), b"lib/python3.14/site-packages/a.py");
        assert_eq!(python.destination(b"python-scripts/tool"), b"bin/tool");
        assert_eq!(python.destination(b"share/site-packages/a"), b"share/site-packages/a");

        let mut free_threaded = record("python");
        free_threaded.python_site_packages_path = Some("lib/python3.14t/site-packages".into());
        let python = Python::from_record(&free_threaded).unwrap();
        assert_eq!(python.destination(b"site-packages/a"), b"lib/python3.14t/site-packages/a");
    }

    #[test]
    fn a_command_imports_the_first_part_of_a_dotted_function() {
        let python = Python::from_record(&record("python")).unwrap();
        let script = python.script("/usr", &"tool = tool.cli:App.run".parse().unwrap());
        assert!(script.starts_with("#!/usr/bin/python3.14\n"), "{script}");
        assert!(script.contains("from tool.cli import App\n"), "{script}");
        assert!(script.ends_with("sys.exit(App.run())\n"), "{script}");
    }
}
