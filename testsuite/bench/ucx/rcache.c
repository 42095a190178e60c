/* The contender that times hits in UCX's registration cache. It mirrors ../rcache.
 * With the argument "lru" the cache has a limit. */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <ucm/api/ucm.h>
#include <ucs/memory/rcache.h>
#include <unistd.h>

#include "../internal/protocol/driver.h"

/* A fixture is a cache and its buffers. It is kept from round to round. */
struct fixture {
	struct fixture *next;
	int heap, size, entries;
	ucs_rcache_t *cache;
	void **buffers; /* in the order of their visits */
	long pins, unpins;
};

static struct fixture *fixtures;
static int lru;
static size_t page;

static void *need(void *memory)
{
	if (!memory || memory == MAP_FAILED)
		fail("out of memory");
	return memory;
}

/* The registrar only counts: a hit never reaches it. */

static ucs_status_t pin(void *context, ucs_rcache_t *cache, void *arg, ucs_rcache_region_t *region, uint16_t flags)
{
	((struct fixture *)context)->pins++;
	return UCS_OK;
}

static void unpin(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region)
{
	((struct fixture *)context)->unpins++;
}

static void merge(void *context, ucs_rcache_t *cache, void *arg, ucs_rcache_region_t *region)
{
	fail("UCX merged two buffers' entries");
}

static void dump(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region, char *text, size_t max)
{
	if (max)
		*text = 0;
}

/* scatter is the same shuffle as in ../rcache. */
static void scatter(void **buffers, int n)
{
	uint64_t state = 1;
	for (int i = n - 1; i > 0; i--) {
		state = state * 6364136223846793005u + 1442695040888963407u;
		int k = (state >> 33) % (i + 1);
		void *held = buffers[i];
		buffers[i] = buffers[k];
		buffers[k] = held;
	}
}

/* visit is the timed loop. */
static void visit(const struct fixture *f, int count)
{
	for (int i = 0; count > 0; count--) {
		ucs_rcache_region_t *region;
		ucs_status_t status = ucs_rcache_get(f->cache, f->buffers[i], f->size, page, PROT_READ | PROT_WRITE, NULL, &region);
		if (status != UCS_OK)
			fail(ucs_status_string(status));
		ucs_rcache_region_put(f->cache, region);
		i++;
		if (i == f->entries)
			i = 0;
	}
}

/* find_fixture makes a fixture at its first use. A page lies between mapped buffers, so that the cache
 * cannot join their entries. */
static struct fixture *find_fixture(int heap, int size, int entries)
{
	struct fixture *f;
	for (f = fixtures; f; f = f->next)
		if (f->heap == heap && f->size == size && f->entries == entries)
			return f;
	f = need(malloc(sizeof *f));
	*f = (struct fixture){.next = fixtures, .heap = heap, .size = size, .entries = entries};
	fixtures = f;

	size_t rounded = (size + page - 1) / page * page, stride = rounded + page;
	char *mapping = heap ? NULL : need(mmap(NULL, stride * entries, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	f->buffers = need(calloc(entries, sizeof *f->buffers));
	for (int i = 0; i < entries; i++)
		f->buffers[i] = heap ? need(aligned_alloc(page, rounded)) : mapping + i * stride;
	scatter(f->buffers, entries);

	static const ucs_rcache_ops_t ops = {.mem_reg = pin, .mem_dereg = unpin, .merge = merge, .dump_region = dump};
	ucs_rcache_params_t params;
	ucs_rcache_set_default_params(&params);
	params.ucm_events = UCM_EVENT_VM_UNMAPPED;
	params.ops = &ops;
	params.context = f;
	if (lru) {
		params.max_regions = 2ul * entries;
		params.flags |= UCS_RCACHE_FLAG_NEED_LRU_LOCK;
	}
	ucs_status_t status = ucs_rcache_create(&params, "bench", NULL, &f->cache);
	if (status != UCS_OK)
		fail(ucs_status_string(status));
	return f;
}

static int64_t measure(const struct fixture *f, int warmup, int iters)
{
	visit(f, warmup > f->entries ? warmup : f->entries);
	long before = f->pins;
	int64_t start = now();
	visit(f, iters);
	int64_t elapsed = now() - start;
	if (f->pins != before || f->pins - f->unpins != f->entries)
		fail("the timed loop was not all hits, on one entry for each buffer");
	return elapsed;
}

int main(int argc, char **argv)
{
	lru = argc > 1 && strcmp(argv[1], "lru") == 0;
	page = sysconf(_SC_PAGESIZE);
	connect_to_driver();
	dprintf(driver, "ready 0 ucs_rcache, %s\n", lru ? "limited, with a locked LRU list" : "no limit (its default)");

	for (struct command c; next_command(&c);) {
		if (!is(&c, "heap") && !is(&c, "mapped"))
			fail("unknown operation");
		const struct fixture *f = find_fixture(is(&c, "heap"), c.size, c.window);
		dprintf(driver, "done %" PRId64 " hit\n", measure(f, c.warmup, c.iters));
	}
	for (struct fixture *f = fixtures; f; f = f->next)
		ucs_rcache_destroy(f->cache);
	return 0;
}
