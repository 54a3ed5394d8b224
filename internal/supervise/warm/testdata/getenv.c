// Under LD_PRELOAD, prints the name of each variable that native code looks up.
#define _GNU_SOURCE
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

char *getenv(const char *name) {
    size_t length = strlen(name);
    struct iovec line[] = {{"getenv ", 7}, {(char *)name, length}, {"\n", 1}};
    writev(STDERR_FILENO, line, 3);
    for (char **entry = environ; entry && *entry; entry++)
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return *entry + length + 1;
    return NULL;
}
