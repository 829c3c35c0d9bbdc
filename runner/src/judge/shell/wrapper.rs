//! Commands whose job is to run another command.

use crate::text::is_shell;

/// Each wrapper's name, its options that take a value, and the number of operands before the
/// wrapped command.
const PREFIXES: &[(&str, &str, usize)] = &[
    ("builtin", "", 0),
    ("command", "", 0),
    ("env", "-u --unset -C --chdir", 0),
    ("exec", "-a", 0),
    ("nice", "-n --adjustment", 0),
    ("nohup", "", 0),
    ("setsid", "", 0),
    ("stdbuf", "-i -o -e", 0),
    ("sudo", "-u --user -g --group -h --host -p --prompt -C -D --chdir -R -r -t -T -U", 0),
    ("time", "-f --format -o --output", 0),
    ("timeout", "-k --kill-after -s --signal", 1),
    ("xargs", "-a --arg-file -d --delimiter -E -I -L -n --max-args -P --max-procs -s", 0),
];

pub enum Inner<'a> {
    Command(&'a [String]),
    /// A command that gets further arguments from the input.
    WithInputArguments(&'a [String]),
    Script(String),
    /// The script of `sh -c`. The script's commands are listed instead of the shell.
    Replaced(String),
    /// The script comes on standard input.
    Stdin,
    /// The wrapper runs a command that its arguments do not fully show.
    Hidden,
}

pub fn inner<'a>(executable: &str, argv: &'a [String]) -> Vec<Inner<'a>> {
    let first = argv.first().map_or("", String::as_str);
    match executable {
        _ if is_shell(executable) => shell(argv).into_iter().collect(),
        "eval" => vec![Inner::Script(argv.join(" "))],
        "trap" if argv.len() > 1 && !first.starts_with('-') => vec![Inner::Script(first.into())],
        "alias" => vec![Inner::Hidden],
        "source" | "." if is_stream(first) => vec![Inner::Hidden],
        "command" if first.starts_with('-') && first.contains(['v', 'V']) => Vec::new(),
        "env" if first == "-S" || first == "--split-string" => {
            vec![Inner::Script(argv[1..].join(" "))]
        }
        "find" => (argv.split(|word| matches!(&**word, "-exec" | "-execdir" | "-ok" | "-okdir")))
            .skip(1)
            .filter_map(|rest| rest.split(|word| word == ";" || word == "+").next())
            .map(Inner::Command)
            .collect(),
        _ => {
            let prefix = PREFIXES.iter().find(|(name, ..)| *name == executable);
            let command =
                prefix.map(|&(_, valued, operands)| after_options(argv, valued, operands));
            command
                .map(if executable == "xargs" { Inner::WithInputArguments } else { Inner::Command })
                .into_iter()
                .collect()
        }
    }
}

fn after_options<'a>(mut argv: &'a [String], valued: &str, mut operands: usize) -> &'a [String] {
    while let Some((word, rest)) = argv.split_first() {
        argv = if word.starts_with('-') {
            rest.get(usize::from(takes_value(word, valued))..).unwrap_or_default()
        } else if operands > 0 {
            operands -= 1;
            rest
        } else if word.contains('=') || word == "{" || word == "!" {
            rest
        } else {
            break;
        };
    }
    argv
}

/// Whether the word after `option` is the option's value. In a cluster such as `-Eu`, that is so
/// only if the first letter that takes a value is the cluster's last letter.
fn takes_value(option: &str, valued: &str) -> bool {
    let is_valued = |name: &str| valued.split(' ').any(|known| known == name);
    if option.starts_with("--") {
        return is_valued(option);
    }
    let first = option.char_indices().skip(1).find(|(_, letter)| is_valued(&format!("-{letter}")));
    first.is_some_and(|(at, _)| at + 1 == option.len())
}

fn shell(argv: &[String]) -> Option<Inner<'_>> {
    let (mut words, mut letters) = (argv.iter(), String::new());
    let operand = loop {
        match words.next() {
            Some(word) if word == "--version" || word == "--help" => return None,
            Some(word) if word.starts_with(['-', '+']) => {
                if !word.starts_with("--") {
                    letters.push_str(word);
                }
                if takes_value(word, "-o -O --rcfile --init-file") {
                    words.next();
                }
            }
            operand => break operand,
        }
    };
    match operand {
        Some(script) if letters.contains('c') => Some(Inner::Replaced(script.clone())),
        Some(file) if !letters.contains('s') => is_stream(file).then_some(Inner::Hidden),
        _ => Some(Inner::Stdin),
    }
}

fn is_stream(file: &str) -> bool {
    file.starts_with("<(") || file.starts_with("/dev/")
}
