/*
 * How a ring of package shm and its doorbell publish, park and wake.
 *
 * The producer sends FRAMES frames through SLOTS slots. Either side may sleep
 * whenever it finds nothing to do. Spin checks that frames arrive in order and
 * that no run ends with a side asleep, which it reports as an invalid end state.
 * Memory is sequentially consistent here, as Go's atomics are.
 *
 * With NO_RECHECK a side sleeps straight after arming, and Spin must find the
 * lost wake-up.
 */
#define SLOTS  3
#define FRAMES 5

#define CONSUMER 0
#define PRODUCER 1

/* Shared memory. */
byte slot[SLOTS]; /* a record's first word: 0, or its frame's number */
byte consumed;
bool waiting[2];

/* Each side's own. */
byte socket[2]; /* bytes for its watcher to read */
bool hooked[2]; /* Arm has left a wake function */
bool bell[2];   /* the channel that the wake function sends on */

inline ring(side) {
	if
	:: waiting[side] -> waiting[side] = false; socket[side]++
	:: else
	fi
}

inline park(side, ready) {
	hooked[side] = true;
	waiting[side] = true;
	if
#ifndef NO_RECHECK
	:: ready -> waiting[side] = false
	:: else -> atomic { bell[side] -> bell[side] = false }
#else
	:: atomic { bell[side] -> bell[side] = false }
#endif
	fi
}

proctype watcher(byte side) {
end:	do
	:: atomic { socket[side] > 0 -> socket[side] = 0 };
		atomic {
			if
			:: hooked[side] -> hooked[side] = false; bell[side] = true
			:: else
			fi
		}
	od
}

active proctype producer() {
	byte sent;
	run watcher(PRODUCER);
	do
	:: sent == FRAMES -> break
	:: sent < FRAMES ->
		if
		:: sent - consumed < SLOTS - 1 -> /* one slot stays free */
			assert(slot[sent % SLOTS] == 0);
			slot[sent % SLOTS] = sent + 1;
			ring(CONSUMER);
			sent++
		:: else -> park(PRODUCER, sent - consumed < SLOTS - 1)
		fi
	od
}

active proctype consumer() {
	byte read;
	run watcher(CONSUMER);
	do
	:: read == FRAMES -> break
	:: read < FRAMES ->
		if
		:: slot[read % SLOTS] != 0 ->
			assert(slot[read % SLOTS] == read + 1);
			slot[read % SLOTS] = 0;
			read++;
			consumed = read;
			ring(PRODUCER)
		:: else -> park(CONSUMER, slot[read % SLOTS] != 0)
		fi
	od
}
