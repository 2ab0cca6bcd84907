#include "textflag.h"

TEXT ·evict(SB), NOSPLIT, $0-24
	MOVD memory_base+0(FP), R0
	MOVD memory_len+8(FP), R1

line:
	DC   CIVAC, R0
	ADD  $64, R0
	SUBS $64, R1
	BGT  line
	DSB  $15
	RET
