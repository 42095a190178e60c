// The loops of the suite topics, for libraries in C and C++. They mirror ../pubsub.
//
// A Bus carries rank 0's messages to all the others, and theirs to rank 0. It has these members:
//
//	Bus(const Member &)                       returns when no message would be missed
//	std::string about()                       names the library and its version
//	void send(int size, Header)               sends to every subscriber
//	Header receive(size_t source, int size)   waits for a message from one of the member's sources
#include <algorithm>
#include <string>
#include <vector>

#include <unistd.h>

#include "../internal/protocol/driver.h"

// A Header begins each message. The loops write and read no other byte.
struct Header {
	uint64_t number;
	int64_t nanos; // when a paced message was sent, or in the answer the median delay
};

// A Member is one process of the job.
struct Member {
	std::string socket; // the driver's, whose path no other job has
	int rank, ranks;
	std::vector<int> sources; // the ranks whose messages it receives
};

static uint64_t number(const command &c, int i) { return (uint64_t{c.seed} << 32) + i; }

// expect receives message i of a loop.
template <class Bus> Header expect(Bus &bus, size_t source, const command &c, int i)
{
	Header h = bus.receive(source, c.size);
	if (h.number != number(c, i))
		fail("a message arrived with wrong bytes");
	return h;
}

// publish sends iters messages, and waits for every subscriber's answer to each message of a
// ping-pong, or else to the last. After pauses it returns the delay that the answer reports.
template <class Bus> int64_t publish(Bus &bus, const Member &m, const command &c, int iters)
{
	bool pingpong = is(&c, "pingpong");
	int64_t delay = 0;
	for (int i = 0; i < iters; i++) {
		Header h{number(c, i), 0};
		if (c.pause) {
			usleep(c.pause / 1000);
			h.nanos = read_clock(CLOCK_REALTIME);
		}
		bus.send(c.size, h);
		if (!pingpong && i < iters - 1)
			continue;
		for (size_t source = 0; source < m.sources.size(); source++)
			delay = expect(bus, source, c, i).nanos;
	}
	return delay;
}

// subscribe is the other side of publish. After pauses it answers with the messages' median delay.
template <class Bus> int64_t subscribe(Bus &bus, const Member &, const command &c, int iters)
{
	bool pingpong = is(&c, "pingpong");
	std::vector<int64_t> delays;
	int64_t median = 0;
	for (int i = 0; i < iters; i++) {
		Header h = expect(bus, 0, c, i);
		if (c.pause)
			delays.push_back(read_clock(CLOCK_REALTIME) - h.nanos);
		if (!pingpong && i < iters - 1)
			continue;
		if (c.pause) {
			std::sort(delays.begin(), delays.end());
			median = delays[delays.size() / 2];
		}
		bus.send(c.size, {h.number, median});
	}
	return median;
}

// obey runs the driver's commands until it hangs up.
template <class Bus> void obey()
{
	Member m{variable("BENCH_SOCKET"), atoi(variable("GOMCA_RANK")), atoi(variable("GOMCA_SIZE")), {}};
	for (int other = 0; other < m.ranks; other++)
		if ((other == 0) != (m.rank == 0))
			m.sources.push_back(other);
	connect_to_driver();
	Bus bus(m);
	dprintf(driver, "ready %d %s\n", m.rank, bus.about().c_str());

	auto loop = m.rank == 0 ? publish<Bus> : subscribe<Bus>;
	for (command c; next_command(&c);) {
		if (c.size < (int)sizeof(Header))
			fail("a message needs at least 16 bytes");
		loop(bus, m, c, c.warmup);
		int64_t cpu_before = read_clock(CLOCK_PROCESS_CPUTIME_ID), start = now();
		int64_t delay = loop(bus, m, c, c.iters);
		int64_t elapsed = c.pause ? delay * c.iters : now() - start;
		int64_t cpu = std::max<int64_t>(read_clock(CLOCK_PROCESS_CPUTIME_ID) - cpu_before, 1);
		dprintf(driver, "done %" PRId64 " cpu=%" PRId64 "\n", elapsed, cpu);
	}
}
