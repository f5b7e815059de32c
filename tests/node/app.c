/* The pause container and every test application. The arguments are a mode, and seconds after which to crash. */
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void stop(int signal) { _exit(0); }

static void fail(int signal) { _exit(1); }

static void exhaust_memory(int signal) {
    for (;;) {
        volatile char *page = malloc(4096);
        page[0] = 1;
    }
}

static int put(const char *path, const char *text, int length) {
    return length < 0 || write(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644), text, length) != length;
}

static int say(const char *text) { return put("/dev/termination-log", text, strlen(text)); }

/* A backup, or a restore. Its termination message is the new file. */
static int copy(const char *from, const char *to) {
    char text[64];
    return put(to, text, read(open(from, O_RDONLY), text, sizeof text)) || say(to);
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "idle";
    if (!strcmp(mode, "exit")) return 1;
    if (!strcmp(mode, "copy")) return copy(arguments[2], arguments[3]);
    if (!strcmp(mode, "damage")) return put("/data/rows", "damaged", 7), say("the upgrade of the data failed"), 3;
    signal(SIGTERM, stop);
    signal(SIGALRM, strcmp(mode, "leak") ? fail : exhaust_memory);
    alarm(count > 2 ? atoi(arguments[2]) : 0);
    while (!strcmp(mode, "idle")) pause();

    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(8080)};
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 16)) return 2;
    for (;;) close(accept(listener, NULL, NULL));
}
