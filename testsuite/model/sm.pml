/*
 * How the coll component sm reuses its buffers, how coll.Shared sleeps and wakes,
 * and how an idle rank discards its chunks.
 *
 * RANKS ranks make STEPS steps, of which the second and third are one call. In a
 * step a rank writes its chunk, publishes, awaits all the others and reads their
 * chunks. It may sleep whenever a word is not there yet. Rank 0's timer fires once,
 * at any moment. Spin checks that each read finds what was written for that step,
 * that no run ends with a rank asleep, and that no wake-up is left over.
 *
 * Spin must find the fault of each variant:
 *   ONE_BUFFER     even and odd steps use the same chunks
 *   NO_RECHECK     a rank sleeps straight after setting its bit
 *   NO_RECEIVE     a rank that finds the word leaves, even if a wake-up is on its way
 *   EARLY_DISCARD  the timer ignores the other ranks' finished words
 *   NO_LOCK        a call may begin while the timer discards
 */
#define RANKS 3
#define STEPS 4

#define ENDS_CALL(step) ((step) != 2)
#define BIT(rank)       (1 << (rank))
#define WORD(rank)      word[step % 2 * RANKS + (rank)]
#define WAKES(from, to) wakes[(from) * RANKS + (to)]
#define DATA(rank)      (step * RANKS + (rank))
#ifndef ONE_BUFFER
#define CHUNK(rank, step) chunk[(step) % 2 * RANKS + ((rank) + (step) / 2) % RANKS]
#else
#define CHUNK(rank, step) chunk[rank]
#endif

/* Shared memory. */
byte chunk[2 * RANKS], word[2 * RANKS];
byte sleepers[RANKS]; /* a bit for each rank that sleeps for this one */
byte finished[RANKS];

byte wakes[RANKS * RANKS]; /* messages on their way */

/* Rank 0's own. One lock stands for the timer's claim on entered, and the mutex that a call then waits for. */
byte entered;
bool locked;

inline publish() {
	WORD(me) = step;
	d_step { /* one swap; delaying the messages would only delay their receivers */
		for (other : 0 .. RANKS - 1) {
			if
			:: sleepers[me] & BIT(other) -> WAKES(me, other)++
			:: else
			fi
		}
		sleepers[me] = 0;
		other = 0
	}
}

inline receive() { atomic { WAKES(other, me) > 0 -> WAKES(other, me)-- } }

inline sleep() {
	sleepers[other] = sleepers[other] | BIT(me);
#ifdef NO_RECHECK
	receive()
#else
	if
	:: WORD(other) >= step ->
		if
		:: atomic { sleepers[other] & BIT(me) -> sleepers[other] = sleepers[other] & ~BIT(me) }
#ifndef NO_RECEIVE
		:: else -> receive()
#else
		:: else
#endif
		fi
	:: else -> receive()
	fi
#endif
}

active [RANKS] proctype rank() {
	byte me = _pid, step, other;
	for (step : 1 .. STEPS) {
		if
#ifndef NO_LOCK
		:: me == 0 && ENDS_CALL(step - 1) -> atomic { !locked -> entered = step }
#else
		:: me == 0 && ENDS_CALL(step - 1) -> entered = step
#endif
		:: else
		fi;
		CHUNK(me, step) = DATA(me);
		publish();
		other = (me + 1) % RANKS;
		do
		:: other == me -> break
		:: atomic { other != me && WORD(other) >= step -> other = (other + 1) % RANKS }
		:: other != me && WORD(other) < step -> sleep()
		od;
		atomic { /* a chunk that is spoilt stays so, so the last moment of reading decides */
			for (other : 0 .. RANKS - 1) {
				assert(CHUNK(other, step) == DATA(other));
				assert(WAKES(other, me) == 0 && !(sleepers[other] & BIT(me)))
			}
			other = 0
		}
		if
		:: ENDS_CALL(step) -> finished[me] = step
		:: else
		fi
	}
}

active proctype timer() {
	byte last;
	locked = true;
	last = finished[0];
	if
#ifndef EARLY_DISCARD
	:: last >= entered && finished[1] >= last && finished[RANKS - 1] >= last ->
#else
	:: last >= entered ->
#endif
		CHUNK(0, last + 1) = 0;
		CHUNK(0, last + 2) = 0
	:: else
	fi;
	atomic { last = 0; locked = false }
}
