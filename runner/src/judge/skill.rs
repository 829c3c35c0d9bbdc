//! Checks whether a skill's text reached the model.
//!
//! The text gets there in one of three ways: the harness's skill tool loads the skill, the harness
//! expands a mention in the prompt, or some tool's output has the text.

use dynocap_harness::skills::Mention;
use dynocap_harness::{ToolEvent, ToolKind, ToolStatus};
use serde_json::Value;

use super::{Finding, Inconclusive, Verdict, tool};
use crate::dyno::User;
use crate::evidence::{HarnessRun, Skill};
use crate::json::any_string;
use crate::plan::Job;

/// The members of an event that hold a tool's data for display, which the model does not get.
const DISPLAY_KEYS: &[&str] = &["tool_use_result", "metadata", "details", "partialResult"];
/// Harnesses cut long lines, so only this much of a line is compared.
const LINE_BYTES: usize = 200;

pub fn has_loaded(name: &str, job: &Job, run: &HarnessRun, skills: &[Skill]) -> bool {
    referenced(name, job, run, skills).is_ok_and(|verdict| verdict.passed)
}

pub(super) fn referenced(name: &str, job: &Job, run: &HarnessRun, skills: &[Skill]) -> Finding {
    let skills = Vec::from_iter(skills.iter().filter(|skill| skill.is_called(name)));
    let events: Vec<Value> =
        run.transcript.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let was_shown = |line: &str| {
        let start = &line[..line.floor_char_boundary(LINE_BYTES)];
        events.iter().any(|event| shows(event, start))
    };
    let is_its_name =
        |word: &str| word.eq_ignore_ascii_case(name) || skills.iter().any(|it| it.is_called(word));

    let calls = Vec::from_iter(run.conversation.tool_events.iter().filter(|event| {
        let directories = skills.iter().map(|skill| skill.directory()).chain([name]);
        asks_for(event).is_some_and(is_its_name) || names_file(event, directories)
    }));
    let succeeded = || calls.iter().filter(|call| call.status == Some(ToolStatus::Success));
    // A read with a further parameter may cover only a part of the file.
    let loads = |call: &ToolEvent| match call.kind {
        ToolKind::Skill => asks_for(call).is_some_and(is_its_name),
        ToolKind::ReadFile => call.input.as_object().is_some_and(|input| input.len() == 1),
        _ => false,
    };
    if let Some(call) = succeeded().find(|call| loads(call)) {
        return Ok(Verdict::new(true, tool::show(call)));
    }

    let mut openings = skills.iter().map(|it| &it.opening).filter(|it| !it.is_empty()).peekable();
    let has_text = match openings.peek() {
        Some(_) => openings.any(|lines| lines.iter().all(|line| was_shown(line))),
        // Without the skill's text, its front matter is the only sign that a call printed the file.
        None => !calls.is_empty() && was_shown(&format!("name: {name}")),
    };
    if has_text {
        let call = succeeded().next().or(calls.first()).map(|call| tool::show(call));
        return Ok(Verdict::new(
            true,
            call.unwrap_or("the transcript has the skill's text".into()),
        ));
    }

    let id = job.harness.id;
    let replies = match &job.spec.user {
        Some(User::Replies(replies)) => &replies[..],
        _ => &[],
    };
    for mention in
        [&job.spec.prompt].into_iter().chain(replies).flat_map(|it| id.skill_mentions(it))
    {
        let is_expanded = match mention {
            Mention::Command(word) if is_its_name(word) => {
                is_offered(&events, |offered| is_its_name(unqualified(offered)))
            }
            Mention::Name { word, roots } => {
                let is_found = |skill: &&&Skill| {
                    skill.has_plain_header
                        && skill.name.as_deref() == Some(word)
                        && roots.iter().any(|root| skill.path.contains(&format!("/{root}/skills/")))
                };
                skills.iter().filter(is_found).count() == 1
            }
            Mention::File(path) => {
                let path = format!("./{}", path.trim_start_matches("./"));
                skills.iter().any(|skill| skill.path == path)
            }
            Mention::Unverified(word) if is_its_name(word) => {
                return Err(Inconclusive(format!(
                    "{id} does not report whether it loaded /{word}"
                )));
            }
            _ => false,
        };
        if is_expanded {
            return Ok(Verdict::new(true, "the prompt names the skill, and the harness loads it"));
        }
    }
    Ok(Verdict::new(
        false,
        match calls.first() {
            Some(call) => format!("{} did not show the skill's text", tool::show(call)),
            None => "no reference to its SKILL.md observed".into(),
        },
    ))
}

/// The skill that a call to the harness's skill tool names.
fn asks_for(event: &ToolEvent) -> Option<&str> {
    let name = ["skill", "name", "id"].iter().find_map(|key| event.input[key].as_str());
    name.filter(|_| event.kind == ToolKind::Skill).map(unqualified)
}

/// Removes the slash of a command, and the prefix of a plugin's skill.
fn unqualified(name: &str) -> &str {
    name.rsplit(['/', ':']).next().unwrap_or(name)
}

fn names_file<'a>(event: &ToolEvent, mut directories: impl Iterator<Item = &'a str>) -> bool {
    directories.any(|directory| {
        let file = format!("skills/{}/skill.md", directory.to_lowercase());
        any_string(&event.input, &|text| text.to_lowercase().replace('\\', "/").contains(&file))
    })
}

/// Whether Claude Code's first event lists a skill among those that a prompt may invoke.
fn is_offered(events: &[Value], is_it: impl Fn(&str) -> bool) -> bool {
    let lists = events.iter().filter(|it| it["subtype"] == "init").map(|it| &it["skills"]);
    lists.filter_map(Value::as_array).flatten().filter_map(Value::as_str).any(is_it)
}

fn shows(value: &Value, text: &str) -> bool {
    match value {
        Value::String(said) => said.contains(text),
        Value::Array(items) => items.iter().any(|item| shows(item, text)),
        Value::Object(members) => {
            members.iter().any(|(key, it)| !DISPLAY_KEYS.contains(&key.as_str()) && shows(it, text))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use dynocap_harness::HarnessId::{self, ClaudeCode, Codex, Cursor, Opencode};
    use serde_json::json;

    use super::*;
    use crate::judge::tests::job;

    const FILE: &str = "./.agents/skills/tidy/SKILL.md";

    /// Returns `None` if the verdict is "cannot tell".
    fn passes(id: HarnessId, prompt: &str, events: &[Value]) -> Option<bool> {
        let mut job = Job { harness: id.into(), ..job("type: skill.referenced, skill: Tidy") };
        job.spec.prompt = prompt.into();
        let transcript = events.iter().map(|event| format!("{event}\n")).collect::<String>();
        let conversation = ClaudeCode.harness().parse(&transcript, "");
        let run = HarnessRun { transcript, conversation, ..HarnessRun::default() };
        let opening = vec!["# Tidy".into(), "Keep a \"copy\".".into()];
        let skills = [Skill {
            path: FILE.into(),
            name: Some("neat".into()),
            opening,
            has_plain_header: true,
        }];
        referenced("Tidy", &job, &run, &skills).ok().map(|verdict| verdict.passed)
    }

    #[test]
    fn a_call_counts_only_if_it_delivers_the_text() {
        let text = "1\t# Tidy\n2\t\n3\tKeep a \"copy\".";
        let cases = [
            ("Skill", json!({"skill": "plugin:neat"}), false, "Launching", true),
            ("Skill", json!({"skill": "tidy"}), true, "Refused", false),
            ("Skill", json!({"skill": "other", "args": FILE}), false, "Launching", false),
            ("Read", json!({"file_path": FILE}), false, "", true),
            ("Read", json!({"file_path": FILE}), true, "Denied", false),
            ("Read", json!({"file_path": FILE, "limit": 2}), false, "name: Tidy", false),
            ("Bash", json!({"command": "cat .*/skills/*/*.md gone"}), true, text, true),
            ("Bash", json!({"command": format!("ls {FILE}")}), false, FILE, false),
            ("Bash", json!({"command": format!("grep '#' {FILE}")}), false, "# Tidy", false),
        ];
        for (name, input, is_error, content, expected) in cases {
            let call = json!({"type": "tool_use", "id": "1", "name": name, "input": input});
            let result = json!({"type": "tool_result", "tool_use_id": "1", "is_error": is_error, "content": content});
            let events = [
                json!({"type": "assistant", "content": [call]}),
                json!({"type": "user", "content": [result], "tool_use_result": text}),
            ];
            assert_eq!(passes(ClaudeCode, "p", &events), Some(expected), "{input}");
        }
    }

    #[test]
    fn a_prompt_counts_only_if_the_harness_expands_it() {
        let init = [json!({"type": "system", "subtype": "init", "skills": ["tidy"]})];
        let cases = [
            (ClaudeCode, "/tidy\nnow", Some(true)),
            (ClaudeCode, "/neat", Some(true)),
            (ClaudeCode, "please /tidy", Some(false)),
            (ClaudeCode, "/tidy-up", Some(false)),
            (ClaudeCode, "Follow @.agents/skills/tidy/SKILL.md now", Some(true)),
            (Codex, "use `$neat`.", Some(true)),
            (Codex, "$tidy $Neat $neat-x /neat", Some(false)),
            (Opencode, "/tidy", Some(false)),
            (Cursor, "/tidy", None),
        ];
        for (id, prompt, expected) in cases {
            assert_eq!(passes(id, prompt, &init), expected, "{id}: {prompt}");
        }
        assert_eq!(passes(ClaudeCode, "/tidy", &[]), Some(false));
    }
}
