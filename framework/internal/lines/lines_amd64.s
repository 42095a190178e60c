//go:build !race

#include "textflag.h"

// func claim(address uintptr, n int)
TEXT ·claim(SB), NOSPLIT, $0-16
	MOVQ address+0(FP), AX
	MOVQ n+8(FP), CX

line:
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX), which the assembler lacks
	ADDQ $64, AX
	SUBQ $64, CX
	JG   line
	RET

// func Fetch(line *[64]byte)
TEXT ·Fetch(SB), NOSPLIT, $0-8
	MOVQ       line+0(FP), AX
	PREFETCHT0 (AX)
	RET

// func copyString(dst, src *byte, n int)
TEXT ·copyString(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	REP; MOVSB
	RET

// func copyForward(dst, src *byte, n int)
TEXT ·copyForward(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	PCALIGN $64

line:
	VMOVDQU (SI), Y0
	VMOVDQU 32(SI), Y1
	VMOVDQU Y0, (DI)
	VMOVDQU Y1, 32(DI)
	ADDQ    $64, SI
	ADDQ    $64, DI
	SUBQ    $64, CX
	JA      line
	VZEROUPPER
	RET

// func copyZeroing(dst, src *byte, n int)
TEXT ·copyZeroing(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	XORL AX, AX
	PCALIGN $64

line:
	VMOVDQU (SI), Y0
	VMOVDQU 32(SI), Y1
	VMOVDQU Y0, (DI)
	VMOVDQU Y1, 32(DI)
	MOVQ    AX, (SI)
	ADDQ    $64, SI
	ADDQ    $64, DI
	SUBQ    $64, CX
	JA      line
	VZEROUPPER
	RET

// func copyZeroingDown(dst, src *byte, n int)
TEXT ·copyZeroingDown(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	XORL AX, AX
	PCALIGN $64

line:
	VMOVDQU -64(SI)(CX*1), Y0
	VMOVDQU -32(SI)(CX*1), Y1
	VMOVDQU Y0, -64(DI)(CX*1)
	VMOVDQU Y1, -32(DI)(CX*1)
	MOVQ    AX, -64(SI)(CX*1)
	SUBQ    $64, CX
	JA      line
	VZEROUPPER
	RET

// func copyZeroingNonTemporal(dst, src *byte, n int)
TEXT ·copyZeroingNonTemporal(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	XORL AX, AX
	PCALIGN $64

line:
	VMOVDQU  (SI), Y0
	VMOVDQU  32(SI), Y1
	VMOVNTDQ Y0, (DI)
	VMOVNTDQ Y1, 32(DI)
	MOVQ     AX, (SI)
	ADDQ     $64, SI
	ADDQ     $64, DI
	SUBQ     $64, CX
	JA       line
	VZEROUPPER
	SFENCE
	RET

// func copyStreaming(dst, src *byte, n int)
TEXT ·copyStreaming(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	PCALIGN $64

line:
	MOVOU  (SI), X0
	MOVOU  16(SI), X1
	MOVOU  32(SI), X2
	MOVOU  48(SI), X3
	MOVNTO X0, (DI)
	MOVNTO X1, 16(DI)
	MOVNTO X2, 32(DI)
	MOVNTO X3, 48(DI)
	ADDQ   $64, SI
	ADDQ   $64, DI
	SUBQ   $64, CX
	JA     line

	// Without a fence, a later store could become visible before these.
	SFENCE
	RET

// func identify(leaf uint32) (ax, bx uint32)
TEXT ·identify(SB), NOSPLIT, $0-16
	MOVL leaf+0(FP), AX
	XORL CX, CX
	CPUID
	MOVL AX, ax+8(FP)
	MOVL BX, bx+12(FP)
	RET
