//! Finds the commands in a shell command line.
//!
//! The parser runs nothing, so it cannot know what `$CMD` or a script file holds. The result says
//! when some commands may be hidden, and the judge then does not conclude that a command did not
//! run.

mod reach;
mod word;
mod wrapper;

use std::ops::Range;

use tree_sitter::{Node, Parser};

pub use reach::Reach;
pub use word::base_name;

use reach::Flow;
use wrapper::Inner;

const MAX_BYTES: usize = 1 << 20;
const MAX_COMMANDS: usize = 10_000;
/// The deepest nesting of substitutions and of wrapper commands, such as `sudo` and `bash -c`.
const MAX_NESTING: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// The program's name, without its directory.
    pub executable: String,
    /// Whether the program was named without a directory. PATH then decides what runs, so a mock
    /// applies.
    pub is_bare: bool,
    pub argv: Vec<String>,
    /// Whether `xargs` appends more arguments to `argv`.
    pub takes_more: bool,
    /// The command as it was written, with assignments, quotes and redirections.
    pub original: String,
    /// The offset in the line where the command ends. A command inside a string has the end of its
    /// wrapper.
    pub end: usize,
    pub reach: Reach,
    /// A number that the commands of one pipeline share.
    pub pipeline: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Parsed {
    /// The commands, in the order in which they would start.
    pub commands: Vec<Command>,
    /// Whether the line may run commands that are not in `commands`.
    pub has_hidden: bool,
    /// Whether the line exceeds a limit, and so was parsed only in part.
    pub is_partial: bool,
}

pub fn parse(line: &str) -> Parsed {
    let mut parsed = Parsed::default();
    parsed.script(line, 0, None, Flow::of_line());
    parsed
}

/// Returns `SCRIPT` if the whole line is `bash -lc SCRIPT`. Codex reports every command in that
/// form.
pub fn unwrap(line: &str) -> Option<String> {
    script_in(&shlex::split(line).filter(|words| words.len() == 3)?)
}

/// Returns `SCRIPT` if `words` are a command of the form `sh -c SCRIPT`.
pub fn script_in(words: &[String]) -> Option<String> {
    let (name, arguments) = words.split_first()?;
    match wrapper::inner(base_name(name), arguments).pop()? {
        Inner::Replaced(script) => Some(script),
        _ => None,
    }
}

/// Whether the shell passes `word` on as it is, without expanding anything in it.
pub fn is_literal(word: &str) -> bool {
    !word.contains(['$', '`', '*', '?', '~', '{', '[']) && !word.starts_with("<(")
}

enum Step<'a> {
    /// A node, the redirections that the grammar attached to the node's ancestors, the nesting
    /// depth, and the node's flow.
    Visit(Node<'a>, Vec<Node<'a>>, usize, Flow),
    Record(Node<'a>, Vec<Node<'a>>, usize, Flow),
}

/// The source text, end offset and input that a command shares with the commands that it wraps.
struct Origin<'a> {
    original: &'a str,
    end: usize,
    /// A here-document or here-string.
    stdin: Option<String>,
}

impl Parsed {
    fn script(&mut self, text: &str, nesting: usize, end: Option<usize>, flow: Flow) {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar fits");
        let tree = (text.len() <= MAX_BYTES).then(|| parser.parse(text, None)).flatten();
        let Some(tree) = tree else { return self.is_partial = true };
        self.has_hidden |= tree.root_node().has_error();

        // This uses an explicit stack instead of recursion, because a long `a && b && …` is a deep
        // tree.
        let mut steps = vec![Step::Visit(tree.root_node(), Vec::new(), nesting, flow)];
        let mut after_earlier = Reach::Always;
        while let Some(step) = steps.pop().filter(|_| !self.is_partial) {
            match step {
                Step::Visit(_, _, nesting, _) if nesting > MAX_NESTING => self.is_partial = true,
                Step::Visit(node, redirects, nesting, flow) => {
                    self.has_hidden |= word::hides_backquotes(node, text);
                    steps.extend(visit(node, redirects, nesting, flow, text).into_iter().rev());
                }
                Step::Record(node, redirects, nesting, flow) => {
                    let (words, range, stdin) = read_command(node, &redirects, text);
                    let end = end.unwrap_or(range.end);
                    self.command(
                        &words,
                        &Origin { original: text[range].trim(), end, stdin },
                        nesting,
                        flow.at_most(after_earlier),
                    );
                    after_earlier = after_earlier.max(reach::after(&words));
                }
            }
        }
    }

    fn command(&mut self, words: &[String], origin: &Origin, nesting: usize, flow: Flow) {
        let Some((name, argv)) = words.split_first() else { return };
        if nesting > MAX_NESTING || self.commands.len() >= MAX_COMMANDS {
            return self.is_partial = true;
        }
        let executable = base_name(name);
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
                reach: flow.reach,
                pipeline: flow.pipeline,
            });
        }
        // These wrappers run their command for each input or event, and there may be none.
        let may_skip = ["xargs", "find", "trap"].contains(&executable);
        let flow = if may_skip { flow.at_most(Reach::Maybe) } else { flow };
        for inner in inner {
            match (inner, &origin.stdin) {
                (Inner::Command(words), _) => self.command(words, origin, nesting + 1, flow),
                (Inner::WithInputArguments(words), _) => {
                    let first = self.commands.len();
                    self.command(words, origin, nesting + 1, flow);
                    self.commands[first..].iter_mut().for_each(|command| command.takes_more = true);
                    // If `xargs` runs a wrapper, the arguments from the input may be a whole
                    // command.
                    self.has_hidden |= words.first().is_some_and(|name| {
                        !wrapper::inner(base_name(name), &words[1..]).is_empty()
                    });
                }
                (Inner::Script(script) | Inner::Replaced(script), _) => {
                    self.script(&script, nesting + 1, Some(origin.end), flow);
                }
                (Inner::Stdin, Some(script)) => {
                    self.script(script, nesting + 1, Some(origin.end), flow)
                }
                (Inner::Stdin | Inner::Hidden, _) => self.has_hidden = true,
            }
        }
    }
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).collect()
}

fn visit<'a>(
    node: Node<'a>,
    mut redirects: Vec<Node<'a>>,
    nesting: usize,
    flow: Flow,
    text: &str,
) -> Vec<Step<'a>> {
    let inside = nesting + usize::from(node.kind().ends_with("_substitution"));
    let children = children(node);
    // In `a && b >file`, the grammar attaches the redirection to the whole list, but the shell
    // applies it to `b`.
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
    for (index, &child) in children.iter().enumerate() {
        let inherited = if Some(child) == redirected_child {
            std::mem::take(&mut redirects)
        } else {
            Vec::new()
        };
        let flow = flow.of_child(node, &children, index, text);
        steps.push(Step::Visit(child, inherited, inside, flow));
    }
    if matches!(node.kind(), "command" | "declaration_command" | "unset_command") {
        steps.push(Step::Record(node, redirects, nesting, flow));
    }
    steps
}

/// Returns a command's words, its byte range, and its here-document or here-string.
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
            // Words after a redirection's target are arguments, although the grammar parses them as
            // further targets.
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
