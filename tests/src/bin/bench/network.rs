//! What the gateway costs. The `namespace` backend is used, so that the guest is not the
//! bottleneck.

use std::time::Duration;

use dynocap_tests::network::Origin;
use dynocap_tests::process::{peak_memory, reset_peak_memory};
use dynocap_tests::{Backend, Cmd, TestEnv, wait_until};

use crate::report::{Report, Target};
use crate::samples::Samples;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// The largest MTU that slirp4netns accepts, which is also its fastest.
const SLIRP_MTU: &str = "--mtu=65520";
/// The address at which slirp4netns exposes the host's loopback.
const SLIRP_HOST: &str = "10.0.2.2";

struct Bench {
    env: TestEnv,
    origin: Origin,
    port: u16,
}

impl Bench {
    /// Starts a sandbox for which TLS to `plain.test` is relayed unchanged, and TLS to `keyed.test`
    /// is intercepted.
    fn new() -> Self {
        let env = TestEnv::on(Backend::Namespace);
        let origin = Origin::new(env.root(), &["plain.test", "keyed.test"]);
        let port = origin.listen("127.0.0.1:0");
        // Preparing a runtime raises a daemon's memory use, so a new daemon is measured.
        env.dynocap(["runtime", "prepare", "--runtime", "shell:1"]).ok();
        env.dynocap(["daemon", "--stop"]).ok();
        env.dynocap(["run", "--name", "t", "--allow", "plain.test", "--secret", "KEY@keyed.test"])
            .args(["--resolve", "plain.test=127.0.0.1", "--resolve", "keyed.test=127.0.0.1"])
            .arg("--ca-cert")
            .arg(origin.root())
            .env("KEY", "made-up-key")
            .ok();
        Self { env, origin, port }
    }

    fn download(&self, site: &str, bytes: u64) -> Duration {
        timed(self.env.exec("t", ["curl"]), &format!("{site}:{}/bytes/{bytes}", self.port), bytes)
    }
}

/// Times a download with curl's own clock, so that curl's startup is not counted.
fn timed(curl: Cmd, url: &str, bytes: u64) -> Duration {
    let options = ["-sSf", "--http1.1", "--noproxy", "*", "-o", "/dev/null", "-w"];
    let output = curl.args(options).args(["%{size_download} %{time_total}", url]).ok().stdout();
    let seconds = output.strip_prefix(&format!("{bytes} ")).unwrap_or_else(|| panic!("{output}"));
    Duration::from_secs_f64(seconds.parse().unwrap())
}

pub fn download(report: &mut Report) {
    let bench = Bench::new();
    let Bench { env, origin, port } = &bench;
    let hold = ["--map-root-user", "--net", "sh", "-c", "echo ready; exec sleep 3600"];
    let mut namespace = env.command("unshare").args(hold).spawn();
    namespace.expect("ready");
    let pid = namespace.pid().to_string();
    let _slirp = env.command("slirp4netns").args(["-c", SLIRP_MTU, &pid, "tap0"]).spawn();
    let routes = format!("/proc/{pid}/net/route");
    wait_until("slirp4netns", || std::fs::read_to_string(&routes).unwrap().contains("tap0"));

    for scheme in ["http", "https"] {
        let through_slirp = || {
            let curl =
                env.command("nsenter").args(["-U", "-n", "--preserve-credentials", "-t", &pid]);
            let curl = curl.args(["curl", "--resolve", &format!("plain.test:{port}:{SLIRP_HOST}")]);
            let url = format!("{scheme}://plain.test:{port}/bytes/{GIB}");
            timed(curl.arg("--cacert").arg(origin.root()), &url, GIB)
        };
        let ours = || bench.download(&format!("{scheme}://plain.test"), GIB);
        let (ours, theirs) = Samples::side_by_side(5, ours, through_slirp);
        let label = format!("1 GiB over {scheme}, through the gateway");
        report.compare((&label, &ours), ("through slirp4netns", &theirs), Target::Faster(0.5));
    }
    let intercepted = Samples::of(3, || bench.download("https://keyed.test", GIB));
    report.figure("1 GiB from a secret's host", intercepted);
}

pub fn load(report: &mut Report) {
    let bench = Bench::new();
    let daemon = bench.env.daemon_pid().expect("the daemon runs");
    let peak = |bytes| {
        reset_peak_memory(daemon);
        for site in ["http://plain.test", "https://plain.test", "https://keyed.test"] {
            bench.download(site, bytes);
        }
        peak_memory(daemon)
    };
    let (small, large) = (peak(64 * MIB), peak(2 * GIB));
    report.figure("the daemon's peak memory for 3 x 64 MiB", format!("{} MiB", small / MIB));
    report.memory("  its growth for 3 x 2 GiB", large.saturating_sub(small), 8);

    // The server answers no request until all 200 connections are open.
    let url = format!("https://plain.test:{}/crowd/200?[1-200]", bench.port);
    let curl =
        ["curl", "-sZ", "--http1.1", "--parallel-immediate", "--parallel-max", "200", "-m", "60"];
    let run = bench.env.exec("t", curl).arg(url).run();
    let answered = run.stdout().matches("together").count();
    let value = format!("{answered} answered in {:.2} s", run.elapsed.as_secs_f64());
    report.judge("200 TLS connections at once", value, "all", answered == 200);
    report.figure("  the daemon's peak memory", format!("{} MiB", peak_memory(daemon) / MIB));
}
