#include "textflag.h"

TEXT ·evict(SB), NOSPLIT, $0-24
	MOVQ memory_base+0(FP), AX
	MOVQ memory_len+8(FP), CX

line:
	CLFLUSH (AX)
	ADDQ    $64, AX
	SUBQ    $64, CX
	JG      line
	MFENCE
	RET
