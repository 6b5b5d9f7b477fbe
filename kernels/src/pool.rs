//! A pool for jobs that last microseconds. Each thread works through its own share of the tasks, which
//! keeps its reads sequential, and then takes what is left of the others'. A worker that is asleep or
//! has lost its core when a job starts is simply not waited for.

use std::{
    any::Any,
    cell::UnsafeCell,
    hint, io,
    marker::PhantomData,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{
            AtomicBool, AtomicU64, AtomicUsize,
            Ordering::{AcqRel, Acquire, Relaxed, Release},
        },
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

pub const THREAD_NAME: &str = "kernels";

/// Longer than the gap between two decode steps, so that workers sleep only between replies.
const STAY_AWAKE: Duration = Duration::from_micros(500);
const SPINS_BEFORE_YIELD: u32 = 256;
const CLAIM_DIVISOR: usize = 3;
const LARGEST_CLAIM: usize = 16;

// `Shared::state` holds the job's serial number, whether workers may join it, and how many have.
const JOINED: u64 = OPEN - 1;
const OPEN: u64 = 1 << 16;
const SERIAL_STEP: u64 = OPEN << 1;

type Task<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Default)]
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: AtomicUsize,
}

struct Shared {
    state: AtomicU64,
    task: UnsafeCell<Task<'static>>,
    shares: Box<[Share]>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    quit: AtomicBool,
}

// SAFETY: `task` is written only while the job is closed and no worker has joined it.
unsafe impl Sync for Shared {}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl Pool {
    pub fn new(threads: usize) -> io::Result<Self> {
        let threads = threads.clamp(1, JOINED as usize);
        let shared = Arc::new(Shared {
            state: AtomicU64::new(0),
            task: UnsafeCell::new(&|_| {}),
            shares: (0..threads).map(|_| Share::default()).collect(),
            panic: Mutex::new(None),
            quit: AtomicBool::new(false),
        });
        let mut pool = Self { shared, workers: Vec::new() };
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

    /// Runs `task` on each of `0..count`. If one panics, this call does, once all have ended.
    pub fn for_each(&mut self, count: usize, task: impl Fn(usize) + Sync) {
        if count <= 1 || self.workers.is_empty() {
            return (0..count).for_each(task);
        }
        let shared = &*self.shared;
        let threads = shared.shares.len();
        for (thread, share) in shared.shares.iter().enumerate() {
            share.next.store((count * thread).div_ceil(threads), Relaxed);
            share.end.store((count * (thread + 1)).div_ceil(threads), Relaxed);
        }
        // SAFETY: `&mut self` means that no job is open. The reference is used only by threads that have
        // joined this job, and the wait below, which no panic can skip, outlasts them.
        unsafe { *shared.task.get() = std::mem::transmute::<Task<'_>, Task<'static>>(&task) };
        shared.state.fetch_add(SERIAL_STEP + OPEN, Release);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
        shared.work(0, &task);
        shared.state.fetch_sub(OPEN, AcqRel);
        let mut spins = 0;
        while shared.state.load(Acquire) & JOINED != 0 {
            pause(&mut spins);
        }
        let panic = shared.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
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
        let (mut served, mut spins, mut idle_since) = (0, 0, None);
        while !self.quit.load(Acquire) {
            let state = self.state.load(Relaxed);
            if state & OPEN != 0 && state / SERIAL_STEP != served {
                if self.state.compare_exchange_weak(state, state + 1, Acquire, Relaxed).is_ok() {
                    // SAFETY: this thread has joined the job, so its task is set and alive.
                    self.work(thread, unsafe { *self.task.get() });
                    self.state.fetch_sub(1, Release);
                    (served, spins, idle_since) = (state / SERIAL_STEP, 0, None);
                }
            } else if spins >= SPINS_BEFORE_YIELD
                && idle_since.get_or_insert_with(Instant::now).elapsed() > STAY_AWAKE
            {
                thread::park();
                (spins, idle_since) = (0, None);
            } else {
                pause(&mut spins);
            }
        }
    }

    fn work(&self, thread: usize, task: Task<'_>) {
        let (before, from_own) = self.shares.split_at(thread);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for share in from_own.iter().chain(before) {
                let end = share.end.load(Relaxed);
                while let Some(left) =
                    end.checked_sub(share.next.load(Relaxed)).filter(|&left| left > 0)
                {
                    // A claim stalls the reads in flight, so claims are few, and get smaller near the end.
                    let claimed = left.div_ceil(CLAIM_DIVISOR).min(LARGEST_CLAIM);
                    let first = share.next.fetch_add(claimed, Relaxed);
                    (first..end.min(first + claimed)).for_each(task);
                }
            }
        }));
        if let Err(payload) = outcome {
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
        }
    }
}

/// Spins at first, then lets the thread that is being waited for have the core.
fn pause(spins: &mut u32) {
    if *spins < SPINS_BEFORE_YIELD {
        *spins += 1;
        hint::spin_loop();
    } else {
        thread::yield_now();
    }
}

/// A slice that several threads write to, each in its own places.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it only hands out exclusive parts, which is the same as sending `&mut [T]`.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(data: &'a mut [T]) -> Self {
        Self { start: data.as_mut_ptr(), len: data.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other live part may overlap `range`.
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is in bounds, and the caller vouches that it is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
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
