//! Child processes whose output is kept, and which never outlive their parent.

use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, ChildStdin, Command, ExitCode, ExitStatus, Stdio},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::signal::unix::{SignalKind, signal};

use crate::{DEADLINE, eventually_some, within};

/// A running program. Dropping it kills the program and its children; if the test is failing, it
/// shows their output.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    watchdog: Child,
    captured: Arc<Mutex<Captured>>,
    readers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Captured {
    stdout: String,
    stderr: String,
    both: String,
}

/// A program that has ended.
#[derive(Debug)]
pub struct Finished {
    /// Its exit code, or `None` if a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Finished {
    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(
            self.code,
            Some(0),
            "the command failed:\n{}{}",
            self.stdout,
            self.stderr
        );
        self.stdout
    }

    /// The standard error of a program that must have failed.
    #[track_caller]
    pub fn failure(self) -> String {
        assert_ne!(
            self.code,
            Some(0),
            "the command succeeded:\n{}{}",
            self.stdout,
            self.stderr
        );
        self.stderr
    }
}

/// Runs a program to its end.
pub async fn run(command: &mut Command) -> Finished {
    run_with_input(command, "").await
}

/// Runs a program to its end, with this standard input.
pub async fn run_with_input(command: &mut Command, input: impl Into<Vec<u8>>) -> Finished {
    let process = Process::spawn(command);
    let mut stdin = process.stdin();
    let input = input.into();
    thread::spawn(move || stdin.write_all(&input));
    process.wait().await
}

/// The `main` of a program that starts servers. A signal drops `work`, which ends them and removes
/// their folders.
pub async fn until_interrupted(work: impl Future<Output = ExitCode>) -> ExitCode {
    let [mut interrupt, mut terminate, mut hangup] = [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ]
    .map(|kind| signal(kind).expect("signals can be handled"));
    tokio::select! {
        code = work => code,
        _ = interrupt.recv() => ExitCode::from(130),
        _ = terminate.recv() => ExitCode::from(143),
        _ = hangup.recv() => ExitCode::from(129),
    }
}

impl Process {
    /// Starts a program, and keeps all that it prints.
    pub fn spawn(command: &mut Command) -> Self {
        Self::start(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped()),
        )
    }

    /// Starts a program that prints where this one does.
    pub fn spawn_uncaptured(command: &mut Command) -> Self {
        Self::start(command.stdin(Stdio::null()))
    }

    fn start(command: &mut Command) -> Self {
        // No `Drop` runs after kill -9, but the kernel closes our end of this pipe, and the shell
        // then ends its group.
        let watchdog = Command::new("sh")
            .args(["-c", "trap '' HUP; read -r _; kill -9 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("sh starts");
        let name = Path::new(command.get_program())
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string();
        let child = command.process_group(watchdog.id().cast_signed()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let captured = Arc::default();
        let stdout = child
            .stdout
            .take()
            .map(|pipe| capture(pipe, &captured, |all| &mut all.stdout));
        let stderr = child
            .stderr
            .take()
            .map(|pipe| capture(pipe, &captured, |all| &mut all.stderr));
        Self {
            name,
            child: Mutex::new(child),
            watchdog,
            captured,
            readers: stdout.into_iter().chain(stderr).collect(),
        }
    }

    /// The name of its program.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        lock(&self.child).id()
    }

    /// The most bytes of memory that it has had.
    pub fn peak_memory(&self) -> usize {
        self.peak_memory_so_far().expect("it runs")
    }

    /// The same, unless it has ended.
    pub fn peak_memory_so_far(&self) -> Option<usize> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(peak.trim_end_matches("kB").trim().parse::<usize>().ok()? << 10)
    }

    /// Takes its standard input, which is open until then.
    pub fn stdin(&self) -> ChildStdin {
        lock(&self.child)
            .stdin
            .take()
            .expect("standard input is taken once")
    }

    /// The lines of its standard output so far.
    pub fn stdout(&self) -> String {
        lock(&self.captured).stdout.clone()
    }

    /// The lines of its standard output and error so far.
    pub fn output(&self) -> String {
        lock(&self.captured).both.clone()
    }

    /// The lines so far that hold `text`.
    pub fn lines_with(&self, text: &str) -> Vec<String> {
        lock(&self.captured)
            .both
            .lines()
            .filter(|line| line.contains(text))
            .map(Into::into)
            .collect()
    }

    /// The first line that holds `text`, once it has been printed.
    pub async fn wait_for_line(&self, text: &str) -> String {
        self.wait_until(&format!("a line with {text:?}"), async || {
            !self.lines_with(text).is_empty()
        })
        .await;
        self.lines_with(text).swap_remove(0)
    }

    /// Polls until `probe` holds, and fails at once if the program ends first.
    pub async fn wait_until(&self, what: &str, probe: impl AsyncFnMut() -> bool) {
        self.wait_within(DEADLINE, what, probe).await;
    }

    /// The same with another deadline.
    pub async fn wait_within(
        &self,
        limit: Duration,
        what: &str,
        mut probe: impl AsyncFnMut() -> bool,
    ) {
        within(limit, &format!("{}: {what}", self.name), async || {
            let ended = self.ended();
            let holds = probe().await;
            assert!(
                holds || ended.is_none(),
                "{} ended ({ended:?}) before: {what}",
                self.name
            );
            holds.then_some(()).ok_or("still running")
        })
        .await;
    }

    /// Whether it still runs.
    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    /// Waits for it to end by itself.
    pub async fn wait(&self) -> Finished {
        let status = eventually_some(&format!("{} ends", self.name), async || self.ended()).await;
        let captured = lock(&self.captured);
        Finished {
            code: status.code(),
            stdout: captured.stdout.clone(),
            stderr: captured.stderr.clone(),
        }
    }

    /// Sends SIGTERM, and waits for it to end.
    pub async fn terminate(&self) -> Finished {
        self.signal(Signal::SIGTERM);
        self.wait().await
    }

    /// Sends SIGKILL, and waits for it to end.
    pub async fn kill(&self) -> Finished {
        self.signal(Signal::SIGKILL);
        self.wait().await
    }

    /// Sends a signal, if it still runs.
    pub fn signal(&self, signal: Signal) {
        // Under the lock nobody reaps it, so its id cannot have passed to another process.
        let mut child = lock(&self.child);
        if matches!(child.try_wait(), Ok(None)) {
            kill(Pid::from_raw(child.id().cast_signed()), signal)
                .expect("a child can be signalled");
        }
    }

    fn status(&self) -> Option<ExitStatus> {
        lock(&self.child)
            .try_wait()
            .expect("a child can be waited for")
    }

    /// Its status, once its last line has been read too.
    fn ended(&self) -> Option<ExitStatus> {
        self.status()
            .filter(|_| self.readers.iter().all(JoinHandle::is_finished))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes the watchdog's pipe.
        self.watchdog.wait().ok();
        let mut child = lock(&self.child);
        child.kill().and_then(|()| child.wait()).ok();
        if thread::panicking() {
            let output = self.output();
            let lines: Vec<_> = output.lines().collect();
            eprintln!(
                "--- the last lines of {} ---\n{}",
                self.name,
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}

fn capture(
    pipe: impl Read + Send + 'static,
    captured: &Arc<Mutex<Captured>>,
    stream: fn(&mut Captured) -> &mut String,
) -> JoinHandle<()> {
    let captured = Arc::clone(captured);
    thread::spawn(move || {
        let mut pipe = BufReader::new(pipe);
        let mut line = Vec::new();
        while pipe
            .read_until(b'\n', &mut line)
            .is_ok_and(|length| length > 0)
        {
            let mut all = lock(&captured);
            let text = String::from_utf8_lossy(&line);
            stream(&mut all).push_str(&text);
            all.both.push_str(&text);
            line.clear();
        }
    })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
