//! A model whose name has a private address.

use dynocap_tests::Backend;
use dynocap_tests::agent::{KEY, with_fake_harness};
use dynocap_tests::network::{IsolatedNetwork, Origin};

use super::Report;

const DYNO: &str = r#"
scenarios:
  - name: s
    prompt: |
      curl -sS -H "Authorization: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/echo
      curl -sS http://model.test:8080/ http://wiki.test/
    assertions: [{type: transcript.contains, text: key=dynocap-}]
"#;

#[test]
fn only_the_base_urls_host_and_port_may_be_private() {
    IsolatedNetwork::run(&["node:24"], |isolated| {
        let env = with_fake_harness(Backend::Vm);
        let origin = Origin::new(env.root(), &["model.test"]);
        for port in [80, 443, 8080] {
            origin.listen(&format!("{}:{port}", IsolatedNetwork::PRIVATE));
        }
        for name in ["model.test", "wiki.test"] {
            isolated.point(name, IsolatedNetwork::PRIVATE);
        }
        let project = env.directory("app", &[("a.dyno.yaml", DYNO)]);
        let run = project.dynobox(["run", "--allow=model.test", "--allow=wiki.test", "--ca-cert"]);
        let run = run.arg(origin.root()).env("ANTHROPIC_BASE_URL", "https://model.test");
        let report = Report::of(run);

        let [seen] = &origin.take_seen()[..] else { panic!("{}", report.outcome) };
        assert_eq!(seen.headers["authorization"], KEY);
        report.assert_job("s", "passed", "--resolve wiki.test=ADDRESS");
        assert!(!report.outcome.stdout().contains("--allow wiki.test"), "{}", report.outcome);
    });
}
