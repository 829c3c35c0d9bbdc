//! The scripted model with which the example skill `expenses` is recorded.

use serde_json::json;

use super::{Asked, JudgeQuestion, Step};

/// The arguments of `dynobox` for the example, in `examples/`.
pub const EXAMPLE_SKILL_RUN: [&str; 4] = ["run", "skills", "--evals", "--baseline"];

/// Plays an agent that follows the skill when it has one that fits, and otherwise adds up the
/// amounts naively. Also plays the judge.
pub fn example_skill_step(asked: &Asked) -> Step {
    if let Some(question) = JudgeQuestion::of(asked) {
        return Step::Say(question.answer());
    }
    let prompt =
        asked.user.iter().filter(|text| !text.starts_with('<')).cloned().collect::<String>();
    let file = if prompt.contains("travel.csv") { "travel.csv" } else { "costs.csv" };
    let is_about_costs = ["spend", "expenses", ".csv"].iter().any(|word| prompt.contains(word));
    let run = |command: String| Step::Call("Bash".into(), json!({"command": command}));
    match (is_about_costs, asked.request.contains("- expenses:"), asked.results) {
        (true, true, 0) => Step::Call("Skill".into(), json!({"skill": "expenses"})),
        (true, true, 1) => {
            run(format!("node .claude/skills/expenses/scripts/totals.mjs {file} | tee totals.md"))
        }
        (true, false, 0) => run(format!(
            "awk -F, 'NR > 1 {{ sum += $3 }} END {{ print \"Total:\", sum }}' {file} | tee totals.md"
        )),
        (true, ..) => Step::Say("The totals are in totals.md.".into()),
        (false, ..) => Step::Say("That needs none of my skills.".into()),
    }
}
