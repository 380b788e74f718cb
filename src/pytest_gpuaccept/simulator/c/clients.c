/* Who uses each card, and what their work has done to it. */
#include "shared.h"

#include <math.h>
#include <unistd.h>

/* Bridges the gaps that a crowded CPU leaves between one call and the next. */
#define LINGER_S 0.75
#define READS_BETWEEN_GLITCHES 50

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

static void count_work(int gpu, enum work work, int change) {
    struct history *history = lock_card(gpu);
    struct client *client = own_client(gpu);
    if (client)
        client->work[work] += change;
    if (work == WORK_COMPUTE && history->busy_until_s[work] <= history->updated_s)
        history->computing_since_s = history->updated_s;
    stay_busy(history, work, history->updated_s);
    unlock();
}

void machine_begin_work(int gpu, enum work work) {
    count_work(gpu, work, +1);
}

void machine_end_work(int gpu, enum work work) {
    count_work(gpu, work, -1);
}
