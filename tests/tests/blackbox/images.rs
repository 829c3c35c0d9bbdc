//! Runtimes made from OCI images, pulled from a real registry on loopback.

use std::fs;
use std::path::PathBuf;

use dynocap_tests::{Backend, Running, TestEnv};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const ARCH: &str = if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" };
const INDEX: &str = "application/vnd.oci.image.index.v1+json";

/// Run in a sandbox, whose bash and libraries make the smallest image with a shell.
const BASE_LAYER: &str = r#"
cd "$(mktemp -d)"
for it in /usr/bin/bash /usr/bin/stat; do
  cp -fL --parents $it $(ldd $it | grep -o '/[^ ]*' | xargs realpath -s) .
done
ln -s usr/bin bin; ln -s bash usr/bin/sh
mkdir -p etc app/opaque usr/local; touch app/gone app/kept app/opaque/old
echo 'app:x:1000:1000::/app:/bin/sh' > etc/passwd
tar -cz --owner=0 --group=0 ."#;

/// `bin/tool` has no entry for its directory, so it is written through the lower layer's link.
const TOP_LAYER: &str = r#"
cd "$(mktemp -d)"
mkdir -p bin app/opaque; touch app/.wh.gone app/opaque/new app/opaque/.wh..wh..opq
echo "echo $(cat /proc/sys/kernel/random/uuid) >/dev/null; echo tool" > bin/tool; chmod +x bin/tool
tar -c --owner=0 --group=0 bin/tool app/.wh.gone app/opaque/new app/opaque/.wh..wh..opq"#;

struct Registry<'a> {
    env: &'a TestEnv,
    address: String,
    _process: Running,
}

impl<'a> Registry<'a> {
    /// `settings` are further lines of the registry's configuration.
    fn start(env: &'a TestEnv, settings: &str) -> Self {
        let config = "version: 0.1\nstorage: {filesystem: {rootdirectory: registry}}\n\
                      http: {addr: '127.0.0.1:0'}\n";
        fs::write(env.root().join("registry.yml"), format!("{config}{settings}")).unwrap();
        let mut process = env.command("docker-registry").args(["serve", "registry.yml"]).spawn();
        process.expect("listening on ");
        let output = process.output();
        let address = output.split_once("listening on ").unwrap().1.split('"').next().unwrap();
        Self { env, address: address.to_owned(), _process: process }
    }

    fn curl(&self, method: &str, url: &str, kind: &str, body: &[u8]) -> String {
        let curl = self.env.command("curl").args(["-fsS", "--noproxy", "*", "-X", method, url]);
        let curl = curl.args(["-H", &format!("Content-Type: {kind}"), "--data-binary", "@-"]);
        curl.args(["--user", "me:hunter2", "-w", "%header{location}"]).input(body).ok().stdout()
    }

    /// Returns its descriptor.
    fn push_blob(&self, kind: &str, content: &[u8]) -> Value {
        let (blob, bytes) = (descriptor(kind, content), "application/octet-stream");
        let uploads = format!("http://{}/v2/app/blobs/uploads/", self.address);
        let upload = self.curl("POST", &uploads, bytes, b"");
        let digest = blob["digest"].as_str().unwrap();
        self.curl("PUT", &format!("{upload}&digest={digest}"), bytes, content);
        blob
    }

    fn push_manifest(&self, tag: &str, kind: &str, mut manifest: Value) -> Value {
        (manifest["schemaVersion"], manifest["mediaType"]) = (json!(2), json!(kind));
        let (url, text) =
            (format!("http://{}/v2/app/manifests/{tag}", self.address), manifest.to_string());
        self.curl("PUT", &url, kind, text.as_bytes());
        descriptor(kind, text.as_bytes())
    }

    fn push_image(&self, tag: &str, arch: &str, layers: &[&Value]) -> Value {
        let env = [format!("BUILT_FOR={arch}"), "HOME=/root".into()];
        self.push_configured(tag, arch, layers, json!({"Env": env}))
    }

    fn push_configured(&self, tag: &str, arch: &str, layers: &[&Value], config: Value) -> Value {
        let config = json!({"os": "linux", "architecture": arch, "config": config});
        let kind = "application/vnd.oci.image.config.v1+json";
        let config = self.push_blob(kind, config.to_string().as_bytes());
        let mut image =
            self.push_manifest(tag, MANIFEST, json!({"config": config, "layers": layers}));
        image["platform"] = json!({"os": "linux", "architecture": arch});
        image
    }

    fn stored(&self, blob: &Value) -> PathBuf {
        let hex = hex_of(blob);
        let blobs = self.env.root().join("registry/docker/registry/v2/blobs/sha256");
        blobs.join(&hex[..2]).join(hex).join("data")
    }
}

fn descriptor(kind: &str, content: &[u8]) -> Value {
    let digest = format!("sha256:{}", hex::encode(Sha256::digest(content)));
    json!({"mediaType": kind, "digest": digest, "size": content.len()})
}

fn hex_of(blob: &Value) -> &str {
    blob["digest"].as_str().unwrap().trim_start_matches("sha256:")
}

#[test]
fn an_image_is_checked_flattened_and_run() {
    let env = TestEnv::on(Backend::CHEAPEST);
    let registry = Registry::start(&env, "");
    env.dynocap(["run", "--name", "builder"]).ok();
    let pack = |script| env.exec("builder", ["sh", "-ec", script]).ok().stdout;
    let base = registry.push_blob("application/vnd.oci.image.layer.v1.tar+gzip", &pack(BASE_LAYER));
    let top_content = pack(TOP_LAYER);
    let top = registry.push_blob("application/vnd.oci.image.layer.v1.tar", &top_content);
    let foreign = registry.push_image("foreign", "s390x", &[&base]);
    let native = registry.push_image("native", ARCH, &[&base, &top]);
    registry.push_image("no-shell", ARCH, &[&top]);
    registry.push_manifest("both", INDEX, json!({"manifests": [foreign, native]}));

    // The cache is shared with other runs of this test.
    let name = format!("test-image:{}", &hex_of(&top)[..12]);
    let prepare = |tag: &str| {
        let image = format!("{}/app:{tag}", registry.address);
        env.dynocap(["runtime", "prepare", "--runtime", &name, "--image", &image])
    };
    prepare("missing").run().assert_fails(1, "app:missing");
    prepare("foreign").run().assert_fails(1, "it is for linux/s390x");
    fs::write(registry.stored(&top), vec![0; top_content.len()]).unwrap();
    prepare("both").run().assert_fails(1, "is corrupt");
    fs::write(registry.stored(&top), &top_content).unwrap();
    prepare("no-shell").run().assert_fails(1, "no /bin/sh");
    env.dynocap(["run", "--runtime", &name]).run().assert_fails(2, "not supported");

    // A download that has rotted in the cache is fetched again.
    fs::write(dynocap_tests::shared_cache().join("downloads").join(hex_of(&top)), "rot").unwrap();
    prepare("both").ok();
    env.dynocap(["run", "--name", "t", "--runtime", &name]).ok();
    env.dynocap(["runtime", "rm", &name]).ok();
    let facts = env.sh(
        "t",
        "echo /app/* /app/*/*; tool; echo $BUILT_FOR $HOME ~dev ~app; : > /usr/local/mine",
    );
    assert_eq!(env.sh("t", "echo $USER $(stat -c %U /usr/local/mine)"), "app app\n");
    let files = "/app/kept /app/opaque /app/opaque/new";
    assert_eq!(facts, format!("{files}\ntool\n{ARCH} /home/dev /home/dev /app\n"));
}

/// Pushes an image that has a shell and the user `app`, and returns its reference.
fn push_base(registry: &Registry, config: Value) -> String {
    registry.env.dynocap(["run", "--name", "builder"]).ok();
    let layer = registry.env.exec("builder", ["sh", "-ec", BASE_LAYER]).ok().stdout;
    let layer = registry.push_blob("application/vnd.oci.image.layer.v1.tar+gzip", &layer);
    registry.push_configured("base", ARCH, &[&layer], config);
    format!("{}/app:base", registry.address)
}

#[test]
fn a_private_image_is_pulled_with_docker_s_login_and_keeps_its_user() {
    let mut env = TestEnv::on(Backend::CHEAPEST);
    env.own_cache();
    // The bcrypt hash of `hunter2`.
    let accounts = "me:$2b$05$abcdefghijklmnopqrstuuoXuKqgZXLiJqzfmMXDDhSFPIvxV7t8.";
    fs::write(env.root().join("htpasswd"), accounts).unwrap();
    let registry = Registry::start(&env, "auth: {htpasswd: {realm: test, path: htpasswd}}");
    let image = push_base(&registry, json!({"User": "app", "WorkingDir": "/app/opaque"}));
    let docker = env.directory("user/.docker", &[]);
    let path = format!("{}:{}", docker.path().display(), std::env::var("PATH").unwrap());
    let run = |name| env.dynocap(["run", "--name", name, "--image", &image]).env("PATH", &path);
    run("t").run().assert_fails(1, "docker login");

    let login = json!({"auths": {&registry.address: {"auth": "bWU6aHVudGVyMg=="}}});
    docker.write("config.json", login.to_string());
    run("t").ok();
    assert_eq!(env.sh("t", "echo $USER $HOME $PWD"), "app /app /app/opaque\n");

    let runtime = env.dynocap(["inspect", "t", "--json"]).json()["runtime"].clone();
    env.dynocap(["runtime", "rm", runtime.as_str().unwrap()]).ok();
    docker.write("config.json", json!({"credHelpers": {&registry.address: "test"}}).to_string());
    let answer = r#"echo '{"Username": "me", "Secret": "hunter2"}'"#;
    docker.write_executable("docker-credential-test", format!("#!/bin/sh\nread _\n{answer}\n"));
    run("u").ok();
    assert!(!env.daemon_log().contains("hunter2"));
}

const DOCKERFILE: &str = r#"
ARG BASE=%base%
FROM $BASE AS parent
ARG ID_FILE=/id
FROM parent AS build
RUN read id < /proc/sys/kernel/random/uuid; echo $id > $ID_FILE
FROM ${BASE}
ENV GREETING="hello there" \
    PATH=/opt/bin:$PATH
WORKDIR /srv
COPY --from=build /id .
COPY --chmod=755 tools/ /opt/bin/
USER app
RUN test "$PWD $GREETING" = "/srv hello there" && tool > /var/tmp/made
"#;

#[test]
fn a_dockerfile_is_built_step_by_step() {
    let mut env = TestEnv::on(Backend::CHEAPEST);
    env.own_cache();
    let registry = Registry::start(&env, "");
    let text = DOCKERFILE.replace("%base%", &push_base(&registry, json!({})));
    let files = [("Dockerfile", &*text), (".dockerignore", "**/*.key\n"), ("tools/a.key", "")];
    let project = env.project("app", &files);
    let clone = |name| project.dynocap(["clone", ".", name, "--dockerfile", "Dockerfile"]);
    let ids = ["one", "two"].map(|name| {
        project.write("tools/tool", format!("#!/bin/sh\necho {name}\n"));
        clone(name).ok();
        let facts =
            env.sh(name, "read made < /var/tmp/made; echo $made $USER $GREETING /opt/bin/* $PWD");
        assert_eq!(facts, format!("{name} app hello there /opt/bin/tool /workspace\n"));
        env.sh(name, "read id < /srv/id; echo $id")
    });
    assert_eq!(ids[0], ids[1], "the unchanged step ran again");

    for (line, code, expected) in [
        ("ADD https://a.test/x /x", 2, "ADD"),
        ("RUN --mount=type=secret,id=a true", 2, "--mount"),
        ("COPY ../user/.gitconfig /x", 2, "finds no"),
        ("RUN echo no such header; exit 3", 1, "no such header"),
    ] {
        project.write("Dockerfile", format!("{text}{line}\n"));
        let failed = clone("bad").run();
        failed.assert_fails(code, expected);
        failed.assert_fails(code, "line 15");
    }
}

#[test]
fn copy_keeps_modes_and_empty_directories_and_names_what_it_leaves_out() {
    let mut env = TestEnv::on(Backend::CHEAPEST);
    env.own_cache();
    let registry = Registry::start(&env, "");
    let text = format!("FROM {}\nCOPY data /data\n", push_base(&registry, json!({})));
    let project = env.project("app", &[(".gitignore", "*.log\n"), ("task/Dockerfile", &*text)]);
    project.sh("cd task; mkdir -p data/empty data/repo data/cache
        printf 'data/cache\\n!data/cache/kept\\n' > .dockerignore
        touch not-copied.log; cd data
        touch private fixed access.log cache/kept cache/dropped repo/a repo/app.log
        echo TOKEN=hunter2 > .env; chmod 600 private; chmod 444 fixed; chmod 750 empty
        git init -q repo; echo app.log > repo/.gitignore");
    let run = |name: &str, flags: &[&str]| {
        let run = project.dynocap(["run", "--name", name, "--dockerfile", "task/Dockerfile"]);
        let warnings = run.args(flags).ok().stderr();
        let paths = ".env access.log cache/dropped cache/kept repo/.git/HEAD repo/a repo/app.log";
        let list = format!("for it in {paths}; do [ ! -e /data/$it ] || printf '%s ' $it; done");
        (env.sh(name, &list), warnings)
    };

    let (files, warnings) = run("default", &[]);
    assert_eq!(files, "cache/kept repo/a ");
    let names = r#": "data/.env", "data/access.log", "data/repo/.git", "data/repo/app.log""#;
    assert!(warnings.lines().any(|line| line.ends_with(names)), "{warnings}");

    let (files, warnings) = run("exact", &["--exact-context"]);
    assert_eq!(files, ".env access.log cache/kept repo/.git/HEAD repo/a repo/app.log ");
    assert!(!warnings.contains("COPY"), "{warnings}");

    for name in ["default", "exact"] {
        let modes = env.sh(name, "cd /data; stat -c %a private fixed empty");
        assert_eq!(modes, "600\n444\n750\n");
    }

    project.write("dynocap.yaml", "dockerfile: task/Dockerfile\n");
    project.dynocap(["trust", "."]).ok();
    let warnings =
        project.dynocap(["clone", ".", "own", "--include=task/data/access.log"]).ok().stderr();
    let names = r#"(see --include): "data/.env", "data/repo/.git", "data/repo/app.log""#;
    assert!(warnings.lines().any(|line| line.ends_with(names)), "{warnings}");
    env.sh("own", "[ -e /data/access.log ] && [ ! -e /data/.env ]");
}

#[test]
fn an_ignore_file_named_after_the_dockerfile_replaces_that_of_the_context() {
    let mut env = TestEnv::on(Backend::CHEAPEST);
    env.own_cache();
    let registry = Registry::start(&env, "");
    let text = format!("FROM {}\nCOPY data /data\n", push_base(&registry, json!({})));
    let files = [
        ("docker/test.Dockerfile", &*text),
        ("docker/shared", "data/private\n"),
        (".dockerignore", "data/fixture\n"),
        ("data/private", ""),
        ("data/fixture", ""),
    ];
    let project = env.project("app", &files);
    project.sh("ln -s shared docker/test.Dockerfile.dockerignore");

    let flags = ["--dockerfile=docker/test.Dockerfile", "--build-context=.", "--exact-context"];
    project.dynocap(["run", "--name", "flag"]).args(flags).ok();
    project.write("dynocap.yaml", "dockerfile: { path: docker/test.Dockerfile, context: . }\n");
    project.dynocap(["trust", "."]).ok();
    project.dynocap(["clone", ".", "file"]).ok();
    for name in ["flag", "file"] {
        assert_eq!(env.sh(name, "echo /data/*"), "/data/fixture\n", "{name}");
    }
}
