//! Files that go through Git LFS, git-crypt or another filter behave in a guest as on the host.

use dynocap_workspace::import::{GitSettings, History, ImportOptions};

use crate::source::{Source, with_history};

/// Three versions of a picture: in an ancestor, on a side branch, and in the current commit.
pub const LFS: &str = "
    git init -q; git lfs install --local >&2; git lfs track '*.png' >&2; mkdir art; : > empty.png
    save() { printf '%s\\0' $1 > art/logo.png; git add -A; git commit -qm $1; }
    save ancestor; git checkout -qb side; save branch; git checkout -q main; save current
";

#[test]
fn git_commands_give_the_same_files_and_commits_as_with_the_real_git_lfs() {
    let source = Source::new(&[LFS, "echo uncommitted >> art/logo.png"]);
    let guest = source.import();
    let commands = "
        look() { git status --short; cksum art/*; git rev-parse HEAD^{tree}; }
        look; git restore art; look; touch art/logo.png empty.png; look
        echo edit >> art/logo.png; git diff; git stash -q; look; git stash pop -q; look
        head -c 5000 /dev/zero > 'art/new one.png'; git add -A; git commit -qm guest; look
        git checkout -q side; look; git checkout -q main; look
        git checkout -q main~2 -- art; look
        git worktree add -q ../other main~1; cksum ../other/art/*
        git checkout -q HEAD -- art; git lfs fsck; git lfs ls-files --long";
    assert_eq!(guest.sh(commands), source.sh(commands));
    assert!(!guest.sh("cat .git/config").to_string().contains("git-lfs"));
}

#[test]
fn only_the_lfs_objects_of_what_is_imported_come_in() {
    let source = Source::new(&[
        LFS,
        "echo in-stash > art/logo.png; git stash -q
        echo in-excluded > big.png; git add big.png; git commit -qm big",
    ]);
    let exclude = vec!["big.png".into()];
    let guest = source.import_with(&ImportOptions { exclude, ..with_history(History::Head) });
    let objects = guest.sh("cat .git/lfs/objects/*/*/* | tr '\\0' '\\n' | sort");
    assert_eq!(objects, "ancestor\ncurrent\n");
}

#[test]
fn an_lfs_object_that_is_missing_or_damaged_is_taken_from_the_working_tree() {
    for harm in ["rm -r .git/lfs", "for f in .git/lfs/objects/*/*/*; do rm $f; echo bad > $f; done"]
    {
        let guest = Source::new(&[LFS, "touch -d 2020-01-01 art/logo.png", harm]).import();
        assert_eq!(guest.sh("git diff-files --name-only"), "");
        assert_eq!(guest.sh("rm art/logo.png; git restore art; cat art/logo.png"), "current\0");
        let said = guest.sh("git checkout -q side 2>&1; git status --short").to_string();
        assert!(said.contains("git lfs fetch") && said.lines().count() == 1, "{said}");
    }
}

#[test]
fn lfs_is_found_through_a_macro_above_the_project_and_in_another_storage() {
    let source = Source::new(&["
        git init -q; git config lfs.storage ../../storage; git lfs install --local >&2
        printf '[attr]large filter=lfs -text\\n*.png large\\n' > .gitattributes
        mkdir app; echo picture > app/logo.png; git add .; git commit -qm one
        echo edited > app/logo.png"])
    .at("app");
    let guest = source.import();
    assert!(guest.imported.project.converts_content);
    assert_eq!(guest.sh("git restore .; git status --short; cat logo.png"), "picture\n");
}

#[test]
fn lfs_attributes_have_no_effect_where_the_host_does_not_use_lfs() {
    let source = Source::new(&["
        git init -q; echo '*.png filter=lfs' > .gitattributes; echo 1 > logo.png
        git add .; git commit -qm one"]);
    let commit = "echo 2 > logo.png; git commit -qam two; git show :logo.png";
    assert_eq!(source.import().sh(commit), "2\n");
}

#[test]
fn files_of_other_filters_are_restored_to_their_real_form() {
    let source = Source::new(&["
        git init -q; git-crypt init >&2; echo 'vault filter=git-crypt' > .gitattributes
        git config filter.rot13.clean 'tr a-z n-za-m'; git config filter.rot13.smudge 'tr a-z n-za-m'
        echo 'note filter=rot13' > ../global; git config core.attributesFile \"$PWD/../global\"
        echo plain > vault; echo words > note; touch -d 2020-01-01 vault note
        git add .; git commit -qm one"]);
    let git = GitSettings { global_attributes: "note filter=rot13".into(), ..Default::default() };
    let guest = source.import_with(&ImportOptions { git, ..ImportOptions::default() });
    let commands = "
        look() { git status --short; cat vault note; }
        look; touch vault note; look; echo more | tee -a vault >> note; look
        git stash -q; look; git stash pop -q; look; git restore .; look
        git mv vault moved; git mv moved vault; git add -A; git write-tree";
    assert_eq!(guest.sh(commands), source.sh(commands));
    assert_eq!(guest.sh("find .git -ipath '*git-crypt*'"), "");
}
