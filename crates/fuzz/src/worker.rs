//! Cases run in a child process, so that a crash or a hang is one more verdict.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};

use crate::check::{Backend, Failure, Trial, Verdict};

/// The seconds of processor time that one back end may take on one case.
const PATIENCE: i64 = 120;
/// Starts a worker's line of reply, which sets it apart from anything else that gets printed.
const REPLY: &str = "verdict ";

/// The child's side. A line comes in with a back end and the length of the case that follows it, which is 0 for the
/// same case again. A line with a verdict goes out.
pub fn serve() -> io::Result<()> {
    let (mut input, mut line) = (io::stdin().lock(), String::new());
    let mut trial = Err("no case has been sent".to_owned());
    while input.read_line(&mut line)? > 0 {
        let (backend, length): (Backend, u64) = ron::from_str(&std::mem::take(&mut line)).map_err(io::Error::other)?;
        set_timer();
        if length > 0 {
            trial = io::read_to_string(input.by_ref().take(length))?.parse().and_then(Trial::new);
        }
        let verdict = match &mut trial {
            Ok(trial) => trial.check(backend),
            Err(message) => Verdict::IllDefined(message.clone()),
        };
        println!("{REPLY}{}", ron::to_string(&verdict).map_err(io::Error::other)?);
    }
    Ok(())
}

/// Ends this process once it has computed for too long. Waiting for a GPU counts, as the driver spins.
fn set_timer() {
    let time = |tv_sec| libc::timeval { tv_sec, tv_usec: 0 };
    let timer = libc::itimerval { it_interval: time(0), it_value: time(PATIENCE) };
    // SAFETY: the timer is valid, and nothing else here uses this one.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) };
}

/// The parent's side. The child is started when it is needed, and again after a crash.
#[derive(Default)]
pub struct Worker {
    child: Option<Child>,
    /// The case that it has.
    sent: String,
}

impl Worker {
    pub fn check(&mut self, case: &str, backend: Backend) -> io::Result<Verdict> {
        let child = match &mut self.child {
            Some(child) => child,
            // The program's own options come along, for those that say where NVIDIA's files are.
            absent => absent.insert(
                Command::new(std::env::current_exe()?)
                    .arg("--worker")
                    .args(std::env::args_os().skip(1))
                    .stdin(Stdio::piped())
                    .stdout(Stdio::piped())
                    .spawn()?,
            ),
        };
        let unsent = if self.sent == case { "" } else { case };
        let header = ron::to_string(&(backend, unsent.len())).map_err(io::Error::other)?;
        child.stdin.as_mut().expect("it is piped").write_all(format!("{header}\n{unsent}").as_bytes())?;
        case.clone_into(&mut self.sent);
        let lines = BufReader::new(child.stdout.as_mut().expect("it is piped")).lines().map_while(Result::ok);
        let reply = lines.filter_map(|line| ron::from_str(line.strip_prefix(REPLY)?).ok()).next();
        let verdict = match reply {
            Some(verdict) => verdict,
            None => Verdict::Fails(Failure::Crash, child.wait()?.to_string()),
        };
        // After a fault on a GPU the process lives on, but cannot use it again.
        if let Verdict::Fails(Failure::Crash, _) = verdict {
            *self = Worker::default();
        }
        Ok(verdict)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Waiting closes the child's input, which ends it.
        _ = self.child.take().map(|mut child| child.wait());
    }
}
