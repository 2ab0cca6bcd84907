#include "textflag.h"

TEXT ·twoLines(SB), NOSPLIT, $0-8
	MOVQ       start+0(FP), AX
	PREFETCHT0 (AX)
	PREFETCHT0 64(AX)
	RET

TEXT ·allLines(SB), NOSPLIT, $0-16
	MOVQ start+0(FP), AX
	MOVQ length+8(FP), CX

twoLines:
	PREFETCHT1 (AX)
	PREFETCHT1 64(AX)
	ADDQ       $128, AX
	SUBQ       $128, CX
	JG         twoLines
	RET
