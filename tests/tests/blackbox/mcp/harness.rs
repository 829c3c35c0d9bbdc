//! Claude Code uses the server, with a scripted model, in a network namespace of its own.

use dynocap_tests::agent::{KEY, ScriptedModel, pinned};
use dynocap_tests::network::IsolatedNetwork;
use dynocap_tests::{TestEnv, binary};
use serde_json::json;

#[test]
fn claude_code_edits_a_project_through_the_tools() {
    IsolatedNetwork::run(&["shell:1"], |_| {
        let env = TestEnv::new();
        let project = env.project("app", &[("README.md", "hello\n")]);
        let command = "echo from-$(id -un) | tee -a README.md";
        let model = ScriptedModel::calling(&[
            ("mcp__dynocap__dynocap_task_start", json!({"projectPath": ".", "network": "nat"})),
            ("mcp__dynocap__dynocap_task_start", json!({"projectPath": ".", "name": "t"})),
            ("mcp__dynocap__dynocap_task_exec", json!({"name": "t", "command": command})),
            ("mcp__dynocap__dynocap_task_finish", json!({"id": "t"})),
        ]);
        let claude = || {
            env.command(pinned("claude"))
                .dir(project.path())
                .env("ANTHROPIC_API_KEY", KEY)
                .env("ANTHROPIC_BASE_URL", model.url())
                .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
                // Otherwise the model would have to search for the tools first.
                .env("ENABLE_TOOL_SEARCH", "false")
        };
        claude().args(["mcp", "add", "dynocap", "--"]).arg(binary("dynocap")).arg("mcp").ok();
        let options = "-p --allowedTools mcp__dynocap --verbose --output-format stream-json";
        let transcript = claude().args(options.split(' ')).input("Sign the README.").ok().stdout();

        for seen in ["DYNOCAP_MCP_ALLOW_NAT=1", "from-dev", "applyCommand", "All done."] {
            assert!(transcript.contains(seen), "no {seen:?} in {transcript}");
        }
        assert_eq!(project.read("README.md"), "hello\n");
        project.dynocap(["apply", "t"]).ok();
        assert_eq!(project.read("README.md"), "hello\nfrom-dev\n");
    });
}
