//! Flags the changes that can run code on the host or in CI once they are applied.

use bstr::BString;

use super::{Change, Mode, names};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SensitivePath {
    pub path: BString,
    pub kind: &'static str,
    pub reason: String,
}

/// A reason and its patterns, in lower case. A pattern matches at any depth. With a `/` it is a
/// run of whole components, and covers what is below. Otherwise it is a name with at most one `*`.
const RULES: &[(&str, &str)] = &[
    (
        "CI runs this definition",
        ".github/workflows/ .github/actions/ .gitea/workflows/ .forgejo/workflows/ .gitlab/ci/ \
         .circleci/ .buildkite/ .woodpecker/ .teamcity/ .semaphore/ .tekton/ .ci/ *.gitlab-ci.yml \
         .travis.yml .drone.yml .cirrus.yml .woodpecker.y*ml *appveyor.yml azure-pipelines*ml \
         bitbucket-pipelines.yml cloudbuild.y*ml buildspec.y*ml action.y*ml jenkinsfile* \
         .readthedocs.y*ml netlify.toml vercel.json",
    ),
    (
        "Git hooks run on commit",
        ".husky/ .githooks/ .git-hooks/ githooks/ .hooks/ .lefthook/ .cargo-husky/ .huskyrc* \
         .pre-commit-config.y*ml .pre-commit-hooks.y*ml lefthook* .lefthook* .overcommit.yml \
         .lintstagedrc* lint-staged.config.* .simple-git-hooks*",
    ),
    ("Git attributes choose filters and drivers that Git runs", ".gitattributes .lfsconfig"),
    ("Git fetches the submodules named here", ".gitmodules"),
    (
        "Editors and dev containers run the tasks set here",
        ".vscode/ .idea/ .run/ .zed/ .fleet/ .helix/ .devcontainer/ .devcontainer.json \
         *.code-workspace .gitpod.yml .exrc .vimrc .nvimrc .nvim.lua .lazy.lua .dir-locals.el",
    ),
    (
        "Shells and tool-version managers load this on entering the directory",
        ".envrc .envrc.* .direnv/ .mise/ .config/mise/ mise.*toml .mise.*toml .rtx.toml \
         .tool-versions .nvmrc .node-version .python-version .ruby-version .rvmrc .sdkmanrc \
         rust-toolchain rust-toolchain.toml flake.nix shell.nix default.nix devenv.nix devbox.json",
    ),
    (
        "Package managers install and run what this names",
        "package.json package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml \
         pnpm-workspace.yaml bun.lock bun.lockb deno.json deno.jsonc pyproject.toml setup.cfg \
         requirements*.txt pipfile pipfile.lock poetry.lock uv.lock environment.y*ml pixi.toml \
         cargo.toml cargo.lock go.mod go.work gemfile gemfile.lock *.gemspec composer.json \
         composer.lock pom.xml package.swift podfile *.podspec mix.exs pubspec.yaml brewfile \
         node_modules/",
    ),
    (
        "Registry configuration decides where packages come from",
        ".npmrc .yarnrc .yarnrc.yml .yarn/ .pnpmfile.*js .pnp.*js bunfig.toml pip.conf pip.ini \
         .pypirc uv.toml .condarc .cargo/ .bundle/ .mvn/ nuget.config gradle.properties \
         gradle-wrapper.*",
    ),
    (
        "Builds and tests run this script",
        "build.rs setup.py conftest.py *.pth sitecustomize.py usercustomize.py noxfile.py tox.ini \
         pytest.ini makefile gnumakefile makefile.* *.mk justfile .justfile taskfile.y*ml rakefile \
         cmakelists.txt *.cmake meson.build configure configure.ac binding.gyp *.gradle \
         *.gradle.kts gradlew gradlew.bat mvnw mvnw.cmd build.xml build.sbt build.zig *.bazel \
         *.bzl .bazelrc *.csproj *.fsproj directory.build.* gulpfile.* gruntfile.* *.config.js \
         *.config.cjs *.config.mjs *.config.ts *.config.mts .eslintrc.*js",
    ),
    (
        "Container and VM tools run this definition",
        "dockerfile dockerfile.* *.dockerfile containerfile containerfile.* docker-compose*ml \
         compose.*ml docker-bake.* vagrantfile",
    ),
    (
        "Coding agents follow this configuration",
        ".claude/ .cursor/ .codex/ .agents/ .gemini/ .opencode/ .windsurf/ .mcp.json agents.md \
         agents.override.md claude.md claude.local.md gemini.md .cursorrules .windsurfrules \
         .clinerules/ opencode.json* copilot-instructions.md .aider.conf.yml",
    ),
];

impl SensitivePath {
    pub(super) fn of(change: &Change) -> Option<Self> {
        let reason = reason(change)?.to_owned();
        Some(Self { path: change.path.clone(), kind: change.kind(), reason })
    }
}

pub(super) fn reason(change: &Change) -> Option<&'static str> {
    let [before, after] =
        [&change.before, &change.after].map(|side| side.as_ref().map(|file| file.print.mode));
    by_path(&change.path).or_else(|| by_path(change.from.as_ref()?)).or_else(|| {
        if [before, after].contains(&Some(Mode::Symlink)) {
            Some("A symlink can point outside the project")
        } else {
            (after == Some(Mode::Executable) && before != after)
                .then_some("The file becomes executable")
        }
    })
}

fn by_path(path: &[u8]) -> Option<&'static str> {
    static PATTERNS: std::sync::LazyLock<Vec<(Pattern, &str)>> = std::sync::LazyLock::new(|| {
        let parse = |&(reason, patterns): &(&'static str, &'static str)| {
            patterns.split_whitespace().map(move |text| (Pattern::parse(text), reason))
        };
        RULES.iter().flat_map(parse).collect()
    });
    let folded = names::fold(path);
    let components: Vec<_> = folded.split('/').collect();
    PATTERNS.iter().find(|(pattern, _)| pattern.matches(&components)).map(|(_, reason)| *reason)
}

enum Pattern {
    Components(Vec<&'static str>),
    Name(&'static str),
    Wildcard { start: &'static str, end: &'static str },
}

impl Pattern {
    fn parse(text: &'static str) -> Self {
        match (text.strip_suffix('/'), text.split_once('*')) {
            (Some(directory), _) => Self::Components(directory.split('/').collect()),
            (_, Some((start, end))) => Self::Wildcard { start, end },
            _ => Self::Name(text),
        }
    }

    fn matches(&self, components: &[&str]) -> bool {
        let name = components.last().copied().unwrap_or_default();
        match self {
            Self::Components(run) => components.windows(run.len()).any(|window| window == run),
            Self::Name(wanted) => name == *wanted,
            Self::Wildcard { start, end } => {
                name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_match_at_any_depth_and_in_any_case() {
        assert_eq!(by_path(b".husky/pre-commit"), Some("Git hooks run on commit"));
        let flagged = "a/.GitHub/Workflows/ci.yml .gitlab-ci.yml x/.gitattributes .vscode/tasks.json \
            .envrc mise.toml web/PACKAGE.JSON requirements-dev.txt .cargo/config.toml a/b/build.rs \
            tests/conftest.py evil.pth Dockerfile.dev compose.yaml docker-compose.prod.yml .claude \
            docs/AGENTS.md Ma\u{212a}efile \u{17f}etup.py .m\u{200d}cp.json";
        for path in flagged.split_whitespace() {
            assert!(by_path(path.as_bytes()).is_some(), "{path}");
        }
        for path in ["README.md", "src/main.rs", ".github/CODEOWNERS", "rebuild.rs", "my.husky/x"] {
            assert_eq!(by_path(path.as_bytes()), None, "{path}");
        }
    }
}
