/* ---- Sharing a grid among the CPU's threads. ---- */

/* The least work that is worth waking other threads for, and that is worth a trip to the shared counter. */
enum { SHARED_NANOSECONDS = 40000, CLAIM_PICOSECONDS = 1000000 };
/* A wait first yields, and then sleeps. No GPU holds more programs at once than these threads. */
enum { YIELDS = 16, MOST_EXTRA_THREADS = 8192 };
#define NO_SCRATCH UINT32_MAX
#define NEVER UINT64_MAX

/* Threads claim runs of programs in order, or one at a time if those may wait for each other. */
typedef struct {
    CpuEntry entry;
    const uint64_t *arguments;
    const uint32_t *grid;
    size_t scratch_bytes;
    uint64_t count, least_claim;
    _Atomic uint64_t next, busy_nanoseconds;
    /* 0, NO_SCRATCH, or one more than the index of the assertion that failed. */
    _Atomic uint32_t outcome;
    bool waits;
    _Atomic uint32_t extra_threads;
    /* What `next` was when one was last hired, so that one stall hires one thread. */
    _Atomic uint64_t hired_at;
} Job;

static _Thread_local struct {
    Job *job;
    uint64_t next_at_last_sleep;
} this_thread;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t posted, finished;
    /* A job is `open` while threads may join it, and `busy` until the last has left. */
    Job *open;
    bool busy;
    uint64_t jobs;
    uint32_t workers, active;
} pool;
static uint32_t thread_count;

/* In the child of a fork too, where the workers are gone. */
static void reset_pool(void) {
    memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.posted, NULL);
    pthread_cond_init(&pool.finished, NULL);
}

static void prepare_threads(void) {
    cpu_set_t cores;
    const char *chosen = getenv("OMP_NUM_THREADS");
    long count = chosen ? strtol(chosen, NULL, 10) : 0;
    if (count < 1 && !sched_getaffinity(0, sizeof cores, &cores)) count = CPU_COUNT(&cores);
    thread_count = (uint32_t)least(most(count, 1), 1024);
    reset_pool();
    pthread_atfork(NULL, NULL, reset_pool);
}

static uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Runs programs on this thread until none before `end` is left. Claims shrink, so that threads finish together. */
static void work(Job *job, uint64_t end, uint32_t shares, bool is_extra) {
    uint64_t start = nanoseconds(), from = job->next;
    char *scratch = malloc(job->scratch_bytes + 64);
    if (!scratch) job->outcome = NO_SCRATCH;
    this_thread.job = job, this_thread.next_at_last_sleep = NEVER;
    while (!job->outcome && from < end && !(is_extra && this_thread.next_at_last_sleep != NEVER)) {
        uint64_t to = job->waits ? from + 1 : (uint64_t)least(from + most((end - from) / shares, job->least_claim), end);
        if (!atomic_compare_exchange_weak(&job->next, &from, to)) continue;
        uint32_t outcome = job->entry(job->arguments, job->grid, from, to, scratch + (-(uintptr_t)scratch & 63));
        if (outcome) job->outcome = outcome;
        from = job->next;
    }
    free(scratch);
    job->busy_nanoseconds += nanoseconds() - start;
}

static void *serve(void *unused) {
    pthread_mutex_lock(&pool.lock);
    for (uint64_t seen = 0;;) {
        while (!pool.open || pool.jobs == seen) pthread_cond_wait(&pool.posted, &pool.lock);
        Job *job = pool.open;
        seen = pool.jobs, pool.active++;
        pthread_mutex_unlock(&pool.lock);
        work(job, job->count, 2 * thread_count, false);
        pthread_mutex_lock(&pool.lock);
        if (!--pool.active) pthread_cond_signal(&pool.finished);
    }
    return unused;
}

/* The thread takes none of the program's signals. */
static bool start_thread(void *(*run)(void *), void *argument) {
    sigset_t all, previous;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    bool started = !pthread_create(&thread, NULL, run, argument);
    if (started) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return started;
}

/* The pool helps unless another launch has it. */
static void share(Job *job) {
    pthread_mutex_lock(&pool.lock);
    bool helped = !pool.busy;
    if (helped) {
        while (pool.workers + 1 < thread_count && start_thread(serve, NULL)) pool.workers++;
        pool.open = job, pool.busy = true, pool.jobs++;
        pthread_cond_broadcast(&pool.posted);
    }
    pthread_mutex_unlock(&pool.lock);
    work(job, job->count, helped ? 2 * thread_count : 1, false);
    if (!helped) return;
    pthread_mutex_lock(&pool.lock);
    pool.open = NULL;
    while (pool.active) pthread_cond_wait(&pool.finished, &pool.lock);
    pool.busy = false;
    pthread_mutex_unlock(&pool.lock);
}

/* An extra thread leaves after a program that had to wait, since the stall that it was hired for is then over. */
static void *stand_in(void *job) {
    work(job, ((Job *)job)->count, 1, true);
    ((Job *)job)->extra_threads--;
    return NULL;
}

/* Starts the program `next` on an extra thread. If the system has none to spare, a later pause tries again. */
static void hire_for(Job *job, uint64_t next) {
    if (job->extra_threads >= MOST_EXTRA_THREADS || atomic_exchange(&job->hired_at, next) == next) return;
    job->extra_threads++;
    if (start_thread(stand_in, job)) return;
    job->hired_at = NEVER;
    job->extra_threads--;
}

static void sleep_for(uint64_t microseconds) {
    nanosleep(&(struct timespec){.tv_nsec = (long)microseconds * 1000}, NULL);
}

/* What a program calls for the `count`th time in one wait. If no program has started since it last slept, another
 * does now, so as many are resident as the kernel turns out to need. Gives the job's outcome so far. */
static uint32_t pause_program(uint64_t count) {
    Job *job = this_thread.job;
    uint64_t next = job->next;
    if (count < YIELDS) return sched_yield(), job->outcome;
    if (this_thread.next_at_last_sleep == next && next < job->count) hire_for(job, next);
    this_thread.next_at_last_sleep = next;
    /* Sleeps grow with the wait. Their limit grows with the threads, whose waking would take all the cores. */
    sleep_for((uint64_t)least(16 << least((count - YIELDS) / 3, 16), 1000 + 25 * job->extra_threads));
    return job->outcome;
}
