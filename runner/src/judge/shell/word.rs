//! Unquotes shell words into the values that a command receives. Expansions are left as text.

use tree_sitter::Node;

use super::children;

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Joins `parts` into words. The grammar splits a word at a line continuation, but the shell does
/// not.
pub fn values(parts: &[Node], text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut end = 0;
    for &part in parts {
        let gap = text.get(end..part.start_byte()).unwrap_or(" ");
        match words.last_mut() {
            Some(word) if gap.replace("\\\n", "").is_empty() => word.push_str(&value(part, text)),
            _ => words.push(value(part, text)),
        }
        end = part.end_byte();
    }
    words
}

pub fn value(node: Node, text: &str) -> String {
    let written = &text[node.byte_range()];
    let inside =
        |open: usize| written.get(open..written.len().saturating_sub(1)).unwrap_or_default();
    match node.kind() {
        "word" => unescape(written, |_| true),
        "raw_string" => inside(1).to_owned(),
        "ansi_c_string" => ansi_c(inside(2)),
        "expansion" if inside(2).chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
            format!("${}", inside(2))
        }
        "string" => {
            let (mut result, mut at) = (String::new(), node.start_byte() + 1);
            let literal =
                |from, to| unescape(text.get(from..to).unwrap_or(""), |c| "$`\"\\".contains(c));
            for child in children(node).into_iter().filter(|child| child.kind() != "string_content")
            {
                result += &(literal(at, child.start_byte()) + &value(child, text));
                at = child.end_byte();
            }
            result + &literal(at, node.end_byte() - 1)
        }
        "command_name" | "concatenation" | "variable_assignment" => {
            node.children(&mut node.walk()).map(|child| value(child, text)).collect()
        }
        _ => written.to_owned(),
    }
}

/// Whether `node` is a here-document with an unquoted delimiter and with backquotes. The shell runs
/// those backquotes, but the grammar does not parse them.
pub fn hides_backquotes(node: Node, text: &str) -> bool {
    let has = |kind, marks: &[char]| {
        children(node)
            .iter()
            .any(|child| child.kind() == kind && text[child.byte_range()].contains(marks))
    };
    node.kind() == "heredoc_redirect"
        && has("heredoc_body", &['`'])
        && !has("heredoc_start", &['\'', '"', '\\'])
}

fn unescape(text: &str, is_escapable: impl Fn(char) -> bool) -> String {
    let (mut result, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        match (c == '\\').then(|| chars.next()).flatten() {
            Some('\n') => {}
            Some(next) if is_escapable(next) => result.push(next),
            Some(next) => result.extend([c, next]),
            None => result.push(c),
        }
    }
    result
}

/// Decodes the text inside `$'…'`.
fn ansi_c(text: &str) -> String {
    let (mut result, mut rest) = (String::new(), text);
    while let Some((before, escape)) = rest.split_once('\\') {
        let code = |skip: usize, most, radix| {
            let digits =
                escape[skip..].chars().take(most).take_while(|c| c.is_digit(radix)).count();
            let number = u32::from_str_radix(&escape[skip..skip + digits], radix).ok()?;
            Some((char::from_u32(number)?, skip + digits))
        };
        let decoded = match escape.chars().next() {
            Some('n') => Some(('\n', 1)),
            Some('t') => Some(('\t', 1)),
            Some('r') => Some(('\r', 1)),
            Some('x') => code(1, 2, 16),
            Some('u') => code(1, 4, 16),
            Some(c @ ('\\' | '\'' | '"')) => Some((c, 1)),
            _ => code(0, 3, 8),
        };
        let (c, length) = decoded.unwrap_or(('\\', 0));
        result.extend(before.chars().chain([c]));
        rest = &escape[length..];
    }
    result + rest
}
