//! Works out from a line's syntax under which condition the shell reaches each command.

use tree_sitter::Node;

/// The condition under which a command is certain to be reached. Later variants promise less.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    #[default]
    Always,
    /// Only a `cd` can stop the shell before the command, and the line then fails.
    AfterCd,
    /// The command was reached if the whole line succeeded.
    OnSuccess,
    /// The line's outcome does not show whether the command was reached.
    Maybe,
}

/// What a node of the syntax tree inherits from its ancestors.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    pub reach: Reach,
    /// Whether the line fails if this node fails.
    pub decides: bool,
    /// The id of the outermost pipeline around the node.
    pub pipeline: Option<usize>,
}

impl Flow {
    pub fn of_line() -> Self {
        Self { decides: true, ..Self::default() }
    }

    pub fn at_most(self, reach: Reach) -> Self {
        Self { reach: self.reach.max(reach), ..self }
    }

    /// Returns the flow of `children[index]`. `children` are the named children of `node`, which
    /// has this flow.
    pub fn of_child(self, node: Node, children: &[Node], index: usize, text: &str) -> Self {
        let child = children[index];
        let is_last = children[index + 1..].iter().all(|later| later.kind() == "comment");
        let undecisive = Self { decides: false, ..self };
        match node.kind() {
            "list" => {
                let is_and = node.children(&mut node.walk()).any(|part| part.kind() == "&&");
                let is_cd = |left: Node| {
                    left.kind() == "command" && text[left.byte_range()].starts_with("cd ")
                };
                match (index, is_and) {
                    (0, true) => self,
                    (0, false) => undecisive,
                    (_, true) if self.decides && is_cd(children[0]) => self.at_most(Reach::AfterCd),
                    (_, true) if self.decides => self.at_most(Reach::OnSuccess),
                    _ => self.at_most(Reach::Maybe),
                }
            }
            "program" | "subshell" | "compound_statement" => {
                let is_background = text[child.end_byte()..].trim_start().starts_with('&');
                if is_last && !is_background { self } else { undecisive }
            }
            "pipeline" => {
                // The grammar reads `a && b 2>&1 | c` as a pipeline that starts with `a && b`.
                let body = child.child_by_field_name("body");
                let decides = self.decides && (is_last || body.is_some_and(|b| b.kind() == "list"));
                let pipeline = self.pipeline.or(Some(node.id()));
                Self { decides, pipeline, ..self }
            }
            "redirected_statement" if index == 0 => self,
            "heredoc_redirect" if node.child_by_field_name("right") == Some(child) => {
                undecisive.at_most(Reach::Maybe)
            }
            "if_statement" | "while_statement" if index == 0 => undecisive,
            "if_statement"
            | "while_statement"
            | "for_statement"
            | "c_style_for_statement"
            | "case_statement"
            | "function_definition"
            | "expansion" => undecisive.at_most(Reach::Maybe),
            _ => undecisive,
        }
    }
}

/// Returns the best that can be said of the commands that follow this one in its script.
pub fn after(words: &[String]) -> Reach {
    let Some((executable, argv)) = words.split_first() else { return Reach::Always };
    let stops_on_errors =
        |word: &String| word == "errexit" || (word.starts_with('-') && word.contains(['e', 'u']));
    match executable.as_str() {
        "exit" | "return" => Reach::Maybe,
        "exec" if !argv.is_empty() => Reach::Maybe,
        "set" if argv.iter().any(stops_on_errors) => Reach::OnSuccess,
        _ => Reach::Always,
    }
}
