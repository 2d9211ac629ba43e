//! Runs commands to completion, and runs servers until their handles are dropped.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

#[derive(Debug)]
pub struct Ran {
    pub(crate) command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Asserts that the command succeeded, and returns its trimmed standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(
            self.succeeded(),
            "{} ended with {:?}:\n{}{}",
            self.command,
            self.code,
            self.stdout,
            self.stderr
        );
        self.stdout.trim().to_owned()
    }

    /// Asserts that the command succeeded, and printed each of these, to stdout or to stderr.
    #[track_caller]
    pub fn says(self, all_words: &[&str]) {
        let has = |words: &&str| self.stdout.contains(words) || self.stderr.contains(words);
        assert!(
            self.succeeded() && all_words.iter().all(has),
            "expected {all_words:?}: {self:?}"
        );
    }

    #[track_caller]
    pub fn fails_with(self, code: i32, words: &str) {
        assert!(
            self.code == Some(code) && self.stderr.contains(words),
            "expected {code} and {words:?}: {self:?}"
        );
    }
}

pub fn run(command: &mut Command) -> Ran {
    let output = command
        .stdin(Stdio::null())
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        command: format!("{command:?}"),
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

pub fn spawn(command: &mut Command, log: &Path) -> Child {
    let log = File::options().create(true).append(true).open(log).unwrap();
    command
        .stdin(Stdio::null())
        .stdout(log.try_clone().unwrap())
        .stderr(log);
    command
        .spawn()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"))
}

pub fn signal(pid: u32, name: &str) -> Ran {
    run(Command::new("bash").args(["-c", &format!("kill -{name} {pid}")]))
}

pub struct Server {
    command: Command,
    log: PathBuf,
    child: Child,
}

impl Server {
    pub fn start(mut command: Command, log: PathBuf) -> Self {
        Self {
            child: spawn(&mut command, &log),
            command,
            log,
        }
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn terminate(mut self) {
        self.signal("TERM");
        self.child.wait().unwrap();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.child = spawn(&mut self.command, &self.log);
    }

    pub fn signal(&self, name: &str) {
        signal(self.child.id(), name).ok();
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        let log = || std::fs::read_to_string(&self.log).unwrap_or_default();
        assert!(
            self.child.try_wait().unwrap().is_none(),
            "{:?} has ended:\n{}",
            self.command,
            log()
        );
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Copies a program with `cp`. If this process had it open for writing, so would any child that another test forks
/// meanwhile, and running it would fail with "Text file busy".
#[track_caller]
pub fn copy_program(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    let paths = [from.as_ref(), to.as_ref()];
    run(Command::new("cp").arg("--preserve=mode").args(paths)).ok();
}
