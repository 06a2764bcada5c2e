/* Preloaded, this blocks the UDP receive threads of the process whose id is in the file
   $BLOCKED_PID_FILE, as a deadlock in the middleware does. Its other threads keep running. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static const volatile long *blocked_pid;

__attribute__((constructor)) static void map_pid_file(void) {
    int descriptor = open(getenv("BLOCKED_PID_FILE"), O_RDONLY);
    blocked_pid = mmap(0, sizeof *blocked_pid, PROT_READ, MAP_SHARED, descriptor, 0);
}

static ssize_t return_when_unblocked(ssize_t result) {
    while (*blocked_pid == getpid()) usleep(10000);
    return result;
}

ssize_t recvmsg(int descriptor, struct msghdr *message, int flags) {
    return return_when_unblocked(syscall(SYS_recvmsg, descriptor, message, flags));
}

ssize_t recvfrom(int descriptor, void *buffer, size_t size, int flags, __SOCKADDR_ARG address,
                 socklen_t *address_size) {
    return return_when_unblocked(
        syscall(SYS_recvfrom, descriptor, buffer, size, flags, address.__sockaddr__, address_size));
}
