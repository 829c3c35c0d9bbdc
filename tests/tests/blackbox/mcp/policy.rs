//! What a model is refused, and how the user allows it.

use std::fs;

use dynocap_tests::{Backend, TestEnv};
use serde_json::json;

use super::session::Session;
use super::{each, session_in};
use crate::import_url::servers;

#[test]
fn by_default_a_model_gets_the_working_directory_and_nothing_else() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let (project, other) = (env.project("app", &[]), env.project("app2", &[("secret", "")]));
    project.symlink("link", other.path());
    let mut mcp = session_in(&env, &project);
    for (arguments, cause) in [
        (json!({"projectPath": other.path()}), "DYNOCAP_MCP_ROOTS"),
        (json!({"projectPath": "../app2"}), "DYNOCAP_MCP_ROOTS"),
        (json!({"projectPath": "../app2/nothing"}), "DYNOCAP_MCP_ROOTS"),
        (json!({"projectPath": "link"}), "DYNOCAP_MCP_ROOTS"),
        (json!({"projectPath": "~"}), "home"),
        (json!({"projectPath": ".", "network": "filtered"}), "DYNOCAP_MCP_ALLOW_FILTERED=1"),
        (json!({"projectPath": ".", "network": "nat"}), "DYNOCAP_MCP_ALLOW_NAT=1"),
        (json!({"projectPath": ".", "backend": "namespace"}), "unknown field `backend`"),
        (json!({"projectPath": ".", "allow": ["a.test"]}), "unknown field `allow`"),
        (json!({"repositoryUrl": "https://git.test/app"}), "DYNOCAP_MCP_GIT_HOSTS"),
        (json!({"repositoryUrl": other.path()}), "not a plain"),
    ] {
        mcp.refused("task_start", arguments, cause);
    }
    mcp.refused("run", json!({"network": "nat"}), "DYNOCAP_MCP_ALLOW_NAT=1");
    mcp.refused("run", json!({"backend": "namespace"}), "unknown field `backend`");
    assert_eq!(env.daemon_pid(), None);

    other.dynocap(["clone", ".", "theirs"]).ok();
    project.dynocap(["clone", ".", "online", "--network", "filtered"]).ok();
    project.dynocap(["clone", ".", "shared"]).ok();
    assert_eq!(mcp.ok("ls", json!({}))["sandboxes"], json!([]));
    mcp.refused("exec", json!({"name": "shared", "command": "true"}), "ALLOW_OTHERS=1");
    mcp.refused("rm", json!({"name": "shared", "force": true}), "ALLOW_OTHERS=1");

    // Once it may use the user's sandboxes, they still do not lend it what it may not ask for.
    let sharing = || Session::command(&env, "legacy").env("DYNOCAP_MCP_ALLOW_OTHERS", "1");
    let mut mcp = Session::start(sharing().env("DYNOCAP_MCP_ROOTS", project.path()));
    assert_eq!(each(&mcp.ok("ls", json!({}))["sandboxes"], "name"), ["shared"]);
    for name in ["theirs", "online"] {
        for (tool, arguments) in [
            ("task_exec", json!({"name": name, "command": "true"})),
            ("exec", json!({"name": name, "command": "true"})),
            ("read_file", json!({"name": name, "path": "secret"})),
            ("write_file", json!({"name": name, "path": "secret", "content": ""})),
            ("diff", json!({"name": name})),
            ("task_finish", json!({"id": name})),
            ("rm", json!({"name": name, "force": true})),
            ("destroy", json!({"name": name, "force": true})),
        ] {
            mcp.refused(tool, arguments, "off limits");
        }
        assert_eq!(env.phase(name), "running");
    }
    if Backend::CHEAPEST == Backend::Namespace {
        let for_vms = sharing().env("DYNOCAP_BACKEND", "");
        Session::start(for_vms).refused("diff", json!({"name": "shared"}), "not a VM");
    }
}

#[test]
fn a_server_that_starts_in_the_home_shares_none_of_it() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let home = env.directory("user", &[("app/file", ""), (".ssh/key", "")]);
    session_in(&env, &home).refused("task_start", json!({"projectPath": "app"}), "ROOTS");

    let mut mcp = Session::start(Session::command(&env, "legacy").env("DYNOCAP_MCP_ROOTS", "~"));
    mcp.refused("task_start", json!({"projectPath": home.path()}), "whole home");
    mcp.refused("task_start", json!({"projectPath": "~/.ssh"}), "ROOTS");
    mcp.ok("task_start", json!({"projectPath": "~/app"}));
}

#[test]
fn the_user_allows_roots_hosts_and_networks() {
    let mut env = TestEnv::on(Backend::CHEAPEST);
    let (port, certificate) = servers::https(env.root(), "made-up");
    env.set("GIT_SSL_CAINFO", certificate);
    env.set("no_proxy", "127.0.0.1");
    let project = env.project("app", &[("file", "tagged\n")]);
    project.sh("git tag v1; echo later > file; git commit -qam Later");
    project.git(["config", "--global", "credential.helper", "store"]);
    let host = format!("127.0.0.1:{port}");
    let credentials = format!("https://me:made-up@{host}\n");
    fs::write(env.root().join("user/.git-credentials"), credentials).unwrap();
    let other = env.directory("other", &[]);
    let command = Session::command(&env, "legacy")
        .env("DYNOCAP_MCP_ROOTS", std::env::join_paths([other.path(), project.path()]).unwrap())
        .env("DYNOCAP_MCP_GIT_HOSTS", format!("git.test, {host}"))
        .env("DYNOCAP_MCP_ALLOW_FILTERED", "1");
    let mut mcp = Session::start(command);
    assert!(mcp.offer["instructions"].as_str().unwrap().contains(&host));

    let url = format!("https://{host}/app");
    mcp.ok("task_start", json!({"repositoryUrl": url, "ref": "v1", "name": "url"}));
    assert_eq!(mcp.ok("read_file", json!({"name": "url", "path": "file"}))["content"], "tagged\n");
    let with_password = json!({"repositoryUrl": format!("https://me:made-up@{host}/app")});
    assert!(!mcp.refused("task_start", with_password, "no password").contains("made-up"));
    env.directory(&url, &[]);
    mcp.refused("task_start", json!({"repositoryUrl": url}), "local path");

    project.write(".env", "KEY=value\n");
    let started = mcp.ok(
        "task_start",
        json!({"projectPath": "app", "network": "filtered", "exclude": ["file"], "name": "t"}),
    );
    assert!(started["warnings"].to_string().contains(".env"), "{started}");
    mcp.refused("read_file", json!({"name": "t", "path": ".env"}), "not_found");
    let with_secret = json!({"projectPath": "app", "include": [".env"], "name": "u"});
    mcp.refused("task_start", with_secret.clone(), "DYNOCAP_MCP_ALLOW_INCLUDE=1");
    mcp.refused("read_file", json!({"name": "t", "path": "file"}), "not_found");
    mcp.refused("run", json!({"network": "nat"}), "DYNOCAP_MCP_ALLOW_NAT=1");
    assert_eq!(each(&mcp.ok("ls", json!({}))["sandboxes"], "network"), ["none", "filtered"]);

    let command = Session::command(&env, "legacy").env("DYNOCAP_MCP_ALLOW_NAT", "1");
    let mut mcp = Session::start(command.env("DYNOCAP_MCP_ALLOW_INCLUDE", "1"));
    mcp.ok("task_start", with_secret);
    assert_eq!(mcp.ok("read_file", json!({"name": "u", "path": ".env"}))["content"], "KEY=value\n");
    assert_eq!(mcp.ok("run", json!({"network": "nat"}))["network"], "nat");
}

#[test]
fn a_wrong_setting_stops_the_server_before_it_serves() {
    let env = TestEnv::new();
    for (variable, value, cause) in [
        ("DYNOCAP_MCP_ALLOW_NAT", "flase", "1 or 0"),
        ("DYNOCAP_MCP_ROOTS", "nowhere", "Cannot use the root nowhere"),
        ("DYNOCAP_MCP_GIT_HOSTS", "https://git.test", "not a URL"),
    ] {
        env.dynocap(["mcp"]).env(variable, value).run().assert_fails(2, cause);
    }
    assert_eq!(env.dynocap(["mcp"]).env("DYNOCAP_MCP_ROOTS", "").ok().stdout(), "");
}
