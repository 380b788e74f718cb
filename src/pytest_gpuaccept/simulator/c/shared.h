/* What the files of the machine's library share, and hide from the stand-ins. */
#pragma once

#include "machine.h"

#include <fcntl.h>

#pragma GCC visibility push(hidden)

extern struct machine *machine;

void lock(void);
void unlock(void);
/* An fcntl command on one byte of the lock file. */
struct flock set_byte(int command, short type, off_t byte);
/* For a caller that holds the lock. */
void log_xid(int gpu, int code, const char *text);
/* Moves a history on to `now_s`. Each busy period in it began no later than its last update. */
void physics_advance(const struct card *card, struct history *history, double now_s);

#pragma GCC visibility pop
