//! Reads the question that dynobox asks a judge, so that a scripted model can answer it.

use serde_json::json;

use super::Asked;

pub struct JudgeQuestion {
    pub code: String,
    pub statements: Vec<String>,
    /// The evidence blocks, joined.
    pub evidence: String,
}

impl JudgeQuestion {
    /// Returns `None` if the model is not being asked as a judge.
    pub fn of(asked: &Asked) -> Option<Self> {
        let text = asked.user.iter().find(|text| text.contains("\nBEGIN statement 1 "))?;
        let code = text.rsplit_once(r#"{"code": ""#)?.1.split('"').next()?.to_owned();
        let (mut statements, mut evidence) = (Vec::new(), String::new());
        for block in text.split(&format!("\nEND {code}\n")) {
            let Some((label, text)) = block.split_once(&format!(" {code}\n")) else { continue };
            match label.rsplit_once("BEGIN ")?.1 {
                label if label.starts_with("statement") => statements.push(text.to_owned()),
                label if label.starts_with("EVIDENCE") => evidence += &format!("{text}\n"),
                _ => {}
            }
        }
        Some(Self { code, statements, evidence })
    }

    /// Passes each statement whose text in backticks is in the evidence, and quotes that text.
    pub fn answer(&self) -> String {
        let grades = self.statements.iter().zip(1..).map(|(statement, number)| {
            let wanted = statement.split('`').nth(1).unwrap_or(statement);
            let passed = self.evidence.contains(wanted);
            let reason =
                format!("The evidence {} `{wanted}`.", if passed { "has" } else { "lacks" });
            let quotes = Vec::from_iter(passed.then_some(wanted));
            json!({"statement": number, "quotes": quotes, "reason": reason, "passed": passed})
        });
        json!({"code": self.code, "grades": Vec::from_iter(grades)}).to_string()
    }
}
