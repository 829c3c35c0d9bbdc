//! Finds the commands in a line of shell.
//!
//! This reads text and runs nothing, so it cannot know what `$CMD` or a script file holds. It says
//! where it lost sight, and the judge then refuses to vouch that a command did not run.

mod word;
mod wrapper;

use std::ops::Range;

use tree_sitter::{Node, Parser};

use wrapper::Inner;

const MAX_BYTES: usize = 1 << 20;
const MAX_COMMANDS: usize = 10_000;
/// Of substitutions and of commands that run commands, such as `sudo` and `bash -c`.
const MAX_NESTING: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// Without its directory.
    pub executable: String,
    /// It was named without a directory, so PATH, and thus a mock, decided what ran.
    pub is_bare: bool,
    pub argv: Vec<String>,
    /// `xargs` adds arguments to those.
    pub takes_more: bool,
    /// As written, with assignments, quotes and redirections.
    pub original: String,
    /// Where it ends in the line. Commands inside a string all end where their wrapper does.
    pub end: usize,
}

#[derive(Debug, Default)]
pub struct Parsed {
    /// In the order in which they would start.
    pub commands: Vec<Command>,
    /// Some of the text may run as commands that are not listed.
    pub has_hidden: bool,
    /// The line is past a limit, and was read only in part.
    pub is_partial: bool,
}

pub fn parse(line: &str) -> Parsed {
    let mut parsed = Parsed::default();
    parsed.script(line, 0, None);
    parsed
}

/// The script of a line that is nothing but `bash -lc SCRIPT`, as Codex reports every command.
pub fn unwrap(line: &str) -> Option<String> {
    let words = shlex::split(line).filter(|words| words.len() == 3)?;
    match wrapper::inner(word::base_name(&words[0]), &words[1..]).pop()? {
        Inner::Replaced(script) => Some(script),
        _ => None,
    }
}

enum Step<'a> {
    /// With the redirections that the grammar hung further up, and the nesting.
    Visit(Node<'a>, Vec<Node<'a>>, usize),
    Record(Node<'a>, Vec<Node<'a>>, usize),
}

/// What the commands that one piece of text runs have in common.
struct Origin<'a> {
    original: &'a str,
    end: usize,
    /// A here-document or here-string.
    stdin: Option<String>,
}

impl Parsed {
    fn script(&mut self, text: &str, nesting: usize, end: Option<usize>) {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar fits");
        let tree = (text.len() <= MAX_BYTES).then(|| parser.parse(text, None)).flatten();
        let Some(tree) = tree else { return self.is_partial = true };
        self.has_hidden |= tree.root_node().has_error();

        // A stack of our own, because a long `a && b && …` is a deep tree.
        let mut steps = vec![Step::Visit(tree.root_node(), Vec::new(), nesting)];
        while let Some(step) = steps.pop().filter(|_| !self.is_partial) {
            match step {
                Step::Visit(_, _, nesting) if nesting > MAX_NESTING => self.is_partial = true,
                Step::Visit(node, redirects, nesting) => {
                    self.has_hidden |= word::hides_backquotes(node, text);
                    steps.extend(visit(node, redirects, nesting).into_iter().rev());
                }
                Step::Record(node, redirects, nesting) => {
                    let (words, range, stdin) = read_command(node, &redirects, text);
                    let end = end.unwrap_or(range.end);
                    self.command(
                        &words,
                        &Origin { original: text[range].trim(), end, stdin },
                        nesting,
                    );
                }
            }
        }
    }

    fn command(&mut self, words: &[String], origin: &Origin, nesting: usize) {
        let Some((name, argv)) = words.split_first() else { return };
        if nesting > MAX_NESTING || self.commands.len() >= MAX_COMMANDS {
            return self.is_partial = true;
        }
        let executable = word::base_name(name);
        self.has_hidden |= executable.contains(['$', '`', '*', '?', '{']);
        let inner = wrapper::inner(executable, argv);
        if !matches!(inner.as_slice(), [Inner::Replaced(_)]) {
            self.commands.push(Command {
                executable: executable.to_owned(),
                is_bare: executable == name,
                argv: argv.to_vec(),
                takes_more: false,
                original: origin.original.to_owned(),
                end: origin.end,
            });
        }
        for inner in inner {
            match (inner, &origin.stdin) {
                (Inner::Command(words), _) => self.command(words, origin, nesting + 1),
                (Inner::WithInputArguments(words), _) => {
                    let first = self.commands.len();
                    self.command(words, origin, nesting + 1);
                    self.commands[first..].iter_mut().for_each(|command| command.takes_more = true);
                    // The arguments of a command that runs commands may be one.
                    self.has_hidden |= words.first().is_some_and(|name| {
                        !wrapper::inner(word::base_name(name), &words[1..]).is_empty()
                    });
                }
                (Inner::Script(script) | Inner::Replaced(script), _) => {
                    self.script(&script, nesting + 1, Some(origin.end));
                }
                (Inner::Stdin, Some(script)) => self.script(script, nesting + 1, Some(origin.end)),
                (Inner::Stdin | Inner::Hidden, _) => self.has_hidden = true,
            }
        }
    }
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).collect()
}

fn visit<'a>(node: Node<'a>, mut redirects: Vec<Node<'a>>, nesting: usize) -> Vec<Step<'a>> {
    let inside = nesting + usize::from(node.kind().ends_with("_substitution"));
    let children = children(node);
    // The grammar hangs `a && b >file` on the whole list, and the shell on `b`.
    let redirected_child = match node.kind() {
        "redirected_statement" => {
            let own = children.iter().filter(|child| child.kind().ends_with("_redirect"));
            redirects.splice(0..0, own.copied());
            node.child_by_field_name("body")
        }
        "list" | "pipeline" | "negated_command" => children.last().copied(),
        _ => None,
    };
    let mut steps = Vec::new();
    for child in children {
        let inherited = if Some(child) == redirected_child {
            std::mem::take(&mut redirects)
        } else {
            Vec::new()
        };
        steps.push(Step::Visit(child, inherited, inside));
    }
    if matches!(node.kind(), "command" | "declaration_command" | "unset_command") {
        steps.push(Step::Record(node, redirects, nesting));
    }
    steps
}

/// A command's words, its extent, and the text that it is given as input.
fn read_command(
    node: Node,
    outer: &[Node],
    text: &str,
) -> (Vec<String>, Range<usize>, Option<String>) {
    let (mut parts, mut range, mut stdin) = (Vec::new(), node.byte_range(), None);
    let mut pending: Vec<_> =
        node.children(&mut node.walk()).chain(outer.iter().copied()).collect();
    pending.reverse();
    while let Some(part) = pending.pop() {
        let field = |name| part.children_by_field_name(name, &mut part.walk()).collect::<Vec<_>>();
        let mut end = part.end_byte();
        match part.kind() {
            "variable_assignment" if node.kind() == "command" => {}
            "subshell" | "comment" => {}
            // Words after a redirection's target are arguments, which the grammar takes for targets.
            "file_redirect" => {
                let closes = part.children(&mut part.walk()).any(|c| c.kind().ends_with("&-"));
                parts.extend(field("destination").into_iter().skip(usize::from(!closes)));
            }
            "herestring_redirect" => stdin = children(part).last().map(|&w| word::value(w, text)),
            "heredoc_redirect" => {
                let child = |kind| children(part).into_iter().find(|child| child.kind() == kind);
                stdin = child("heredoc_body").map(|body| text[body.byte_range()].to_owned());
                end = child("heredoc_start").map_or(end, |start| start.end_byte());
                pending.extend([field("argument"), field("redirect")].concat().into_iter().rev());
            }
            _ => parts.push(part),
        }
        range.end = range.end.max(end);
    }
    (word::values(&parts, text), range, stdin)
}

#[cfg(test)]
mod tests;
