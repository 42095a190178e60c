/* A rank's connection to the benchmark's driver, for contenders in C and C++. It is the counterpart
 * of driver.go, and speaks the lines that protocol.go describes. */
#pragma once
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>

/* A command has the fields of protocol.Command. */
struct command {
	char op[32];
	int size, iters, warmup, window, alloc, touch;
	uint32_t seed;
	int64_t pause; /* in nanoseconds */
};

static int driver = -1; /* the socket, for replies */
static FILE *commands;  /* the same, for reading lines */

/* fail tells the driver why this rank cannot go on, and exits. */
__attribute__((noreturn)) static void fail(const char *why)
{
	if (driver < 0 || dprintf(driver, "fail %s\n", why) < 0)
		fprintf(stderr, "%s\n", why);
	exit(1);
}

/* variable returns an environment variable that the driver or its launcher sets. */
static const char *variable(const char *name)
{
	const char *value = getenv(name);
	if (!value)
		fail("only the benchmark's driver can start this program");
	return value;
}

static void connect_to_driver(void)
{
	const char *path = variable("BENCH_SOCKET");
	struct sockaddr_un addr = {.sun_family = AF_UNIX, .sun_path = ""};
	if (strlen(path) >= sizeof addr.sun_path)
		fail("BENCH_SOCKET is too long");
	strcpy(addr.sun_path, path);
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	if (fd < 0 || connect(fd, (struct sockaddr *)&addr, sizeof addr) != 0)
		fail("cannot connect to the driver");
	driver = fd;
	commands = fdopen(fd, "r");
	if (!commands)
		fail("out of memory");
}

/* next_command sleeps until a command comes. It returns 0 once the driver has hung up. */
static int next_command(struct command *c)
{
	char line[256];
	if (!fgets(line, sizeof line, commands))
		return 0;
	c->pause = 0; /* the one field that is optional */
	int fields = sscanf(line, "%31s size=%d iters=%d warmup=%d window=%d alloc=%d touch=%d seed=%" SCNu32 " pause=%" SCNd64,
			    c->op, &c->size, &c->iters, &c->warmup, &c->window, &c->alloc, &c->touch, &c->seed, &c->pause);
	if (fields < 8 || c->size < 1 || c->iters < 1 || c->warmup < 0 || c->window < 1 || (c->alloc != 0 && c->alloc != 1))
		fail("malformed command");
	return 1;
}

static int is(const struct command *c, const char *op) { return strcmp(c->op, op) == 0; }

static int64_t read_clock(clockid_t clock)
{
	struct timespec t;
	clock_gettime(clock, &t);
	return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

/* now returns nanoseconds on the clock that times the loops. */
static int64_t now(void) { return read_clock(CLOCK_MONOTONIC); }
