//! Help, the version and usage errors, none of which starts a daemon.

use dynocap_tests::TestEnv;

#[test]
fn bad_arguments_exit_2_and_name_the_cause() {
    let env = TestEnv::new();
    env.directory("app", &[]);
    for (line, cause) in [
        ("frobnicate", "frobnicate"),
        ("clone app", "<NAME>"),
        ("clone app task-1", "reserved"),
        ("clone app a/b", "letters, digits"),
        ("clone app t --ttl 29", "30..=86400"),
        ("clone app t --ttl 86401", "30..=86400"),
        ("clone app t --cpus 0", "--cpus"),
        ("clone app t --memory 1", "--memory"),
        ("clone app t --network open", "none, filtered, nat"),
        ("clone app t --history all", "branches, head, none"),
        ("run --name runtime-x", "reserved"),
        ("exec t", "<COMMAND>"),
        ("exec t --no-input -i -- true", "--no-input"),
        ("exec t --no-input -t -- true", "--no-input"),
        ("exec t --timeout soon -- true", "--timeout"),
        ("logs t --list --exec 0", "--list"),
        ("destroy t --purge", "--purge"),
        ("extend t", "--ttl"),
        ("cp a b", "NAME:PATH"),
    ] {
        env.dynocap(line.split(' ')).run().assert_fails(2, cause);
        let as_json = env.dynocap(["--json"]).args(line.split(' ')).run();
        as_json.assert_fails(2, cause);
        as_json.assert_json_error("invalid_usage");
    }
    env.dynocap(["shell", "t"]).run().assert_fails(2, "interactive terminal");
    for line in ["exec t --json -- true", "diff t --json", "logs t --json", "daemon --json"] {
        env.dynocap(line.split(' ')).run().assert_json_error("invalid_usage");
    }
    assert!(!env.home().exists());
}

#[test]
fn no_error_repeats_a_secret() {
    let env = TestEnv::new();
    for line in [
        "exec t --env canary -- true",
        "exec t --env A=1 B=canary -- true",
        "clone . t https://me:canary@git.example.com/app",
    ] {
        let outcome = env.dynocap(line.split(' ')).run();
        assert_eq!(outcome.code, 2, "{outcome}");
        assert!(!outcome.stderr().contains("canary"), "{outcome}");
    }
}

#[test]
fn help_is_coloured_only_where_that_is_wanted() {
    let env = TestEnv::new();
    let is_coloured = |command: dynocap_tests::Cmd| {
        let mut terminal = command.on_terminal();
        terminal.expect("Examples:");
        assert_eq!(terminal.wait(), 0);
        terminal.output().contains('\x1b')
    };
    assert!(is_coloured(env.dynocap(["help"])));
    assert!(!is_coloured(env.dynocap(["--no-color", "help"])));
    assert!(!is_coloured(env.dynocap(["help"]).env("NO_COLOR", "1")));
}
