//go:build !race

#include "textflag.h"

// LOOP defines a loop. COMBINE(x, a, b) sets a, which is from lower, to a op b by means of the
// instruction x. It may change b, Y4 and Y5. SIGNS prepares Y6 for it.
#define LOOP(name, SIGNS, COMBINE, x) \
TEXT name(SB), NOSPLIT, $0-32; \
	MOVQ dst+0(FP), DI; \
	MOVQ lower+8(FP), SI; \
	MOVQ higher+16(FP), DX; \
	MOVQ size+24(FP), CX; \
	XORL AX, AX; \
	SIGNS; \
	PCALIGN $32; \
block: \
	VMOVDQU (SI)(AX*1), Y0; \
	VMOVDQU 32(SI)(AX*1), Y1; \
	VMOVDQU (DX)(AX*1), Y2; \
	VMOVDQU 32(DX)(AX*1), Y3; \
	COMBINE(x, Y0, Y2); \
	COMBINE(x, Y1, Y3); \
	VMOVDQU Y0, (DI)(AX*1); \
	VMOVDQU Y1, 32(DI)(AX*1); \
	ADDQ $64, AX; \
	CMPQ AX, CX; \
	JB block; \
	VZEROUPPER; \
	RET

// These set the sign bit of each lane of Y6, and clear the others.
#define SIGNS32 VPCMPEQD Y6, Y6, Y6; VPSLLD $31, Y6, Y6
#define SIGNS64 VPCMPEQD Y6, Y6, Y6; VPSLLQ $63, Y6, Y6
#define NO_SIGNS NOP

// Of two NaNs, an addition or multiplication keeps its first source, which is a.
#define PLAIN(x, a, b) x b, a, a

// AVX2 has no minimum or maximum of 64-bit integers, and compares only signed ones. Flipping
// the sign bits puts unsigned ones in that order.
#define MIN_INT64(x, a, b) x b, a, Y4; VBLENDVPD Y4, b, a, a
#define MAX_INT64(x, a, b) x b, a, Y4; VBLENDVPD Y4, a, b, a
#define COMPARE_UINT64(x, a, b) VPXOR Y6, a, Y4; VPXOR Y6, b, Y5; x Y5, Y4, Y4
#define MIN_UINT64(x, a, b) COMPARE_UINT64(x, a, b); VBLENDVPD Y4, b, a, a
#define MAX_UINT64(x, a, b) COMPARE_UINT64(x, a, b); VBLENDVPD Y4, a, b, a

// The processor's minimum is its second source if the two are equal or either is a NaN. So it
// is taken in both orders and the bits are merged, which lets a NaN and -0 win with the very
// bits of Go's min. Go's max is the negated min of the negated operands.
#define MIN_FLOAT(x, a, b) x b, a, Y4; x a, b, a; VPOR Y4, a, a
#define MAX_FLOAT(x, a, b) VPXOR Y6, a, a; VPXOR Y6, b, b; MIN_FLOAT(x, a, b); VPXOR Y6, a, a

LOOP(·sum8, NO_SIGNS, PLAIN, VPADDB)
LOOP(·sum16, NO_SIGNS, PLAIN, VPADDW)
LOOP(·sum32, NO_SIGNS, PLAIN, VPADDD)
LOOP(·sum64, NO_SIGNS, PLAIN, VPADDQ)
LOOP(·minInt8, NO_SIGNS, PLAIN, VPMINSB)
LOOP(·minInt16, NO_SIGNS, PLAIN, VPMINSW)
LOOP(·minInt32, NO_SIGNS, PLAIN, VPMINSD)
LOOP(·minInt64, NO_SIGNS, MIN_INT64, VPCMPGTQ)
LOOP(·minUint8, NO_SIGNS, PLAIN, VPMINUB)
LOOP(·minUint16, NO_SIGNS, PLAIN, VPMINUW)
LOOP(·minUint32, NO_SIGNS, PLAIN, VPMINUD)
LOOP(·minUint64, SIGNS64, MIN_UINT64, VPCMPGTQ)
LOOP(·maxInt8, NO_SIGNS, PLAIN, VPMAXSB)
LOOP(·maxInt16, NO_SIGNS, PLAIN, VPMAXSW)
LOOP(·maxInt32, NO_SIGNS, PLAIN, VPMAXSD)
LOOP(·maxInt64, NO_SIGNS, MAX_INT64, VPCMPGTQ)
LOOP(·maxUint8, NO_SIGNS, PLAIN, VPMAXUB)
LOOP(·maxUint16, NO_SIGNS, PLAIN, VPMAXUW)
LOOP(·maxUint32, NO_SIGNS, PLAIN, VPMAXUD)
LOOP(·maxUint64, SIGNS64, MAX_UINT64, VPCMPGTQ)
LOOP(·sumFloat32, NO_SIGNS, PLAIN, VADDPS)
LOOP(·sumFloat64, NO_SIGNS, PLAIN, VADDPD)
LOOP(·prodFloat32, NO_SIGNS, PLAIN, VMULPS)
LOOP(·prodFloat64, NO_SIGNS, PLAIN, VMULPD)
LOOP(·minFloat32, NO_SIGNS, MIN_FLOAT, VMINPS)
LOOP(·minFloat64, NO_SIGNS, MIN_FLOAT, VMINPD)
LOOP(·maxFloat32, SIGNS32, MAX_FLOAT, VMINPS)
LOOP(·maxFloat64, SIGNS64, MAX_FLOAT, VMINPD)
LOOP(·andBits, NO_SIGNS, PLAIN, VPAND)
LOOP(·orBits, NO_SIGNS, PLAIN, VPOR)
LOOP(·xorBits, NO_SIGNS, PLAIN, VPXOR)
