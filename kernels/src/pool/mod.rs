//! A pool for jobs that last microseconds. Each thread works through its own share of the tasks, which
//! keeps its reads sequential, and then takes what is left of the others'. A worker that is asleep or
//! has lost its core when a job starts is simply not waited for.
//!
//! A cache line can take 200 ns to pass between cores, so a job moves few: one announces it, one counts what
//! is done, and a share's stays with its thread unless that is late.

mod disjoint;
mod upcoming;

use std::{
    any::Any,
    cell::UnsafeCell,
    hint, io,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{
            AtomicBool, AtomicU64, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

pub use disjoint::Disjoint;
use upcoming::Fetcher;
pub use upcoming::Upcoming;

pub const THREAD_NAME: &str = "kernels";

/// Longer than the gap between two decode steps, so that workers sleep only between replies.
const STAY_AWAKE: Duration = Duration::from_micros(500);
/// About 2 µs. Taking tasks from a thread that is less late than that would only hold it up.
const SPINS_BEFORE_HELPING: u32 = 64;
const SPINS_BEFORE_YIELD: u32 = 256;
const CLAIM_DIVISOR: usize = 3;
const LARGEST_CLAIM: usize = 16;

/// A job's serial number, above a number of tasks.
type Tagged = u64;
const TASKS: Tagged = (1 << 24) - 1;

type Task<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Default)]
#[repr(align(128))]
struct OwnLine<T>(T);

struct Job {
    /// With how many tasks it has.
    announced: AtomicU64,
    work: UnsafeCell<(Task<'static>, Upcoming)>,
}

// SAFETY: `work` is written only when every task is done, and read only by a thread that holds one.
unsafe impl Sync for Job {}

struct Shared {
    job: OwnLine<Job>,
    /// The tasks that workers have done, over all jobs.
    done: OwnLine<AtomicUsize>,
    /// For each thread, the last job that its share was taken from, with how many tasks were.
    shares: Box<[OwnLine<AtomicU64>]>,
    panic: OwnLine<Mutex<Option<Box<dyn Any + Send>>>>,
    quit: AtomicBool,
}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    fetcher: Fetcher,
    /// What threads load whenever they wait, from the next job on.
    pub upcoming: Upcoming,
}

impl Pool {
    pub fn new(threads: usize) -> io::Result<Self> {
        let (threads, upcoming) = (threads.max(1), Upcoming::default());
        let shared = Arc::new(Shared {
            job: OwnLine(Job {
                announced: AtomicU64::new(0),
                work: UnsafeCell::new((&|_| {}, upcoming)),
            }),
            done: OwnLine::default(),
            shares: (0..threads).map(|_| OwnLine::default()).collect(),
            panic: OwnLine::default(),
            quit: AtomicBool::new(false),
        });
        let fetcher = Fetcher::new(0, threads);
        let mut pool = Self { shared, workers: Vec::new(), fetcher, upcoming };
        for thread in 1..threads {
            let shared = Arc::clone(&pool.shared);
            pool.workers.push(
                thread::Builder::new()
                    .name(THREAD_NAME.into())
                    .spawn(move || shared.serve(thread))?,
            );
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Runs `task` on each of `0..count`. If one panics, this call does, once all have ended.
    pub fn for_each(&mut self, count: usize, task: impl Fn(usize) + Sync) {
        if count <= 1 || count > TASKS as usize || self.workers.is_empty() {
            return (0..count).for_each(task);
        }
        let shared = &*self.shared;
        // SAFETY: `&mut self` means that every task is done. The reference is used only by threads that hold a
        // task of this job, and the wait below, which no panic can skip, outlasts them.
        unsafe {
            *shared.job.0.work.get() =
                (std::mem::transmute::<Task<'_>, Task<'static>>(&task), self.upcoming);
        }
        // Between jobs, no other thread changes either.
        let (last, done_before) =
            (shared.job.0.announced.load(Relaxed), shared.done.0.load(Relaxed));
        let job = (last | TASKS).wrapping_add(1) | count as Tagged;
        shared.job.0.announced.store(job, Release);
        self.workers.iter().for_each(|worker| worker.thread().unpark());

        let mut others = count - shared.work(job, 0, &mut self.fetcher);
        let mut spins = 0;
        while shared.done.0.load(Acquire).wrapping_sub(done_before) != others {
            if spins == SPINS_BEFORE_HELPING {
                others -= shared.help(job, 0, &mut self.fetcher);
            }
            wait(&mut spins, &mut self.fetcher);
        }

        let panic = shared.panic.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(payload) = panic {
            resume_unwind(payload);
        }
    }

    /// Runs `task` on each piece of `data`, with its index. The last piece may be shorter.
    pub fn for_chunks<T: Send>(
        &mut self,
        data: &mut [T],
        len: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let total = data.len();
        let data = Disjoint::new(data);
        self.for_each(total.div_ceil(len), |i| {
            // SAFETY: each index comes up once, and their ranges do not overlap.
            task(i, unsafe { data.part(i * len..total.min((i + 1) * len)) });
        });
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.quit.store(true, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn serve(&self, thread: usize) {
        let mut fetcher = Fetcher::new(thread, self.shares.len());
        let (mut served, mut spins, mut idle_since) = (0, 0, None);
        let report = |tasks| _ = (tasks > 0).then(|| self.done.0.fetch_add(tasks, Release));
        while !self.quit.load(Acquire) {
            let job = self.job.0.announced.load(Acquire);
            if job != served {
                report(self.work(job, thread, &mut fetcher));
                (served, spins, idle_since) = (job, 0, None);
            } else if spins >= SPINS_BEFORE_YIELD
                && idle_since.get_or_insert_with(Instant::now).elapsed() > STAY_AWAKE
            {
                thread::park();
                (spins, idle_since) = (0, None);
            } else {
                if spins == SPINS_BEFORE_HELPING {
                    report(self.help(job, thread, &mut fetcher));
                }
                wait(&mut spins, &mut fetcher);
            }
        }
    }

    /// Runs what is left of the other threads' shares, and returns how many tasks that was.
    fn help(&self, job: Tagged, thread: usize, fetcher: &mut Fetcher) -> usize {
        let others = (thread + 1..self.shares.len()).chain(0..thread);
        others.map(|share| self.work(job, share, fetcher)).sum()
    }

    /// The same for one share.
    fn work(&self, job: Tagged, share: usize, fetcher: &mut Fetcher) -> usize {
        let mut done = 0;
        while let Some(tasks) = self.claim(job, share) {
            // SAFETY: the job cannot end before these tasks are reported, so this is its work, and alive.
            let (task, upcoming) = unsafe { *self.job.0.work.get() };
            fetcher.aim(upcoming);
            done += tasks.len();
            if let Err(payload) = catch_unwind(AssertUnwindSafe(|| tasks.for_each(task))) {
                self.panic.0.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
            }
        }
        done
    }

    /// The next tasks of a share. None if it has no more, as in every job that has ended.
    fn claim(&self, job: Tagged, share: usize) -> Option<Range<usize>> {
        let (serial, count, threads) = (job & !TASKS, (job & TASKS) as usize, self.shares.len());
        let [start, end] = [share, share + 1].map(|share| share_start(count, share, threads));
        let mut claimed = None;
        let advance = |held: Tagged| {
            // It is negative if the share is still an earlier job's, and huge if it is a later one's.
            let taken = held.wrapping_sub(serial).cast_signed().max(0) as usize;
            let left = (end - start).checked_sub(taken).filter(|&left| left > 0)?;
            // A claim stalls the reads in flight, so claims are few, and get smaller near the end.
            let more = left.div_ceil(CLAIM_DIVISOR).min(LARGEST_CLAIM);
            claimed = Some(start + taken..start + taken + more);
            Some(serial | (taken + more) as Tagged)
        };
        self.shares[share].0.fetch_update(Relaxed, Relaxed, advance).ok().and(claimed)
    }
}

fn share_start(tasks: usize, thread: usize, threads: usize) -> usize {
    (tasks * thread).div_ceil(threads)
}

/// Loads what comes next, then spins, and at last lets the thread that is being waited for have the core.
fn wait(spins: &mut u32, fetcher: &mut Fetcher) {
    if *spins >= SPINS_BEFORE_YIELD {
        return thread::yield_now();
    }
    *spins += 1;
    if !fetcher.fetch_some() {
        hint::spin_loop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once() {
        for threads in [1, 2, 5] {
            let mut pool = Pool::new(threads).unwrap();
            for len in (0..40).cycle().take(2000) {
                let mut data = vec![0; len];
                pool.for_chunks(&mut data, 3, |index, chunk| {
                    chunk.iter_mut().for_each(|value| *value += index + 1)
                });
                assert!(data.iter().enumerate().all(|(at, &value)| value == at / 3 + 1));
            }
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        let mut pool = Pool::new(3).unwrap();
        let payload = catch_unwind(AssertUnwindSafe(|| {
            pool.for_each(30, |index| assert!(index != 29, "boom"))
        }));
        assert_eq!(payload.unwrap_err().downcast_ref::<&str>(), Some(&"boom"));
        let done = AtomicUsize::new(0);
        pool.for_each(30, |_| _ = done.fetch_add(1, Relaxed));
        assert_eq!(done.into_inner(), 30);
    }
}
