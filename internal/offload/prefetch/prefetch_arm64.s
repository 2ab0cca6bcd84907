#include "textflag.h"

TEXT ·twoLines(SB), NOSPLIT, $0-8
	MOVD start+0(FP), R0
	PRFM (R0), PLDL1KEEP
	PRFM 64(R0), PLDL1KEEP
	RET

TEXT ·allLines(SB), NOSPLIT, $0-16
	MOVD start+0(FP), R0
	MOVD length+8(FP), R1

twoLines:
	PRFM (R0), PLDL2KEEP
	PRFM 64(R0), PLDL2KEEP
	ADD  $128, R0
	SUBS $128, R1
	BGT  twoLines
	RET
