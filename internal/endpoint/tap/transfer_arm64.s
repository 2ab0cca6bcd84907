#include "textflag.h"

TEXT ·transfer(SB), NOSPLIT, $0-40
	MOVD call+0(FP), R8
	MOVD fd+8(FP), R0
	MOVD data+16(FP), R1
	MOVD length+24(FP), R2
	SVC
	MOVD R0, result+32(FP)
	RET
