//go:build !race

#include "textflag.h"

// func copyAndScrubAVX2(dst, src *byte, n int)
TEXT ·copyAndScrubAVX2(SB), NOSPLIT, $0-24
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
