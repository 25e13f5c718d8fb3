/*
 * A workload that measures its own lateness: periodic KIND MICROSECONDS CPU PRIORITY
 *
 * It prints "ready". At SIGUSR1 it prints its cycles and its greatest lateness in nanoseconds since
 * the last time. Its thread is called "cycle", and a priority of 0 is no real-time one. With a fifth
 * word, a thread "control" on the CPU before that keeps unmapping pages.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000L

static const char *kind;
static long period;
static int cpu, priority, line[2], reply[2];
static atomic_long cycles, latest;

static int is(const char *name) { return !strcmp(kind, name); }

static struct timespec spec(long ns) { return (struct timespec){ns / SECOND, ns % SECOND}; }

static void check(long result, const char *what)
{
	if (result < 0) {
		perror(what);
		exit(1);
	}
}

static long now(clockid_t clock)
{
	struct timespec time;
	clock_gettime(clock, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

static void work(long ns)
{
	for (long end = now(CLOCK_MONOTONIC) + ns; now(CLOCK_MONOTONIC) < end;)
		;
}

static void note(long late)
{
	cycles++;
	if (late > latest)
		latest = late;
}

static void become(const char *name, int its_cpu, int its_priority)
{
	cpu_set_t mask;
	CPU_ZERO(&mask);
	CPU_SET(its_cpu, &mask);
	prctl(PR_SET_NAME, name);
	prctl(PR_SET_TIMERSLACK, is("slack") ? SECOND / 2 : 1);
	if (its_priority)
		check(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){its_priority}), "SCHED_FIFO");
	check(sched_setaffinity(0, sizeof mask, &mask), "sched_setaffinity");
}

/* With "faults", each cycle reads a page of a file that is not in memory. */
static void spin(void)
{
	volatile char *pages = is("faults") ? mmap(0, 1L << 30, PROT_READ, MAP_SHARED, 0, 0) : 0;
	long size = pages ? lseek(0, 0, SEEK_END) : 0;
	if (pages)
		madvise((void *)pages, size, MADV_RANDOM);
	for (long last = now(CLOCK_MONOTONIC), at = 0;;) {
#ifdef __x86_64__
		__builtin_ia32_pause();
#endif
		if (pages) {
			usleep(period / 1000);
			(void)pages[at = (at + 4096) % size];
		}
		long time = now(CLOCK_MONOTONIC);
		note(time - last);
		last = time;
	}
}

/* As cyclictest does, it skips the cycles that it has missed. With "overrun" it works too long. */
static void sleep_on(clockid_t clock)
{
	for (long due = now(clock) + period;;) {
		struct timespec until = spec(due);
		while (clock_nanosleep(clock, TIMER_ABSTIME, &until, 0))
			;
		long time = now(clock);
		note(time - due);
		due += ((time - due) / period + 1) * period;
		if (is("overrun") && cycles % 50 == 0)
			work(SECOND / 2);
	}
}

static void wait_for_alarms(void)
{
	long due = now(CLOCK_MONOTONIC) + period;
	struct itimerspec times = {spec(period), spec(due)};
	struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM};
	int fd = timerfd_create(CLOCK_MONOTONIC, 0);
	sigset_t alarm;
	timer_t timer;

	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	event._sigev_un._tid = gettid();
	check(timer_create(CLOCK_MONOTONIC, &event, &timer), "timer_create");
	if (is("timerfd"))
		timerfd_settime(fd, TFD_TIMER_ABSTIME, &times, 0);
	else
		timer_settime(timer, TIMER_ABSTIME, &times, 0);
	for (uint64_t count;; due += count * period) {
		if (is("timerfd"))
			check(read(fd, &count, sizeof count), "read");
		else
			count = sigwaitinfo(&alarm, 0) < 0 ? 0 : 1 + timer_getoverrun(timer);
		note(now(CLOCK_MONOTONIC) - due);
	}
}

/* It is judged whenever its receiver is, so it sends the time at which it was due itself. */
static void *send_times(void *unused)
{
	become("sender", cpu ? cpu - 1 : 0, priority);
	for (;;) {
		long due = now(CLOCK_MONOTONIC) + period;
		usleep(period / 1000);
		check(write(line[1], &due, sizeof due), "write");
	}
	return unused;
}

static void receive_times(void)
{
	for (long time; read(line[0], &time, sizeof time) > 0;)
		note(now(CLOCK_MONOTONIC) - time);
}

/* It keeps the CPU for one period. */
static void hog(void)
{
	work(period);
	exit(0);
}

/* Two threads wake each other once in a period, which can be shorter than a timer's. */
static void *take_turns(void *own)
{
	static long due;
	int *other = own == line ? reply : line;
	pthread_t thread;
	char token = 0;

	if (own == line) {
		/* A wake-up then preempts no one, so each of them does go to sleep. */
		check(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}), "SCHED_BATCH");
		due = now(CLOCK_MONOTONIC);
		pthread_create(&thread, 0, take_turns, reply);
		check(write(other[1], &token, 1), "write");
	}
	while (read(*(int *)own, &token, 1) > 0) {
		work((due += period) - now(CLOCK_MONOTONIC));
		check(write(other[1], &token, 1), "write");
	}
	return 0;
}

static void yield_each_period(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags, priorities, runtime, deadline, period;
	} attributes = {48, SCHED_DEADLINE, 0, 0, period / 2, period, period};
	check(syscall(SYS_sched_setattr, 0, &attributes, 0), "SCHED_DEADLINE");
	for (long last = now(CLOCK_MONOTONIC); !sched_yield(); last = now(CLOCK_MONOTONIC))
		note(now(CLOCK_MONOTONIC) - last - period);
}

static void *cycle(void *unused)
{
	become(is("hog") ? "hog" : "cycle", cpu, priority);
	puts("ready");
	if (is("hog"))
		hog();
	else if (is("pair"))
		take_turns(line);
	else if (is("spin") || is("faults"))
		spin();
	else if (is("timerfd") || is("signal"))
		wait_for_alarms();
	else if (is("pipe"))
		receive_times();
	else if (is("deadline"))
		yield_each_period();
	else
		sleep_on(is("tai") ? CLOCK_TAI : is("realtime") ? CLOCK_REALTIME : CLOCK_MONOTONIC);
	return unused;
}

/* Each munmap makes the other thread's CPU flush its TLB. */
static void *unmap_pages(void *unused)
{
	become("control", cpu - 1, 0);
	for (;; usleep(50000)) {
		char *page = mmap(0, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		*page = 1;
		munmap(page, 4096);
	}
	return unused;
}

int main(int count, char **words)
{
	pthread_t thread;
	sigset_t signals;

	if (count < 5)
		return 2;
	kind = words[1], period = atol(words[2]) * 1000, cpu = atoi(words[3]), priority = atoi(words[4]);
	setlinebuf(stdout);
	sigemptyset(&signals);
	sigaddset(&signals, SIGALRM);
	sigaddset(&signals, SIGUSR1);
	sigprocmask(SIG_BLOCK, &signals, 0);
	sigdelset(&signals, SIGALRM);
	check(pipe(line) | pipe(reply), "pipe");
	if (is("pipe"))
		pthread_create(&thread, 0, send_times, 0);
	if (count > 5)
		pthread_create(&thread, 0, unmap_pages, 0);
	pthread_create(&thread, 0, cycle, 0);
	for (;;)
		if (sigwaitinfo(&signals, 0) > 0)
			printf("%ld %ld\n", atomic_exchange(&cycles, 0), atomic_exchange(&latest, 0));
}
