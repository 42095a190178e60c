// The loops of the suite topics, for libraries in C and C++. They mirror ../pubsub, and speak the
// lines that ../internal/protocol describes. A Bus has a constructor, about, send and receive.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

struct Header {
	uint64_t number;
	int64_t nanos;
};

struct Member {
	std::string socket; // the driver's, whose path no other job has
	int rank, ranks;
	std::vector<int> sources;
};

struct Command {
	bool pingpong;
	int size;
	uint64_t seed;
	long pause;
};

static int driver = -1;

[[noreturn]] static void fail(const char *why)
{
	if (driver < 0 || dprintf(driver, "fail %s\n", why) < 0)
		fprintf(stderr, "%s\n", why);
	exit(1);
}

static const char *variable(const char *name)
{
	const char *value = getenv(name);
	if (!value)
		fail("only the benchmark's driver can start this program");
	return value;
}

static int64_t now(clockid_t clock)
{
	timespec t;
	clock_gettime(clock, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

// loop runs either side, and returns the median delay of paced messages.
template <class Bus> int64_t loop(Bus &bus, const Member &m, const Command &c, int iters)
{
	std::vector<int64_t> delays;
	int64_t median = 0;
	for (int i = 0; i < iters; i++) {
		uint64_t number = (c.seed << 32) + i;
		bool answered = c.pingpong || i == iters - 1;
		auto expect = [&](size_t source) {
			Header h = bus.receive(source, c.size);
			if (h.number != number)
				fail("a message arrived with wrong bytes");
			return h.nanos;
		};
		if (m.rank == 0) {
			if (c.pause)
				usleep(c.pause / 1000);
			bus.send(c.size, {number, c.pause ? now(CLOCK_REALTIME) : 0});
			for (size_t source = 0; answered && source < m.sources.size(); source++)
				median = expect(source);
			continue;
		}
		int64_t sent = expect(0);
		if (c.pause)
			delays.push_back(now(CLOCK_REALTIME) - sent);
		if (answered && c.pause) {
			std::sort(delays.begin(), delays.end());
			median = delays[delays.size() / 2];
		}
		if (answered)
			bus.send(c.size, {number, median});
	}
	return median;
}

// obey runs the driver's commands until it hangs up.
template <class Bus> int obey()
{
	Member m{variable("BENCH_SOCKET"), atoi(variable("GOMCA_RANK")), atoi(variable("GOMCA_SIZE")), {}};
	for (int other = 0; other < m.ranks; other++)
		if ((other == 0) != (m.rank == 0))
			m.sources.push_back(other);
	sockaddr_un addr{AF_UNIX, {}};
	m.socket.copy(addr.sun_path, sizeof addr.sun_path - 1);
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	FILE *in = nullptr;
	if (fd < 0 || connect(fd, (sockaddr *)&addr, sizeof addr) != 0 || !(in = fdopen(fd, "r")))
		fail("cannot connect to the driver");
	driver = fd;

	Bus bus(m);
	dprintf(driver, "ready %d %s\n", m.rank, bus.about().c_str());
	char line[256], op[32];
	while (fgets(line, sizeof line, in)) {
		Command c{};
		int iters, warmup;
		if (sscanf(line, "%31s size=%d iters=%d warmup=%d window=%*d alloc=%*d touch=%*d seed=%" SCNu64 " pause=%ld",
			   op, &c.size, &iters, &warmup, &c.seed, &c.pause) < 5 || c.size < (int)sizeof(Header))
			fail("malformed command, or a size under 16 bytes");
		c.pingpong = strcmp(op, "pingpong") == 0;
		loop(bus, m, c, warmup);
		int64_t cpu = now(CLOCK_PROCESS_CPUTIME_ID), start = now(CLOCK_MONOTONIC);
		int64_t delay = loop(bus, m, c, iters);
		int64_t elapsed = c.pause ? delay * iters : now(CLOCK_MONOTONIC) - start;
		cpu = std::max<int64_t>(now(CLOCK_PROCESS_CPUTIME_ID) - cpu, 1);
		dprintf(driver, "done %" PRId64 " cpu=%" PRId64 "\n", elapsed, cpu);
	}
	return 0;
}
