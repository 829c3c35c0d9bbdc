//! Commands and copies as any account of the guest.

use dynocap_tests::TestEnv;

#[test]
fn a_vm_acts_as_an_account_that_was_added_after_its_start() {
    let env = TestEnv::new();
    env.dynocap(["run", "--name", "t"]).ok();
    let exec = |user, script| {
        env.dynocap(["exec", "t", "--timeout", "0", "--user", user, "--", "sh", "-ec", script])
    };
    exec("ada", "true").run().assert_fails(1, "/etc/passwd has no ada");
    let add =
        "echo ada:x:1234:1234::/home/ada:/bin/sh >> /etc/passwd; echo lab:x:77:ada >> /etc/group
        install -d -m 700 -o 1234 /home/ada";
    exec("root", add).ok();
    for user in ["ada", "1234"] {
        let facts = exec(user, "echo $(id -u) $(id -G) $USER $HOME > /dev/stdout").ok().stdout();
        assert_eq!(facts, "1234 1234 77 ada /home/ada\n");
    }
    assert_eq!(exec("4321:lab", "id -u; id -g").ok().stdout(), "4321\n77\n");
    // The kernel would read this id as "stay root".
    exec("4294967295", "id -u").run().assert_fails(1, "has no 4294967295");

    let files = env.directory("files", &[("note", "mine\n")]);
    let copy = |from, to| files.dynocap(["cp", from, to]);
    copy("note", "t:/home/ada").run().assert_fails(1, "Permission denied");
    copy("note", "t:/home/ada").args(["--user", "ada"]).ok();
    assert_eq!(exec("ada", "stat -c %u ~/note").ok().stdout(), "1234\n");
    copy("t:/home/ada/note", "back").run().assert_fails(1, "Permission denied");
    copy("t:/home/ada/note", "back").args(["--user", "root"]).ok();
    assert_eq!(files.read("back"), "mine\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_namespace_sandbox_refuses_a_third_user_by_name() {
    let env = TestEnv::on(dynocap_tests::Backend::Namespace);
    env.dynocap(["run", "--name", "t"]).ok();
    let id = |user| env.dynocap(["exec", "t", "--user", user, "--", "id", "-u"]);
    assert_eq!(["0", "1000:1000"].map(|user| id(user).ok().stdout()), ["0\n", "1000\n"]);
    id("nobody").run().assert_fails(1, "cannot act as nobody");
    let copy = env.dynocap(["cp", "--json", "--user", "nobody", "t:/etc/passwd", "."]);
    copy.run().assert_json_error("user_unavailable");
}
