/* The shared file: opening it, its clock and stages, its locks, and its Xids.
 *
 * The locks are POSIX record locks, because the kernel drops those when a process dies, however it
 * dies. Byte 0 of the lock file guards the machine, and byte 1 + N shows that client N is alive.
 */
#include "shared.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define SIMULATION_VARIABLE "GPUACCEPT_SIMULATION"

struct machine *machine;
static int lock_file = -1;
static int kernel_log = -1;
static pthread_mutex_t threads = PTHREAD_MUTEX_INITIALIZER;

static int open_in(const char *folder, const char *name, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return open(path, flags | O_CLOEXEC);
}

static void lock_threads(void) {
    pthread_mutex_lock(&threads);
}

static void unlock_threads(void) {
    pthread_mutex_unlock(&threads);
}

static void map_machine(void) {
    const char *folder = getenv(SIMULATION_VARIABLE);
    int file = folder && *folder ? open_in(folder, "machine", O_RDWR) : -1;
    struct stat status;
    void *mapped = MAP_FAILED;
    if (file >= 0 && fstat(file, &status) == 0 && status.st_size == sizeof *machine)
        mapped = mmap(NULL, sizeof *machine, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (file >= 0)
        close(file);
    if (mapped == MAP_FAILED) {
        fputs("This is a simulated NVIDIA driver: it runs only under `gpuaccept simulate`.\n",
              stderr);
        return;
    }
    machine = mapped;
    lock_file = open_in(folder, "locks", O_RDWR);
    kernel_log = open_in(folder, "root/dev/kmsg", O_WRONLY | O_APPEND);
    pthread_atfork(lock_threads, unlock_threads, unlock_threads);
}

bool machine_open(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_machine);
    return machine != NULL;
}

/* ---- Time ---- */

double machine_time_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9 - machine->started_s;
}

void machine_sleep(double seconds) {
    struct timespec left = {(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)};
    while (seconds > 0 && nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

void machine_hang(void) {
    for (;;)
        pause();
}

bool machine_is_due(double fault_at_s) {
    return fault_at_s <= machine_time_s() + machine->faults_early_s;
}

static const struct stage *current_stage(void) {
    const struct stage *stage = &machine->stages[machine->stage_count - 1];
    while (stage > machine->stages && !machine_is_due(stage->begins_s))
        stage--;
    return stage;
}

int machine_gpu_count(void) {
    return machine->gpu_count;
}

const struct driver *machine_driver(void) {
    return &current_stage()->driver;
}

const struct card *machine_card(int gpu) {
    return &current_stage()->cards[gpu];
}

/* ---- Locks ---- */

struct flock set_byte(int command, short type, off_t byte) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    while (fcntl(lock_file, command, &range) != 0 && errno == EINTR)
        continue;
    return range;
}

void lock(void) {
    lock_threads();
    set_byte(F_SETLKW, F_WRLCK, 0);
}

void unlock(void) {
    set_byte(F_SETLK, F_UNLCK, 0);
    unlock_threads();
}

/* ---- Xids ---- */

void log_xid(int gpu, int code, const char *text) {
    const struct pcie *pcie = &machine_card(gpu)->pcie;
    long long number = machine->xid_count++;
    machine->xids[number % MAX_XIDS] = (struct xid){gpu, code};
    /* A record of /dev/kmsg: priority, sequence number, microseconds since boot, flags. */
    dprintf(kernel_log, "4,%lld,%.0f,-;NVRM: Xid (PCI:%04x:%02x:%02x): %d, %s\n", 1000 + number,
            (machine->started_s + machine_time_s()) * 1e6, pcie->domain, pcie->bus, pcie->device,
            code, text);
}

void machine_raise_xid(int gpu, int code, const char *text) {
    lock();
    log_xid(gpu, code, text);
    unlock();
}

int64_t machine_xid_count(void) {
    lock();
    int64_t count = machine->xid_count;
    unlock();
    return count;
}

struct xid machine_xid(int64_t number) {
    return machine->xids[number % MAX_XIDS];
}
