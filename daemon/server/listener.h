/* The socket file that clients connect to. */
#ifndef DAEMON_SERVER_LISTENER_H
#define DAEMON_SERVER_LISTENER_H

#include "proto/status.h"

#include <stdbool.h>
#include <sys/stat.h>
#include <sys/un.h>

typedef struct {
    int fd;
    struct sockaddr_un address;
    bool adopted;     /* The file is the service manager's. */
    struct stat made; /* The file as it was bound, so that a successor's is never touched. */
} listener;

/* Replaces a socket that nothing listens on, and no other file. With a NULL path, the socket is where clients look
 * first. */
td_code listener_open(listener *l, const char *path, mode_t mode, gid_t group, td_status *st);
/* Takes a socket that is already listening. */
td_code listener_adopt(listener *l, int fd, td_status *st);
/* A group of -1 is the one that the file was made with. The socket must not be adopted. A failure changes nothing. */
td_code listener_set_access(const listener *l, mode_t mode, gid_t group, td_status *st);
void listener_close(listener *l);

#endif
