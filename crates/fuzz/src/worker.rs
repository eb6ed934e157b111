//! Cases run in a child process, so that a crash or a hang is one more verdict.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use crate::case::Case;
use crate::check::{self, Backend, Failure, Verdict};

/// The seconds of processor time that one back end may take on one case.
const PATIENCE: i64 = 120;
/// Starts a worker's line of reply, which sets it apart from anything else that gets printed.
const REPLY: &str = "verdict ";

/// The child's side: a line with a back end and a case comes in, and a line with a verdict goes out.
pub fn serve() -> io::Result<()> {
    let mut last = None;
    for line in io::stdin().lines() {
        let (backend, text): (Backend, String) = ron::from_str(&line?).map_err(io::Error::other)?;
        set_timer();
        if last.as_ref().is_none_or(|(known, _)| *known != text) {
            let prepared = text.parse().and_then(|case: Case| Ok((check::expected(&case)?, case)));
            last = Some((text, prepared));
        }
        let verdict = match &mut last.as_mut().expect("just set").1 {
            Ok((expected, case)) => check::check(case, backend, expected),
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
pub struct Worker(Option<Child>);

impl Worker {
    pub fn check(&mut self, case: &str, backend: Backend) -> io::Result<Verdict> {
        let child = match &mut self.0 {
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
        let request = ron::to_string(&(backend, case)).map_err(io::Error::other)?;
        writeln!(child.stdin.as_mut().expect("it is piped"), "{request}")?;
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
        _ = self.0.take().map(|mut child| child.wait());
    }
}
