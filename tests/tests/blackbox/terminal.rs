//! `exec`, `shell`, `logs` and `diff` on a terminal: what reaches it, and how it is left.

use dynocap_tests::process::{Signal, kill};
use dynocap_tests::{Backend, Terminal, TestEnv};

use crate::exec::task;

fn on_terminal(env: &TestEnv, line: &str, script: &str) -> Terminal {
    env.dynocap(line.split(' ')).args(["--", "sh", "-c", script]).on_terminal()
}

#[test]
fn a_shell_has_a_real_terminal_that_follows_the_window() {
    let env = task(Backend::Vm);
    let mut shell = env.dynocap(["shell", "t"]).on_terminal();
    shell.expect("(t) /workspace $ ");
    assert!(!shell.is_restored());
    shell.send("stty size; tty; echo $TERM\r");
    for text in ["24 80", "/dev/pts/", "xterm-256color"] {
        shell.expect(text);
    }

    shell.resize(40, 120);
    shell.send("until [ \"$(stty size)\" = '40 120' ]; do :; done; echo re'sized'\r");
    shell.expect("resized");
    shell.send("sh -c 'echo as\"leep\"; exec sleep 3000'\r");
    shell.expect("asleep");
    shell.send("\x03");
    shell.expect("$ ");
    shell.send("exit 4\r");
    assert_eq!(shell.wait(), 4);
    assert!(shell.is_restored());

    // The sandbox lives on, and -t also works from a script.
    let piped = env.dynocap(["exec", "t", "-t", "--", "sh", "-c", "test -t 1 && cat >&2"]);
    let piped = piped.input("typed\n").ok();
    assert!(piped.stdout().ends_with("typed\r\n") && piped.stderr.is_empty(), "{piped}");
}

#[test]
fn the_terminal_is_restored_however_the_command_ends() {
    let env = task(Backend::CHEAPEST);
    let full_screen = r"printf '\033[?1049h\033[?25lready'; sleep 3000";
    let check = |mut terminal: Terminal, code: i32| {
        assert_eq!(terminal.wait(), code, "{}", terminal.output());
        assert!(terminal.is_restored());
        assert!(terminal.output().contains("\x1b[?25h"), "the cursor is still hidden");
    };
    let start = || {
        let mut terminal = on_terminal(&env, "exec t -t --timeout 0", full_screen);
        terminal.expect("ready");
        terminal
    };

    check(on_terminal(&env, "exec t -t --timeout 1", full_screen), 124);
    check(on_terminal(&env, "exec nobody -t", "true"), 1);
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT] {
        let mut terminal = start();
        terminal.signal(signal);
        check(terminal, 128 + signal.as_raw());
    }
    let terminal = start();
    kill(env.daemon_pid().unwrap(), Signal::KILL);
    check(terminal, 1);
}

#[test]
fn a_terminal_is_read_only_when_asked_and_gets_only_text_and_colour() {
    let env = task(Backend::CHEAPEST);
    let mut unread = on_terminal(&env, "exec t", "cat; echo at the end");
    unread.expect("at the end");
    assert_eq!(unread.wait(), 0);
    let mut read = on_terminal(&env, "exec t -i", "tr a-z A-Z");
    read.send("typed\r\x04");
    read.expect("TYPED");
    assert_eq!(read.wait(), 0);

    let tricks =
        r"printf '\033[31mred\033[2J\033]0;title\007\342\200\256\n' | tee tricks >&2; cat tricks";
    let check = |mut terminal: Terminal| {
        assert_eq!(terminal.wait(), 0);
        let shown = terminal.output();
        assert!(shown.contains("\x1b[31mred") && shown.contains(r"title\x07\u{202e}"), "{shown:?}");
        assert!(!["\x1b[2J", "\x1b]", "\x07", "\u{202e}"].iter().any(|c| shown.contains(c)));
    };
    check(on_terminal(&env, "exec t", tricks));
    check(env.dynocap(["logs", "t"]).on_terminal());
    check(env.dynocap(["diff", "t"]).on_terminal());
}

/// Sets the clipboard, reads it, asks for the title, and then prints "drawn" in red.
pub const REACHES_OUT: &str =
    r"printf '\033]52;c;aGk=\007\033]52;c;?\007\033[21t\033[31m%s%s\n' dra wn";

/// Checks what came of [`REACHES_OUT`].
#[track_caller]
pub fn expect_filtered(terminal: &mut Terminal, may_set_clipboard: bool) {
    terminal.expect("\x1b[31mdrawn");
    let shown = terminal.output();
    assert_eq!(shown.contains("\x1b]52;c;aGk=\x07"), may_set_clipboard, "{shown:?}");
    assert!(!shown.contains("\x1b]52;c;?") && !shown.contains("\x1b[21t"), "{shown:?}");
}

#[test]
fn a_guest_on_a_terminal_reaches_only_its_screen() {
    let env = task(Backend::CHEAPEST);
    for (option, is_allowed) in [("", false), (" --allow-clipboard", true)] {
        let mut exec = on_terminal(&env, &format!("exec t -t{option}"), REACHES_OUT);
        expect_filtered(&mut exec, is_allowed);
        let mut shell = env.dynocap(format!("shell t{option}").split(' ')).on_terminal();
        shell.expect("$ ");
        shell.send(&format!("{REACHES_OUT}; exit\r"));
        expect_filtered(&mut shell, is_allowed);
        assert_eq!((exec.wait(), shell.wait()), (0, 0));
    }
    env.dynocap(["exec", "t", "--allow-clipboard", "--", "true"]).run().assert_fails(2, "--tty");
}

#[test]
fn a_pager_works_through_the_filter() {
    let env = task(Backend::CHEAPEST);
    let mut less =
        on_terminal(&env, "exec t -t", "seq -f 'line %g.' 500 > long; less --mouse long");
    less.expect_on_screen("line 23.");
    less.send("/line 300\r");
    less.expect_on_screen("line 322.");
    less.send("q");
    assert_eq!(less.wait(), 0);
    for sequence in ["\x1b[?1049h", "\x1b[?1006h", "\x1b[7m", "\x1b[?1049l"] {
        assert!(less.output().contains(sequence), "{sequence:?} in {:?}", less.output());
    }
}
