#include "textflag.h"

TEXT ·transfer(SB), NOSPLIT, $0-40
	MOVQ call+0(FP), AX
	MOVQ fd+8(FP), DI
	MOVQ data+16(FP), SI
	MOVQ length+24(FP), DX
	SYSCALL
	MOVQ AX, result+32(FP)
	RET
