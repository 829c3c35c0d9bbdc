//! Watching and answering a sandbox's HTTP requests over the API.

use std::collections::BTreeMap;

use dynocap_tests::network::{IsolatedNetwork, Origin};
use dynocap_tests::v1::http_answer::Part;
use dynocap_tests::v1::intercept_http_request::Input;
use dynocap_tests::v1::intercept_http_response::Event;
use dynocap_tests::{TestEnv, v1};
use futures::StreamExt;
use futures::channel::mpsc;

use super::{CANARY, PLACEHOLDER};

/// Each half of an exchange as text, as the two may interleave.
#[derive(Debug, Default, PartialEq)]
struct Exchange(String, String);

impl Exchange {
    fn add(&mut self, event: Event) {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let header = |headers: &[v1::HttpHeader], name| {
            headers.iter().find(|h| h.name == name).map(|h| text(&h.value)).unwrap_or_default()
        };
        match event {
            Event::Request(head) => {
                let key = header(&head.headers, "authorization");
                self.0 += &format!("{} {} [{key}] ", head.method, head.url);
            }
            Event::RequestBody(bytes) => self.0 += &text(&bytes),
            Event::RequestEnd(end) => self.0 += &format!("<{}>", end.error),
            Event::Response(head) => {
                self.1 += &format!("{} [{}] ", head.status, header(&head.headers, "x-echo"));
            }
            Event::ResponseBody(bytes) => self.1 += &text(&bytes),
            Event::ResponseEnd(end) => self.1 += &format!("<{}>", end.error),
            Event::Started(_) => panic!("started twice"),
        }
    }
}

fn mock() -> [Part; 4] {
    let header = v1::HttpHeader { name: "x-echo".into(), value: "mock".into() };
    [
        Part::Head(v1::HttpResponseHead { status: 201, headers: vec![header] }),
        Part::Body("made ".into()),
        Part::Body("up\n".into()),
        Part::End(v1::HttpEnd::default()),
    ]
}

#[test]
fn a_client_watches_and_answers_requests() {
    IsolatedNetwork::run(&["shell:1"], |isolated| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.unwrap().block_on(watch_and_answer());
        assert_eq!(isolated.look_ups(), [""; 0]);
    });
}

async fn watch_and_answer() {
    let env = TestEnv::new();
    let origin = Origin::new(env.root(), &["api.test"]);
    let port = origin.listen("127.0.0.1:0");
    env.dynocap(["run", "--name", "t", "--secret", "KEY@api.test", "--ca-cert"])
        .arg(origin.root())
        .args(["--resolve", "api.test=127.0.0.1"])
        .env("KEY", CANARY)
        .ok();

    let (inputs, requests) = mpsc::unbounded();
    let (watch, answer) = (vec!["api.test".into()], vec!["*.mock.test".into()]);
    let start = v1::InterceptStart { sandbox: "t".into(), watch, answer, bodies: true };
    inputs.unbounded_send(Input::Start(start)).unwrap();
    let requests = requests.map(|input| v1::InterceptHttpRequest { input: Some(input) });
    let call = env.client().await.network().intercept_http(requests).await;
    let mut events = call.unwrap().into_inner();
    assert!(matches!(events.message().await.unwrap().unwrap().event, Some(Event::Started(_))));

    let curl = "curl -sS -H \"Authorization: $KEY\"";
    let online =
        format!("{curl} https://api.test:{port}/echo; {curl} -d up api.test:{port}/upload");
    let offline = format!("{curl} -d ask 'https://a.mock.test/path?q=1'; {curl} b.mock.test");
    let answers = inputs.clone();
    let guest = tokio::task::spawn_blocking(move || {
        let first = env.sh("t", &online);
        env.dynocap(["network", "t", "--set", "none"]).ok();
        let output = first + &env.sh("t", &offline);
        inputs.close_channel();
        (env, output)
    });
    let mut exchanges = BTreeMap::<u64, Exchange>::new();
    while let Some(v1::InterceptHttpResponse { exchange, event }) = events.message().await.unwrap()
    {
        let event = event.unwrap();
        if matches!(&event, Event::Request(head) if head.needs_answer) {
            let input = |part| Input::Answer(v1::HttpAnswer { exchange, part: Some(part) });
            mock().into_iter().for_each(|part| answers.unbounded_send(input(part)).unwrap());
        }
        exchanges.entry(exchange).or_default().add(event);
    }
    let (env, output) = guest.await.unwrap();

    assert_eq!(output, format!("key={PLACEHOLDER}\n2made up\nmade up\n"));
    let key = PLACEHOLDER;
    let mocked = || "201 [mock] made up\n<>".to_owned();
    assert_eq!(
        Vec::from_iter(exchanges.into_values()),
        [
            Exchange(
                format!("GET https://api.test:{port}/echo [{key}] <>"),
                format!("200 [{key}] key={key}\n<>")
            ),
            Exchange(
                format!("POST http://api.test:{port}/upload [{key}] up<>"),
                "200 [] 2<>".into()
            ),
            Exchange(format!("POST https://a.mock.test/path?q=1 [{key}] ask<>"), mocked()),
            Exchange(format!("GET http://b.mock.test/ [{key}] <>"), mocked()),
        ]
    );
    assert!(origin.take_seen().iter().all(|seen| seen.headers["authorization"] == CANARY));
    env.exec("t", ["curl", "-sS", "b.mock.test"]).run().assert_fails(6, "resolve");
}
