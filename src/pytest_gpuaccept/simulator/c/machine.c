/* The shared file: opening it, locking it, and keeping account of who uses each card.
 *
 * The locks are POSIX record locks, because the kernel drops those when a process dies, however it
 * dies. Byte 0 of the lock file guards the machine, and byte 1 + N shows that client N is alive.
 */
#include "machine.h"
#include "physics.h"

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
/* Bridges the gaps that a crowded CPU leaves between one call and the next. */
#define LINGER_S 0.75
#define READS_BETWEEN_GLITCHES 50

static struct machine *machine;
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

static const struct stage *current_stage(void) {
    const struct stage *stage = &machine->stages[machine->stage_count - 1];
    while (stage > machine->stages && stage->begins_s > machine_time_s())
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

int machine_cuda_order(int position) {
    return machine_driver()->fastest_is_last ? machine->gpu_count - 1 - position : position;
}

/* ---- Locks ---- */

static struct flock set_byte(int command, short type, off_t byte) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    while (fcntl(lock_file, command, &range) != 0 && errno == EINTR)
        continue;
    return range;
}

static void lock(void) {
    lock_threads();
    set_byte(F_SETLKW, F_WRLCK, 0);
}

static void unlock(void) {
    set_byte(F_SETLK, F_UNLCK, 0);
    unlock_threads();
}

static off_t life_byte(const struct client *client) {
    return 1 + (client - machine->clients);
}

static bool is_alive(const struct client *client) {
    /* A process is never told of its own locks. */
    return client->pid == getpid() ||
           set_byte(F_GETLK, F_WRLCK, life_byte(client)).l_type != F_UNLCK;
}

#define EACH_SLOT(client)                                                                          \
    for (struct client *client = machine->clients; client < machine->clients + MAX_CLIENTS;        \
         client++)

static bool holds(const struct client *client, int gpu) {
    return client->pid != 0 && client->gpu == gpu;
}

/* ---- Xids ---- */

static void log_xid(int gpu, int code, const char *text) {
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

/* ---- A card's history moves only when someone looks at it ---- */

static void stay_busy(struct history *history, enum work work, double until_s) {
    history->busy_until_s[work] = fmax(history->busy_until_s[work], until_s + LINGER_S);
}

static struct history *lock_card(int gpu) {
    lock();
    struct history *history = &machine->histories[gpu];
    double now_s = machine_time_s();
    EACH_SLOT(client) {
        if (!holds(client, gpu))
            continue;
        if (!is_alive(client))
            *client = (struct client){0};
        for (enum work work = WORK_COMPUTE; work <= WORK_COPY; work++)
            if (client->work[work] > 0)
                stay_busy(history, work, now_s);
    }
    bool was_overheated = history->overheated;
    physics_advance(machine_card(gpu), history, now_s);
    if (history->overheated && !was_overheated)
        log_xid(gpu, 79, "pid='<unknown>', name=<unknown>, GPU has fallen off the bus.");
    return history;
}

struct history machine_history(int gpu) {
    struct history history = *lock_card(gpu);
    unlock();
    return history;
}

struct sensors machine_sensors(int gpu) {
    struct history history = machine_history(gpu);
    return physics_sensors(machine_card(gpu), &history);
}

int machine_working_sm_mhz(int gpu) {
    struct history history = machine_history(gpu);
    return physics_working_sm_mhz(machine_card(gpu), &history);
}

int machine_read_power_mw(int gpu) {
    int64_t reads = ++lock_card(gpu)->power_reads;
    unlock();
    int glitch_mw = machine_card(gpu)->power.glitch_mw;
    return glitch_mw && reads % READS_BETWEEN_GLITCHES == 3 ? glitch_mw
                                                            : machine_sensors(gpu).power_mw;
}

bool machine_is_lost(int gpu) {
    return machine_card(gpu)->lost || machine->histories[gpu].overheated;
}

/* ---- Clients ---- */

static struct client *own_client(int gpu) {
    pid_t pid = getpid();
    EACH_SLOT(client) {
        if (holds(client, gpu) && client->pid == pid)
            return client;
    }
    return NULL;
}

static bool is_taken(int gpu) {
    const struct card *card = machine_card(gpu);
    bool taken = false;
    for (int stranger = 0; stranger < MAX_STRANGERS; stranger++)
        taken |= card->strangers[stranger].computes;
    EACH_SLOT(client) {
        taken |= holds(client, gpu);
    }
    return taken;
}

static bool add_client(int gpu) {
    if (machine_card(gpu)->exclusive_process && is_taken(gpu))
        return false;
    EACH_SLOT(client) {
        if (client->pid == 0) {
            set_byte(F_SETLK, F_WRLCK, life_byte(client));
            *client = (struct client){.pid = getpid(), .gpu = gpu};
            return true;
        }
    }
    return false;
}

bool machine_attach(int gpu) {
    lock_card(gpu);
    bool attached = own_client(gpu) || add_client(gpu);
    unlock();
    return attached;
}

void machine_detach(int gpu) {
    lock_card(gpu);
    struct client *client = own_client(gpu);
    if (client) {
        *client = (struct client){0};
        set_byte(F_SETLK, F_UNLCK, life_byte(client));
    }
    unlock();
}

int machine_clients(int gpu, struct client *clients) {
    lock_card(gpu);
    int count = 0;
    EACH_SLOT(client) {
        if (holds(client, gpu))
            clients[count++] = *client;
    }
    unlock();
    return count;
}

static int64_t free_bytes(int gpu) {
    int64_t bytes = machine_card(gpu)->usable_bytes;
    EACH_SLOT(client) {
        bytes -= holds(client, gpu) ? client->bytes : 0;
    }
    return bytes > 0 ? bytes : 0;
}

int64_t machine_free_bytes(int gpu) {
    lock_card(gpu);
    int64_t bytes = free_bytes(gpu);
    unlock();
    return bytes;
}

bool machine_allocate(int gpu, int64_t bytes) {
    lock_card(gpu);
    struct client *client = own_client(gpu);
    bool fits = client && bytes >= 0 && bytes <= free_bytes(gpu);
    if (fits)
        client->bytes += bytes;
    unlock();
    return fits;
}

void machine_free(int gpu, int64_t bytes) {
    lock_card(gpu);
    struct client *client = own_client(gpu);
    if (client)
        client->bytes -= bytes;
    unlock();
}

static void count_work(int gpu, enum work work, int change, double further_s) {
    struct history *history = lock_card(gpu);
    struct client *client = own_client(gpu);
    if (client)
        client->work[work] += change;
    stay_busy(history, work, history->updated_s + further_s);
    unlock();
}

void machine_begin_work(int gpu, enum work work) {
    count_work(gpu, work, +1, 0);
}

void machine_end_work(int gpu, enum work work, double further_s) {
    count_work(gpu, work, -1, further_s);
}
