/* What machine.c lends to clients.c, and to no stand-in. */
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

#pragma GCC visibility pop
