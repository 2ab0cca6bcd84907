#include "textflag.h"

TEXT ·twoLines(SB), NOSPLIT, $0-8
	MOVQ       start+0(FP), AX
	PREFETCHT0 (AX)
	PREFETCHT0 64(AX)
	RET

TEXT ·lineForWriting(SB), NOSPLIT, $0-8
	MOVQ start+0(FP), AX
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX), which Go's assembler lacks
	RET
