use super::*;

fn commands(line: &str) -> String {
    let show = |command: &Command| format!("{}[{}]", command.executable, command.argv.join("|"));
    parse(line).commands.iter().map(show).collect::<Vec<_>>().join(" ")
}

#[test]
fn finds_every_command() {
    let cases = [
        ("cd web && CI=1 /opt/bin/yarn test | tail -3", "cd[web] yarn[test] tail[-3]"),
        ("/bin/zsh -lc 'git add .; git status'", "git[add|.] git[status]"),
        ("(make all; echo done) >log", "make[all] echo[done]"),
        ("true && git status > o.log --short", "true[] git[status|--short]"),
        ("npm test 2>&1", "npm[test]"),
        (">log 2>&- git push", "git[push]"),
        ("git add .\ngit commit -m x # git push", "git[add|.] git[commit|-m|x]"),
        ("serve & curl x", "serve[] curl[x]"),
        ("echo $(date) \"`id`\"", "date[] id[] echo[$(date)|`id`]"),
        ("A=$(git push)", "git[push]"),
        ("diff <(ls a) b", "ls[a] diff[<(ls a)|b]"),
        ("if git diff; then make; fi", "git[diff] make[]"),
        ("for f in a; do rm \"${f}\"; done", "rm[$f]"),
        ("while ! curl x; do sleep 1; done", "curl[x] sleep[1]"),
        ("case a in a) git push;; esac", "git[push]"),
        ("cat <<'E' > f\ngit push $(id)\nE\nls", "cat[] ls[]"),
        ("cat <<E | wc -l\n$(git push)\nE", "cat[] wc[-l] git[push]"),
        ("bash <<'E'\ngit push\nE", "bash[] git[push]"),
        ("sh <<< 'git push'", "sh[] git[push]"),
        ("bash -euo pipefail -cl 'git push'", "git[push]"),
        ("bash run.sh -c x", "bash[run.sh|-c|x]"),
        ("env -u B A=1 git push", "env[-u|B|A=1|git|push] git[push]"),
        (
            "sudo -Eu root timeout -k 1 5 rm x",
            "sudo[-Eu|root|timeout|-k|1|5|rm|x] timeout[-k|1|5|rm|x] rm[x]",
        ),
        ("time nohup make", "time[nohup|make] nohup[make] make[]"),
        ("ls | xargs -n1 -I {} rm {}", "ls[] xargs[-n1|-I|{}|rm|{}] rm[{}]"),
        ("command -v git", "command[-v|git]"),
        ("exec git push", "exec[git|push] git[push]"),
        ("eval 'git push'", "eval[git push] git[push]"),
        (r"find . -exec rm {} \;", "find[.|-exec|rm|{}|;] rm[{}]"),
        (r#"\g"i"'t' $'pu\x73h' "a \"b\" \n" '' c\ d"#, r#"git[push|a "b" \n||c d]"#),
        ("git \\\n  pu\\\nsh", "git[push]"),
        ("export A='b c'", "export[A=b c]"),
    ];
    let wrong: Vec<_> = (cases.iter().map(|(line, expected)| (line, expected, commands(line))))
        .filter(|(_, expected, found)| found != *expected)
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn knows_when_a_command_is_reached() {
    use Reach::{AfterCd, Always, Maybe, OnSuccess};
    let cases = [
        ("a; x | b", Always),
        ("if x; then a; fi", Always),
        ("a \"$(x)\" || b", Always),
        ("cd a && x", AfterCd),
        ("cd a && x 2>&1 | tail", AfterCd),
        ("a && b && x && c # done", OnSuccess),
        ("a; (b && x)", OnSuccess),
        ("set -eu; a; x", OnSuccess),
        ("a && x; b", Maybe),
        ("a && x || b", Maybe),
        ("a && x &", Maybe),
        ("a || x", Maybe),
        ("! (a && x)", Maybe),
        ("if a; then x; fi", Maybe),
        ("for a in b; do x; done", Maybe),
        ("f() { x; }", Maybe),
        ("exit; x", Maybe),
        ("a || env bash -c x", Maybe),
        ("cat <<E || x\nE", Maybe),
        ("a | xargs x", Maybe),
    ];
    for (line, expected) in cases {
        let found = parse(line).commands.into_iter().find(|command| command.executable == "x");
        assert_eq!(found.map(|command| command.reach), Some(expected), "{line}");
    }
}

#[test]
fn keeps_the_text_as_written() {
    let parsed = parse("cd a && CI=1 npm 'test' 2>&1");
    assert_eq!(parsed.commands[1].original, "CI=1 npm 'test' 2>&1");
    assert!(!parsed.has_hidden);
}

#[test]
fn reports_text_that_may_hide_commands() {
    for line in ["G=git; $G push", "echo git push | sh", "git 'push", "cat <<E\n`git push`\nE"] {
        assert!(parse(line).has_hidden, "{line}");
    }
    let nested = format!("{}git push{}", "echo $(".repeat(5000), ")".repeat(5000));
    for line in [nested, "env ".repeat(100), "x".repeat(MAX_BYTES + 1)] {
        assert!(parse(&line).is_partial);
    }
    assert_eq!(parse(&("true && ".repeat(5000) + "ls")).commands.len(), 5001);
}
