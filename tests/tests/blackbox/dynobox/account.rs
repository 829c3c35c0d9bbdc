//! `login`, `whoami` and `logout`, against a stand-in for the dashboard.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use dynocap_tests::TestEnv;
use dynocap_tests::web::{Dashboard, Receiver};

const KNOWN: (u16, &str) = (200, r#"{"identity":{"email":"a@example.com\u001b[2J"}}"#);

fn with_api(answers: &[(u16, &'static str)]) -> (TestEnv, Receiver) {
    let (mut env, api) = (TestEnv::new(), Receiver::start(answers));
    env.set("DYNOBOX_API_URL", format!(" {}/api// ", api.url));
    (env, api)
}

#[test]
fn a_token_is_checked_and_then_saved_used_and_removed() {
    let (env, api) = with_api(&[(401, ""), KNOWN, KNOWN, (204, "")]);
    let file = env.root().join("user/.dynobox/config.json");
    env.dynobox(["login"]).input(" \n").run().assert_fails(1, "No token was given");
    env.dynobox(["login"]).input("x".repeat(9000)).run().assert_fails(1, "not a token");
    env.dynobox(["login"]).input("wrong").run().assert_fails(1, "invalid or has been revoked");
    assert!(!file.exists() && api.take().len() == 1);

    let login = env.dynobox(["login"]).env("DYNOBOX_DASHBOARD_URL", format!("{}/web/", api.url));
    let said = login.input("\u{feff} right \r\n").ok().stdout();
    assert!(said.contains(&format!("{}/web/cli-auth\n", api.url)), "{said}");
    assert!(said.ends_with("\nSaved token to ~/.dynobox/config.json\n"), "{said}");
    let saved = format!("{{\n  \"token\": \"right\",\n  \"url\": \"{}/api//\"\n}}\n", api.url);
    assert_eq!(fs::read_to_string(&file).unwrap(), saved);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    fs::write(&file, format!("\u{feff}{}", saved.replace('\n', "\r\n"))).unwrap();
    let said = env.dynobox(["whoami"]).env("DYNOBOX_TOKEN", " ").ok().stdout();
    assert_eq!(said, "Authenticated as a@example.com\\u{1b}[2J\n");
    let said = env.dynobox(["whoami"]).env("DYNOBOX_TOKEN", " other\n").ok().stdout();
    assert!(said.contains("has no email"), "{said}");
    let requests = api.take();
    assert_eq!(requests.len(), 3);
    for (request, token) in requests.iter().zip(["right", "right", "other"]) {
        assert!(request.head.starts_with("get /api/auth/identity "), "{request:?}");
        assert!(request.head.contains(&format!("authorization: bearer {token}\n")), "{request:?}");
    }

    let said = env.dynobox(["logout"]).env("DYNOBOX_TOKEN", "other").ok().stdout();
    assert!(said.starts_with("Removed") && said.contains("DYNOBOX_TOKEN is set"), "{said}");
    assert!(env.dynobox(["logout"]).ok().stdout().starts_with("There is no"));
    fs::write(&file, "{broken").unwrap();
    env.dynobox(["whoami"]).run().assert_fails(1, "You are not signed in");
}

#[test]
fn a_saved_token_goes_only_to_the_address_that_accepted_it() {
    let env = TestEnv::new();
    let (ours, other) = (Receiver::start(&[KNOWN, KNOWN, KNOWN]), Receiver::start(&[]));
    let at = |url: &str, words: &[&str]| env.dynobox(words).env("DYNOBOX_API_URL", url);
    at(&ours.url, &["login"]).input("right").ok();
    env.dynobox(["whoami"]).ok();
    at(&ours.url.replace("127.0.0.1", "localhost"), &["whoami"]).ok();
    assert_eq!(ours.take().len(), 3);

    let refusal = format!("is for the dashboard at {}, so it was not sent", ours.url);
    at(&other.url, &["whoami"]).run().assert_fails(1, &refusal);
    at(&other.url, &["whoami"]).env("DYNOBOX_TOKEN", "right").run().assert_fails(1, &refusal);
    at(&other.url, &["run", "--save-run"]).run().assert_fails(1, &refusal);
    at(&format!("{}/tenant", ours.url), &["whoami"]).run().assert_fails(1, "another path");

    // Nothing says where these two tokens belong, so the saved address does not get them.
    let unknown = env.dynobox(["whoami"]).env("DYNOBOX_TOKEN", "another");
    unknown.run().assert_fails(1, "Set DYNOBOX_API_URL");
    let from_elsewhere = env.dynobox(["login"]).env("DYNOBOX_DASHBOARD_URL", &other.url);
    from_elsewhere.input("another").run().assert_fails(1, "Set DYNOBOX_API_URL");

    // Release 0.2.0 saved no address.
    fs::write(env.root().join("user/.dynobox/config.json"), r#"{"token": "right"}"#).unwrap();
    at(&other.url, &["whoami"]).run().assert_fails(1, "Run `dynobox login` again");
    assert_eq!((ours.take().len(), other.take().len()), (0, 0));
}

#[test]
fn a_token_of_our_dashboard_names_its_address() {
    let env = TestEnv::new();
    let (dashboard, other) = (Dashboard::start(&env, &[]), Receiver::start(&[]));
    let token = dashboard.sign_in("a@example.com").token();
    let whoami = || env.dynobox(["whoami"]).env("DYNOBOX_TOKEN", &token);
    let login = || env.dynobox(["login"]).input(token.as_str());
    for command in [whoami(), login()] {
        command.env("DYNOBOX_API_URL", &other.url).run().assert_fails(1, "so it was not sent");
    }
    assert!(other.take().is_empty());
    assert_eq!(whoami().ok().stdout(), "Authenticated as a@example.com\n");
    login().ok();
    assert_eq!(env.dynobox(["whoami"]).ok().stdout(), "Authenticated as a@example.com\n");
}

#[test]
fn each_failure_is_one_line_that_names_it() {
    let expired = (401, r#"{"error":{"code":"token_expired"}}"#);
    let (env, _api) = with_api(&[expired, (401, "{}"), (503, ""), (302, "")]);
    for problem in ["has expired", "revoked", "status 503", "status 302", "cannot be reached"] {
        let outcome = env.dynobox(["whoami"]).env("DYNOBOX_TOKEN", "t").run();
        outcome.assert_fails(1, problem);
        assert!(outcome.stderr().starts_with("error: ") && outcome.stderr().lines().count() == 1);
    }
    let whoami = env.dynobox(["whoami"]).env("DYNOBOX_TOKEN", "t").env("DYNOBOX_API_URL", "no url");
    whoami.run().assert_fails(1, "DYNOBOX_API_URL must be a URL");
}

#[test]
fn a_terminal_shows_stars_and_is_put_back() {
    let (env, api) = with_api(&[KNOWN]);
    for (keys, code) in [("secrex\x7ft\r", 0), ("\x03", 130)] {
        let mut terminal = env.dynobox(["login"]).on_terminal();
        terminal.expect("Paste it here: ");
        terminal.send(keys);
        assert_eq!(terminal.wait(), code);
        let shown = terminal.output();
        assert!(terminal.is_restored() && !shown.contains("secre"), "{shown}");
        assert_eq!(shown.contains("******"), code == 0, "{shown}");
    }
    assert!(api.take()[0].head.contains("bearer secret\n"));
}
