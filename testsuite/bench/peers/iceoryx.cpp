// The contender iceoryx. Both sides poll, and a publisher waits for a full queue, so nothing is lost.
#include <memory>
#include <sched.h>

#include <iceoryx_hoofs/log/logmanager.hpp>
#include <iceoryx_posh/iceoryx_posh_types.hpp>
#include <iceoryx_posh/popo/untyped_publisher.hpp>
#include <iceoryx_posh/popo/untyped_subscriber.hpp>
#include <iceoryx_posh/runtime/posh_runtime.hpp>
#include <iceoryx_versions.hpp>

#include "rank.hpp"

using namespace iox;

class Iceoryx {
	std::unique_ptr<popo::UntypedPublisher> out;
	std::vector<std::unique_ptr<popo::UntypedSubscriber>> in;
	bool crowded; // an empty poll yields the processor, which another rank needs

public:
	explicit Iceoryx(const Member &m) : crowded(m.ranks > 2)
	{
		log::LogManager::GetLogManager().SetDefaultLogLevel(log::LogLevel::kWarn, log::LogLevelOutput::kHideLogLevel);
		runtime::PoshRuntime::initRuntime(RuntimeName_t(cxx::TruncateToCapacity, "bench" + std::to_string(getpid())));
		auto service = [&](int rank) {
			auto id = [](const std::string &s) { return capro::IdString_t(cxx::TruncateToCapacity, s); };
			return capro::ServiceDescription("bench", id(m.socket.substr(m.socket.rfind('/') + 1)), id(std::to_string(rank)));
		};
		popo::PublisherOptions waits;
		waits.subscriberTooSlowPolicy = popo::ConsumerTooSlowPolicy::WAIT_FOR_CONSUMER;
		out = std::make_unique<popo::UntypedPublisher>(service(m.rank), waits);
		popo::SubscriberOptions blocks;
		blocks.queueFullPolicy = popo::QueueFullPolicy::BLOCK_PRODUCER;
		for (int source : m.sources)
			in.push_back(std::make_unique<popo::UntypedSubscriber>(service(source), blocks));
	}

	std::string about() { return "iceoryx " ICEORYX_LATEST_RELEASE_VERSION ", polling"; }

	void send(int size, Header h)
	{
		auto loan = out->loan(size);
		if (loan.has_error())
			fail("iceoryx refused a loan");
		memcpy(loan.value(), &h, sizeof h);
		out->publish(loan.value());
	}

	Header receive(size_t source, int size)
	{
		for (;;) {
			auto taken = in[source]->take();
			if (!taken.has_error()) {
				if (mepoo::ChunkHeader::fromUserPayload(taken.value())->userPayloadSize() != (uint32_t)size)
					fail("a message has the wrong size");
				Header h;
				memcpy(&h, taken.value(), sizeof h);
				in[source]->release(taken.value());
				return h;
			}
			if (crowded)
				sched_yield();
		}
	}
};

int main() { obey<Iceoryx>(); }
