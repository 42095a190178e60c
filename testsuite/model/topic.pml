/*
 * How a topic's publisher reuses memory, as framework/topic/reclaim.go describes.
 *
 * The publisher sends MESSAGES messages through BLOCKS blocks of memory and a log
 * of RECORDS records. Subscribers share nothing, so one stands for all. It may or
 * may not have a depth, and may die or be disconnected at any step. Spin checks
 * that held bytes never change, that each message is delivered or counted, that
 * a subscriber without a depth loses nothing, and that every block ends up free.
 * Waiting is a blocked statement here; ring.pml has the wake-ups.
 *
 * Spin must catch each of these variants:
 *   NO_RECHECK     the subscriber reads the horizon before it stores its hold
 *   LATE_RECORD    it reads the record after the horizon
 *   HOLDS_FIRST    the publisher reads the holds before it stores the horizon
 *   LATE_FLAG      it reads the holds before it stores the disconnected flag
 *   IGNORE_CURSOR  it drops what a subscriber without a depth still wants
 *   FORGET_HELD    it does not look again at the messages that were held
 */
#define MESSAGES 4
#define BLOCKS   2
#define RECORDS  2
#define HOLDS    2
#define DEPTH    2

/* Shared memory. */
byte data[BLOCKS]; /* the number of the message that was written there */
byte recordSeq[RECORDS], recordBlock[RECORDS];
byte head = 1, horizon = 1, cursor = 1;
byte holds[HOLDS];
bool disconnected, closed;

bool hasDepth;
bool gone; /* the subscriber's socket has ended */

/* The publisher's own. */
byte owner[BLOCKS]; /* the message in each block, or 0 if it is free */
byte seen[HOLDS], lastHolds[HOLDS];

/* The subscriber's own: the message that the program has in each slot, and its block. */
byte message[HOLDS], block[HOLDS];

#define isSeen(n)   (seen[0] == n || seen[1] == n)
#define isIntact(i) (message[i] == 0 || data[block[i]] == message[i])
#define hasRoom     (head - horizon < RECORDS && (owner[0] == 0 || owner[1] == 0))

inline readHold(i) {
	seen[i] = (gone || disconnected && holds[i] != lastHolds[i] -> 0 : holds[i])
}

inline freeUnlessHeld(i) {
	if
	:: owner[i] >= from && owner[i] < horizon && !isSeen(owner[i]) -> owner[i] = 0
	:: else
	fi
}

/* Moves the horizon to h, and frees what is behind it and not held. */
inline advance() {
#ifdef FORGET_HELD
	from = horizon;
#endif
#ifdef HOLDS_FIRST
	readHold(0); readHold(1); horizon = h;
#else
	horizon = h; readHold(0); readHold(1);
#endif
	d_step { freeUnlessHeld(0); freeUnlessHeld(1); seen[0] = 0; seen[1] = 0; h = 0; from = 0 }
}

proctype publisher() {
	byte h, from, b;
	do
	:: head <= MESSAGES && hasRoom ->
		d_step {
			b = (owner[0] == 0 -> 0 : 1);
			owner[b] = head;
			data[b] = head;
			assert(gone || isIntact(0) && isIntact(1))
		}
		recordBlock[head % RECORDS] = b;
		recordSeq[head % RECORDS] = head;
		d_step { head++; b = 0 }
	:: head <= MESSAGES ->
		/* Any horizon that is allowed, which covers history, batches and a shortage of memory. */
		atomic {
#ifdef IGNORE_CURSOR
			h = head;
#else
			h = (hasDepth || disconnected || gone -> head : cursor);
#endif
			h = (h > head -> head : h);
			h = (h < horizon -> horizon : h);
			do
			:: h > horizon -> h--
			:: break
			od
		}
		advance()
	:: !disconnected ->
#ifdef LATE_FLAG
		lastHolds[0] = holds[0]; lastHolds[1] = holds[1]; disconnected = true
#else
		disconnected = true; lastHolds[0] = holds[0]; lastHolds[1] = holds[1]
#endif
	:: head > MESSAGES -> break
	od;
	closed = true;
	gone;
	h = head;
	advance();
	assert(owner[0] == 0 && owner[1] == 0)
}

inline skipTo(n) {
	if
	:: n > cursor -> assert(hasDepth); counted = counted + n - cursor; cursor = n
	:: else
	fi
}

inline take(i) {
	d_step { if :: hasDepth && head > DEPTH -> skipTo(head - DEPTH) :: else fi }
	seq = recordSeq[cursor % RECORDS];
#ifndef LATE_RECORD
	block[i] = recordBlock[cursor % RECORDS];
#endif
#ifdef NO_RECHECK
	h = horizon; holds[i] = cursor;
#else
	holds[i] = cursor; h = horizon;
#endif
	if
	:: disconnected -> holds[i] = 0; left = true
	:: !disconnected && h > cursor -> d_step { skipTo(h) }; holds[i] = 0
	:: !disconnected && h <= cursor ->
#ifdef LATE_RECORD
		block[i] = recordBlock[cursor % RECORDS];
#endif
		d_step {
			message[i] = cursor;
			assert(seq == cursor && isIntact(i));
			counted++;
			cursor++
		}
	fi;
	d_step { seq = 0; h = 0; block[i] = (message[i] == 0 -> 0 : block[i]) }
}

inline release(i) {
	d_step { message[i] = 0; block[i] = 0; holds[i] = 0 }
}

#define isReady (!left && recordSeq[cursor % RECORDS] >= cursor)

proctype subscriber() {
	byte seq, h, counted;
	bool left;
	do
	:: isReady && message[0] == 0 -> take(0)
	:: isReady && message[0] != 0 && message[1] == 0 -> take(1)
	:: message[0] != 0 -> release(0)
	:: message[1] != 0 -> release(1)
	:: closed && !left && !isReady -> assert(counted == MESSAGES); left = true
	od unless gone
}

init {
	atomic {
		if
		:: hasDepth = true
		:: skip
		fi;
		run publisher();
		run subscriber()
	}
	gone = true
}
