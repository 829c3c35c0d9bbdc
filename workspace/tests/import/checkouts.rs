//! Tests that import each kind of checkout.

use dynocap_workspace::import::{GitSettings, ImportOptions};

use crate::source::{EDITS, REPOSITORY, STATUS, Source};

#[test]
fn every_storage_format_imports() {
    for (init, convert) in [
        ("git init -q", ""),
        ("git init -q", "git gc -q"),
        ("git init -q", "git update-index --index-version 4"),
        (
            "git init -q",
            "git config splitIndex.maxPercentChange 100; git update-index --split-index",
        ),
        ("git init -q", "git config feature.manyFiles true; git config index.threads 2"),
        ("git init -q", "git checkout -q --detach HEAD~"),
        ("git init -q", "git update-index --assume-unchanged docs/page; echo x >> docs/page"),
        ("git init -q --ref-format=reftable", "git tag -am one v1 HEAD~"),
        ("git init -q --object-format=sha256", "git gc -q"),
        ("git init -q --separate-git-dir ../elsewhere", ""),
    ] {
        let source = Source::new(&[init, REPOSITORY, convert, EDITS]);
        let project = source.import_alike().imported.project;
        assert_eq!(source.sh("git rev-parse --short=7 HEAD"), project.revision.unwrap() + "\n");
        assert_eq!(project.sha256_objects, init.contains("sha256"));
    }
}

#[test]
fn a_large_split_index_is_merged() {
    let source = Source::new(&["
        git init -q; git config splitIndex.maxPercentChange 100; touch $(seq 1000 1400); git add .
        git commit -qm one; git update-index --split-index; git rm -q $(seq 1050 1250) 1399
        for name in $(seq 1256 1390) 0 2; do echo x > $name; done; git add ."]);
    source.import_alike();
}

#[test]
fn clones_and_linked_worktrees_import() {
    for make in [
        "git clone -q . ../other",
        "git clone -q --shared . ../other",
        "git clone -q --depth 1 \"file://$PWD\" ../other",
        "git worktree add -qb linked ../other HEAD~",
    ] {
        Source::new(&["git init -q", REPOSITORY, make, "cd ../other", EDITS])
            .at("../other")
            .import_alike();
    }
}

#[test]
fn an_unborn_branch_imports() {
    for script in ["", "echo a > a; git add a; echo b > b"] {
        let guest = Source::new(&["git init -qb trunk", script]).import_alike();
        assert_eq!(guest.imported.project.revision, None);
    }
}

#[test]
fn sparse_checkouts_stay_sparse() {
    for flags in ["", "--sparse-index"] {
        let sparse = format!("git sparse-checkout set {flags} src");
        let guest = Source::new(&["git init -q", REPOSITORY, &sparse, EDITS]).import_alike();
        assert!(!guest.files().contains(&"docs/page".into()));
        assert_eq!(guest.sh("git sparse-checkout disable; cat docs/page"), "docs\n");
    }
}

#[test]
fn a_partial_clone_fetches_nothing() {
    let clone = "git config uploadpack.allowFilter true
        git clone -q --filter=blob:none --sparse \"file://$PWD\" ../other";
    let source = Source::new(&["git init -q", REPOSITORY, clone]).at("../other");
    let guest = source.import();
    assert!(guest.warnings().contains("partial clone"), "{}", guest.warnings());
    assert_eq!(guest.sh(STATUS), source.sh(STATUS));
    assert_eq!(
        guest.sh("echo x >> README; git commit -qam three; git fsck; git rev-list --count @"),
        "3\n"
    );
}

#[test]
fn a_conflicted_merge_can_be_concluded() {
    let conflict = "git checkout -qb side HEAD~; echo side >> README; git commit -qam side
        git checkout -q main; ! git merge side";
    let guest = Source::new(&["git init -q", REPOSITORY, conflict]).import_alike();
    assert_eq!(guest.sh("git rev-parse HEAD^2"), guest.sh("git rev-parse side"));

    let guest =
        Source::new(&["git init -q", REPOSITORY, conflict, "git merge --abort; ! git rebase side"])
            .import();
    assert!(guest.warnings().contains("rebase"));
    assert_eq!(guest.sh("git status --porcelain"), "UU README\n");
}

#[test]
fn nested_repositories_come_in_as_files() {
    let source = Source::new(&[
        "
        git init -q ../library; cd ../library; echo '*.tmp' > .gitignore; touch code.o forced.tmp
        git add -f .; git commit -qm library-history; cd ../project; git init -q",
        REPOSITORY,
        "
        echo '*.o' > .gitignore; git submodule add -q ../library vendor/lib
        git submodule add -q ../library unused; git add .; git commit -qm submodules
        git submodule deinit -q unused; touch vendor/lib/ignored.tmp
        git clone -q ../library nested",
    ]);
    let guest = source.import();
    let files = guest.files();
    let inner: Vec<_> = files.iter().filter_map(|path| path.strip_prefix(b"vendor/lib/")).collect();
    assert_eq!(inner, [&b".gitignore"[..], b"code.o", b"forced.tmp"]);
    assert_eq!(guest.sh("git status --porcelain; find . -name .git"), "?? nested/\n./.git\n");
    assert!(guest.warnings().contains("\"unused\"") && !guest.holds("library-history"));

    source.at("vendor/lib").import_alike();
}

#[test]
fn a_subdirectory_gets_a_repository_of_its_own() {
    let source = Source::new(&[
        "git init -q",
        REPOSITORY,
        "
        echo sibling-content > docs/page; printf '*.log\\n/src/deep/out/\\n/new\\n' > .gitignore
        echo 'src/*.bat text eol=crlf' > .gitattributes; printf 'a\\r\\n' > src/run.bat
        git add .; git commit -qm rules; mkdir src/deep/out; touch src/a.log src/deep/out/b",
        EDITS,
    ])
    .at("src");
    let guest = source.import();
    assert_eq!(guest.files(), ["intended", "moved", "new", "run.bat"]);
    assert_eq!(guest.sh("git status --short"), source.sh("git status --short ."));
    assert!(!guest.holds("sibling-content"));
    let project = &guest.imported.project;
    assert_eq!(
        (&project.prefix, &project.outer_ignore),
        (&"src/".into(), &"*.log\n/deep/out/\n".into())
    );
    assert!(project.converts_content);
    let commit = "touch b.log; git add -A; git commit -qm guest; git fsck >&2; git rev-list --count @; git ls-files";
    assert_eq!(guest.sh(commit), "2\nintended\nmoved\nnew\nrun.bat\n");
}

#[test]
fn a_directory_that_its_repository_ignores_stands_alone() {
    let source =
        Source::new(&["git init -q; echo '*' > .gitignore; mkdir app; touch app/file"]).at("app");
    let guest = source.import();
    assert_eq!(guest.sh("ls -A"), "file\n");
    assert_eq!(guest.imported.project.prefix, "app/");
}

#[test]
fn converted_files_arrive_as_they_are_and_look_unchanged() {
    let source = Source::new(&["
        git init -q; echo '*.bin filter=lfs' > .gitattributes; echo large > model.bin
        printf 'a\\r\\n' > dos.txt; touch -d 2020-01-01 model.bin
        git -c core.autocrlf=true -c filter.lfs.clean='echo pointer' add .; git commit -qm one"]);
    let config = [("core.autocrlf".to_owned(), "true".to_owned())].into();
    let git = GitSettings { config, ..GitSettings::default() };
    let guest = source.import_with(&ImportOptions { git, ..ImportOptions::default() });
    assert_eq!(guest.sh("git status --porcelain; cat model.bin dos.txt"), "large\na\r\n");
    assert!(guest.imported.project.converts_content);
}

#[test]
fn the_guests_index_is_fresh_where_the_hosts_is_stale() {
    let source = Source::new(&[
        "git init -q",
        REPOSITORY,
        "
        touch -d 2020-01-01 README src/lib src/deep/file docs/page; git status
        touch -d 2021-01-01 README; echo LIB > src/lib; touch -d 2020-01-01 src/lib",
    ]);
    // `diff-files` trusts the cached times, and reads no content.
    assert_eq!(source.import().sh("git diff-files --name-only"), "src/lib\n");
}

#[test]
fn no_program_or_credential_of_the_checkout_is_used() {
    let source = Source::new(&[
        "git init -q",
        REPOSITORY,
        EDITS,
        r#"
        printf '#!/bin/sh\ntouch %s/ran\n' "$PWD" > ../trap; chmod +x ../trap; trap=$PWD/../trap
        git config remote.origin.url https://me:canary@git.test/app.git
        git config http.extraHeader 'Authorization: canary'; git config user.name 'Local "Name"'
        echo canary > ../private; git config core.excludesFile "$PWD/../private"
        ln -sf ../../../private .git/info/exclude; echo '* filter=x diff=x' > .gitattributes
        for hook in post-index-change reference-transaction pre-commit; do cp ../trap .git/hooks/$hook; done
        for key in core.fsmonitor core.pager filter.x.clean filter.x.process diff.x.textconv \
            core.alternateRefsCommand credential.helper; do git config $key "$trap"; done
        if [ "$(id -u)" = 0 ]; then chown -R 4321 .; fi"#,
    ]);
    let git = GitSettings {
        user_name: "Global".into(),
        user_email: "global@localhost".into(),
        ..GitSettings::default()
    };
    let guest = source.import_with(&ImportOptions { git, ..ImportOptions::default() });
    assert!(!guest.holds("canary") && !guest.holds("/trap"));
    let settings = "git remote get-url origin; git config user.name; git config user.email";
    assert_eq!(guest.sh(settings), "https://git.test/app.git\nLocal \"Name\"\nglobal@localhost\n");
}
