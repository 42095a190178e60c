// The contender ZeroMQ: publish and subscribe over ipc. Its queues have no limit, so nothing is lost.
#include <zmq.h>

#include "rank.hpp"

class ZeroMQ {
	void *context = zmq_ctx_new(), *out;
	std::vector<void *> in;

	static void check(int result)
	{
		if (result < 0)
			fail(zmq_strerror(zmq_errno()));
	}

	void *open(int type, int option, int value)
	{
		void *socket = zmq_socket(context, type);
		check(zmq_setsockopt(socket, option, &value, sizeof value));
		return socket;
	}

public:
	explicit ZeroMQ(const Member &m)
	{
		auto address = [&](int rank) { return "ipc://" + m.socket + "." + std::to_string(rank); };
		out = open(ZMQ_XPUB, ZMQ_SNDHWM, 0);
		int on = 1;
		check(zmq_setsockopt(out, ZMQ_XPUB_VERBOSE, &on, sizeof on));
		check(zmq_bind(out, address(m.rank).c_str()));
		for (int source : m.sources) {
			in.push_back(open(ZMQ_SUB, ZMQ_RCVHWM, 0));
			check(zmq_setsockopt(in.back(), ZMQ_SUBSCRIBE, "", 0));
			check(zmq_connect(in.back(), address(source).c_str()));
		}
		// Each source subscribes to us too, and would miss what we sent before that.
		char subscription;
		for (size_t i = 0; i < in.size(); i++)
			check(zmq_recv(out, &subscription, 1, 0));
	}

	std::string about()
	{
		int major, minor, patch;
		zmq_version(&major, &minor, &patch);
		return "ZeroMQ " + std::to_string(major) + "." + std::to_string(minor) + "." + std::to_string(patch) + ", ipc";
	}

	void send(int size, Header h)
	{
		zmq_msg_t message;
		check(zmq_msg_init_size(&message, size));
		memcpy(zmq_msg_data(&message), &h, sizeof h);
		check(zmq_msg_send(&message, out, 0));
	}

	Header receive(size_t source, int size)
	{
		Header h;
		int got = zmq_recv(in[source], &h, sizeof h, 0);
		check(got);
		if (got != size)
			fail("a message has the wrong size");
		return h;
	}
};

int main() { obey<ZeroMQ>(); }
