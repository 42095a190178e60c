//go:build !race

#include "textflag.h"

// LOOP defines a loop. COMBINE(x, a, b) sets the register numbered a, which is from lower, to
// a op b by means of the instruction x. It may change b and V8.
#define LOOP(name, COMBINE, x) \
TEXT name(SB), NOSPLIT, $0-32; \
	MOVD dst+0(FP), R0; \
	MOVD lower+8(FP), R1; \
	MOVD higher+16(FP), R2; \
	MOVD size+24(FP), R3; \
block: \
	VLD1.P 64(R1), [V0.B16, V1.B16, V2.B16, V3.B16]; \
	VLD1.P 64(R2), [V4.B16, V5.B16, V6.B16, V7.B16]; \
	COMBINE(x, 0, 4); \
	COMBINE(x, 1, 5); \
	COMBINE(x, 2, 6); \
	COMBINE(x, 3, 7); \
	VST1.P [V0.B16, V1.B16, V2.B16, V3.B16], 64(R0); \
	SUBS $64, R3; \
	BNE block; \
	RET

// Go's assembler lacks most of these instructions, so they are encoded here. All are of the
// class "Advanced SIMD three same", on 128 bits. EMIT is d = n x m.
#define EMIT(x, d, n, m) WORD $((x) | ((m)<<16) | ((n)<<5) | (d))

#define OP_ADD   0x4e208400
#define OP_SMIN  0x4e206c00
#define OP_SMAX  0x4e206400
#define OP_UMIN  0x6e206c00
#define OP_UMAX  0x6e206400
#define OP_CMGT  0x4e203400
#define OP_CMHI  0x6e203400
#define OP_FADD  0x4e20d400
#define OP_FMUL  0x6e20dc00
#define OP_FMIN  0x4ea0f400
#define OP_FMAX  0x4e20f400
#define OP_FCMEQ 0x4e20e400
#define OP_AND   0x4e201c00
#define OP_ORR   0x4ea01c00
#define OP_EOR   0x6e201c00
#define OP_BIT   0x6ea01c00
#define OP_BIF   0x6ee01c00

// The type of the lanes is added to an instruction.
#define INT8    (0<<22)
#define INT16   (1<<22)
#define INT32   (2<<22)
#define INT64   (3<<22)
#define FLOAT32 (0<<22)
#define FLOAT64 (1<<22)

// FMIN and FMAX are what Go's min and max compile to.
#define PLAIN(x, a, b) EMIT(x, a, a, b)

// NEON has no minimum or maximum of 64-bit integers. These take b where a is greater, and
// where it is not.
#define MIN64(x, a, b) EMIT(x, 8, a, b); EMIT(OP_BIT, a, b, 8)
#define MAX64(x, a, b) EMIT(x, 8, a, b); EMIT(OP_BIF, a, b, 8)

// The processor would prefer a signalling NaN in b to a quiet one in a. So the NaNs of a are
// first copied to b, as in the portable loop.
#define ARITHMETIC(x, a, b) EMIT(OP_FCMEQ|((x)&FLOAT64), 8, a, a); EMIT(OP_BIF, b, a, 8); EMIT(x, a, a, b)

LOOP(·sum8, PLAIN, OP_ADD|INT8)
LOOP(·sum16, PLAIN, OP_ADD|INT16)
LOOP(·sum32, PLAIN, OP_ADD|INT32)
LOOP(·sum64, PLAIN, OP_ADD|INT64)
LOOP(·minInt8, PLAIN, OP_SMIN|INT8)
LOOP(·minInt16, PLAIN, OP_SMIN|INT16)
LOOP(·minInt32, PLAIN, OP_SMIN|INT32)
LOOP(·minInt64, MIN64, OP_CMGT|INT64)
LOOP(·minUint8, PLAIN, OP_UMIN|INT8)
LOOP(·minUint16, PLAIN, OP_UMIN|INT16)
LOOP(·minUint32, PLAIN, OP_UMIN|INT32)
LOOP(·minUint64, MIN64, OP_CMHI|INT64)
LOOP(·maxInt8, PLAIN, OP_SMAX|INT8)
LOOP(·maxInt16, PLAIN, OP_SMAX|INT16)
LOOP(·maxInt32, PLAIN, OP_SMAX|INT32)
LOOP(·maxInt64, MAX64, OP_CMGT|INT64)
LOOP(·maxUint8, PLAIN, OP_UMAX|INT8)
LOOP(·maxUint16, PLAIN, OP_UMAX|INT16)
LOOP(·maxUint32, PLAIN, OP_UMAX|INT32)
LOOP(·maxUint64, MAX64, OP_CMHI|INT64)
LOOP(·sumFloat32, ARITHMETIC, OP_FADD|FLOAT32)
LOOP(·sumFloat64, ARITHMETIC, OP_FADD|FLOAT64)
LOOP(·prodFloat32, ARITHMETIC, OP_FMUL|FLOAT32)
LOOP(·prodFloat64, ARITHMETIC, OP_FMUL|FLOAT64)
LOOP(·minFloat32, PLAIN, OP_FMIN|FLOAT32)
LOOP(·minFloat64, PLAIN, OP_FMIN|FLOAT64)
LOOP(·maxFloat32, PLAIN, OP_FMAX|FLOAT32)
LOOP(·maxFloat64, PLAIN, OP_FMAX|FLOAT64)
LOOP(·andBits, PLAIN, OP_AND)
LOOP(·orBits, PLAIN, OP_ORR)
LOOP(·xorBits, PLAIN, OP_EOR)
