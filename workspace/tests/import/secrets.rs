//! Untracked files that look like secrets stay out, unless they are asked for.

use dynocap_workspace::import::{History, ImportOptions, Selection};

use crate::source::{Source, with_history};

const FILES: &str = "
    git init -q; printf '.env.local\\n.aws/\\ndist/\\n' > .gitignore; mkdir prod .aws dist lib
    echo public > test.env; git add .; git commit -qm one; echo public > .env.example
    git -C lib init -q; echo public > lib/.env; git -C lib add .env
    for name in .env .env.local prod/.env .aws/credentials .aws/config; do echo hunter2 > $name; done
    printf -- '-----BEGIN RSA PRIVATE KEY-----\\nhunter2\\n' > deploy; echo built > dist/app
";

fn including(paths: &[&str]) -> ImportOptions {
    ImportOptions { include: paths.iter().map(|&path| path.into()).collect(), ..Default::default() }
}

#[test]
fn secrets_are_left_out_and_named_in_one_line() {
    let source = Source::new(&[FILES]);
    for history in [History::Branches, History::None] {
        let guest = source.import_with(&with_history(history));
        assert_eq!(guest.files(), [".env.example", ".gitignore", "lib/.env", "test.env"]);
        assert!(!guest.holds("hunter2"));
        let named = r#"(see --include): ".env", ".env.local", "deploy", "prod/.env""#;
        assert!(matches!(&guest.imported.warnings[..], [line] if line.ends_with(named)));
        assert_eq!(guest.imported.project.left_out, [".env", ".env.local", "deploy", "prod/.env"]);
    }
}

#[test]
fn include_brings_in_the_named_paths_and_no_others() {
    let source = Source::new(&[FILES]);
    let include = including(&["./.env", ".aws/credentials", "dist/", "deploy"]);
    let guest = source.import_with(&ImportOptions { exclude: vec!["deploy".into()], ..include });
    let mut files = guest.files();
    files.retain(|path| !source.import().files().contains(path));
    assert_eq!(files, [".aws/credentials", ".env", "dist/app"]);
    assert_eq!(guest.imported.project.left_out, [".env.local", "prod/.env", "deploy"]);
}

#[test]
fn including_one_file_of_an_ignored_repository_leaves_the_rest_of_it_out() {
    let source = Source::new(&["
        git init -q; echo vault > .gitignore; git init -q vault; cd vault; echo public > test.env
        echo hunter2 > prod.env; git add .; echo hunter2 > notes
    "]);
    let guest = source.import_with(&including(&["vault/test.env"]));
    assert_eq!(guest.files(), [".gitignore", "vault/test.env"]);
    assert!(!guest.holds("hunter2"));
}

#[test]
fn a_path_to_include_must_lie_in_the_project() {
    let source = Source::new(&["echo x > ../outside; ln -s .. up"]);
    for path in ["", "missing", "../outside", "/etc/passwd", "up/outside"] {
        let error = Selection::of(&source.dir, &including(&[path])).unwrap_err();
        assert!(error.is_usage() && error.to_string().contains(path), "{error}");
    }
}
