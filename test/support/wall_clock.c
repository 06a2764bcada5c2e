/* Preloaded, this moves one graph's wall clock by the seconds held in the file $WALL_CLOCK_JUMP,
   and leaves the machine's own clock alone. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const long none;
static const volatile long *jump = &none;

__attribute__((constructor)) static void attach(void) {
    jump = mmap(0, sizeof *jump, PROT_READ, MAP_SHARED, open(getenv("WALL_CLOCK_JUMP"), O_RDONLY), 0);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += *jump;
    return result;
}

/* The kernel's clock has not moved, so a deadline is moved back before it sees it. A wait that is
   under way when the clock goes back lasts that much longer, as it really would. */
int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                           const struct timespec *deadline) {
    __typeof__(&pthread_cond_timedwait) wait = dlsym(RTLD_NEXT, "pthread_cond_timedwait");
    if (deadline->tv_sec < 1000000000) return wait(condition, mutex, deadline); /* monotonic */
    for (;;) {
        long before = *jump;
        struct timespec unmoved = {deadline->tv_sec - before, deadline->tv_nsec};
        int result = wait(condition, mutex, &unmoved);
        if (result != ETIMEDOUT || *jump >= before) return result;
    }
}
