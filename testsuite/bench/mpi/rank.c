/* One rank of an MPI contender. It mirrors ../rank, loop for loop, and ../internal/protocol says
 * what each loop does. MPI's default error handler aborts the job, so no call's result is checked. */
#define _POSIX_C_SOURCE 200809L
#include <mpi.h>

#include "../internal/protocol/driver.h"

enum { LINE = 64, PAGE = 4096, MIN_ARENA = 64 << 10, TAG_DATA = 1, TAG_SYNC = 2, FIRST_SLOT_TAG = 10 };
enum { LINE_ELEMENTS = LINE / sizeof(double), SOLVER_CELLS = 4096 };

/* An arena is page-aligned memory that only grows, so that rounds take no page faults. */
struct arena {
	void *base;
	unsigned char *bytes;
	size_t size;
};

static int rank, ranks, peer; /* the peer is the next rank */
static struct arena sends[2], recvs[2]; /* indexed by command.alloc */
static struct arena scratch, lap_arena;
static unsigned char *sendbuf, *recvbuf;
static MPI_Request *requests;
static int64_t *laps; /* of each iteration, if the operation is tail */
static uint64_t touched; /* the sum of the bytes that read_lines has seen */

static void release(struct arena *a, int alloc)
{
	if (alloc && a->base)
		MPI_Free_mem(a->base);
	else
		free(a->base);
	*a = (struct arena){0};
}

/* reserve returns size bytes from MPI_Alloc_mem if alloc is set, or else from malloc. */
static unsigned char *reserve(struct arena *a, size_t size, int alloc)
{
	if (size <= a->size)
		return a->bytes;
	release(a, alloc);
	a->size = size < MIN_ARENA ? MIN_ARENA : size;
	if (alloc)
		MPI_Alloc_mem(a->size + PAGE, MPI_INFO_NULL, &a->base);
	else
		a->base = malloc(a->size + PAGE);
	if (!a->base)
		fail("out of memory");
	a->bytes = (unsigned char *)a->base + (-(uintptr_t)a->base & (PAGE - 1));
	return memset(a->bytes, 1, a->size);
}

/* stride is the distance between a window's messages, which share no cache line. */
static size_t stride(const struct command *c) { return ((size_t)c->size + LINE - 1) / LINE * LINE; }

/* fill writes the bytes that a sender puts in one slot of the window. */
static void fill(unsigned char *p, size_t n, uint32_t seed, int sender, int slot)
{
	const uint64_t odd = 0x9e3779b97f4a7c15;
	uint64_t word = (((uint64_t)slot << 33) + ((uint64_t)seed << 1) + (uint64_t)sender) * odd;
	for (; n >= 8; p += 8, n -= 8, word += odd)
		memcpy(p, &word, 8);
	memcpy(p, &word, n);
}

static void write_lines(volatile unsigned char *p, size_t n, unsigned char stamp)
{
	for (size_t i = 0; i < n; i += LINE)
		p[i] = stamp;
}

static void read_lines(const volatile unsigned char *p, size_t n)
{
	uint64_t sum = 0;
	for (size_t i = 0; i < n; i += LINE)
		sum += p[i];
	touched += sum;
}

static void send_empty(void) { MPI_Send(NULL, 0, MPI_BYTE, peer, TAG_SYNC, MPI_COMM_WORLD); }
static void recv_empty(void) { MPI_Recv(NULL, 0, MPI_BYTE, peer, TAG_SYNC, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }

/* meet returns once the ranks are running. The first round trip wakes a sleeper. */
static void meet(void)
{
	if (ranks > 2) {
		MPI_Barrier(MPI_COMM_WORLD);
		return;
	}
	for (int turn = rank; turn < rank + 4; turn++)
		turn % 2 == 0 ? send_empty() : recv_empty();
}

static void pingpong_from(int source, const struct command *c, int iters)
{
	for (int i = 0; i < iters; i++)
		for (int sender = 0; sender < 2; sender++)
			if (sender == rank) {
				if (c->touch)
					write_lines(sendbuf, c->size, i);
				MPI_Send(sendbuf, c->size, MPI_BYTE, peer, TAG_DATA, MPI_COMM_WORLD);
			} else {
				MPI_Recv(recvbuf, c->size, MPI_BYTE, source, TAG_DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
				if (c->touch)
					read_lines(recvbuf, c->size);
			}
}

static void pingpong(const struct command *c, int iters) { pingpong_from(peer, c, iters); }
static void anysource(const struct command *c, int iters) { pingpong_from(MPI_ANY_SOURCE, c, iters); }

/* varying_pingpong probes, or changes its size. The last message has the full size. */
static void varying_pingpong(const struct command *c, int iters)
{
	int mixed = is(c, "mixed"), probes = is(c, "probe");
	for (int64_t left = iters - 1; left >= 0; left--) {
		int size = mixed ? (c->size - left * 7919 % c->size) >> left % 8 : c->size;
		for (int sender = 0; sender < 2; sender++) {
			if (sender == rank) {
				MPI_Send(sendbuf, size, MPI_BYTE, peer, TAG_DATA, MPI_COMM_WORLD);
				continue;
			}
			int room = c->size;
			if (probes) {
				MPI_Status status;
				MPI_Probe(peer, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
				MPI_Get_count(&status, MPI_BYTE, &room);
			}
			MPI_Recv(recvbuf, room, MPI_BYTE, peer, TAG_DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		}
	}
}

static void burst(const struct command *c, int iters)
{
	size_t step = stride(c);
	for (int i = 0; i < iters; i++) {
		for (int w = 0; w < c->window; w++)
			if (rank == 0)
				MPI_Send(sendbuf + w * step, c->size, MPI_BYTE, peer, TAG_DATA, MPI_COMM_WORLD);
			else
				MPI_Recv(recvbuf + w * step, c->size, MPI_BYTE, peer, TAG_DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		rank == 0 ? recv_empty() : send_empty();
	}
}

/* exchange also runs the operation tags, which gives each slot its own tag and posts the receives in reverse. */
static void exchange(const struct command *c, int iters)
{
	size_t step = stride(c);
	int tag_step = is(c, "tags");
	for (int i = 0; i < iters; i++) {
		for (int k = 0; k < c->window; k++) {
			int w = k + tag_step * (c->window - 1 - 2 * k);
			MPI_Irecv(recvbuf + w * step, c->size, MPI_BYTE, peer, FIRST_SLOT_TAG + w * tag_step, MPI_COMM_WORLD, &requests[k]);
		}
		for (int w = 0; w < c->window; w++) {
			if (c->touch)
				write_lines(sendbuf + w * step, c->size, i);
			MPI_Isend(sendbuf + w * step, c->size, MPI_BYTE, peer, FIRST_SLOT_TAG + w * tag_step, MPI_COMM_WORLD,
				  &requests[c->window + w]);
		}
		MPI_Waitall(2 * c->window, requests, MPI_STATUSES_IGNORE);
		if (c->touch)
			read_lines(recvbuf, c->window * step);
	}
}

static void late(const struct command *c, int iters)
{
	size_t step = stride(c);
	for (int i = 0; i < iters; i++) {
		for (int w = 0; w < c->window; w++)
			MPI_Isend(sendbuf + w * step, c->size, MPI_BYTE, peer, TAG_DATA, MPI_COMM_WORLD, &requests[w]);
		send_empty();
		recv_empty();
		for (int w = 0; w < c->window; w++)
			MPI_Recv(recvbuf + w * step, c->size, MPI_BYTE, peer, TAG_DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		MPI_Waitall(c->window, requests, MPI_STATUSES_IGNORE);
	}
}

static void timed_pingpong(const struct command *c, int iters)
{
	int64_t last = now();
	for (int i = 0; i < iters; i++) {
		pingpong(c, 1);
		if (rank == 0) {
			int64_t t = now();
			laps[i] = t - last;
			last = t;
		}
	}
}

static int compare_laps(const void *a, const void *b)
{
	int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
	return (x > y) - (x < y);
}

static void stream(const struct command *c, int iters)
{
	size_t step = stride(c);
	for (int i = 0; i < iters; i++) {
		for (int w = 0; w < c->window; w++)
			if (rank == 0) {
				if (c->touch)
					write_lines(sendbuf + w * step, c->size, i);
				MPI_Isend(sendbuf + w * step, c->size, MPI_BYTE, peer, TAG_DATA, MPI_COMM_WORLD, &requests[w]);
			} else {
				MPI_Irecv(recvbuf + w * step, c->size, MPI_BYTE, peer, TAG_DATA, MPI_COMM_WORLD, &requests[w]);
			}
		MPI_Waitall(c->window, requests, MPI_STATUSES_IGNORE);
		if (rank == 0) {
			recv_empty();
			continue;
		}
		if (c->touch)
			read_lines(recvbuf, c->window * step);
		send_empty();
	}
}

/* before returns the rank that is so many places before this one in the ring. */
static int before(int places) { return (rank + ranks - places) % ranks; }

static void neighbours(const struct command *c, int iters)
{
	for (int i = 0; i < iters; i++) {
		for (int w = 0; w < c->window; w++) {
			MPI_Irecv(recvbuf + w * stride(c), c->size, MPI_BYTE, before(w + 1), TAG_DATA, MPI_COMM_WORLD, &requests[2 * w]);
			MPI_Isend(sendbuf, c->size, MPI_BYTE, (rank + w + 1) % ranks, TAG_DATA, MPI_COMM_WORLD, &requests[2 * w + 1]);
		}
		MPI_Waitall(2 * c->window, requests, MPI_STATUSES_IGNORE);
	}
}

static void fill_neighbours(const struct command *c) { fill(sendbuf, c->size, c->seed + rank, 0, 0); }

static void check_neighbours(const struct command *c)
{
	unsigned char *want = reserve(&scratch, c->size, 0);
	for (int w = 0; w < c->window; w++) {
		fill(want, c->size, c->seed + before(w + 1), 0, 0);
		if (memcmp(want, recvbuf + w * stride(c), c->size) != 0)
			fail("a message arrived with wrong bytes");
	}
}

static void barrier(const struct command *c, int iters)
{
	(void)c;
	for (int i = 0; i < iters; i++)
		MPI_Barrier(MPI_COMM_WORLD);
}

static void polled_barrier(const struct command *c, int iters)
{
	(void)c;
	for (int i = 0; i < iters; i++) {
		MPI_Request request;
		MPI_Ibarrier(MPI_COMM_WORLD, &request);
		for (int done = 0; !done;)
			MPI_Test(&request, &done, MPI_STATUS_IGNORE);
	}
}

static void dup_barrier(const struct command *c, int iters)
{
	(void)c;
	for (int i = 0; i < iters; i++) {
		MPI_Comm comm;
		MPI_Comm_dup(MPI_COMM_WORLD, &comm);
		MPI_Barrier(comm);
		MPI_Comm_free(&comm);
	}
}

/* sum_lines sets the first element of each cache line to base plus the rank, sums over all ranks,
 * and checks those elements of the result. */
static void sum_lines(double *send, double *recv, int count, double base)
{
	for (int i = 0; i < count; i += LINE_ELEMENTS)
		send[i] = base + rank;
	MPI_Allreduce(send, recv, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	double want = ranks * base + ranks * (ranks - 1) / 2;
	for (int i = 0; i < count; i += LINE_ELEMENTS)
		if (recv[i] != want)
			fail("an element of a sum is wrong");
}

static void allreduce(const struct command *c, int iters)
{
	if (c->size % sizeof(double) != 0)
		fail("allreduce needs a multiple of 8 bytes");
	for (int i = 0; i < iters; i++)
		sum_lines((double *)sendbuf, (double *)recvbuf, c->size / sizeof(double), i);
}

/* blocks is an Allgather or an Alltoall. */
static void blocks(const struct command *c, int iters)
{
	int gathers = is(c, "allgather");
	for (int i = 0; i < iters; i++) {
		for (int block = 0; block < (gathers ? 1 : ranks); block++)
			write_lines(sendbuf + (size_t)block * c->size, c->size, i);
		if (gathers)
			MPI_Allgather(sendbuf, c->size, MPI_BYTE, recvbuf, c->size, MPI_BYTE, MPI_COMM_WORLD);
		else
			MPI_Alltoall(sendbuf, c->size, MPI_BYTE, recvbuf, c->size, MPI_BYTE, MPI_COMM_WORLD);
		for (int block = 0; block < ranks; block++)
			read_lines(recvbuf + (size_t)block * c->size, c->size);
	}
}

static void fill_blocks(const struct command *c)
{
	for (int block = 0; block < ranks; block++)
		fill(sendbuf + (size_t)block * c->size, c->size, c->seed, rank, block);
}

/* check_slot compares a received message with what the sender had in one of its slots. */
static void check_slot(const struct command *c, const unsigned char *got, int sender, int slot)
{
	unsigned char *want = reserve(&scratch, c->size, 0);
	fill(want, c->size, c->seed, sender, slot);
	if (c->touch)
		write_lines(want, c->size, c->iters - 1);
	if (memcmp(want, got, c->size) != 0)
		fail("a message arrived with wrong bytes");
}

/* check_stamps fails unless every iteration has read what its senders had just written. */
static void check_stamps(const struct command *c)
{
	uint64_t stamps = 0;
	for (int i = 0; c->touch && i < c->iters; i++)
		stamps += (unsigned char)i;
	if (touched != stamps * c->window * (stride(c) / LINE))
		fail("a message arrived with stale cache lines");
}

static void check_blocks(const struct command *c)
{
	for (int from = 0; from < ranks; from++)
		check_slot(c, recvbuf + (size_t)from * c->size, from, is(c, "alltoall") ? rank : 0);
	check_stamps(c);
}

static void bcast(const struct command *c, int iters)
{
	for (int i = 0; i < iters; i++)
		for (int root = 0; root < 2; root++)
			if (root == rank) {
				write_lines(sendbuf, c->size, i);
				MPI_Bcast(sendbuf, c->size, MPI_BYTE, root, MPI_COMM_WORLD);
			} else {
				MPI_Bcast(recvbuf, c->size, MPI_BYTE, root, MPI_COMM_WORLD);
				read_lines(recvbuf, c->size);
			}
}

/* neighbour returns the rank before this one for side 0, and the one after it for side 1. */
static int neighbour(int side) { return side == 0 ? before(1) : peer; }

static double solver_cells[SOLVER_CELLS]; /* all 1 */

/* smooth makes each cell the mean of itself and the one before, and returns the last. */
static double smooth(double *cells)
{
	double last = cells[0];
	for (int i = 0; i < SOLVER_CELLS; i++)
		cells[i] = last = (last + cells[i]) / 2;
	return last;
}

/* receive_by waits for a message in a loop of Test, in a loop of Iprobe, or in Recv. */
static void receive_by(int tests, int probes, int from, int tag, unsigned char *buf, int size)
{
	if (tests) {
		MPI_Request request;
		MPI_Irecv(buf, size, MPI_BYTE, from, tag, MPI_COMM_WORLD, &request);
		for (int done = 0; !done;)
			MPI_Test(&request, &done, MPI_STATUS_IGNORE);
		return;
	}
	for (int found = !probes; !found;)
		MPI_Iprobe(from, tag, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
	MPI_Recv(buf, size, MPI_BYTE, from, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* ring sends slot n to the neighbour on side n, and receives that neighbour's message in slot n.
 * The solver then computes, and sums one number over all ranks. */
static void ring(const struct command *c, int iters)
{
	int solves = is(c, "solver"), posts_first = solves || is(c, "ring");
	int tests = is(c, "ring-test"), probes = is(c, "ring-iprobe");
	size_t step = stride(c);
	for (int i = 0; i < iters; i++) {
		int started = 0;
		for (int side = 0; posts_first && side < 2; side++)
			MPI_Irecv(recvbuf + side * step, c->size, MPI_BYTE, neighbour(side), FIRST_SLOT_TAG + 1 - side, MPI_COMM_WORLD,
				  &requests[started++]);
		for (int side = 0; side < 2; side++) {
			write_lines(sendbuf + side * step, c->size, i);
			MPI_Isend(sendbuf + side * step, c->size, MPI_BYTE, neighbour(side), FIRST_SLOT_TAG + side, MPI_COMM_WORLD,
				  &requests[started++]);
		}
		for (int side = 0; !posts_first && side < 2; side++)
			receive_by(tests, probes, neighbour(side), FIRST_SLOT_TAG + 1 - side, recvbuf + side * step, c->size);
		MPI_Waitall(started, requests, MPI_STATUSES_IGNORE);
		read_lines(recvbuf, 2 * step);
		if (solves) {
			double ours, sum;
			sum_lines(&ours, &sum, 1, i * smooth(solver_cells));
		}
	}
}

static void check_ring(const struct command *c)
{
	for (int side = 0; side < 2; side++)
		check_slot(c, recvbuf + side * stride(c), neighbour(side), 1 - side);
	check_stamps(c);
}

/* term is a rank's element i. Its sums are exact. */
static double term(uint32_t seed, int of, size_t i) { return seed + (double)i * (of + 1); }

static void fill_terms(const struct command *c)
{
	for (size_t i = 0; i < c->size / sizeof(double); i++)
		((double *)sendbuf)[i] = term(c->seed, rank, i);
}

static void check_sums(const struct command *c)
{
	for (size_t i = 1; i < c->size / sizeof(double); i++)
		if (i % LINE_ELEMENTS != 0 &&
		    ((double *)recvbuf)[i] != ranks * (term(c->seed, 0, i) + term(c->seed, ranks - 1, i)) / 2)
			fail("an element of a sum is wrong");
}

static void fill_messages(const struct command *c)
{
	for (int w = 0; w < c->window; w++)
		fill(sendbuf + w * stride(c), c->size, c->seed, rank, w);
}

/* check_messages compares what the timed loop received with what the peer must have sent. */
static void check_messages(const struct command *c)
{
	for (int w = 0; w < c->window; w++)
		check_slot(c, recvbuf + w * stride(c), peer, w);
	check_stamps(c);
}

/* cube returns this rank's block with its halo. */
static double *cube(const struct command *c)
{
	static struct arena cells;
	size_t n = c->size + 2;
	if (c->size > 512 || c->window > 3)
		fail("halo needs a side of at most 512 cells, and a dimension from 1 to 3");
	return (double *)reserve(&cells, n * n * n * sizeof(double), 0);
}

/* halo exchanges one dimension at a time. Each face includes the halos of the dimensions before it. */
static void halo(const struct command *c, int iters)
{
	static MPI_Datatype faces[3];
	static int side; /* of the cube that faces describes, so that only a warm-up makes datatypes */
	double *cells = cube(c);
	int n = c->size + 2, strides[3] = {n * n, n, 1};
	for (int d = 0; side != c->size && d < 3; d++) {
		int whole[3] = {n, n, n}, part[3], start[3];
		for (int e = 0; e < 3; e++) {
			part[e] = e < d ? n : e == d ? 1 : c->size;
			start[e] = e > d;
		}
		if (side)
			MPI_Type_free(&faces[d]);
		MPI_Type_create_subarray(3, whole, part, start, MPI_ORDER_C, MPI_DOUBLE, &faces[d]);
		MPI_Type_commit(&faces[d]);
	}
	side = c->size;
	for (int i = 0; i < iters; i++)
		for (int d = 0; d < 3; d++) {
			int low = d == c->window - 1 ? before(1) : rank, high = d == c->window - 1 ? peer : rank;
			MPI_Request pending[4];
			MPI_Irecv(cells + (n - 1) * strides[d], 1, faces[d], high, FIRST_SLOT_TAG, MPI_COMM_WORLD, &pending[0]);
			MPI_Irecv(cells, 1, faces[d], low, FIRST_SLOT_TAG + 1, MPI_COMM_WORLD, &pending[1]);
			MPI_Isend(cells + strides[d], 1, faces[d], low, FIRST_SLOT_TAG, MPI_COMM_WORLD, &pending[2]);
			MPI_Isend(cells + (n - 2) * strides[d], 1, faces[d], high, FIRST_SLOT_TAG + 1, MPI_COMM_WORLD, &pending[3]);
			MPI_Waitall(4, pending, MPI_STATUSES_IGNORE);
		}
}

/* visit_cube checks every cell, or sets those outside the halo. A value follows from its place in the whole array. */
static void visit_cube(const struct command *c, int checks)
{
	double *cells = cube(c);
	int n = c->size + 2;
	for (int i = 0; i < n * n * n; i++) {
		int local[3] = {i / n / n, i / n % n, i % n}, in_halo = 0;
		double index = 0;
		for (int d = 0; d < 3; d++) {
			int split = d == c->window - 1, whole = (split ? ranks : 1) * c->size;
			index = index * whole + (split * rank * c->size + local[d] - 1 + whole) % whole;
			in_halo |= local[d] == 0 || local[d] == n - 1;
		}
		if (!checks)
			cells[i] = in_halo ? -1 : c->seed + index;
		else if (cells[i] != c->seed + index)
			fail("a cell is wrong after a halo exchange");
	}
}

static void fill_cube(const struct command *c) { visit_cube(c, 0); }
static void check_cube(const struct command *c) { visit_cube(c, 1); }

/* The window of the one-sided loops has one word on each rank. */
static MPI_Win window = MPI_WIN_NULL;
static unsigned char *window_word;

/* access_word has rank 0 use rank 1's word. Each access is complete before the next begins. */
static void access_word(const struct command *c, int iters)
{
	if (c->size != 8)
		fail("one-sided access is timed only at 8 bytes");
	if (window == MPI_WIN_NULL) {
		MPI_Win_allocate(LINE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window_word, &window);
		MPI_Win_lock_all(0, window);
	}
	int put = is(c, "put"), get = is(c, "get");
	int64_t one = 1;
	for (int i = 0; rank == 0 && i < iters; i++) {
		if (put)
			MPI_Put(sendbuf, 8, MPI_BYTE, peer, 0, 8, MPI_BYTE, window);
		else if (get)
			MPI_Get(recvbuf, 8, MPI_BYTE, peer, 0, 8, MPI_BYTE, window);
		else
			MPI_Fetch_and_op(&one, recvbuf, MPI_INT64_T, peer, 0, MPI_SUM, window);
		MPI_Win_flush(peer, window);
	}
	rank == 0 ? send_empty() : recv_empty();
}

static void fill_word(const struct command *c)
{
	fill_messages(c);
	memcpy(window_word, sendbuf, 8);
}

static void check_word(const struct command *c)
{
	if (is(c, "get") && rank == 0)
		check_messages(c);
	if (is(c, "put") && rank == 1)
		check_slot(c, window_word, peer, 0);
}

static void clear_counter(const struct command *c)
{
	(void)c;
	memset(window_word, 0, 8);
}

static void check_counter(const struct command *c)
{
	int64_t count;
	memcpy(&count, window_word, 8);
	if (rank == 1 && count != c->iters)
		fail("the counter has missed additions");
}

static const struct loop {
	const char *op;
	void (*run)(const struct command *, int iters);
	void (*refresh)(const struct command *), (*check)(const struct command *); /* optional */
	int one_way; /* only rank 1 receives */
} loops[] = {
	{"pingpong", pingpong, fill_messages, check_messages, 0},
	{"tail", timed_pingpong, fill_messages, check_messages, 0},
	{"anysource", anysource, fill_messages, check_messages, 0},
	{"probe", varying_pingpong, fill_messages, check_messages, 0},
	{"mixed", varying_pingpong, fill_messages, check_messages, 0},
	{"burst", burst, fill_messages, check_messages, 1},
	{"exchange", exchange, fill_messages, check_messages, 0},
	{"tags", exchange, fill_messages, check_messages, 0},
	{"late", late, fill_messages, check_messages, 0},
	{"stream", stream, fill_messages, check_messages, 1},
	{"neighbours", neighbours, fill_neighbours, check_neighbours, 0},
	{"ring", ring, fill_messages, check_ring, 0},
	{"ring-recv", ring, fill_messages, check_ring, 0},
	{"ring-test", ring, fill_messages, check_ring, 0},
	{"ring-iprobe", ring, fill_messages, check_ring, 0},
	{"solver", ring, fill_messages, check_ring, 0},
	{"halo", halo, fill_cube, check_cube, 0},
	{"barrier", barrier, NULL, NULL, 0},
	{"ibarrier", polled_barrier, NULL, NULL, 0},
	{"dup", dup_barrier, NULL, NULL, 0},
	{"allreduce", allreduce, fill_terms, check_sums, 0},
	{"allgather", blocks, fill_blocks, check_blocks, 0},
	{"alltoall", blocks, fill_blocks, check_blocks, 0},
	{"bcast", bcast, fill_messages, check_messages, 0},
	{"put", access_word, fill_word, check_word, 0},
	{"get", access_word, fill_word, check_word, 0},
	{"fetchadd", access_word, clear_counter, check_counter, 0},
};

/* measure warms up, times the command's loop, checks what arrived and replies. */
static void measure(const struct command *c)
{
	const struct loop *loop = NULL;
	for (size_t i = 0; i < sizeof loops / sizeof *loops; i++)
		if (is(c, loops[i].op))
			loop = &loops[i];
	if (!loop)
		fail("unknown operation");
	int sending = !loop->one_way || rank == 0, receiving = !loop->one_way || rank == 1;
	size_t send_slots = loop->run == neighbours ? 1 : c->window;
	if (sending)
		sendbuf = reserve(&sends[c->alloc], send_slots * stride(c), c->alloc);
	if (receiving)
		recvbuf = reserve(&recvs[c->alloc], c->window * stride(c), c->alloc);
	requests = realloc(requests, 2 * c->window * sizeof *requests);
	if (!requests)
		fail("out of memory");

	if (loop->run == timed_pingpong)
		laps = (int64_t *)reserve(&lap_arena, ((size_t)c->iters + c->warmup) * sizeof *laps, 0);

	loop->run(c, c->warmup);
	/* New bytes after the warm-up, so that only the timed loop can satisfy the check. */
	if (sending && loop->refresh)
		loop->refresh(c);
	touched = 0;
	meet();
	int64_t start = now();
	loop->run(c, c->iters);
	int64_t elapsed = now() - start;
	meet();
	if (receiving && loop->check)
		loop->check(c);
	if (loop->run == timed_pingpong && rank == 0) {
		qsort(laps, c->iters, sizeof *laps, compare_laps);
		dprintf(driver, "done %" PRId64 " lap=%" PRId64 "\n", elapsed, laps[(size_t)c->iters * 99 / 100]);
	} else {
		dprintf(driver, "done %" PRId64 "\n", elapsed);
	}
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	peer = (rank + 1) % ranks;
	for (int i = 0; i < SOLVER_CELLS; i++)
		solver_cells[i] = 1;
	connect_to_driver();

	char version[MPI_MAX_LIBRARY_VERSION_STRING];
	int length;
	MPI_Get_library_version(version, &length);
	meet();
	dprintf(driver, "ready %d %.*s\n", rank, (int)strcspn(version, ",\n"), version);

	for (struct command c; next_command(&c);)
		measure(&c);
	if (window != MPI_WIN_NULL) {
		MPI_Win_unlock_all(window);
		MPI_Win_free(&window);
	}
	release(&sends[1], 1);
	release(&recvs[1], 1);
	MPI_Finalize();
	return 0;
}
